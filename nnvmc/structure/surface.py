"""One molecule's energy and forces at any geometry: an ordinary run for each, with one compile."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import NamedTuple, Self, cast

import numpy as np
from ml_collections import ConfigDict

from nnvmc.config.effects import Effect, changes, part_of
from nnvmc.config.schema import resolve
from nnvmc.config.statements import assign
from nnvmc.engine.ensemble import member_seed
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, RunError, was_and_is
from nnvmc.estimates.diagnostics import TOO_SHORT
from nnvmc.report.messages import muted, reporting
from nnvmc.report.result import Result, format_energy
from nnvmc.run import recipe
from nnvmc.run.driver import run
from nnvmc.run.opening import open_ensemble
from nnvmc.run.point import open_point
from nnvmc.run.start.warm_start import mismatch
from nnvmc.storage.archive import Archive, DamagedArchiveError, read_archive, write_archive
from nnvmc.storage.checkpoint_folder import CheckpointFolder
from nnvmc.storage.claims import Kind
from nnvmc.storage.digest import digest
from nnvmc.storage.workdir import Workdir
from nnvmc.structure.search import Sample
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.motions import internal_motions
from nnvmc.train.automatic import Request

_AVERAGE = {"train.average": 0.25}  # forces feel the parameters' noise in the first order
_RETRAINING, _FIRST_TRAINING = 0.6, 5  # of `train.fewest_steps`; the latter at most
_SHORTEST_EVALUATION, _LONGEST_EVALUATION = 100, 20_000
_GLANCE = 16  # steps
_OWN = "seed", "evaluate.observables", "evaluate.error", "train.steps", "train.tolerance"


class Point(NamedTuple):
    sample: Sample  # without the net force and torque, which are all noise
    molecule: Molecule
    result: Result
    folder: Workdir

    @property
    def doubts(self) -> list[str]:
        """Its warnings, but for that on short evaluations: the walkers' scatter gives errors."""
        return [sentence for sentence in self.result.warnings if sentence != TOO_SHORT]

    def __str__(self) -> str:
        forces, errors = 1e3 * np.abs(self.sample.forces), 1e3 * self.sample.errors
        force = format_energy(forces.max(), errors.flat[forces.argmax()], "mHa/bohr")
        return f"E = {format_energy(self.result.energy, self.result.error)}, largest force {force}"


class Effort(NamedTuple):
    force_error: float = math.inf  # Ha/bohr, along the worst direction
    minutes: float | None = None  # which shorten the evaluation, but no retraining
    retrainings: int = 1


@dataclasses.dataclass
class Surface:
    whole: Problem
    kind: Kind

    @classmethod
    def open(cls, request: Request, config: ConfigDict | None, kind: Kind, suffix: str) -> Self:
        """With the choices of `energy`, or a stored surface's own. Writes nothing."""
        config = request.config(config, suffix)
        assign(config, recipe.still_open(_AVERAGE, resolve(config)), "default")
        whole = open_ensemble(resolve(config), kind, lambda x: [x.system.read_one()]).problem
        if whole.recipe:
            raise InputError(
                f"The forces of {whole.ansatz_name} leave out how its baseline follows the nuclei. "
                "Choose another ansatz.name."
            )
        if not whole.settings.evaluate.steps:
            raise InputError("Forces are measured in the evaluation. Set evaluate.steps above 0.")
        return cls(whole, kind)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Archive | None]:
        """The block has the directory to itself, and is given its last `record`."""
        whole = self.whole
        with whole.activated(), whole.workdir.claim(self.kind):
            path = whole.workdir.record(self.kind)
            stored = read_archive(path) if path.exists() else None
            old = stored.manifest["config"] if stored else whole.settings.config
            for key, pair in changes(old, whole.settings.config, Effect.IDENTITY).items():
                raise whole.workdir.another_calculation(was_and_is(key, *pair))
            yield stored

    def record(self, manifest: dict[str, object], arrays: dict[str, object]) -> None:
        whole = self.whole
        own = {"config": whole.settings.config, "molecule": vars(whole.molecule)}
        write_archive(whole.workdir.record(self.kind), own | manifest, arrays)
        whole.workdir.write_config(whole.settings.config)

    def at(self, coords: np.ndarray) -> Molecule:
        m = self.whole.molecule
        return Molecule.create(m.symbols, coords, m.charge, m.spin, m.ecp, m.ecp_elements)

    def finished(self, first: int = 0) -> Iterator[Point]:
        """Those that are named by their numbers, in order."""
        while point := self.stored(str(first)):
            yield point
            first += 1

    def stored(self, name: str) -> Point | None:
        """If it is finished."""
        folder = self.whole.workdir.of_geometry(name)
        result = Result.read(folder.result)
        if not result or result.forces is None:
            return None
        try:
            arrays = read_archive(folder.forces).arrays
        except DamagedArchiveError as error:
            raise InputError(f"{error} Delete {folder.root} to have it made again.") from None
        if not np.isfinite(result.forces).all():
            raise RunError(f"The forces in {folder.root} are not finite. Set precision=float64.")
        motions = internal_motions(coords := arrays["coords"])
        keep = motions.T @ motions  # for one atom, nothing
        forces = (keep @ np.ravel(result.forces)).reshape(-1, 3)
        steps = max(1, result.samples // self.whole.settings.sampler.walkers)
        sample = Sample(coords, forces, keep @ arrays["covariance"] @ keep, steps)
        return Point(sample, self.at(coords), result, folder)

    def measure(self, name: str, coords: np.ndarray, source: Point | None, effort: Effort) -> Point:
        """From the wave function of `source`. A run of this name that has begun goes on instead."""
        whole, began = self.whole, time.monotonic()
        folder, molecule = whole.workdir.of_geometry(name), self.at(coords)
        if begun := CheckpointFolder(folder).newest():
            molecule = begun.header.molecule
        is_warm = source and not mismatch(source.molecule, Problem(whole.settings, molecule))
        steps = self.steps_for(source, effort.force_error)
        own: dict[str, object] = {
            "seed": member_seed(whole.settings.run.seed, int(digest(name), 16)),
            "evaluate.observables": ",".join(["dipole", "forces", *whole.observables]),
            "evaluate.error": None,
            "evaluate.steps": steps,
        }
        if not (source and is_warm):
            return self._run(molecule, folder, own | self._training(effort), quietly=bool(source))
        own |= self._retraining(source, effort)
        if not effort.minutes:
            return self._run(molecule, folder, own)
        # A run's own limit would also cut its training short, and the forces would then lag.
        point = self._run(molecule, folder, own | {"evaluate.steps": min(_GLANCE, steps)})
        return self.refined(
            point, steps, max(effort.minutes - (time.monotonic() - began) / 60, 0.01)
        )

    def refined(self, point: Point, steps: int, minutes: float | None = None) -> Point:
        """After an evaluation of these `steps`, if that is longer."""
        if steps <= point.sample.steps:
            return point
        stored = part_of(point.folder.read_config() or {}, *Effect)
        own = {key: value for key, value in stored.items() if key in _OWN}
        own |= {"evaluate.steps": steps, "train.minutes": minutes}
        return self._run(point.molecule, point.folder, own)

    def steps_for(self, like: Point | None, force_error: float) -> int:
        variance = like.sample.steps * np.linalg.eigvalsh(like.sample.covariance)[-1] if like else 0
        steps = np.clip(variance / force_error**2, _SHORTEST_EVALUATION, _LONGEST_EVALUATION)
        return min(round(steps), self.whole.settings.evaluate.steps)

    def _run(
        self, molecule: Molecule, folder: Workdir, own: dict[str, object], quietly: bool = True
    ) -> Point:
        with reporting() as warnings, muted() if quietly else contextlib.nullcontext():
            run(open_point(self.whole, molecule, folder, own), warnings)
        return cast(Point, self.stored(folder.root.name))

    def _training(self, effort: Effort) -> dict[str, object]:
        train = self.whole.settings.train
        is_open = train.steps == recipe.DISTANT_LIMITS["train.steps"]
        steps = _FIRST_TRAINING * train.fewest_steps if is_open else train.steps
        return {"train.steps": steps, "train.minutes": effort.minutes}

    def _retraining(self, source: Point, effort: Effort) -> dict[str, object]:
        settings = self.whole.settings
        steps = settings.optimize.retraining or round(_RETRAINING * settings.train.fewest_steps)
        return {
            "init_from": str(source.folder.root),
            "train.steps": effort.retrainings * steps,
            "train.tolerance": None,
            "train.minutes": None,
        }
