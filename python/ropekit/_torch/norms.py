"""Turns a `torch.nn.RMSNorm` or `torch.nn.LayerNorm` into the record that a call takes."""

import math
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from ropekit._arguments import LayerNorm, RmsNorm
from ropekit._operations import RECORDS
from ropekit._scalars import wrong_type
from ropekit._torch import internals

Module = nn.RMSNorm | nn.LayerNorm


def is_module(norm: object) -> TypeGuard[Module]:
    return isinstance(norm, (nn.RMSNorm, nn.LayerNorm))


def is_stock(norm: Module) -> bool:
    """Says whether calling the module would only do what its fields describe."""
    stock = nn.RMSNorm if isinstance(norm, nn.RMSNorm) else nn.LayerNorm
    runs_stock_code = type(norm).forward is stock.forward and "forward" not in norm.__dict__
    return runs_stock_code and not internals.has_hooks(norm)


def record_of(name: str, norm: nn.Module, x: Any, head_dim: int) -> RmsNorm | LayerNorm:
    """`x` is what the norm applies to, and `head_dim` is the Rope's."""
    if not is_module(norm):
        raise wrong_type(name, norm, RECORDS["norm"][1])
    if not is_stock(norm):
        raise ValueError(
            f"{name} has hooks or a forward of its own, which a fused norm would skip; "
            "call it before the rotation, or describe it with ropekit.RmsNorm or ropekit.LayerNorm"
        )
    if not isinstance(x, Tensor) or x.ndim < 2:
        raise TypeError(f"{name} is a torch module, so {name[0]} must be a torch tensor that holds heads")
    token = tuple(x.shape[1:] if x.ndim < 4 else x.shape[2:])
    shape, weight = tuple(norm.normalized_shape), norm.weight
    if len(token) > 1:
        head = token[1:]
    elif isinstance(norm, nn.LayerNorm) or name == "v_norm" or math.prod(shape) < token[0]:
        head = shape[-1:]  # Flat heads do not show their width, so the call checks the weight against it.
    else:
        head = (head_dim,)
    if weight is None and len(token) == 1:
        weight = x.new_ones(shape)
    if isinstance(norm, nn.LayerNorm):
        if shape != head:
            raise ValueError(f"{name} has normalized_shape {shape}, but a LayerNorm takes one head: {head}")
        return LayerNorm(weight, norm.bias, norm.eps)
    eps = norm.eps
    if eps is None:  # torch then takes the epsilon of the dtype that it computes in.
        eps = 2.0**-52 if x.dtype is torch.float64 else 2.0**-23
    if shape == head:
        return RmsNorm(weight, eps)
    if math.prod(shape) != math.prod(token) or shape[1:] not in ((), head):
        raise ValueError(
            f"{name} has normalized_shape {shape}, but must take one head, {head}, "
            f"or all of a token's heads, {(math.prod(token),)}"
        )
    return RmsNorm(None if weight is None else weight.flatten(), eps, across_heads=True)
