"""Builds a tiny random model of any diffusers class, by shrinking its defaults, and finds inputs for it.

A head keeps its default width, so the rotation is the one that the class has by default.
"""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import diffusers
import torch
from diffusers.models import embeddings
from torch import Tensor, nn

BATCH, HEADS, TEXT, WIDTH = 2, 2, 5, 32  # WIDTH is that of the text and of every other condition.
FRAMES, HEIGHT, COLUMNS = 2, 4, 6
TOKENS = FRAMES * (HEIGHT // 2) * (COLUMNS // 2)

COUNTS_OF_HEADS = r"(audio_|decoder_|text_|.*connector_)?(num|n|dit)_(cross_)?(attention_)?heads"
MODEL_WIDTHS = r"hidden_size|dim|model_dim|dit_dim|embed_dim|model_channels"
# What a setting becomes, by a pattern for its name. The first match counts.
SMALL = {
    r"num_text_layers|num_decoder_layers": None,
    r".*(layers|_blocks|depth)": 1,
    COUNTS_OF_HEADS: HEADS,
    r"(.*key_value|num_kv)_(attention_)?heads": 1,
    r"n_kv_heads": HEADS,
    r".*(ffn?|intermediate|ff_inner)_.*(dim|size)": WIDTH,
    r"(.*text.*|cap.*|context_in|joint_attention|pooled_projection)_(dim|channels).*": WIDTH,
    r"(llm_features|condition|source|target|cond_token|global_cond|cross_attention_input)_dim": WIDTH,
    r"(global_states_input|in_audio|image_embed|approximator_hidden|timbre_hidden|image_proj)_dim": WIDTH,
    r"cross_attention_dim.*|time_embed.*_dim|vocab_size|target_vocab_size|pos_embed_max_size": WIDTH,
    r"text_len.*": TEXT,
}
_IMAGE = {"in_channels": 4, "patch_size": 2}
_ROTATING = {"use_rotary_positional_embeddings": True}
_HUNYUAN_DIT = _IMAGE | {"sample_size": 4, "hidden_size": 176, "use_style_cond_and_image_meta_size": False}
_LTX2 = {"cross_attention_dim": 256, "audio_cross_attention_dim": 128, "rope_type": "split"}
# What some classes need besides, by a pattern for their names.
SETTINGS: dict[str, dict[str, Any]] = {
    "AceStep": {"encoder_hidden_size": WIDTH, "fsq_dim": 256},
    "AnimaText": {"model_dim": WIDTH},
    "AutoencoderSAME": {
        "patch_size": 2,
        "encoder_c_mults": (1,),
        "encoder_strides": (2,),
        "encoder_transformer_depths": (1,),
    },
    "AutoencoderKL": {"block_out_channels": (WIDTH,) * 6},
    "BriaFibo2": {"injection_layer_ids": (0,)},
    "CosmosControl": {"in_channels": 18},
    "Cosmos3": {"dtype": "float32"},
    "CosmosTransformer": {"concat_padding_mask": False},
    "HunyuanImage": {"text_embed_2_dim": WIDTH},
    "HunyuanVideoFrame": {"has_clean_x_embedder": True, "has_image_proj": True},
    "LuminaNext": {"num_kv_heads": HEADS},
    "Helios": {"has_multi_term_memory_patch": False},
    "Kandinsky6Transformer": {"visual_cond": False},
    "LTX2Text": {
        "text_proj_in_factor": 1,
        "caption_channels": 256,
        "video_connector_num_learnable_registers": 4,
        "audio_connector_num_learnable_registers": 4,
    },
    "Nucleus": {"moe_enabled": False},
    "OmniGen": {"pad_token_id": 0, "rope_scaling": {"long_factor": [1.0] * 48, "short_factor": [1.0] * 48}},
    "WanAnimateT": {"motion_encoder_size": 16, "motion_encoder_channel_sizes": {"4": 16, "8": 16, "16": 16}},
    "ZImageControl": {
        "control_layers_places": [0],
        "control_refiner_layers_places": [0],
        "control_in_dim": 16,
    },
    "Allegro": {"cross_attention_dim": 192},
    "CogVideoX|ConsisID": _ROTATING,
    "EasyAnimate": _IMAGE | {"out_channels": 4, "num_layers": 2, "mmdit_layers": 1},
    "HiDream": {
        "patch_size": 2,
        "caption_channels": [WIDTH] * 2,
        "llama_layers": [0, 1],
        "axes_dims_rope": (64, 32, 32),
    },
    "HunyuanDiT2DModel": _HUNYUAN_DIT,
    "HunyuanDiT2DControl": _HUNYUAN_DIT | {"transformer_num_layers": 4},
    "LTXVideo": {"cross_attention_dim": 128},
    "LTX2VideoT|SanaWMLTX2": _LTX2,
    "PRX": {"axes_dim": [32, 32]},
    "SanaVideo": {"cross_attention_dim": 224},
    "WanVACE": {"vace_layers": [0]},
}


def defaults(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {x.name: x.default for x in parameters if x.kind is not x.VAR_KEYWORD and x.name != "self"}


def tiny_model(kind: Any) -> nn.Module:
    given = defaults(kind.__init__)
    heads = next((x for name, x in given.items() if re.fullmatch(COUNTS_OF_HEADS, name)), None)
    settings = {}
    for name, value in given.items():
        small = next((small for pattern, small in SMALL.items() if re.fullmatch(pattern, name)), None)
        if type(value) is int and re.fullmatch(MODEL_WIDTHS, name):
            head_dim = value // heads if heads else sum(given.get("axes_dims", [64]))
            settings[name] = HEADS * given.get("head_dim", given.get("attention_head_dim", head_dim))
        elif type(value) is int and small is not None:
            settings[name] = small
    for pattern, more in SETTINGS.items():
        if re.match(pattern, kind.__name__):
            settings |= {name: value for name, value in more.items() if name in given}
    torch.manual_seed(0)
    model: nn.Module = kind(**settings).float().eval()
    if hasattr(kind, "from_transformer") and "ZImage" in kind.__name__:  # It borrows the transformer's parts.
        model = kind.from_transformer(model, tiny_model(diffusers.ZImageTransformer2DModel))
        model.gradient_checkpointing = False
    # No branch may start at zero, and a swap of two norms must show.
    for name, weight in model.named_parameters():
        if weight.ndim == 1 and re.search("norm.*weight", name):
            nn.init.uniform_(weight, 0.5, 2)
        elif weight.ndim > 1:
            nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    return model


def _ones(*shape: int) -> Tensor:
    return torch.ones(shape, dtype=torch.int64)


def _table(head_dim: int, tokens: int, **options: Any) -> Any:
    options = {"use_real": True} | options
    return embeddings.get_1d_rotary_pos_embed(head_dim, 3 * torch.rand(tokens), **options)


def _grid_positions() -> list[Tensor]:
    return [torch.arange(FRAMES), torch.arange(HEIGHT // 2), torch.arange(COLUMNS // 2)]


def inputs_for(model: Any) -> Iterator[dict[str, Any]]:
    """Gives arguments that the model's `forward` may accept, with its latents in each usual layout."""
    config, parameters = model.config, defaults(model.forward)
    widths = ("in_channels", "in_visual_dim", "io_channels", "latent_dim")
    channels = next((config[name] for name in widths if name in config), WIDTH)
    axes, grid = len(config.get("axes_dims_rope", "fhw")), (FRAMES, HEIGHT, COLUMNS)
    layouts = [(TOKENS, channels), (channels, *grid), (FRAMES, channels, *grid[1:]), (channels, *grid[1:])]
    text, mask = torch.randn(BATCH, TEXT, WIDTH), _ones(BATCH, TEXT).bool()
    for layout in [*layouts, (channels, TOKENS), (*grid, channels)]:
        x = torch.randn(BATCH, *layout)
        by_pattern = {
            "hidden_states|controlnet_cond|(controls_)?latents": x,
            "(r_)?timesteps?(_r)?|t": torch.tensor([0.3, 0.8]),
            "(audio_)?encoder_hidden_states(_t5|_2)?|text_bth": text,
            "(text|lyric|source|refer.*)_hidden_states.*": text,
            "(audio_)?encoder_(attention_|hidden_states_)?mask(_2)?|(text|lyric)_.*mask.*": mask,
            "pooled_projections|pooled_embeds|global_hidden_states": torch.randn(BATCH, WIDTH),
            "(target_)?input_ids": torch.randint(1, WIDTH, (BATCH, TEXT)),
            "img_ids": 9 * torch.rand(TOKENS, axes),
            "txt_ids": torch.rand(TEXT, axes),
            "position_ids": torch.randint(9, (TEXT + TOKENS, axes)),
            "img_shapes|shape_list": [[(FRAMES, HEIGHT // 2, COLUMNS // 2)]] * BATCH,
            "original_size|target_size|crop_coords": torch.rand(BATCH, 2),
            "text_rope_pos|text_indices|text_indexes": torch.arange(TEXT),
            "num_frames": FRAMES,
            "height": HEIGHT // 2,
            "width": COLUMNS // 2,
            "guidance": torch.rand(BATCH) if config.get("guidance_embeds") else None,
        }
        pairs = itertools.product(parameters, by_pattern)
        inputs = {name: by_pattern[pattern] for name, pattern in pairs if re.fullmatch(pattern, name)}
        for pattern, more in _more_inputs().items():
            if re.match(pattern, type(model).__name__):
                inputs |= {name: value for name, value in more.items() if name in parameters}
        yield inputs


def _more_inputs() -> dict[str, dict[str, Any]]:
    """What some classes need besides, by a pattern for their names."""

    def normal(*shape: int) -> Tensor:
        return torch.randn(BATCH, *shape)

    pixels, joint = TOKENS // FRAMES, TEXT + TOKENS
    by_frame, images = torch.rand(BATCH, FRAMES), list(normal(16, 1, HEIGHT, COLUMNS))
    angles = normal(HEADS, TOKENS, 64)
    allegro = [_table(32, 4, repeat_interleave_real=False) for _ in "fhw"]
    return {
        "AceStep": {
            "hidden_states": normal(TOKENS, 64),
            "context_latents": normal(TOKENS, 128),
            "refer_audio_order_mask": torch.arange(BATCH),
        },
        "AceStepAudioTokenDe": {"hidden_states": normal(TOKENS, 256)},
        "AceStepAudioTokenizer": {"hidden_states": normal(TOKENS, 5, 64)},
        "Allegro": {"image_rotary_emb": (allegro, list(torch.randint(4, (3, 1, TOKENS))))},
        "AnyFlow": {"timestep": by_frame, "r_timestep": by_frame / 2, "chunk_partition": [1, 1]},
        "AutoencoderSAME": {"sample": normal(2, 32)},
        "BriaFibo2": {"encoder_hidden_states": normal(2, TEXT, WIDTH)},
        "BriaFiboT": {"text_encoder_layers": [normal(TEXT, WIDTH)] * 2},
        "CogVideoX|ConsisID": {"image_rotary_emb": _table(64, TOKENS)},
        "Cosmos3": {
            "input_ids": torch.arange(TEXT),
            "position_ids": torch.randint(9, (3, joint)),
            "und_len": TEXT,
            "sequence_length": joint,
            "vision_tokens": [torch.randn(1, 48, FRAMES, HEIGHT, COLUMNS)],
            "vision_token_shapes": [(FRAMES, HEIGHT // 2, COLUMNS // 2)],
            "vision_sequence_indexes": torch.arange(TEXT, joint),
            "vision_mse_loss_indexes": torch.arange(TEXT, joint),
            "vision_timesteps": torch.rand(TOKENS),
            "vision_noisy_frame_indexes": [torch.arange(FRAMES)],
        },
        "CosmosControl": {
            "controls_latents": normal(16, FRAMES, HEIGHT, COLUMNS),
            "latents": normal(16, FRAMES, HEIGHT, COLUMNS),
            "condition_mask": normal(1, FRAMES, HEIGHT, COLUMNS),
            "padding_mask": torch.zeros(1, 1, HEIGHT, COLUMNS),
        },
        "EasyAnimate": {"encoder_hidden_states_t5": None},
        "Ernie": {"text_lens": torch.tensor([TEXT, 3])},
        "GlmImage": {"prior_token_id": _ones(BATCH, pixels), "prior_token_drop": torch.zeros(BATCH).bool()},
        "HiDream": {"encoder_hidden_states_llama3": torch.randn(2, BATCH, TEXT, WIDTH), "img_ids": None},
        "HunyuanDiT": {"image_rotary_emb": _table(88, pixels), "controlnet_cond": normal(4, HEIGHT, COLUMNS)},
        "HunyuanImage|HunyuanVideo15": {"image_embeds": normal(TEXT, WIDTH), "timestep_r": None},
        "HunyuanVideoFrame": {
            "image_embeds": normal(TEXT, WIDTH),
            "indices_latents": torch.arange(FRAMES),
            "latents_clean": normal(16, 1, HEIGHT, COLUMNS),
            "indices_latents_clean": torch.arange(1),
            "latents_history_2x": normal(16, 2, HEIGHT, COLUMNS),
            "indices_latents_history_2x": torch.arange(2),
            "latents_history_4x": normal(16, 4, HEIGHT, COLUMNS),
            "indices_latents_history_4x": torch.arange(4),
        },
        "Ideogram": {
            "encoder_hidden_states": normal(TOKENS, WIDTH),
            "position_ids": torch.randint(9, (BATCH, TOKENS, 3)),
            "segment_ids": _ones(BATCH, TOKENS),
            "indicator": torch.randint(4, (BATCH, TOKENS)),
        },
        "Ideogram46": {"reference_hidden_states": normal(TOKENS, 512)},
        "JoyImageEditPlus": {"hidden_states": normal(TOKENS, 16, 1, 2, 2)},
        "Kandinsky5": {"visual_rope_pos": _grid_positions()},
        "Kandinsky6SR": {"hidden_states": normal(FRAMES, 8, 8, 129)},
        "Krea2": {"encoder_hidden_states": normal(TEXT, 12, WIDTH)},
        "LTX2Text": {"text_encoder_hidden_states": normal(8, 256), "attention_mask": _ones(BATCH, 8)},
        "LTX2VideoT": {"audio_hidden_states": normal(7, 128), "audio_num_frames": 7},
        "LuminaNext": {
            "image_rotary_emb": embeddings.get_2d_rotary_pos_embed_lumina(72, 4, 4),
            "cross_attention_kwargs": {},
        },
        "MiniMaxH3": {
            "hidden_states": normal(TOKENS, 96),
            "audio_hidden_states": normal(1, 32),
            "timestep_indices": _ones(joint),
            "token_tags": _ones(joint),
            "video_indices": torch.arange(TEXT, joint),
            "image_indices": torch.arange(TEXT, joint),
            "audio_indices": _ones(1),
            "pdd_step_index": 0,
        },
        "MiniMaxMusic": {"encoder_hidden_states": normal(TOKENS, WIDTH)},
        "Nucleus": {"img_shapes": [(FRAMES, HEIGHT // 2, COLUMNS // 2)]},
        "OmniGen": {
            "input_img_latents": [],
            "input_image_sizes": {},
            "attention_mask": None,
            "position_ids": torch.arange(TEXT + 1 + pixels).expand(BATCH, -1),
        },
        "QwenImage21": {
            "img_shapes": [[(1, 2, 6)]] * BATCH,
            "img_mask": (torch.arange(TEXT + 3) >= TEXT).expand(BATCH, -1),
        },
        "SanaWMLTX2": {"video_rotary_emb": (angles.cos(), angles.sin())},
        "StableAudioDiT": {
            "global_hidden_states": normal(1, WIDTH),
            "rotary_embedding": _table(32, TOKENS + 1, repeat_interleave_real=False),
        },
        "WanAnimateT": {
            "pose_hidden_states": normal(16, FRAMES - 1, HEIGHT, COLUMNS),
            "face_pixel_values": normal(3, 1, 16, 16),
        },
        "WanVACE": {"control_hidden_states": normal(96, FRAMES, HEIGHT, COLUMNS)},
        "ZImage": {"x": images, "control_context": images, "cap_feats": list(normal(TEXT, WIDTH))},
    }
