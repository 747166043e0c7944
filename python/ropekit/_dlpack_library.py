"""The Library for NumPy, CuPy and other DLPack arrays. Their calls go straight to the binding."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropekit import _core
from ropekit._operations import Arguments, Operation
from ropekit._rope_base import RopeBase

_core.admit_to_direct_calls([np.ndarray], lambda x: np.empty(x.shape, x.dtype))


def call(operation: Operation, rope: RopeBase, arguments: Arguments) -> Sequence[Any]:
    outputs = []
    for row in operation.outputs:
        if row.name not in arguments:
            arguments[row.name] = _result_like(arguments.get(row.like))
        outputs.append(arguments[row.name])
    operation.native.call(rope._native, arguments)
    return outputs


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    if hasattr(like, "__array_function__"):
        return np.empty_like(like, dtype, order="C", subok=False, shape=shape)
    return np.empty(shape, dtype)


def copy_to(like: Any, values: NDArray[Any]) -> Any:
    return np.asarray(values, like=like) if hasattr(like, "__array_function__") else values


def on_stream(like: Any, stream: int | None) -> AbstractContextManager[object]:
    return nullcontext()


def _result_like(x: Any) -> Any:
    if not hasattr(x, "__dlpack__"):
        return None  # Either x is absent, or the binding will refuse it by name.
    # NumPy hands empty_like to the library of any array that has __array_function__, as CuPy's do.
    return np.empty_like(x if hasattr(x, "__array_function__") else np.from_dlpack(x), order="C")
