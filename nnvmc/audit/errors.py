"""A mode's errors, from its values and float64's on the same walkers."""

from typing import NamedTuple

import numpy as np


class Values(NamedTuple):
    """Each is (steps, walkers), or (points,) along a line."""

    energy: np.ndarray  # Ha
    log_abs: np.ndarray


def compare(mode: Values, reference: Values, sampled: np.ndarray) -> dict[str, float]:
    """Biases and noise in mHa. `sampled` is the ln|psi| from which the walkers were drawn.

    Samples that the mode could not compute are counted, and left out of the other figures.
    """
    finite = np.isfinite([*mode, *reference]).all(0)
    energies, logs, exact, exact_logs = (np.where(finite, x, 0.0) for x in (*mode, *reference))
    errors, kept = energies - exact, finite.astype(float)
    bias, deviations = _mean(errors, kept)
    # The reference's own energies, as the mode would sample them and as the reference would.
    weights = (kept * np.exp(2 * np.where(finite, x - sampled, 0)) for x in (logs, exact_logs))
    (moved, moved_deviations), (fixed, fixed_deviations) = (_mean(exact, w) for w in weights)
    variance = _mean((exact - fixed) ** 2, kept)[0]
    noise = _mean((errors - bias) ** 2, kept)[0]
    return {
        "bias_mha": 1e3 * bias,
        "bias_error_mha": 1e3 * _standard_error(deviations),
        "noise_mha": 1e3 * noise**0.5,
        "added_variance": float(np.divide(noise, variance)),
        "sampling_bias_mha": 1e3 * (moved - fixed),
        "sampling_bias_error_mha": 1e3 * _standard_error(moved_deviations - fixed_deviations),
        "not_finite": int(np.sum(~finite)),
    }


def roughness(mode: Values, reference: Values) -> dict[str, float]:
    """The size of the white noise that the mode adds along a line, where smooth errors count nil.

    Second differences of independent noise have six times its variance. Their median is used,
    because the line may pass close to a node; for a normal variable it is 0.6745 deviations.
    """
    energy, log_abs = (
        float(np.median(np.abs(np.diff(x - y, 2)))) / (0.6745 * 6**0.5)
        for x, y in zip(mode, reference, strict=True)
    )
    return {"roughness_mha": 1e3 * energy, "roughness_log_psi": log_abs}


def _mean(x: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted mean, and each walker's share of its error: the chains are independent."""
    weights = weights / weights.sum()
    mean = float(np.sum(weights * x))
    return mean, np.sum(weights * (x - mean), 0)


def _standard_error(deviations: np.ndarray) -> float:
    return float(np.sqrt(np.divide(np.sum(deviations**2) * len(deviations), len(deviations) - 1)))
