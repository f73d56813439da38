"""The outcome of a run, as `result.json` holds it."""

import dataclasses
import functools
import importlib.metadata
import json
import math
import platform
from pathlib import Path
from typing import Any

import nnvmc
from nnvmc.storage.files import write_json


@dataclasses.dataclass(frozen=True)
class Result:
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

    def write(self, path: Path) -> None:
        write_json(path, dataclasses.asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Result | None":
        """The stored result, or None if there is no whole one."""
        try:
            stored = json.loads(path.read_text())
            unmeasured = {k: math.nan for k in ("energy", "error", "variance") if stored[k] is None}
            return cls(**{f.name: (stored | unmeasured)[f.name] for f in dataclasses.fields(cls)})
        except (OSError, ValueError, KeyError, TypeError):
            return None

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


def format_energy(energy: float, error: float) -> str:
    """The energy to the second significant digit of its error."""
    if not math.isfinite(error):
        return f"{energy:.4f} Ha"
    digits = min(7, max(1, 1 - math.floor(math.log10(error)))) if error > 0 else 7
    return f"{energy:.{digits}f} ± {error:.{digits}f} Ha"


@functools.cache
def package_versions() -> dict[str, str]:
    versions = {"nnvmc": nnvmc.__version__, "python": platform.python_version()}
    return versions | {p: importlib.metadata.version(p) for p in ("jax", "jaxlib", "flax", "optax")}
