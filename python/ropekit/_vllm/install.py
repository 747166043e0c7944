"""Has vLLM pass each model that it loads to ropekit, before anything is compiled or captured."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
import vllm
from torch import nn

from ropekit import _core

# The oldest and the newest release that the plug-in is tested with. It relies on names that are not public.
_VERSIONS = ((0, 32), (0, 36))

logger = logging.getLogger("vllm.ropekit")  # vLLM shows only the loggers under its own name.


@functools.cache  # vLLM may load a plug-in more than once in a process.
def install(mode: str) -> None:
    oldest, newest = _VERSIONS
    if not oldest <= vllm.__version_tuple__[:2] <= newest:
        message = "ropekit leaves vLLM %s as it is, since it supports %d.%d to %d.%d."
        logger.warning(message, vllm.__version__, *oldest, *newest)
        return
    from vllm.model_executor.model_loader import BaseModelLoader

    # vLLM has no hook at the end of loading. A few of its loaders have a `load_model` of their own.
    for loader in (BaseModelLoader, *BaseModelLoader.__subclasses__()):
        if "load_model" in vars(loader):
            loader.load_model = _then_serve(loader.load_model, mode)
    # vLLM keys its cache of compiled models by these, and passes them on to its workers. Without this, a run
    # could load a graph that was compiled without the plug-in.
    vllm.envs.environment_variables.update(ROPEKIT_VLLM=lambda: mode, ROPEKIT_VERSION=lambda: _core.version)


def _then_serve(load_model: Callable[..., nn.Module], mode: str) -> Callable[..., nn.Module]:
    @functools.wraps(load_model)
    def load_and_serve(loader: Any, vllm_config: Any, model_config: Any, *args: Any, **kwargs: Any) -> Any:
        model = load_model(loader, vllm_config, model_config, *args, **kwargs)
        logger.info("%s", serve_model(model, vllm_config, model_config.dtype, mode))
        return model

    return load_and_serve


def serve_model(model: nn.Module, config: Any, dtype: torch.dtype, mode: str) -> str:
    # Only a worker gets here. Importing these in vLLM's other processes would slow their start.
    from vllm.config import set_current_vllm_config

    from ropekit._engines.model import serve

    try:
        from ropekit._vllm.attention import LAYER_TYPES, attention_of
    except ImportError as error:  # Not every release in the range has been tried.
        return f"ropekit leaves this vLLM as it is: {error}"
    like = torch.empty(0, dtype=dtype, device=config.device_config.device)
    with set_current_vllm_config(config):
        return serve(model, mode, LAYER_TYPES, functools.partial(attention_of, config), like)
