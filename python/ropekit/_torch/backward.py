"""The kernel of `rotate_backward`, which gives the gradients through the norms and the rotation at once."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ropekit._operations import OPERATIONS, Arguments

_BACKWARD, _BACKWARD_SIZE = OPERATIONS["rotate_backward"], OPERATIONS["rotate_backward_size"]
_ARGUMENT_NAMES = [row.name for row in _BACKWARD.rows if row.role == "read"]


def allocate(arguments: Arguments) -> dict[str, Tensor]:
    """Gives the gradients that the call writes, by name. Those of weights and biases are sums, in float32."""
    like = arguments["k"] if arguments["q"] is None else arguments["q"]
    if like is None:
        raise ValueError("q and k are both absent")
    sum_dtype = torch.promote_types(like.dtype, torch.float32)
    grads = {}
    for row in _BACKWARD.outputs:
        if (x := arguments.get(row.like)) is None:
            continue
        if row.like in ("q", "k"):
            grads[row.name] = torch.empty_like(x)
        elif arguments.get("parameter_grads"):
            grads[row.name] = x.new_empty(x.shape, dtype=sum_dtype)
    return grads


def returned(grads: dict[str, Tensor]) -> tuple[Tensor, ...]:
    """An op cannot return None, so an empty tensor stands in for a gradient that was not wanted."""
    like = next(iter(grads.values()))
    return tuple(grads[row.name] if row.name in grads else like.new_empty(0) for row in _BACKWARD.outputs)


def run(values: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """`values` are a Rope and then the op's arguments, of which the dispatcher leaves out final defaults."""
    rope, arguments = values[0], dict(zip(_ARGUMENT_NAMES, values[1:], strict=False))
    grads = allocate(arguments)
    arguments |= grads
    if words := _BACKWARD_SIZE.native.call_by_name(rope, arguments):
        arguments["scratch"] = next(iter(grads.values())).new_empty(words, dtype=torch.int64)
    _BACKWARD.native.call_by_name(rope, arguments)
    return returned(grads)


def refuse_second_derivative(ctx: object, *grads: Tensor) -> NoReturn:
    raise NotImplementedError("a fused norm has no second derivative; apply the norm with torch instead")
