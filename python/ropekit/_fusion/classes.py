"""Gives one layer other methods, by moving it to a subclass that has the same name.

Unlike a method that is set on the instance, a class's methods stay right in a copy or a replica.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from ropekit._fusion.rewriting import rewrite
from ropekit._torch import internals

# A class. mypy does not count `type[nn.Module]` as hashable.
Kind = Any

_PICKLE_FORMAT = 3


def stock_class(instance: object) -> Kind:
    return vars(type(instance)).get("_ropekit_stock", type(instance))


def stand_in(
    bases: tuple[Kind, ...], members: dict[str, Any], pickled: tuple[Any, ...], summary: Callable[[Any], str]
) -> Kind:
    """Makes a subclass that passes for its first base, in `help` and `inspect.getsource` too.

    Args:
        pickled: A function that makes an empty instance, and its arguments.
        summary: Gives what `print` shows of a module's patch.
    """
    stock = bases[0]

    def extra_repr(self: Any) -> str:
        return ", ".join(filter(None, (stock.extra_repr(self), summary(self))))

    def reduce(self: Any, protocol: int) -> Any:
        if stock_class(self) is not stock:  # Another library has made a subclass of ours.
            return object.__reduce_ex__(self, protocol)
        return *pickled, self.__getstate__()

    names = ("__doc__", "__module__", "__qualname__", "__firstlineno__")
    ours = {name: getattr(stock, name) for name in names if hasattr(stock, name)}
    ours |= {"extra_repr": extra_repr, "__reduce_ex__": reduce, "_ropekit_stock": stock}
    return type(stock)(stock.__name__, bases, ours | members)


def is_fusing(instance: object) -> bool:
    return "_ropekit_fuses" in vars(type(instance))


def fusing_class(stock: Kind, threads: int | None, everywhere: bool) -> Kind | None:
    """Gives a subclass whose methods fuse, or None if none has a rotation.

    Args:
        everywhere: If false, only a rotation beside a norm counts, and only in eager code on several tokens.

    Raises:
        ValueError: A method that rotates cannot be rewritten.
    """
    if stock in (object, torch.nn.Module) or "_ropekit_stock" in vars(stock):
        return None
    bases = [x for base in stock.__bases__ if (x := fusing_class(base, threads, everywhere)) is not None]
    methods = [(name, x) for name, x in vars(stock).items() if type(x) is types.FunctionType]
    return _subclass(stock, tuple(bases), tuple(methods), threads, everywhere)


@functools.cache
def _subclass(
    stock: Kind,
    bases: tuple[Kind, ...],
    methods: tuple[tuple[str, Any], ...],
    threads: int | None,
    everywhere: bool,
) -> Kind | None:
    """With the fusing classes of its bases behind it, a method that calls `super()` reaches theirs."""
    members: dict[str, Any] = {}
    for name, method in methods:
        found = None if name == "__init__" else rewrite(method, threads)
        if found is not None and (everywhere or found.has_norm):
            members[name] = _switch(stock, name, found.function, everywhere)
    if not (members or bases):
        return None

    pickled = blank, (stock, threads, everywhere, _PICKLE_FORMAT)
    members["_ropekit_fuses"] = True
    return stand_in((stock, *bases), members, pickled, lambda _: "ropekit: fused QK norm and rotation")


def _switch(stock: Kind, name: str, rewritten: Callable[..., Any], everywhere: bool) -> Callable[..., Any]:
    original = getattr(stock, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        live = getattr(stock, name)  # A user may replace it at any time.
        # An exported program is to run without ropekit, so it gets the stock code too.
        stays_stock = (
            live is not original or internals.is_exporting() or not (everywhere or _pays(args, kwargs))
        )
        return (live if stays_stock else rewritten)(*args, **kwargs)

    return method


def _pays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Recorded code cannot check a table. And in a step of decoding, our Python takes more than it saves."""
    if torch.compiler.is_compiling():
        return False
    states = next((x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)), None)
    return states is not None and internals.has_values(states) and states.shape[1:-1] != (1,)


def blank(stock: Kind, threads: int | None, everywhere: bool, pickle_format: int) -> Any:
    """Makes the empty instance that a pickle or a copy then fills."""
    if pickle_format > _PICKLE_FORMAT:
        raise ValueError(
            f"this patched model was pickled in format {pickle_format}; upgrade ropekit to load it"
        )
    return object.__new__(fusing_class(stock, threads, everywhere) or stock)


def _saved_methods(instance: object) -> dict[str, str]:
    """Finds an object's own bound methods among its attributes, where accelerate keeps `forward`."""
    return {
        attribute: value.__name__
        for attribute, value in vars(instance).items()
        if isinstance(value, types.MethodType)
        and value.__self__ is instance
        and value.__func__ is getattr(type(instance), value.__name__, None)
    }


def runs_its_class(module: torch.nn.Module) -> bool:
    """Says whether a call of the module will reach the `forward` of a class that it is moved to."""
    return "forward" not in vars(module) or "forward" in _saved_methods(module).values()


def move(instance: object, kind: Kind) -> None:
    saved = _saved_methods(instance)
    instance.__class__ = kind
    for attribute, name in saved.items():
        vars(instance)[attribute] = types.MethodType(getattr(kind, name), instance)
