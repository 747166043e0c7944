"""What each operation takes. All of it is read from the operation's table, which is in python/binding/."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ropekit import _core
from ropekit._arguments import LayerNorm, PagedCache, Pages, RmsNorm, RunOptions

# A call's checked values, by the names of their rows. One that is absent is left out. It may hold "stream".
Arguments = dict[str, Any]

# What the binding assumes for a scalar that is left out. For any other type, that is None.
ZEROS = {"bool": False, "int": 0, "SymInt": 0, "float": 0.0, "str": ""}

# The classes that an argument with fields may have, by the last word of its name, and how errors list them.
RECORDS: dict[str, tuple[tuple[type, ...], str]] = {
    "norm": ((RmsNorm, LayerNorm), "an RmsNorm or a LayerNorm, or torch.nn's RMSNorm or LayerNorm"),
    "cache": ((Pages, PagedCache), "a PagedCache"),
    "pages": ((Pages,), "a PagedCache from from_pages"),
}
_REQUIRED_RECORDS = ("cache",)


class Parameter(NamedTuple):
    """One row of an operation's table.

    Attributes:
        name: Its key in Arguments, and its name in the torch op.
        type: Its type in the op's schema, such as "Tensor?" or "bool".
        role: The op takes a "read" or a "written" argument, and returns a "result". The binding writes a
            "hidden" argument, which the op does not take.
        has_default: Whether the op's schema gives it a default.
        like: For an output that is allocated unless it is given, the row whose shape and dtype it has.
        source: Where a method's caller gives it, such as "slots", "cache.k_scale" or "out.0".
        label: What error messages call it.
        takes_none: Whether the caller may give None. A scalar that may be None may not be zero.
    """

    name: str
    type: str
    role: Literal["read", "written", "result", "hidden"] = "read"
    has_default: bool = False
    like: str = ""
    source: str = ""
    label: str = ""
    takes_none: bool = False


# The next three are plain tuples, since named ones are slower to read and for torch.compile to guard.

# A row that a value goes to: its name, type, label and takes_none.
Target = tuple[str, str, str, bool]
# For each class in an entry of RECORDS, the name and the target of each field.
Fields = tuple[tuple[tuple[str, Target], ...], ...]
# An argument of a method: its name, whether it may be None, and its targets in each form that it may have.
# Those are an array, a scalar, a tuple of items, and a record, which comes with its key in RECORDS.
Argument = tuple[str, bool, Target | None, Target | None, tuple[Target, ...], str, Fields]


def _describe(name: str, rows: Sequence[Parameter]) -> Argument:
    """An argument that is the source of no row can only be None."""
    array = scalar = None
    parts: dict[str, Target] = {}
    for row in rows:
        argument, _, part = row.source.partition(".")
        if argument != name:
            continue
        target = row.name, row.type, row.label, row.takes_none
        if part:
            parts[part] = target
        elif row.type.startswith("Tensor"):
            array = target
        else:
            scalar = target
    items = tuple(parts.pop(part) for part in sorted(parts) if part.isdigit())
    record = name.rpartition("_")[2] if parts else ""
    classes = RECORDS[record][0] if record else ()
    fields = tuple(
        tuple(item for item in parts.items() if item[0] in each.__annotations__) for each in classes
    )
    takes_none = record not in _REQUIRED_RECORDS and all(row.takes_none for row in rows if row.source == name)
    return name, takes_none, array, scalar, items, record, fields


class Operation:
    """One function of the C API, as Python calls it.

    Attributes:
        name: Its name, which is also that of its torch op, if it has one.
        native: The binding's object, which runs its table.
        rows: The rows of that table, in order.
        outputs: Those that have a `like`. A call returns their values.
        operands: The names of the arrays that decide which library a call belongs to.
        options: The keywords of RunOptions, by name. `stream` is no row, since an op uses torch's own.
        call_directly: Runs it on Arguments, or returns None if they need torch's dispatcher.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.native = _core.operations[name]
        self.rows = rows = tuple(map(Parameter._make, self.native.parameters()))
        self.outputs = tuple(row for row in rows if row.like)
        self.operands = tuple(
            row.name
            for row in rows
            if row.label in ("q", "k", "x") or (row.role == "written" and row.name != "fault")
        )
        self.options = {
            name: _describe(name, rows) for name in RunOptions.__annotations__ if name != "stream"
        }
        self.call_directly = _core.direct_call_on_rows(self.native)

    def describe(self, names: Sequence[str]) -> tuple[Argument, ...]:
        """Finds the rows that each of a method's arguments fills."""
        return tuple(_describe(name, self.rows) for name in names)


OPERATIONS = {name: Operation(name) for name in _core.operations}
