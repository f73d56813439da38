"""The `dmc` command. It writes its own three files, and leaves the run's as they are."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from nnvmc.config.effects import Effect, inherited, overlaid, replaced
from nnvmc.config.options import Option
from nnvmc.config.schema import Settings
from nnvmc.diffusion.estimate import Fit, doubts
from nnvmc.diffusion.result import DmcResult, save_plot
from nnvmc.diffusion.stage import Diffusing, Turns
from nnvmc.diffusion.step import Diffusion, Means
from nnvmc.engine.checks import check_same_programs
from nnvmc.engine.problem import Problem
from nnvmc.engine.programs import ahead, stepper
from nnvmc.engine.states import on_devices, sampling_shapes
from nnvmc.errors import InputError, RunError, Warnings, warn
from nnvmc.report.messages import reporting
from nnvmc.report.result import Result, package_versions
from nnvmc.run.own_settings import with_arguments
from nnvmc.run.stored import equilibrated_state, open_run, system_index, trained_as
from nnvmc.runtime import cluster, parallel
from nnvmc.storage import claims
from nnvmc.storage.archive import Archive, DamagedArchiveError, read_archive, write_archive
from nnvmc.storage.checkpoint import Checkpoint
from nnvmc.storage.digest import fingerprint
from nnvmc.storage.newest import newest_parameters
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name, recognise
from nnvmc.systems.molecule import Molecule
from nnvmc.types import Bound, State

_log = logging.getLogger(__name__)

_TimeStep = Annotated[float, Bound("between 0.00001 and 1", lambda x: 1e-5 <= x <= 1)]
_MOST_TIME_STEPS = 8
_LONGEST_FIRST, _REACH = 0.02, 0.16  # 1/Ha, and the same times the sum of the squared charges
_FEW_ELECTRONS = 4  # with more, the moves of all at once need a shorter time step
_OWN_KEYS = "dmc.", "seed", *Effect.NEUTRAL.value


class _Job(NamedTuple):
    settings: Settings  # the command's own
    problem: Problem
    checkpoint: Checkpoint
    folder: Workdir  # of its files
    vmc: Result | None
    state: int
    parameters: str  # their fingerprint

    @property
    def turns(self) -> Turns:
        return Turns(
            _time_steps(self.settings, self.problem.molecule), self.settings.dmc.equilibration
        )

    @property
    def subject(self) -> list[object]:
        """What a series depends on, besides the parameters."""
        turns, walkers = self.turns, self.problem.settings.sampler.walkers
        return [list(turns.taus), turns.settling, walkers, self.settings.run.seed]


def dmc(
    keys: Mapping[str, object],
    config: ConfigDict | None,
    allow_import: bool,
    system: int | str | None,
    state: int,
) -> DmcResult:
    """`keys` are the caller's statements, by dotted key."""
    started = time.monotonic()
    with reporting() as warnings:
        job = _opened(with_arguments(config, keys), allow_import, system, state)
        root = Workdir(str(job.settings.run.workdir))
        with job.problem.activated(), root.claim(claims.DIFFUSION):
            cluster.from_leader(lambda: job.folder.check(claims.DIFFUSION))
            cluster.check_same({"the run": job.parameters, "dmc": job.settings.config["dmc"]})
            parallel.check_walkers_divide(job.problem.settings.sampler.walkers)
            check_same_programs(job.problem)
            stage = _diffused(job, started)
            result = _concluded(job, stage, warnings)
        _log.info("\n%s", result)
    return result


def dry_run(
    keys: Mapping[str, object],
    config: ConfigDict | None,
    allow_import: bool,
    system: int | str | None,
    state: int,
) -> dict[str, object]:
    with reporting():
        job = _opened(with_arguments(config, keys), allow_import, system, state)
    plan = dict(zip(("time_steps", "equilibration_steps", "walkers"), job.subject, strict=False))
    return job.problem.molecule.summary() | plan


def _opened(settings: Settings, allow_import: bool, system: int | str | None, state: int) -> _Job:
    """Settings that are not stated are those of any DMC so far on the same parameters."""
    root = Workdir(settings.run.workdir or "")
    if settings.run.workdir is None or not root.root.is_dir():
        raise InputError(f"{settings.run.workdir} is not a directory. Give a run's work directory.")
    for key in sorted(x for x in settings.stated if not x.startswith(_OWN_KEYS)):
        raise InputError(f"dmc takes {key} from the stored run. Leave it out.")
    header = newest_parameters(root.root).header
    own = folder = root
    if header.joined:
        own = root.of_state(trained_as(root.root, header, state))
        folder = own if state else root
    elif header.others:
        own = folder = root.of_system(system_index(header.molecules, system))
    _, checkpoint = open_run(root.root, allow_import, system=system, state=state)
    arrays = {k: x for k, x in checkpoint.archive.arrays.items() if k.startswith("params/")}
    parameters = fingerprint([checkpoint.header.molecule.identity()], arrays)
    if (stored := _stored(folder)) and stored.manifest["parameters"] == parameters:
        kept = stored.manifest["config"]
        if "dmc.error" in settings.stated:
            kept["dmc"]["steps"] = None
        kept["dmc"]["minutes"] = None  # a command without them has no limit
        settings = replaced(settings, inherited(settings, kept))
    problem, _ = open_run(root.root, allow_import, settings.dmc.walkers, system=system, state=state)
    config = problem.settings.config
    config = overlaid(config, inherited(settings, config), Effect.NEUTRAL)
    problem = dataclasses.replace(problem, settings=replaced(problem.settings, config))
    if problem.settings.sampler.walkers < 2:
        raise InputError("A population needs at least two walkers. Raise --walkers.")
    vmc = Result.read(own.result)
    vmc = vmc if vmc and vmc.steps == header.training_steps else None
    return _Job(settings, problem, checkpoint, folder, vmc, state, parameters)


def _time_steps(settings: Settings, molecule: Molecule) -> list[float]:
    """Ascending. Unless they are given: one that suits the nuclei, and twice and four times it."""
    given = settings.dmc.time_steps
    if given is None:
        bare = [
            z
            for x, z in zip(molecule.symbols, molecule.charges, strict=True)
            if x not in molecule.ecp_elements
        ]
        crowding = min(1, _FEW_ELECTRONS / (molecule.n_up + molecule.n_down)) ** (2 / 3)
        tau = float(f"{min(_LONGEST_FIRST * crowding, _REACH / max(np.dot(bare, bare), 1)):.2g}")
        return [tau, 2 * tau, 4 * tau]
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


def _resumed(job: _Job) -> dict[str, Any] | None:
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


def _diffused(job: _Job, started: float) -> Diffusing:
    problem, turns, limits = job.problem, job.turns, job.settings.dmc
    diffusion, n_walkers = Diffusion(problem.exact_vmc), problem.settings.sampler.walkers
    _log.info(
        "%s: fixed-node DMC with %d walkers, at the time steps %s, on %s, in %s",
        *(display_name(problem.molecule), n_walkers, ", ".join(f"{x:g}" for x in turns.taus)),
        *(parallel.device_name(), job.folder.root),
    )
    shapes = sampling_shapes(problem)
    walkers = jax.eval_shape(diffusion.started, shapes, problem.system)[0].walkers
    means = Means(shapes.walkers.step_size, shapes.walkers.step_size, shapes.step)
    shapes = parallel.placed(
        shapes._replace(walkers=walkers, opt_state=means), parallel.state_sharding()
    )
    ahead(problem, diffusion.step, shapes)

    stored, populations = cluster.from_leader(lambda: _resumed(job)), range(len(turns.taus))
    if stored:
        archive = Archive(job.folder.diffusion_record, {}, stored["arrays"])
        params = job.checkpoint.archive.restore("params", problem.param_shapes)
        lean = archive.restore("states", [shapes._replace(params={})] * len(populations))
        states = [on_devices(x._replace(params=params)) for x in lean]
        series = [archive.arrays[f"series/{k}"] for k in populations]
        _log.info("Resuming at step %d.", sum(map(len, series)))
    else:
        states, series = list(_fresh(job, diffusion)), [np.zeros(0)] * len(populations)
    spent = stored["minutes"] if stored else 0.0

    def write(states: Sequence[State], series: Sequence[np.ndarray]) -> None:
        trees = {
            "states": parallel.whole([x._replace(params={}) for x in states]),
            "series": series,
        }
        config = {key: job.settings.config[key] for key in ("dmc", "seed")}
        minutes = spent + bool(limits.minutes) * (time.monotonic() - started) / 60
        manifest = {"parameters": job.parameters, "subject": job.subject, "minutes": minutes}
        if cluster.is_leader():
            job.folder.create()
            write_archive(job.folder.diffusion_record, manifest | {"config": config}, trees)

    deadline = started + 60 * ((limits.minutes or math.inf) - spent)
    loop, every = stepper(problem, diffusion.step, shapes), job.settings.checkpoint.every
    stage = Diffusing(loop, turns, series, limits, deadline, every, write)
    if stage.is_done():  # the settings may be new
        write(states, series)
    stage.advance(states)
    if stage.has_failed:
        raise RunError(
            "The population's energy is not finite. Check the wave function with `nnvmc evaluate`, "
            "or halve --time_steps."
        )
    return stage


def _fresh(job: _Job, diffusion: Diffusion) -> Iterator[State]:
    """All populations start from one sample of |psi|^2, and have random numbers of their own."""
    problem, turns, seed = job.problem, job.turns, job.settings.run.seed
    state = equilibrated_state(problem, job.checkpoint, problem.settings.sampler.walkers, seed)
    start = stepper(problem, diffusion.started, state)
    state, energy = jax.device_get(parallel.whole(start(state)))
    for k, (tau, steps) in enumerate(zip(turns.taus, turns.settling, strict=True)):
        key = np.random.SeedSequence([seed, k]).generate_state(2)
        yield diffusion.population(state, energy, tau, steps, key)


def _concluded(job: _Job, stage: Diffusing, warnings: Warnings) -> DmcResult:
    runs, molecule, goal = stage.runs(), job.problem.molecule, job.settings.dmc.error
    fit, known = Fit.of(runs), None if job.state else recognise(molecule)
    vmc, vmc_error = (job.vmc.energy, job.vmc.error) if job.vmc else (math.nan, math.nan)
    gain, gain_error = vmc - fit.energy, math.hypot(vmc_error, fit.error)
    reasons = list(doubts(runs, fit))
    if fit.error > goal:
        reasons += [f"The error bar is above dmc.error={goal:g}. Raise the steps or the minutes."]
    if gain < -3 * gain_error:
        reasons += ["The energy lies above VMC's, which it cannot. Halve --time_steps."]
    if job.state:
        warn(
            "An excited state's fixed-node energy is no upper bound, unless it is the lowest of "
            "its symmetry."
        )
    result = DmcResult(
        energy=fit.energy,
        error=fit.error,
        runs=[*map(dataclasses.asdict, runs)],
        converged=not reasons,
        warnings=[*reasons, *warnings.sentences],
        slope=fit.slope,
        chi_squared=fit.chi_squared,
        vmc_energy=vmc,
        vmc_error=vmc_error,
        gain=gain,
        gain_error=gain_error,
        name=display_name(molecule),
        state=job.state,
        reference=dataclasses.asdict(known.reference) if known and known.reference else None,
        walkers=job.problem.settings.sampler.walkers,
        training_steps=job.checkpoint.header.training_steps,
        precision=job.problem.dtype.name,
        device=parallel.device_name(),
        versions=package_versions(),
    )

    def write() -> None:
        save_plot(job.folder.diffusion_plot, result, stage.series)
        result.write(job.folder.diffusion)

    cluster.from_leader(write)
    return result
