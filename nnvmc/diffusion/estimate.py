"""From each time step's series to the energy at zero time step, and the reasons to doubt it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from nnvmc.diffusion.step import OLD_AGE, Figures
from nnvmc.reblocking import reblock

SHORTEST = 80.0  # 1/Ha at the smallest time step, before an error bar is believed

_UNDONE = 10.0  # 1/Ha: so far back, the normalisation of the weights is undone
_FEWEST_BLOCKS = 12
_UNLIKELY = 0.003  # as three standard errors are
_LEAST_ACCEPTANCE = 0.85
_LEAST_EFFECTIVE = 0.5
_LARGEST_CUT_PART = 2.0  # error bars
_DRIFT = 4.0  # standard errors
_RESOLUTION = 1e-6  # of an energy, in float32


@dataclasses.dataclass(frozen=True)
class Run:
    """One time step's part of `dmc.json`. Energies are in hartree."""

    time_step: float
    energy: float
    error: float
    acceptance: float
    steps: int  # that are measured
    equilibration_steps: int
    uncorrected_energy: float  # with the bias of a finite population
    drift: float  # from the first quarter to the rest, in standard errors
    effective_walkers: float  # their least share in any step
    effective_steps: float  # their share, under the weights that correct the bias
    oldest_walker: int
    cut_energies: float  # their share
    cut_part: float  # of the energy. A part of it is a bias, of which a line removes only some.

    @classmethod
    def of(cls, tau: float, series: np.ndarray, equilibration_steps: int) -> Self:
        """`series` is (steps, figures), with several steps after the equilibration.

        Normalising the weights raises the energy by O(1 / walkers). Each step therefore counts
        with the product of the last normalisations, which undoes them.
        """
        x = Figures(*series[equilibration_steps:].astype(float).T)
        energies, length = x.energy + x.reference, max(1, round(_UNDONE / tau))
        sums = np.cumsum(x.growth - x.growth.mean())
        logs = sums - np.pad(sums, (length, 0))[: len(sums)]
        products = np.exp(logs - logs.max())
        products /= products.mean()
        energy = float(np.mean(products * energies))
        deviations = products * (energies - energy)
        error = _error(deviations, length)
        first, rest = np.split(deviations, [max(1, len(deviations) // 4)])
        spread = error * math.sqrt(len(deviations) * (1 / len(first) + 1 / len(rest)))
        return cls(
            *(tau, energy, error, float(x.acceptance.mean()), len(energies), equilibration_steps),
            uncorrected_energy=float(energies.mean()),
            drift=float(rest.mean() - first.mean()) / max(spread, _RESOLUTION * abs(energy)),
            effective_walkers=float(x.effective.min()),
            effective_steps=float(1 / np.mean(products**2)),
            oldest_walker=int(x.oldest.max()),
            cut_energies=float(x.cut.mean()),
            cut_part=float(x.excess.mean()),
        )


def _error(deviations: np.ndarray, length: int) -> float:
    """From all blocks of up to `length` steps, or of as many as reblocking asks for.

    Blocks of b steps miss a part of the variance that goes as 1/b. Two lengths remove that.
    """
    n, sums, blocks = len(deviations), np.cumsum([0, *deviations]), reblock(deviations)
    plateau = 1 if blocks.plateau is None else blocks.block_sizes[blocks.plateau]
    half = max(min(length, n // _FEWEST_BLOCKS), plateau, 2) // 2
    short, long = (np.mean((sums[b:] - sums[:-b]) ** 2) / (b * (n - b)) for b in (half, 2 * half))
    return math.sqrt(max(long, 2 * long - short))


class Fit(NamedTuple):
    """E = energy + slope * tau. One time step gives no slope, and two no chi^2."""

    energy: float
    error: float
    slope: float = math.nan
    chi_squared: float = math.nan

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        if len(runs) == 1:
            return cls(runs[0].energy, runs[0].error)
        tau, energies, errors = np.array([(x.time_step, x.energy, x.error) for x in runs]).T
        errors = np.maximum(errors, _RESOLUTION * np.abs(energies))
        (slope, energy), covariance = np.polyfit(tau, energies, 1, w=1 / errors, cov="unscaled")
        misfit = np.sum(((energy + slope * tau - energies) / errors) ** 2) if runs[2:] else math.nan
        return cls(*map(float, (energy, math.sqrt(covariance[1, 1]), slope, misfit)))


def doubts(runs: Sequence[Run], fit: Fit) -> Iterator[str]:
    """Each means that the result is not converged. `runs` begins with the smallest time step."""
    if len(runs) == 1:
        yield "One time step cannot be extrapolated to zero. Give --time_steps at least two."
    if runs[2:] and scipy.stats.chi2.sf(fit.chi_squared, len(runs) - 2) < _UNLIKELY:
        yield (
            f"The energies do not lie on a line: chi² is {fit.chi_squared:.1f}. Halve --time_steps."
        )
    if runs[-1].acceptance < _LEAST_ACCEPTANCE:
        yield f"Only {runs[-1].acceptance:.0%} of the moves are accepted. Halve --time_steps."
    if abs(runs[0].cut_part) > _LARGEST_CUT_PART * fit.error:
        yield (
            f"The weights miss {1e3 * abs(runs[0].cut_part):.1f} mHa in the local energy's poles, "
            "which may bias the result. Train for longer, or halve --time_steps."
        )
    if (oldest := max(x.oldest_walker for x in runs)) > OLD_AGE:
        yield f"A walker was stuck for {oldest} steps. Halve --time_steps, or train for longer."
    if min(min(x.effective_walkers, x.effective_steps) for x in runs) < _LEAST_EFFECTIVE:
        yield "The population collapses onto a few walkers. Raise --walkers, or train for longer."
    if max(abs(x.drift) for x in runs) > _DRIFT:
        yield "The energy was still drifting when measuring began. Raise dmc.equilibration."
    if runs[0].steps * runs[0].time_step < SHORTEST:
        needed = math.ceil(SHORTEST / runs[0].time_step)
        yield (
            f"{runs[0].steps:,} steps are too few to trust the error bar: it takes {needed:,}. "
            "Raise the steps or the minutes."
        )
