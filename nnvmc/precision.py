"""Precision modes. They hold inside a `with` block and leave the process as it was."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np


def dtype_of(mode: str) -> np.dtype:
    return np.dtype("float64" if mode == "float64" else "float32")


@contextlib.contextmanager
def scope(mode: str) -> Iterator[None]:
    """Trace and run in `mode`. Left to itself, a GPU would round float32 products to TF32."""
    with jax.enable_x64(mode == "float64"), jax.default_matmul_precision("highest"):
        yield
