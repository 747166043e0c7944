"""Tiny random models of families that rotate in different ways, with inputs for them."""

import diffusers
import torch
from diffusers.models.embeddings import get_3d_rotary_pos_embed

HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 1, "in_channels": 4}
AXES = (4, 6, 6)
STEP = torch.tensor([0.3, 0.8])


def _text():
    return {"encoder_hidden_states": torch.randn(2, 5, 8), "timestep": STEP}


def _text_mask():
    return torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


def flux():
    model = diffusers.FluxTransformer2DModel(
        **HEADS, num_single_layers=1, joint_attention_dim=8, pooled_projection_dim=8, axes_dims_rope=AXES
    )
    ids = {"img_ids": 9 * torch.rand(12, 3), "txt_ids": torch.rand(5, 3)}
    return model, {
        "hidden_states": torch.randn(2, 12, 4),
        "pooled_projections": torch.randn(2, 8),
        **ids,
        **_text(),
    }


def qwen_image():
    model = diffusers.QwenImageTransformer2DModel(
        **HEADS, out_channels=1, joint_attention_dim=8, axes_dims_rope=AXES
    )
    return model, {
        "hidden_states": torch.randn(2, 12, 4),
        "encoder_hidden_states_mask": _text_mask(),
        "img_shapes": [[(1, 3, 4)]] * 2,
        **_text(),
    }


def hunyuan_video():
    model = diffusers.HunyuanVideoTransformer3DModel(
        **HEADS,
        out_channels=4,
        num_single_layers=1,
        num_refiner_layers=1,
        text_embed_dim=8,
        pooled_projection_dim=8,
        rope_axes_dim=AXES,
        guidance_embeds=False,
    )
    return model, {
        "hidden_states": torch.randn(2, 4, 2, 4, 6),
        "encoder_attention_mask": _text_mask(),
        "pooled_projections": torch.randn(2, 8),
        **_text(),
    }


def wan():
    model = diffusers.WanTransformer3DModel(
        **HEADS, out_channels=4, text_dim=8, freq_dim=8, ffn_dim=16, rope_max_seq_len=8
    )
    return model, {"hidden_states": torch.randn(2, 4, 2, 4, 6), **_text()}


def ltx_video():
    model = diffusers.LTXVideoTransformer3DModel(
        **HEADS, out_channels=4, cross_attention_dim=32, caption_channels=8
    )
    return model, {
        "hidden_states": torch.randn(2, 12, 4),
        "encoder_attention_mask": _text_mask(),
        "video_coords": 20 * torch.rand(2, 3, 12),
        **_text(),
    }


def cogvideox():
    model = diffusers.CogVideoXTransformer3DModel(
        **HEADS,
        out_channels=4,
        time_embed_dim=8,
        text_embed_dim=8,
        sample_width=6,
        sample_height=4,
        sample_frames=5,
        max_text_seq_length=5,
        use_rotary_positional_embeddings=True,
    )
    table = get_3d_rotary_pos_embed(16, ((0, 0), (3, 4)), (2, 3), 2)
    return model, {"hidden_states": torch.randn(2, 2, 4, 4, 6), "image_rotary_emb": table, **_text()}


MODELS = [flux, qwen_image, hunyuan_video, wan, ltx_video, cogvideox]


def build(make, dtype=torch.float32, device="cpu"):
    """Gives every norm its own gains, since a swap of two norms that are all ones would not show."""
    torch.manual_seed(0)
    model, inputs = make()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if ".norm_" in name and ".attn" in name:
                parameter.uniform_(0.5, 2)

    def moved(name, x):
        if isinstance(x, tuple):
            return tuple(half.to(device) for half in x)
        is_activation = name.endswith(("states", "projections"))
        return x.to(device, dtype if is_activation else x.dtype) if torch.is_tensor(x) else x

    return model.to(device, dtype).eval(), {name: moved(name, x) for name, x in inputs.items()}
