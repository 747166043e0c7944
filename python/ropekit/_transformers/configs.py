"""Reads the config of a model that is already running."""

import re
from typing import Any

from ropekit._model import Config
from ropekit._rope import Rope


def rope_in_effect(config: Config, layer_type: str | None, seq_len: int | None, **options: Any) -> Rope:
    """Works like `Rope.from_config`, but passes over each key that the model's own code has passed over.

    This is only for a patch, which has proved the rotation against that code.
    """
    ignored: list[str] = []
    while True:
        try:
            return Rope.from_config(config, layer_type, seq_len, ignore=ignored, **options)
        except ValueError as refusal:
            advice = re.search(r"ignore '(.+)'$", str(refusal))
            if advice is None or advice[1] in ignored:
                raise
            ignored.append(advice[1])
