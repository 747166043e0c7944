"""The vLLM plug-in. vLLM calls `register` in each of its processes, through an entry point.

- `install` has vLLM pass each model that it loads to `ropekit._engines`.
- `attention` is vLLM's side of a fused layer, and `back_ends` knows where a back end keeps K and V.
"""

import os

from ropekit._scalars import choice


def register() -> None:
    """Installs the plug-in if ROPEKIT_VLLM is set. Otherwise it does nothing, and imports nothing."""
    if mode := os.environ.get("ROPEKIT_VLLM"):
        choice("ROPEKIT_VLLM", mode, ("exact", "table"))
        from ropekit._vllm.install import install

        install(mode)
