"""A repair of Triton's LLVM code, without which a kernel may compute a wrong index.

LLVM pairs integer operations into vectors, fills unused lanes with anything, and still marks the
whole as free of overflow. Its PTX back end packs two lanes into one register and trusts that mark,
so an unused lane's overflow can run into its neighbour. Dropping such marks is always valid.
"""

import re
from collections.abc import Callable
from typing import Any

MARKS = re.compile(r"\b(?:(?:nuw|nsw|exact|disjoint|nneg|samesign) )+(?=(?:\w+ )?<\d+ x i\d)")


def install() -> None:
    import triton

    triton.knobs.runtime.add_stages_inspection_hook = _with_repair


def _with_repair(backend: object, stages: dict[str, Callable[..., Any]], *_: object) -> None:
    to_llvm = stages["llir"]
    stages["llir"] = lambda module, metadata: MARKS.sub("", to_llvm(module, metadata))
