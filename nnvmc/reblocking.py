"""Error bars for the mean of a correlated series (Flyvbjerg and Petersen, 1989)."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

# Fewer blocks than this leave the error itself uncertain by more than a quarter.
_FEWEST_BLOCKS = 8


@dataclasses.dataclass(frozen=True)
class Reblocking:
    """The standard error of the mean from blocks of 1, 2, 4, ... consecutive values."""

    mean: float
    block_sizes: np.ndarray
    errors: np.ndarray
    uncertainties: np.ndarray  # the standard errors of `errors`
    plateau: int | None  # the first level whose blocks are independent; None if there is none

    @property
    def error(self) -> float:
        """The error at the plateau. Without one, the largest seen, which is a lower bound."""
        if self.plateau is not None:
            return float(self.errors[self.plateau])
        return float(self.errors.max()) if len(self.errors) else float("nan")


def reblock(series: ArrayLike) -> Reblocking:
    """Average ever longer blocks of `series` until they are independent.

    The plateau is the smallest block size B with B^3 > 2 n (error_B / error_1)^4, the criterion
    of Lee et al., Phys. Rev. E 83, 066706 (2011).
    """
    values = np.asarray(series, np.float64)
    n = len(values)
    sizes = 2 ** np.arange(max(1, (n // _FEWEST_BLOCKS).bit_length()) if n > 1 else 0)
    blocks = [values[: n - n % size].reshape(-1, size).mean(1) for size in sizes]
    # The mean is over all n values, including any that do not fill a last block.
    errors = np.array([np.sqrt(b.var(ddof=1) * s / n) for b, s in zip(blocks, sizes, strict=True)])
    uncertainties = errors / np.sqrt(2 * (n // sizes - 1))
    levels = (i for i, s in enumerate(sizes) if s**3 * errors[0] ** 4 >= 2 * n * errors[i] ** 4)
    return Reblocking(float(values.mean()), sizes, errors, uncertainties, next(levels, None))
