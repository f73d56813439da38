"""The radial pair distribution: pairs of electrons per bohr of their distance."""

import numpy as np

from nnvmc.observables.observable import Observable
from nnvmc.report.figures import new_figure, save_figure
from nnvmc.storage.files import atomic_write
from nnvmc.storage.workdir import Workdir
from nnvmc.types import Arrays

KINDS = "same_spin", "opposite_spin"
_BINS = 120
_REACH = 12.0  # bohr, beyond the largest distance of two nuclei


class Pairs(Observable):
    @property
    def edges(self) -> np.ndarray:
        """Closer together at short distances, where the cores and the correlation hole are."""
        return (self.molecule.separations.max() + _REACH) * np.linspace(0, 1, _BINS + 1) ** 1.5

    def local(self, step: Arrays) -> np.ndarray:
        """(walkers, kinds, bins)."""
        r, edges, n_up = step["r"], self.edges, self.molecule.n_up
        i, j = np.triu_indices(r.shape[1], 1)
        bins = np.searchsorted(edges[1:], np.linalg.norm(r[:, i] - r[:, j], axis=-1))
        rows = 2 * np.arange(len(r))[:, None] + ((i < n_up) != (j < n_up))
        counts = np.bincount((rows * len(edges) + bins).ravel(), minlength=2 * len(r) * len(edges))
        return counts.reshape(len(r), 2, -1)[..., :-1] / np.diff(edges)

    def write(self, workdir: Workdir, name: str) -> None:
        (values, errors), edges = self.means.estimate(), self.edges
        heading = ["from", "to", *(kind + end for kind in KINDS for end in ("", "_error"))]
        table = np.stack([edges[:-1], edges[1:], values[0], errors[0], values[1], errors[1]], 1)
        with atomic_write(workdir.pairs) as file:
            np.savetxt(file, table, "%.6g", ",", header=",".join(heading), comments="")

        figure = new_figure(7, 4)
        axes, centres = figure.subplots(), (edges[:-1] + edges[1:]) / 2
        for kind, value, error in zip(KINDS, values, errors, strict=True):
            pairs = value @ np.diff(edges)
            axes.plot(centres, value, label=f"{kind.replace('_', ' ')}: {pairs:.2f} pairs")
            axes.fill_between(centres, value - error, value + error, alpha=0.3)
        visible = edges[1:][values.sum(0) >= 0.002 * values.sum(0).max()]
        axes.set(xlim=(0, visible.max()), ylim=(0, None), ylabel="pairs per bohr")
        axes.set(xlabel="distance between two electrons (bohr)")
        axes.set_title(f"{name}: radial pair distribution")
        axes.legend(title="bands: one standard error", title_fontsize="small")
        save_figure(workdir.pairs_plot, figure)
