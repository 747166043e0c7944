"""A pickle of format 2 names one of these classes. Its instance becomes the patched stock processor."""

import importlib
from typing import Any

from ropekit._fusion import classes

_STOCK = {
    "Flux": "transformers.transformer_flux.FluxAttnProcessor",
    "QwenImage": "transformers.transformer_qwenimage.QwenDoubleStreamAttnProcessor2_0",
    "HunyuanVideo": "transformers.transformer_hunyuan_video.HunyuanVideoAttnProcessor2_0",
    "Wan": "transformers.transformer_wan.WanAttnProcessor",
    "LtxVideo": "transformers.transformer_ltx.LTXVideoAttnProcessor",
    "CogVideoX": "attention_processor.CogVideoXAttnProcessor2_0",
    "FusedCogVideoX": "attention_processor.FusedCogVideoXAttnProcessor2_0",
}


def __getattr__(name: str) -> type:
    if name not in _STOCK:
        raise AttributeError(name)
    module, _, stock = f"diffusers.models.{_STOCK[name]}".rpartition(".")

    def set_state(self: Any, state: dict[str, Any]) -> None:
        vars(self).update({key: value for key, value in state.items() if key != "rope"})
        kind = getattr(importlib.import_module(module), stock)
        self.__class__ = classes.fusing_class(kind, state["threads"], everywhere=True)

    return type(name, (), {"__setstate__": set_state})
