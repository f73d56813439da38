"""The outcome of a run, as `result.json` holds it."""

import dataclasses
import functools
import importlib.metadata
import json
import math
import platform
from pathlib import Path
from typing import Any, Self

import nnvmc
from nnvmc.report.table import Table
from nnvmc.storage.files import write_json


class _Stored:
    """A dataclass that `result.json` holds."""

    def write(self: Any, path: Path) -> None:
        write_json(path, dataclasses.asdict(self))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The stored result, or None if there is no whole one."""
        try:
            return cls.from_dict(json.loads(path.read_text()))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @classmethod
    def from_dict(cls: Any, stored: dict[str, Any]) -> Any:
        return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})


@dataclasses.dataclass(frozen=True)
class Result(_Stored):
    """Energies are in hartree. A figure that was not measured is NaN here and null in JSON."""

    energy: float
    error: float  # one standard error, autocorrelation included
    variance: float  # of the local energy
    name: str
    formula: str
    n_up: int
    n_down: int
    nuclear_repulsion: float
    reference: dict[str, Any] | None  # energy, kind and source, for a built-in molecule
    steps: int  # training steps behind the parameters
    samples: int  # local energies behind `energy`
    warnings: list[str]
    precision: str
    device: str
    xla_flags: str
    versions: dict[str, str]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        unmeasured = {k: math.nan for k in ("energy", "error", "variance") if stored[k] is None}
        return super().from_dict(stored | unmeasured)

    def __str__(self) -> str:
        lines = [f"{self.name}: no energy was measured"]
        if math.isfinite(self.energy):
            lines = [
                f"{self.name}: E = {format_energy(self.energy, self.error)}",
                f"  variance {self.variance:.2g} Ha², from {self.samples:,} samples "
                f"after {self.steps:,} training steps",
            ]
            if self.reference:
                gap = 1e3 * (self.energy - self.reference["energy"])
                lines.append(
                    f"  {abs(gap):.2f} mHa {'above' if gap >= 0 else 'below'} the reference, "
                    f"{self.reference['energy']:.6f} Ha ({self.reference['kind']})"
                )
        return "\n".join(lines + [f"  warning: {warning}" for warning in self.warnings])


@dataclasses.dataclass(frozen=True)
class JointResult(_Stored):
    """The outcome of a run on several molecules."""

    systems: list[Result]
    steps: int
    warnings: list[str]  # the whole run's, and then each molecule's after its number and name
    device: str
    versions: dict[str, str]

    @classmethod
    def of(cls, systems: list[Result], warnings: list[str]) -> Self:
        own = [f"{i} {x.name}: {text}" for i, x in enumerate(systems) for text in x.warnings]
        last = systems[-1]
        return cls(systems, last.steps, warnings + own, last.device, last.versions)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        systems = [Result.from_dict(system) for system in stored["systems"]]
        return super().from_dict(stored | {"systems": systems})

    def __str__(self) -> str:
        def gap(x: Result) -> str:
            return f"{1e3 * (x.energy - x.reference['energy']):.2f}" if x.reference else ""

        rows = [
            [str(i), x.name, format_energy(x.energy, x.error), f"{x.variance:.2g}", gap(x)]
            for i, x in enumerate(self.systems)
        ]
        heading = "system", "molecule", "energy", "variance, Ha²", "above the reference, mHa"
        lines = [Table(heading, rows, 2).as_text()]
        return "\n".join(lines + [f"  warning: {warning}" for warning in self.warnings])


def format_energy(energy: float, error: float, unit: str = "Ha") -> str:
    """The energy to the second significant digit of its error."""
    if not math.isfinite(error):
        return f"{energy:.4f} {unit}"
    digits = min(7, max(1, 1 - math.floor(math.log10(error)))) if error > 0 else 7
    return f"{energy:.{digits}f} ± {error:.{digits}f} {unit}"


@functools.cache
def package_versions() -> dict[str, str]:
    versions = {"nnvmc": nnvmc.__version__, "python": platform.python_version()}
    return versions | {p: importlib.metadata.version(p) for p in ("jax", "jaxlib", "flax", "optax")}
