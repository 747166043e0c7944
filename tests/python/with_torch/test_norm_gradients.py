"""The gradients of `apply` through a norm, against autograd on the formula in float64."""

import pytest
import torch

from ropekit import LayerNorm, RmsNorm, Rope

ROPE = Rope.axial([4, 6, 6], pairing="interleaved")
BATCH, SEQ, HEADS, DIM = 2, 5, 3, 16
# Each makes a norm from a weight and a bias that are long enough for all heads.
NORMS = {
    "rms": lambda w, b: RmsNorm(w[:DIM]),
    "one_plus": lambda w, b: RmsNorm(w[:DIM], one_plus_weight=True),
    "after": lambda w, b: RmsNorm(w[:DIM], after_rotation=True),
    "no_gain": lambda w, b: RmsNorm(None),
    "across": lambda w, b: RmsNorm(w, across_heads=True),
    "layer": lambda w, b: LayerNorm(w[:DIM], b[:DIM]),
    "bias_only": lambda w, b: LayerNorm(None, b[:DIM]),
    "none": lambda w, b: None,
}


def normed(x, norm):
    gain = 1 if norm.weight is None else norm.weight
    if isinstance(norm, LayerNorm):
        return torch.layer_norm(x, [DIM], eps=norm.eps) * gain + norm.bias
    rows = x.flatten(-2) if norm.across_heads else x
    return (torch.rms_norm(rows, rows.shape[-1:], eps=norm.eps) * (gain + norm.one_plus_weight)).view_as(x)


def formula(x, ids, norm):
    after = getattr(norm, "after_rotation", False)
    x = x if norm is None or after else normed(x, norm)
    angles = ids.double()[ROPE.pair_axis].movedim(0, -1) * torch.tensor(ROPE.inv_freq)
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    x = torch.view_as_real(pairs * torch.exp(1j * angles)[..., None, :]).flatten(-2)
    return normed(x, norm) if after else x


def sample(dtype=torch.float32):
    """Q, K, and a weight and a bias for each."""
    shapes = [(BATCH, SEQ, HEADS, DIM)] * 2 + [(HEADS * DIM,)] * 4
    return [torch.randn(shape).to(dtype) for shape in shapes]


IDS = 50 * torch.rand(3, BATCH, SEQ, generator=torch.Generator().manual_seed(0))


def calls(q_kind, k_kind, **options):
    def ours(q, k, qw, qb, kw, kb):
        norms = {"q_norm": NORMS[q_kind](qw, qb), "k_norm": NORMS[k_kind](kw, kb)}
        return ROPE.apply(q, k, IDS.to(q.device), **norms, **options)

    def truth(q, k, qw, qb, kw, kb):
        return formula(q, IDS, NORMS[q_kind](qw, qb)), formula(k, IDS, NORMS[k_kind](kw, kb))

    return ours, truth


def results(function, tensors, trained=range(6)):
    """The outputs, and then the gradients, for output gradients that every dtype holds exactly."""
    leaves = [x.detach().requires_grad_(index in trained) for index, x in enumerate(tensors)]
    outputs = function(*leaves)
    generator = torch.Generator().manual_seed(1)
    sum((y * torch.randint(-4, 5, y.shape, generator=generator).to(y)).sum() for y in outputs).backward()
    return [*(y.detach() for y in outputs), *(x.grad for x in leaves)]


def assert_agree(ours, truth, tensors, trained=range(6)):
    wanted = results(truth, [x.cpu().double() for x in tensors], trained)
    for got, want in zip(results(ours, tensors, trained), wanted, strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            bound = 1e-12 if got.dtype == torch.float64 else 4e-6
            rtol = torch.finfo(got.dtype).eps / 2
            torch.testing.assert_close(
                got.cpu().double(), want, rtol=rtol, atol=bound * want.abs().max().item()
            )


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gradients_match_float64_autograd(kind, dtype, device):
    assert_agree(*calls(kind, kind), [x.to(device) for x in sample(dtype)])


@pytest.mark.parametrize("kind", NORMS)
def test_the_reference_has_float64_gradients(kind):
    assert_agree(*calls(kind, "none", backend="reference"), sample(torch.float64))


@pytest.mark.parametrize("trained", [[0], [1], [2], [5], [0, 1], [1, 2]])
@pytest.mark.parametrize("kinds", [("across", "layer"), ("rms", "layer")])
def test_any_inputs_may_be_frozen(kinds, trained):
    assert_agree(*calls(*kinds), sample(), trained)


@pytest.mark.parametrize("kinds", [("none", "rms"), ("rms", "none")])
@pytest.mark.parametrize("trained", [[0], [1], [0, 1]])
def test_only_one_operand_has_a_norm(kinds, trained):
    assert_agree(*calls(*kinds), sample(), trained)


def test_only_the_normalised_input_is_kept():
    q, k, weight = (x.requires_grad_() for x in sample()[:3])
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        ROPE.apply(q, k, IDS, q_norm=RmsNorm(weight, across_heads=True))
    assert [x.data_ptr() for x in kept if x.dim() == 4] == [q.data_ptr()]


def test_weight_gradients_repeat_exactly_with_any_threads():
    x, weight = torch.randn(4096, 4, DIM), torch.randn(DIM, requires_grad=True)
    first, *others = (
        torch.autograd.grad(ROPE.apply(x, q_norm=RmsNorm(weight), threads=threads)[0], weight, x)[0]
        for threads in (1, 1, 3)
    )
    assert all(torch.equal(first, other) for other in others)


def test_under_autocast_the_activations_are_bfloat16_and_the_weights_float32():
    ours, truth = calls("across", "layer")
    tensors = [x.bfloat16() if x.dim() == 4 else x for x in sample()]
    assert_agree(torch.autocast("cpu", torch.bfloat16)(ours), truth, tensors)


def joint(q, k, qw, qb, kw, kb):
    """Two streams of tokens, with their own norms, into one buffer. K's outputs are left to be allocated."""
    buffer, keys = torch.empty_like(q), []
    for part, norm in ((slice(0, 2), RmsNorm(qw[:DIM])), (slice(2, None), LayerNorm(kw[:DIM], kb[:DIM]))):
        keys.append(
            ROPE.apply(q[:, part], k[:, part], IDS[..., part], q_norm=norm, out=(buffer[:, part], None))[1]
        )
    return buffer, torch.cat(keys, dim=1)


def joint_truth(q, k, qw, qb, kw, kb):
    first, second = (formula(q, IDS, norm) for norm in (RmsNorm(qw[:DIM]), LayerNorm(kw[:DIM], kb[:DIM])))
    return torch.cat([first[:, :2], second[:, 2:]], dim=1), formula(k, IDS, None)


def test_two_streams_train_into_one_buffer():
    assert_agree(joint, joint_truth, sample())


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_gradients_and_joint_buffer(dynamic):
    compiled, tensors = torch.compile(joint, fullgraph=True, dynamic=dynamic), sample()
    assert_agree(compiled, joint_truth, tensors)
    with torch.no_grad():
        assert all(map(torch.equal, compiled(*tensors), joint(*tensors)))


def test_compiled_under_autocast():
    ours, truth = calls("across", "layer")
    tensors = [x.bfloat16() if x.dim() == 4 else x for x in sample()]
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_agree(torch.autocast("cpu", torch.bfloat16)(compiled), truth, tensors)


def test_the_ops_pass_opcheck():
    from ropekit.torch import as_tensor

    q, k, weight = sample()[:3]
    norm = {"q_weight": weight, "q_eps": 1e-6, "q_across_heads": True}
    ops, rope = torch.ops.ropekit, as_tensor(ROPE)
    torch.library.opcheck(ops.rotate_into_.default, (rope, q, k, q.clone(), k.clone()), norm)
    torch.library.opcheck(ops.rotate_backward.default, (rope, q, k, k, q), norm | {"parameter_grads": True})


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (lambda x: x.bfloat16(), TypeError, "k_out has dtype"),
        (lambda x: x.to(torch.float8_e4m3fn), TypeError, "k_out has dtype"),
        (lambda x: x.repeat(2, 1, 1, 1), ValueError, "k_out has shape"),
        (lambda x: x[:, :1].expand_as(x), ValueError, "k_out is expanded"),
        (lambda x: x.requires_grad_(), ValueError, "k_out is a leaf"),
        (lambda x: x.requires_grad_()[:], ValueError, "k_out is a leaf .* or a view of one"),
        (lambda x: x[None].unbind()[0], ValueError, "k_out is a view from split"),
        (lambda x: torch.no_grad()(lambda: x[:])(), ValueError, "k_out is a view from split"),
        (lambda x: torch.inference_mode()(x.clone)(), ValueError, "k_out was made in inference mode"),
        (lambda x: x.as_strided(x.shape, (1, 1, 1, 1)), ValueError, "k_out is written, but overlaps itself"),
    ],
)
def test_a_bad_output_is_refused_before_the_other_is_written(out, error, message):
    q, k = sample()[:2]
    q_out = torch.zeros_like(q)
    with pytest.raises(error, match=message):
        ROPE.apply(q.requires_grad_(), k, out=(q_out, out(torch.zeros_like(k))))
    assert not q_out.any()


def test_one_output_for_both_is_refused():
    q = sample()[0].requires_grad_()
    with pytest.raises(ValueError, match="q_out is written, but overlaps k_out"):
        ROPE.apply(q, q.detach(), out=(torch.zeros_like(q),) * 2)


def into_one_buffer(q, k, packed, k_start):
    heads = q.shape[2]
    return ROPE.apply(q, k, IDS, out=(packed[:, :, :heads], packed[:, :, k_start : k_start + k.shape[2]]))


@pytest.mark.parametrize("compiled", [False, True])
def test_two_slices_of_one_buffer_train_unless_they_overlap(compiled):
    q, k = (x.requires_grad_() for x in sample()[:2])
    run = torch.compile(into_one_buffer, backend="aot_eager", dynamic=True) if compiled else into_one_buffer
    want = torch.cat(ROPE.apply(q, k, IDS), 2)
    packed, weights = torch.zeros_like(want), torch.randn_like(want)
    with pytest.raises((ValueError, RuntimeError), match="q_out is written, but overlaps k_out"):
        run(q, k, packed, q.shape[2] - 1)
    assert not packed.any()
    for got in (torch.cat(run(q, k, packed, q.shape[2]), 2), packed):
        assert torch.equal(got, want)
        ours, theirs = (torch.autograd.grad(x, (q, k), weights, retain_graph=True) for x in (got, want))
        torch.testing.assert_close(ours, theirs)


def test_an_output_may_be_its_own_input():
    def gradients(in_place):
        q, k = 2 * leaves[0], 2 * leaves[1]
        results = ROPE.apply(q, k, IDS, q_norm=RmsNorm(None), out=(q, k) if in_place else None)
        return results, torch.autograd.grad(results, leaves, [x.detach().cos() for x in leaves])

    leaves = [x.requires_grad_() for x in sample()[:2]]
    torch.testing.assert_close(gradients(True), gradients(False))


def test_what_has_no_gradient_is_refused():
    q = sample()[0].requires_grad_()
    with pytest.raises(ValueError, match="positions requires a gradient"):
        ROPE.apply(q, None, IDS.clone().requires_grad_())


def test_a_norm_has_a_second_derivative():
    rope = Rope(4, pairing="interleaved")
    x, weight, bias = (torch.randn(shape).double().requires_grad_() for shape in ((2, 2, 4), 4, 4))

    def rotate(x, weight, bias):
        shared = rope.apply(x, x, 2**30, q_norm=RmsNorm(weight), k_norm=LayerNorm(weight, bias))
        return *shared, *rope.apply(x, 2 * x, 3, k_norm=RmsNorm(None, across_heads=True))

    loss = sum(y.sin().sum() for y in rotate(x, weight, bias))
    fused = torch.autograd.grad(loss, (x, weight, bias), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, (x, weight, bias), create_graph=True), fused)
    assert torch.autograd.gradgradcheck(rotate, (x, weight, bias), fast_mode=True)
