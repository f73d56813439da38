"""Labels for the parts of a step. They reach the compiled program, where the profiler reads them.

An operation belongs to one phase of the step and, within it, to one part of the network.
"""

import enum
import re
from typing import Any, Self

import jax


class _Label(enum.StrEnum):
    def scope(self) -> Any:
        """A context manager or decorator that labels everything traced within it."""
        return jax.named_scope(f"nnvmc_{self}")

    @classmethod
    def within(cls, op_name: str) -> list[Self]:
        """The labels of this kind in an operation's name, outermost first."""
        words = re.findall(r"\bnnvmc_(\w+)", op_name)
        return [cls(word) for word in words if word in list(cls)]


class Phase(_Label):
    SAMPLING = enum.auto()
    LOCAL_ENERGY = enum.auto()
    GRADIENT = enum.auto()
    OPTIMIZER = enum.auto()


class Part(_Label):
    FEATURES = enum.auto()
    INTERACTION = enum.auto()
    ORBITALS = enum.auto()
    DETERMINANTS = enum.auto()
    OTHER = enum.auto()  # outside the network's own pass, so also its replays for a Laplacian


# The stages share no kernel. The five with letters make up the local energy.
LOCAL_ENERGY_STAGES = {
    Part.FEATURES: "A_features",
    Part.INTERACTION: "B_interaction",
    Part.ORBITALS: "C_orbitals",
    Part.DETERMINANTS: "D_determinants",
    Part.OTHER: "E_laplacian",
}
STAGES = ["sampling", *LOCAL_ENERGY_STAGES.values(), "gradient", "optimizer"]


class Algorithm(_Label):
    """The family of work whose kernels do not show it."""

    GEMM = enum.auto()
    REDUCTION = enum.auto()
    ATTENTION = enum.auto()
    CONVOLUTION = enum.auto()
    LINEAR_ALGEBRA = enum.auto()


def locate(op_name: str) -> tuple[Phase | None, Part]:
    """Where an operation belongs.

    The innermost phase wins, since an optimiser asks for the gradient. The outermost part wins,
    since a Jastrow factor computes distances too. `INTERACTION` wraps the whole network, and so
    stands for whatever has no label of its own.
    """
    phases, parts = Phase.within(op_name), Part.within(op_name)
    specific = [part for part in parts if part != Part.INTERACTION]
    return phases[-1] if phases else None, [*specific, *parts, Part.OTHER][0]
