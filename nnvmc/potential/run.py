"""The `fit` command."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from nnvmc.config.schema import Settings
from nnvmc.engine.problem import explain_out_of_memory
from nnvmc.errors import InputError, RunError, warn
from nnvmc.layers import precision
from nnvmc.potential.fitting import FitState, Fitting
from nnvmc.potential.labels import Labels, read_labels
from nnvmc.potential.result import FitResult, save_parity_plot
from nnvmc.report.messages import reporting
from nnvmc.report.units import format_millihartree
from nnvmc.run.own_settings import continued, with_arguments
from nnvmc.run.stage import Stage
from nnvmc.storage import claims
from nnvmc.storage.archive import Archive, write_archive
from nnvmc.storage.digest import fingerprint
from nnvmc.storage.workdir import Workdir

_log = logging.getLogger(__name__)

_STEPS_AT_ONCE, _STEPS_BETWEEN_FLOORS = 50, 500
_USELESS = 0.3  # of the forces' own size

_Path = str | os.PathLike | None


def fit(data: _Path = None, workdir: _Path = None, config: ConfigDict | None = None) -> FitResult:
    """Fit a potential to a scan's work directory, or to extended xyz in eV and angstrom.

    The same call resumes. The potential is then in `workdir`, for `md` and `nnvmc.ase.Potential`.
    """
    with reporting() as warnings:
        settings, folder, fitting, stored = _opened(data, workdir, config)
        settings.xla.apply()
        with (
            folder.claim(claims.FIT),
            precision.scope("float32"),
            explain_out_of_memory("fit.batch"),
        ):
            stage, state = _Fit(settings, folder, fitting, stored), fitting.first_state()
            if stored:
                state = stored.restore("state", state)
            else:
                stage.save(state, is_last=False)
            weights = jax.device_get(stage.advance(state).weights)
            result = FitResult.of(fitting, weights)
            if result.force_rmse_beyond_noise > _USELESS * fitting.start.scale:
                warn(
                    "The potential explains little of the held-out forces. Check that they are the "
                    "energy's negative gradient in eV/angstrom, or add frames."
                )
            fitting.potential(weights).write(folder.potential)
            save_parity_plot(folder.parity, fitting, weights)
            (result := result.with_warnings(warnings.sentences)).write(folder.result)
        _log.info("\n%s\nThe potential is in %s.", result, folder.root)
    return result


def dry_run(data: _Path, workdir: _Path, config: ConfigDict | None) -> dict[str, object]:
    with reporting():
        _, folder, fitting, _ = _opened(data, workdir, config)
    held = fitting.is_held_out
    counts = {"frames": len(held), "held_out": int(held.sum())}
    return {"elements": fitting.labels.elements, **counts, "workdir": str(folder.root)}


def _opened(
    data: _Path, workdir: _Path, config: ConfigDict | None
) -> tuple[Settings, Workdir, Fitting, Archive | None]:
    settings = with_arguments(config, {"fit.data": data, "workdir": workdir})
    if not (source := settings.fit.data):
        raise InputError("A fit needs labels. Give --data a scan's directory, or extended xyz.")
    labels = read_labels(source, settings.system.ignore_cell)
    folder = Workdir(settings.run.workdir or f"runs/{Path(source).resolve().stem}_potential")
    settings, stored = continued(settings, folder, claims.FIT, "fit", ("fit.data",))
    if stored and stored.manifest["labels"] != _digest(labels):
        raise folder.another_calculation("it was fitted to other labels")
    return settings, folder, Fitting(labels, settings.fit, settings.run.seed), stored


def _digest(labels: Labels) -> str:
    return fingerprint(labels.elements, [x.round(6).astype("f4") + 0 for x in labels.frames])


class _Fit(Stage[FitState, None]):
    name, look_every = "fit", _STEPS_AT_ONCE

    def __init__(
        self, settings: Settings, workdir: Workdir, fitting: Fitting, stored: Archive | None
    ) -> None:
        done = stored.manifest["step"] if stored else 0
        super().__init__(self._stretch, done, settings.fit.steps, _STEPS_BETWEEN_FLOORS)
        self._config, self._workdir, self._fitting = settings.config, workdir, fitting
        self._labels = _digest(fitting.labels)

    def _stretch(self, state: FitState, n_steps: int, consume: Callable, _: object) -> FitState:
        self._state = state = self._fitting.steps(state, self.done, n_steps)
        if not np.isfinite(optax.tree.sum(state.weights)):
            raise RunError("The fit has diverged. Lower fit.learning_rate, in a new workdir.")
        consume([None] * n_steps)
        is_due = self.done % _STEPS_BETWEEN_FLOORS == 0
        return self._fitting.with_new_floors(state) if is_due else state

    def record(self, outputs: list[None]) -> None:
        """The errors are only worked out when they are shown."""

    def describe(self) -> str:
        _, forces = self._fitting.residuals(self._state.weights, self._fitting.is_held_out)
        return f"held-out forces {format_millihartree(np.sqrt(np.mean(forces**2)))}/bohr"

    def save(self, state: FitState, is_last: bool) -> None:
        own = {"config": self._config, "step": self.done, "labels": self._labels}
        write_archive(self._workdir.record(claims.FIT), own, {"state": state})
        self._workdir.write_config(self._config)
