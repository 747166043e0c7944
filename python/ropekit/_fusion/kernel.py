"""Computes what is due with the kernel, each run of tokens into its place in one sequence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import ropekit.torch  # noqa: F401  # Compiled code needs the ops to be registered before it is traced.
from ropekit._arguments import LayerNorm, Norm, RmsNorm, backends
from ropekit._fusion.parts import Due, Part
from ropekit._fusion.rotations import DTYPES
from ropekit._torch import internals

_DEVICES = ("cpu", "cuda") if "cuda" in backends() else ("cpu",)


def kernel_runs_on(x: Tensor) -> bool:
    return x.device.type in _DEVICES and not internals.may_be_transformed()


def takes(x: Any) -> bool:
    """A subclass, such as a sharded tensor, may have its own idea of an operation."""
    return type(x) is Tensor and x.dtype in DTYPES and x.ndim > 1 and x.numel() > 0 and kernel_runs_on(x)


def compute(operands: Sequence[Due], threads: int | None) -> list[Tensor]:
    """Computes one operand, or two that are beside each other."""
    due = operands[0]
    runs = [[operand.parts[index] for operand in operands] for index in range(len(due.parts))]
    if len(runs) == 1:
        return _compute_run(runs[0], due, threads)
    if not all(_can_write_in_place(part, due) for run in runs for part in run):
        results = [_compute_run(run, due, threads) for run in runs]
        return [torch.cat([run[index] for run in results], due.axis) for index in range(len(operands))]
    outputs, start = [due.parts[0].x.new_empty(operand.shape) for operand in operands], 0
    for run in runs:
        length = run[0].x.shape[due.axis]
        _compute_run(run, due, threads, [out.narrow(due.axis, start, length) for out in outputs])
        start += length
    return outputs


def _can_write_in_place(part: Part, due: Due) -> bool:
    # The gradient of `cat` is free, while that of each write to a slice would copy the whole buffer.
    tensors = [part.x, getattr(part.norm, "weight", None), getattr(part.norm, "bias", None)]
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
        return False
    token_axes = part.x.ndim - (1 if part.heads_axis(due.form_of(part)) is None else 2)
    return part.x.dtype == due.dtype and token_axes <= 2


def _compute_run(
    run: list[Part], due: Due, threads: int | None, outputs: Sequence[Tensor] = ()
) -> list[Tensor]:
    first, form = run[0], due.form_of(run[0])
    if first.norm is None and first.table is None:
        copies = [out.copy_(part.x) for out, part in zip(outputs, run, strict=False)]
        return copies or [part.x.to(due.dtype) for part in run]
    head_dim, heads = form.head_dim, first.heads_axis(form)

    def by_head(x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, head_dim)) if heads is None else x.movedim(heads, -2)

    inputs, working = [by_head(part.x) for part in run], torch.promote_types(first.x.dtype, due.dtype)
    call: dict[str, Any] = {"threads": threads}
    for name, part, x in zip("qk", run, inputs, strict=False):
        call[name] = _in_batches(x if x.stride(-1) == 1 else x.contiguous()).to(working)
        call[f"{name}_norm"] = _norm(part, working, head_dim)
    if outputs:
        call["out"] = (*[_in_batches(by_head(out)) for out in outputs], None)[:2]
    if first.table is None:
        call["positions"] = first.x.new_zeros(call["q"].shape[1], dtype=torch.int32)
    else:
        cos_sin, length = first.table.cos_sin, first.x.shape[due.axis]
        if cos_sin.shape[due.axis - 1] > length:
            cos_sin = cos_sin.narrow(due.axis - 1, first.start, length)
        if heads is not None:
            cos_sin = by_head(cos_sin.squeeze(-2))
        call.update(_table_arguments(cos_sin, inputs[0].shape[:-2]))
    results = [y.view(x.shape) for x, y in zip(inputs, form.rope.apply(**call), strict=False)]
    return [(y.flatten(-2) if heads is None else y.movedim(-2, heads)).to(due.dtype) for y in results]


def _in_batches(x: Tensor) -> Tensor:
    """Gives `[batch, seq, heads, channels]`."""
    return x[None] if x.ndim == 3 else x.flatten(0, -4)


def _table_arguments(cos_sin: Tensor, tokens: Sequence[int]) -> dict[str, Any]:
    """`cos_sin` is `[2, ..., heads or 1, pairs]`, and its middle axes broadcast to `tokens`."""
    rows, table = cos_sin.shape[1:-2], cos_sin.flatten(1, -3)
    arguments: dict[str, Any] = {"table": (table[:, :, 0] if table.shape[2] == 1 else table).unbind()}
    if table.shape[1] != rows[-1] or rows[-1] != tokens[-1]:
        ids = torch.arange(table.shape[1], device=table.device).view(rows)
        arguments["positions"] = ids.expand(tokens).reshape(-1, tokens[-1])
    return arguments


def _norm(part: Part, dtype: torch.dtype, head_dim: int) -> Norm | None:
    def taken(weight: Any) -> Any:
        return weight if weight is None or weight.dtype == dtype else weight.float()

    if (norm := part.norm) is None:
        return None
    if isinstance(norm, LayerNorm):
        return LayerNorm(taken(norm.weight), taken(norm.bias), norm.eps)
    across_heads = part.heads is not None or head_dim < part.x.shape[-1]
    return RmsNorm(taken(norm.weight), norm.eps, norm.one_plus_weight, norm.after_rotation, across_heads)
