import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from ropekit import PagedCache, RmsNorm, Rope
from ropekit.vllm import rotary_embedding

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
