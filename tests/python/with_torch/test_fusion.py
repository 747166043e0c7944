"""A layer that nobody has seen is fused where that is right, and runs its own code everywhere else."""

import copy
import functools
import gc
import importlib
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils.checkpoint import checkpoint
from torch.utils.checkpoint import create_selective_checkpoint_contexts as selective

from ropekit import LayerNorm, RmsNorm, Rope
from ropekit._fusion import rotations
from ropekit.diffusers import patch

HEADS, CHANNELS, TOKENS = 3, 8, 5


def rotate_half(x):
    return torch.cat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)


def apply_rope(x, angles):
    """`x` is `[batch, seq, heads, channels]`, and `angles` is `[seq, pairs]`."""
    both = torch.cat([angles, angles], -1)[:, None]
    return x * both.cos() + rotate_half(x) * both.sin()


def norm_and_turn(layer, x, angles):
    return apply_rope(layer.norm(x), angles)


def doubled(method):
    @functools.wraps(method)
    def wrapper(*args):
        return 2 * method(*args)

    return wrapper


class Layer(nn.Module):
    """Each method is one way of writing a layer."""

    def __init__(self, norm=None):
        super().__init__()
        self.norm, self.wide_norm = norm or nn.RMSNorm(CHANNELS, 0.1), nn.RMSNorm(HEADS * CHANNELS, 0.1)
        self.__gain, self.activation = 3, nn.SiLU(inplace=True)
        for weight in self.parameters():
            nn.init.uniform_(weight, 0.5, 2)

    def plain(self, x, angles):
        return apply_rope(self.norm(x), angles)

    def grouped_heads(self, x, angles):
        q, k = apply_rope(self.norm(x), angles), apply_rope(self.norm(x[:, :, :1]), angles)
        return attend(q.transpose(1, 2), k.transpose(1, 2), x.transpose(1, 2))

    def in_its_own_lines(self, x, angles):
        both, q = torch.cat([angles, angles], -1), self.norm(x).transpose(1, 2)
        return q * both.cos() + rotate_half(q) * both.sin()

    def by_keyword(self, x, angles):
        return apply_rope(x=self.norm(x.float()).type_as(x), angles=angles) * self.__gain

    def in_a_helper(self, x, angles):
        return norm_and_turn(self, x, angles)

    @doubled
    def decorated(self, x, angles):
        return apply_rope(self.norm(x), angles)

    def norm_after_the_rotation(self, x, angles):
        return self.norm(apply_rope(x, angles))

    def norm_across_transposed_heads(self, x, angles):
        def apply_rotary(x, angles):
            return apply_rope(x.transpose(1, 2), angles).transpose(1, 2)

        return apply_rotary(self.wide_norm(x.flatten(2)).view(x.shape).transpose(1, 2), angles)

    def on_a_slice_of_each_head(self, x, angles):
        def apply_rotary(x, angles):
            return torch.cat([x[..., :2], apply_rope(x[..., 2:6], angles), x[..., 6:]], -1)

        return apply_rotary(self.norm(x), angles[:, :2])

    def asked_for_its_size(self, x, angles):
        q = self.norm(x)
        match angles[: q.size(1)]:
            case torch.Tensor() as table:
                angles = table
        return apply_rope(q, angles)

    def chosen_from_a_dict(self, x, angles):
        q = self.norm(x)
        apply_rotary = {"cpu": apply_rope}.get(q.device.type)
        return apply_rotary(q, angles)

    def stacked_and_unpacked(self, x, angles):
        q, k = apply_rope(self.norm(x), angles)
        return q * k

    def after_cached_keys(self, x, angles):
        return torch.cat([x, apply_rope(self.norm(x), angles)], dim=1)

    def with_the_input_overwritten(self, x, angles):
        x = x.clone()
        q = apply_rope(self.norm(x.clone()), angles)
        joint = torch.cat([q, x], 1)
        x.zero_()
        return joint

    def without_a_gradient(self, x, angles):
        with torch.no_grad():
            q = apply_rope(self.norm(x), angles)
        return q * x

    def with_the_input_lent_to_a_module(self, x, angles):
        x = x.clone()
        q = apply_rope(self.norm(x), angles)
        if not torch.is_grad_enabled():
            self.activation(x[:, 1:])
        return q

    def viewed_as_if_contiguous(self, x, angles):
        def apply_rotary(x, angles):
            return apply_rope(x.transpose(1, 2), angles).transpose(1, 2).contiguous()

        return apply_rotary(self.norm(x).transpose(1, 2), angles).view(-1, TOKENS, CHANNELS)

    # In the rest, the kernel cannot take the norm.

    def with_the_input_written_on_the_same_line(self, x, angles):
        x = x.clone()
        q, other = self.norm(x), (x.clone() if torch.is_grad_enabled() else x).add_(1)
        return apply_rope(q + 0, angles) + other

    def with_the_norm_used_twice(self, x, angles):
        q = self.norm(x)
        return apply_rope(q, angles) + q

    def with_the_norm_used_after_a_write(self, x, angles):
        x = x.clone()
        q = self.norm(x)
        turned = apply_rope(q, angles)
        if not torch.is_grad_enabled():
            x.zero_()
        return turned + q

    def with_the_norm_used_without_a_gradient(self, x, angles):
        q = self.norm(x)
        turned = apply_rope(q, angles)
        with torch.no_grad():
            largest = q.amax()
        return turned + q / largest

    def with_the_result_lent_to_a_module(self, x, angles):
        q = self.norm(x)
        view = q.view(x.shape)
        self.activation(q)
        return apply_rope(view, angles)

    def with_a_slice_replaced_after_a_copy(self, x, angles):
        q = self.norm(x)
        before = torch.cat([q, x], 1)
        q[:, 1:] = apply_rope(q[:, 1:] + 0, angles[1:])
        return torch.cat([before, q], 1)

    def scaled_in_between(self, x, angles):
        q = self.norm(x).clone()
        q *= 2
        return apply_rope(q, angles)

    def written_through_a_view(self, x, angles):
        q = self.norm(x)
        first = q[:, :1]
        first.mul_(2)
        return apply_rope(q, angles)

    def seen_by_a_nested_function(self, x, angles):
        def again():
            return q.square()

        q = self.norm(x)
        return apply_rope(q, angles) + again()

    def in_a_comprehension(self, x, angles):
        return sum(apply_rope(q, angles) for q in [self.norm(x)])

    def looked_up_by_name(self, x, angles):
        q = self.norm(x)
        return apply_rope(q, angles) + locals()["q"].square() + eval("q")

    def with_the_channels_mixed_up(self, x, angles):
        return apply_rope(self.norm(x).transpose(2, 3).reshape(x.shape), angles)


def run(layer, method, angles=None):
    """Gives the result and the gradients, and the norm of each call of the kernel."""

    def record(rope, **arguments):
        norms.append(arguments["q_norm"])
        return apply(rope, **arguments)

    torch.manual_seed(0)
    x, apply, norms = torch.randn(2, TOKENS, HEADS, CHANNELS, requires_grad=True), Rope.apply, []
    angles = 3 * torch.randn(TOKENS, CHANNELS // 2) if angles is None else angles
    with pytest.MonkeyPatch.context() as context:
        context.setattr(Rope, "apply", record)
        y = getattr(layer, method)(x, angles)
    grads = torch.autograd.grad(y, [x, *layer.parameters()], torch.randn(y.shape), materialize_grads=True)
    with torch.no_grad():
        return (y, getattr(layer, method)(x, angles), *grads), norms


def fused_norms(layer, method="plain"):
    want, _ = run(layer, method)
    got, norms = run(patch(copy.deepcopy(layer)), method)
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5)
    return norms


METHODS = [name for name, x in vars(Layer).items() if inspect.isfunction(x) and name != "__init__"]


@pytest.mark.parametrize("method", METHODS)
def test_a_layer_gives_what_its_code_says_in_one_call(method):
    (norm,) = fused_norms(Layer(), method)
    assert (norm is not None) == (
        METHODS.index(method) < METHODS.index("with_the_input_written_on_the_same_line")
    )


class Stateful(nn.Module):
    """Its methods write through names that a rotation or a norm has not seen."""

    def __init__(self):
        super().__init__()
        self.norm, self.wide_norm = nn.LayerNorm(CHANNELS, 0.1), nn.RMSNorm(HEADS * CHANNELS, 0.1)
        self.linear, self.activation = nn.Linear(CHANNELS, CHANNELS), nn.SiLU(inplace=True)
        self.register_buffer("workspace", torch.zeros(2, TOKENS, HEADS, CHANNELS))
        for weight in self.parameters():
            nn.init.uniform_(weight, 0.5, 2)

    def advance(self, angles):
        angles += 1

    def project(self, x):
        return self.workspace.copy_(x)

    def rescale(self):
        self.norm.weight.mul_(2)

    def each_projection(self, x):
        yield self.project(x)
        yield self.project(x.square())

    def with_two_tables(self, x, angles):
        angles = angles.clone()
        q = apply_rope(self.norm(x), angles)
        self.advance(angles)
        return q + apply_rope(x, angles)

    def lent_to_a_module(self, x, angles):
        x = x.clone()
        q = apply_rope(self.norm(x), angles)
        self.activation(x[:, 1:])
        return q

    def with_one_workspace(self, x, angles):
        q = self.norm(self.project(x))
        k = self.norm(self.project(x.square()))
        return apply_rope(q, angles) - apply_rope(k, angles)

    def after_the_rotation(self, x, angles):
        q = apply_rope(self.norm(self.project(x)), angles)
        self.project(x.square())
        return q

    def with_the_weight_changed(self, x, angles):
        q = self.norm(x)
        self.rescale()
        return apply_rope(q, angles)

    def never_rotated(self, x, angles):
        q = torch.cat([self.norm(self.project(x)), self.workspace], dim=1)
        k = self.wide_norm(self.workspace.flatten(2)).view(x.shape).transpose(1, 2)
        self.project(x.square())
        return q, k, apply_rope(x, angles)

    def from_a_generator(self, x, angles):
        q = k = x
        for projection in self.each_projection(x):
            q, k = k, self.norm(projection)
        return apply_rope(q, angles) - apply_rope(k, angles)

    def in_a_loop_that_continues(self, x, angles):
        q = k = x
        for projection in self.each_projection(x):
            q, k = k, self.norm(projection)
            continue
        return apply_rope(q, angles) - apply_rope(k, angles)

    def through_a_view_of_a_used_norm(self, x, angles):
        q = self.norm(x)
        view, first = q.view(x.shape), q[0]
        view[:, 1:] = apply_rope(view[:, 1:], angles[1:])
        return first + view

    def with_a_global_looked_up(self, x, angles):
        return apply_rope(self.norm(x), angles) * globals()["HEADS"]

    def with_gradients_switched_off(self, x, angles):
        q = apply_rope(self.norm(x), angles)
        was_enabled = torch.is_grad_enabled()
        torch.set_grad_enabled(False)
        largest = q.amax()
        torch.set_grad_enabled(was_enabled)
        return q / largest

    @property
    def cleared(self):
        return self.workspace.zero_()

    def __mul__(self, factor):
        return self.workspace.mul_(factor)

    __getitem__ = __mul__

    def by_a_property(self, x, angles):
        return apply_rope(self.norm(self.project(x)), angles + self.cleared.sum())

    def by_an_operator(self, x, angles):
        q = self.norm(self.project(x))
        k = self.norm(self * -2)
        v = self[-3]
        return apply_rope(q, angles) - apply_rope(k, angles) + v

    def by_unpacking(self, x, angles):
        projections = self.each_projection(x)
        q = self.norm(next(projections))
        (k,) = projections
        return apply_rope(q, angles) + k

    def read_late_by_a_lambda(self, x, angles):
        q = self.norm(self.project(x))
        later = lambda: q.square()  # noqa: E731
        turned = apply_rope(q, angles)
        self.project(x.square())
        return turned + later()

    def with_the_norm_returned(self, x, angles):
        q = self.norm(x)
        return apply_rope(q, angles), q

    def rotated_together(self, x, angles):
        def apply_rotary(q, k, angles):
            return apply_rope(q, angles), apply_rope(k, angles)

        q, k = self.norm(x), self.norm(x.square())
        q, k = apply_rotary(q, k, angles)
        return attend(self.activation(x + 1), q, k)

    def cut_and_joined_again(self, x, angles):
        q = self.norm(x)
        return torch.cat([apply_rope(q[:, :2], angles[:2]), q[:, 2:]], dim=1)

    def beside_a_function(self, x, angles):
        q, k = self.norm(x), self.norm(x.square())
        return apply_rope(nn.functional.relu(q) * k, angles)

    def beside_a_linear_layer(self, x, angles):
        q = self.norm(self.project(x))
        v = self.linear(x).unflatten(-1, (2, -1)).flatten(-2)
        return apply_rope(q, angles) + v


def test_a_call_may_change_the_table_between_two_rotations():
    assert len(fused_norms(Stateful(), "with_two_tables")) == 2


@pytest.mark.parametrize(
    "method",
    [
        *("lent_to_a_module", "with_one_workspace", "after_the_rotation", "with_the_weight_changed"),
        *("never_rotated", "from_a_generator", "beside_a_linear_layer", "in_a_loop_that_continues"),
        *("through_a_view_of_a_used_norm", "read_late_by_a_lambda"),
        *("by_a_property", "by_an_operator", "by_unpacking"),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("compiled", [False, True])
def test_other_code_may_overwrite_what_has_been_put_off(method, mode, compiled):
    stock = Stateful()
    stock.linear.register_forward_hook(lambda module, args, y: layer.project(y).clone())
    layer = patch(copy.deepcopy(stock))
    fused = getattr(layer, method)
    with mode():
        arguments = torch.randn(2, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, CHANNELS // 2)
        got = (torch.compile(fused, fullgraph=True, backend="aot_eager") if compiled else fused)(*arguments)
        torch.testing.assert_close(got, getattr(stock, method)(*arguments))


def test_a_norm_that_the_layer_hands_out_gets_the_gradient_of_its_rotation():
    def gradient(layer):
        turned, q = layer.with_the_norm_returned(x, angles)
        return torch.autograd.grad(turned.sum() + q.sum(), q)

    layer, x, angles = Stateful(), torch.randn(2, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, 4)
    torch.testing.assert_close(gradient(layer), gradient(patch(layer)))


@pytest.mark.parametrize("method", ["with_gradients_switched_off", "with_a_global_looked_up"])
def test_a_line_keeps_its_grad_mode_and_its_globals(method):
    assert len(fused_norms(Stateful(), method)) == 1


def test_two_slices_of_one_norm_stay_fused_in_training():
    assert [type(x) for x in fused_norms(Stateful(), "cut_and_joined_again")] == [LayerNorm, LayerNorm]


def test_a_norm_that_is_fused_is_neither_copied_nor_computed_again():
    layer, x, angles = patch(Stateful()), torch.randn(2, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, 4)
    layer.rotated_together(x, angles)  # The first call probes.
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        layer.rotated_together(x, angles)
    whole = {e.name for e in profile.events() if e.input_shapes[:1] == [[*x.shape]]}
    assert not whole & {"aten::clone", "aten::layer_norm"}


def test_a_norm_stays_fused_across_an_unknown_module_and_is_copied_only_there():
    def copies(method="beside_a_linear_layer"):
        with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
            getattr(layer, method)(x, angles)
        return sum(e.name == "aten::clone" and e.input_shapes[0] == [*x.shape] for e in profile.events())

    layer, x, angles = patch(Stateful()), torch.randn(2, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, 4)
    copies()  # The first call probes.
    assert copies() == copies("beside_a_function") == 0
    layer.linear.register_forward_hook(lambda *_: None)
    assert copies() == 1
    layer.project = torch.clone
    assert [type(x) for x in fused_norms(layer, "beside_a_linear_layer")] == [LayerNorm]


class Norm(nn.Module):
    def __init__(self, formula, **settings):
        super().__init__()
        self.gamma, self.formula = nn.Parameter(torch.ones(CHANNELS)), formula
        vars(self).update(settings)

    def forward(self, x):
        rms = (x.square().mean(-1, keepdim=True) + self.tiny).sqrt()
        if self.formula == "outside":
            return x / (x.square().mean(-1, keepdim=True).sqrt() + self.tiny) * self.gamma
        return x / rms * {"plain": self.gamma, "gemma": 1 + self.gamma, "square": self.gamma**2}[self.formula]


@pytest.mark.parametrize(
    ("norm", "kind"),
    [
        (nn.RMSNorm(CHANNELS), RmsNorm),
        (nn.RMSNorm(CHANNELS, 0.1, elementwise_affine=False), RmsNorm),
        (nn.LayerNorm(CHANNELS, 0.1), LayerNorm),
        (nn.LayerNorm(CHANNELS, bias=False), LayerNorm),
        (Norm("plain", unused=0.5, tiny=0.2), RmsNorm),
        (Norm("gemma", tiny=0.2), RmsNorm),
        (Norm("square", tiny=0.2), type(None)),
        (Norm("outside", tiny=1e-6), type(None)),
        (nn.RMSNorm((HEADS, CHANNELS), elementwise_affine=False), type(None)),
        (nn.Sequential(nn.RMSNorm(CHANNELS)), type(None)),
        (nn.Identity(), type(None)),
    ],
)
def test_a_norm_is_known_by_what_it_does(norm, kind):
    assert [type(x) for x in fused_norms(Layer(norm))] == [kind]


@pytest.mark.parametrize("edit", [{"tiny": 0.7}, {"formula": "gemma"}, {"formula": "square"}])
def test_an_edit_to_a_norm_takes_effect(edit):
    stock = Layer(Norm("plain", tiny=0.2))
    layer = patch(copy.deepcopy(stock))
    run(layer, "plain")
    for each in (stock, layer):
        vars(each.norm).update(edit)
    torch.testing.assert_close(run(layer, "plain")[0], run(stock, "plain")[0], rtol=1e-5, atol=1e-5)


EPS = 1e-6


class InheritedNorm(nn.Module):
    """Its settings are not the instance's own."""

    gain = 1

    def scale(self, x):
        return (x.square().mean(-1, keepdim=True) + EPS).rsqrt()

    def forward(self, x):
        return x * self.scale(x) * self.gain


@pytest.mark.parametrize(("name", "value"), [("gain", 2), ("scale", lambda self, x: 3), ("EPS", 0.5)])
def test_an_edit_to_a_norms_class_or_file_takes_effect(name, value, monkeypatch):
    assert fused_norms(Layer(InheritedNorm())) != [None]
    if name == "EPS":
        monkeypatch.setitem(globals(), name, value)
    else:
        monkeypatch.setattr(InheritedNorm, name, value)
    assert fused_norms(Layer(InheritedNorm())) == [None]


class NormWithALimit(nn.RMSNorm):
    def forward(self, x):
        return super().forward(x).clamp(max=self.limit) if self.limit >= 1 else super().forward(x)


class NormWithItsOwnCall(nn.RMSNorm):
    def __call__(self, x):
        return 2 * super().__call__(x)


@pytest.mark.parametrize("kind", [NormWithALimit, NormWithItsOwnCall])
def test_a_norm_that_does_more_than_a_stand_in_shows_is_called(kind):
    norm = kind(CHANNELS, 0.1)
    norm.limit = 1.0
    assert fused_norms(Layer(norm)) == [None]


def test_a_hook_on_every_module_sees_the_norm():
    with nn.modules.module.register_module_forward_hook(lambda module, x, y: y + 1):
        assert fused_norms(Layer()) == [None]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, angles: rotation(x, angles).clamp(-5, 5), "does more than turn pairs"),
        (lambda x, angles: rotation(x, angles).flip(-1), "does more than turn pairs"),
        (lambda x, angles: rotation(x, angles) + x.mean(2, keepdim=True), "does more than turn pairs"),
        (lambda x, angles: rotation(x, angles).bfloat16().float(), "does more than turn pairs"),
        (lambda x, angles: x.copy_(rotation(x.clone(), angles)), "writes its operand"),
    ],
)
def test_a_function_that_is_no_rotation_runs_and_says_why(function, reason, monkeypatch, caplog):
    monkeypatch.setitem(globals(), "apply_rope", function)
    monkeypatch.setattr(rotations, "REPORTED", set())
    assert fused_norms(Layer()) == []
    assert reason in caplog.text


rotation = apply_rope


def test_a_function_that_records_its_calls_still_sees_them_all(monkeypatch):
    def spy(x, angles):
        seen.append(x.shape)
        return rotation(x, angles)

    seen = []
    monkeypatch.setitem(globals(), "apply_rope", spy)
    assert fused_norms(Layer()) == []
    assert seen == [(2, TOKENS, HEADS, CHANNELS)] * 4


def test_a_function_that_turns_only_some_heads_is_followed(monkeypatch):
    def first_two(x, angles):
        return torch.cat([rotation(x[:, :, :2], angles), x[:, :, 2:]], 2)

    monkeypatch.setitem(globals(), "apply_rope", first_two)
    assert len(fused_norms(Layer())) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_layers_share_a_table_for_one_pass_and_no_longer(mode, monkeypatch):
    def counted(x):
        calls.append(x)
        return quarter_turn(x)

    layers, calls, quarter_turn = patch(nn.ModuleList([Layer(), Layer()])), [], rotate_half
    with mode():
        x, angles = torch.randn(1, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, CHANNELS // 2)
        layers[0].plain(x, angles)
        monkeypatch.setitem(globals(), "rotate_half", counted)
        angles *= 2
        results = [layer.plain(x, angles) for layer in layers]
        assert [head.shape[2] for head in calls] == [1, 1]
        torch.testing.assert_close(results, [Layer.plain(layer, x, angles) for layer in layers])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_table_may_be_refilled_between_two_layers(mode):
    layers = patch(nn.ModuleList([Layer(), Layer()]))
    with mode():
        x, angles = torch.randn(1, TOKENS, HEADS, CHANNELS), torch.empty(TOKENS, CHANNELS // 2)
        for layer in layers:
            angles.normal_()
            torch.testing.assert_close(layer.plain(x, angles), Layer.plain(layer, x, angles))


@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": lambda: selective([torch.ops.aten.mm.default])},
        {"use_reentrant": False, "context_fn": lambda: selective([torch.ops.aten.mul.Tensor])},
    ],
)
def test_checkpointed_layers_that_share_a_table_get_their_gradients(options):
    def gradient(layers):
        y = x = start.clone().requires_grad_()
        for layer in layers:
            y = checkpoint(lambda y, layer=layer: (layer.plain(y, angles) * y).sin(), y, **options)
        y.sum().backward()
        return x.grad

    layers = nn.ModuleList([Layer(), Layer()])
    start, angles = torch.randn(2, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, CHANNELS // 2)
    torch.testing.assert_close(gradient(layers), gradient(patch(layers)), rtol=1e-4, atol=1e-4)


def test_two_threads_keep_their_own_tables():
    def work(seed):
        generator = torch.Generator().manual_seed(seed)
        for _ in range(10):
            angles = torch.randn(TOKENS, CHANNELS // 2, generator=generator)
            for layer in layers:
                torch.testing.assert_close(layer.plain(x, angles), Layer.plain(layer, x, angles))

    layers, x = patch(nn.ModuleList([Layer(), Layer()])), torch.randn(2, TOKENS, HEADS, CHANNELS)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


def test_a_call_keeps_no_tensor_alive():
    layer, tensors = patch(Layer()), [torch.randn(1, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, 4)]
    layer.plain(*tensors)  # The first call probes.
    gc.disable()
    try:
        with torch.no_grad():
            tensors.append(layer.after_cached_keys(*tensors))
        references = [weakref.ref(x) for x in tensors]
        tensors.clear()
        assert [x() for x in references] == [None] * 3
    finally:
        gc.enable()


def test_float64_and_torch_func_run_the_stock_code():
    layer, x, angles = patch(Layer()), torch.randn(2, 1, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, 4)
    torch.testing.assert_close(torch.vmap(layer.plain, (0, None))(x, angles)[0], layer.plain(x[0], angles))
    arguments = x[0].double(), angles.double()
    assert torch.equal(layer.double().plain(*arguments), Layer.plain(layer, *arguments))


def test_a_file_that_has_changed_since_it_was_loaded_is_refused(tmp_path, monkeypatch):
    text = (
        "import torch\nclass A(torch.nn.Module):\n def forward(self, x, t):\n  return apply_rope(x, t) * 2\n"
    )
    (tmp_path / "edited_layer.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    layer = importlib.import_module("edited_layer").A()
    (tmp_path / "edited_layer.py").write_text(text.replace("* 2", "+ 2"))
    with pytest.raises(ValueError, match=r"no longer holds the A\.forward"):
        patch(layer)


def test_compiled_code_has_the_kernel():
    def keep(graph, example_inputs):
        graphs.append(graph)
        return graph

    layer, graphs = patch(Layer()), []
    x, angles = torch.randn(2, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, CHANNELS // 2)
    compiled = torch.compile(lambda: layer.plain(x, angles), fullgraph=True, backend=keep)
    torch.testing.assert_close(compiled(), Layer.plain(layer, x, angles))
    assert "ropekit.rotate" in graphs[0].code


def test_the_patch_leaves_the_threads_to_each_call(monkeypatch):
    def record(rope, **arguments):
        asked.append(arguments["threads"])
        return apply(rope, **arguments)

    asked, apply = [], Rope.apply
    monkeypatch.setattr(Rope, "apply", record)
    for threads in (None, 3):
        patch(Layer(), threads=threads).plain(torch.randn(1, TOKENS, HEADS, CHANNELS), torch.randn(TOKENS, 4))
    assert asked == [None, 3]
