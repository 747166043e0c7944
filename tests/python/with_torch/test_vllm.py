"""What ropekit offers vLLM without importing it. tests/vllm uses vLLM itself."""

import importlib.metadata
import sys

import pytest
import torch

from formulas import assert_rotated
from ropekit import Rope
from ropekit.vllm import paged_cache, rotary_embedding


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
        ("rotary_offset", {"rope_dim_offset": 2}),
        ("cos_sin_cache has 1 axes", {"cos_sin_cache": torch.zeros(16)}),
    ],
)
def test_a_bad_call_writes_nothing(message, arguments):
    good = {"positions": torch.tensor([[0, 1]]), "head_size": 16, "cos_sin_cache": torch.zeros(4, 16)}
    query = torch.ones(1, 2, 32)
    with pytest.raises(ValueError, match=message):
        rotary_embedding(query=query, key=None, is_neox=True, **good | arguments)
    assert (query == 1).all()


@pytest.mark.parametrize("inverse", [False, True])
def test_a_trailing_slice_turns_either_way(inverse, device):
    rope = Rope(16, pairing="interleaved", rotary_offset=10)
    before, positions = torch.randn(4, 2, 16), torch.randint(50, (4,))
    query, table = before.to(device, copy=True), table_of(rope, 50).to(device)
    rotary_embedding(positions.to(device), query, None, 16, table, False, rope_dim_offset=10, inverse=inverse)
    assert_rotated(rope, query.cpu().numpy(), before.numpy(), (-positions if inverse else positions).numpy())


@pytest.mark.parametrize(("kind", "dtype"), [("fp8", torch.float8_e4m3fn), ("fp8_e5m2", torch.float8_e5m2)])
def test_an_fp8_cache_may_be_stored_as_bytes(kind, dtype, device):
    rope, (k, v) = Rope(16, pairing="split_half"), torch.randn(2, 3, 2, 16, device=device)
    stored, scale = (
        torch.zeros(1, 2, 4, 32, dtype=torch.uint8, device=device),
        torch.tensor(0.5, device=device),
    )
    cache = paged_cache(*stored.transpose(1, 2).split(16, -1), kind, scale, scale)
    rope.apply_and_cache_(None, k, v, 7, cache=cache, slots=torch.arange(3, device=device))
    rows = (torch.cat([k, v], -1) / scale).to(dtype).view(torch.uint8)
    assert torch.equal(stored[0, :, :3].transpose(0, 1), rows)


@pytest.mark.parametrize(
    ("error", "dtype", "kind"),
    [(TypeError, torch.uint8, "auto"), (TypeError, torch.float16, "fp8"), (ValueError, torch.uint8, "nvfp4")],
)
def test_a_cache_that_is_not_of_the_named_kind_is_refused(error, dtype, kind):
    with pytest.raises(error, match="kv_cache_dtype is"):
        paged_cache(torch.zeros(1, 1, 1, 16, dtype=dtype), None, kind)


@pytest.mark.parametrize(
    ("engine", "group", "error"),
    [("vllm", "vllm.general_plugins", ValueError), ("sglang", "sglang.srt.plugins", SystemExit)],
)
def test_an_entry_point_does_nothing_unless_asked(engine, group, error, monkeypatch):
    (entry,) = importlib.metadata.entry_points(group=group, name="ropekit")
    variable = f"ROPEKIT_{engine.upper()}"
    monkeypatch.delenv(variable, raising=False)
    entry.load()()
    assert engine not in sys.modules
    monkeypatch.setenv(variable, "1")
    with pytest.raises(error, match=f"{variable} is '1', but must be 'exact' or 'table'"):
        entry.load()()
