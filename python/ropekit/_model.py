"""Converts a model's pairing, config.json and M-RoPE sections to the forms that the binding takes."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from ropekit import _core
from ropekit._scalars import choice, int32, list_of, optional, text, wrong_type

Pairing = Literal["interleaved", "split_half"]
PAIRINGS: tuple[Pairing, ...] = ("interleaved", "split_half")
T = TypeVar("T")
# No list that describes a Rope comes near this length. The library checks the exact one.
_LONGEST_LIST = 4096
# The library looks for the same files, in the same order.
_FILES_IN_A_FOLDER = ("config.json", "params.json", "transformer/config.json")
_LARGEST_CONFIG = 16 * 2**20


class ConfigObject(Protocol):
    def to_dict(self) -> Mapping[str, Any]: ...


Config = str | os.PathLike[str] | Mapping[str, Any] | ConfigObject


def native_pairing(pairing: Pairing | None) -> _core.Pairing:
    return _core.Pairing.unset if pairing is None else _core.Pairing[choice("pairing", pairing, PAIRINGS)]


def short_list(name: str, values: object, convert: Callable[[str, object], T]) -> list[T]:
    return list_of(name, values, convert, _LONGEST_LIST)


def native_ignore(ignore: str | Sequence[str]) -> str:
    return ",".join(short_list("ignore", [ignore] if isinstance(ignore, str) else ignore, text))


def json_of(name: str, mapping: object) -> str:
    def encodable(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"{name} holds a value of type {type(value).__name__}, which JSON lacks")

    if not isinstance(mapping, Mapping):
        raise wrong_type(name, mapping, "a dict")
    try:
        return json.dumps(mapping, default=encodable)
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply") from None


def _is_hub_id(config: str | os.PathLike[str]) -> bool:
    """Says whether this reads as owner/name, and neither as a local path nor as a slip in one."""
    if not isinstance(config, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", config, re.ASCII):
        return False
    return not config.endswith(".json") and not os.path.lexists(config)


def _download(hub_id: str) -> str:
    """Every failure is a FileNotFoundError, since the id may as well be a path that was mistyped."""
    missing = f"{hub_id!r} is no local path"
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise FileNotFoundError(f"{missing}; to read it as a hub id, install ropekit[hub]") from None
    failures: list[Exception] = []
    for name in _FILES_IN_A_FOLDER:
        try:
            return str(hf_hub_download(hub_id, name))
        except errors.EntryNotFoundError as error:
            failures.append(error)
        except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
            failures = [error]
            break
    reason = " ".join(str(failures[0]).split())
    raise FileNotFoundError(f"{missing}, and the hub gave no config for it: {reason}") from failures[0]


def local_path(config: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The downloaded config of a hub id, or else the path as it is. The library checks that."""
    if isinstance(config, str) and re.match(r'\s*\{\s*["}]', config):
        raise ValueError("config is JSON text, but a string is a path; pass json.loads(text)")
    return _download(str(config)) if _is_hub_id(config) else config


def _settings_of(config: Any) -> Mapping[str, Any]:
    """Gives the settings as the object's file had them.

    The first files of LLaVA and GLM-4V are flat. transformers leaves their keys at the top level, and adds a
    text config of defaults that would hide them.
    """
    settings: Mapping[str, Any] = config.to_dict()
    if settings.get("model_type") in ("llava", "glm4v", "glm4v_moe") and "num_attention_heads" in settings:
        text_config = getattr(config, "text_config", None)
        defaults = type(text_config)()
        names = ("hidden_size", "num_attention_heads", "rope_parameters")
        if all(getattr(text_config, name, None) == getattr(defaults, name, None) for name in names):
            return {key: value for key, value in settings.items() if key != "text_config"}
    return settings


class _ConfigText(str):
    """A config's JSON, where a plain string would be a path."""


def read_once(config: str) -> Config:
    """A form of a path or hub id that can be loaded many times, with one download or one read of a stream."""
    path = local_path(config)
    if not Path(path).is_fifo() and not Path(path).is_char_device():
        return path
    with Path(path).open("rb") as pipe:
        return _ConfigText(pipe.read(_LARGEST_CONFIG + 1).decode(errors="replace"))


def native_config(config: Config) -> bytes | str:
    """The binding tells a path from JSON by its type, so this gives a path as bytes and JSON as a str."""
    if isinstance(config, _ConfigText):
        return str(config)
    if isinstance(config, (str, os.PathLike)):
        return os.fsencode(local_path(config))
    if hasattr(config, "to_dict"):
        return json_of("config", _settings_of(config))
    if not isinstance(config, Mapping):
        raise wrong_type("config", config, "a path, a dict or a transformers config")
    return json_of("config", config)


def layer_types(
    config: Config,
    *,
    pairing: Pairing | None = None,
    tower: str | None = None,
    ignore: str | Sequence[str] = (),
) -> list[str]:
    """The layer types that have rope settings of their own, or none where one set serves the whole model.

    The arguments are those of `Rope.from_config`.
    """
    return _core.layer_types(
        native_config(config),
        native_pairing(pairing),
        optional("tower", tower, text, ""),
        native_ignore(ignore),
    )


def mrope_pair_axis(sections: Sequence[int], layout: Literal["blocks", "interleaved"]) -> list[int]:
    """A Rope's `pair_axis` for a config's `mrope_section`.

    Qwen2-VL gives each axis a block of pairs, and Qwen3-VL interleaves the axes.
    """
    layouts = _core.MropeLayout.__members__
    return _core.mrope_pair_axis(
        layouts[choice("layout", layout, layouts)], short_list("sections", sections, int32)
    )
