"""A tiny random model of each family, saved as transformers would save a real one."""

import torch
import transformers

VOCABULARY = 256
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 512}
SIZES |= {"initializer_range": 0.1, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WINDOW = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 64}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
LATENT = EXPERTS | {"n_routed_experts": 4, "first_k_dense_replace": 2, "n_group": 1, "topk_group": 1}
LATENT |= {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
LATENT |= {"head_dim": 64, "num_key_value_heads": 4, "rope_parameters": YARN | {"mscale_all_dim": 1.0}}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
GEMMA4 = WINDOW | {"global_head_dim": 64, "vocab_size_per_layer_input": VOCABULARY}

# Each is a model type of transformers, and what it adds to SIZES.
FAMILIES = {
    "llama": ("llama", {"rope_parameters": LLAMA3}),
    "mistral": ("mistral", {"sliding_window": 24}),
    "ministral3": ("ministral3", {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.5}}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"num_experts": 4}),
    "qwen3_vl": ("qwen3_vl", {"rope_parameters": MROPE}),
    "gemma3": ("gemma3_text", WINDOW),
    "gemma4": ("gemma4_text", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "gemma4_shared_kv": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": 2 * WINDOW["layer_types"], "num_kv_shared_layers": 2},
    ),
    "gpt_oss": (
        "gpt_oss",
        WINDOW
        | EXPERTS
        | {"num_local_experts": 4, "rope_parameters": YARN | {"beta_fast": 32, "beta_slow": 1}},
    ),
    "glm4_moe": ("glm4_moe", EXPERTS | {"n_routed_experts": 4, "use_qk_norm": True}),
    "deepseek_v2_lite": ("deepseek_v2", LATENT | {"q_lora_rank": None}),
    "deepseek_v3": ("deepseek_v3", LATENT | {"q_lora_rank": 64}),
}
# These do what no fused step does: a clamp, and a gate on attention's output.
OTHERS = {
    "olmo": ("olmo", {"clip_qkv": 8.0, "num_key_value_heads": 4}),
    "afmoe": ("afmoe", WINDOW | EXPERTS | {"num_experts": 4, "num_dense_layers": 2, "n_group": 1}),
}


def save(name, folder):
    model_type, settings = (FAMILIES | OTHERS)[name]
    torch.manual_seed(0)
    if name == "qwen3_vl":
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1}
        vision |= {"out_hidden_size": 128, "deepstack_visual_indexes": [0]}
        config = transformers.Qwen3VLConfig(text_config=SIZES | settings, vision_config=vision)
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
    for key, weight in model.named_parameters():
        if "norm" in key and "attn" in key:
            weight.data.uniform_(0.5, 1.5)
    if name == "ministral3":  # vLLM reads this from Mistral's own format of config.
        model.config.llama_4_scaling = {"original_max_position_embeddings": 64, "beta": 0.5}
    model.save_pretrained(folder)
    return str(folder)
