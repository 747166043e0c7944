"""Checks a method's arguments, and turns them into the rows of its operation.

Each refusal of an argument's type or form is here, and what a value means is left to the C API. Plain values
need no check, so the binding's direct route reads those itself. This code is what torch.compile traces.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ropekit._operations import ZEROS, Argument, Arguments, Operation, Parameter
from ropekit._scalars import flag, int32, integer, may_be_symbolic, optional, real, text, wrong_type

_CONVERTERS: dict[str, Callable[[str, object], object]] = {
    "bool": flag,
    "int": int32,
    "SymInt": integer,
    "float": real,
    "float?": real,
    "str": text,
}


def flatten(operation: Operation, given: Mapping[str, object], options: Mapping[str, object]) -> Arguments:
    """`given` are the method's own arguments, and `options` are its keywords from RunOptions."""
    rows: Arguments = {}
    for name, value in given.items():
        if value is not None or (name in operation.arguments and not operation.arguments[name].takes_none):
            _fill(rows, name, operation.arguments[name], value)
    for name, value in options.items():
        if name == "stream":
            if value is not None:
                rows[name] = _stream_address(value)
        elif name not in operation.options:
            raise TypeError(
                f"unexpected keyword argument {name!r}; besides its own arguments, a call takes "
                "threads, backend, stream, fault and dependent_launch"
            )
        else:
            _fill(rows, name, operation.options[name], value)
    return rows


def _fill(rows: Arguments, name: str, argument: Argument, value: Any) -> None:
    if argument.records:
        for record, fields in argument.records:
            if isinstance(value, record):
                for field, row in fields:
                    _store(rows, row, getattr(value, field))
                return
        raise wrong_type(name, value, argument.expected)
    array, scalar, items = argument.array, argument.scalar, argument.items
    if items and (array is None or isinstance(value, (tuple, list))):
        _fill_items(rows, name, items, value)
    elif scalar is not None and (array is None or _is_integer(name, value)):
        _store(rows, scalar, value)
    elif array is not None:
        _store(rows, array, value)


def _fill_items(rows: Arguments, name: str, items: tuple[Parameter, ...], value: object) -> None:
    meaning = f"({', '.join([row.name for row in items])})"
    if not isinstance(value, (tuple, list)):
        raise wrong_type(name, value, f"a tuple: {meaning}")
    if len(value) != len(items):
        raise ValueError(f"{name} has {len(value)} entries, but must be {meaning}")
    for row, item in zip(items, value, strict=True):
        if item is None and not row.takes_none:
            raise TypeError(f"{name} holds None, but must be {meaning}")
        _store(rows, row, item)


def _store(rows: Arguments, row: Parameter, value: object) -> None:
    if value is None and row.takes_none:
        return
    if (convert := _CONVERTERS.get(row.type)) is None:
        rows[row.name] = value  # An array is checked when it is exported.
    elif row.takes_none:
        rows[row.name] = optional(row.label, value, convert, ZEROS[row.type])
    else:
        rows[row.name] = convert(row.label, value)


def _is_integer(name: str, value: object) -> bool:
    """Tells apart the two forms of an argument that is an integer or an array."""
    if may_be_symbolic(value) or isinstance(value, int):
        return True
    if hasattr(value, "__dlpack__"):
        return False
    if not isinstance(value, np.integer):
        raise wrong_type(name, value, "an integer or an array")
    return True


def _stream_address(stream: object) -> int:
    address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(address, bool) or not isinstance(address, int):
        raise wrong_type("stream", stream, "a torch or CuPy stream, or a stream's address")
    if not 0 <= address < 2**64:
        raise ValueError(f"stream is {address}, which is not an address")
    return address
