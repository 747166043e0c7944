"""The proof that the engines' plug-ins share, on a toy engine whose layers can be made to do anything."""

import pytest
import torch
from torch import nn

from ropekit import PagedCache, Rope
from ropekit._engines.model import serve

HEADS, WIDTH, ROWS = (4, 2, 2), 32, 20000


class Linear(nn.Linear):
    skip_bias_add, return_bias = False, False

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.input_size, self.output_partition_sizes = inputs, [outputs]


class RotaryEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = 1e4
        inv_freq = torch.tensor(Rope(WIDTH, pairing="split_half").inv_freq, dtype=torch.float32)
        angles = torch.outer(torch.arange(float(ROWS)), inv_freq)
        self.register_buffer("cos_sin_cache", torch.cat([angles.cos(), angles.sin()], 1))

    def forward(self, positions, x):
        cos, sin = self.cos_sin_cache[positions, None].chunk(2, -1)
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attend(nn.Module):
    def forward(self, q, k, v):
        q, k, v = (x.transpose(0, 1) for x in (q, k, v))
        return nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(0, 1).flatten(1)


class Side:
    """The toy engine's side of a fused layer."""

    heads, widths, arguments = HEADS, (WIDTH,) * 3, {}

    def __init__(self, layer):
        self.layer = layer

    def observe(self, q, k, v):
        return q, k, v

    def trial_caches(self, k, v, slots):
        empty, filled = k.new_zeros(2, 2, 1, 64, *k.shape[1:])
        filled[:, 0, slots] = torch.stack([k, v])
        return PagedCache(*empty), PagedCache(*filled)

    def adopt(self, step):
        self.step = step

    def attend(self, operands, given):
        cache = operands.k.new_zeros(2, 1, *operands.k.shape)
        q = self.step.run(operands, PagedCache(*cache), torch.arange(len(operands.q)), write_k=False)
        return self.layer(q, *cache[:, 0])


def usual(layer, positions, q, k, v):
    return layer.rotary_emb(positions, layer.q_norm(q)), layer.rotary_emb(positions, layer.k_norm(k)), v


class Layer(nn.Module):
    def __init__(self, middle=usual, last=lambda x: x):
        super().__init__()
        self.middle, self.last = middle, last
        self.qkv_proj, self.o_proj = Linear(16, sum(HEADS) * WIDTH), Linear(HEADS[0] * WIDTH, 16)
        self.q_norm, self.k_norm = nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)
        self.rotary_emb, self.attn = RotaryEmbedding(), Attend()

    def forward(self, positions, hidden_states):
        q, k, v = self.qkv_proj(hidden_states).unflatten(1, (-1, WIDTH)).split(HEADS, 1)
        return self.o_proj(self.last(self.attn(*self.middle(self, positions, q, k, v))))


def served(layer, dtype=torch.float32):
    return serve(layer.to(dtype), "table", (Attend,), Side, torch.empty(0, dtype=dtype))


def norms_last(layer, positions, q, k, v):
    return layer.q_norm(layer.rotary_emb(positions, q)), layer.k_norm(layer.rotary_emb(positions, k)), v


def norms_unused(layer, positions, q, k, v):
    return layer.rotary_emb(positions, q), layer.rotary_emb(positions, k), v


@pytest.mark.parametrize("middle", [usual, norms_last, norms_unused])
@torch.no_grad()
def test_a_fused_layer_follows_weights_and_a_table_that_change_later(middle):
    """With weights of 1, the order of the norm and the rotation would not show."""
    layer = Layer(middle)
    assert served(layer) == "ropekit fused 1 of 1 attention layers, in table mode."
    assert (layer.q_norm.weight == 1).all()
    layer.q_norm.weight.uniform_(0.5, 2)
    layer.k_norm.weight.uniform_(0.5, 2)
    layer.rotary_emb.cos_sin_cache[5:] *= 0.5
    arguments = torch.tensor([0, ROWS - 1, 7]), torch.randn(3, 16)
    with torch.autograd.profiler.profile() as profile:
        got = layer(*arguments)
    assert "ropekit::rotate_and_cache_" in [event.name for event in profile.function_events]
    torch.testing.assert_close(got, Layer.forward(layer, *arguments))


def far_tokens_scaled(layer, positions, q, k, v):
    q, k, v = usual(layer, positions, q, k, v)
    return (q * (1 + 0.02 * (positions >= 16384))[:, None, None]).to(q.dtype), k, v


def another_eps(layer, positions, q, k, v):
    q = nn.functional.rms_norm(q, [WIDTH], layer.q_norm.weight, 1e-5)
    return layer.rotary_emb(positions, q), *usual(layer, positions, q, k, v)[1:]


def norms_swapped(layer, positions, q, k, v):
    return layer.rotary_emb(positions, layer.k_norm(q)), layer.rotary_emb(positions, layer.q_norm(k)), v


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"middle": far_tokens_scaled}, "no fused step"),
        ({"middle": another_eps}, "no fused step"),
        ({"middle": norms_swapped}, "no fused step"),
        ({"middle": lambda layer, ids, q, k, v: usual(layer, ids, q, k, v.clamp(-50, 50))}, "no fused step"),
        ({"last": torch.tanh}, "does more around attention"),
        ({"last": lambda x: 1 / 0}, "a trial raised ZeroDivisionError"),
    ],
)
def test_a_layer_that_differs_a_little_is_left_as_it_was(changes, reason, dtype):
    assert "fused 1 of 1" in served(Layer(), dtype)
    layer = Layer(**changes)
    line = served(layer, dtype)
    assert line.startswith("ropekit fused 0 of 1 attention layers, in table mode. It left 1 of Layer, since ")
    assert reason in line
    assert not any("forward" in vars(module) for module in layer.modules())
    assert (layer.k_norm.weight == 1).all()


class Adapted(nn.Module):
    """As in an engine, it can run only in a batch that has chosen its adapters."""

    def __init__(self, base_layer):
        super().__init__()
        self.base_layer = base_layer

    def forward(self, x):
        return self.base_layer(x) + self.chosen


@torch.no_grad()
def test_a_projection_with_lora_is_stood_in_for_and_then_used():
    layer = Layer()
    layer.qkv_proj = Adapted(layer.qkv_proj)
    assert "fused 1 of 1" in served(layer)
    layer.qkv_proj.chosen = torch.randn(sum(HEADS) * WIDTH)
    arguments = torch.arange(3), torch.randn(3, 16)
    torch.testing.assert_close(layer(*arguments), Layer.forward(layer, *arguments))


def test_a_norm_on_another_device_is_not_run():
    layer = Layer()
    layer.k_norm.to("meta")
    assert served(layer).endswith("It left 1 of Layer, since its k_norm is offloaded.")


def test_no_error_in_a_rotary_layer_stops_the_engine(monkeypatch):
    monkeypatch.setattr(RotaryEmbedding, "base", property(lambda _: {}["theta"], lambda *_: None), False)
    line = serve(Layer(), "exact", (Attend,), Side, torch.empty(0))
    assert line.endswith("RotaryEmbedding keeps its own angles, since a trial raised KeyError: 'theta'.")
