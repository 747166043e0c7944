import copy
import pickle

import pytest
import torch
import transformers

from ropekit import Rope
from ropekit.transformers import FAMILIES, patch, unpatch

TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.3,  # Large enough that attention, and so the rotation, decides the logits.
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e3, "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e3, "partial_rotary_factor": 0.5}
LONGROPE |= {"short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [2.0, 3.0, 4.0, 5.0]}
MLA = {"num_key_value_heads": 2, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 8}
MLA |= {"qk_nope_head_dim": 12, "qk_rope_head_dim": 8, "first_k_dense_replace": 2}
MODELS = {
    "llama": {"rope_parameters": LLAMA3},
    "llama dynamic": {
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e3, "factor": 2.0},
        "max_position_embeddings": 12,
    },
    "mistral": {"sliding_window": 6},
    "mixtral": {"num_local_experts": 2},
    "qwen2": {},
    "qwen3": {"head_dim": 24, "rope_parameters": YARN},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gemma2": {"head_dim": 8},
    "gemma3_text": {
        "head_dim": 8,
        "query_pre_attn_scalar": 8,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
            "full_attention": {"rope_type": "linear", "rope_theta": 1e4, "factor": 8.0},
        },
    },
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 20},
    "deepseek_v3": MLA | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    "deepseek_v3 split_half": MLA | {"rope_interleave": False},
    "qwen2_vl": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e3, "mrope_section": [2, 3, 3]}},
}
# The stock rotation rounds its angles to float32, and two layers amplify that.
CLOSE = {"rtol": 0, "atol": 1e-4}


def tiny(name, **overrides):
    family, settings = (
        name.split()[0],
        copy.deepcopy({"max_position_embeddings": 64} | TINY | MODELS[name] | overrides),
    )
    if family != "qwen2_vl":
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(family, **settings)
        ).eval()
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    tokens = {
        "image_token_id": 60,
        "video_token_id": 61,
        "vision_start_token_id": 62,
        "vision_end_token_id": 63,
    }
    config = transformers.Qwen2VLConfig(text_config=settings, vision_config=vision, **tokens)
    return transformers.Qwen2VLForConditionalGeneration(config).eval()


def prompts(length=10, device="cpu"):
    """Two prompts, the first of them padded on the left."""
    ids = torch.randint(3, 60, (2, length), device=device)
    ids[0, :4] = 0
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@torch.no_grad()
def logits(model, inputs):
    return model(**inputs, use_cache=False).logits


def test_every_family_is_tested():
    assert {name.split()[0].removesuffix("_text") for name in MODELS} == set(FAMILIES)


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
def test_ropekits_rotation_is_what_a_patched_model_runs(name, monkeypatch):
    model, inputs = patch(tiny(name)), prompts()
    right = logits(model, inputs)
    monkeypatch.setattr(Rope, "apply", lambda rope, q, k, *args, **kwargs: (q, k))
    assert (logits(model, inputs) - right).abs().max() > 100 * CLOSE["atol"]


@pytest.mark.parametrize("name", ["phi3", "llama dynamic"])
def test_the_rotation_follows_the_sequence_length_up_and_down(name):
    stock = tiny(name)
    model = patch(copy.deepcopy(stock))
    for length in (8, 20, 21, 40, 8):
        inputs = prompts(length)
        torch.testing.assert_close(logits(model, inputs), logits(stock, inputs), **CLOSE)


def test_an_images_tokens_get_three_axes():
    stock = tiny("qwen2_vl")
    ids = torch.tensor([[5, 62, *[60] * 6, 63, 7, 8]])
    inputs = {"input_ids": ids, "mm_token_type_ids": (ids == 60).int()}
    inputs |= {"pixel_values": torch.randn(24, 24), "image_grid_thw": torch.tensor([[1, 4, 6]])}
    torch.testing.assert_close(logits(patch(copy.deepcopy(stock)), inputs), logits(stock, inputs), **CLOSE)


def test_only_a_patched_model_is_indifferent_to_where_its_prompt_starts():
    model, ids = tiny("qwen2"), torch.randint(3, 60, (1, 10))

    def drift():
        near, far = (
            logits(model, {"input_ids": ids, "position_ids": torch.arange(10)[None] + at})
            for at in (0, 2**24)
        )
        return (far - near).abs().max()

    assert drift() > 0.1
    patch(model)
    assert drift() < CLOSE["atol"]


@pytest.mark.parametrize("name", ["qwen3", "deepseek_v3"])
def test_a_patched_model_trains_as_the_stock_one_does(name):
    stock, ids = tiny(name), prompts()["input_ids"]
    models = patch(copy.deepcopy(stock)), stock
    gradients = [torch.autograd.grad(x(ids, labels=ids).loss, list(x.parameters())) for x in models]
    torch.testing.assert_close(*gradients, **CLOSE)


def test_a_patch_touches_one_instance_and_comes_off_whole():
    model, inputs = tiny("llama"), prompts()
    other, before, modules, keys = (
        copy.deepcopy(model),
        logits(model, inputs),
        list(model.modules()),
        list(model.state_dict()),
    )
    assert patch(patch(model), threads=2) is model
    assert list(model.state_dict()) == keys
    assert not torch.equal(logits(model, inputs), before)
    assert torch.equal(logits(other, inputs), before)
    assert unpatch(unpatch(model)) is model
    assert list(model.modules()) == modules
    assert torch.equal(logits(model, inputs), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_patched_model_is_patched_and_uses_its_own_weights(duplicate):
    model, inputs = patch(tiny("llama")), prompts()
    twin, expected = duplicate(model), logits(model, inputs)
    torch.nn.init.zeros_(model.model.layers[0].self_attn.q_proj.weight)
    assert torch.equal(logits(twin, inputs), expected)


def test_a_patched_model_compiles_whole():
    model, inputs = patch(tiny("llama", num_hidden_layers=1)), prompts()
    assert torch.equal(
        logits(torch.compile(model, fullgraph=True, backend="eager"), inputs), logits(model, inputs)
    )


def test_an_unknown_family_is_refused():
    config = transformers.AutoConfig.for_model("gpt_neox", **TINY)
    with pytest.raises(TypeError, match="GPTNeoXForCausalLM is not of a family"):
        patch(transformers.AutoModelForCausalLM.from_config(config))


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_a_model_with_one_altered_layer_is_left_as_it_was(error):
    model, inputs = tiny("llama"), prompts()
    before, attention = logits(model, inputs), model.model.layers[1].self_attn
    if error is TypeError:
        attention.__class__ = type("LlamaAttention", (type(attention),), {})
    else:
        attention.forward = attention.forward
    with pytest.raises(error, match="layer 1"):
        patch(model)
    assert torch.equal(logits(model, inputs), before)


def test_from_config_takes_a_transformers_config():
    assert Rope.from_config(tiny("qwen3").config) == Rope(24, pairing="split_half", scaling=YARN)
