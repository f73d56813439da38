"""Runs with the same components and shapes share their compiled steps within a process.

JAX's own cache saves only the compiling, and tracing and lowering take as long again. A step is
known here by the `Vmc` that it belongs to, so a test that patches traced code must not share.
"""

import dataclasses
import gc
import types
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from nnvmc.engine import states
from nnvmc.engine.problem import Problem
from nnvmc.report.plots import save_energy_plot
from nnvmc.run import conclusion
from nnvmc.runtime import parallel, xla
from nnvmc.vmc.step import Vmc

is_on = True

_jit_step, _jitted = parallel.jit_step, states.jitted
_param_shapes = Problem.param_shapes.func
_known = {}
# What a step does not use is taken from it, so that runs which differ only there share it too.
_UNUSED = {
    "burn_in_step": ("optimizer", "laplacian"),
    "evaluate_step": ("optimizer",),
    "measure": ("optimizer", "clip", "average"),
    "update": ("laplacian",),
}


def install():
    parallel.jit_step, states.jitted = _shared_step, _shared_initialiser
    conclusion.save_energy_plot = _shared_plot
    Problem.param_shapes.func = _shared_shapes


def forget_if_crowded():
    """Each CPU kernel is a few memory maps, and XLA crashes once Linux grants no more."""
    most = int(Path("/proc/sys/vm/max_map_count").read_text())
    if Path("/proc/self/maps").read_bytes().count(b"\n") > most // 2:
        _known.clear()
        jax.clear_caches()
        gc.collect()


def _may_share():
    return is_on and jax.default_backend() == "cpu" and jax.device_count() == 1


def _shared_step(step, *shardings, **named):
    if not _may_share() or not dataclasses.is_dataclass(getattr(step, "__self__", 0)):
        return _jit_step(step, *shardings, **named)
    if isinstance(vmc := step.__self__, Vmc):
        unused = dict.fromkeys(_UNUSED.get(step.__name__, ()))
        step = getattr(dataclasses.replace(vmc, **unused), step.__name__)

    def lower(*arguments):
        key = [step.__self__, step.__name__, _signature(arguments)]
        key += [jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision]
        key += [xla.compiler_options(), xla.users_environment().get("XLA_FLAGS")]
        if repr(key) not in _known:  # what is lowered keeps its compiled program
            _known[repr(key)] = _jit_step(step, *shardings, **named).lower(*arguments)
        return _known[repr(key)]

    def trace(*arguments):
        lowered = lower(*arguments)
        return types.SimpleNamespace(lower=lambda: lowered)

    return types.SimpleNamespace(lower=lower, trace=trace)


def _signature(tree):
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jax.typeof(x) for x in leaves]


def _shared_initialiser(problem, name, function, shardings=None):
    """Of the parameters or of the optimiser's state. `jax.jit` tells the shapes apart itself."""
    if not _may_share():
        return _jitted(problem, name, function, shardings)
    key = name, repr(problem.settings.ansatz if name == "init" else problem.vmc)
    return _known.setdefault(key, jax.jit(function, out_shardings=shardings))


def _shared_shapes(problem):
    if not is_on or problem.recipe:  # a baseline has a say in them
        return _param_shapes(problem)
    model = problem.ansatz_name, problem.settings.ansatz, problem.molecule, problem.dtype
    key = "shapes", repr([*model, _signature(problem.system)])
    if key not in _known:
        _known[key] = _param_shapes(problem)
    return jax.tree.map(lambda x: x, _known[key])  # a copy


def _shared_plot(path, history, result):
    """Every run builds its figure, but only the first of each kind has it rendered."""
    usable = np.isfinite(history["energy"]) & (history["variance"] > 0)
    kind = "plot", usable.any(), len(str(usable.sum())), usable.all(), not result.reference
    if kind not in _known:
        save_energy_plot(path, history, result)
        _known[kind] = path.read_bytes()
        return
    with mock.patch("matplotlib.figure.Figure.savefig", lambda _, x, **__: x.write(_known[kind])):
        save_energy_plot(path, history, result)
