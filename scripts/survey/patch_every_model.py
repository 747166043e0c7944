"""Tries `ropekit.transformers.patch` on a tiny random model of each model type that has a rotation.

Nothing is downloaded. A type counts as patched only if its output stays the same, ropekit makes its
tables, and wrong angles would have changed the output. The status is 1 if any output is wrong.
"""

import argparse
import collections
import contextlib
import inspect
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn

from outputs import TOLERANCE, change, tensors_in
from ropekit import Rope
from ropekit._transformers import following, rotary
from ropekit._transformers.angles import Rotation
from ropekit.transformers import patch
from tiny_models import inputs_for, model_class, tiny_model

ROTATION = re.compile(r"Rotary|Rope|RoPE|apply_rotary")


def has_rotation(model_type: str) -> bool:
    """Says whether the type's own code mentions a rotation, or its default config nests one that has one."""
    try:
        if ROTATION.search(inspect.getsource(sys.modules[model_class(model_type).__module__])):
            return True
        return "rope_theta" in str(transformers.AutoConfig.for_model(model_type).to_dict())
    except Exception:  # It has no model, or needs a package or an argument that is not here.
        return False


def rotates(model: nn.Module) -> bool:
    """A package may hold several model types, of which only some rotate."""
    for kind in {type(module) for module in model.modules()}:
        code = getattr(inspect.unwrap(kind.forward), "__code__", None)
        if ROTATION.search(" ".join([kind.__name__, *(code.co_names if code else ())])):
            return True
    return False


@contextlib.contextmanager
def calls_recorded() -> Iterator[set[nn.Module]]:
    called: set[nn.Module] = set()
    with nn.modules.module.register_module_forward_pre_hook(lambda module, _: called.add(module)):
        yield called


def runner(model: nn.Module) -> Callable[[], list[Tensor]]:
    """Runs the model if it can, and then each part with a rotary module that has not run, such as a tower."""

    def run(part: nn.Module, inputs: dict[str, Any]) -> list[Tensor]:
        torch.manual_seed(0)
        return [x.detach() for x in tensors_in(part(**inputs))]

    runs, errors, covered, called = [], [], set(), set()
    for part in model.modules():
        has_idle_rotary = any(rotary.is_rotary(x) and x not in called for x in part.modules())
        if (part not in covered or has_idle_rotary) and hasattr(part, "config") and rotates(part):
            for inputs in inputs_for(part):
                try:
                    with calls_recorded() as modules:
                        if not any(output.isfinite().any() for output in run(part, inputs)):
                            raise ValueError("its output is not finite")
                except Exception as error:
                    errors.append(error)
                else:
                    runs.append((part, inputs))
                    covered |= set(part.modules())
                    called |= modules
                    break
    if not runs:
        raise errors[0] if errors else ValueError("no part of it takes inputs that this script makes")
    return lambda: [output for part, inputs in runs for output in run(part, inputs)]


def survey(model_type: str) -> tuple[str, str]:
    """Gives the outcome, and a figure or a reason."""
    try:
        model = tiny_model(model_type)
    except Exception as error:
        return "not run", f"no tiny model: {error!r}"
    if not rotates(model):
        return "no rotation", ""
    try:
        run = runner(model)
        stock, failure = run(), None
    except Exception as error:
        failure = error
    try:
        patch(model)
    except (TypeError, ValueError) as error:
        return "refused", str(error)
    if failure is not None:
        return "not run", f"accepted, but the stock model did not run: {failure!r}"

    cos_sin, compare, verdicts, followed = Rotation.cos_sin, following._differ_by_rounding, [], set()

    def record(source: rotary.Source, *arguments: Any) -> Tensor:
        followed.add(source.module)
        verdicts.append(compare(source, *arguments))
        return verdicts[-1]

    try:
        with (
            mock.patch.object(following, "_differ_by_rounding", record),
            mock.patch.object(Rope, "apply", autospec=True, side_effect=Rope.apply) as apply,
        ):
            difference = change(run(), stock)
    except Exception as error:
        return "wrong", repr(error)
    if not difference <= TOLERANCE:
        return "wrong", f"the output changes by {difference:.1e}"
    if not verdicts:
        return "not run", "accepted, but the part that rotates takes no input that this script makes"
    if not all(verdicts):
        return "stock tables", "the model's own tables were not ours but for rounding, so it kept them"
    with (
        mock.patch.object(Rotation, "cos_sin", lambda self, ids, threads=None: cos_sin(self, 2 * ids)),
        mock.patch.object(following, "_differ_by_rounding", return_value=torch.tensor(True)),
    ):
        if change(run(), stock) < 10 * TOLERANCE:
            return "not run", "accepted, but wrong angles would not have shown in this model's output"
    notes = {
        f"; {type(module).__name__} {'did not run' if hasattr(module, '_ropekit') else 'is left alone'}"
        for module in model.modules()
        if rotary.is_named_rotary(module) and module not in followed and next(module.children(), None) is None
    }
    if any(call.kwargs.get("q_norm") or call.kwargs.get("k_norm") for call in apply.call_args_list):
        notes.add("; a QK norm is fused")
    return "patched", f"{difference:.1e}{''.join(sorted(notes))}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE", help="by default, all of them")
    parser.add_argument("--json", type=Path, help="also write each type's outcome to this file")
    parser.add_argument("--require", action="store_true", help="fail unless every type is patched")
    arguments = parser.parse_args()
    known = sorted(transformers.CONFIG_MAPPING.keys())
    if unknown := [name for name in arguments.model_types if name not in known]:
        parser.error(f"transformers {transformers.__version__} has no model type {unknown[0]!r}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)

    results = {}
    for model_type in arguments.model_types or filter(has_rotation, known):
        outcome, detail = survey(model_type)
        if outcome != "no rotation" or arguments.model_types:
            results[model_type] = {"outcome": outcome, "detail": detail}
            print(f"{model_type:<38}{outcome:<13}{' '.join(detail.split())[:200]}", flush=True)
    counts = collections.Counter(result["outcome"] for result in results.values())
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    print(f"transformers {transformers.__version__}, {len(results)} model types: {summary}")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    return 1 if counts["wrong"] or (arguments.require and counts["patched"] < len(results)) else 0


if __name__ == "__main__":
    sys.exit(main())
