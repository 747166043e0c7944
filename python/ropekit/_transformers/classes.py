"""Gives one rotary module another `forward`, by moving it to a subclass that has the same name.

Unlike a `forward` that is set on the instance, a class's methods stay right in a copy or a replica.
"""

import functools
import types
from typing import Any, cast

from torch import nn

from ropekit._transformers.angles import Tables

# A subclass of nn.Module. mypy does not count `type[nn.Module]` as hashable.
Kind = Any

# Format 2 also had subclasses of the attention layers, and more fields in its dataclasses.
_PICKLE_FORMAT = 3


def stock_class(module: nn.Module) -> Kind:
    return vars(type(module)).get("_ropekit_stock", type(module))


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

    def extra_repr(self: Any) -> str:
        parts = (stock.extra_repr(self), "" if self._ropekit is None else self._ropekit.summary())
        return ", ".join(filter(None, parts))

    def reduce(self: nn.Module, protocol: int) -> Any:
        if stock_class(self) is not stock:  # Another library has made a subclass of ours.
            return stock.__reduce_ex__(self, protocol)
        return blank, (stock, "rotary", _PICKLE_FORMAT), self.__getstate__()

    members = {"forward": forward, "extra_repr": extra_repr, "__reduce_ex__": reduce}
    # With these, `help` and `inspect.getsource` show the stock class.
    for name in ("__doc__", "__module__", "__qualname__", "__firstlineno__"):
        if hasattr(stock, name):
            members[name] = getattr(stock, name)
    return type(stock.__name__, (stock,), members | {"_ropekit": None, "_ropekit_stock": stock})


def blank(stock: Kind, role: str, pickle_format: int = 2) -> nn.Module:
    """Makes the empty instance that a pickle or a copy then fills. Format 2's layers become stock ones."""
    if pickle_format > _PICKLE_FORMAT:
        raise ValueError(
            f"this patched model was pickled in format {pickle_format}; upgrade ropekit to load it"
        )
    module: nn.Module = object.__new__(rotary_class(stock) if role == "rotary" else stock)
    return module


def _saved_methods(module: nn.Module) -> dict[str, str]:
    """Finds the module's own bound methods among its attributes, where accelerate keeps `forward`."""
    return {
        attribute: value.__name__
        for attribute, value in vars(module).items()
        if isinstance(value, types.MethodType)
        and value.__self__ is module
        and value.__func__ is getattr(type(module), value.__name__, None)
    }


def runs_its_class(module: nn.Module) -> bool:
    """Says whether a call of the module will reach the `forward` of a class that it is moved to."""
    return "forward" not in vars(module) or "forward" in _saved_methods(module).values()


def move(module: nn.Module, kind: Kind) -> None:
    saved = _saved_methods(module)
    module.__class__ = kind
    for attribute, name in saved.items():
        vars(module)[attribute] = types.MethodType(getattr(kind, name), module)
