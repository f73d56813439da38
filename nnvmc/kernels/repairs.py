"""Changes to the stages of Triton's compiler, none of which can change what a kernel means."""

import re
import tempfile
import threading
from collections.abc import Callable
from typing import Any

_MARKS = re.compile(r"\b(?:(?:nuw|nsw|exact|disjoint|nneg|samesign) )+(?=(?:\w+ )?<\d+ x i\d)")
_PLAIN_ROWS = "vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]"
_SWIZZLED_ROWS = "vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]"
_own = threading.local()  # other libraries in the process may use Triton too


def install(assemble: bool) -> str:
    """For this thread. Returns a signature, with which Triton's cache tells such code from other.

    The driver assembles the PTX that runs, so to `assemble` it here only shows whether it fits.
    """
    import triton

    _own.assemble = assemble
    triton.knobs.runtime.add_stages_inspection_hook = _change_stages
    return f"{_MARKS.pattern} {_SWIZZLED_ROWS} {assemble}"


def _change_stages(backend: object, stages: dict[str, Callable[..., Any]], *_: object) -> None:
    if not hasattr(_own, "assemble"):
        return
    to_gpu, to_llvm = stages["ttgir"], stages["llir"]
    stages["ttgir"] = lambda module, metadata: _swizzled(to_gpu(module, metadata))
    stages["llir"] = lambda module, metadata: _without_marks(to_llvm(module, metadata))
    if not _own.assemble:
        stages["cubin"] = lambda *_: b""


def _without_marks(code: str) -> str:
    """With them, a kernel may compute a wrong index.

    LLVM pairs integer operations into vectors, fills unused lanes with anything, and still marks
    the whole as free of overflow. Its PTX back end packs two lanes into one register and trusts
    that mark, so an unused lane's overflow can run into its neighbour.
    """
    return _MARKS.sub("", code)


def _swizzled(module: Any) -> Any:
    """Triton spreads only a product's factors over the banks of shared memory.

    The rows of a tile that is added to the product then all start in one bank, and reading them in
    the product's layout takes eight times as long.
    """
    from triton._C.libtriton import ir

    text = module.str()
    if _PLAIN_ROWS not in text:
        return module
    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.write(text.replace(_PLAIN_ROWS, _SWIZZLED_ROWS))
        file.flush()
        changed = ir.parse_mlir_module(file.name, module.context)
    changed.context = module.context
    return changed
