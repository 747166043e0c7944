"""Registers the ops under `torch.ops.ropekit`. Their schemas and kernels all derive from the tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ropekit import _core
from ropekit._operations import OPERATIONS, Parameter
from ropekit._rope_base import give_ropes_tensors
from ropekit._torch import backward, capturable, compiler_internals, internals, outputs, writes
from ropekit._torch.gradients import register_permute, register_rotate
from ropekit._torch.schema import Schema

_library = torch.library.Library("ropekit", "DEF")


def define_in_place(schema: Schema, run: Callable[[tuple[Any, ...]], object]) -> None:
    """Registers an op whose kernel passes its arguments, as a tuple, to `run`.

    Autograd cannot see what `run` writes. So the op refuses any tensor that needs a gradient, even one that
    it only reads, and raises the version of each tensor that it writes.
    """
    tensors = [(index, name) for index, name in enumerate(schema.defaults) if name in schema.tensors]
    written = [index for index, name in tensors if name in schema.written]

    def tensors_to_write(values: tuple[Any, ...]) -> list[Tensor]:
        for index, name in tensors if torch.is_grad_enabled() else ():
            if index < len(values) and values[index] is not None and values[index].requires_grad:
                raise ValueError(
                    f"{name} requires a gradient, which an in-place call does not record; "
                    "use Rope.apply to train, or else torch.no_grad()"
                )
        return [values[index] for index in written if index < len(values) and values[index] is not None]

    def kernel(*values: Any) -> None:
        changed = tensors_to_write(values)
        run(values)
        internals.increment_version(changed)

    def fake(*values: Any) -> None:
        compiler_internals.trace_write(tensors_to_write(values))
        _check_devices(schema.by_name(values))

    _define(schema, kernel, fake)
    on_bases = writes.schema_on_bases(schema)
    _define(on_bases, writes.kernel_on_bases(schema, run), lambda *values: None)
    compiler_internals.when_functionalized(
        _library, schema.op, partial(writes.write_through_bases, schema, on_bases)
    )


def _define_with_results(schema: Schema, run: Callable[[tuple[Any, ...]], object]) -> None:
    """Registers an op that writes none of its arguments, and returns new tensors."""
    names, defaults = list(schema.defaults), tuple(schema.defaults.values())
    input_indices = [names.index(row.like) for row in schema.results]
    report_index = names.index("report_faults") if schema.reports_faults else None
    # The binding takes the results and the fault word among the arguments, in the order of its table.
    names += [*(row.name for row in schema.results), "fault"]
    in_table_order = itemgetter(*(names.index(row.name) for row in schema.rows))

    def allocate(values: Sequence[Any]) -> tuple[list[Tensor | None], Tensor | tuple[Tensor, ...]]:
        """Gives the outputs for the binding, which end with the fault word, and what the op returns."""
        results = [None if values[i] is None else torch.empty_like(values[i]) for i in input_indices]
        for like in results:
            if like is not None:
                break
        else:
            raise ValueError(f"{' and '.join(row.like for row in schema.results)} are both absent")
        # An op cannot return None, so an empty tensor stands in for the result of an absent input.
        returned = [like.new_empty(0) if x is None else x for x in results]
        fault = None
        if report_index is not None:
            if values[report_index]:
                fault = like.new_zeros(1, dtype=torch.int32)
            returned.append(like.new_empty(0, dtype=torch.int32) if fault is None else fault)
        return [*results, fault], returned[0] if len(returned) == 1 else tuple(returned)

    def kernel(*values: Any) -> Tensor | tuple[Tensor, ...]:
        values += defaults[len(values) :]
        results, returned = allocate(values)
        run(in_table_order((*values, *results)))
        return returned

    def fake(*values: Any) -> Tensor | tuple[Tensor, ...]:
        _check_devices(schema.by_name(values))
        return allocate(values + defaults[len(values) :])[1]

    _define(schema, kernel, fake)


def _define_backward(overload: str) -> Schema:
    """Registers the fused backward pass, which alone has scratch, and results of another dtype."""
    schema = _schema_from_table("rotate_backward", overload)
    run: Callable[[tuple[Any, ...]], object] = backward.run
    if overload == "capturable":
        run = capturable.with_named_rope(run)

    def fake(*values: Any) -> tuple[Tensor, ...]:
        arguments = schema.defaults | schema.by_name(values)
        _check_devices(arguments)
        return backward.returned(backward.allocate(arguments))

    _define(schema, lambda *values: run(values), fake)
    torch.library.register_autograd(schema.op, backward.refuse_second_derivative, lib=_library)
    return schema


def _define(schema: Schema, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    if "rope" in schema.tensors:
        # A captured launch holds the Rope that it was captured with, but Inductor would replay its CUDA graph
        # for any Rope of the same size.
        tags.append(torch.Tag.cudagraph_unsafe)
    _library.define(str(schema), tags=tags)
    # The binding names a tensor whose device or layout it cannot take, so every back end gets this kernel.
    _library.impl(schema.full_name, kernel, "CompositeExplicitAutograd")

    def trace(*values: Any) -> Any:
        _key_compile_cache()
        return fake(*values)

    torch.library.register_fake(f"ropekit::{schema.full_name}", trace, lib=_library)
    if not schema.results:
        _library.impl(schema.full_name, torch.library.fallthrough_kernel, "Autograd")


def _key_compile_cache() -> None:
    """torch's caches on disk know an op by its name alone, but hold graphs that our own code has traced.

    This runs whenever an op is traced, which is before torch makes a key. So it holds in any thread, and
    after the user has set a tag of their own.
    """
    import torch.compiler.config as config

    if (tag := f"[ropekit {_core.version}]") not in config.cache_key_tag:
        config.cache_key_tag += tag


def _check_devices(arguments: Mapping[str, object]) -> None:
    """A single meta tensor sends a call to the fake kernel, which would leave the real tensors unwritten."""
    tensors = [
        (name, x)
        for name, x in arguments.items()
        if isinstance(x, Tensor) and (name != "rope" or not x.is_cpu)
    ]
    for name, x in tensors[1:]:
        if x.device != tensors[0][1].device:
            raise ValueError(f"{name} is on {x.device}, but {tensors[0][0]} is on {tensors[0][1].device}")


def _schema_from_table(name: str, overload: str) -> Schema:
    rope_rows = capturable.ROPE_ROWS if overload == "capturable" else (Parameter("rope", "Tensor"),)
    return Schema(name, (*rope_rows, *OPERATIONS[name].rows), overload)


def _define_from_table(name: str, overload: str) -> Schema:
    schema = _schema_from_table(name, overload)
    run: Callable[[tuple[Any, ...]], object] = OPERATIONS[name].native.call_in_order
    if overload == "capturable":
        run = capturable.with_named_rope(run)
    define = _define_with_results if schema.results else define_in_place
    define(schema, run)
    return schema


def _tensor_of(data: bytes) -> Tensor:
    with torch.inference_mode(False):  # A later call may need to save this tensor for its backward pass.
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)


give_ropes_tensors(_tensor_of)
compiler_internals.remember_bases()

_define(writes.CLAIM, writes.claim, lambda *values: None)

# A copy that torch.compile keeps. It would drop a plain `clone`, and save the original for the backward pass.
SNAPSHOT = Schema("snapshot", (Parameter("x", "Tensor"), Parameter("copy", "Tensor", "result", like="x")))
_define(SNAPSHOT, torch.clone, torch.empty_like)

# It does nothing but raise. In compiled code, that happens while the graph is traced.
_define(outputs.CHECK_APART, outputs.check_apart, outputs.check_apart)

_NAMES = ("rotate_", "rotate_into_", "rotate_and_cache_", "shift_", "write_table_", "rotate", "permute")
# Eager calls use the first overloads, which take the Rope as a tensor, and traced calls use the second.
SCHEMAS = {name: _define_from_table(name, "default") for name in _NAMES}
CAPTURABLE_SCHEMAS = {name: _define_from_table(name, "capturable") for name in _NAMES}
for _schemas in (SCHEMAS, CAPTURABLE_SCHEMAS):
    register_rotate(_library, _schemas["rotate"], _define_backward(_schemas["rotate"].overload))
    register_permute(_library, _schemas["permute"])
