"""The data that flows through a step, and the contracts of the swappable components."""

import dataclasses
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    runtime_checkable,
)

import chex
import jax
import numpy as np
from jax import Array

if TYPE_CHECKING:
    from nnvmc.chemistry.recipe import Recipe
    from nnvmc.ops import Value
    from nnvmc.ops.low_rank import Cache, Change, Move
    from nnvmc.optim.scores import Scores
    from nnvmc.systems.alignment import Alignment
    from nnvmc.systems.molecule import Molecule

Params: TypeAlias = dict[str, "Params | Array"]
"""As under a Flax module's "params" collection."""

Arrays: TypeAlias = dict[str, np.ndarray]
"""On the host, by name."""

OptState = TypeVar("OptState")
"""An optimiser's own tree of arrays."""

LogAbs: TypeAlias = Callable[[Any], Any]
"""ln|psi| of one walker (electrons, 3): an array of an array, or a jet of a jet."""

BoundPsi: TypeAlias = Callable[["Value"], "Psi"]
"""The same, with the sign."""


@dataclasses.dataclass(frozen=True)
class Bound:
    """The range of a numeric option, which the config checks before anything runs."""

    wording: str
    holds: Callable[[float], bool]


Count = Annotated[int, Bound("at least 1", lambda x: x >= 1)]
Natural = Annotated[int, Bound("at least 0", lambda x: x >= 0)]
Positive = Annotated[float, Bound("above 0", lambda x: x > 0)]
NotNegative = Annotated[float, Bound("at least 0", lambda x: x >= 0)]
BelowOne = Annotated[float, Bound("at least 0 and below 1", lambda x: 0 <= x < 1)]
Fraction = Annotated[float, Bound("between 0 and 1, exclusive", lambda x: 0 < x < 1)]


class Cores(NamedTuple):
    """The nuclei's pseudopotentials. All is zero for a nucleus that has none."""

    electrons: Array  # (nuclei,): how many it stands for
    terms: Array  # (nuclei, channels, terms, 3): c, n and a of c r^n exp(-a r^2); local, s, p, d
    radii: Array  # (nuclei,), bohr: the reach of the non-local channels
    softening: Array  # (nuclei,), bohr: over which the attraction's pole is smoothed out
    holes: Array | None  # (nuclei, 2): A and b of `systems.core_holes`


class Ewald(NamedTuple):
    """The constants of `systems.ewald`."""

    images: Array  # (count, 3): the T
    waves: Array  # (count, 3): one of each +-G
    weights: Array  # of both
    kappa: Array
    own: Array  # Ha: of a unit charge with its images, less its waves' part
    background: Array  # Ha: of a net unit charge


class Cell(NamedTuple):
    """The simulation cell, in its shortest basis."""

    vectors: Array  # the rows a_m, bohr
    reciprocal: Array  # the rows b_m
    flips: Array | None  # 1 where a move by a_m changes psi's sign; None if none does
    ewald: Ewald
    core_images: Array  # (count, 3): the lattice vectors that pseudopotentials reach across
    plane_waves: Array | None  # as `systems.plane_waves` lists them; None for a solid at Gamma


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class System:
    """A molecule as compiled code sees it. Only the shapes are static, not the geometry.

    In a padded system the counts are capacities, and a padded nucleus has no charge. A batch of
    padded systems has a leading axis on every array.
    """

    coords: Array  # (nuclei, 3), bohr
    charges: Array  # (nuclei,), less the electrons of any pseudopotential
    n_up: int = dataclasses.field(metadata={"static": True})
    n_down: int = dataclasses.field(metadata={"static": True})
    baseline: Any = None  # a `Baseline`, for an ansatz that has a `recipe`
    present: Any = None  # if padded, (electrons,): True for the real ones, first in each spin
    share: Any = None  # in a batch, the molecule's weight in the gradient; 0 for an empty place
    cores: Any = None  # `Cores`, if the run has pseudopotentials
    extent: Any = None  # among several states: how much farther than a ground state's it may reach
    cell: Any = None  # a `Cell`, if it is periodic

    def at(self, coords: Array) -> "System":
        return dataclasses.replace(self, coords=coords)

    @property
    def atomic_numbers(self) -> Array:
        return self.charges if self.cores is None else self.charges + self.cores.electrons

    @property
    def softening(self) -> Any:
        """(nuclei,) for `ops.electron_nucleus`, or None without pseudopotentials."""
        return self.cores and self.cores.softening

    @property
    def has_holes(self) -> bool:
        return self.cores is not None and self.cores.holes is not None

    @property
    def is_gas(self) -> bool:
        return self.charges.shape[-1] == 0

    @property
    def is_batch(self) -> bool:
        return self.share is not None

    @property
    def real_nuclei(self) -> Any:
        """(nuclei,), or None without padding."""
        return None if self.present is None else self.charges > 0

    @property
    def n_electrons(self) -> int:
        return self.n_up + self.n_down

    @property
    def is_up(self) -> np.ndarray:
        return np.arange(self.n_electrons) < self.n_up

    @property
    def spin_channels(self) -> dict[str, slice]:
        """The rows of `r` that each spin occupies. An empty channel is left out."""
        rows = {"up": slice(0, self.n_up), "down": slice(self.n_up, self.n_electrons)}
        return {spin: s for spin, s in rows.items() if s.stop > s.start}


class Psi(NamedTuple):
    """A wave function's value, psi = sign * exp(log_abs)."""

    sign: Array
    log_abs: Any


class Walkers(NamedTuple):
    """The Markov chains' state. A batch adds an axis of molecules, which follows the walkers'."""

    r: Array  # (walkers, electrons, 3), bohr, spin-up first
    step_size: Array  # standard deviation of a proposal's noise, bohr

    @classmethod
    def of(cls, r: object, step_size: object) -> Self:
        """From arrays on the host, or mere shapes."""
        return cls._make([r, step_size])


class State(NamedTuple):
    """Everything that a step reads and rewrites, and so everything that a checkpoint holds."""

    step: Array  # steps done in the current stage
    key: Array  # constant over a run; each step folds in its stage and number
    params: Params
    walkers: Walkers
    opt_state: chex.ArrayTree | None
    average: Params | None = None  # of `params` over the late steps, if the training keeps one
    pace: Array | None = None  # a factor on every update, if the training can be slowed down

    @property
    def best_params(self) -> Params:
        """Those that are measured and exported."""
        return self.params if self.average is None else self.average


class Sampler(Protocol):
    """Moves all walkers, leaving |psi|^2 invariant."""

    @property
    def walkers(self) -> int: ...

    @property
    def burn_in(self) -> int: ...

    @property
    def step_size(self) -> float: ...

    def move(
        self, key: Array, log_abs: LogAbs, system: System, walkers: Walkers
    ) -> tuple[Walkers, Array]:
        """The walkers after one step's moves, and the share of moves accepted."""

    def adapt(self, walkers: Walkers, acceptance: Array) -> Walkers: ...


class Laplacian(Protocol):
    """Computes (laplacian psi) / psi = laplacian ln|psi| + |grad ln|psi||^2 for one walker."""

    @property
    def exact(self) -> bool:
        """False for an estimator that uses the key."""

    def __call__(self, key: Array, log_abs: LogAbs, r: Array) -> Array: ...


class Optimizer(Protocol[OptState]):
    """Turns the walkers' scores into a change of parameters."""

    def init(self, scores: "Scores") -> OptState: ...

    def update(
        self, opt_state: OptState, scores: "Scores", weights: Array, step: Array
    ) -> tuple[Params, OptState]:
        """The change to add, and the new state. The gradient is `scores.gradient(weights)`."""


class Sums(Protocol):
    """An observable's running sums on the host."""

    def add(self, values: np.ndarray, /) -> None: ...

    def arrays(self) -> Arrays:
        """Everything that `restore` needs to go on exactly."""

    def restore(self, arrays: Arrays) -> None: ...


# An ansatz is a Flax module (system, r) -> Psi. Generic code asks it for these capabilities.


@runtime_checkable
class HasOrbitals(Protocol):
    def orbitals(self, system: System, r: "Value") -> "Value":
        """(determinants, electrons, orbitals), for pre-training."""


@runtime_checkable
class HasFirstLayer(Protocol):
    @property
    def first_layer(self) -> str:
        """The dense layer that takes the displacements from the nuclei. Forces use its bias."""


@runtime_checkable
class Periodic(Protocol):
    @property
    def is_periodic(self) -> bool:
        """Whether psi obeys `system.cell`. With `ops.from_nuclei` and its like, it can."""


@runtime_checkable
class OnBaseline(Protocol):
    @property
    def recipe(self) -> "Recipe":
        """How a run makes `system.baseline`."""


@runtime_checkable
class Local(Protocol):
    def full_lists(self, system: System) -> tuple[int, ...]:
        """The length at which each kind of list holds all pairs; 0 for one that it does not use."""

    def longest_lists(self, system: System, r: Array | np.ndarray) -> Array:
        """The slots that one walker needs. Takes NumPy too."""


@runtime_checkable
class Updatable(Protocol):
    """On a list that is too short it gives NaN, and the step repeats that walker without lists."""

    def cached(self, system: System, r: Array) -> "Cache": ...

    def proposed(self, system: System, movers: Array, positions: Array) -> "Move":
        """With what depends on each mover's new position alone, which needs no cache."""

    def changed(self, system: System, old: "Cache", move: "Move") -> "Change": ...


@runtime_checkable
class Prepared(Protocol):
    def prepare(self, system: System, as_weights: Callable[[Array], Array]) -> tuple:
        """What depends on the molecule alone. A step computes it once, for all walkers."""


@runtime_checkable
class Penalised(Protocol):
    @property
    def has_penalty(self) -> bool: ...

    def penalised(self, system: System, r: Array) -> tuple[Array, Array]:
        """ln|psi|, and a penalty to minimise, in units of the local energies' spread."""


@runtime_checkable
class Transferable(Protocol):
    @property
    def is_transferable(self) -> bool:
        """Whether one set of its parameters serves all molecules."""

    def check(self, molecule: "Molecule") -> None:
        """Refuse one that it cannot take."""

    def work(self, n_electrons: int, n_nuclei: int) -> int:
        """The cost of one walker in a step, by which molecules are packed."""


@runtime_checkable
class Adopting(Protocol):
    def can_adopt(self, option: str, theirs: object) -> bool:
        """Whether it can start from an ansatz of its class that has this other option."""

    def adopt(self, source: Self, params: Params, system: System) -> Params: ...


@runtime_checkable
class Realignable(Protocol):
    def realigned(self, params: Params, system: System, alignment: "Alignment") -> Params | None:
        """Those that give the same psi for the new geometry, if there are any."""
