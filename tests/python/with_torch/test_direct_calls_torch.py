"""A direct call takes tensors only when autograd and the dispatcher would have nothing to do."""

import numpy as np
import pytest
import torch

import ropekit._torch.library  # noqa: F401  # Importing it admits tensors to direct calls.
from calls import PLAIN_CALLS, ROPE, arrays, on_both_routes, run
from ropekit import RmsNorm


@pytest.mark.parametrize("call", PLAIN_CALLS)
def test_a_plain_call_is_read_by_the_binding_with_the_same_result_and_versions(call):
    for usual, short in on_both_routes(call, torch.from_numpy):
        assert torch.equal(short, usual)
        assert short._version == usual._version


@pytest.mark.parametrize("has_out", [False, True])
def test_a_weight_alone_is_enough_to_record_a_gradient(has_out):
    q, weight = torch.randn(3, 2, 16), torch.nn.Parameter(torch.ones(16))
    out = (torch.empty_like(q), torch.empty_like(q)) if has_out else None
    assert ROPE.apply(q, q.clone(), q_norm=RmsNorm(weight), out=out)[0].requires_grad


def test_parameters_go_directly_when_no_gradient_is_recorded():
    def convert(x):
        return torch.nn.Parameter(torch.from_numpy(x), requires_grad=x.shape == (16,))

    with torch.no_grad():
        assert all(torch.equal(*pair) for pair in on_both_routes("apply(q, q_norm=RmsNorm(weight))", convert))


@pytest.mark.parametrize("name", ["q", "k", "ids"])
def test_a_meta_tensor_among_real_ones_is_named(name):
    given = arrays(torch.from_numpy)
    with pytest.raises(ValueError, match=f"{name.replace('ids', 'positions')} is on meta"):
        run("apply_(q, k, ids)", given | {name: given[name].to("meta")})


@pytest.mark.parametrize("start", [0, np.int64(0)], ids=["plain", "converted"])
def test_a_conjugated_table_keeps_its_sign(start):
    q, table = torch.randn(3, 2, 16), torch.polar(torch.ones(3, ROPE.rotary_dim // 2), torch.ones(1)).conj()
    wanted, _ = ROPE.apply(q, table=(table.real, table.imag.resolve_neg()))
    ROPE.apply_(q, None, start, table=(table.real, table.imag))
    assert torch.equal(q, wanted)
