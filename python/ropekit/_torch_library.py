"""The Library for torch tensors: through the registered ops, so that autograd and torch.compile see it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _increment_version,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _profiler_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

import ropekit.torch  # noqa: F401  # Registers the ops.
from ropekit import _core
from ropekit._arguments import Run, flat_positions
from ropekit._scalars import wrong_type

if TYPE_CHECKING:
    from ropekit._rope import Rope

_OPS = {
    name: getattr(torch.ops.ropekit, name).default
    for name in ("rotate_", "rotate_and_cache_", "shift_", "write_table_", "rotate", "permute")
}
# For each op: the index after the Rope, the name, and whether it is written, of every tensor that it takes.
_TENSORS = {
    name: tuple(
        (index, argument.name, argument.alias_info is not None)
        for index, argument in enumerate(op._schema.arguments[1:])
        if "Tensor" in str(argument.type)
    )
    for name, op in _OPS.items()
}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)  # Any other subclass may intercept ops.


def _unwatched() -> bool:
    """Whether nothing traces, profiles or intercepts ops, so that the dispatcher would only run the kernel.

    An in-place call then skips it, since it takes several times as long as one token.
    """
    return not (
        is_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or _profiler_enabled()
        or forward_ad._current_level >= 0
    )


def rotate_quickly(rope: Rope, q: Any, k: Any, positions: Any) -> bool:
    ids, start = (positions, 0) if type(positions) is Tensor else flat_positions("positions", positions)
    if (
        _unwatched()
        and type(q) is Tensor
        and not (q.requires_grad or q.is_meta)
        and (k is None or (type(k) is Tensor and not k.requires_grad))
        and (ids is None or type(ids) is Tensor)
    ):
        _core.rotate_((None, rope._native, q, k, ids, start))
        _increment_version((q,) if k is None else (q, k))
        return True
    return False


def write(operation: str, rope: Rope, arguments: tuple[Any, ...], run: Run) -> None:
    arguments += run[:-1]
    if run.stream is None and _unwatched() and (written := _written_if_plain(operation, arguments)):
        getattr(_core, operation)((None, rope._native, *arguments))
        _increment_version(written)
    else:
        _call(operation, rope, arguments, run.stream)


def _written_if_plain(operation: str, arguments: tuple[Any, ...]) -> list[Tensor]:
    """The tensors that the call writes, or none if any of its arrays needs the dispatcher."""
    tensors = []
    for index, _, written in _TENSORS[operation]:
        if (value := arguments[index]) is None:
            continue
        if type(value) not in _PLAIN_TYPES or value.is_meta or (written and value.requires_grad):
            return []
        if written:
            tensors.append(value)
    return tensors


def rotate(
    rope: Rope, q: Any, k: Any, positions: tuple[Any, ...], table: Any, inverse: bool, run: Run
) -> tuple[Any, Any]:
    fault = run.fault
    if fault is not None and not (isinstance(fault, Tensor) and fault.dtype == torch.int32):
        raise TypeError("fault must be an int32 tensor")
    arguments = (q, k, *positions, table, inverse, *run[:3], fault is not None)
    q_out, k_out, raised = _call("rotate", rope, arguments, run.stream)
    if fault is not None:
        with on_stream(raised, run.stream):
            fault.bitwise_or_(raised[0])
    return None if q is None else q_out, None if k is None else k_out


def permute(rope: Rope, x: Any, to_interleaved: bool, axis: int, run: Run) -> Any:
    return _call("permute", rope, (x, to_interleaved, axis, *run[:3]), run.stream)


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    return like.new_empty(shape, dtype=getattr(torch, dtype))


def on_stream(like: Any, stream: int | None) -> AbstractContextManager[object]:
    if stream is None:
        return nullcontext()
    if not like.is_cuda:
        raise ValueError("stream is given, but the arrays are on the CPU")
    # For an address of zero, ExternalStream would make a new stream.
    return torch.cuda.stream(
        torch.cuda.ExternalStream(stream, like.device) if stream else torch.cuda.default_stream(like.device)
    )


def _call(operation: str, rope: Rope, arguments: tuple[Any, ...], stream: int | None) -> Any:
    values = list(arguments)
    for index, name, written in _TENSORS[operation]:
        value = values[index]
        if value is None or isinstance(value, Tensor):
            continue
        if written or not isinstance(value, np.ndarray):
            raise wrong_type(name, value, "a torch tensor, since the call has others")
        try:
            values[index] = torch.from_numpy(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name} cannot be shared with torch: {error}") from None
    if forward_ad._current_level >= 0:
        _refuse_tangents(operation, values)
    if stream is None:
        return _OPS[operation](rope._tensor, *values)
    with on_stream(next(value for value in values if isinstance(value, Tensor)), stream):
        return _OPS[operation](rope._tensor, *values)


def _refuse_tangents(operation: str, values: list[Any]) -> None:
    """torch drops the tangent of a custom op's input without a word, so the derivative would be zero."""
    for index, name, _ in _TENSORS[operation]:
        if values[index] is not None and forward_ad.unpack_dual(values[index]).tangent is not None:
            raise ValueError(
                f"{name} has a forward-mode tangent, but ropekit has only reverse-mode gradients"
            )
