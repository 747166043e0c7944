"""The Library for torch tensors. A call goes through its op if autograd, a tracer or a mode must see it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]

from ropekit import _core
from ropekit._operations import Arguments, Operation
from ropekit._rope_base import RopeBase
from ropekit._scalars import wrong_type
from ropekit._torch import capturable, compiler_internals, decomposing, internals, outputs
from ropekit._torch.ops import CAPTURABLE_SCHEMAS, SCHEMAS, SNAPSHOT
from ropekit._torch.schema import Schema

_OPS = {name: schema.op for name, schema in SCHEMAS.items()}
_CAPTURABLE_OPS = {name: schema.op for name, schema in CAPTURABLE_SCHEMAS.items()}
_snapshot, _check_apart = SNAPSHOT.op, outputs.CHECK_APART.op

_core.admit_to_direct_calls(
    (Tensor, torch.nn.Parameter),  # Any other subclass may intercept ops.
    torch.empty_like,
    internals.DISPATCHER_PROBES,
    torch.is_grad_enabled,
    internals.increment_version,
)


def call(operation: Operation, rope: RopeBase, arguments: Arguments) -> Sequence[Any]:
    if _needs_the_oracle(operation, arguments):
        arguments["backend"] = "reference"
    if not is_compiling() and (results := operation.call_directly(rope._native, arguments)) is not None:
        return results
    schema = SCHEMAS[operation.name]
    if schema.results:
        return _compute(schema, rope, arguments)
    if (
        operation.outputs
        and torch.is_grad_enabled()
        and any(isinstance(x, Tensor) and x.requires_grad for x in arguments.values())
    ):
        return _rotate_into_with_gradient(rope, arguments)
    for row in operation.outputs:
        if row.name not in arguments and isinstance(x := arguments.get(row.like), Tensor):
            with on_stream(x, arguments.get("stream")):
                arguments[row.name] = torch.empty_like(x)
    _dispatch(schema, rope, arguments)
    return [arguments.get(row.name) for row in operation.outputs]


def _needs_the_oracle(operation: Operation, arguments: Arguments) -> bool:
    """No other back end computes in float64. A call's first argument has the dtype that it computes in."""
    first = next(iter(arguments.values()), None)
    return (
        isinstance(first, Tensor)
        and first.dtype is torch.float64
        and first.is_cpu
        and operation.name != "permute"
        and "backend" not in arguments
    )


def _compute(schema: Schema, rope: RopeBase, arguments: Arguments) -> Sequence[Any]:
    """Calls an op that returns its results."""
    fault = arguments.pop("fault", None)
    if fault is not None and schema.reports_faults:
        if not (isinstance(fault, Tensor) and fault.dtype == torch.int32):
            raise TypeError("fault must be an int32 tensor")
        results = _dispatch(schema, rope, arguments | {"report_faults": True})
        with on_stream(results[-1], arguments.get("stream")):
            fault.bitwise_or_(results[-1][0])
    else:
        results = _dispatch(schema, rope, arguments)
    if type(results) is not tuple:
        return (results,)
    return [results[index] if row.like in arguments else None for index, row in enumerate(schema.results)]


def _rotate_into_with_gradient(rope: RopeBase, arguments: Arguments) -> Sequence[Any]:
    """An op with a gradient may write no argument, so torch's own `copy_` records the write to an output."""
    given = []
    for row in SCHEMAS["rotate"].results:
        x, out = arguments.get(row.like), arguments.pop(row.name, None)
        if f"{row.name}_scale" in arguments:
            raise ValueError(f"{row.name} is scaled, and so has no gradient; use torch.no_grad()")
        if out is not None:
            outputs.check(row.name, out, row.like, x)
        given.append(out)
    _check_apart(*given, arguments.get("q"), arguments.get("k"))
    in_place = any(out is not None and out is arguments[x] for out, x in zip(given, "qk", strict=True))
    for name in ("q", "k"):
        if in_place and name in arguments and f"{name}_eps" in arguments:
            arguments[name] = arguments[name].clone()  # A norm's gradient needs its input as it was.
    results = list(_compute(SCHEMAS["rotate"], rope, arguments))
    for index, out in enumerate(given):
        if out is not None:
            with on_stream(out, arguments.get("stream")):
                # After a write to its base, torch takes an older view for a leaf, and refuses to write it.
                out.view_as(out).copy_(results[index])
            results[index] = out
    return results


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    return like.new_empty(shape, dtype=getattr(torch, dtype))


def copy_to(like: Any, values: NDArray[Any]) -> Any:
    return torch.from_numpy(values).to(like.device)


def on_stream(like: Any, stream: int | None) -> AbstractContextManager[object]:
    if stream is None:
        return nullcontext()
    if not like.is_cuda:
        raise ValueError("stream is given, but the arrays are on the CPU")
    # For an address of zero, ExternalStream would make a new stream.
    named = (
        torch.cuda.ExternalStream(stream, like.device) if stream else torch.cuda.default_stream(like.device)
    )
    current = torch.cuda.current_stream(like.device)
    return nullcontext() if named == current else _in_turn(named, current)


@contextmanager
def _in_turn(named: torch.cuda.Stream, current: torch.cuda.Stream) -> Iterator[None]:
    """The streams take turns, or torch could reuse a dropped tensor's memory under the kernel."""
    named.wait_stream(current)
    try:
        with torch.cuda.stream(named):
            yield
    finally:
        current.wait_stream(named)


def _dispatch(schema: Schema, rope: RopeBase, arguments: Arguments) -> Any:
    """Calls the registered op. NumPy arrays that it only reads, such as positions, become tensors first."""
    values: Arguments = schema.defaults | arguments
    stream = values.pop("stream", None)
    del values["rope"]
    tensors = [name for name in arguments if name in schema.tensor_set]
    for name in tensors:
        if not isinstance(values[name], Tensor):
            values[name] = _tensor_from_numpy(schema, name, values[name])
        if internals.may_have_tangents():
            _refuse_tangent(name, values[name])
    first = values[tensors[0]]
    rope_arguments: tuple[object, ...]
    if is_tracing() and decomposing.is_under_way():
        return decomposing.decompose_traced(schema, rope, values)
    if compiler_internals.is_traced(first):
        op, rope_arguments = _CAPTURABLE_OPS[schema.name], capturable.rope_arguments(rope)
    else:
        op, rope_arguments = _OPS[schema.name], (rope._tensor,)
    if stream is None:
        return op(*rope_arguments, *values.values())
    with on_stream(first, stream):
        return op(*rope_arguments, *values.values())


def _tensor_from_numpy(schema: Schema, name: str, value: object) -> Tensor:
    if name in schema.written or not isinstance(value, np.ndarray):
        raise wrong_type(name, value, "a torch tensor, since the call has others")
    try:
        tensor = torch.from_numpy(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be shared with torch: {error}") from None
    # Autograd saves the tensor for the backward pass, and cannot see NumPy write to it before then.
    return _snapshot(tensor) if schema.results and torch.is_grad_enabled() else tensor


def _refuse_tangent(name: str, x: Tensor) -> None:
    """torch silently drops the tangent of a custom op's input, so the derivative would come out as zero."""
    if forward_ad.unpack_dual(x).tangent is not None:
        raise ValueError(f"{name} has a forward-mode tangent, but ropekit has only reverse-mode gradients")
