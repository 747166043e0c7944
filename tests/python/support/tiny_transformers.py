"""Tiny random transformers models, and inputs for them."""

import copy
import json

import tokenizers
import torch
import transformers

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
    # The rest differ in how their code is arranged.
    "gpt_neox": {},  # The function finds the slice of a wider head.
    "phi": {},  # The layer cuts the slice.
    "cohere": {},  # Each column of the tables is doubled.
    "glm": {"head_dim": 16},  # The tables are for split halves, but the pairs are interleaved.
    "nanochat": {},  # It turns the other way.
    "gpt_oss": {"head_dim": 16, "num_local_experts": 2, "num_experts_per_tok": 1, "rope_parameters": YARN},
    "deepseek_v2": MLA,  # It has one complex table.
    "phimoe": {  # The attention factor depends on the length.
        "num_local_experts": 2,
        "rope_parameters": YARN | {"short_mscale": 1.1, "long_mscale": 1.3},
    },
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


def save(model, folder):
    """Writes a checkpoint whose tokenizer reads "w7" as token 7."""
    words = {"?": 0, "\n": 60} | {f"w{token}": token for token in range(1, 60)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r"[^ \n]+|\n"), "removed", True
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "TokenizersBackend"}))
    model.save_pretrained(folder)


def prompts(length=10, device="cpu"):
    """Two prompts, the first of them padded on the left."""
    ids = torch.randint(3, 60, (2, length), device=device)
    ids[0, :4] = 0
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@torch.no_grad()
def logits(model, inputs):
    return model(**inputs, use_cache=False).logits


def logits_from(model, start):
    """The logits of one fixed prompt whose first token is at `start`."""
    ids = torch.tensor([[5, 9, 31, 7, 44, 12, 50, 8]])
    return logits(model, {"input_ids": ids, "position_ids": torch.arange(8)[None] + start})


def is_exact(model):
    """Only exact angles make a model indifferent to where its prompt starts."""
    return (logits_from(model, 2**24) - logits_from(model, 0)).abs().max() < CLOSE["atol"]


def kernel_calls(run):
    with torch.autograd.profiler.profile() as profile:
        run()
    return sum(event.name.startswith("ropekit::rotate") for event in profile.function_events)
