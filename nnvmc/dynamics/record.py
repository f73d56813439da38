"""What the host keeps of a run: the energies of each block, and the sums of the spectrum."""

import dataclasses
from typing import Self

import numpy as np
import scipy

from nnvmc.dynamics.integrator import BLOCK, STRIDE, Block
from nnvmc.systems.units import WAVENUMBERS_PER_HARTREE

_SEGMENT = 2048  # velocities in one transform; at 0.25 fs that resolves 16 1/cm


@dataclasses.dataclass
class Record:
    sums: np.ndarray  # (blocks, 3, replicas): as `Block.energies`
    pending: np.ndarray  # (samples, watched replicas, N, 3): sqrt(m) v, not yet in `power`
    power: np.ndarray  # (frequencies,), summed over whole segments

    @classmethod
    def empty(cls, replicas: int, watched: int, n_atoms: int) -> Self:
        pending = np.zeros((0, watched, n_atoms, 3), np.float32)
        return cls(np.zeros((0, 3, replicas)), pending, np.zeros(_SEGMENT // 2 + 1))

    def add(self, done: int, block: Block, masses: np.ndarray) -> None:
        """The steps that follow those `done`."""
        if done % BLOCK:
            self.sums = np.concatenate([self.sums[:-1], self.sums[-1:] + block.energies])
        else:
            self.sums = np.concatenate([self.sums, block.energies[None]])
        new = block.velocities[done % BLOCK // STRIDE : (done % BLOCK + block.steps) // STRIDE]
        self.pending = np.concatenate([self.pending, new * np.float32(masses[:, None] ** 0.5)])
        if len(self.pending) >= _SEGMENT:
            self.power = self.power + _power(self.pending[:_SEGMENT])
            self.pending = self.pending[_SEGMENT // 2 :]  # Welch's overlap

    def series(self, done: int) -> tuple[np.ndarray, np.ndarray]:
        """The middle step of each block, and its mean energies."""
        starts = BLOCK * np.arange(len(self.sums))
        lengths = np.minimum(done - starts, BLOCK)
        return starts + (lengths + 1) / 2, self.sums / lengths[:, None, None]

    def spectrum(self, time_step: float) -> tuple[np.ndarray, np.ndarray]:
        """1/cm, and the share of the kinetic energy for each 1/cm."""
        power = self.power if self.power.any() or not len(self.pending) else _power(self.pending)
        cycles = np.fft.rfftfreq(_SEGMENT, STRIDE * time_step)
        wavenumbers = 2 * np.pi * cycles * WAVENUMBERS_PER_HARTREE
        return wavenumbers, power / (power.sum() * wavenumbers[1] or 1)


def _power(velocities: np.ndarray) -> np.ndarray:
    options = {"window": "hann", "nfft": _SEGMENT, "detrend": False, "axis": 0}
    return scipy.signal.periodogram(velocities, **options)[1].sum((1, 2, 3), float)


def mean_and_error(by_replica: np.ndarray) -> tuple[float, float]:
    n = len(by_replica)
    return float(by_replica.mean()), float(by_replica.std(ddof=1) / n**0.5) if n > 1 else np.nan


def slopes(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of the least-squares line through each column."""
    centred = times - times.mean()
    return centred @ (values - values[0]) / (centred @ centred or np.nan)
