"""What a `dmc` command is to do: the stored run, its own settings, and any series so far."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from ml_collections import ConfigDict

from nnvmc.config.effects import Effect, inherited, overlaid, replaced
from nnvmc.config.options import Option
from nnvmc.config.schema import Settings
from nnvmc.diffusion.stage import Turns
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError
from nnvmc.report.result import Result
from nnvmc.run.own_settings import with_arguments
from nnvmc.run.stored import stored_problem, system_index, trained_as
from nnvmc.storage.archive import Archive, DamagedArchiveError, read_archive
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.storage.digest import fingerprint
from nnvmc.storage.newest import newest_parameters
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Bound

_TimeStep = Annotated[float, Bound("between 0.00001 and 1", lambda x: 1e-5 <= x <= 1)]
_MOST_TIME_STEPS = 8
_LONGEST_FIRST = 0.02  # 1/Ha
_BY_CHARGE = 0.08  # the same, times the sum of the bare nuclei's squared charges
_BY_SPREAD = 0.003  # the same, times the local energy's standard deviation
_WIDEST_SPREAD = 10.0  # Ha: one walker at a node can make any variance
_FEW_ELECTRONS = 4  # with more, the moves of all at once need a shorter time step
_OWN_KEYS = "dmc.", "seed", *Effect.NEUTRAL.value


class Job(NamedTuple):
    settings: Settings  # the command's own
    problem: Problem
    checkpoint: Checkpoint
    folder: Workdir  # of its files
    vmc: Result | None
    state: int
    parameters: str  # their fingerprint

    @property
    def turns(self) -> Turns:
        given, variance = self.settings.dmc.time_steps, self.vmc.variance if self.vmc else 0.0
        taus = _checked(given) if given is not None else _suitable(self.problem.molecule, variance)
        return Turns(taus, self.settings.dmc.equilibration * _slowness(self.problem.molecule))

    @property
    def subject(self) -> list[object]:
        """What a series depends on, besides the parameters."""
        turns, walkers = self.turns, self.problem.settings.sampler.walkers
        return [list(turns.taus), turns.settling, walkers, self.settings.run.seed]


def open_job(
    keys: Mapping[str, object],
    base: ConfigDict | None,
    allow_import: bool,
    system: int | str | None,
    state: int,
) -> Job:
    """Dotted `keys` are statements. All else is as in any DMC so far on the same parameters."""
    settings = with_arguments(base, keys)
    root = Workdir(settings.run.workdir or "")
    if settings.run.workdir is None or not root.root.is_dir():
        raise InputError(f"{settings.run.workdir} is not a directory. Give a run's work directory.")
    for key in sorted(x for x in settings.stated if not x.startswith(_OWN_KEYS)):
        raise InputError(f"dmc takes {key} from the stored run. Leave it out.")
    newest = newest_parameters(root.root)
    header = newest.header
    member, index = trained_as(root.root, header, state), system_index(header.molecules, system)
    own = folder = root
    if header.joined:
        own = root.of_state(member)
        folder = own if state else root
    elif header.others:
        own = folder = root.of_system(index)
    checkpoint = newest.of_state(member).of_system(index)
    arrays = {k: x for k, x in checkpoint.archive.arrays.items() if k.startswith("params/")}
    parameters = fingerprint([checkpoint.header.molecule.identity()], arrays)
    if (stored := _stored(folder)) and stored.manifest["parameters"] == parameters:
        kept = stored.manifest["config"]
        if "dmc.error" in settings.stated:
            kept["dmc"]["steps"] = None
        kept["dmc"]["minutes"] = None  # a command without them has no limit
        settings = replaced(settings, inherited(settings, kept))
    problem = stored_problem(checkpoint, member, allow_import, settings.dmc.walkers)
    config = problem.settings.config
    config = overlaid(config, inherited(settings, config), Effect.NEUTRAL)
    problem = dataclasses.replace(problem, settings=replaced(problem.settings, config))
    if problem.settings.sampler.walkers < 2:
        raise InputError("A population needs at least two walkers. Raise --walkers.")
    vmc = Result.read(own.result)
    vmc = vmc if vmc and vmc.steps == header.training_steps else None
    return Job(settings, problem, checkpoint, folder, vmc, state, parameters)


def _suitable(molecule: Molecule, variance: float) -> list[float]:
    """Three time steps at which the error is still linear. A rough psi needs short ones."""
    pairs = zip(molecule.symbols, molecule.charges, strict=True)
    squares = sum(z**2 for symbol, z in pairs if symbol not in molecule.ecp_elements)
    crowding = max(1, (molecule.n_up + molecule.n_down) / _FEW_ELECTRONS) ** (2 / 3)
    spread = min(variance**0.5, _WIDEST_SPREAD) if variance > 0 else 0.0
    rates = (
        crowding / _LONGEST_FIRST / _slowness(molecule),
        squares / _BY_CHARGE,
        spread / _BY_SPREAD,
    )
    tau = float(f"{1 / max(rates):.2g}")
    return [tau, 2 * tau, 4 * tau]


def _slowness(molecule: Molecule) -> float:
    """A dilute gas has low excitations, and so needs more imaginary time."""
    return max(1, 1 / molecule.stiffness) if molecule.is_gas else 1


def _checked(given: object) -> list[float]:
    listed = given if isinstance(given, tuple | list) else (given,)
    taus: list[Any] = [Option(_TimeStep, None).check("Each time step", x) for x in listed]
    if not 0 < len(set(taus)) == len(taus) <= _MOST_TIME_STEPS:
        raise InputError(f"Give 1 to {_MOST_TIME_STEPS} different time steps, as in 0.01,0.04.")
    return sorted(taus)


def _stored(folder: Workdir) -> Archive | None:
    with contextlib.suppress(DamagedArchiveError):
        archive = read_archive(folder.diffusion_record)
        return archive if {"parameters", "subject"} <= archive.manifest.keys() else None
    return None


def resumed(job: Job) -> dict[str, Any] | None:
    """The record to go on from. Any other, with its result, is set aside."""
    folder, stored = job.folder, _stored(job.folder)
    if stored and [stored.manifest[x] for x in ("parameters", "subject")] == [
        job.parameters,
        job.subject,
    ]:
        return {"minutes": stored.manifest["minutes"], "arrays": stored.arrays}
    for path in folder.diffusion, folder.diffusion_plot, folder.diffusion_record:
        if path.exists():
            folder.set_aside(path)
    return None
