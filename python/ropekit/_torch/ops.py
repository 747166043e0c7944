"""Registers the ops under `torch.ops.ropekit`. Their schemas and kernels all derive from the tables."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ropekit import _core
from ropekit._operations import OPERATIONS, Arguments, Parameter
from ropekit._rope_base import give_ropes_tensors
from ropekit._torch import capturable, compiler_internals, decomposing, gradients, internals, outputs, writes
from ropekit._torch.schema import Schema

_library = torch.library.Library("ropekit", "DEF")
_IN_PLACE = ("rotate_", "rotate_into_", "rotate_and_cache_", "shift_", "convert_", "write_table_")
_WITH_RESULTS = ("rotate", "rotate_backward", "permute")


def define_in_place(schema: Schema, run: Callable[[Arguments], object]) -> None:
    """Registers an op whose kernel passes its arguments, by name, to `run`.

    Autograd cannot see what `run` writes. So the op refuses any tensor that needs a gradient, even one that
    it only reads, and raises the version of each tensor that it writes.
    """

    def tensors_to_write(arguments: Arguments) -> list[Tensor]:
        for name in schema.tensors if torch.is_grad_enabled() else ():
            if (x := arguments.get(name)) is not None and x.requires_grad:
                raise ValueError(
                    f"{name} requires a gradient, which an in-place call does not record; "
                    "use Rope.apply to train, or else torch.no_grad()"
                )
        return [x for name in schema.written if (x := arguments.get(name)) is not None]

    def kernel(*values: Any) -> None:
        arguments = schema.by_name(values)
        changed = tensors_to_write(arguments)
        run(arguments)
        internals.increment_version(changed)

    def fake(*values: Any) -> None:
        arguments = schema.by_name(values)
        compiler_internals.trace_write(tensors_to_write(arguments))
        _check_devices(arguments)

    on_bases = writes.schema_on_bases(schema)
    _define(schema, kernel, fake, partial(writes.write_through_bases, schema, on_bases))
    _define(on_bases, writes.kernel_on_bases(schema, run), lambda *values: None)


def _define_with_results(schema: Schema) -> None:
    """Registers an op that writes none of its arguments, and returns new tensors."""
    operation, measure_scratch = OPERATIONS[schema.name], OPERATIONS.get(f"{schema.name}_size")

    def kernel(*values: Any) -> Tensor | tuple[Tensor, ...]:
        arguments = schema.by_name(values)
        rope, results = capturable.take_rope(arguments), _allocate_results(schema, arguments)
        if measure_scratch and (words := measure_scratch.native.call(rope, arguments)):
            arguments["scratch"] = results[0].new_empty(words, dtype=torch.int64)
        operation.native.call(rope, arguments)
        return results[0] if len(results) == 1 else tuple(results)

    def fake(*values: Any) -> Tensor | tuple[Tensor, ...]:
        arguments = schema.by_name(values)
        _check_devices(arguments)
        results = _allocate_results(schema, arguments)
        return results[0] if len(results) == 1 else tuple(results)

    _define(schema, kernel, fake)


def _allocate_results(schema: Schema, arguments: Arguments) -> list[Tensor]:
    """Adds the outputs to `arguments`, and lists what the op returns."""
    like = next((x for name in ("q", "k", "x") if (x := arguments.get(name)) is not None), None)
    if like is None:
        raise ValueError("q and k are both absent")
    for row in schema.results:
        if (x := arguments.get(row.like)) is None:
            continue
        if row.like not in gradients.NORM_PARAMETERS:
            arguments[row.name] = torch.empty_like(x)
        elif arguments.get("parameter_grads"):  # These are sums, so they are in float32 at least.
            arguments[row.name] = x.new_empty(x.shape, dtype=torch.promote_types(like.dtype, torch.float32))
    # An op cannot return None, so an empty tensor stands in for a result that is absent.
    results = [arguments[row.name] if row.name in arguments else like.new_empty(0) for row in schema.results]
    if schema.reports_faults:
        if arguments["report_faults"]:
            arguments["fault"] = like.new_zeros(1, dtype=torch.int32)
        results.append(arguments["fault"] if "fault" in arguments else like.new_empty(0, dtype=torch.int32))
    return results


def _define(
    schema: Schema,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    functional: Callable[[Sequence[Any]], Any] = lambda values: NotImplemented,
) -> None:
    """`functional` is what a functionalized graph holds in the op's place, if not the op itself."""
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

    def functionalize(values: Sequence[Any]) -> Any:
        if decomposing.is_under_way():
            return decomposing.decompose_op(schema.name, schema.defaults | schema.by_name(values))
        return functional(values)

    compiler_internals.when_functionalized(_library, schema.op, functionalize)


def _key_compile_cache() -> None:
    """torch's caches on disk know an op by its name alone, but hold graphs that our own code has traced.

    This runs whenever an op is traced, which is before torch makes a key. So it holds in any thread, and
    after the user has set a tag of their own.
    """
    import torch.compiler.config as config

    if (tag := f"[ropekit {_core.version}]") not in config.cache_key_tag:
        config.cache_key_tag += tag


def _check_devices(arguments: Arguments) -> None:
    """A single meta tensor sends a call to the fake kernel, which would leave the real tensors unwritten."""
    tensors = [
        (name, x)
        for name, x in arguments.items()
        if isinstance(x, Tensor) and (name != "rope" or not x.is_cpu)
    ]
    for name, x in tensors[1:]:
        if x.device != tensors[0][1].device:
            raise ValueError(f"{name} is on {x.device}, but {tensors[0][0]} is on {tensors[0][1].device}")


def _define_overload(overload: str, *rope_rows: Parameter) -> dict[str, Schema]:
    """Registers one overload of each operation that rotates. `rope_rows` are how it takes its Rope."""

    def run(name: str, arguments: Arguments) -> None:
        OPERATIONS[name].native.call(capturable.take_rope(arguments), arguments)

    schemas = {
        name: Schema(name, (*rope_rows, *OPERATIONS[name].rows), overload)
        for name in _IN_PLACE + _WITH_RESULTS
    }
    for name in _IN_PLACE:
        define_in_place(schemas[name], partial(run, name))
    for name in _WITH_RESULTS:
        _define_with_results(schemas[name])
    gradients.register_rotate(_library, schemas["rotate"], schemas["rotate_backward"])
    gradients.register_permute(_library, schemas["permute"])
    return schemas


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

# Eager calls use the first overloads, which take the Rope as a tensor, and traced calls use the second.
SCHEMAS = _define_overload("default", Parameter("rope", "Tensor"))
CAPTURABLE_SCHEMAS = _define_overload("capturable", *capturable.ROPE_ROWS)
