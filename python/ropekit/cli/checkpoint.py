"""Loads a checkpoint's config, tokenizer and weights, and builds the rotations to compare on it."""

import contextlib
import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from ropekit import Rope, layer_types
from ropekit.transformers import patch

# What `patch` takes as its `rope`.
Rotation = Rope | Mapping[str, Rope] | None


class Checkpoint:
    """A model's folder or hub id. Making one reads only the config. No code of the checkpoint's is run."""

    def __init__(self, name: str, device: str, quiet: bool) -> None:
        self._name, self._device = name, _checked_device(device)
        self.label = Path(name).resolve().name if Path(name).exists() else name
        transformers.logging.set_verbosity_error()
        if quiet or not sys.stderr.isatty():  # Its bars would fill a log.
            transformers.logging.disable_progress_bar()
        self._config = self._load("config", transformers.AutoConfig)
        if type(self._config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise ValueError(f"{name} is a {self._config.model_type}, which is not a causal language model")
        text_config = self._config.get_text_config()
        self.layers: int | None = getattr(text_config, "num_hidden_layers", None)
        self.heads: int | None = getattr(text_config, "num_attention_heads", None)
        self.vocabulary: int = text_config.vocab_size
        self.dtype: torch.dtype | None = text_config.dtype or self._config.dtype
        self.section = next((key for key, x in vars(self._config).items() if x is text_config), None)

    def _load(self, part: str, loader: Any, **options: Any) -> Any:
        try:
            return loader.from_pretrained(self._name, trust_remote_code=False, **options)
        except MemoryError:
            raise
        except Exception as error:  # Each file format's library has errors of its own.
            reason = " ".join(str(error).split()) or type(error).__name__
            raise ValueError(f"cannot load the {part} of {self._name}: {reason}") from error

    def tokenizer(self) -> Callable[[str], list[int]]:
        tokenizer = self._load("tokenizer", transformers.AutoTokenizer)
        # For some families, transformers makes up an empty tokenizer if it finds no file.
        if len(tokenizer.get_vocab()) <= len(tokenizer.get_added_vocab()):
            raise ValueError(f"{self._name} has no tokenizer")
        return lambda text: tokenizer(text, verbose=False)["input_ids"]

    def model(self, dtype: str, threads: int | None) -> Any:
        if threads is not None:
            torch.set_num_threads(min(threads, os.cpu_count() or 1))
        model, found = self._load(
            "weights", transformers.AutoModelForCausalLM, dtype=dtype, output_loading_info=True
        )
        if missing := sorted(found["missing_keys"]):  # transformers has filled these with random values.
            raise ValueError(f"{self._name} lacks {len(missing):,} of its weights, such as {missing[0]}")
        return model.to(self._device)

    def rotations(
        self,
        overrides: Mapping[str, Mapping[str, Any]],
        layer_type: str | None,
        ignore: Sequence[str],
        tokens: int,
    ) -> dict[str, Rotation]:
        """Gives the model's own rotation, and one for each set of from_config's keywords, by their labels."""
        rotations: dict[str, Rotation] = {"as trained": self._own_rotation(ignore, tokens)}
        kinds = layer_types(self._config, ignore=ignore) if overrides else []
        if layer_type is not None and layer_type not in kinds:
            advice = f"the model's are {', '.join(kinds)}" if kinds else "the model has one rotation"
            raise ValueError(f"--layer-type is {layer_type}, but {advice}")
        for label, override in overrides.items():
            build = partial(Rope.from_config, self._config, seq_len=tokens, ignore=ignore, **override)
            try:
                chosen = {kind: build(layer_type=kind) for kind in kinds if layer_type in (None, kind)}
                rotations[label + (f" in {layer_type}" if layer_type else "")] = chosen or build()
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from error
        self._check_fit(rotations)
        return rotations

    def _own_rotation(self, ignore: Sequence[str], tokens: int) -> Rotation:
        """Holds dynamic NTK or LongRoPE at its rotation for `tokens`, however few of them a call has."""
        with contextlib.suppress(ValueError):  # The loaded model may run with a config that is refused.
            kinds = layer_types(self._config, ignore=ignore) or [""]
            ropes = {x: Rope.from_config(self._config, x or None, tokens, ignore=ignore) for x in kinds}
            if any(rope.scheme in ("dynamic", "longrope") for rope in ropes.values()):
                return ropes.get("", ropes)
        return None

    def _check_fit(self, rotations: Mapping[str, Rotation]) -> None:
        """Patches a model that has no weights, so that a refusal does not wait for a download."""
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(self._config))
        try:
            patch(model)
        except ValueError:  # It may only lack its values, so the loaded model gives the reason.
            return
        for label, rope in rotations.items():
            try:
                patch(model, rope=rope)
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from error


def _checked_device(name: str) -> torch.device:
    try:
        torch.ones(1, device=name).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error
    return torch.device(name)
