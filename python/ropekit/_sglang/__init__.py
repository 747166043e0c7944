"""The SGLang plug-in. SGLang calls `register` in each of its processes, through an entry point."""

import functools
import logging
import os
from typing import Any

from ropekit._scalars import choice

_VERSION = "1.0."  # The releases that the plug-in is tested with. It relies on names that are not public.

logger = logging.getLogger("sglang.ropekit")


def register() -> None:
    """Installs the plug-in if ROPEKIT_SGLANG is set. Otherwise it does nothing, and imports nothing."""
    if not (mode := os.environ.get("ROPEKIT_SGLANG")):
        return
    try:
        choice("ROPEKIT_SGLANG", mode, ("exact", "table"))
    except ValueError as error:
        raise SystemExit(error) from None  # SGLang would log any other exception, and go on.
    from sglang import __version__
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    if not __version__.startswith(_VERSION):
        logger.warning("ropekit leaves SGLang %s as it is, since it supports %sx.", __version__, _VERSION)
        return
    # By then the model, its cache and its back end exist, and no graph has been captured.
    target = "sglang.srt.model_executor.model_runner.ModelRunner.init_attention_backends"
    HookRegistry.register(target, functools.partial(_after_back_ends, mode), HookType.AFTER)


def _after_back_ends(mode: str, result: None, runner: Any) -> None:
    try:
        from ropekit._sglang.attention import serve_model
    except ImportError as error:  # Not every release in the range has been tried.
        logger.warning("ropekit leaves this SGLang as it is: %s", error)
    else:
        logger.info("%s", serve_model(runner, mode))
