import pytest
import torch

from formulas import assert_rotated
from ropekit import Rope
from ropekit.vllm import rotary_embedding


def table_of(rope, rows):
    angles = torch.outer(torch.arange(rows).double(), torch.from_numpy(rope.inv_freq))
    return torch.cat([angles.cos(), angles.sin()], 1).float()


@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("tokens", [(6,), (2, 3)])
@pytest.mark.parametrize("heads", [(-1,), (-1, 16)])
def test_each_of_vllms_layouts_is_rotated_by_the_callers_table(is_neox, tokens, heads, device):
    rope = Rope(16, pairing="split_half" if is_neox else "interleaved", theta=77, rotary_dim=8)
    before, positions = torch.randn(*tokens, 5, 16), torch.randint(50, tokens)
    qkv = before.to(device, copy=True)
    query, key = (x.view(*tokens, *heads) for x in (qkv[..., :3, :], qkv[..., 3:4, :]))
    rotary_embedding(positions.to(device), query, key, 16, table_of(rope, 50).to(device), is_neox)
    assert_rotated(rope, qkv[..., :4, :].cpu().numpy(), before[..., :4, :].numpy(), positions.numpy())
    assert torch.equal(qkv[..., 4, :].cpu(), before[..., 4, :])


def test_the_op_passes_opcheck_without_a_key(device):
    query, table = (torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in [(3, 32), (4, 16)])
    arguments = (torch.arange(3, device=device), query, None, 16, table, True)
    assert set(torch.library.opcheck(torch.ops.ropekit.rotary_embedding.default, arguments).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("table", {"positions": torch.tensor([[0, 4]])}),
        ("query has 32 channels", {"head_size": 24}),
        ("cos_sin_cache has 1 axes", {"cos_sin_cache": torch.zeros(16)}),
    ],
)
def test_a_bad_call_writes_nothing(message, arguments):
    good = {"positions": torch.tensor([[0, 1]]), "head_size": 16, "cos_sin_cache": torch.zeros(4, 16)}
    query = torch.ones(1, 2, 32)
    with pytest.raises(ValueError, match=message):
        rotary_embedding(query=query, key=None, is_neox=True, **good | arguments)
    assert (query == 1).all()
