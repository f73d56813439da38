"""From checked settings and a molecule to a `Vmc`."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Self

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from numpy.typing import DTypeLike

from nnvmc.ansatz import checks
from nnvmc.chemistry.baseline import Baseline
from nnvmc.chemistry.recipe import Recipe
from nnvmc.config.components import BUILTIN, own_operator
from nnvmc.config.schema import Config, Settings, resolve
from nnvmc.engine.boundaries import check_boundaries
from nnvmc.engine.spin_choice import with_ground_spins, with_spin_penalty
from nnvmc.errors import InputError, OutOfMemoryError, warn
from nnvmc.laplacian.folx_library import Folx
from nnvmc.laplacian.forward import Forward
from nnvmc.laplacian.replay import Jvp
from nnvmc.layers import precision
from nnvmc.layers.precision import Precision
from nnvmc.observables import own_names, suitable_names
from nnvmc.observables.observer import Observer
from nnvmc.ops import fusion
from nnvmc.ops.arithmetic import ALL_PAIRS, ListSlots
from nnvmc.ops.neighbours import slots_for
from nnvmc.runtime import parallel, xla
from nnvmc.runtime.chunking import Chunking
from nnvmc.sampling.start import initial_positions
from nnvmc.storage.determinants import read_determinants, report_weight
from nnvmc.storage.digest import digest
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import Reference, display_name, recognise
from nnvmc.systems.formats.reading import Reading
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.padding import Shape
from nnvmc.types import (
    Laplacian,
    Local,
    OnBaseline,
    Params,
    System,
    Transferable,
    Updatable,
    Walkers,
)
from nnvmc.vmc.step import Vmc

_WALKERS_TO_SIZE_LISTS = 256
_USUAL_WALKERS = 0.9  # the share whose lists set the size, to which a margin is added
_RYDBERG_EXTENT = 3.0  # part of a stored excited state's definition
KEY_SHAPE = jax.ShapeDtypeStruct((2,), jnp.uint32)


@dataclasses.dataclass(frozen=True)
class Problem:
    """One molecule under one config. Use it inside `activated`."""

    settings: Settings
    molecule: Molecule
    given_baseline: Baseline | None = None
    list_slots: ListSlots | None = None  # unset: enough for fresh walkers
    padded_to: Shape | None = None
    # See `programs`. Problems that share it compile once for each shape.
    programs: dict[Hashable, object] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )
    state: int | None = None  # which one, among several that are trained together
    joined: int = 0  # the step of its run after which it was added

    @classmethod
    def from_config(cls, config: ConfigDict | Config) -> Self:
        """That of a new run on one molecule, without starting JAX."""
        settings = resolve(config)
        molecules = with_ground_spins([settings.system.read_one()])
        check_boundaries(settings, molecules[0])
        return cls(with_spin_penalty(settings, molecules), molecules[0])

    @contextlib.contextmanager
    def activated(self, insist: bool = True) -> Iterator[None]:
        """Apply the XLA settings, and compute in the run's precision within the block."""
        apply_to_process(self.settings, insist)
        with precision.scope(self.settings.run.precision), explain_out_of_memory():
            yield

    @property
    def workdir(self) -> Workdir:
        return workdir_of(self.settings, [self.molecule])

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
        """What the evaluation measures. A spin penalty or several states add the spin."""
        spin = (
            ",spin" if self.settings.train.spin_penalty or self.settings.system.states > 1 else ""
        )
        names = self.settings.evaluate.observables + spin
        return suitable_names(names, "evaluate.observables", bool(self.molecule.lattice))

    def observer(self) -> Observer:
        """With empty sums."""
        own = {x: own_operator(x, "evaluate.observables") for x in own_names(self.observables)}
        return Observer(self.molecule, self.observables, self.settings.evaluate.basis, own)

    @property
    def is_plain_ground_state(self) -> bool:
        """Whether published energies and Hartree-Fock's are of the same thing as this one's."""
        return not (self.state or self.settings.hamiltonian.changes)

    @property
    def reference(self) -> Reference | None:
        known = recognise(self.molecule) if self.is_plain_ground_state else None
        return known.reference if known else None

    @property
    def recipe(self) -> Recipe | None:
        return self.settings.ansatz.recipe if isinstance(self.settings.ansatz, OnBaseline) else None

    @functools.cached_property
    def baseline(self) -> Baseline | None:
        """The given one, or else `baseline_from`'s or the recipe's; None without a recipe."""
        if self.given_baseline or not self.recipe:
            return self.given_baseline
        if (source := self.settings.run.baseline_from) is None:
            return self.recipe.solve(self.molecule)[0]
        baseline = read_determinants(source, self.molecule)
        report_weight(source, baseline.weights)
        return baseline

    def host_system(self, dtype: DTypeLike) -> System:
        baseline = self.baseline.astype(np.dtype(dtype)) if self.baseline else None
        extent = (
            None if self.state is None else np.array(_RYDBERG_EXTENT if self.state else 1, dtype)
        )
        system = self.system_of(self.molecule, dtype)
        return dataclasses.replace(system, baseline=baseline, extent=extent)

    def system_of(self, molecule: Molecule, dtype: DTypeLike) -> System:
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
        if not (self.is_users_ansatz and isinstance(s.laplacian, Forward)) or checks.takes_jets(
            s.ansatz, self.param_shapes, self.system, self.walker_shape
        ):
            return s.laplacian
        warn(
            f"{self.ansatz_name} is not written with nnvmc.ops alone, so the forward Laplacian "
            "cannot run on it. Falling back to laplacian.name=jvp, which is exact but slower."
        )
        return Jvp()

    @functools.cached_property
    def vmc(self) -> Vmc:
        s = self.settings
        chunking = Chunking(walkers=s.memory.chunk) if s.memory.chunk else Chunking.for_device()
        components = s.ansatz, s.sampler, self.laplacian, s.optimizer
        mode, slots = Precision(self.mode, self.fuses), self.list_slots or self._first_slots()
        penalty = s.train.spin_penalty or 0.0
        others = penalty, s.train.average, s.hamiltonian.additions(), s.train.least_clip
        return Vmc(*components, s.train.clip, mode, chunking, slots, *others)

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
        if isinstance(self.settings.ansatz, Transferable):
            self.settings.ansatz.check(self.molecule)
        trace = functools.partial(jax.eval_shape, self.settings.ansatz.init_with_output)
        system = self.system  # outside the `try`, since a baseline's refusals speak for themselves
        try:
            psi, variables = trace(KEY_SHAPE, system, self.walker_shape)
            chex.assert_shape([psi[0], psi[1]], ())
        except Exception as error:
            raise InputError(
                f"The ansatz {self.ansatz_name} must take (system, r) for one walker and return "
                f"two scalars, (sign, log_abs). Calling it gave {type(error).__name__}: {error}"
            ) from error
        if extra := variables.keys() - {"params"}:
            raise InputError(
                f"The ansatz {self.ansatz_name} has the mutable collection {min(extra)!r}. Keep "
                "all its variables in 'params'."
            )
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, self.dtype), variables.get("params", {})
        )

    @property
    def n_params(self) -> int:
        return sum(x.size for x in jax.tree.leaves(self.param_shapes))

    def padded(self, walkers: Walkers) -> Walkers:
        """The molecule's own walkers, on the host, as `system` takes them."""
        shape = self.padded_to
        return (
            Walkers.of(shape.pad(self.molecule, walkers.r), walkers.step_size) if shape else walkers
        )

    def unpadded(self, r: np.ndarray) -> np.ndarray:
        """The positions of the molecule's own electrons."""
        return r[:, self.padded_to.present(self.molecule)] if self.padded_to else r

    @property
    def ansatz_name(self) -> str:
        return self.settings.config["ansatz"]["name"]

    @property
    def is_users_ansatz(self) -> bool:
        return self.ansatz_name not in BUILTIN["ansatz"]

    @property
    def walker_shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.system.n_electrons, 3), self.dtype)

    def _first_slots(self) -> ListSlots:
        ansatz, system = self.settings.ansatz, self.molecule.system(float)
        if not (isinstance(ansatz, Local) and any(ansatz.full_lists(system))):
            return ALL_PAIRS
        rng = np.random.default_rng(self.settings.run.seed)
        r = initial_positions(rng, system, _WALKERS_TO_SIZE_LISTS).astype(self.dtype)
        longest = np.array([ansatz.longest_lists(system, x) for x in r])
        return slots_for(ansatz.full_lists(system), self.lists_needed(longest))

    def lists_needed(self, longest: np.ndarray) -> list[float]:
        """From each walker's. Where a walker can be repeated by itself, a few may overflow."""
        is_cheap = isinstance(self.settings.ansatz, Updatable)
        return np.quantile(longest, _USUAL_WALKERS if is_cheap else 1, 0).tolist()

    @functools.cached_property
    def fuses(self) -> bool:
        return fusion.is_available(self.settings.run.kernels, self.mode)


def workdir_of(settings: Settings, molecules: Sequence[Molecule]) -> Workdir:
    """By default it is named by Hill's formula, which is the same however the atoms lie."""
    first, more = molecules[0], f"_and_{len(molecules) - 1}_more" if molecules[1:] else ""
    name = f"{display_name(first, first.formula)}{more}_{settings.config['ansatz']['name']}"
    name += hamiltonian_suffix(settings)
    return Workdir(settings.run.workdir or "runs/" + re.sub(r"[^\w+-]+", "_", name.lower()))


def hamiltonian_suffix(settings: Settings) -> str:
    """For the name of a default work directory."""
    own = settings.hamiltonian
    if own.changes == ["hamiltonian.field"]:
        return f"_field{own.field}".replace(".0,", ",").removesuffix(".0")
    return f"_changed{digest(own)[:6]}" if own.changes else ""


def apply_to_process(settings: Settings, insist: bool = True) -> None:
    is_users = settings.config["ansatz"]["name"] not in BUILTIN["ansatz"]
    if is_users or isinstance(settings.laplacian, Folx):
        xla.guard_against_lapack_deadlock()
    settings.xla.apply(insist)


def readings_to_train(settings: Settings) -> list[Reading]:
    """All of the config's molecules, if its ansatz can take several."""
    system = settings.system
    return system.read_all() if is_transferable(settings.ansatz) else [system.read_one()]


def is_transferable(ansatz: nn.Module) -> bool:
    return isinstance(ansatz, Transferable) and ansatz.is_transferable


@contextlib.contextmanager
def explain_out_of_memory(keys: str = "sampler.walkers or memory.chunk") -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise OutOfMemoryError(f"The device ran out of memory. Lower {keys}.") from error
