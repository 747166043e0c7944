"""Keeps a model's config true to a Rope that the user chose, so that a saved model reloads as it ran.

The model gets a copy of its config, since other models may have been built from the same object. It keeps
another, with its own rotation, as `_ropekit_config`. That is the one that the stock rotary code then reads.
"""

import contextlib
import copy
import gc
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from ropekit._parameters import Parameters
from ropekit._transformers import following, rotary
from ropekit._transformers.following import Reading

# The keys that belong to one scheme or another. Any other, such as `mrope_section`, outlives the scheme.
_SCHEME_KEYS = {
    *("type", "rope_type", "factor", "attention_factor", "original_max_position_embeddings", "alpha"),
    *(
        "beta_fast",
        "beta_slow",
        "truncate",
        "mscale",
        "mscale_all_dim",
        "low_freq_factor",
        "high_freq_factor",
    ),
    *("short_factor", "long_factor", "short_mscale", "long_mscale", "rope_theta"),
}
_SHAPE_KEYS = ("partial_rotary_factor", "mrope_section", "mrope_interleaved")
# No loader knows this scheme, so a config that is written by some other route cannot be read wrongly.
_UNDESCRIBED = "undescribed_ropekit_rope"


@dataclass(eq=False)
class CheckedSave:
    """Takes the place of one model's `save_pretrained`. The config may have changed since it was proven."""

    model: Any
    replaced: Callable[..., Any] | None  # Another library may have set the method on the instance.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model, base = self.model, self.model.base_model
        wanted = _wanted(model.modules())
        # A subclass with a head of its own may need more than a config to be built.
        stands_in = getattr(base, "config", None) is model.config and _wanted(base.modules()) == wanted
        if not _reloads(base if stands_in else model, wanted):
            raise ValueError(
                "this model would reload with another rotation than the rope that it was patched with: its "
                "config has been edited or replaced since, or no config of its type can describe that rope; "
                "undo the change, or keep the Rope, unpatch(model) and save, and patch again after loading"
            )
        if self.replaced is not None:
            return self.replaced(*args, **kwargs)
        return type(model).save_pretrained(model, *args, **kwargs)


def describe(modules: Iterable[nn.Module]) -> None:
    """Writes each rotation that the user chose for these modules into the config of their model."""
    for owner, (chosen, around) in _take_configs(modules).items():
        own = vars(owner)["_ropekit_config"] = copy.deepcopy(owner.config)
        for module in chosen:
            if vars(module).get("config") is owner.config:
                vars(module)["config"] = own
        # A later module may need other parameters than an earlier one, so all are proven again at the end.
        wanted = _wanted(chosen)
        if not (
            all(_rewrite(owner, *x) for x in wanted) and (len(wanted) == 1 or _reloads(owner, wanted, own))
        ):
            for _, layer_type in wanted:
                _write(owner.config, layer_type, _read(own, layer_type) | {"rope_type": _UNDESCRIBED})
        for model in around:
            if not isinstance(save := vars(model).get("save_pretrained"), CheckedSave):
                vars(model)["save_pretrained"] = CheckedSave(model, save)


def restore(modules: Iterable[nn.Module]) -> None:
    """Undoes `describe`. Any other change to the config since then stays."""
    for owner, (chosen, around) in _take_configs(modules).items():
        if (own := vars(owner).pop("_ropekit_config", None)) is None:
            continue  # The model was pickled in format 2.
        if hasattr(own, "rope_parameters"):
            owner.config.rope_parameters = own.rope_parameters
        for module in chosen:
            if vars(module).get("config") is own:
                vars(module)["config"] = owner.config
        for model in around:  # Another part of a larger model may still have a chosen rotation.
            save = vars(model).get("save_pretrained")
            if isinstance(save, CheckedSave) and not any(
                "_ropekit_config" in vars(x) for x in model.modules()
            ):
                del vars(model)["save_pretrained"]
                if save.replaced is not None:
                    vars(model)["save_pretrained"] = save.replaced


def is_described(config: Any) -> bool:
    """Says whether a patched model's config gives the rotation that it runs with."""
    return _UNDESCRIBED not in json.dumps(config.rope_parameters)


def _wanted(modules: Iterable[nn.Module]) -> list[tuple[nn.Module, str | None]]:
    return [(module, layer_type) for module in modules for layer_type in _chosen_readings(module)]


def _chosen_readings(module: nn.Module) -> dict[str | None, Reading]:
    readings = getattr(vars(module).get("_ropekit"), "readings", {})
    return {layer_type: x for layer_type, x in readings.items() if x.chosen_up_to is not None}


def _take_configs(modules: Iterable[nn.Module]) -> dict[Any, tuple[list[nn.Module], list[Any]]]:
    """Finds the models that have a chosen rotation, and replaces their configs with copies of their own.

    The user may have patched only a part of a model, and a module has no link to its parent. So the garbage
    collector is asked for every model.

    Returns:
        For each innermost model: its modules with such a rotation, and the models from itself outwards.
    """
    chosen = [module for module in modules if _chosen_readings(module)]
    living = (
        x for x in (gc.get_objects() if chosen else ()) if issubclass(type(x), transformers.PreTrainedModel)
    )
    parts = {model: set(model.modules()) for model in living if "_modules" in vars(model)}
    found: dict[Any, tuple[list[nn.Module], list[Any]]] = {}
    for module in chosen:
        if around := sorted((x for x in parts if module in parts[x]), key=lambda x: len(parts[x])):
            found.setdefault(around[0], ([], around))[0].append(module)
    copies: dict[int, Any] = {}  # It keeps a config that is nested in another, or shared by layers, as one.
    for module in {module for _, around in found.values() for model in around for module in parts[model]}:
        configs = {
            name: x for name, x in vars(module).items() if isinstance(x, transformers.PreTrainedConfig)
        }
        vars(module).update({name: copy.deepcopy(x, copies) for name, x in configs.items()})
    return found


def _read(config: Any, layer_type: str | None) -> Parameters:
    parameters = getattr(config, "rope_parameters", None) or {}
    return parameters if layer_type is None else parameters.get(layer_type) or {}


def _write(config: Any, layer_type: str | None, parameters: Parameters) -> None:
    if getattr(config, "rope_parameters", None):
        config.rope_parameters = (
            parameters if layer_type is None else config.rope_parameters | {layer_type: parameters}
        )


def _rewrite(owner: Any, module: nn.Module, layer_type: str | None) -> bool:
    """Gives the model's config the first parameters that reload as the chosen rotation, if any do."""
    own = _read(owner.config, layer_type)
    kept = {key: value for key, value in own.items() if key not in _SCHEME_KEYS}
    length = own.get("original_max_position_embeddings") or getattr(
        owner.config, "max_position_embeddings", 2**20
    )
    if "llama_4_scaling_beta" in own:  # The layers read the length for this scale on Q, whatever the scheme.
        kept["original_max_position_embeddings"] = length
    # The head and its axes are the model's, whatever those of the Rope were.
    schemes = (
        {key: x[key] for key in x if key not in _SHAPE_KEYS or x["rope_type"] == "proportional"}
        for x in _schemes(_chosen_readings(module)[layer_type], length)
    )
    for parameters in (own, *(x | kept for x in schemes)):
        _write(owner.config, layer_type, parameters)
        if _reloads(owner, [(module, layer_type)], owner._ropekit_config):
            return True
    return False


def _schemes(reading: Reading, length: int) -> Iterator[Parameters]:
    """Gives parameters that may describe a rotation: those of the chosen Rope, and then a last resort."""
    rotation, rope = reading.rotation, reading.chosen
    with contextlib.suppress(ValueError):
        if rope is not None:
            yield rope.to_parameters()
            yield {"rope_type": "default", "rope_theta": rope.theta}  # Dynamic NTK starts with no scaling.
    inv_freq, pairs = np.array(rotation.inv_freq), len(rotation.inv_freq)
    if not (inv_freq > 0).all():
        return
    # LongRoPE has a factor for each pair. With the same ones at every length, it describes any frequencies.
    # A low base keeps the factors of arbitrary frequencies in range.
    theta = (rope.theta if rope is not None else None) or 2.0
    slowed_by = theta ** (-np.arange(pairs) / pairs) / inv_freq
    # Where each layer type has its own rotation, transformers fails on a second call past LongRoPE's length.
    for switch_at in (length, 2**31):
        yield {
            "rope_type": "longrope",
            "rope_theta": theta,
            "short_factor": slowed_by.tolist(),
            "long_factor": slowed_by.tolist(),
            "factor": 1.0,
            "attention_factor": rotation.attention_factor,
            "original_max_position_embeddings": switch_at,
        }


def _reloads(owner: Any, wanted: Iterable[tuple[nn.Module, str | None]], own: Any = None) -> bool:
    """Says whether the config's JSON builds a model with these rotations, and no other change from `own`."""

    def build(config: Any) -> Any:
        with torch.device("meta"):
            return type(owner)(type(config).from_dict(json.loads(config.to_json_string(use_diff=False))))

    def settings(model: nn.Module) -> list[dict[str, float]]:
        """DeepSeek's layers take their softmax scale from the scheme."""
        layers = (vars(module) for module in model.modules() if not rotary.is_rotary(module))
        return [{name: x for name, x in layer.items() if isinstance(x, (int, float))} for layer in layers]

    names = {module: name for name, module in owner.named_modules()}
    try:
        model = build(owner.config)
        return all(
            _has_rotation(
                model.get_submodule(names[module]), layer_type, _chosen_readings(module)[layer_type]
            )
            for module, layer_type in wanted
        ) and (own is None or settings(model) == settings(build(own)))
    except Exception:  # A model type may refuse a scheme in any way.
        return False


def _has_rotation(module: nn.Module, layer_type: str | None, reading: Reading) -> bool:
    wanted, kind = reading.rotation, type(module)
    with following.probing(kind.__name__):
        inv_freq = torch.tensor(wanted.inv_freq, dtype=torch.float64)
        allowed = rotary.rounding_error(inv_freq, torch.finfo(torch.float32))
        source = rotary.Source(rotary.with_values(module, kind), kind.forward, layer_type, reading.rows)
        lasts = (1, min(rotary.far_position(source), (reading.chosen_up_to or 2) - 1))  # A scheme may switch.
        return all(
            got.pair_axis == wanted.pair_axis
            and abs(got.attention_factor / wanted.attention_factor - 1) <= rotary.MEASURING_ERROR
            and ((inv_freq.new_tensor(got.inv_freq) - inv_freq).abs() <= allowed).all()
            for got in (rotary.read_rotation(source, reading.layout, last) for last in lasts)
        )
