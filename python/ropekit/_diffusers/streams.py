"""Normalises and rotates the Q and K of one or two streams of tokens, into one sequence."""

from typing import Any, NamedTuple

import torch
from diffusers.models.normalization import RMSNorm
from torch import Tensor, nn

from ropekit._arguments import LayerNorm, Norm, RmsNorm
from ropekit._rope import Rope
from ropekit._torch import internals

# The norms that the kernel reproduces, for as long as nothing replaces their `forward`.
PLAIN_NORMS = {kind: kind.forward for kind in (nn.RMSNorm, RMSNorm, nn.LayerNorm)}


class Angles(NamedTuple):
    """A model's cosines and sines, each `[rows, pairs]` or `[rows, heads, pairs]`.

    Attributes:
        ids: The row of each token. Without them there is a row for each token of a sequence, in order.
    """

    cos: Tensor
    sin: Tensor
    ids: Tensor | None = None

    @staticmethod
    def of_pairs(cos: Tensor, sin: Tensor, device: torch.device) -> "Angles":
        cos, sin = cos.to(device), sin.to(device)
        if device.type == "cuda":  # Its fastest kernel needs this, and the table is small beside Q and K.
            cos, sin = torch.stack((cos, sin)).unbind()
        return Angles(cos, sin)

    @staticmethod
    def of_channels(table: tuple[Tensor, Tensor], device: torch.device) -> "Angles":
        """diffusers repeats each value for the two channels of its pair."""
        cos, sin = (half.flatten(0, -2)[:, ::2] for half in table)
        return Angles.of_pairs(cos, sin, device)

    def rows(self, start: int, stop: int | None) -> "Angles":
        return Angles(self.cos[start:stop], self.sin[start:stop])

    def padded(self, before: int, after: int) -> "Angles":
        """Adds rows that do not turn, for the text beside a video."""
        padding = (0, 0, before, after)
        return Angles(nn.functional.pad(self.cos, padding, value=1), nn.functional.pad(self.sin, padding))


def is_rotation(table: tuple[Tensor, Tensor]) -> bool:
    """Says whether a table by channel has one value for each pair, which is all that the kernel reads.

    Recorded code cannot choose by a tensor's values, so there any other table is an error.
    """
    cos, sin = table
    if internals.has_values(cos):
        return all(torch.equal(x[..., ::2], x[..., 1::2]) for x in table)
    internals.require(
        (cos[..., ::2] == cos[..., 1::2]).all() & (sin[..., ::2] == sin[..., 1::2]).all(),
        "the rotary table differs between the two channels of a pair, which a patched model can follow only "
        "in eager code; call ropekit.diffusers.unpatch before compiling",
    )
    return True


class Stream(NamedTuple):
    """The projections of one stream, each `[batch, seq, heads * head_dim]`, and what is done to them.

    Attributes:
        angles: None if the stream is not rotated.
        across_heads: Whether the norms take all of a token's channels, and not one head's.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    q_norm: nn.Module | None
    k_norm: nn.Module | None
    angles: Angles | None
    across_heads: bool = False


def join(rope: Rope, threads: int, *streams: Stream) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the Q, K and V of the streams in turn, each `[batch, seq, heads, head_dim]`."""
    calls = [_call(rope, threads, stream) for stream in streams]
    values = [stream.v.unflatten(-1, (-1, rope.head_dim)) for stream in streams]
    if len(streams) == 1:
        q, k = rope.apply(**calls[0])
        return q, k, values[0]
    v = torch.cat(values, dim=1)
    if torch.is_grad_enabled() and any(map(_needs_gradient, calls)):
        # The gradient of `cat` is free, while that of each write to a slice would copy the whole buffer.
        queries, keys = zip(*[rope.apply(**call) for call in calls], strict=True)
        return torch.cat(queries, dim=1), torch.cat(keys, dim=1), v
    q, k = (calls[0][name].new_empty(*v.shape[:2], *calls[0][name].shape[2:]) for name in ("q", "k"))
    start = 0
    for call in calls:
        stop = start + call["q"].shape[1]
        rope.apply(**call, out=(q[:, start:stop], k[:, start:stop]))
        start = stop
    return q, k, v


def _call(rope: Rope, threads: int, stream: Stream) -> dict[str, Any]:
    """Gives the arguments of `Rope.apply`."""
    call: dict[str, Any] = {"threads": threads}
    for name, x, module in (("q", stream.q, stream.q_norm), ("k", stream.k, stream.k_norm)):
        x = x.unflatten(-1, (-1, rope.head_dim))
        norm = None if module is None else _fused_norm(module, stream.v.dtype, stream.across_heads)
        if module is not None and norm is None:
            x = module(x.flatten(2)).view_as(x) if stream.across_heads else module(x)
        call[name], call[f"{name}_norm"] = x.to(stream.v.dtype), norm
    tokens, angles = stream.q.shape[1], stream.angles
    if angles is None:
        call["positions"] = stream.q.new_zeros(tokens, dtype=torch.int32)
        return call
    rows = angles.cos.shape[0] if angles.ids is None else angles.ids.shape[-1]
    if rows != tokens:
        raise ValueError(f"the rotary embedding has {rows} rows for {tokens} tokens")
    call["table"] = (angles.cos, angles.sin)
    if angles.ids is not None:
        call["positions"] = angles.ids
    return call


def _fused_norm(module: Any, dtype: torch.dtype, across_heads: bool) -> Norm | None:
    """Describes a norm, or gives None if its module must run, as for an adapter or an offloading hook."""
    if PLAIN_NORMS.get(type(module)) is not type(module).forward or _is_hooked(module):
        return None
    parameters = [module.weight, getattr(module, "bias", None)]
    if module.eps is None or any(x is not None and type(x) not in (Tensor, nn.Parameter) for x in parameters):
        return None
    weight, bias = (x if x is None or x.dtype == dtype else x.float() for x in parameters)
    if type(module) is nn.LayerNorm:
        return None if across_heads else LayerNorm(weight, bias, module.eps)
    return RmsNorm(weight, module.eps, across_heads=across_heads) if bias is None else None


def _is_hooked(module: nn.Module) -> bool:
    forward = module._forward_pre_hooks or module._forward_hooks or "forward" in module.__dict__
    return bool(forward or module._backward_pre_hooks or module._backward_hooks)


def _needs_gradient(call: dict[str, Any]) -> bool:
    tensors = [call["q"], call["k"]]
    for norm in (call["q_norm"], call["k_norm"]):
        tensors += [getattr(norm, "weight", None), getattr(norm, "bias", None)]
    return any(x is not None and x.requires_grad for x in tensors)
