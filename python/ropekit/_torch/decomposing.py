"""Replaces the ops by standard operators, in an export to ONNX and in `ropekit.torch.decompose`.

Both functionalize a program, and each op is replaced at that step. torch's own table of decompositions would
also change how every other trace sees the ops.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from ropekit import _core
from ropekit._operations import OPERATIONS, Arguments
from ropekit._rope_base import RopeBase
from ropekit._torch import capturable, compiler_internals, formula
from ropekit._torch.schema import Schema

_requested = ContextVar("decomposing", default=False)


def decompose_program(program: ExportedProgram) -> ExportedProgram:
    token = _requested.set(True)
    try:
        program = program.run_decompositions({})
    finally:
        _requested.reset(token)
    # A write that has already been functionalized is the first argument of one of torch's own operators.
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if node.args and getattr(node.args[0], "namespace", None) == "ropekit":
                raise NotImplementedError(
                    f"run_decompositions has already lowered {node.args[0]}; "
                    "start from the program as it was exported"
                )
    return program


def is_under_way() -> bool:
    return _requested.get() or torch.onnx.is_in_onnx_export()


def decompose_traced(schema: Schema, rope: RopeBase, arguments: Arguments) -> Any:
    """Serves `torch.onnx.export(dynamo=False)`, which traces real calls and functionalizes nothing."""
    if schema.written:
        raise NotImplementedError(
            f"with dynamo=False, the export could lose what ropekit::{schema.name} writes; "
            "use dynamo=True, or Rope.apply without out="
        )
    return decompose_op(schema.name, arguments | {"rope_key": 0, "rope_text": rope._text})


def decompose_op(name: str, arguments: Arguments) -> Any:
    """Does what the op of that name does, given all of its arguments."""
    if name in ("snapshot", "check_apart"):
        return arguments["x"].clone() if name == "snapshot" else None
    if name not in ("rotate", "rotate_", "rotate_into_", "permute"):
        raise NotImplementedError(
            f"ropekit::{name} has no form in standard operators; in a model that is exported, use Rope.apply "
            "and store its results with torch's own operators"
        )
    if "rope" in arguments:
        raise NotImplementedError(
            f"ropekit::{name} takes its Rope as a tensor, which has no values here; call the Rope's method"
        )
    if arguments.get("report_faults") or arguments.get("fault") is not None:
        raise NotImplementedError("standard operators cannot write fault; leave it out to export the call")
    rope = capturable.take_native_rope(arguments)
    _rehearse(name, rope, arguments)
    if name == "permute":
        return formula.permute(rope, arguments["x"], arguments["to_interleaved"], arguments["axis"])
    results = formula.rotate(rope, arguments)
    if name == "rotate":
        like = arguments[next(iter(results))]
        q, k = (results[x].to(like.dtype) if x in results else like.new_empty(0) for x in ("q", "k"))
        return q, k, like.new_empty(0, dtype=torch.int32)
    for operand, result in results.items():
        out = arguments[operand if name == "rotate_" else f"{operand}_out"]
        if out.itemsize == 1:  # FP8 saturates.
            result = result.clamp(torch.finfo(out.dtype).min, torch.finfo(out.dtype).max)
        out.copy_(result.to(out.dtype))
    return None


def _rehearse(name: str, rope: _core.Rope, arguments: Arguments) -> None:
    """Makes the call on zeros of the traced shapes, so that the library refuses whatever it would have."""
    operation = OPERATIONS[name]
    with compiler_internals.outside_the_trace():
        try:
            given = {row: _stand_in(value) for row, value in arguments.items() if value is not None}
        except LookupError:  # A size depends on the data, so there is no example of it.
            return
        for row in operation.outputs:
            if row.role == "result" and row.like in given:
                given[row.name] = torch.empty_like(given[row.like])
        if "cu_seqlens" in given:
            given["cu_seqlens"][1:] = len(given["q" if "q" in given else "k"])
        for scale in given.keys() & {"q_out_scale", "k_out_scale"}:
            given[scale].fill_(1)
        operation.native.call(
            rope, given | {"backend": "reference" if given["backend"] == "reference" else ""}
        )


def _stand_in(value: object) -> Any:
    if isinstance(value, Tensor):
        return torch.zeros([_example(size) for size in value.shape], dtype=value.dtype, device="cpu")
    return _example(value)


def _example(value: object) -> Any:
    return compiler_internals.traced_value(value) if isinstance(value, torch.SymInt) else value
