import gc
import math
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch._dynamo.testing import AotEagerAndRecordGraphs, CompileCounter
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode

from ropekit import PagedCache, RmsNorm, Rope
from ropekit._torch import compiler_internals
from ropekit.torch import as_tensor
from ropekit.vllm import paged_cache, rotary_embedding

ROPE = Rope(16, pairing="split_half")


def in_place(qkv, ids, rows):
    q, k, _ = qkv.split([32, 16, 16], -1)
    ROPE.apply_(q, k, ids)


def fused(qkv, ids, rows):
    q, k, v = qkv.view(-1, 4, 16).split([2, 1, 1], 1)
    cache = PagedCache(rows[0], rows[1])
    ROPE.apply_and_cache_(q, k, v, ids, cache=cache, slots=ids, q_norm=RmsNorm(None), threads=2)
    ROPE.shift_(cache, -2, ids)


def like_vllm(qkv, ids, rows):
    q, k, _ = qkv.split([32, 16, 16], -1)
    rotary_embedding(ids, q, k, 16, rows.view(-1, 16), True)


@pytest.mark.parametrize("step", [in_place, fused, like_vllm])
def test_inductor_writes_views_of_packed_qkv_as_eager_does(step, device):
    compiled = torch.compile(step, fullgraph=True)
    for tokens in (3, 5):  # The second size makes the graph dynamic.
        before, ids = torch.randn(tokens, 64, device=device), torch.arange(tokens, device=device) + 2
        rows = torch.randn(2, 2, 4, 1, 16, device=device)
        eager, traced = ((before.clone(), ids, rows.clone()) for _ in range(2))
        with torch.inference_mode():
            step(*eager)
            compiled(*traced)
        torch.testing.assert_close(traced, eager, rtol=0, atol=0)
        assert torch.equal(traced[0][:, 48:], before[:, 48:])
        assert not torch.equal(traced[0][:, :48], before[:, :48])


def test_a_compiled_gradient_is_the_eager_one(device):
    def loss(qkv):
        q, k = ROPE.apply(qkv[:, :2], qkv[:, 2:3], 100)
        return (q * k.flip(0)).sum()

    qkv = torch.randn(3, 4, 16, device=device, requires_grad=True)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(qkv), qkv), torch.autograd.grad(loss(qkv), qkv))


def test_neither_a_new_rope_nor_a_new_position_recompiles():
    counter = CompileCounter()
    compiled = torch.compile(
        lambda rope, q, at: rope.apply_(q, None, at), fullgraph=True, backend=counter, dynamic=True
    )
    for at in (5, 6, 70000):
        rope, q = Rope(16, pairing="split_half", theta=at), torch.ones(2, 16)
        compiled(rope, q, at)
        assert torch.equal(q, rope.apply(torch.ones(2, 16), None, at)[0])
    assert counter.frame_count == 1


def test_an_exported_program_holds_its_rope():
    class Rotate(torch.nn.Module):
        def forward(self, q, ids):
            return ROPE.apply(q, None, ids)[0]

    inputs = torch.randn(3, 16), torch.tensor([9, 1, 4])
    assert torch.equal(torch.export.export(Rotate(), inputs).module()(*inputs), Rotate()(*inputs))


def test_a_programs_first_call_may_be_a_compiled_one():
    program = """
import ropekit
rope = ropekit.Rope(2, pairing="interleaved")
import torch
q = torch.tensor([[1.0, 0.0]])
with torch.inference_mode():
    torch.compile(lambda q: rope.apply_(q, None, 1), fullgraph=True, backend="eager")(q)
print(*(f"{x:.4f}" for x in q[0]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0.5403", "0.8415"]


def test_merged_inputs_that_move_are_compiled_again():
    def store(k, k_cache, v_cache):
        ROPE.apply_and_cache_(None, k, k * 2, 5, cache=PagedCache(k_cache, v_cache), slots=torch.arange(3))

    def run(function):
        pool, other = (torch.zeros(2, 3, 2, 4, 1, 16) for _ in range(2))  # [layers, blocks, K or V, ...]
        function(k.clone(), pool[0, :, 0], pool[0, :, 1])
        function(k * 3, pool[1, :, 0], pool[1, :, 1])
        function(k * 5, pool[0, :, 0], other[0, :, 1])
        return torch.stack([pool, other])

    k = torch.randn(3, 1, 16)
    assert torch.equal(run(torch.compile(store, fullgraph=True, backend="aot_eager")), run(store))


def test_the_disk_cache_tells_merged_inputs_apart():
    def rotate(q, k):
        ROPE.apply_(q, k, 5)

    compiled = torch.compile(rotate, fullgraph=True)
    with (
        torch._inductor.config.patch(fx_graph_cache=True),
        torch._functorch.config.patch(enable_autograd_cache=True),
    ):
        for row, q_head, k_head in ((0, 0, 4), (3, 0, 4), (0, 4, 2)):
            got = torch.randn(9, 8, 16)
            want = got.clone()
            for function, qkv in ((compiled, got[row : row + 3]), (rotate, want[row : row + 3])):
                function(qkv[:, q_head : q_head + 4], qkv[:, k_head : k_head + 2])
            assert torch.equal(got, want)


@pytest.mark.parametrize(
    ("cut_outside", "kind", "inference"),
    [(False, "auto", False), (True, "auto", False), (False, "fp8", False), (False, "fp8", True)],
)
def test_inductor_never_copies_a_cache(cut_outside, kind, inference):
    """The layer's caches start partway through their storage, and are read before and after the write."""

    def step(k, v, caches, slots):
        cache = paged_cache(caches[0], caches[1], kind, torch.ones(1), torch.ones(1))
        before = caches[1][0].sum(0)
        ROPE.apply_and_cache_(None, k, v, slots, cache=cache, slots=slots)
        ROPE.shift_(cache, 3, slots)
        return before, caches[0][0, 1] * 2, caches[1][0, 1] * 2

    @torch.inference_mode(inference)
    def run(function, pool, layer):
        return function(k.clone(), v, tuple(pool[layer]) if cut_outside else pool[layer], torch.arange(3))

    compiled, (k, v) = torch.compile(step, fullgraph=True), torch.randn(2, 3, 1, 16)
    got, want = (
        torch.ones(3, 2, 1024, 4, 1, 16, dtype=torch.uint8 if kind == "fp8" else None) for _ in range(2)
    )
    code = "".join(run_and_get_code(run, compiled, got.clone(), 1)[1])
    allocations = re.findall(r"empty_strided_cpu\(\((.*?)\)", code)
    assert allocations
    assert all(math.prod(map(int, re.findall(r"\d+", shape))) < 1024 for shape in allocations)
    for layer in (1, 2, 0):
        torch.testing.assert_close(
            (run(compiled, got, layer), got), (run(step, want, layer), want), rtol=0, atol=0
        )


@pytest.mark.parametrize("version", ["2.10.0", "2.17.0.dev20270101", "3.0.0"])
def test_an_unknown_torch_refuses_to_trace_a_write(version, monkeypatch):
    class Write(torch.nn.Module):
        def forward(self, q):
            ROPE.apply_(q, None, 3)
            return q

    q = torch.ones(2, 16)
    program = torch.export.export(Write(), (q.clone(),))
    monkeypatch.setattr(compiler_internals, "_RELEASE", version)
    for trace in (
        lambda: torch.compile(Write(), fullgraph=True, backend="aot_eager")(q),
        program.run_decompositions,
    ):
        with pytest.raises(RuntimeError, match=f"but this is {version}; upgrade ropekit"):
            trace()
    assert (q == 1).all()
    rotated, _ = torch.compile(ROPE.apply, fullgraph=True, backend="aot_eager")(q, None, 3)
    assert torch.equal(Write()(q), rotated)


def test_inductor_rotates_what_the_graph_computed_where_it_is():
    def step(x, weight):
        q, k, v = (x @ weight).view(-1, 4, 16).split([2, 1, 1], 1)
        ROPE.apply_(q, k, 5)
        return q, k, v

    inputs = torch.randn(5, 8), torch.randn(8, 64)
    results, (code,) = run_and_get_code(torch.compile(step, fullgraph=True, dynamic=True), *inputs)
    torch.testing.assert_close(results, step(*inputs), rtol=0, atol=0)
    assert code.count("empty_strided_cpu((") == 1
    assert "cpp_fused" not in code  # So nothing is copied.


def test_the_default_overload_is_right_on_views_too():
    def rotate(qkv):
        torch.ops.ropekit.rotate_(as_tensor(ROPE), qkv[:, :32], qkv[:, 32:48], None, 5)

    got = torch.randn(8, 64)
    want = got.clone()
    torch.compile(rotate, fullgraph=True, backend="aot_eager")(got[3:])
    rotate(want[3:])
    assert torch.equal(got, want)


def test_compiled_graphs_hold_only_what_a_cuda_graph_can_capture():
    def step(q, k, cache, ids):
        ROPE.write_table_(k[:, 0])
        ROPE.apply_(k, None, ids)
        ROPE.apply_and_cache_(None, k, None, ids, cache=PagedCache(cache, None), slots=ids)
        ROPE.shift_(cache, 1)
        return ROPE.permute(ROPE.apply(q, None, ids)[0], "interleaved")

    backend = AotEagerAndRecordGraphs()
    q, k, cache = torch.randn(3, 1, 16, requires_grad=True), torch.randn(3, 1, 16), torch.ones(2, 1, 4, 1, 16)
    torch.compile(step, fullgraph=True, backend=backend)(q, k, cache[1], torch.arange(3)).sum().backward()
    nodes = [node for graph in backend.fw_graphs + backend.bw_graphs for node in graph.graph.nodes]
    ops = {op for node in nodes for op in (node.target, *node.args[:1]) if str(op).startswith("ropekit.")}
    assert len(ops) == 7
    assert not any(torch.Tag.cudagraph_unsafe in op.tags for op in ops)
    assert all(node.meta["val"].dtype != torch.uint8 for node in nodes if node.op == "placeholder")


def test_a_backward_pass_outlives_its_rope():
    rope, x = Rope(16, pairing="split_half", theta=321), torch.randn(2, 16, requires_grad=True)
    want = rope.apply(torch.ones(2, 16), None, 7, inverse=True)[0]
    y = torch.compile(lambda rope, x: rope.apply(x, None, 7)[0], fullgraph=True, backend="aot_eager")(rope, x)
    del rope
    gc.collect()
    y.sum().backward()
    assert torch.equal(x.grad, want)


def test_compiled_code_reads_every_property():
    names = [name for name, value in vars(Rope).items() if isinstance(value, property)]
    rope = Rope(6, pairing="interleaved", pair_axis=[0, 1, 2])

    def read(x):
        return x + 1, [getattr(rope, name) for name in names], rope == ROPE

    _, values, equal = torch.compile(read, fullgraph=True, backend="eager")(torch.ones(1))
    np.testing.assert_equal(values, [getattr(rope, name) for name in names])
    assert equal is False


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_numpy_positions_may_change_before_the_backward_pass(backend):
    def rotate(x, positions):
        return ROPE.apply(x, None, positions)[0]

    x, positions = torch.randn(4, 16, requires_grad=True), np.arange(4)
    y = (torch.compile(rotate, fullgraph=True, backend=backend) if backend else rotate)(x, positions)
    positions += 4
    y.sum().backward()
    assert torch.equal(x.grad, ROPE.apply(torch.ones(4, 16), None, 0, inverse=True)[0])


def test_fake_tensors_pass_through_every_call():
    with FakeTensorMode():
        for rope in (ROPE, Rope(16, pairing="interleaved")):
            q, cache = torch.empty(4, 2, 16), PagedCache(torch.empty(1, 4, 2, 16), None)
            rope.apply_(q, None, 3)
            rope.apply_and_cache_(None, q, None, cache=cache, slots=torch.arange(4))
            rope.shift_(cache, 1)
            rope.write_table_(q[:, 0])
            assert rope.permute(rope.apply(q, None, np.arange(4))[0], "interleaved").shape == q.shape
    assert rope.apply(torch.ones(1, 16))[0].tolist() == [[1] * 16]


class Decode(torch.nn.Module):
    """Its start is the length of `past`, which is symbolic in an exported program."""

    def forward(self, qkv, caches, slots, past):
        q, k, v = qkv.view(-1, 4, 16).split([2, 1, 1], 1)
        cache = PagedCache(caches[0], caches[1])
        ROPE.apply_and_cache_(q, k, v, past.shape[0], cache=cache, slots=slots)
        ROPE.shift_(cache, -past.shape[0], slots)
        return ROPE.apply(q, None, past.shape[0] + 1)[0]


def decode_inputs(tokens, past):
    return (
        torch.randn(tokens + 1, 64)[1:],
        torch.zeros(2, 2, 4, 1, 16),
        torch.arange(tokens),
        torch.zeros(past),
    )


def test_an_exported_program_runs_in_another_process(tmp_path):
    tokens, past = torch.export.Dim("tokens", min=2, max=8), torch.export.Dim("past")
    shapes = ({0: tokens}, None, {0: tokens}, {0: past})
    for strict in (False, True):
        program = torch.export.export(Decode(), decode_inputs(3, 4), dynamic_shapes=shapes, strict=strict)
        torch.export.save(program, tmp_path / f"{strict}.pt2")
        torch.export.save(program.run_decompositions(), tmp_path / f"{strict}-functional.pt2")
    inputs = decode_inputs(5, 9)
    torch.save(inputs, tmp_path / "inputs.pt")
    torch.save((Decode()(*inputs), inputs), tmp_path / "outputs.pt")
    script = """
import pathlib, torch, ropekit.torch
for file in pathlib.Path().glob("*.pt2"):
    inputs = torch.load("inputs.pt")
    result = torch.export.load(file).module()(*inputs)
    torch.testing.assert_close((result, inputs), torch.load("outputs.pt"), rtol=0, atol=0)
    print(file)
"""
    assert len(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()) == 4


def test_a_start_may_depend_on_data():
    def rotate(q, start):
        return ROPE.apply(q, None, start.item())[0]

    q, compiled = torch.randn(2, 16), torch.compile(rotate, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for start in torch.tensor([3, -(2**31)]):
            assert torch.equal(compiled(q, start), rotate(q, start))


@pytest.mark.parametrize("dynamic", [False, True])
def test_ambiguous_ids_are_refused_in_compiled_code_too(dynamic):
    rope, q = Rope(6, pairing="interleaved", pair_axis=[0, 1, 2]), torch.randn(3, 4, 1, 6)
    compiled = torch.compile(rope.apply_, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    with pytest.raises(ValueError, match=r"could be \[batch, seq\] or \[axes, seq\]"):
        compiled(q, None, torch.ones(3, 4, dtype=torch.int64))
