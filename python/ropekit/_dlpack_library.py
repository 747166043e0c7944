"""The Library for NumPy, CuPy and other DLPack arrays: straight to the binding."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from ropekit import _core
from ropekit._arguments import Run

if TYPE_CHECKING:
    from ropekit._rope import Rope


def rotate_quickly(rope: Rope, q: Any, k: Any, positions: Any) -> bool:
    return False


def write(operation: str, rope: Rope, arguments: tuple[Any, ...], run: Run) -> None:
    getattr(_core, operation)((run.stream, rope._native, *arguments, *run[:-1]))


def rotate(
    rope: Rope, q: Any, k: Any, positions: tuple[Any, ...], table: Any, inverse: bool, run: Run
) -> tuple[Any, Any]:
    q_out, k_out = _output_for(q), _output_for(k)
    write("rotate_into", rope, (q, k, *positions, q_out, k_out, table, inverse), run)
    return q_out, k_out


def permute(rope: Rope, x: Any, to_interleaved: bool, axis: int, run: Run) -> Any:
    output = _output_for(x)
    write("permute_into", rope, (x, to_interleaved, axis, output), run)
    return output


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    if hasattr(like, "__array_function__"):
        return np.empty_like(like, dtype, order="C", subok=False, shape=shape)
    return np.empty(shape, dtype)


def on_stream(like: Any, stream: int | None) -> AbstractContextManager[object]:
    return nullcontext()


def _output_for(x: Any) -> Any:
    if not hasattr(x, "__dlpack__"):
        return None  # The binding then refuses x by name, unless it is absent.
    # NumPy hands empty_like to the library of any array that has __array_function__, as CuPy's do.
    return np.empty_like(x if hasattr(x, "__array_function__") else np.from_dlpack(x), order="C")
