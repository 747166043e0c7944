"""Finds how a model's layers pair and turn their channels, by calling their `apply_rotary*` functions."""

import inspect
import itertools
import re
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._model import PAIRINGS, Pairing
from ropekit._rope import Rope
from ropekit._transformers.angles import Layout, Rotation, each_table

_TABLE_PARAMETERS = {"cos_sin": ("cos", "sin"), "sin_cos": ("sin", "cos"), "complex": ("freqs_cis",)}


@dataclass(frozen=True)
class Form:
    """What a function does with a table of positive angles."""

    pairing: Pairing
    inverse: bool


def find_forms(model: nn.Module, layout: Layout, rotary_dim: int) -> set[Form]:
    """Gives the form of each function that the model's modules call, and that rotates by such tables.

    Raises:
        ValueError: There is no such function.
    """
    # A rotation whose every pair turns fast shows what a function does to each channel.
    pairs, ids = rotary_dim // 2, torch.ones((1, 1, 1), dtype=torch.int64)
    fast = Rotation.of([1 - pair / rotary_dim for pair in range(pairs)], 1.0, [0] * pairs)
    like = torch.empty(
        (1, 1, pairs if layout.columns == "once" else rotary_dim),
        dtype=torch.complex64 if layout.parts == "complex" else torch.float32,
    )
    tables = each_table(layout.write(fast.cos_sin(ids), like))
    keywords = dict(zip(_TABLE_PARAMETERS[layout.parts], tables, strict=True))
    # One head of one token is the same tensor whichever axis a function takes for the heads.
    head = torch.arange(1, rotary_dim + 1, dtype=torch.float32).square().sin().view(1, 1, 1, -1)
    results = [_result(function, head, keywords) for function in set(_rotating_functions(model))]

    forms = set()
    for pairing, inverse in itertools.product(PAIRINGS, (False, True)):
        rope = Rope(rotary_dim, pairing=pairing, inv_freq=fast.inv_freq)
        turned, _ = rope.apply(head, None, 1, inverse=inverse)
        # DeepSeek reads interleaved pairs, and writes them as split halves.
        orders = [turned, rope.permute(turned, "split_half")] if pairing == "interleaved" else [turned]
        if any(y is not None and torch.allclose(x, y, rtol=0, atol=1e-5) for x in orders for y in results):
            forms.add(Form(pairing, inverse))
    if not forms:
        raise ValueError(
            "no function such as apply_rotary_pos_emb turns pairs of channels by its tables, so nothing "
            "shows that rope fits the model; leave rope out to keep the model's own rotation"
        )
    return forms


def _rotating_functions(model: nn.Module) -> Iterator[Callable[..., Any]]:
    owners = {owner for module in model.modules() for owner in type(module).__mro__}
    for method in (
        inspect.unwrap(x) for owner in owners for x in vars(owner).values() if inspect.isfunction(x)
    ):
        for name in _global_names(method.__code__) if inspect.isfunction(method) else ():
            if re.search("apply.*(rotary|rope)", name) and callable(function := method.__globals__.get(name)):
                yield function


def _global_names(code: types.CodeType) -> set[str]:
    nested = (_global_names(value) for value in code.co_consts if isinstance(value, types.CodeType))
    return set(code.co_names).union(*nested)


def _result(function: Callable[..., Any], head: Tensor, tables: dict[str, Tensor]) -> Tensor | None:
    """Passes `head` for each parameter that comes before the tables, and gives the first result."""
    try:
        # The `kernels` package wraps a function in a module.
        names = inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        ).parameters
        operands = [head.clone() for _ in itertools.takewhile(lambda name: name not in tables, names)]
        return each_table(function(*operands, **tables))[0].float().view_as(head)
    except Exception:  # The model's code may refuse these arguments in any way.
        return None
