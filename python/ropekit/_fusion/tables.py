"""Gets the kernel's table from a rotating function, once for each pass through a model.

Models lay their tables out in a dozen ways, and none of those is read here. The function itself turns one
head of (1, 0) pairs, which gives each pair's cosine and sine. It then turns a head of other values, and the
table is used only if it reproduces that result.
"""

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ropekit._fusion.probing import identity
from ropekit._fusion.rotations import Call, Form, report, tensors_in
from ropekit._torch import foresight, internals


class Table(NamedTuple):
    """`cos_sin` is `[2, ..., heads in the last axis, pairs]`, with the operand's other axes or 1 for each."""

    form: Form
    cos_sin: Tensor


class _Entry(NamedTuple):
    table: Table | None
    marks: list[Any]  # For each of the model's tensors, its version, or a copy if it has none.
    users: set[int]
    watchers: list[Any]  # Each drops the entry when one of the model's tensors dies.


_entries: dict[Hashable, _Entry] = {}
_uneven: set[Hashable] = set()  # The functions whose table has been seen to differ within a pair.


def table_of(call: Call, form: Form, user: object) -> Table | None:
    """Gives None if the call must run as it is, because its angles are learnt or are those of no rotation.

    The layers of a model share a table. When one comes back for it, another pass has begun, and it is made
    again: the model's code or tensors may have changed in a way that leaves no trace.
    """
    given = call.values[len(form.dtypes) :]
    tensors = tensors_in(given)
    # Selective checkpointing needs a layer to make the same ops each time that it runs.
    if not (tensors and internals.has_values(call.values[0])) or internals.may_be_intercepted():
        return _make(call, form)
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    key = identity(call.function), call.keywords, _key(given), form, _extent(call, form), modes
    entry = _entries.get(key)
    if entry is None or id(user) in entry.users or not all(map(_is_unchanged, tensors, entry.marks)):
        _entries.pop(key, None)
        watchers = [weakref.ref(x, lambda _: _entries.pop(key, None)) for x in tensors]
        marks = [x.clone() if x.is_inference() else internals.version_of(x) for x in tensors]
        entry = _entries[key] = _Entry(_make(call, form), marks, set(), watchers)
    entry.users.add(id(user))
    return entry.table


def _is_unchanged(x: Tensor, mark: Any) -> bool:
    return torch.equal(x, mark) if isinstance(mark, Tensor) else internals.version_of(x) == mark


def serves(table: Table, made_for: Call, call: Call, form: Form) -> bool:
    """Says whether a table serves another call of the same layer, in a way that torch.compile can trace."""
    count, known = len(form.dtypes), table.form
    return (
        call.function is made_for.function
        and (call.keywords, form.shared, form.dtypes) == (made_for.keywords, known.shared, known.dtypes)
        and _extent(call, form) == _extent(made_for, form)
        and _same(call.values[count:], made_for.values[count:])
    )


def _extent(call: Call, form: Form) -> tuple[Any, ...]:
    x = call.values[0]
    return x.device, x.shape[-1], *[x.shape[axis] for axis, same in enumerate(form.shared) if not same]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, (tuple, list)) and isinstance(b, (tuple, list)):
        return len(a) == len(b) and all(_same(x, y) for x, y in zip(a, b, strict=True))
    return a is b if isinstance(a, Tensor) or isinstance(b, Tensor) else bool(a == b)


def _key(value: Any) -> Hashable:
    if isinstance(value, (tuple, list)):
        return tuple(map(_key, value))
    return id(value) if isinstance(value, Tensor) else value


def _make(call: Call, form: Form) -> Table | None:
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in(call.values[len(form.dtypes) :])):
        return None
    units, trial = form.one_head(call.values[0], 0), form.one_head(call.values[0])
    turned = call.turn([units] * len(form.dtypes))[0]
    if turned.requires_grad or turned.shape != units.shape:
        return None
    cos, sin = form.halves(turned.float())
    holds = [
        form.reproduces(trial, theirs, ((cos, sin), (-sin, cos)))
        for theirs in call.turn([trial] * len(form.dtypes))
    ]
    return Table(form, torch.stack((cos, sin))) if _is_even(call, torch.stack(holds).all()) else None


def _is_even(call: Call, holds: Tensor) -> bool:
    """A graph cannot choose by a table's values, so it goes by those that came first, and checks the rest."""
    if internals.has_values(holds):
        if not holds:
            _uneven.add(identity(call.function))
            report(call.function, "its table does not give the two channels of a pair the same angle")
        return bool(holds)
    if torch.compiler.is_dynamo_compiling():
        if foresight.is_false_in_this_call(holds):
            return False
    elif identity(call.function) in _uneven:  # A CUDA graph is captured after an eager call.
        return False
    internals.require(
        holds,
        "the rotary table differs between the two channels of a pair, but this graph was made for one "
        "that does not; make the graph again with this table, or unpatch the model",
    )
    return True
