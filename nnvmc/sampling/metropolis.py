"""Random-walk Metropolis."""

import dataclasses

from jax import Array

from nnvmc.sampling.chain import GaussianChain
from nnvmc.types import LogAbs, System


@dataclasses.dataclass(frozen=True)
class Metropolis(GaussianChain):
    """Symmetric Gaussian moves: one evaluation of psi for each."""

    def probe(
        self, log_abs: LogAbs, system: System, r: Array, step_size: Array
    ) -> tuple[Array, None]:
        return log_abs(r), None
