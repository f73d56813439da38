"""The `optimize` command. Each geometry's run is its checkpoint; the rest follows from those."""

import logging
import math
import os
import time

import numpy as np
from ml_collections import ConfigDict

from nnvmc.chemistry.guide import Guide
from nnvmc.config.schema import own_copy, resolve
from nnvmc.config.statements import assign
from nnvmc.engine.ensemble import Ensemble
from nnvmc.errors import InputError, warn
from nnvmc.report.frames import labelled_frame, molecule_frame, write_frames
from nnvmc.report.messages import reporting
from nnvmc.run.rehearsal import rehearse
from nnvmc.storage import claims
from nnvmc.storage.archive import Archive, below
from nnvmc.structure.result import Structure, is_located, is_resolved
from nnvmc.structure.search import FEWEST_TO_AVERAGE, Minimum, Sample, locate
from nnvmc.structure.surface import Effort, Point, Surface
from nnvmc.structure.vibrations import Plan, Vibrations, analyse
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.motions import internal_motions, masses_of
from nnvmc.train.automatic import Request

_log = logging.getLogger(__name__)

# Shares of a time limit, in units of one geometry of the search.
_FIRST_TRAINING, _ON_THE_WAY, _MODE = 4, 3, 4
_MARGIN = 0.8  # each geometry aims below the error that would just suffice
_FORCE_ERROR_PER_WAVENUMBER = 4.5e-5  # Ha/bohr, at the displacements of a `Plan`, among hydrogens
_MOST_ROUNDS = 20
_SHORTEST_ROUND = 0.75  # of the time of the one before


def optimize(
    molecule: object,
    frequencies: bool = False,
    minutes: float | None = None,
    *,
    tolerance: float | None = None,
    charge: int | None = None,
    spin: int | None = None,
    unit: str | None = None,
    ecp: str | None = None,
    workdir: str | os.PathLike | None = None,
    config: ConfigDict | None = None,
) -> Structure:
    """The nearest minimum, and its harmonic `frequencies`. See `result.converged`.

    The other arguments are those of `nnvmc.energy`, and the same call resumes.
    """
    started = time.monotonic()
    request = Request(molecule, tolerance, None, charge, spin, unit, ecp, None, workdir)
    with reporting() as warnings:
        surface = opened(request, config, frequencies, minutes)
        with surface.claimed() as stored:
            result = _Optimisation(surface, stored, started).run()
            result = result.with_warnings(warnings.sentences)
            result.write(surface.whole.workdir.result)
        _log.info("\n%s", result)
    return result


def opened(
    request: Request, base: ConfigDict | None, frequencies: bool, minutes: float | None
) -> Surface:
    config = own_copy(base)
    settings = resolve(config)
    # Always stated: a command without --minutes has no limit, whatever was stored.
    minutes = settings.optimize.minutes or settings.train.minutes if minutes is None else minutes
    keys = {"optimize.minutes": minutes} | ({"optimize.frequencies": True} if frequencies else {})
    assign(config, keys, "user")
    surface = Surface.open(request, config, claims.OPTIMIZE, "_optimized")
    if len(surface.whole.molecule.symbols) < 2:
        raise InputError("One atom has no geometry to optimise. Use `nnvmc energy`.")
    return surface


def dry_run(surface: Surface) -> dict[str, object]:
    whole = surface.whole
    return rehearse(Ensemble(whole, (whole.molecule,))) | {"workdir": str(whole.workdir.root)}


def _bias(first: Point) -> float:
    """Of a bond's force: a pair's share of the energy's error may change within a bohr."""
    pairs, remaining = max(first.molecule.n_up, first.molecule.n_down), first.result.remaining
    return remaining / pairs if math.isfinite(remaining) else 0.0


class _Optimisation:
    def __init__(self, surface: Surface, stored: Archive | None, started: float) -> None:
        self._surface, self._whole = surface, surface.whole
        self._settings, molecule = self._whole.settings.optimize, self._whole.molecule
        if stored and Molecule.create(**stored.manifest["molecule"]) != molecule:
            raise self._whole.workdir.another_calculation("it began with another molecule")
        self._began = started - 60 * (stored.manifest["minutes"] if stored else 0)
        self._plans = dict(stored.arrays) if stored else {}
        self._masses = masses_of(molecule.symbols)
        n_modes = len(internal_motions(np.array(molecule.coords)))
        search = _FIRST_TRAINING + _ON_THE_WAY + FEWEST_TO_AVERAGE
        self._shares = search + _MODE * n_modes * self._settings.frequencies
        self._search_share = search / self._shares
        self._points: list[Point] = []

    def run(self) -> Structure:
        self._record()
        minimum, vibrations, workdir = self._search(), None, self._whole.workdir
        if self._settings.frequencies and len(minimum.weights):
            vibrations = self._vibrations(minimum)
        for sentence in *(self._points[0].result.run_warnings or ()), *self._points[-1].doubts:
            warn(sentence)
        molecule = self._surface.at(minimum.coords)
        result = Structure.of(molecule, self._points, minimum, vibrations, self._settings)
        write_frames(workdir.optimized, [molecule_frame(molecule, result.energy, result.error)])
        return result

    def _search(self) -> Minimum:
        surface, points, settings = self._surface, self._points, self._settings
        points += surface.finished()
        if not points:
            left = max(self._left(_FIRST_TRAINING / self._shares), 0.01)
            effort = Effort(minutes=settings.minutes and left)
            self._add(np.array(self._whole.molecule.coords), effort)
        while True:
            write_frames(
                self._whole.workdir.path_frames,
                [labelled_frame(x.molecule, x.result) for x in points],
            )
            hessian = self._guide(points[-1].molecule).hessian()
            minimum = locate([x.sample for x in points], hessian, _bias(points[0]))
            self._report(minimum)
            n_averaged = len(minimum.weights)
            left = self._left(self._search_share if n_averaged else 1)
            if is_located(minimum, settings) or len(points) >= settings.geometries or left <= 0:
                return minimum
            error = _MARGIN * settings.force_error * FEWEST_TO_AVERAGE**0.5
            minutes = left / max(FEWEST_TO_AVERAGE - n_averaged, 1) if settings.minutes else None
            self._add(minimum.coords, Effort(error, minutes) if n_averaged else Effort())

    def _add(self, coords: np.ndarray, effort: Effort) -> None:
        points = self._points
        source = points[-1] if points else None
        points.append(self._surface.measure(str(len(points)), coords, source, effort))
        self._record()

    def _vibrations(self, minimum: Minimum) -> Vibrations | None:
        """In rounds, each of which is finished once it has begun."""
        surface, settings, search = self._surface, self._settings, str(len(self._points) - 1)
        plan, samples, found = self._plan(search, minimum), list[Sample](), None
        error = _MARGIN * _FORCE_ERROR_PER_WAVENUMBER * settings.frequency_error
        needed = 0.0  # minutes, to begin a round
        for _ in range(_MOST_ROUNDS):
            began = self._spent
            for i, shift in enumerate(plan.round):
                if not (point := surface.stored(name := f"{search}.{len(samples)}")):
                    if i == 0 and self._left(1) <= needed:
                        return found
                    share = max(self._left(1), 0.01) / (len(plan.round) - i)
                    effort = Effort(error, settings.minutes and share, retrainings=2)
                    point = surface.measure(name, minimum.coords + shift, self._points[-1], effort)
                    self._record()
                    _log.info("displacement %d/%d: %s", i + 1, len(plan.round), point)
                samples.append(point.sample)
            if is_resolved(found := analyse(plan, samples, self._masses, minimum), settings):
                break
            needed = _SHORTEST_ROUND * (self._spent - began)
            _log.info("A frequency still has an error of %.0f cm⁻¹.", found.force_errors.max())
        return found

    def _plan(self, search: str, minimum: Minimum) -> Plan:
        """Stored, since degenerate modes would come out differently each time."""
        if not below(self._plans, search):
            guide = self._guide(self._surface.at(minimum.coords))
            plan = Plan.of(minimum.coords, self._masses, guide.hessian(), guide.forces)
            self._plans |= {f"{search}/{name}": x for name, x in plan._asdict().items()}
            self._record()
        return Plan(**below(self._plans, search))

    def _guide(self, molecule: Molecule) -> Guide:
        return Guide(molecule, self._whole.settings.pretrain.basis)

    def _left(self, share: float) -> float:
        """The minutes until this share of the limit is spent."""
        return share * (self._settings.minutes or math.inf) - self._spent

    @property
    def _spent(self) -> float:
        return (time.monotonic() - self._began) / 60

    def _record(self) -> None:
        self._surface.record({"minutes": self._spent}, dict(self._plans))

    def _report(self, minimum: Minimum) -> None:
        last, count = self._points[-1], len(minimum.weights)
        state = f"next step {np.linalg.norm(minimum.coords - last.sample.coords):.3f} bohr"
        if count:
            state = f"{count} averaged to {1e3 * minimum.force_error:.2f} mHa/bohr"
        _log.info("geometry %d: %s, %s", len(self._points) - 1, last, state)
