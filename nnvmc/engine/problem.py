"""From checked settings to a `Vmc` and its first state."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from nnvmc.ansatz import checks as contract
from nnvmc.ansatz.orbformer import Orbformer
from nnvmc.ansatz.paulinet import PauliNet
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.hartree_fock import pyscf_molecule
from nnvmc.chemistry.recipe import Recipe
from nnvmc.config.components import BUILTIN
from nnvmc.config.schema import Settings, resolve
from nnvmc.engine.loop import Stepper
from nnvmc.engine.spin_choice import with_ground_spins, with_spin_penalty
from nnvmc.errors import InputError, OutOfMemoryError, warn
from nnvmc.kernels import device
from nnvmc.laplacian.folx_library import Folx
from nnvmc.laplacian.forward import Forward
from nnvmc.laplacian.replay import Jvp
from nnvmc.layers import precision
from nnvmc.layers.precision import Precision
from nnvmc.observables import read_names
from nnvmc.ops import fusion
from nnvmc.ops.arithmetic import ALL_PAIRS, ListSlots
from nnvmc.ops.neighbours import longest_segments, slots_for
from nnvmc.report import tensorboard
from nnvmc.runtime import cluster, parallel, xla
from nnvmc.runtime.chunking import Chunking
from nnvmc.sampling.start import initial_positions
from nnvmc.storage.determinants import read_determinants, report_weight
from nnvmc.storage.digest import digest
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name
from nnvmc.systems.formats.reading import Reading
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.padding import Shape
from nnvmc.types import Laplacian, Params, State, System, Walkers
from nnvmc.vmc.step import Stream, Vmc

_WALKERS_TO_SIZE_LISTS = 256
# The points of a scan may differ in these, if they were trained at different times.
_COMPILED_IN = "pretrain", "train", "sampler", "laplacian", "optimizer", "evaluate", "precision"


@dataclasses.dataclass(frozen=True)
class Problem:
    """A molecule, or several for a joint run, under one config. Use it inside `activated`."""

    settings: Settings
    molecule: Molecule
    given_baseline: Baseline | None = None
    list_slots: ListSlots | None = None  # unset: enough for fresh walkers
    others: tuple[Molecule, ...] = ()
    padded_to: Shape | None = None
    # Problems with the same components may share this, and so compile once for each shape.
    programs: dict[Any, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """That of a new run on one molecule, without starting JAX."""
        settings = resolve(config)
        return cls.of(settings, with_ground_spins([settings.system.read_one()]))

    @classmethod
    def of(cls, settings: Settings, molecules: Sequence[Molecule]) -> Self:
        return cls(
            with_spin_penalty(settings, molecules), molecules[0], others=tuple(molecules[1:])
        )

    @property
    def molecules(self) -> tuple[Molecule, ...]:
        return self.molecule, *self.others

    @contextlib.contextmanager
    def activated(self, insist: bool = True) -> Iterator[None]:
        """Apply the XLA settings, and compute in the run's precision within the block."""
        apply_to_process(self.settings, insist)
        with precision.scope(self.settings.run.precision), explain_out_of_memory():
            yield

    @property
    def workdir(self) -> Workdir:
        more = f"_and_{len(self.others)}_more" if self.others else ""
        # By Hill's formula, which is the same for every way to write the molecule.
        subject = display_name(self.molecule, self.molecule.formula)
        name = f"{subject}{more}_{self._ansatz_name}".lower()
        return Workdir(self.settings.run.workdir or "runs/" + re.sub(r"[^\w+-]+", "_", name))

    @property
    def dtype(self) -> np.dtype:
        return precision.dtype_of(self.settings.run.precision)

    @property
    def mode(self) -> str:
        """The precision mode, with `auto` decided."""
        mode = self.settings.run.precision
        if mode == "auto":
            return "mixed" if jax.default_backend() == "gpu" else "float32"
        return mode

    @property
    def observables(self) -> tuple[str, ...]:
        """What the evaluation measures. A spin penalty adds the spin, to show that it worked."""
        spin = ",spin" if self.settings.train.spin_penalty else ""
        return read_names(self.settings.evaluate.observables + spin, "evaluate.observables")

    @property
    def recipe(self) -> Recipe | None:
        return self.settings.ansatz.recipe if isinstance(self.settings.ansatz, PauliNet) else None

    @property
    def cutoff(self) -> float | None:
        """The reach of the ansatz's neighbour lists, in bohr."""
        return self.settings.ansatz.cutoff if isinstance(self.settings.ansatz, PauliNet) else None

    @functools.cached_property
    def baseline(self) -> Any:
        """The given one, or else `baseline_from`'s or the recipe's; None without a recipe."""
        if self.given_baseline or not self.recipe:
            return self.given_baseline
        if (source := self.settings.run.baseline_from) is None:
            return self.recipe.solve(self.molecule)[0]
        baseline = read_determinants(source, self.molecule)
        report_weight(source, baseline.weights)
        return baseline

    def host_system(self, dtype: DTypeLike) -> System:
        baseline = self.baseline and self.baseline.astype(dtype)
        return dataclasses.replace(self._system_of(self.molecule, dtype), baseline=baseline)

    def _system_of(self, molecule: Molecule, dtype: DTypeLike) -> System:
        shape = self.padded_to
        system = shape.system(molecule, dtype) if shape else molecule.system(dtype)
        if system.cores is None:
            return system
        if self.settings.run.core_holes and (shape or system.cores.holes.any()):
            return system
        return dataclasses.replace(system, cores=system.cores._replace(holes=None))

    @functools.cached_property
    def system(self) -> System:
        return parallel.put(self.host_system(self.dtype))

    @functools.cached_property
    def laplacian(self) -> Laplacian:
        """The config's, but `jvp` in place of `forward` if the ansatz cannot take jets."""
        s = self.settings
        if not (self.is_users_ansatz and isinstance(s.laplacian, Forward)) or contract.takes_jets(
            s.ansatz, self.param_shapes, self.system, self._walker_shape
        ):
            return s.laplacian
        warn(
            f"{self._ansatz_name} is not written with nnvmc.ops alone, so the forward Laplacian "
            "cannot run on it. Falling back to laplacian.name=jvp, which is exact but slower."
        )
        return Jvp()

    @functools.cached_property
    def vmc(self) -> Vmc:
        s = self.settings
        chunking = Chunking(walkers=s.memory.chunk) if s.memory.chunk else Chunking.for_device()
        components = s.ansatz, s.sampler, self.laplacian, s.optimizer
        mode, slots = Precision(self.mode, self._fuses()), self.list_slots or self._first_slots()
        return Vmc(*components, s.train.clip, mode, chunking, slots, s.train.spin_penalty or 0.0)

    @functools.cached_property
    def exact_vmc(self) -> Vmc:
        """`vmc` on the master weights, in float32 or better, and with an exact Laplacian."""
        vmc = self.vmc
        # `jvp` needs no more memory than an estimator does.
        laplacian = vmc.laplacian if vmc.laplacian.exact else Jvp()
        return dataclasses.replace(vmc, laplacian=laplacian, precision=vmc.precision.for_evaluation)

    @functools.cached_property
    def param_shapes(self) -> Params:
        """The parameters' shapes, found by tracing; refuses an ansatz that breaks the contract."""
        if isinstance(self.settings.ansatz, Orbformer):
            for molecule in self.molecules:
                self.settings.ansatz.check(molecule)
        trace = functools.partial(jax.eval_shape, self.settings.ansatz.init_with_output)
        system = self.system  # outside the `try`, since a baseline's refusals speak for themselves
        try:
            psi, variables = trace(_KEY_SHAPE, system, self._walker_shape)
            chex.assert_shape([psi[0], psi[1]], ())
        except Exception as error:
            raise InputError(
                f"The ansatz {self._ansatz_name} must take (system, r) for one walker and return "
                f"two scalars, (sign, log_abs). Calling it gave {type(error).__name__}: {error}"
            ) from error
        if extra := variables.keys() - {"params"}:
            raise InputError(
                f"The ansatz {self._ansatz_name} has the mutable collection {min(extra)!r}. Keep "
                "all its variables in 'params'."
            )
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, self.dtype), variables.get("params", {})
        )

    @functools.cached_property
    def state_shapes(self) -> State:
        """The shapes and shardings of the state in training."""
        shape: Any = jax.ShapeDtypeStruct
        batch = self.system.charges.shape[:-1]
        r = shape((self.settings.sampler.walkers, *batch, *self._walker_shape.shape), self.dtype)
        walkers = Walkers(r, shape(batch, self.dtype))
        state = State(shape((), np.int32), _KEY_SHAPE, self.param_shapes, walkers, None)
        state = parallel.placed(state, parallel.state_sharding())
        opt_state = self._init_optimizer.eval_shape(state, self.system)
        return state._replace(opt_state=parallel.placed(opt_state, parallel.replicated()))

    @property
    def n_params(self) -> int:
        return sum(x.size for x in jax.tree.leaves(self.param_shapes))

    @property
    def pretrains(self) -> bool:
        return self._asks_for_pretraining and hasattr(self.settings.ansatz, "orbitals")

    def check_trainable(self) -> None:
        """Refuse, or warn of, whatever would otherwise fail after minutes of work."""
        settings = self.settings
        parallel.check_walkers_divide(settings.sampler.walkers)
        if settings.train.steps:
            self.check_step()
        if settings.run.tensorboard:
            tensorboard.check_installed()
        if settings.run.baseline_from is not None:
            return  # no Hartree-Fock will be needed
        if self.pretrains:
            pyscf_molecule(self.molecule, settings.pretrain.basis)
        elif self._asks_for_pretraining:
            warn(
                f"{self._ansatz_name} has no orbitals(system, r) method, so pre-training is "
                "skipped."
            )

    def check_same_programs(self) -> None:
        """Refuse a cluster whose processes would compile different steps, and so hang."""
        vmc = self.vmc
        fields = {"the use of fused kernels": vmc.precision.fused}
        cluster.check_same(fields | {"memory.chunk": dataclasses.astuple(vmc.chunking)})

    def check_step(self) -> None:
        """Refuse a config for which there is no training step."""
        parallel.check_walkers_divide(self.settings.sampler.walkers)
        if self.settings.contract.state:
            warn("Training ignores contract.state. For the solver, run `nnvmc contract`.", False)
        if not self.n_params:
            raise InputError(f"{self._ansatz_name} has no parameters to train. Set train.steps=0.")
        if self.settings.sampler.walkers < 2:
            raise InputError("A gradient needs at least two walkers. Raise sampler.walkers.")

    @property
    def key(self) -> np.ndarray:
        return np.array([0, self.settings.run.seed], np.uint32)

    def fresh_params(self) -> Params:
        """Random ones, on the host."""
        ansatz = self.settings.ansatz

        def init(key: jax.Array, system: System, r: jax.Array) -> Params:
            variables = ansatz.init(jax.random.fold_in(key, Stream.PARAMS), system, r)
            # Stock Flax layers make float32 parameters whatever the run's precision.
            return jax.tree.map(lambda x: x.astype(r.dtype), variables.get("params", {}))

        r = self.padded(self.fresh_walkers(1)).r[0]
        # A GPU's compiler takes ten times as long over the random number generators.
        with jax.default_device(_host_device()):
            params = self.jitted("init", init)(self.key, self.host_system(self.dtype), r)
        # Hosts with different processors could round differently.
        return cluster.from_leader(lambda: jax.device_get(params))

    def fresh_state(self) -> State:
        """Random parameters and unequilibrated walkers, with no optimiser state."""
        walkers = self.fresh_walkers(self.settings.sampler.walkers)
        state = new_state(self.key, self.fresh_params(), self.padded(walkers))
        if self.is_users_ansatz:
            ansatz, name = self.settings.ansatz, self._ansatz_name
            contract.check_antisymmetry(ansatz, name, state.params, self.system, walkers.r[:8])
        return state

    def fresh_walkers(self, n_walkers: int, seed: int | None = None) -> Walkers:
        rng = np.random.default_rng(self.settings.run.seed if seed is None else seed)
        r: Any = initial_positions(rng, self.molecule.system(float), n_walkers).astype(self.dtype)
        step_size: Any = np.asarray(self.settings.sampler.step_size, self.dtype)
        return Walkers(r, step_size)

    def padded(self, walkers: Any) -> Any:
        """The molecule's own walkers, on the host, as `system` takes them."""
        shape = self.padded_to
        return walkers._replace(r=shape.pad(self.molecule, walkers.r)) if shape else walkers

    def unpadded(self, r: Any) -> Any:
        """The positions of the molecule's own electrons."""
        return r[:, self.padded_to.present(self.molecule)] if self.padded_to else r

    def with_fresh_optimizer(self, state: State) -> State:
        opt_state = self._init_optimizer(state._replace(opt_state=None), self.system)
        return state._replace(opt_state=opt_state)

    def once_per_shape(self, name: str, build: Callable[[], Any], *arguments: Any) -> Any:
        """What `build` gave the first problem with these shapes that asked under `name`."""
        leaves, structure = jax.tree.flatten((self.system, arguments))
        settings = digest([self.settings.config[section] for section in _COMPILED_IN])
        key = name, settings, self.vmc.list_slots, structure, *((x.shape, x.dtype) for x in leaves)
        if key not in self.programs:
            self.programs[key] = build()
        return self.programs[key]

    def jitted(self, name: str, function: Callable, shardings: Any = None) -> Any:
        return self.once_per_shape(name, lambda: jax.jit(function, out_shardings=shardings))

    def stepper(self, step: Callable, state: State, *constants: Any) -> Stepper:
        """A loop over `step(state, system, *constants)`."""
        build = functools.partial(Stepper, step, state, self.system, *constants)
        shared = self.once_per_shape(step.__qualname__, build, state, constants)
        return shared.on(self.system, *constants)

    @property
    def _init_optimizer(self) -> Any:
        return self.jitted("init_optimizer", self.vmc.init_optimizer, parallel.replicated())

    @property
    def _asks_for_pretraining(self) -> bool:
        has_a_start = self.settings.run.init_from is not None or self.recipe is not None
        return self.settings.pretrain.steps > 0 and not has_a_start and not self.others

    @property
    def _ansatz_name(self) -> str:
        return self.settings.config["ansatz"]["name"]

    @property
    def is_users_ansatz(self) -> bool:
        return self._ansatz_name not in BUILTIN["ansatz"]

    @property
    def _walker_shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.system.n_electrons, 3), self.dtype)

    def _first_slots(self) -> ListSlots:
        if self.cutoff is None:
            return ALL_PAIRS
        system, r = self.molecule.system(float), self.fresh_walkers(_WALKERS_TO_SIZE_LISTS).r
        return slots_for(system, np.max([longest_segments(system, x, self.cutoff) for x in r], 0))

    def _fuses(self) -> bool:
        if self.settings.run.kernels == "plain" or jax.default_backend() == "cpu":
            return False
        reason = "they do not compute in float64" if self.mode == "float64" else device.obstacle()
        if reason:
            fusion.note_fallback("this run", reason)
        return not reason


_KEY_SHAPE: Any = jax.ShapeDtypeStruct((2,), jnp.uint32)


def apply_to_process(settings: Settings, insist: bool = True) -> None:
    is_users = settings.config["ansatz"]["name"] not in BUILTIN["ansatz"]
    if is_users or isinstance(settings.laplacian, Folx):
        xla.guard_against_lapack_deadlock()
    settings.xla.apply(insist)


def readings_to_train(settings: Settings) -> list[Reading]:
    """All of the config's molecules, if its ansatz can take several."""
    system = settings.system
    return system.read_all() if is_transferable(settings.ansatz) else [system.read_one()]


def is_transferable(ansatz: Any) -> bool:
    """Whether one set of its parameters serves all molecules."""
    return isinstance(ansatz, Orbformer) and not ansatz.single_molecule


def new_state(key: Any, params: Params, walkers: Walkers, step: int = 0) -> State:
    """A state on the devices, from arrays on the host."""
    counter: Any = np.asarray(step, np.int32)
    return parallel.put(State(counter, key, params, walkers, None), parallel.state_sharding())


def _host_device() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return jax.local_devices()[0]


@contextlib.contextmanager
def explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise OutOfMemoryError(
            "The device ran out of memory. Lower sampler.walkers or memory.chunk."
        ) from error
