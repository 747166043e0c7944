"""The subclasses that a patch moves a model's rotary modules and attention layers to."""

import contextlib
import functools
from typing import Any, cast

from torch import nn

from ropekit._fusion.classes import Kind, fusing_class, is_fusing, move, stand_in, stock_class
from ropekit._transformers.angles import Tables

# Format 2 also had subclasses of the attention layers, and more fields in its dataclasses.
_PICKLE_FORMAT = 3


@functools.cache
def rotary_class(stock: Kind) -> Kind:
    """Gives a subclass whose `forward` goes through the Follower in the instance's `_ropekit`.

    The class is cached, so it looks `stock.forward` up on each call: a user may replace that at any time.
    """

    @functools.wraps(stock.forward, updated=())
    def forward(self: Any, *args: Any, **kwargs: Any) -> Tables:
        if self._ropekit is None:  # This is a new module, made by `type(patched_module)(config)`.
            return cast(Tables, stock.forward(self, *args, **kwargs))
        tables: Tables = self._ropekit.tables(self, stock.forward, args, kwargs)
        return tables

    def summary(self: Any) -> str:
        return "" if self._ropekit is None else cast(str, self._ropekit.summary())

    pickled = blank, (stock, "rotary", _PICKLE_FORMAT)
    return stand_in((stock,), {"forward": forward, "_ropekit": None}, pickled, summary)


def blank(stock: Kind, role: str, pickle_format: int = 2) -> nn.Module:
    """Makes the empty instance that a pickle or a copy then fills. Format 2's layers become stock ones."""
    if pickle_format > _PICKLE_FORMAT:
        raise ValueError(
            f"this patched model was pickled in format {pickle_format}; upgrade ropekit to load it"
        )
    module: nn.Module = object.__new__(rotary_class(stock) if role == "rotary" else stock)
    return module


def fuse_norms(model: nn.Module, threads: int | None) -> None:
    """Moves each layer that has a QK norm. One that cannot be moved applies the exact tables as it is."""
    for module in model.modules():
        has_norm = any("norm" in name and type(x) is not nn.Identity for name, x in module.named_children())
        if has_norm and (is_fusing(module) or stock_class(module) is type(module)):
            with contextlib.suppress(ValueError):
                if (kind := fusing_class(stock_class(module), threads, everywhere=False)) is not None:
                    move(module, kind)
