"""A surface that is asked for one geometry after another, by somebody else's algorithm."""

import dataclasses
import logging

import numpy as np
from ml_collections import ConfigDict

from nnvmc.config import default_config
from nnvmc.config.schema import resolve
from nnvmc.errors import InputError, warn
from nnvmc.report.messages import muted
from nnvmc.storage import claims
from nnvmc.structure.surface import Effort, Point, Surface
from nnvmc.systems.molecule import Molecule
from nnvmc.train.automatic import Request

_log = logging.getLogger(__name__)

_SAME = 1e-6  # bohr; files round positions to about this
_TOLERATED = 1.5  # times the error that was asked for


@dataclasses.dataclass
class Following:
    request: Request
    config: ConfigDict | None
    force_error: float  # Ha/bohr
    _surface: Surface | None = None
    _points: list[Point] = dataclasses.field(default_factory=list)

    def at(self, atoms: object) -> Point:
        request, points = self.request._replace(molecule=atoms), self._points
        surface = self._surface or Surface.open(request, self.config, claims.CALCULATOR, "_ase")
        coords = self._coords(request, surface.whole.molecule)
        with surface.claimed() as stored:
            first = Molecule.create(**stored.manifest["molecule"]) if stored else None
            if first and surface.at(np.array(first.coords)) != first:
                raise surface.whole.workdir.another_calculation("it has other atoms or electrons")
            self._surface = surface
            surface.record({}, {})
            points += surface.finished(len(points))
            # A run that was cut off is finished first, at its own geometry.
            while not (found := self._find(coords)):
                source = min(points, key=lambda x: _distance(x, coords), default=None)
                effort = Effort(self.force_error, retrainings=2)
                points.append(surface.measure(str(len(points)), coords, source, effort))
                _log.info("geometry %d: %s", len(points) - 1, points[-1])
            if found.sample.errors.max() > _TOLERATED * self.force_error:
                index, steps = (
                    int(found.folder.root.name),
                    surface.steps_for(found, self.force_error),
                )
                found = points[index] = surface.refined(found, steps)
        for sentence in found.doubts:
            warn(sentence)
        return found

    def _find(self, coords: np.ndarray) -> Point | None:
        return next((x for x in self._points if _distance(x, coords) < _SAME), None)

    def _coords(self, request: Request, first: Molecule) -> np.ndarray:
        keys = {"molecule": request.molecule, "charge": request.charge, "spin": request.spin}
        system = (self.config or default_config()).system.to_dict()
        with muted():
            given = resolve({"system": system | {k: x for k, x in keys.items() if x is not None}})
            reading = given.system.read_one()
        new = reading.molecule
        is_same_spin = new.spin == first.spin or not reading.is_spin_stated
        if (new.symbols, new.charge) != (first.symbols, first.charge) or not is_same_spin:
            raise InputError(
                "These atoms, their order, charge or spin differ from the calculator's first. Give "
                "each molecule a calculator and a workdir of its own."
            )
        return np.array(new.coords)


def _distance(point: Point, coords: np.ndarray) -> float:
    """Whatever their centres, on which no ansatz depends."""
    gaps = point.sample.coords - coords
    return float(np.linalg.norm(gaps - gaps.mean(0)))
