"""The cells of a survey, and their configs."""

from typing import NamedTuple

from ml_collections import ConfigDict

from nnvmc.config.schema import Config, resolve
from nnvmc.engine.problem import Problem
from nnvmc.errors import InputError, suggestion
from nnvmc.harness import isolation

ANSATZE = "paulinet", "ferminet", "psiformer", "orbformer"
MOLECULES = "LiH", "CH4", "C2H6", "C4H4"


class _Path(NamedTuple):
    laplacian: str
    precision: str = "float32"
    kernels: str = "plain"


PATHS = {name: _Path(name) for name in ("jvp", "hutchinson", "forward")}
PATHS["fused"] = _Path("forward", "mixed", "auto")


class Cell(NamedTuple):
    ansatz: str
    molecule: str
    path: str

    def __str__(self) -> str:
        return " ".join(self)

    def config(self, base: ConfigDict) -> Config:
        """Checked. The ansatz and Laplacian that `base` names keep its options."""
        if self.path not in PATHS:
            raise InputError(f"There is no path {self.path!r}. {suggestion(self.path, PATHS)}")
        config, path = resolve(base).config, PATHS[self.path]
        config["system"]["molecule"] = self.molecule
        for kind, name in {"ansatz": self.ansatz, "laplacian": path.laplacian}.items():
            if config[kind]["name"] != name:
                config[kind] = {"name": name}
        config |= {"precision": path.precision, "kernels": path.kernels}
        checked = Problem.from_config(config).settings.config
        isolation.check_importable(checked)
        return checked
