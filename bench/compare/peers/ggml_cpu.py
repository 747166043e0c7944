"""ggml's in-place rotation: one graph for Q and K, planned ahead of time."""

import ctypes
import weakref

import ggml
import torch

from ..workload import THETA, Prepared, Workload


def rotate(work: Workload) -> Prepared:
    case = work.case
    context = ggml.ggml_init(ggml.ggml_init_params(mem_size=1 << 20, mem_buffer=None, no_alloc=True))
    positions = work.positions.int()
    ids = ggml.ggml_new_tensor_1d(context, ggml.GGML_TYPE_I32, case.tokens)
    ids.contents.data = positions.data_ptr()
    dtype = ggml.GGML_TYPE_F32 if case.dtype == "f32" else ggml.GGML_TYPE_F16
    mode = ggml.GGML_ROPE_TYPE_NEOX if case.pairing == "split_half" else ggml.GGML_ROPE_TYPE_NORMAL
    unscaled = (1.0, 0.0, 1.0, 0.0, 0.0)  # freq_scale, ext_factor, attn_factor, beta_fast, beta_slow
    graph = ggml.ggml_new_graph(context)
    for x in work.inputs:
        tensor = ggml.ggml_new_tensor_3d(context, dtype, *reversed(x.shape))
        tensor.contents.data = x.data_ptr()
        node = ggml.ggml_rope_ext_inplace(
            context, tensor, ids, None, case.head_dim, mode, 0, THETA, *unscaled
        )
        ggml.ggml_build_forward_expand(graph, node)
    plan = ggml.ggml_graph_plan(graph, 1, None)
    scratch = torch.empty(plan.work_size, dtype=torch.uint8)
    plan.work_data = ctypes.cast(scratch.data_ptr(), ctypes.POINTER(ctypes.c_uint8))

    def call(_keep_alive: object = (positions, scratch)) -> None:  # ggml holds addresses alone.
        ggml.ggml_graph_compute(graph, ctypes.byref(plan))

    weakref.finalize(call, ggml.ggml_free, context)
    return Prepared(call, work.inputs)
