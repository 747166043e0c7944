"""Registers the custom ops under `torch.ops.ropekit`. A Rope's methods call them when given tensors.

Each op takes its Rope as `as_tensor(rope)`, and runs on the current stream. An op's arguments are those of
its function in the binding, in the same order, and every default is what the binding assumes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from ropekit import _core, _rope_tensors

if TYPE_CHECKING:
    from ropekit._rope import Rope

__all__ = ["as_tensor"]


def as_tensor(rope: Rope) -> Tensor:
    """The Rope's bytes, as a CPU uint8 tensor. Being an input, it lets one compiled graph serve any Rope."""
    return cast(Tensor, rope._tensor)


def _tensor_of(data: bytes) -> Tensor:
    with torch.inference_mode(False):  # It may be saved for a backward pass later.
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)


_rope_tensors.supply(_tensor_of)

_POSITIONS = "Tensor? positions=None, SymInt start=0, Tensor? cu_seqlens=None, Tensor? offsets=None"
_NORMS = ", ".join(
    f"Tensor? {x}_weight=None, float? {x}_eps=None, bool {x}_one_plus_weight=False, "
    f"bool {x}_after_rotation=False"
    for x in "qk"
)
_RUN = 'int threads=0, str backend="", bool dependent_launch=False, Tensor(z!)? fault=None'

_library = torch.library.Library("ropekit", "DEF")


def _define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name = schema.partition("(")[0]
    # Inductor would replay a CUDA graph for any Rope of the same size, but a launch holds the captured one.
    tags = [torch.Tag.cudagraph_unsafe] if "rope" in _names(schema) else []
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, *tags])
    for device in ("CPU", "CUDA"):
        _library.impl(name, kernel, device)
    torch.library.register_fake(f"ropekit::{name}", fake, lib=_library)


def _names(schema: str) -> list[str]:
    return [argument.name for argument in torch._C.parse_schema(schema).arguments]


def _check_devices(names: Sequence[str], arguments: Sequence[object]) -> None:
    """For fake kernels: one meta tensor sends a call there, and real ones would be left unwritten."""
    named = zip(names, arguments, strict=False)
    tensors = [(name, x) for name, x in named if isinstance(x, Tensor) and (name != "rope" or not x.is_cpu)]
    for name, x in tensors[1:]:
        if x.device != tensors[0][1].device:
            raise ValueError(f"{name} is on {x.device}, but {tensors[0][0]} is on {tensors[0][1].device}")


def _define_in_place(schema: str, native: Callable[..., None]) -> None:
    """Registers an op that calls `native((stream, *arguments))`, which writes where autograd cannot see."""
    schema += " -> ()"
    names = _names(schema)
    writes = [i for i, argument in enumerate(torch._C.parse_schema(schema).arguments) if argument.alias_info]

    def written(arguments: Sequence[Any]) -> list[Tensor]:
        tensors = []
        for index in writes:
            if index < len(arguments) and (tensor := arguments[index]) is not None:
                if tensor.requires_grad and torch.is_grad_enabled():
                    raise ValueError(
                        f"{names[index]} requires a gradient, which an in-place call does not record; "
                        "use Rope.apply, or torch.no_grad()"
                    )
                tensors.append(tensor)
        return tensors

    def kernel(*arguments: Any) -> None:
        tensors = written(arguments)
        native((None, *arguments))
        increment_version(tensors)

    def fake(*arguments: Any) -> None:
        written(arguments)
        _check_devices(names, arguments)

    _define(schema, kernel, fake)
    _library.impl(schema.partition("(")[0], torch.library.fallthrough_kernel, "Autograd")


_define_in_place(
    f"rotate_(Tensor rope, Tensor(a!)? q, Tensor(b!)? k, {_POSITIONS}, Tensor? table=None, {_NORMS}, "
    f"bool inverse=False, {_RUN})",
    _core.rotate_,
)
_define_in_place(
    f"rotate_and_cache_(Tensor rope, Tensor(a!)? q, Tensor(b!)? k, Tensor? v, {_POSITIONS}, "
    "Tensor(c!)? k_cache=None, Tensor(d!)? v_cache=None, Tensor? k_scale=None, Tensor? v_scale=None, "
    f"Tensor? slots=None, Tensor? table=None, {_NORMS}, {_RUN})",
    _core.rotate_and_cache_,
)
_define_in_place(
    f"shift_(Tensor rope, Tensor(a!) k, Tensor? deltas=None, SymInt delta=0, Tensor? slots=None, {_RUN})",
    _core.shift_,
)
_define_in_place(f"write_table_(Tensor rope, Tensor(a!) table, SymInt start=0, {_RUN})", _core.write_table_)

# An op with a gradient may write no input, so the fault word is a result. So is an empty stand-in for an
# absent q or k.
_ROTATE = (
    "rotate(Tensor rope, Tensor? q, Tensor? k, Tensor? positions, SymInt start, Tensor? cu_seqlens, "
    "Tensor? offsets, Tensor? table, bool inverse, int threads, str backend, bool dependent_launch, "
    "bool report_faults) -> (Tensor, Tensor, Tensor)"
)


def _rotate_outputs(q: Tensor | None, k: Tensor | None, report_faults: bool) -> tuple[Tensor, Tensor, Tensor]:
    like = k if q is None else q
    if like is None:
        raise ValueError("q and k are both absent")
    q_out, k_out = (like.new_empty(0) if x is None else torch.empty_like(x) for x in (q, k))
    return q_out, k_out, like.new_zeros(int(report_faults), dtype=torch.int32)


def _rotate(rope: Tensor, q: Tensor | None, k: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    positions, settings, report_faults = rest[:4], rest[4:-1], rest[-1]
    q_out, k_out, fault = _rotate_outputs(q, k, report_faults)
    outputs = (None if q is None else q_out, None if k is None else k_out)
    _core.rotate_into((None, rope, q, k, *positions, *outputs, *settings, fault if report_faults else None))
    return q_out, k_out, fault


def _rotate_fake(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    _check_devices(_names(_ROTATE), arguments)
    return _rotate_outputs(arguments[1], arguments[2], arguments[-1])


def _save_rotation(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    rope, _, _, ids, ctx.start, cu_seqlens, offsets, table, ctx.inverse, *ctx.backend, _ = inputs
    if table is not None and table.requires_grad:
        raise ValueError("table requires a gradient, but only q and k have one; pass table.detach()")
    ctx.save_for_backward(rope, ids, cu_seqlens, offsets, table)


def _rotate_backward(ctx: Any, q_grad: Tensor, k_grad: Tensor, _: object) -> tuple[Tensor | None, ...]:
    rope, ids, cu_seqlens, offsets, table = ctx.saved_tensors
    wanted = ctx.needs_input_grad[1:3]
    # Autograd picks a gradient's strides: that of a sum has none but zeros.
    grads = [
        (grad if grad.stride(-1) == 1 else grad.contiguous()) if want else None
        for grad, want in zip((q_grad, k_grad), wanted, strict=True)
    ]
    results = torch.ops.ropekit.rotate(
        rope, *grads, ids, ctx.start, cu_seqlens, offsets, table, not ctx.inverse, *ctx.backend, False
    )
    return None, results[0] if wanted[0] else None, results[1] if wanted[1] else None, *[None] * 10


_define(_ROTATE, _rotate, _rotate_fake)
torch.library.register_autograd(
    "ropekit::rotate", _rotate_backward, setup_context=_save_rotation, lib=_library
)


def _permute(rope: Tensor, x: Tensor, to_interleaved: bool, axis: int, *backend: Any) -> Tensor:
    output = torch.empty_like(x)
    _core.permute_into((None, rope, x, to_interleaved, axis, output, *backend))
    return output


def _save_permutation(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    rope, _, ctx.to_interleaved, *ctx.rest = inputs
    ctx.save_for_backward(rope)


def _permute_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return (
        None,
        torch.ops.ropekit.permute(*ctx.saved_tensors, grad, not ctx.to_interleaved, *ctx.rest),
        *[None] * 5,
    )


_define(
    "permute(Tensor rope, Tensor x, bool to_interleaved, int axis, int threads, str backend, "
    "bool dependent_launch) -> Tensor",
    _permute,
    lambda rope, x, *rest: torch.empty_like(x),
)
torch.library.register_autograd(
    "ropekit::permute", _permute_backward, setup_context=_save_permutation, lib=_library
)
