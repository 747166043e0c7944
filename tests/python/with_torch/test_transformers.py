"""`patch` finds the live model's rotation, or refuses. test_transformers_uses.py has what one then does."""

import copy
import functools
from unittest import mock

import pytest
import torch
import transformers

from ropekit import Rope
from ropekit.transformers import patch, unpatch
from tiny_transformers import (
    CLOSE,
    MODELS,
    YARN,
    is_exact,
    kernel_calls,
    logits,
    logits_from,
    prompts,
    tiny,
)

LLAMA = transformers.models.llama.modeling_llama


def assert_same_logits(model, stock, length=10):
    inputs = prompts(length)
    torch.testing.assert_close(logits(model, inputs), logits(stock, inputs), **CLOSE)


@pytest.mark.parametrize("name", MODELS)
def test_a_patched_model_generates_what_the_stock_one_does(name, device):
    stock, inputs = tiny(name).to(device), prompts(device=device)
    model = patch(copy.deepcopy(stock))
    torch.testing.assert_close(logits(model, inputs), logits(stock, inputs), **CLOSE)
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    ours, theirs = model.generate(**inputs, **options), stock.generate(**inputs, **options)
    assert torch.equal(ours.sequences, theirs.sequences)
    torch.testing.assert_close(ours.logits, theirs.logits, **CLOSE)
    for our_layer, their_layer in zip(
        ours.past_key_values.layers, theirs.past_key_values.layers, strict=True
    ):
        torch.testing.assert_close(
            (our_layer.keys, our_layer.values), (their_layer.keys, their_layer.values), **CLOSE
        )


@pytest.mark.parametrize("name", MODELS)
def test_ropekits_kernel_makes_the_tables_and_only_layers_with_a_qk_norm_change(name):
    model = tiny(name)
    kinds = {module: type(module) for module in model.modules()}
    fused = [type(module).__name__ for module in kinds if hasattr(module, "q_norm")]
    patch(model)
    logits(model, prompts())
    assert kernel_calls(lambda: logits(model, prompts())) == (2 if name == "gemma3_text" else 1) + len(fused)
    changed = [kind.__name__ for module, kind in kinds.items() if type(module) is not kind]
    assert any(name.endswith("RotaryEmbedding") for name in changed)
    assert [name for name in changed if not name.endswith("RotaryEmbedding")] == fused


@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_an_unedited_model_gets_the_bits_of_its_configs_rope(name):
    model, ids = patch(tiny(name)), torch.tensor([[3, 2**31 - 1]])
    rope = Rope.from_config(model.config)
    cos, sin = model.model.rotary_emb(torch.zeros(1, 2, 1), ids)
    unit = torch.eye(2).repeat_interleave(rope.head_dim // 2, 1)[0].repeat(1, 2, 1, 1)
    want = rope.apply(unit, None, ids)[0][:, :, 0].chunk(2, -1)
    assert torch.equal(cos.chunk(2, -1)[0], want[0])
    assert torch.equal(sin.chunk(2, -1)[1], want[1])


@pytest.mark.parametrize("name", ["phi3", "llama dynamic", "phimoe"])
def test_the_rotation_follows_the_sequence_length_as_the_stock_one_does(name):
    stock = tiny(name)
    logits(stock, prompts(30))  # Dynamic NTK remembers this length, and the probes must not disturb that.
    model = patch(copy.deepcopy(stock))
    for length in (20, 8, 21, 40, 30, 8):
        assert_same_logits(model, stock, length)


def test_an_images_tokens_get_three_axes():
    stock = tiny("qwen2_vl")
    ids = torch.tensor([[5, 62, *[60] * 6, 63, 7, 8]])
    inputs = {"input_ids": ids, "mm_token_type_ids": (ids == 60).int()}
    inputs |= {"pixel_values": torch.randn(24, 24), "image_grid_thw": torch.tensor([[1, 4, 6]])}
    torch.testing.assert_close(logits(patch(copy.deepcopy(stock)), inputs), logits(stock, inputs), **CLOSE)


@pytest.mark.parametrize("name", ["qwen2", "gemma3_text", "deepseek_v2"])
def test_only_a_patched_model_is_indifferent_to_where_its_prompt_starts(name):
    model = tiny(name)
    assert not is_exact(model)
    assert is_exact(patch(model))


def test_fractional_positions_are_exact_too():
    stock = tiny("qwen2")
    model, half = patch(copy.deepcopy(stock)), torch.tensor([0.5, 0, 0.25, 0] * 2, dtype=torch.float64)
    torch.testing.assert_close(logits_from(model, half + 2**24), logits_from(stock, half), **CLOSE)


@pytest.mark.parametrize("scale", [-1, 8])
@pytest.mark.parametrize("when", ["before", "after"])
def test_fractional_positions_keep_a_frequencys_whole_turns(scale, when):
    stock, fractions = tiny("qwen2"), torch.arange(8) / 8
    model = copy.deepcopy(stock)
    if when == "after":
        patch(model)
    for each in (stock, model):
        each.model.rotary_emb.inv_freq.mul_(scale)
    if when == "before":
        patch(model)
    torch.testing.assert_close(logits_from(model, fractions), logits_from(stock, fractions), **CLOSE)


def test_tables_that_are_edited_in_inference_mode_take_effect():
    def halve(module, arguments, tables):
        for table in tables:
            table.mul_(0.5)

    stock = tiny("qwen2")
    model = patch(copy.deepcopy(stock))
    with torch.inference_mode():
        assert is_exact(model)
        for each in (stock, model):
            each.model.rotary_emb.register_forward_hook(halve)
        assert_same_logits(model, stock)


def test_a_forward_that_is_replaced_on_the_rotary_class_takes_effect():
    stock = tiny("qwen2")
    earlier, kind = patch(copy.deepcopy(stock)), type(stock.model.rotary_emb)
    forward = kind.forward
    with mock.patch.object(kind, "forward", lambda self, x, position_ids: forward(self, x, position_ids / 4)):
        assert_same_logits(earlier, stock)
        assert_same_logits(patch(copy.deepcopy(stock)), stock)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_edit_that_only_later_positions_show_takes_effect(compiled):
    stock = tiny("qwen2", num_hidden_layers=1)
    model, kind = patch(copy.deepcopy(stock)), type(stock.model.rotary_emb)
    model, forward = torch.compile(model, backend="eager") if compiled else model, kind.forward
    with mock.patch.object(
        kind, "forward", lambda self, x, position_ids: forward(self, x, position_ids.clamp(max=5))
    ):
        assert_same_logits(model, stock)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("rotate_half", lambda stock: lambda x: -stock(x)),
        ("apply_rotary_pos_emb", lambda stock: lambda q, k, cos, sin: stock(q, 2 * k, cos, sin)),
        (
            "eager_attention_forward",
            lambda stock: lambda layer, q, *rest, **more: stock(layer, 3 * q, *rest, **more),
        ),
    ],
)
def test_a_function_that_is_replaced_in_the_models_file_takes_effect(name, change, monkeypatch):
    stock = tiny("llama", attn_implementation="eager")
    earlier, before = patch(copy.deepcopy(stock)), logits_from(stock, 0)
    monkeypatch.setattr(LLAMA, name, change(getattr(LLAMA, name)))
    assert not torch.allclose(logits_from(stock, 0), before, **CLOSE)
    for model in (earlier, patch(copy.deepcopy(stock))):
        torch.testing.assert_close(logits_from(model, 2**24), logits_from(stock, 0), **CLOSE)


def test_a_rotary_module_can_be_rebuilt_from_a_patched_ones_class():
    stock = tiny("qwen2")
    model = patch(copy.deepcopy(stock))
    for each in (stock, model):
        each.config.rope_parameters["rope_theta"] = 50.0
        each.model.rotary_emb = type(each.model.rotary_emb)(each.config)
    assert_same_logits(model, stock)
    assert is_exact(patch(model))


EDITS = {
    "in place": lambda rotary: rotary.inv_freq.div_(4),
    "one pair": lambda rotary: rotary.inv_freq.data[1].zero_(),
    "replaced": lambda rotary: setattr(rotary, "inv_freq", rotary.inv_freq.flip(0)),
    "negated": lambda rotary: rotary.inv_freq.neg_(),
    "factor": lambda rotary: setattr(rotary, "attention_scaling", 1.2),
    "config alone": lambda rotary: rotary.config.rope_parameters.update(rope_theta=50.0),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_the_live_module_decides_the_rotation(edit, when):
    stock, model = tiny("qwen2"), tiny("qwen2")
    model.load_state_dict(stock.state_dict())
    if when == "after":
        logits(patch(model), prompts())
    for each in (stock, model):
        EDITS[edit](each.model.rotary_emb)
    if when == "before":
        patch(model)
    assert_same_logits(model, stock)
    assert is_exact(model)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_after_compiling_takes_effect(edit):
    stock = tiny("qwen2", num_hidden_layers=1)
    model = patch(copy.deepcopy(stock))
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    logits_from(compiled, 0)
    for each in (stock, model):
        EDITS[edit](each.model.rotary_emb)
    torch.testing.assert_close(logits_from(compiled, 2**24), logits_from(stock, 0), **CLOSE)


CHANGES = {
    "negated": lambda cos, sin: (cos, -sin),
    "swapped": lambda cos, sin: (sin, cos),
    "written": lambda cos, sin: (cos.mul_(0.5), sin),
    "written unseen": lambda cos, sin: (cos, sin.data.neg_() + 0 * cos.data.mul_(0.5)),
    "one channel": lambda cos, sin: (cos.index_fill_(-1, torch.tensor([9]), 0), sin),
}


@pytest.mark.parametrize(("change", "compiled"), [*((name, False) for name in CHANGES), ("written", True)])
def test_tables_that_a_hook_changes_are_used_as_changed(change, compiled):
    stock = tiny("qwen2", num_hidden_layers=1)
    stock.model.rotary_emb.register_forward_hook(lambda module, args, tables: CHANGES[change](*tables))
    model = patch(copy.deepcopy(stock))
    assert_same_logits(torch.compile(model, backend="eager") if compiled else model, stock)


def test_a_subclass_of_a_layer_is_served_through_super():
    class Halved(LLAMA.LlamaAttention):
        def forward(self, *args, **kwargs):
            output, weights = super().forward(*args, **kwargs)
            return output / 2, weights

    stock = tiny("llama")
    stock.model.layers[1].self_attn.__class__ = Halved
    model = patch(copy.deepcopy(stock))
    assert_same_logits(model, stock)
    assert is_exact(model)


def test_a_patch_touches_one_instance_and_comes_off_whole():
    model, inputs, names = tiny("llama"), prompts(), dict(vars(LLAMA))
    other, before, parts, keys = (
        copy.deepcopy(model),
        logits(model, inputs),
        outline(model),
        [*model.state_dict()],
    )
    assert patch(patch(model), threads=2) is model
    assert list(model.state_dict()) == keys
    assert is_exact(model)
    assert torch.equal(logits(other, inputs), before)
    assert vars(LLAMA) == names
    assert unpatch(unpatch(model)) is model
    assert outline(model) == parts
    assert torch.equal(logits(model, inputs), before)


def test_patching_draws_no_random_numbers():
    model, state = tiny("llama"), torch.get_rng_state()
    patch(model)
    assert torch.equal(torch.get_rng_state(), state)


def outline(model):
    return [(module, type(module), set(vars(module))) for module in model.modules()]


def assert_refused(model, reason, error=ValueError, **options):
    parts = outline(model)
    with pytest.raises(error, match=reason):
        patch(model, **options)
    assert outline(model) == parts


def test_a_model_with_no_rotation_is_refused():
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=8)
    assert_refused(transformers.GPT2Model(config), "GPT2Model has no rotary module", TypeError)


def test_a_rope_is_refused_for_a_function_that_is_no_rotation():
    def shear(q, k, cos, sin):
        return q * cos[:, None] + q.flip(-1) * sin[:, None], k

    with mock.patch.object(LLAMA, "apply_rotary_pos_emb", shear):
        assert_refused(tiny("llama"), "nothing shows that rope fits", rope=Rope(16, pairing="split_half"))


def test_angles_that_stop_growing_far_out_are_refused():
    class ClampedRotary(LLAMA.LlamaRotaryEmbedding):
        def forward(self, x, position_ids):
            return super().forward(x, position_ids.clamp(max=63))

    model = tiny("llama")
    model.model.rotary_emb.__class__ = ClampedRotary
    assert_refused(model, r"model.rotary_emb \(ClampedRotary\): its angles are not a frequency times")


def test_learnt_frequencies_are_refused_until_they_are_frozen():
    model = tiny("llama")
    model.model.rotary_emb.inv_freq = torch.nn.Parameter(model.model.rotary_emb.inv_freq)
    assert_refused(model, "parameters to learn")
    stock = copy.deepcopy(model.requires_grad_(False))
    assert_same_logits(patch(model), stock)
    assert is_exact(model)


def test_a_stored_table_is_refused():
    class StoredRotary(LLAMA.LlamaRotaryEmbedding):
        def forward(self, x, position_ids):
            return tuple(table[0, position_ids] for table in super().forward(x, torch.arange(64)[None]))

    model = tiny("llama")
    model.model.rotary_emb.__class__ = StoredRotary
    assert_refused(model, "stored table")


@pytest.mark.parametrize("slowed_by", [1, 4])
def test_a_model_on_the_meta_device_follows_the_values_that_it_later_gets(slowed_by):
    stock = tiny("qwen2")
    stock.model.rotary_emb.inv_freq.div_(slowed_by)
    with torch.device("meta"):
        model = patch(tiny("qwen2"))
    model.to_empty(device="cpu").load_state_dict(stock.state_dict())
    model.model.rotary_emb.inv_freq.copy_(stock.model.rotary_emb.inv_freq)
    assert_same_logits(model, stock)
    assert is_exact(model)


def test_a_model_without_values_or_a_config_is_refused():
    model = tiny("llama").to("meta")
    del model.model.rotary_emb.config
    assert_refused(model, "meta device")


def test_a_forward_that_another_library_replaced_is_refused():
    model = tiny("llama")
    model.model.rotary_emb.forward = lambda x, position_ids: (x, x)
    assert_refused(model, r"model.rotary_emb .*replaced its forward")


def test_a_layer_whose_forward_another_library_replaced_is_served():
    stock = tiny("llama")
    model = copy.deepcopy(stock)
    layer = model.model.layers[1].self_attn
    layer.forward = functools.partial(type(layer).forward, layer)
    torch.testing.assert_close(logits_from(patch(model), 2**24), logits_from(stock, 0), **CLOSE)


def with_parameters(model, name, parameters):
    other = tiny(name, rope_parameters=parameters)
    other.load_state_dict(model.state_dict())
    return other


@pytest.mark.parametrize("name", ["llama", "llama dynamic", "deepseek_v2", "nanochat", "cohere"])
@pytest.mark.parametrize(
    "parameters", [{"rope_type": "default", "rope_theta": 30.0}, YARN], ids=["theta", "yarn"]
)
def test_a_given_rope_acts_as_a_model_built_with_it_does(name, parameters):
    model = tiny(name)
    own, rebuilt = copy.deepcopy(model), with_parameters(model, name, parameters)
    assert_same_logits(patch(model, rope=Rope.from_config(rebuilt.config)), rebuilt, 30)
    assert_same_logits(patch(model), own, 30)


def test_a_given_rope_keeps_the_models_axes():
    model = tiny("qwen2_vl").model.language_model
    parameters = MODELS["qwen2_vl"]["rope_parameters"] | {"rope_theta": 30.0}
    rebuilt = tiny("qwen2_vl", rope_parameters=parameters).model.language_model
    patch(model, rope=Rope(16, pairing="split_half", theta=30))
    x, ids = torch.zeros(2, 5, 1), torch.randint(20, (3, 2, 5))
    torch.testing.assert_close(model.rotary_emb(x, ids), rebuilt.rotary_emb(x, ids))


def test_a_rope_for_one_layer_type_leaves_the_others():
    model = tiny("gemma3_text")
    parameters = MODELS["gemma3_text"]["rope_parameters"] | {"full_attention": YARN}
    rebuilt = with_parameters(model, "gemma3_text", parameters)
    patch(model, rope={"full_attention": Rope.from_config(rebuilt.config, "full_attention")})
    assert_same_logits(model, rebuilt)


@pytest.mark.parametrize(
    ("rope", "error", "reason"),
    [
        (Rope(8, pairing="split_half"), ValueError, "rotary_dim 8, but the model rotates 16"),
        (Rope(16, pairing="interleaved"), ValueError, "the model's is 'split_half'"),
        (Rope(16, pairing="split_half", pair_axis=[0, 1] * 4), ValueError, "2 axes"),
        ({"full_attention": Rope(16, pairing="split_half")}, ValueError, "has one rotation"),
        ({"rope_theta": 1e6}, TypeError, "a Rope"),
        (1e6, TypeError, "a Rope"),
    ],
)
def test_a_rope_that_does_not_fit_is_refused(rope, error, reason):
    model = patch(tiny("llama"), rope=Rope(16, pairing="split_half", theta=30))
    before = logits_from(model, 0)
    assert_refused(model, reason, error, rope=rope)
    assert torch.equal(logits_from(model, 0), before)


def test_a_given_rope_is_not_used_past_the_length_that_it_was_built_for():
    stock = tiny("llama dynamic")
    model = patch(copy.deepcopy(stock), rope=Rope.from_config(stock.config, seq_len=20))
    assert_same_logits(model, stock, 20)
    with pytest.raises(ValueError, match="seq_len=21"):
        logits(model, prompts(21))
    compiled = torch.compile(model.model.rotary_emb, backend="aot_eager")
    x, ids = torch.zeros(1, 2, 1), torch.tensor([[0, 19]])
    torch.testing.assert_close(compiled(x, ids), model.model.rotary_emb(x, ids))
    with pytest.raises(RuntimeError, match="larger seq_len"):
        compiled(x, ids + 1)


def test_from_config_takes_a_transformers_config():
    assert Rope.from_config(tiny("qwen3").config) == Rope(24, pairing="split_half", scaling=YARN)
