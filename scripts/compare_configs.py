#!/usr/bin/env python3
"""Compares ropekit's reading of each model type with the installed transformers, and prints the rows to add.

For each type, this finds the rotary module and the function that the model's attention calls, rotates a few
tokens with them, and checks that ropekit gives the same scores. It builds no model and needs no network.
The exit status is 1 if a type is wrong or unknown, or if a key of its default config is refused.
"""

import argparse
import copy
import functools
import importlib
import inspect
import json
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

import ropekit
from ropekit import Rope

ROTARY_CLASS = re.compile(r"Rotary|RopePosition")
ROTARY_CALL = re.compile(r"\b(\w*apply_\w*(?:rotary|rope)\w*)\(")
TOKENS = 6

# The default configs of these types do not rotate, or cannot run.
HALF = {"partial_rotary_factor": 0.5}
WORKING_SETTINGS: dict[str, dict[str, Any]] = {
    "cohere_compass_text": {
        "layer_types": ["sliding_attention"],
        "num_hidden_layers": 1,
        "rope_parameters": {"sliding_attention": {"rope_theta": 5e4}},
    },
    "esm": {"position_embedding_type": "rotary"},
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": HALF,
    "glm_image_text": HALF,
    "granitemoehybrid": {"position_embedding_type": "rope"},
    "minimax_m3_vl_text": HALF,
    "qwen3_omni_moe": {"thinker_config": {"text_config": {"head_dim": 128}}},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "seamless_m4t": {"position_embeddings_type": "rotary"},
    "wav2vec2-bert": {"position_embeddings_type": "rotary"},
    "wav2vec2-conformer": {"position_embeddings_type": "rotary"},
    "zamba2": {"use_mem_rope": True},
}
# Each type is also tried with these edits to its file, unless transformers or the model refuses them.
EDITS: list[dict[str, Any]] = [
    {"rope_parameters": {"rope_type": "default", "rope_theta": 777.0}},
    {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}},
]
# docs/models.md says why ropekit follows the file for these types, where transformers does not.
FOLLOWS_THE_FILE = {
    "codegen",
    "cohere2_moe",
    "esm",
    "gemma3_text",
    "gemma3n_text",
    "gptj",
    "modernbert",
    "modernbert-decoder",
    "olmo3",
    "step3p5",
    "t5gemma2_decoder",
    "t5gemma2_text",
}

# transformers reorders the weights of these types as it loads them. ropekit gives the stored pairing.
REORDERED_ON_LOADING = {"gradium_phonon_tts", "kimi_k25_vision", "step3p5_vision"}

# This takes one token's channels and its position on each axis, and returns the channels rotated.
Rotate = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass
class Code:
    """The parts of transformers that rotate for one type. Either may be missing."""

    rotary: type | None
    functions: dict[str, Callable[..., Any]]
    deinterleaves: bool = False  # The attention reorders interleaved channels into halves before it rotates.


def modeling_module(model_type: str) -> ModuleType | None:
    """Some types have only a config, and run as another type's model."""
    config_class = CONFIG_MAPPING[model_type]
    folder = Path(inspect.getfile(config_class)).parent
    if not any(folder.glob("modeling_*.py")):
        names = transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES
        return (
            sys.modules[getattr(transformers, names[model_type]).__module__] if model_type in names else None
        )
    if not any(re.search("(?i)rotary|rope(?!r)", file.read_text()) for file in folder.glob("modeling_*.py")):
        return None
    return importlib.import_module(config_class.__module__.replace("configuration_", "modeling_"))


@functools.cache
def class_sources(module: ModuleType) -> dict[str, str]:
    """The code of each class, without its decorators, docstrings and comments."""
    text = re.sub(r'(?s)""".*?"""|#[^\n]*', "", inspect.getsource(module))
    return {match[1]: match[0] for match in re.finditer(r"(?ms)^class (\w+).*?(?=^[@a-zA-Z_]|\Z)", text)}


def find_code(model_type: str) -> Code:
    """Follows the classes that a type's model builds, and stops at the models of other types."""
    module = modeling_module(model_type)
    if module is None:
        return Code(None, {})
    sources, own = class_sources(module), CONFIG_MAPPING[model_type]
    configs: dict[str, Any] = {name: getattr(getattr(module, name), "config_class", None) for name in sources}
    borrowed = module.__package__ != own.__module__.rpartition(".")[0]
    pending = [
        name
        for name, source in sources.items()
        if re.search(rf"def __init__\(\s*self,\s*config: {own.__name__}\b", source)
        or (
            configs[name] is not None
            and (borrowed or issubclass(own, configs[name]))
            and "def __init__" in source
        )
    ]
    reached: list[str] = []
    while pending:
        name = pending.pop(0)
        if name not in reached and "Indexer" not in name:
            reached.append(name)
            built = re.findall(r"\b(\w+)\((?!config\.\w+_config)", sources[name])
            pending += [x for x in built if x in sources and configs[x] in (None, configs[name])]
    rotary = [name for name in reached if ROTARY_CLASS.search(name)]
    if not rotary and "rope_parameters" in dir(own) and not any(configs[name] is own for name in sources):
        reached = [name for name in sources if "Vision" not in name]  # The config of a part has no model.
        rotary = [
            name for name in reached if ROTARY_CLASS.search(name) and own().to_dict().get("rope_parameters")
        ]
    calls = dict.fromkeys(call for name in reached for call in ROTARY_CALL.findall(sources[name]))
    functions = {call: getattr(module, call) for call in calls if hasattr(module, call)}
    deinterleaves = any("deinterleave" in sources[name] for name in reached)
    return Code(getattr(module, rotary[0]) if rotary else None, functions, deinterleaves)


def reference(code: Code, config: Any, layer_type: str | None) -> Rotate:
    """Raises an error if the model's code does not have one of the usual shapes."""
    assert code.rotary is not None
    rotary = code.rotary(config)
    interleave = getattr(config, "rope_interleave", True)
    function = code.functions[max(code.functions, key=lambda name: ("interleave" in name) == interleave)]
    # With the kernels package installed, a function may have been made into a module.
    names = list(inspect.signature(getattr(function, "forward", function)).parameters)

    def rotate(x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        axial = getattr(rotary, "rope_type", None) == "axial"
        ids = position[None] if axial else position.view(-1, 1, 1) if len(position) > 1 else position[None]
        angles = rotary(
            x, ids, *([layer_type] if "layer_type" in inspect.signature(rotary.forward).parameters else [])
        )
        if isinstance(angles, torch.Tensor):
            tables = {"freqs_cis": angles}
        else:
            tables = dict(zip([name for name in names if name in ("cos", "sin")], angles, strict=True))
        if code.deinterleaves:
            x = torch.cat([x[0::2], x[1::2]])
        inputs = names[: min(names.index(name) for name in tables)]
        result = function(*[x.view(1, 1, 1, -1)] * len(inputs), **tables)
        return torch.flatten(result[0] if isinstance(result, tuple) else result)

    return rotate


def agrees(rope: Rope, rotate: Rotate) -> bool:
    """Compares scores, since some models reorder the channels that they rotate."""
    generator = torch.Generator().manual_seed(0)
    part = rope.rotary_only()
    x = torch.randn(TOKENS, 1, part.head_dim, generator=generator)
    positions = torch.randint(0, 30, (part.axes, TOKENS), generator=generator)
    theirs = torch.stack([rotate(x[token, 0], positions[:, token]) for token in range(TOKENS)])
    ours = torch.from_numpy(part.apply(x.numpy(), None, positions.squeeze(0).numpy())[0])[:, 0]
    return torch.allclose(ours @ ours.T, theirs @ theirs.T, rtol=0, atol=2e-3)


def head_dim_of(config: Any, layer_type: str | None) -> int | None:
    if layer_type is not None and getattr(config, "is_heterogeneous", False):
        config = config.per_layer_config[config.layer_types.index(layer_type)]
    if getattr(config, "qk_nope_head_dim", None):
        return int(config.qk_nope_head_dim + config.qk_rope_head_dim)
    if getattr(config, "head_dim", None):
        return int(config.head_dim)
    hidden = getattr(config, "embed_dim", None) or getattr(config, "hidden_size", None)
    return hidden // config.num_attention_heads if hidden and hasattr(config, "num_attention_heads") else None


def ropes_of(config: Any, **options: Any) -> dict[str | None, Rope]:
    kinds: list[str | None] = [*ropekit.layer_types(config, **options)] or [None]
    return {kind: Rope.from_config(config, kind, **options) for kind in kinds}


def differences(code: Code, config: Any, file: dict[str, Any]) -> Iterator[str]:
    """Checks the Ropes of a file against the model's code, and against those of its config object."""
    options = {"pairing": "split_half"} if file["model_type"] in REORDERED_ON_LOADING else {}
    ropes = ropes_of(file, **options)
    for kind, from_object in ropes_of(config, **options).items():
        if kind is not None and kind not in [
            *(getattr(config, "layer_types", None) or []),
            "main",
            "compress",
        ]:
            continue
        rope = ropes.get(kind, from_object)
        if rope != from_object:
            yield f"the config object differs from its file in {kind or 'every layer'}"
        if head_dim_of(config, kind) not in (None, rope.head_dim):
            yield f"head_dim is {rope.head_dim}, not {head_dim_of(config, kind)}"
        if not agrees(rope, reference(code, config, kind)):
            yield f"the scores differ in {kind or 'every layer'}"
        if rope.axes == 1 and re.search("mrope_section|axial", inspect.getsource(code.rotary or object)):
            yield "the model has several axes"


def row_for(model_type: str, code: Code, config: Any) -> str:
    """The family's row, with notes on whatever needs a dialect other than Llama's."""
    parameters = getattr(config, "rope_parameters", None) or {}
    hidden, heads = getattr(config, "hidden_size", 0), getattr(config, "num_attention_heads", 0)
    head_dim = getattr(type(config), "head_dim", None)
    pairing = "?"
    for name, constant in (("split_half", "kSplitHalf"), ("interleaved", "kInterleaved")):
        try:
            settings = {key: value for key, value in config.to_dict().items() if key != "model_type"}
            ropes = ropes_of(settings, pairing=name)
            if all(agrees(rope, reference(code, config, kind)) for kind, rope in ropes.items()):
                pairing = constant
        except Exception:
            continue
    source = inspect.getsource(code.rotary) if code.rotary else ""
    notes = [
        word for word in ("partial_rotary_factor", "mrope_section", "axial", "layer_type") if word in source
    ]
    notes += ["latent"] * hasattr(config, "qk_rope_head_dim")
    numbers = [
        parameters.get("rope_theta", 0),
        hidden,
        heads,
        head_dim if isinstance(head_dim, int) else 0,
        getattr(config, "max_position_embeddings", 0),
    ]
    row = f'{{"{model_type}", {pairing}, {", ".join(f"{number:.10g}" for number in numbers)}, &kLlama}},'
    plain = not notes and parameters.get("rope_type") == "default"
    return row if plain else f"{row}  // needs a dialect: {', '.join(notes)} {parameters}"


def sub_configs(config: Any) -> dict[str, Any]:
    return {key: sub for key in config.sub_configs if (sub := getattr(config, key, None)) is not None}


def check_wrapper(config: Any) -> tuple[str, str]:
    """A wrapper gives its text model's rotation, and each tower gives its own."""
    saved = json.loads(config.to_json_string())

    def outcome(given: Any, **options: Any) -> object:
        try:
            return ropes_of(given, **options)
        except ValueError:
            return None

    text = config.get_text_config(decoder=True)
    if text is not config and outcome(saved) != outcome(text):
        return "wrong", "it differs from its text model"
    for key, sub in sub_configs(config).items():
        # Mistral Large 4 stores its tower in another order than other models with a Pixtral do.
        own = outcome(sub, pairing="interleaved" if config.model_type == "mistral_large4" else None)
        if key.endswith("_config") and outcome(saved, tower=key.removesuffix("_config")) != own:
            return "wrong", f"its {key} differs as a tower"
    return "wrappers", ""


def compare(model_type: str) -> tuple[str, str]:
    """Returns the heading to list the type under, and what to say about it."""
    config_class = CONFIG_MAPPING[model_type]
    file = {"model_type": model_type} | WORKING_SETTINGS.get(model_type, {})
    try:
        if "text_config" in config_class.sub_configs:
            settings = WORKING_SETTINGS.get(config_class().text_config.model_type)
            file |= {"text_config": settings} if settings else {}
        config = config_class.from_dict(copy.deepcopy(file))
    except Exception:
        return "no default config", ""
    code = find_code(model_type)
    rotates = any(
        re.search("rope_theta|rope_param|rotary", key) and value for key, value in config.to_dict().items()
    )
    try:
        ropes_of(config)
    except ValueError as error:
        if "no family known" not in str(error):
            if "no rotation" in str(error) and "only if" not in str(error):
                return ("wrong", str(error)) if rotates and code.functions else ("no rotation", "")
            return "wrong" if re.search("no effect|is null|layout", str(error)) else "refused", str(error)
        if not str(error).startswith("model_type"):
            return "wrap an unknown type", str(error)
        if rotates or code.rotary:
            return "rows to add", row_for(model_type, code, config)
        return "names to add to kUnrotatedTypes", ""
    has_heads = any(key.endswith("num_attention_heads") for key in config.to_dict())
    if sub_configs(config) and not (rotates and has_heads and config.get_text_config() is config):
        return check_wrapper(config)
    try:
        found = list(differences(code, config, file))
    except Exception as error:
        return "not compared", f"{type(error).__name__}: {error}"[:100]
    for edit in EDITS if model_type not in FOLLOWS_THE_FILE else []:
        try:
            edited = config_class.from_dict(copy.deepcopy(file | edit))
            found += [f"with {edit}, {text}" for text in differences(code, edited, file | edit)]
        except Exception:
            continue
    return ("wrong", "; ".join(found)) if found else ("right", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", help="(default: all)")
    model_types = parser.parse_args().model_types or sorted(CONFIG_MAPPING.keys())
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    results: dict[str, dict[str, str]] = defaultdict(dict)
    for model_type in model_types:
        with torch.no_grad():
            heading, detail = compare(model_type)
        results[heading][model_type] = detail

    print(f"transformers {transformers.__version__}")
    for heading, types in sorted(results.items()):
        print(f"\n{heading}: {len(types)}")
        if heading == "names to add to kUnrotatedTypes":
            print(
                *(f'    " {line}"' for line in textwrap.wrap(" ".join(types), 102, break_on_hyphens=False)),
                sep="\n",
            )
        elif heading not in ("right", "wrappers", "no rotation"):
            for name, detail in types.items():
                print(f"    {detail}" if heading == "rows to add" else f"    {name}: {detail}")
    failing = ("wrong", "rows to add", "names to add to kUnrotatedTypes")
    return 1 if any(heading in results for heading in failing) else 0


if __name__ == "__main__":
    sys.exit(main())
