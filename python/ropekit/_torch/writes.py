"""What an in-place op becomes when torch functionalizes a graph, as torch.compile and AOTInductor do.

Left to itself, torch hands such an op views that it has rebuilt from a base, and clones any base that it
cannot prove free to write. Both steps can lose a storage offset, and so write or read the wrong memory. So
torch is never shown a written view. The op's `on_bases` overload takes whole bases and the place of each view
in its base, and its kernel rebuilds the views itself. A written tensor takes one of three routes:

- In place, if its base starts at the start of its storage. This covers all that a graph computes.
- Staged, if it is an activation with any other base: the op writes a copy of the base, which is copied back.
  So is a view whose base cannot be found.
- Lent, if it is anything else with such a base, as a cache may be. torch clones the second of two bases that
  one op writes in the same storage, so this base is passed as if it were only read. `claim_` runs on it
  before and after, which tells torch of the write and keeps every other reader on one side of it.

Each base that is declared as written comes with its source, which is the same value passed for reading. They
are one tensor unless the base is staged or torch has cloned it, and then the kernel fills it from its source.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ropekit._operations import Arguments, Parameter
from ropekit._torch.compiler_internals import (
    base_of,
    is_base,
    offset_within,
    require_known_release,
    starts_its_storage,
    value_of,
)
from ropekit._torch.schema import Schema

# A call reads or writes these whole, so staging them adds only a constant factor. A k that moves is a cache.
_ACTIVATIONS = {"q", "k", "q_out", "k_out", "query", "key"}

# These come before the arguments that the op only reads. An offset is in bytes, from the start of its base.
_BASE_ROWS = (
    Parameter("bases", "Tensor[]", "written"),
    Parameter("sources", "Tensor[]"),  # One for each base, and then the bases that are lent.
    Parameter("views", "str"),  # For each written argument: "name,source's index,axes,dtype".
    Parameter("layouts", "SymInt[]"),  # The strides of each base, then each view's offset, sizes and strides.
)

CLAIM = Schema(
    "claim_",
    (Parameter("base", "Tensor", "written"), Parameter("source", "Tensor"), Parameter("after", "Tensor?")),
)


class _Group(NamedTuple):
    """The written arguments that are views of one base."""

    base: Tensor
    views: dict[str, Tensor]


def claim(base: Tensor, source: Tensor, after: Tensor | None) -> None:
    """The kernel of `claim_`. Naming `after` makes it run after the op that wrote that tensor."""
    if base.data_ptr() != source.data_ptr():
        base.copy_(source)


def schema_on_bases(schema: Schema) -> Schema:
    overload = "on_bases" if schema.overload == "default" else f"{schema.overload}_on_bases"
    return Schema(schema.name, (*_BASE_ROWS, *(row for row in schema.rows if row.role == "read")), overload)


def kernel_on_bases(schema: Schema, run: Callable[[Arguments], object]) -> Callable[..., None]:
    """Makes the kernel that rebuilds the written views, and passes the arguments of `schema` to `run`."""
    read_names = [name for name in schema.defaults if name not in schema.written]

    def kernel(
        bases: list[Tensor], sources: list[Tensor], views: str, layouts: list[int], *read: Any
    ) -> None:
        for base, source in zip(bases, sources, strict=False):
            claim(base, source, None)
        arguments = dict(zip(read_names, read, strict=False))
        arguments.update(_rebuild_views([*bases, *sources[len(bases) :]], views, _negated(layouts)))
        run(arguments)

    return kernel


def _rebuild_views(bases: Sequence[Tensor], views: str, layouts: list[int]) -> dict[str, Tensor]:
    at = 0
    for base in bases:
        _check_strides(base, tuple(layouts[at : at + base.dim()]))
        at += base.dim()
    rebuilt = {}
    for name, index, axes, dtype in _parse_views(views):
        base = bases[index]
        offset = (cast(int, base.storage_offset()) * base.itemsize + layouts[at]) // dtype.itemsize
        sizes, strides = layouts[at + 1 : at + 1 + axes], layouts[at + 1 + axes : at + 1 + 2 * axes]
        at += 1 + 2 * axes
        if base.dtype != dtype:
            base = base.new_empty(0, dtype=dtype).set_(base.untyped_storage())
        rebuilt[name] = base.as_strided(sizes, strides, offset)
    return rebuilt


@functools.cache
def _parse_views(views: str) -> list[tuple[str, int, int, torch.dtype]]:
    rows = (view.split(",") for view in views.split())
    return [(name, int(index), int(axes), getattr(torch, dtype)) for name, index, axes, dtype in rows]


def _check_strides(base: Tensor, traced: tuple[int, ...]) -> None:
    if base.stride() != traced and base.numel() > 0:
        for size, stride, expected in zip(base.shape, base.stride(), traced, strict=True):
            if size > 1 and stride != expected:
                raise ValueError(
                    f"a written tensor has strides {base.stride()}, but the graph was traced with {traced}"
                )


def write_through_bases(schema: Schema, on_bases: Schema, values: Sequence[Any]) -> None:
    """Does what the op of `schema` does, with the op of `on_bases`. It runs while torch functionalizes."""
    require_known_release()
    arguments: dict[str, Any] = schema.defaults | schema.by_name(values)
    groups: dict[int, _Group] = {}
    for name in schema.written:
        if (view := arguments.pop(name)) is not None:
            base = base_of(view)
            groups.setdefault(id(base), _Group(base, {})).views[name] = view
    if not groups:
        raise ValueError(f"{' and '.join(schema.written[:2])} are both absent")

    in_place, staged, lent = [], [], []
    for group in groups.values():
        if not is_base(group.base):
            staged.append(group)
        elif starts_its_storage(group.base):
            in_place.append(group)
        elif schema.name not in ("shift_", "convert_") and group.views.keys() <= _ACTIVATIONS:
            staged.append(group)
        else:
            lent.append(group)
    copies = [base.new_empty_strided(base.shape, value_of(base).stride()) for base, _ in staged]
    declared = [*(base for base, _ in in_place), *copies]
    ordered = [*in_place, *staged, *lent]
    if not declared:  # The op must declare some write, or nothing would depend on it.
        declared.append(lent[0].base.new_empty(1))
        ordered.insert(0, _Group(declared[0], {}))

    for base, _ in lent:
        CLAIM.op(base, base, None)
    on_bases.op(declared, [base for base, _ in ordered], *_describe_views(ordered), *arguments.values())
    for base, _ in lent:
        CLAIM.op(base, base, declared[0])
    for (base, _), copy in zip(staged, copies, strict=True):
        base.copy_(copy)


def _describe_views(groups: Sequence[_Group]) -> tuple[str, list[int]]:
    """Gives the arguments `views` and `layouts`."""
    described = []
    layouts = [stride for base, _ in groups for stride in value_of(base).stride()]
    for index, (base, views) in enumerate(groups):
        for name, view in views.items():
            value = value_of(view)
            described.append(f"{name},{index},{value.dim()},{str(value.dtype).removeprefix('torch.')}")
            layouts += [offset_within(base, view), *value.shape, *value.stride()]
    return " ".join(described), _negated(layouts)


def _negated(layouts: list[int]) -> list[int]:
    """Layouts travel negated, since Inductor cannot clone a base whose length equals a symbolic argument."""
    return [-value for value in layouts]
