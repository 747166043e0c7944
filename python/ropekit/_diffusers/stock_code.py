"""Notices when a function of a stock processor has been replaced, which our processor would not follow."""

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

from diffusers.models import embeddings


class Function(NamedTuple):
    """A function, and the class or module in which the stock code looks it up."""

    owner: Any
    name: str
    value: Any


def functions_of(processor: type) -> tuple[Function, ...]:
    """Lists a processor's `__call__`, and the functions that it reaches by name, as they now are."""
    module = inspect.getmodule(processor)
    found = [Function(processor, "__call__", processor.__call__)]
    for _, _, value in found:  # The list grows as it is read.
        if inspect.isfunction(value) and inspect.getmodule(value) is module:
            for name in value.__code__.co_names:
                # Some processors import the rotation from `embeddings` on each call.
                owner = module if hasattr(module, name) else embeddings
                function = Function(owner, name, getattr(owner, name, None))
                if callable(function.value) and not inspect.isclass(function.value) and function not in found:
                    found.append(function)
    return tuple(found)


def first_replaced(functions: Iterable[Function]) -> str | None:
    for owner, name, value in functions:
        if getattr(owner, name) is not value:
            return f"{owner.__name__}.{name}"
    return None
