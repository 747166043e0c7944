"""A call that cannot record a gradient refuses any tensor that needs one, and writes nothing."""

import pytest
import torch

from ropekit import LayerNorm, PagedCache, RmsNorm, Rope
from ropekit.vllm import rotary_embedding

ROPE = Rope(8, pairing="split_half")
IDS = torch.arange(2)


def store(q, k, v, rows, **options):
    ROPE.apply_and_cache_(q, k, v, 1, cache=PagedCache(*rows), slots=IDS, **options)


# Each takes `learnt`, which marks one tensor that the call only reads.
CALLS = {
    "q_weight": lambda learnt, q, k, v, rows: ROPE.apply_(q, k, q_norm=RmsNorm(learnt(torch.ones(8)))),
    "k_bias": lambda learnt, q, k, v, rows: ROPE.apply_(q, k, k_norm=LayerNorm(None, learnt(torch.ones(8)))),
    "positions": lambda learnt, q, k, v, rows: ROPE.apply_(q, k, learnt(IDS.float())),
    "table": lambda learnt, q, k, v, rows: ROPE.apply_(q, k, table=learnt(torch.ones(2, 8))),
    "v": lambda learnt, q, k, v, rows: store(q, k, learnt(v), rows),
    "q_in": lambda learnt, q, k, v, rows: store(learnt(q.clone()), k, v, rows, q_out=q),
    "cos_sin_cache": lambda learnt, q, k, v, rows: rotary_embedding(
        IDS, q, k, 8, learnt(torch.ones(2, 8)), True
    ),
}


@pytest.mark.parametrize(
    ("name", "compiled"), [*((name, False) for name in CALLS), ("q_weight", True), ("v", True)]
)
def test_an_in_place_call_refuses_to_drop_the_gradient_of_what_it_reads(name, compiled):
    data = [*(torch.randn(2, 1, 8) for _ in range(3)), torch.zeros(2, 1, 2, 1, 8)]
    want, before, gain = (
        [x.clone() for x in data],
        [x.clone() for x in data],
        torch.ones((), requires_grad=True),
    )
    call = torch.compile(CALLS[name], backend="aot_eager") if compiled else CALLS[name]
    with pytest.raises((ValueError, RuntimeError), match=f"{name} requires a gradient"):
        call(lambda x: gain * x, *data)
    assert all(map(torch.equal, data, before))
    CALLS[name](lambda x: x, *want)
    with torch.no_grad():
        CALLS[name](torch.nn.Parameter, *data)
    assert all(map(torch.equal, data, want))


def test_learnt_frequencies_are_refused_until_they_are_detached():
    inv_freq = torch.nn.Parameter(torch.rand(4))
    with pytest.raises(ValueError, match=r"inv_freq requires a gradient.*detach"):
        Rope(8, pairing="split_half", inv_freq=inv_freq)
    assert Rope(8, pairing="split_half", inv_freq=inv_freq.detach()).inv_freq.tolist() == inv_freq.tolist()


@pytest.mark.parametrize(
    "measure",
    [
        lambda q, k: ROPE.scores(2, 1, q[0], k),
        lambda q, k: ROPE.buckets(2, 1, 1, q[0], k).mean,
        lambda q, k: ROPE.attention_mass(q, k, [0]).mass,
    ],
)
def test_scores_refuse_to_drop_a_gradient(measure):
    q, k = torch.randn(2, 1, 8), torch.randn(2, 1, 8, requires_grad=True)
    with pytest.raises(ValueError, match="k requires a gradient"):
        measure(q, k)
    want = measure(q, k.detach())
    with torch.no_grad():
        assert torch.equal(measure(q, k), want)
