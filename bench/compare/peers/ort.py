"""ONNX Runtime's RotaryEmbedding: one graph for Q and K, with every buffer bound ahead of time."""

from collections.abc import Sequence

import onnxruntime
import torch
from onnx import helper
from torch import Tensor

from ..workload import HEADS, Prepared, Workload


def separate(work: Workload) -> Prepared:
    return _bind(work, work.spares)


def aliased(work: Workload) -> Prepared:
    """Each output is bound to its input. The operator does not promise that this works; the check tells."""
    return _bind(work, work.inputs)


def _bind(work: Workload, results: Sequence[Tensor]) -> Prepared:
    tokens = work.case.tokens
    cos, sin = (column.to(work.storage.dtype) for column in work.table())
    q, k, q_out, k_out = (x.view(1, tokens, -1) for x in (*work.inputs, *results))
    inputs = {"q": q, "k": k, "cos": cos, "sin": sin, "rows": torch.arange(tokens)[None]}
    outputs = {"q_out": q_out, "k_out": k_out}

    def declare(tensors: dict[str, Tensor]) -> list[object]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.numpy().dtype), x.shape)
            for name, x in tensors.items()
        ]

    nodes = [
        helper.make_node(
            "RotaryEmbedding",
            [name, "cos", "sin", "rows"],
            [f"{name}_out"],
            num_heads=heads,
            interleaved=int(work.case.pairing == "interleaved"),
        )
        for name, heads in zip("qk", HEADS, strict=True)
    ]
    graph = helper.make_graph(nodes, "rope", declare(inputs), declare(outputs))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, x in tensors.items():
            bind(name, "cpu", 0, x.numpy().dtype, list(x.shape), x.data_ptr())

    def call(_keep_alive: object = inputs) -> None:  # The binding holds addresses alone.
        session.run_with_iobinding(binding)

    return Prepared(call, results)
