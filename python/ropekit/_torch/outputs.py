"""Checks the `out=` of a call that records a gradient, before anything is written.

Such an output is written by torch's `copy_`, which would convert, broadcast or overwrite what the library
itself refuses, or would refuse the second output after it had written the first.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ropekit._operations import Parameter
from ropekit._scalars import wrong_type
from ropekit._torch import compiler_internals, internals
from ropekit._torch.compiler_internals import traced_value
from ropekit._torch.schema import Schema

CHECK_APART = Schema("check_apart", [Parameter(name, "Tensor?") for name in ("q_out", "k_out", "q", "k")])


def check(name: str, out: object, input_name: str, x: object) -> None:
    if x is None:
        raise ValueError(f"{name} is given without {input_name}")
    if not isinstance(x, Tensor):
        raise wrong_type(input_name, x, "a torch tensor, since the call has others")
    if not isinstance(out, Tensor):
        raise wrong_type(name, out, "a torch tensor, since the call has others")
    if out.dtype != x.dtype:
        raise TypeError(f"{name} has dtype {out.dtype}, but a call that records a gradient needs {x.dtype}")
    if out.shape != x.shape:
        raise ValueError(f"{name} has shape {list(out.shape)}, but {input_name} has {list(x.shape)}")
    if out.device != x.device:
        raise ValueError(f"{name} is on {out.device}, but {input_name} is on {x.device}")
    if any(stride == 0 and size > 1 for size, stride in zip(out.shape, out.stride(), strict=True)):
        raise ValueError(f"{name} is expanded, so it cannot be written")
    if reason := internals.why_autograd_cannot_write(out):
        raise ValueError(f"{name} {reason}")


def check_apart(q_out: Tensor | None, k_out: Tensor | None, q: Tensor | None, k: Tensor | None) -> None:
    """Raises ValueError if an output overlaps itself, the other one or an input. It may be its own input."""
    tensors = [
        (name, x) for name, x in zip(CHECK_APART.defaults, (q_out, k_out, q, k), strict=True) if x is not None
    ]
    for index, (name, out) in enumerate(tensors):
        if not name.endswith("_out"):
            break
        if _overlaps_itself(out):
            raise ValueError(f"{name} is written, but overlaps itself")
        for other_name, other in tensors[index + 1 :]:
            if _overlap(out, other, may_be_same=name == f"{other_name}_out"):
                raise ValueError(f"{name} is written, but overlaps {other_name}")


def _overlap(a: Tensor, b: Tensor, may_be_same: bool) -> bool:
    # A tensor that is being traced has no address, only a place in its storage.
    if compiler_internals.is_traced(a) or a.is_meta:
        if a.untyped_storage() is not b.untyped_storage():
            return False
        starts = [traced_value(x.storage_offset()) * x.itemsize for x in (a, b)]
    else:
        starts = [a.data_ptr(), b.data_ptr()]
    first, second = _footprint(a, starts[0]), _footprint(b, starts[1])
    is_same = first.__array_interface__ == second.__array_interface__
    return not (may_be_same and is_same) and np.shares_memory(first, second)


def _overlaps_itself(x: Tensor) -> bool:
    """Two elements that meet differ first on some axis, and can be moved so that one is at its start."""
    rest = _footprint(x, 0)
    while rest.ndim and rest.size:
        if np.shares_memory(rest[:1], rest[1:]):
            return True
        rest = rest[0, ...]
    return False


def _footprint(x: Tensor, start: int) -> NDArray[Any]:
    """Makes an array with the addresses of a tensor, for NumPy's exact test of overlap. It is never read."""
    interface = {
        "version": 3,
        "typestr": f"|V{x.itemsize}",
        "data": (start + 16, True),  # NumPy takes no address of zero.
        "shape": tuple(map(traced_value, x.shape)),
        "strides": tuple(traced_value(stride) * x.itemsize for stride in x.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
