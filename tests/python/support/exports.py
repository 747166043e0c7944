"""Each exports a module without ropekit's ops, and gives a function that runs the result."""

import io

import onnxruntime
import torch

from ropekit.torch import decompose

EXPORTERS_WARNINGS = (
    "ignore::FutureWarning",
    "ignore::DeprecationWarning",
    "ignore::torch.jit.TracerWarning",
)


def with_torch(module, inputs, shapes=None):
    program = decompose(torch.export.export(module, inputs, dynamic_shapes=shapes))
    assert not [node for node in program.graph.nodes if str(node.target).startswith("ropekit")]
    return program.module()


def session_of(model):
    session = onnxruntime.InferenceSession(model)

    def run(*inputs):
        feed = {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(x) for x in session.run(None, feed)]

    return run


def with_onnx(module, inputs, shapes=None):
    model = torch.onnx.export(module.eval(), inputs, dynamic_shapes=shapes, verbose=False).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    return session_of(model.SerializeToString())


def with_older_onnx(module, inputs):
    torch.onnx.export(module.eval(), inputs, stored := io.BytesIO(), dynamo=False)
    return session_of(stored.getvalue())
