"""Checks that one of our processors gives what the stock one does, on a few tokens.

Both run on a stand-in for the layer. It has the layer's class, settings and kinds of norm, but cheap
projections and random gains, in float32 on the CPU. The check is therefore tight whatever the model's dtype,
and works when its weights are quantised, sharded or offloaded. It leaves the model and torch's random state
alone.
"""

import copy
import inspect
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._diffusers import stock_code
from ropekit._diffusers.families import Family, Sample
from ropekit._diffusers.processors import converted, stock_class
from ropekit._diffusers.streams import PLAIN_NORMS

_BATCH, _IMAGE_TOKENS, _TEXT_TOKENS = 2, 4, 3
_TOLERANCE = 1e-4  # As a share of the largest output. Rounding gives about 1e-6, and a wrong angle about 1.


class _Projection(nn.Module):
    """Stands for a linear layer, or for several that are fused. No two have the same shifts."""

    def __init__(self, shifts: range) -> None:
        super().__init__()
        self.shifts = shifts

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.roll(shift, -1) * (1 + shift / 64) for shift in self.shifts], dim=-1)


def check(family: Family, attn: Any, ours: Any) -> None:
    """Raises ValueError unless the processor `ours` can take the place of the stock one in `attn`."""
    stock = stock_class(type(ours))
    theirs, known = (list(inspect.signature(kind.__call__).parameters) for kind in (stock, type(ours)))
    if theirs != known:
        raise ValueError(f"{stock.__name__} takes {theirs[2:]}, but ropekit knows it with {known[2:]}")
    if (name := stock_code.first_replaced(ours.stock_functions)) is not None:
        raise ValueError(
            f"something has replaced {name}, so the fused call may not do what {stock.__name__} does"
        )
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
        layer = _stand_in(attn, generator)
        arguments = family.arguments(layer, _sample(attn.heads, ours.rope.head_dim, generator))
        want = _output(converted(ours, stock), layer, arguments)
        got = _output(copy.copy(ours), layer, arguments)
    error = ((got - want).abs().max() / want.abs().max()).item()
    if not error <= _TOLERANCE:
        raise ValueError(
            f"ropekit's result differs from {stock.__name__}'s by {error:.2g} of the largest output"
        )


def _output(processor: Any, layer: nn.Module, arguments: dict[str, Any]) -> Tensor:
    processor._attention_backend, processor._parallel_config = "native", None
    result = processor(layer, **arguments)
    return torch.cat(result, dim=1) if isinstance(result, tuple) else result


def _sample(heads: int, head_dim: int, generator: torch.Generator) -> Sample:
    def normal(*shape: int) -> Tensor:
        return torch.randn(_BATCH, *shape, generator=generator, dtype=torch.float32)

    tokens = _IMAGE_TOKENS + _TEXT_TOKENS
    visible = torch.ones(_BATCH, tokens, dtype=torch.bool)
    visible[0, 1] = visible[1, -1] = False
    image, text = (normal(length, heads * head_dim) + 0.5 for length in (_IMAGE_TOKENS, _TEXT_TOKENS))
    return Sample(image, text, 3 * normal(tokens, heads, head_dim // 2), visible)


def _stand_in(attn: nn.Module, generator: torch.Generator) -> nn.Module:
    layer = _bare_copy(attn)
    for index, (name, child) in enumerate(attn.named_children()):
        shift = 3 * index + 1
        replacement: nn.Module
        if type(child) in PLAIN_NORMS:
            replacement = _bare_copy(child)
            for key, parameter in child.named_parameters(recurse=False):
                gains = 0.5 + torch.rand(parameter.shape, generator=generator, dtype=torch.float32)
                setattr(replacement, key, nn.Parameter(gains))
        elif isinstance(child, nn.ModuleList):
            replacement = nn.ModuleList(
                _Projection(range(shift + i, shift + i + 1)) for i in range(len(child))
            )
        else:  # Both processors only call such a module, so what it computes does not matter.
            replacement = _Projection(range(shift, shift + (3 if name.endswith("qkv") else 1)))
        setattr(layer, name, replacement)
    return layer


def _bare_copy(module: nn.Module) -> nn.Module:
    """Copies a module without its hooks. Replacing a child or a parameter leaves the original alone."""
    result = object.__new__(type(module))
    for name, value in vars(module).items():
        if name != "forward":
            is_hooks = "_hooks" in name and isinstance(value, dict)
            vars(result)[name] = (
                OrderedDict() if is_hooks else copy.copy(value) if isinstance(value, dict) else value
            )
    return result
