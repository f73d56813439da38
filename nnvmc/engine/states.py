"""A problem's first parameters, walkers and optimiser state."""

from typing import Any

import jax
import numpy as np

from nnvmc.ansatz import checks
from nnvmc.engine.problem import KEY_SHAPE, Problem
from nnvmc.engine.programs import jitted, once_per_shape
from nnvmc.runtime import cluster, parallel
from nnvmc.sampling.start import initial_positions
from nnvmc.types import Params, State, System, Walkers
from nnvmc.vmc.step import Stream


def key_of(seed: int) -> np.ndarray:
    return np.array([0, seed], np.uint32)


def new_state(key: np.ndarray, params: Params, walkers: Walkers, step: int = 0) -> State:
    """On the devices and without the optimiser's part, from arrays on the host."""
    parts: Any = np.int32(step), key, params, walkers, None
    return on_devices(State(*parts))


def on_devices(state: State) -> State:
    # A step uses its state up, and a CPU device may take over a NumPy array's memory.
    return parallel.put(jax.tree.map(np.array, state), parallel.state_sharding())


def at_step(state: State, step: int) -> State:
    return state._replace(step=parallel.put(np.asarray(step, np.int32)))


def fresh_params(problem: Problem, key: np.ndarray | None = None) -> Params:
    """Random ones, on the host. An ansatz that is not antisymmetric with them is refused."""
    ansatz, key = problem.settings.ansatz, key_of(problem.settings.run.seed) if key is None else key

    def init(key: jax.Array, system: System, r: jax.Array) -> Params:
        variables = ansatz.init(jax.random.fold_in(key, Stream.PARAMS), system, r)
        # Stock Flax layers make float32 parameters whatever the run's precision.
        return jax.tree.map(lambda x: x.astype(r.dtype), variables.get("params", {}))

    r = problem.padded(fresh_walkers(problem, 1)).r[0]
    # A GPU's compiler takes ten times as long over the random number generators.
    with jax.default_device(_host_device()):
        made = jitted(problem, "init", init)(key, problem.host_system(problem.dtype), r)
    # Hosts with different processors could round differently.
    params = cluster.from_leader(lambda: jax.device_get(made))
    if problem.is_users_ansatz:
        r = problem.padded(fresh_walkers(problem, 8)).r
        checks.check_antisymmetry(ansatz, problem.ansatz_name, params, problem.system, r)
    return params


def fresh_walkers(problem: Problem, n_walkers: int, seed: int | None = None) -> Walkers:
    """On the host, without padding, and not yet in equilibrium."""
    rng = np.random.default_rng(problem.settings.run.seed if seed is None else seed)
    r = initial_positions(rng, problem.molecule.system(float), n_walkers)
    step_size = np.asarray(problem.settings.sampler.step_size, problem.dtype)
    return Walkers.of(r.astype(problem.dtype), step_size)


def fresh_state(problem: Problem) -> State:
    walkers = problem.padded(fresh_walkers(problem, problem.settings.sampler.walkers))
    return new_state(key_of(problem.settings.run.seed), fresh_params(problem), walkers)


def with_fresh_optimizer(problem: Problem, state: State) -> State:
    """Ready for training, at full pace."""
    state = State(state.step, state.key, state.params, state.walkers, None)
    opt_state = _init_optimizer(problem)(state, problem.system)
    state = at_pace(state._replace(opt_state=opt_state), 1.0, problem)
    if not problem.settings.train.average:
        return state
    return with_average(state, jax.device_get(parallel.whole(state.params)))


def at_pace(state: State, pace: float, problem: Problem) -> State:
    return state._replace(pace=parallel.put(np.array(pace, problem.dtype)))


def with_average(state: State, average: Params) -> State:
    return state._replace(average=parallel.put(jax.tree.map(np.array, average)))


def sampling_shapes(problem: Problem) -> State:
    """The shapes and shardings of a `new_state`."""
    shape, dtype, batch = jax.ShapeDtypeStruct, problem.dtype, problem.system.charges.shape[:-1]
    r = shape((problem.settings.sampler.walkers, *batch, *problem.walker_shape.shape), dtype)
    walkers = Walkers.of(r, shape(batch, dtype))
    parts: Any = shape((), np.int32), KEY_SHAPE, problem.param_shapes, walkers, None
    return parallel.placed(State(*parts), parallel.state_sharding())


def state_shapes(problem: Problem) -> State:
    """Those of the state in training."""

    def trace() -> State:
        state, pace = sampling_shapes(problem), jax.ShapeDtypeStruct((), problem.dtype)
        opt_state = jax.eval_shape(_init_optimizer(problem), state, problem.system)
        average = problem.param_shapes if problem.settings.train.average else None
        rest: Any = {"opt_state": opt_state, "average": average, "pace": pace}
        return state._replace(**parallel.placed(rest, parallel.replicated()))

    return once_per_shape(problem, "state_shapes", trace)


def _init_optimizer(problem: Problem) -> jax.stages.Wrapped:
    return jitted(problem, "init_optimizer", problem.vmc.init_optimizer, parallel.replicated())


def _host_device() -> jax.Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return jax.local_devices()[0]
