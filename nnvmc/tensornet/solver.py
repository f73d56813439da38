"""What a run asks of a kind of state: `Dmrg`, or `Circuit`."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np
from jax.stages import Compiled

from nnvmc.tensornet.paths import Network, Path

State = TypeVar("State")
"""A solver's own tree of arrays, which its checkpoint holds."""


class Solver(Protocol[State]):
    @property
    def mpo(self) -> Sequence[np.ndarray]: ...

    @property
    def steps_to_settle(self) -> int: ...

    @property
    def resident_bytes(self) -> int: ...

    def networks(self) -> list[Network]: ...

    def compile(self, paths: Sequence[Path]) -> list[Compiled]: ...

    def initial(self) -> State: ...

    def step(
        self, programs: Sequence[Compiled], state: State, number: int
    ) -> tuple[State, float]: ...

    def as_chain(self, state: State) -> list[np.ndarray]: ...
