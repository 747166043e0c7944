import json

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import ropekit
from configs import YARN
from formulas import assert_rotated
from ropekit import PagedCache, RmsNorm, Rope
from ropekit.cli import main
from ropekit.torch import as_tensor

ROPE = Rope(16, pairing="split_half", rotary_dim=12, scaling=YARN)
OTHER = Rope(16, pairing="split_half", rotary_dim=12, theta=77.0)
OPS = torch.ops.ropekit


def same_bits(a, b):
    return a.dtype == b.dtype and torch.equal(*(x.cpu().contiguous().view(torch.uint8) for x in (a, b)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_are_rotated_where_they_are(dtype, device):
    before = torch.randn(5, 4, 16, dtype=dtype)
    qkv, ids = before.to(device, copy=True), torch.tensor([0, -3, 257, 131071, 2**31 - 1])
    q2, k2 = ROPE.apply(qkv[:, :2], qkv[:, 2:3], ids.to(device))
    ROPE.apply_(qkv[:, :2], qkv[:, 2:3], ids.to(device))
    assert q2.device == k2.device == qkv.device
    assert same_bits(qkv, torch.cat([q2.cpu(), k2.cpu(), before[:, 3:]], 1))
    wide, _ = ROPE.apply(before[:, :3].float(), None, ids)
    assert_rotated(ROPE, wide.numpy(), before[:, :3].float().numpy(), ids.numpy())
    assert same_bits(qkv[:, :3], wide.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_an_fp8_cache_is_written_and_shifted(dtype, device):
    k, v = torch.randn(2, 3, 2, 16, device=device)
    scale = torch.tensor(0.5, device=device)
    cache = PagedCache(*torch.zeros(2, 1, 3, 2, 16, device=device).to(dtype), scale, scale)
    ROPE.apply_and_cache_(None, k, v, 7, cache=cache, slots=torch.arange(3, device=device))
    assert same_bits(cache.k_cache[0], (k / scale).to(dtype))
    assert same_bits(cache.v_cache[0], (v / scale).to(dtype))
    expected = cache.k_cache.float()
    ROPE.shift_(expected, -5)
    ROPE.shift_(cache, -5)
    assert same_bits(cache.k_cache, expected.to(dtype))


def test_every_option_means_for_tensors_what_it_means_for_numpy():
    def work(convert):
        q, k, v, table, weight, rows = (
            convert(np.random.default_rng(0).standard_normal(shape, np.float32))
            for shape in [(4, 2, 16), (4, 1, 16), (4, 1, 8), (9, 12), (16,), (1, 4, 1, 24)]
        )
        ragged = {
            "cu_seqlens": convert(np.array([0, 1, 4])),
            "offsets": convert(np.array([5, 2])),
            "table": table,
        }
        norms = {"q_norm": RmsNorm(weight, 0.1, True, False), "k_norm": RmsNorm(weight, 0.2, False, True)}
        cache, slots = PagedCache(rows[..., :16], rows[..., 16:]), convert(np.array([2, 0, -1]))
        ROPE.write_table_(table, 70)
        ROPE.apply_(q, k, 1, inverse=True, threads=2, backend="portable", **ragged)
        ROPE.apply_(q, k, 1, **ragged, **norms)
        ROPE.apply_and_cache_(q, k, v, 1, cache=cache, slots=slots, **ragged, **norms)
        ROPE.shift_(cache, convert(np.array([4, 5, 6])), slots)
        return *ROPE.apply(q, k, 1, inverse=True, **ragged), ROPE.permute(q, "interleaved"), rows

    for tensor, array in zip(work(torch.from_numpy), work(np.asarray), strict=True):
        assert same_bits(tensor, torch.from_numpy(array))


def test_attention_mass_answers_on_its_inputs_device(device):
    q, k = torch.randn(4, 30, 16).transpose(0, 1), torch.randn(30, 2, 16)
    got = ROPE.attention_mass(q.to(device), k.to(device), torch.tensor([0, 3]), [29, 7], sinks=1)
    truth = ROPE.attention_mass(q.detach().numpy(), k.numpy(), [0, 3], [29, 7], sinks=1, backend="reference")
    assert {got.mass.device.type, got.sink.device.type} == {device}
    assert (got.mass.cpu() - torch.from_numpy(truth.mass)).abs().max() <= 1e-5
    assert (got.sink.cpu() - torch.from_numpy(truth.sink)).abs().max() <= 1e-5


def test_the_position_kernel_answers_on_its_inputs_device(device):
    q, k = torch.randn(4, 16), torch.randn(9, 2, 16)
    scores, buckets = (
        ROPE.scores(9, 8, q.to(device), k.to(device)),
        ROPE.buckets(9, 8, 3, q.to(device), k.to(device)),
    )
    ones = ROPE.buckets(9, 8, 3, device=device)
    assert {x.device.type for x in (scores, buckets.rms, buckets.count, ones.mean)} == {device}
    truth = torch.from_numpy(ROPE.scores(9, 8, q.detach().numpy(), k.numpy(), backend="reference"))
    bound = 1e-6 * ROPE.attention_factor**2 / 4 * q.norm(dim=-1).max() * k.norm(dim=-1).max()
    assert (scores.cpu() - truth).abs().max() <= bound
    assert (buckets.mean.cpu() - truth.flip(1).view(4, 3, 3).mean(2)).abs().max() <= 2 * bound
    assert ones.count.tolist() == [3, 3, 3]
    rope = Rope(128, pairing="split_half")
    assert rope.first_negative(4096, device=device) == rope.first_negative(4096)


def op_samples(device):
    def random(*shape, **options):
        return torch.randn(shape, device=device, **options)

    rope, ids = as_tensor(ROPE), torch.arange(3, device=device)
    q, k, fault = random(3, 2, 16), random(3, 1, 16), torch.zeros(1, dtype=torch.int32, device=device)
    caches = {"k_cache": random(1, 4, 1, 16), "v_cache": random(1, 4, 1, 8), "slots": ids}
    leaves = random(3, 2, 16, requires_grad=True), random(3, 1, 16, requires_grad=True)
    rest = (ids, 0, None, None, None, False, 0, "", False)
    return {
        "rotate_": (OPS.rotate_.default, (rope, q, k, ids, 0), {}),
        "rotate_ with a norm": (
            OPS.rotate_.default,
            (rope, q, None),
            {"start": 4, "q_eps": 1e-6, "fault": fault},
        ),
        "rotate_and_cache_": (OPS.rotate_and_cache_.default, (rope, q, k, random(3, 1, 8)), caches),
        "shift_": (OPS.shift_.default, (rope, k, ids), {}),
        "convert_": (OPS.convert_.default, (rope, k, OTHER._text, ids), {}),
        "write_table_": (OPS.write_table_.default, (rope, random(3, 12)), {}),
        "rotate": (OPS.rotate.default, (rope, *leaves, *rest, False), {}),
        "rotate without k": (OPS.rotate.default, (rope, leaves[0], None, *rest, True), {}),
        "permute": (OPS.permute.default, (rope, leaves[0], True, -1, 0, "", False), {}),
    }


@pytest.mark.parametrize("name", op_samples("cpu"))
def test_each_op_passes_opcheck(name, device):
    assert set(torch.library.opcheck(*op_samples(device)[name]).values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_registered_ops(mode):
    def record(self, func, types, args=(), kwargs=None):
        seen.append(func)
        return func(*args, **kwargs or {})

    hook = "__torch_dispatch__" if mode is TorchDispatchMode else "__torch_function__"
    seen, q = [], torch.ones(1, 16)
    with type("Recorder", (mode,), {hook: record})():
        ROPE.apply_(q)
        ROPE.shift_(q, 1)
        ROPE.apply(q)
    ours = [func for func in seen if "ropekit" in str(func)]
    assert ours == [OPS.rotate_.default, OPS.shift_.default, OPS.rotate.default]


@torch.no_grad()
def test_the_dispatcher_and_the_path_round_it_agree(device):
    qkv = torch.randn(3, 2, 2, 16, device=device)
    norm = RmsNorm(torch.nn.Parameter(torch.randn(16, device=device)))
    slots = torch.tensor([1, 0], device=device)

    def step():
        mine, cache = qkv.clone(), torch.zeros(2, 1, 2, 2, 16, device=device)
        ROPE.apply_and_cache_(*mine, 9, cache=PagedCache(*cache), slots=slots, q_norm=norm, k_norm=norm)
        assert mine._version > 0
        assert cache._version > 0
        return torch.cat([mine, cache[:, 0]])

    with torch.autograd.profiler.profile() as profile:
        dispatched = step()
    assert "ropekit::rotate_and_cache_" in [event.name for event in profile.function_events]
    assert same_bits(step(), dispatched)


@pytest.mark.parametrize(
    "pre_dispatch",
    [False, True],
)
def test_a_tracer_records_an_in_place_rotation(pre_dispatch):
    def rotated(x):
        x = x.clone()
        ROPE.apply_(x, None, 3)
        return x

    x = torch.randn(2, 16)
    assert torch.equal(make_fx(rotated, pre_dispatch=pre_dispatch)(torch.zeros(2, 16))(x), rotated(x))


def test_the_profiler_sees_an_in_place_rotation():
    with torch.autograd.profiler.profile() as profile:
        ROPE.apply_(torch.ones(1, 16))
    assert "ropekit::rotate_" in [event.name for event in profile.function_events]


def test_vmap_is_refused_for_an_in_place_call():
    with pytest.raises(RuntimeError, match="ropekit::rotate_"):
        torch.vmap(lambda x: ROPE.apply_(x) or x)(torch.ones(2, 1, 16))


def test_meta_tensors_pass_through():
    q = torch.empty(2, 3, 16, device="meta")
    ROPE.apply_(q)
    assert ROPE.apply(q)[0].shape == q.shape


def test_gradients_match_finite_differences_to_second_order():
    q, k = (torch.randn(2, heads, 16, dtype=torch.float64, requires_grad=True) for heads in (2, 1))

    def rotate(q, k):
        q, k = ROPE.apply(q, k, torch.tensor([3, 900]), backend="reference")
        return q, ROPE.permute(k, "interleaved")

    assert torch.autograd.gradcheck(rotate, (q, k))
    assert torch.autograd.gradgradcheck(rotate, (q, k), fast_mode=True)


def test_the_gradient_of_a_sum_is_the_inverse_rotation_of_ones(device):
    q, k = torch.randn(3, 2, 16, device=device), torch.randn(3, 1, 16, device=device, requires_grad=True)
    ROPE.apply(q, k, 5)[1].sum().backward()
    assert_rotated(ROPE, k.grad.cpu().numpy(), np.ones((3, 1, 16)), [-5, -6, -7])


def test_a_rope_built_in_inference_mode_on_the_meta_device_can_still_train():
    with torch.inference_mode(), torch.device("meta"):
        rope = Rope(2, pairing="split_half")
    q = torch.ones(1, 2, requires_grad=True)
    rope.apply(q)[0].sum().backward()
    assert q.grad.tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: ROPE.apply_(x[0]),
        lambda x: ROPE.apply_(None, x[0], inverse=True),
        lambda x: ROPE.shift_(x, 1),
        lambda x: ROPE.write_table_(x[0, :, 0, :12]),
        lambda x: ROPE.apply_and_cache_(
            None, torch.ones(1, 16), None, cache=PagedCache(x, None), slots=torch.arange(1)
        ),
    ],
)
def test_autograd_notices_a_write_to_a_tensor_that_it_saved(write):
    x = torch.ones(1, 2, 1, 16)
    loss = (torch.ones(16, requires_grad=True) * x).sum()
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_in_place_call_refuses_to_lose_a_gradient():
    k = torch.ones(1, 16, requires_grad=True)
    with pytest.raises(ValueError, match="k requires a gradient"):
        ROPE.apply_(torch.ones(1, 16), k, 1)
    assert (k == 1).all()
    with torch.no_grad():
        ROPE.apply_(None, k, 1)
    assert_rotated(ROPE, k.detach().numpy(), np.ones((1, 1, 16)), [1])


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, r"^k\b.*stride", {"k": torch.ones(2, 32)[:, ::2]}),
        (ValueError, r"^k\b", {"k": torch.ones(16).expand(2, 16)}),
        (ValueError, "k cannot be shared", {"k": torch.ones(2, 16).to_sparse()}),
        (ValueError, "k is on meta, but q is on cpu", {"k": torch.ones(2, 16, device="meta")}),
        (ValueError, "k is on meta, but q is on cpu", {"k": torch.ones(2, 16, device="meta"), "threads": 1}),
        (ValueError, "stream is given", {"stream": 0}),
        (TypeError, r"^k\b.*f64", {"k": torch.ones(2, 16, dtype=torch.float64)}),
        (TypeError, "positions has dtype torch.bool", {"positions": torch.ones(2, dtype=torch.bool)}),
        (TypeError, "k is of type ndarray", {"k": np.ones((2, 16), np.float32)}),
        (TypeError, "offsets is of type list", {"offsets": [1]}),
    ],
)
def test_a_bad_tensor_is_named_and_nothing_is_written(error, message, arguments):
    q = torch.ones(2, 16)
    with pytest.raises(error, match=message):
        ROPE.apply_(q, **{"positions": 1} | arguments)
    assert (q == 1).all()


def test_a_table_that_wants_a_gradient_is_refused():
    with pytest.raises(ValueError, match="table requires a gradient"):
        ROPE.apply(torch.ones(1, 16), table=torch.ones(1, 12, requires_grad=True))


def test_numpy_and_torch_may_lend_each_other_positions():
    q, array = torch.ones(2, 16), np.ones((2, 16), np.float32)
    ROPE.apply_(q, None, np.array([4, 9]))
    ROPE.apply_(array, None, torch.tensor([4, 9]))
    assert_rotated(ROPE, array, np.ones((2, 1, 16)), [4, 9])
    assert same_bits(q, torch.from_numpy(array))


def test_ops_tell_many_ropes_apart():
    ropes, x = [Rope(4, pairing="split_half", theta=10 + i) for i in range(40)], torch.ones(1, 4)
    for rope in ropes + ropes[::-1]:
        assert_rotated(rope, rope.apply(x, None, 5)[0].numpy(), np.ones((1, 1, 4)), [5])


def test_verify_checks_every_back_end_in_every_dtype(device, capsys):
    assert main(["verify", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    backend = "cuda" if device == "cuda" else ropekit.backends()[1]
    assert {x["dtype"] for x in report["checks"] if x["backend"] == backend} == {
        "float32",
        "float16",
        "bfloat16",
    }
    assert report["unchecked"] == []


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_forward_mode_tangent_is_refused_and_not_dropped():
    x = torch.ones(2, 16)
    with pytest.raises(ValueError, match="q has a forward-mode tangent"):
        torch.func.jvp(lambda q: ROPE.apply(q, None, 1)[0], (x,), (x,))
    with torch.autograd.forward_ad.dual_level():
        ROPE.apply_(x, None, 1)
        dual = torch.autograd.forward_ad.make_dual(x.clone(), x)
        with pytest.raises(ValueError, match="k has a forward-mode tangent"):
            ROPE.apply_(x, dual, 1)


def test_a_numpy_array_that_torch_cannot_share_is_named():
    with pytest.raises(ValueError, match="positions cannot be shared with torch"):
        ROPE.apply_(torch.ones(2, 16), None, np.arange(2)[::-1])
