"""Which Gaussian basis each element gets."""

import re


def fitting_basis(basis: str, name: str, is_covered: bool) -> str:
    """`basis` if it suits an atom with or without the pseudopotential, and else its counterpart.

    A contracted basis has the shapes of one kind of atom, and is poor for the other.
    """
    folded = _folded(basis)
    if folded.startswith(("ccecp", "bfd")) == is_covered:
        return basis
    size = re.search(r"v([dtq5])z$", folded)
    zeta = size[1] if size else "d"
    if is_covered and name == "bfd":
        return f"bfd-v{zeta}z"
    return f"{name}-" * is_covered + "aug-" * ("aug" in folded) + f"cc-pv{zeta}z"


def _folded(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
