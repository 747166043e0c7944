"""What a rewritten method calls in the place of its norms and rotations, which puts them off.

A Deferred stands for a tensor that has yet to be computed, through views, slices, casts and concatenations.
The rewritten code settles it before any other use, so it never leaves the method. One that no rotation has
reached is settled by the very calls that were put off.

Unknown code may write any tensor, in ways that leave no trace. So none runs while a read is put off: each
Deferred is first settled. Only before a module, such as a projection with an adapter, is one that still
awaits its rotation given copies of all that it will read instead.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._fusion import effects, kernel, norms, tables
from ropekit._fusion.parts import Due, Part, joined
from ropekit._fusion.rotations import DTYPES, Call, Form, form_of

VIEWS = ("view", "reshape", "unflatten", "unsqueeze", "transpose", "swapaxes")
CASTS = ("to", "type_as", "float")


class Deferred:
    """Either `due`, or the `value` that it has been settled to.

    Attributes:
        stock: The layer's own call, which gives the value from the settled `inputs` if nothing is rotated.
            It is None once something is, or once `due` holds copies.
    """

    def __init__(self, due: Due, stock: Any, inputs: Sequence[Any]) -> None:
        self.due: Any = due
        self.stock, self.inputs = stock, inputs
        self.value: Tensor | None = None

    def lineage(self) -> list["Deferred"]:
        return [self, *[y for x in self.inputs if isinstance(x, Deferred) for y in x.lineage()]]

    def keep_copies(self) -> None:
        if self.stock is not None:
            self.due, self.stock, self.inputs = self.due.copied(), None, ()

    def become(self, value: Tensor) -> None:
        """Lets go of the projections too, which would otherwise live through attention."""
        self.value, self.due, self.stock, self.inputs = value, None, None, ()


class Steps:
    """The state of one call of a rewritten method. Its own methods take any value, and pass most on.

    Attributes:
        user: The method's first argument, which tells the layers apart.
        helpers: Maps each function that the method calls, and that rotates, to its rewritten form.
        open: What is deferred, and has not been taken over by another Deferred.
        variables: What the method's variables hold. One that has been taken over may still be used.
        tables: Those that this call has used.
    """

    slice = slice

    def __init__(self, user: object, threads: int | None, helpers: Mapping[Any, Any]) -> None:
        self.user, self.threads, self.helpers = user, threads, helpers
        self.open: list[Deferred] = []
        self.variables: dict[str, Any] = {}
        self.tables: list[tuple[Call, tables.Table]] = []

    def bound(self, /, **variables: Any) -> None:
        self.variables.update(variables)

    def _waiting(self) -> list[Deferred]:
        held = [x for value in self.variables.values() for x in (value if type(value) is tuple else [value])]
        return [x for x in (*self.open, *held) if _is_due(x)]

    def helper(self, function: Any) -> Any:
        return self.helpers.get(function, function)

    def shared(self, x: Any) -> Any:
        """Takes a value that is read again. Its whole gradient must pass through it, for hooks to see."""
        return self.settle(x) if torch.is_grad_enabled() else x

    def like(self, x: Any) -> Any:
        """Gives a tensor with the shape, the dtype and the device that `x` has or will have."""
        return x.due.like() if _is_due(x) else self.settle(x)

    def settle(self, x: Any) -> Any:
        if type(x) is tuple and _has_deferred(x):
            return tuple([self.settle(entry) for entry in x])
        if not isinstance(x, Deferred):
            return x
        if x.value is None and x.due.form is None:
            x.become(x.due.in_torch() if x.stock is None else x.stock(*[self.settle(y) for y in x.inputs]))
        elif x.value is None:
            others = [y for y in self.open if y is not x and _is_due(y) and x.due.is_beside(y.due)]
            both = [x, *others[:1]]
            for each, value in zip(both, kernel.compute([y.due for y in both], self.threads), strict=True):
                each.become(value)
        return x.value

    def call(self, unused: Sequence[str], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(function, nn.Module):
            self.finish(unused)
        elif not effects.is_plain_linear(function):
            self._protect(unused)
        return function(*args, **kwargs)

    def call_method(self, unused: Sequence[str], owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if effects.is_reading_method(owner, name):
            return getattr(owner, name)(*args, **kwargs)
        return self.call(unused, getattr(owner, name), *args, **kwargs)

    def lend(self, unused: Sequence[str], x: Any, attribute: str | None) -> Any:
        """Passes on a value that will now meet an operator, be unpacked, or have an attribute read."""
        if not effects.has_own_code(x, attribute):
            return x
        self.finish(unused)
        return self.settle(x)

    def _protect(self, unused: Sequence[str]) -> None:
        """Comes before an unknown module, and keeps each norm for its rotation."""
        for x in self._still_needed(unused):
            if not _is_due(x):
                continue
            if x.due.form is not None or self._has_relatives(x):
                self.settle(x)
            else:
                x.keep_copies()
        self.tables = []

    def finish(self, unused: Sequence[str] = ()) -> None:
        """Comes before code that may write, or change how torch computes.

        Args:
            unused: Names the variables that will not be read again.
        """
        for x in self._still_needed(unused):
            self.settle(x)
        self.open, self.tables = [], []

    def _still_needed(self, unused: Sequence[str]) -> list[Deferred]:
        self.variables = {name: x for name, x in self.variables.items() if name not in unused}
        return self._waiting()

    def _defer(self, due: Due, stock: Any, inputs: Sequence[Any]) -> Deferred:
        result = Deferred(due, stock, inputs)
        self.open = [x for x in self.open if not any(x is y for y in inputs)] + [result]
        return result

    def norm(self, module: Any, x: Any) -> Any:
        if type(module) is nn.Identity and not norms.is_hooked(module):
            return x
        like = self.like(x)
        found = norms.read(module, like) if kernel.takes(like) else None
        if found is None or found[1] not in DTYPES:
            return self.call((), module, self.settle(x))
        due = x.due.normalised(*found) if _is_due(x) else None
        x = self.settle(x) if due is None else x
        return self._defer(due or Due([Part(x, found[0])], found[1]), module, [x])

    def rotate(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, functools.partial) and not function.args:
            function, kwargs = function.func, {**function.keywords, **kwargs}
        values, keywords = (*args, *kwargs.values()), tuple(kwargs)
        call = Call(function, tuple([self.like(x) for x in values]), keywords)
        form = form_of(call) if kernel.takes(call.values[0]) else None
        if form is not None:
            count = len(form.dtypes)
            call = Call(function, (*call.values[:count], *self.settle(values[count:])), keywords)
            operands = [self._unrotated(x, form) for x in values[:count]]
            if all(x is not None for x in operands) and (table := self._table(call, form)) is not None:
                results = [
                    self._defer(due.rotated(table, dtype), None, [x])
                    for x, due, dtype in zip(values, operands, form.dtypes, strict=False)
                ]
                return results[0] if count == 1 else tuple(results)
        values = self.settle(values)
        self.finish()
        return Call(function, values, keywords).run()

    def _unrotated(self, x: Any, form: Form) -> Any:
        """Gives an operand's parts, with their norms still to come if the kernel can apply them."""
        if _is_due(x) and x.due.form is None and x.due.fits(form):
            return x.due
        x = self.settle(x)
        return Due([Part(x)], x.dtype) if kernel.takes(x) else None

    def _table(self, call: Call, form: Form) -> tables.Table | None:
        for earlier, known in self.tables:
            if tables.serves(known, earlier, call, form):
                return known
        if (table := tables.table_of(call, form, self.user)) is not None:
            self.tables.append((call, table))
        return table

    def method(self, x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Follows one of VIEWS or CASTS."""

        def stock(value: Any) -> Any:
            # The kernel's result may not have the strides on which a view of the stock one relied.
            reshapes = name == "view" and args and not isinstance(args[0], torch.dtype)
            return getattr(value, "reshape" if reshapes and type(value) is Tensor else name)(*args, **kwargs)

        due = None
        if _is_due(x) and name in CASTS and all(key in ("dtype", "device") for key in kwargs):
            empty = x.due.parts[0].x.new_empty(0, dtype=x.due.dtype)
            result = stock(empty)
            if result.device == empty.device:
                if result.dtype == empty.dtype:
                    return x
                due = x.due.cast(result.dtype)
        elif _is_due(x) and name in VIEWS and args and not kwargs:
            due = x.due.viewed(name, args)
        if due is not None:
            return self._defer(due, stock, [x])
        if not effects.is_reading_method(x := self.settle(x), name):
            self.finish()
        return stock(x)

    def item(self, x: Any, index: Any) -> Any:
        if _is_due(x) and (span := x.due.span(index)) is not None:
            return self._defer(x.due.cut(*span), lambda value: value[index], [x])
        return self.lend((), x if type(x) is tuple else self.settle(x), None)[index]

    def assign(self, value: Any, x: Any, index: Any) -> None:
        """Follows `q[:, text:] = rotate(q[:, text:])`, which leaves the text with its norm alone."""
        span = x.due.span(index) if _is_due(x) and _is_due(value) and value.due.form is not None else None
        if span is not None and x.due.cut(*span).shape == value.due.shape and not self._has_relatives(x):
            axis, start, stop = span
            runs = [x.due.cut(axis, 0, start), value.due, x.due.cut(axis, stop, x.due.shape[axis])]
            if (due := joined([run for run in runs if run.parts], axis)) is not None:
                x.due = due
                self.open = [y for y in self.open if y is not x and y is not value] + [x]
                return
        self.finish()
        self.settle(x)[index] = self.settle(value)

    def _has_relatives(self, x: Deferred) -> bool:
        """Says whether another unrotated value comes from the same norm, and so may share its memory."""
        others = [z for y in self._waiting() if y is not x and y.due.form is None for z in y.lineage()]
        return any(y.value is not None or any(y is z for z in others) for y in x.lineage())

    def cat(self, function: Any, values: Sequence[Any], dim: Any = 0) -> Any:
        def stock(*settled: Any) -> Any:
            return function(settled, dim)

        likes = [self.like(x) for x in values]
        if function is torch.cat and any(_is_due(x) for x in values) and all(map(kernel.takes, likes)):
            runs = [
                x.due if _is_due(x) else Due([Part(like)], like.dtype)
                for x, like in zip(values, likes, strict=True)
            ]
            if (due := joined(runs, dim - likes[0].ndim if dim >= 0 else dim)) is not None:
                return self._defer(due, stock, values)
        values = self.settle(tuple(values))
        if function is not torch.cat:
            self.finish()
        return stock(*values)


def _has_deferred(x: object) -> bool:
    return any(_has_deferred(entry) for entry in x) if type(x) is tuple else isinstance(x, Deferred)


def _is_due(x: object) -> bool:
    return isinstance(x, Deferred) and x.value is None
