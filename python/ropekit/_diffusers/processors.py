"""An attention processor for each model, with the norm and the rotation as one call.

Each derives from the stock processor that it replaces, takes the same arguments, and leaves to it any call
that it would not reproduce. Projections are called as modules, so adapters and quantised layers work. Pickles
of patched models name these classes.
"""

from typing import Any, ClassVar

import torch
from diffusers.models import attention_processor
from diffusers.models.attention_dispatch import dispatch_attention_fn
from diffusers.models.transformers import (
    transformer_flux,
    transformer_hunyuan_video,
    transformer_ltx,
    transformer_qwenimage,
    transformer_wan,
)
from torch import Tensor

from ropekit._diffusers import stock_code
from ropekit._diffusers.streams import Angles, Stream, is_rotation, join
from ropekit._rope import Rope

Table = tuple[Tensor, Tensor]


def stock_class(ours: type) -> type:
    return ours.__bases__[-1]


class Processor:
    """What the processors share.

    Attributes:
        rope: Gives the head's size and pairing. The angles are the model's own.
        threads: The most CPU threads for a call.
    """

    rope: Rope
    threads: int
    _attention_backend: Any
    _parallel_config: Any
    stock_functions: ClassVar[tuple[stock_code.Function, ...]]

    def __init_subclass__(cls) -> None:
        cls.stock_functions = stock_code.functions_of(stock_class(cls))

    def can_fuse(self, table: Table | None) -> bool:
        """Says whether the fused call does with this table what the stock code would now do."""
        if stock_code.first_replaced(self.stock_functions) is not None:
            return False
        if table is None:
            return True
        if torch.is_grad_enabled() and any(x.requires_grad for x in table):
            return False  # The angles are being learnt.
        return table[0].is_complex() or is_rotation(table)

    def attend(self, mask: Tensor | None, *streams: Stream) -> Tensor:
        """Attention over the joined streams, on the user's back end, as `[batch, seq, channels]`."""
        q, k, v = join(self.rope, self.threads, *streams)
        result: Tensor = dispatch_attention_fn(
            q, k, v, attn_mask=mask, backend=self._attention_backend, parallel_config=self._parallel_config
        )
        return result.flatten(2).to(q.dtype)


def _main_stream(
    attn: Any, x: Tensor, angles: Angles | None, fused: bool = False, across_heads: bool = False
) -> Stream:
    q, k, v = attn.to_qkv(x).chunk(3, dim=-1) if fused else (attn.to_q(x), attn.to_k(x), attn.to_v(x))
    return Stream(q, k, v, attn.norm_q, attn.norm_k, angles, across_heads)


def _text_stream(attn: Any, x: Tensor, angles: Angles | None, fused: bool = False) -> Stream:
    if fused:
        q, k, v = attn.to_added_qkv(x).chunk(3, dim=-1)
    else:
        q, k, v = attn.add_q_proj(x), attn.add_k_proj(x), attn.add_v_proj(x)
    return Stream(q, k, v, attn.norm_added_q, attn.norm_added_k, angles)


def _project_out(attn: Any, x: Tensor) -> Tensor:
    for layer in attn.to_out:
        x = layer(x)
    return x


def _project_text_first(attn: Any, joint: Tensor, text_length: int) -> tuple[Tensor, Tensor]:
    """Gives the image's and the text's outputs, from a sequence in which the text comes first."""
    text, image = joint[:, :text_length].contiguous(), joint[:, text_length:].contiguous()
    return _project_out(attn, image), attn.to_add_out(text)


def _mask_by_head(attn: Any, mask: Tensor | None, x: Tensor) -> Tensor | None:
    if mask is None:
        return None
    prepared: Tensor = attn.prepare_attention_mask(mask, x.shape[1], x.shape[0])
    return prepared.view(x.shape[0], attn.heads, -1, prepared.shape[-1])


class Flux(Processor, transformer_flux.FluxAttnProcessor):
    """One table covers the text and then the image. A single-stream block gets the two already joined."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Table | None = None,
    ) -> Any:
        image, text = hidden_states, encoder_hidden_states
        is_joint = text is not None
        if (
            image_rotary_emb is None
            or is_joint == (attn.added_kv_proj_dim is None)
            or not self.can_fuse(image_rotary_emb)
        ):
            return super().__call__(attn, image, text, attention_mask, image_rotary_emb)
        angles, fused = Angles.of_channels(image_rotary_emb, image.device), attn.fused_projections
        if text is None:
            return self.attend(attention_mask, _main_stream(attn, image, angles, fused))
        length = text.shape[1]
        image_stream = _main_stream(attn, image, angles.rows(length, None), fused)
        text_stream = _text_stream(attn, text, angles.rows(0, length), fused)
        return _project_text_first(attn, self.attend(attention_mask, text_stream, image_stream), length)


class QwenImage(Processor, transformer_qwenimage.QwenDoubleStreamAttnProcessor2_0):
    """The image and the text each have a table of complex numbers."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        encoder_hidden_states_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Table | None = None,
    ) -> Any:
        image, text, text_mask = hidden_states, encoder_hidden_states, encoder_hidden_states_mask
        if (
            image_rotary_emb is None
            or text is None
            or attention_mask is not None
            or not self.can_fuse(image_rotary_emb)
        ):
            return super().__call__(attn, image, text, text_mask, attention_mask, image_rotary_emb)
        if text_mask is not None:
            visible = image.new_ones(image.shape[:2], dtype=torch.bool)
            attention_mask = torch.cat([text_mask, visible], dim=1)[:, None, None]
        image_angles, text_angles = (
            Angles.of_pairs(turns.real, turns.imag, image.device) for turns in image_rotary_emb
        )
        image_stream = _main_stream(attn, image, image_angles)
        joint = self.attend(attention_mask, _text_stream(attn, text, text_angles), image_stream)
        return _project_text_first(attn, joint, text.shape[1])


class HunyuanVideo(Processor, transformer_hunyuan_video.HunyuanVideoAttnProcessor2_0):
    """The text follows the video, and is not rotated."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Table | None = None,
    ) -> Any:
        video, text = hidden_states, encoder_hidden_states
        if image_rotary_emb is None or text is None or not self.can_fuse(image_rotary_emb):
            return super().__call__(attn, video, text, attention_mask, image_rotary_emb)
        angles, length = Angles.of_channels(image_rotary_emb, video.device), video.shape[1]
        if attn.add_q_proj is None:
            streams = [_main_stream(attn, torch.cat([video, text], dim=1), angles.padded(0, text.shape[1]))]
        else:
            streams = [_main_stream(attn, video, angles), _text_stream(attn, text, None)]
        joint = self.attend(attention_mask, *streams)
        video, text = joint[:, :length], joint[:, length:]
        return (
            video if getattr(attn, "to_out", None) is None else _project_out(attn, video),
            text if getattr(attn, "to_add_out", None) is None else attn.to_add_out(text),
        )


class Wan(Processor, transformer_wan.WanAttnProcessor):
    """The norms are across heads."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        rotary_emb: Table | None = None,
    ) -> Any:
        is_cross = encoder_hidden_states is not None or attn.add_k_proj is not None
        if rotary_emb is None or is_cross or not self.can_fuse(rotary_emb):
            return super().__call__(attn, hidden_states, encoder_hidden_states, attention_mask, rotary_emb)
        angles = Angles.of_channels(rotary_emb, hidden_states.device)
        stream = _main_stream(attn, hidden_states, angles, attn.fused_projections, across_heads=True)
        return _project_out(attn, self.attend(attention_mask, stream))


class LtxVideo(Processor, transformer_ltx.LTXVideoAttnProcessor):
    """The norms are across heads, and each head of each sequence has its own angles."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Table | None = None,
    ) -> Any:
        video = hidden_states
        if (
            image_rotary_emb is None
            or encoder_hidden_states is not None
            or not self.can_fuse(image_rotary_emb)
        ):
            return super().__call__(attn, video, encoder_hidden_states, attention_mask, image_rotary_emb)
        # This table is as large as Q, so it is read where it lies.
        cos, sin = (
            x.flatten(0, -2).unflatten(1, (-1, self.rope.head_dim))[..., ::2] for x in image_rotary_emb
        )
        ids = torch.arange(cos.shape[0], device=video.device).view(image_rotary_emb[0].shape[:-1])
        stream = _main_stream(attn, video, Angles(cos, sin, ids), across_heads=True)
        return _project_out(attn, self.attend(_mask_by_head(attn, attention_mask, video), stream))


class _CogVideoX(Processor):
    """The text comes first, and is not rotated. The smallest model has only the norms."""

    fused_projections = False

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Table | None = None,
    ) -> Any:
        if not self.can_fuse(image_rotary_emb):
            stock: Any = super()
            return stock.__call__(
                attn, hidden_states, encoder_hidden_states, attention_mask, image_rotary_emb
            )
        x, length = torch.cat([encoder_hidden_states, hidden_states], dim=1), encoder_hidden_states.shape[1]
        angles = None
        if image_rotary_emb is not None:
            angles = Angles.of_channels(image_rotary_emb, x.device).padded(length, 0)
        q, k, v = join(self.rope, self.threads, _main_stream(attn, x, angles, self.fused_projections))
        # The stock processors offer no choice of back end.
        result = torch.nn.functional.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), _mask_by_head(attn, attention_mask, x)
        )
        joint = _project_out(attn, result.transpose(1, 2).flatten(2))
        return joint[:, length:], joint[:, :length]


class CogVideoX(_CogVideoX, attention_processor.CogVideoXAttnProcessor2_0):
    pass


class FusedCogVideoX(_CogVideoX, attention_processor.FusedCogVideoXAttnProcessor2_0):
    fused_projections = True


def converted(processor: object, kind: type, **ours: object) -> Any:
    """Makes a processor of another class with the same settings, such as its attention back end."""
    result: object = object.__new__(kind)
    settings = {name: value for name, value in vars(processor).items() if name not in ("rope", "threads")}
    vars(result).update(settings, **ours)
    return result
