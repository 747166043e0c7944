"""Exports that hold only standard operators, run by torch and by ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from configs import YARN
from exports import EXPORTERS_WARNINGS, session_of, with_older_onnx, with_onnx, with_torch
from formulas import assert_rotated
from ropekit import LayerNorm, PagedCache, RmsNorm, Rope
from ropekit.torch import RotaryEmbedding, as_tensor, decompose

pytestmark = pytest.mark.filterwarnings(*EXPORTERS_WARNINGS)

SPLIT = Rope(16, pairing="split_half", rotary_dim=12, rotary_offset=2, scaling=YARN)
FAST = Rope(16, pairing="interleaved", inv_freq=[1, -1, 3.1, 1000.3, 0, 1e-3, 1e-7, 0.7])
AXIAL = Rope.axial([4, 6, 6], pairing="interleaved")
FAR = torch.tensor([0, -3, 131071, 2**24 + 1, 2**31 - 1, 1 - 2**31])


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


both_ways = pytest.mark.parametrize("export", [with_torch, with_onnx])


@pytest.mark.parametrize("export", [with_torch, with_onnx, with_older_onnx])
def test_every_form_of_position_keeps_the_bound(export):
    x, starts = torch.randn(2, 6, 3, 16), torch.tensor([2**31 - 9, -5])
    grid, fractions = torch.randint(2**31, (3, 2, 6)), FAR.double() * 0.77
    cuts, count = torch.tensor([0, 2, 2, 6], dtype=torch.int32), torch.arange(6)

    def rotations(x, ids, grid, fractions, starts, cuts):
        return [
            SPLIT.apply(x, None, ids)[0],
            FAST.apply(None, x[0].flatten(1), ids.int())[1].view(6, 3, 16),
            FAST.apply(x, None, ids[None], inverse=True)[0],
            FAST.apply(x, None, fractions)[0],
            SPLIT.apply(x.half(), None, 2**30)[0],
            SPLIT.apply(x, None, 2, offsets=starts)[0],
            SPLIT.apply(x[0], None, 1, cu_seqlens=cuts, offsets=ids[1:4])[0],
            AXIAL.apply(x, None, grid)[0],
            AXIAL.apply(x[0], None, grid[:, 0].float() / 3)[0],
            AXIAL.apply(x, None, ids)[0],
        ]

    truths = [
        (SPLIT, x, FAR),
        (FAST, x[0], FAR),
        (FAST, x, -FAR),
        (FAST, x, fractions),
        (SPLIT, x.half(), 2**30 + count),
        (SPLIT, x, 2 + starts[:, None] + count),
        (SPLIT, x[0], torch.cat([FAR[1] + count[:2], FAR[3] + count[:4]]) + 1),
        (AXIAL, x, grid),
        (AXIAL, x[0], grid[:, 0].float() / 3),
        (AXIAL, x, FAR.expand(3, 6)),
    ]
    inputs = (x, FAR, grid, fractions, starts, cuts)
    for got, (rope, before, ids) in zip(export(Call(rotations), inputs)(*inputs), truths, strict=True):
        assert_rotated(rope, got.numpy(), before.numpy(), ids.numpy())


@both_ways
def test_norms_tables_and_writes_match_the_oracle(export):
    def calls(x, weight, table, ids):
        gain, per_head = weight[:16], table.view(9, 3, 16)
        norms = [
            RmsNorm(gain, 1e-2),
            RmsNorm(gain, one_plus_weight=True, after_rotation=True),
            RmsNorm(weight, across_heads=True),
            LayerNorm(gain, weight[16:32]),
        ]
        results = [SPLIT.apply(x + 1000, None, 2**30, q_norm=LayerNorm(None, None))[0]]
        results += [SPLIT.apply(None, x, 2**30, k_norm=norm)[1] for norm in norms]
        results += SPLIT.apply(x, x[:, :, :1], 2, table=table[:, :12])
        results.append(FAST.apply(x, None, ids[0, 0], table=(per_head[..., ::2], per_head[..., 1::2]))[0])
        results.append(AXIAL.apply(x, None, ids, table=table[:, :16])[0])
        results += [SPLIT.permute(x, to) for to in ("interleaved", "split_half")]
        packed, joint = x.clone(), x.new_zeros(2, 7, 3, 16)
        SPLIT.apply_(packed[:, :, 1:2], packed[:, :, 2:], 77)
        SPLIT.apply(x, None, 5, out=(joint[:, 2:], None))
        return [*results, packed, joint]

    inputs = (torch.randn(2, 5, 3, 16), torch.randn(48), torch.randn(9, 48), torch.randint(9, (3, 2, 5)))
    # Adding 1000 in float32 is then exact.
    inputs[0].mul_(256).round_().div_(256)
    truths = calls(inputs[0].double(), *inputs[1:])
    for got, want in zip(export(Call(calls), inputs)(*inputs), truths, strict=True):
        assert ((got - want).abs() <= 4e-6 * want.abs().amax(-1, keepdim=True)).all()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.rotary, self.norm = RotaryEmbedding(SPLIT, layout="bhsd"), nn.RMSNorm(16)

    def forward(self, q, past):
        return self.rotary(q, 2 * q, past.shape[0], k_norm=self.norm)


@both_ways
def test_sizes_and_the_start_stay_dynamic(export):
    any_size = torch.export.Dim.DYNAMIC
    shapes = ({0: any_size, 2: any_size}, {0: any_size})
    run = export(Block(), (torch.randn(2, 3, 4, 16), torch.zeros(5)), shapes)
    q = torch.randn(3, 3, 7, 16)
    got = run(q, torch.zeros(1000))[0]
    assert_rotated(
        SPLIT, got.detach().transpose(1, 2).numpy(), q.transpose(1, 2).numpy(), 1000 + np.arange(7)
    )


def test_a_stored_program_goes_to_onnx(tmp_path):
    inputs = (torch.randn(2, 3, 4, 16), torch.zeros(5))
    torch.export.save(torch.export.export(Block(), inputs), tmp_path / "block.pt2")
    onnx = torch.onnx.export(torch.export.load(tmp_path / "block.pt2"), verbose=False)
    got = session_of(onnx.model_proto.SerializeToString())(*inputs)[0]
    assert_rotated(SPLIT, got.transpose(1, 2).numpy(), inputs[0].transpose(1, 2).numpy(), 5 + np.arange(4))


def test_a_decomposed_program_loads_without_ropekit(tmp_path):
    torch.export.save(
        decompose(torch.export.export(Block(), (torch.ones(1, 1, 1, 16), torch.zeros(5)))), tmp_path / "a.pt2"
    )
    script = (
        "import sys, torch; sys.modules['ropekit'] = None; "
        "q, _ = torch.export.load('a.pt2').module()(torch.ones(1, 1, 1, 16), torch.zeros(5)); "
        "print(*q.flatten().tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert_rotated(SPLIT, np.array(printed.split(), np.float32), np.ones((1, 1, 16)), [5])


def test_a_decomposed_program_still_writes_its_input():
    before = torch.randn(3, 4, 16)
    packed = before.clone()
    with_torch(Call(lambda x: SPLIT.apply_(x[:, :2], x[:, 2:], 2**30)), (before.clone(),))(packed)
    assert_rotated(SPLIT, packed.numpy(), before.numpy(), 2**30 + np.arange(3))


def test_an_fp8_output_is_scaled_and_saturates():
    def quantise(x, scale):
        out = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        return SPLIT.apply(x, None, 3, out=(out, None), out_scale=(scale, None))[0].float()

    inputs = (torch.randn(4, 2, 16), torch.tensor([0.5, 1e-3]))
    assert torch.equal(with_torch(Call(quantise), inputs)(*inputs), quantise(*inputs))


def test_a_position_that_ropekit_refuses_gives_nan():
    scaling = {"rope_type": "dynamic", "factor": 2.0, "original_max_position_embeddings": 8}
    short = Rope(16, pairing="split_half", scaling=scaling)

    def rotations(x, ids):
        table = torch.ones(8, 16)
        return short.apply(x, None, ids.abs())[0], FAST.apply(x, None, ids, table=table)[0]

    x = torch.ones(3, 16)
    for got in with_torch(Call(rotations), (x, torch.arange(3)))(x, torch.tensor([7, 8, -8])):
        assert got.isnan().all(1).tolist() == [False, True, True]


def store(x):
    cache = PagedCache(torch.zeros(1, 2, 1, 16), None)
    SPLIT.apply_and_cache_(None, x.clone(), None, cache=cache, slots=torch.arange(2))
    return cache.k_cache


@pytest.mark.parametrize(
    ("error", "message", "function"),
    [
        (NotImplementedError, "rotate_and_cache_ has no form in standard operators", store),
        (NotImplementedError, "shift_ has no form", lambda x: SPLIT.shift_(x, 1)),
        (NotImplementedError, "cannot write fault", lambda x: SPLIT.apply(x, fault=x.new_zeros(1).int())[0]),
        (
            NotImplementedError,
            "takes its Rope as a tensor",
            lambda x: torch.ops.ropekit.rotate_(as_tensor(SPLIT), x, None),
        ),
        (ValueError, "but the input has 2 tokens", lambda x: SPLIT.apply(x, None, torch.arange(1))[0]),
    ],
)
def test_a_call_without_a_standard_form_is_refused(error, message, function):
    program = torch.export.export(Call(function), (torch.ones(2, 16),))
    with pytest.raises(error, match=message):
        decompose(program)


def test_onnx_refuses_a_write_to_a_cache():
    with pytest.raises(
        torch.onnx.OnnxExporterError, match="rotate_and_cache_ has no form in standard operators"
    ):
        torch.onnx.export(Call(store).eval(), (torch.ones(2, 16),), verbose=False)


def test_the_older_exporter_refuses_any_write():
    with pytest.raises(NotImplementedError, match="could lose what ropekit::rotate_ writes"):
        with_older_onnx(Call(lambda x: SPLIT.apply_(x[1:]) or x), (torch.ones(2, 16),))


def test_a_write_that_has_been_lowered_is_refused():
    program = torch.export.export(Call(SPLIT.apply_), (torch.ones(2, 16),)).run_decompositions({})
    with pytest.raises(NotImplementedError, match="start from the program as it was exported"):
        decompose(program)
