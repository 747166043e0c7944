"""Converts Python values to the C API's scalars. Each function takes the argument's name, for its errors.

The C API judges what a value means. These functions catch what it cannot see: a wrong type, an integer too
wide for its field, and a zero that was given on purpose, which it would read as "unset".
"""

import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from itertools import islice
from sys import modules
from typing import TypeVar, cast

import numpy as np

T = TypeVar("T")


def wrong_type(name: str, value: object, expected: str) -> TypeError:
    return TypeError(f"{name} is of type {type(value).__name__}, but must be {expected}")


def may_be_symbolic(value: object) -> bool:
    """Says whether this is an integer that torch is tracing, which any comparison would constrain.

    torch.compile shows a symbolic integer as an int. torch checks the range itself when the op runs.
    """
    torch = modules.get("torch")
    if torch is None:
        return False
    return bool(torch.compiler.is_dynamo_compiling()) if type(value) is int else type(value) is torch.SymInt


def integer(name: str, value: object, bits: int = 64) -> int:
    if bits == 64 and may_be_symbolic(value):
        return cast(int, value)
    if type(value) is int and -(2**31) <= value < 2**31:
        return value  # The usual case skips the slower checks below, as it does in `real`.
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise wrong_type(name, value, "an integer")
    # int() would make torch.compile specialise on the value of a symbolic integer.
    result = value if isinstance(value, int) else int(value)
    if not -(2 ** (bits - 1)) <= result < 2 ** (bits - 1):
        raise ValueError(f"{name} does not fit in {bits} bits")
    return result


def int32(name: str, value: object) -> int:
    return integer(name, value, 32)


def real(name: str, value: object) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, value, "a number")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise wrong_type(name, value, "True or False")
    return bool(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, value, "a string")
    return value.encode(errors="backslashreplace").decode()


def choice(name: str, value: object, choices: Collection[str]) -> str:
    chosen = text(name, value)
    if chosen not in choices:
        raise ValueError(f"{name} is {chosen!r}, but must be {' or '.join(map(repr, choices))}")
    return chosen


def list_of(
    name: str, values: object, convert: Callable[[str, object], T], most: int | None = None
) -> list[T]:
    """Converts each item of a sequence, or of a one-axis array from any library.

    More than `most` items are refused before they are converted, so an endless sequence is too.
    """
    if getattr(values, "requires_grad", False) and modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, but is copied as constants; pass {name}.detach() to freeze it"
        )
    size = math.prod(getattr(values, "shape", ()))
    if most is None or size <= most:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, (str, bytes, Set, Mapping)) or not isinstance(values, Iterable):
            raise wrong_type(name, values, "a sequence of numbers")
        items = list(islice(values, None if most is None else most + 1))
        if most is None or len(items) <= most:
            return [convert(f"{name}[{index}]", item) for index, item in enumerate(items)]
    raise ValueError(f"{name} has over {most:,} entries, which is more than any Rope takes")


def optional(name: str, value: object, convert: Callable[[str, object], T], unset: T) -> T:
    """Gives `unset` for None, and refuses any other value that the C API would mistake for it."""
    if value is None:
        return unset
    result = convert(name, value)
    if result == unset:
        raise ValueError(f"{name} cannot be {result!r}; leave it out to get its default")
    return result


def thread_count(threads: object) -> int:
    """For a function that takes `threads`, but is no call on arrays."""
    return optional("threads", threads, int32, 0)
