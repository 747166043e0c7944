"""The gradients of the ops.

Without a norm an op is linear, so its gradient is its transpose and it keeps no activation. With one, it
keeps only the input of that norm, and the fused backward op works out the rest again.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ropekit._operations import Arguments
from ropekit._torch import capturable, formula
from ropekit._torch.schema import Schema

_OPERANDS = ("q", "k")
NORM_PARAMETERS = ("q_weight", "k_weight", "q_bias", "k_bias")


def register_permute(library: torch.library.Library, schema: Schema) -> None:
    def save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _keep(ctx, schema, schema.by_name(inputs) | {"x": None})

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        arguments = _kept(ctx, schema)
        arguments |= {"x": _readable(grad), "to_interleaved": not arguments["to_interleaved"]}
        return _in_order(ctx, schema, {"x": schema.op(*arguments.values())})

    torch.library.register_autograd(schema.op, backward, setup_context=save, lib=library)


def register_rotate(library: torch.library.Library, schema: Schema, fused: Schema) -> None:
    """`fused` is the same overload of `rotate_backward`."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        arguments: Arguments = schema.by_name(inputs)
        for name in schema.tensors:
            value = arguments[name]
            if value is not None and value.requires_grad and name not in _OPERANDS + NORM_PARAMETERS:
                raise ValueError(
                    f"{name} requires a gradient, but only q and k and their norms have one; "
                    f"pass {name}.detach()"
                )
        ctx.operands = [name for name in _OPERANDS if arguments[name] is not None]
        _keep(ctx, schema, arguments | {x: None for x in _OPERANDS if arguments[f"{x}_eps"] is None})

    def backward(ctx: Any, q_grad: Tensor, k_grad: Tensor, fault_grad: object) -> tuple[Tensor | None, ...]:
        arguments, needed = _kept(ctx, schema), schema.by_name(ctx.needs_input_grad)
        given = {name: grad for name, grad in (("q", q_grad), ("k", k_grad)) if name in ctx.operands}
        wanted = _wanted(given, needed)
        for name in given.keys() - wanted.keys():
            arguments |= {x: value for x, value in schema.defaults.items() if x.split("_")[0] == name}
        if all(arguments[f"{name}_eps"] is None for name in wanted):
            arguments |= wanted | {"inverse": not arguments["inverse"], "report_faults": False}
            return _in_order(ctx, schema, dict(zip(_OPERANDS, schema.op(*arguments.values()), strict=False)))
        if torch.is_grad_enabled():  # The caller has asked for `create_graph`.
            return _in_order(ctx, schema, _differentiable_grads(arguments, wanted, needed))
        for name, grad in wanted.items():
            arguments[f"{name}_out_grad"] = grad
            if arguments[name] is None:  # An input with no norm was not kept, and only its shape matters.
                arguments[name] = grad
        arguments["parameter_grads"] = any(needed.get(name) for name in NORM_PARAMETERS)
        results = fused.op(*(arguments.get(name, default) for name, default in fused.defaults.items()))
        grads = {row.like: result for row, result in zip(fused.results, results, strict=True)}
        return _in_order(ctx, schema, grads)  # Autograd rounds each sum to its parameter's dtype.

    torch.library.register_autograd(schema.op, backward, setup_context=save, lib=library)
    torch.library.register_autograd(fused.op, _refuse_second_derivative, lib=library)


def _refuse_second_derivative(ctx: object, *grads: Tensor) -> NoReturn:
    raise NotImplementedError(
        "rotate_backward has no derivative; differentiate rotate with create_graph=True"
    )


def _differentiable_grads(
    arguments: Arguments, wanted: dict[str, Tensor], needed: dict[str, object]
) -> dict[str, Tensor]:
    """The fused backward op has no gradient of its own, so autograd differentiates the formula."""
    for name, grad in wanted.items():
        if arguments[name] is None:  # With no norm the op is linear, so any input gives the same gradient.
            arguments[name] = torch.zeros_like(grad, requires_grad=True)
    # A view for each argument keeps their gradients apart, if one tensor is given twice or made from another.
    inputs = {x: arguments[x].view_as(arguments[x]) for x in _OPERANDS + NORM_PARAMETERS if needed.get(x)}
    results = formula.rotate(capturable.take_native_rope(arguments), arguments | inputs)
    outputs = [results[name].to(grad.dtype) for name, grad in wanted.items()]
    grads = torch.autograd.grad(outputs, list(inputs.values()), list(wanted.values()), create_graph=True)
    return dict(zip(inputs, grads, strict=True))


def _wanted(given: dict[str, Tensor], needed: dict[str, object]) -> dict[str, Tensor]:
    """Chooses the outputs' gradients that the backward call must take."""
    return {
        name: _readable(grad)
        for name, grad in given.items()
        if any(needed.get(x) for x in (name, f"{name}_weight", f"{name}_bias"))
    }


def _readable(grad: Tensor) -> Tensor:
    """Autograd chooses a gradient's strides. Those of a sum's gradient are all zero."""
    return grad if grad.stride(-1) == 1 else grad.contiguous()


def _keep(ctx: Any, schema: Schema, arguments: Arguments) -> None:
    ctx.save_for_backward(*(arguments[name] for name in schema.tensors))
    ctx.scalars = {name: value for name, value in arguments.items() if name not in schema.tensor_set}


def _kept(ctx: Any, schema: Schema) -> Arguments:
    return schema.defaults | dict(ctx.scalars) | dict(zip(schema.tensors, ctx.saved_tensors, strict=True))


def _in_order(ctx: Any, schema: Schema, grads: dict[str, Tensor]) -> tuple[Tensor | None, ...]:
    return tuple(
        grads[name] if needed else None for name, needed in schema.by_name(ctx.needs_input_grad).items()
    )
