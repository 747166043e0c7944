"""What the author of a model meets: RotaryEmbedding, torch's own norms, and float64."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from configs import YARN
from formulas import assert_rotated, rotated
from ropekit import PagedCache, Rope
from ropekit.torch import RotaryEmbedding

ROPE = Rope(8, pairing="split_half", scaling=YARN)
NORMS = {
    "rms": lambda: nn.RMSNorm(8),
    "rms with eps": lambda: nn.RMSNorm(8, eps=1e-2),
    "rms without a weight": lambda: nn.RMSNorm(8, elementwise_affine=False),
    "rms of flat heads": lambda: nn.RMSNorm(24),
    "rms of all heads": lambda: nn.RMSNorm((3, 8)),
    "rms of all heads without a weight": lambda: nn.RMSNorm(24, elementwise_affine=False),
    "layer": lambda: nn.LayerNorm(8),
    "layer without a bias": lambda: nn.LayerNorm(8, bias=False),
    "layer without a weight": lambda: nn.LayerNorm(8, elementwise_affine=False),
}


def random_norm(kind):
    norm = NORMS[kind]()
    for weight in norm.parameters():
        nn.init.normal_(weight)
    return norm


def unfused(norm, x):
    """`x` ends in `[heads, head_dim]`."""
    return norm(x.flatten(-2) if norm.normalized_shape == (24,) else x).view_as(x)


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
def test_the_layout_decides_which_axis_counts_positions(layout, device):
    q, k = torch.randn(2, 2, 3, 3, 8, device=device)
    for got, x in zip(RotaryEmbedding(ROPE, layout=layout)(q, k, 2**30), (q, k), strict=True):
        assert got.is_contiguous()
        got, x = (each.transpose(1, 2) if layout == "bhsd" else each for each in (got, x))
        assert_rotated(ROPE, got.cpu().numpy(), x.cpu().numpy(), 2**30 + np.arange(3))


def test_the_module_takes_any_strides_and_no_k():
    q = torch.randn(2, 3, 8, 5).mT
    got, k = RotaryEmbedding(ROPE, layout="bshd")(q, positions=torch.tensor([7, 0, 90]))
    assert k is None
    assert_rotated(ROPE, got.numpy(), q.numpy(), [7, 0, 90])


def test_the_module_has_no_state_to_round_or_to_load():
    module, q = RotaryEmbedding(ROPE, layout="bhsd"), torch.randn(1, 2, 3, 8)
    with torch.device("meta"):
        empty = RotaryEmbedding(ROPE, layout="bhsd").to_empty(device="cpu")
    assert not module.state_dict()
    assert "layout='bhsd'" in repr(module)
    for other in (copy.deepcopy(module).bfloat16(), pickle.loads(pickle.dumps(module)), empty):
        assert torch.equal(other(q, None, 10**6)[0], module(q, None, 10**6)[0])


def test_the_module_refuses_what_it_would_have_to_guess():
    with pytest.raises(TypeError, match="layout"):
        RotaryEmbedding(ROPE)
    with pytest.raises(ValueError, match="must be 'bhsd' or 'bshd'"):
        RotaryEmbedding(ROPE, layout="sbhd")
    with pytest.raises(TypeError, match="must be a Rope"):
        RotaryEmbedding(8, layout="bhsd")
    with pytest.raises(ValueError, match=r"k has shape \[2, 3, 8\], but must be \[batch, heads, seq"):
        RotaryEmbedding(ROPE, layout="bhsd")(torch.ones(1, 2, 3, 8), torch.ones(2, 3, 8))


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("shape", [(2, 5, 3, 8), (5, 3, 8), (5, 24)])
def test_a_torch_norm_gives_its_own_result_and_gradients(kind, shape):
    # The values are small enough for torch's default eps to matter.
    norm, x, upstream = random_norm(kind), (1e-3 * torch.randn(shape)).requires_grad_(), torch.randn(shape)
    wide, wide_x = copy.deepcopy(norm).double(), x.detach().double().requires_grad_()
    wide.eps = norm.eps or torch.finfo(torch.float32).eps
    got = ROPE.apply(None, x, 9, k_norm=norm)[1]
    want = ROPE.apply(unfused(wide, wide_x.view(-1, 3, 8)).view(shape), None, 9)[0]
    got_grads = torch.autograd.grad(got, (x, *norm.parameters()), upstream)
    want_grads = torch.autograd.grad(want, (wide_x, *wide.parameters()), upstream.double())
    for a, b in zip((got, *got_grads), (want, *want_grads), strict=True):
        assert (a - b).abs().max() <= 4e-6 * b.abs().max()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_the_default_eps_is_that_of_torch(dtype):
    norm, x = nn.RMSNorm(8, dtype=dtype), 1e-4 * torch.randn(1, 3, 8, dtype=dtype)
    torch.testing.assert_close(Rope(8, pairing="split_half").apply(x, q_norm=norm)[0], norm(x))


@torch.no_grad()
def test_every_call_with_a_norm_takes_that_of_torch():
    q, k, v = torch.randn(3, 2, 3, 8)
    norms = {"q_norm": random_norm("layer"), "k_norm": random_norm("rms")}
    want = ROPE.apply(q, k, 4, **norms)
    cache, q_out = PagedCache(*torch.zeros(2, 1, 2, 3, 8)), torch.empty_like(q)
    ROPE.apply_and_cache_(q, k.clone(), v, 4, cache=cache, slots=torch.arange(2), q_out=q_out, **norms)
    into = ROPE.apply(q, k, 4, out=tuple(torch.empty(2, 2, 3, 8)), **norms)
    ROPE.apply_(q, k, 4, **norms)
    for got in ((q_out, cache.k_cache[0]), into, (q, k)):
        assert all(map(torch.equal, got, want))


@torch.no_grad()
@pytest.mark.parametrize("kind", [nn.RMSNorm, nn.LayerNorm])
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(("heads", "flat"), [(1, True), (2, True), (2, False)])
def test_torch_norms_fit_a_latent_and_a_key_that_is_only_its_rotary_slice(kind, affine, heads, flat):
    rope = Rope(24, pairing="interleaved", rotary_offset=16)
    k, v = torch.randn(3, heads, 8), torch.randn(3, heads, 12)
    k_norm, v_norm = (kind(width, elementwise_affine=affine) for width in (8, 12))
    cache = PagedCache(torch.zeros(1, 3, heads, 8), torch.zeros(1, 3, heads, 12))
    inputs = (k.flatten(1), v.flatten(1)) if flat else (k, v)
    rope.apply_and_cache_(
        None, *inputs, 5, cache=cache, slots=torch.arange(3), k_norm=k_norm, v_norm=v_norm, write_k=False
    )
    torch.testing.assert_close(cache.k_cache[0], rope.rotary_only().apply(k_norm(k), None, 5)[0])
    torch.testing.assert_close(cache.v_cache[0], v_norm(v))


class OnePlusWeight(nn.RMSNorm):
    def forward(self, x):
        return nn.functional.rms_norm(x, self.normalized_shape, 1 + self.weight)


def hooked(width):
    norm = nn.RMSNorm(width)
    norm.register_forward_hook(lambda module, inputs, output: 2 * output)
    return norm


@pytest.mark.parametrize("norm", [OnePlusWeight(8), hooked(8), hooked(24)])
def test_a_norm_that_does_more_is_called_by_the_module_and_refused_by_a_method(norm):
    q = torch.randn(2, 5, 3, 8)
    with pytest.raises(ValueError, match="q_norm has hooks or a forward of its own"):
        ROPE.apply(q, q_norm=norm)
    got, _ = RotaryEmbedding(ROPE, layout="bhsd")(q.transpose(1, 2), q_norm=norm)
    assert torch.equal(got.transpose(1, 2), ROPE.apply(unfused(norm, q))[0])


@pytest.mark.parametrize(
    ("error", "message", "q", "norm"),
    [
        (
            ValueError,
            r"normalized_shape \(4,\)",
            torch.ones(2, 3, 8),
            nn.RMSNorm(4, elementwise_affine=False),
        ),
        (ValueError, r"normalized_shape \(8, 3\)", torch.ones(2, 3, 8), nn.RMSNorm((8, 3))),
        (ValueError, "a LayerNorm takes one head", torch.ones(2, 3, 8), nn.LayerNorm(24)),
        (ValueError, r"\[head_dim\]", torch.ones(2, 24), nn.LayerNorm(24, elementwise_affine=False)),
        (ValueError, r"\[head_dim\]", torch.ones(2, 24), nn.RMSNorm(4, elementwise_affine=False)),
        (TypeError, "q must be a torch tensor", np.ones((2, 8), np.float32), nn.RMSNorm(8)),
        (TypeError, "q_norm is of type GroupNorm", torch.ones(2, 8), nn.GroupNorm(1, 8)),
        (ValueError, "requires a gradient", torch.ones(2, 8), nn.RMSNorm(8)),
    ],
)
def test_a_norm_that_does_not_fit_is_refused(error, message, q, norm):
    with pytest.raises(error, match=message):
        ROPE.apply_(q, None, 1, q_norm=norm)
    assert (q == 1).all()


def test_the_module_compiles_whole_with_torch_norms():
    module, q, k = RotaryEmbedding(ROPE, layout="bhsd"), torch.randn(2, 3, 5, 8), torch.randn(2, 1, 5, 8)
    norms = random_norm("rms of flat heads"), random_norm("layer")
    weights = [weight for norm in norms for weight in norm.parameters()]

    def results(run):
        outputs = run(q, k, 3, *norms)
        return *outputs, *torch.autograd.grad((outputs[0] * outputs[1]).sum(), weights)

    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, results(compiled), results(module)))


def test_float64_needs_no_backend():
    q = torch.randn(1, 3, 2, 8, dtype=torch.float64)
    want = rotated(ROPE, q.numpy(), [1000, 1001, 1002])
    compiled = torch.compile(lambda q: ROPE.apply(q, None, 1000)[0], fullgraph=True, backend="aot_eager")
    ROPE.apply_(None, in_place := q.clone(), 999)
    ROPE.shift_(in_place, 1)
    for got in (ROPE.apply(q, None, 1000)[0], compiled(q), in_place):
        np.testing.assert_allclose(got.numpy(), want, rtol=0, atol=1e-14)
    module, norm = RotaryEmbedding(ROPE, layout="bhsd"), random_norm("layer").double()
    assert torch.autograd.gradcheck(lambda q: module(q, None, 5, norm)[0], q.requires_grad_())
