"""Tries `ropekit.diffusers.patch` on a tiny random model of each class that has a rotation.

Nothing is downloaded. A class counts as patched only if its output and its gradients stay the same, every
rotation goes through ropekit's kernel, and wrong angles would have changed the output. The status is 1 if any
result is wrong.
"""

import argparse
import collections
import inspect
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import diffusers
import torch
from torch import Tensor, nn

from outputs import TOLERANCE, change, tensors_in
from ropekit import Rope
from ropekit._fusion import rotations
from ropekit.diffusers import patch
from tiny_diffusers_models import inputs_for, tiny_model


def rotating_classes() -> list[str]:
    """Lists the models whose files mention a rotation, without those that only hold other models."""
    kinds = {name: getattr(diffusers.models, name) for name in diffusers.models.__all__}
    return sorted(
        name
        for name, kind in kinds.items()
        if inspect.isclass(kind)
        and issubclass(kind, diffusers.ModelMixin)
        and "MultiControlNet" not in name
        and re.search(r"rotary|rope\b|freqs_cis", inspect.getsource(sys.modules[kind.__module__]), re.I)
    )


def runner(model: nn.Module) -> Callable[[], list[Tensor]]:
    """Gives a function for the outputs without autograd, and then the weights' gradients as one tensor."""

    def run() -> list[Tensor]:
        torch.manual_seed(0)
        with torch.no_grad():
            outputs = list(tensors_in(model(**inputs)))
        try:
            results = list(tensors_in(model(**inputs)))
        except NotImplementedError:  # FlexAttention has no gradient on the CPU.
            return [*outputs, torch.ones(1)]
        loss = torch.stack([(x * torch.randn(x.shape)).mean() for x in results]).sum()
        grads = torch.autograd.grad(
            loss, [x for x in model.parameters() if x.requires_grad], allow_unused=True
        )
        return [*outputs, torch.cat([x.flatten() for x in grads if x is not None])]

    errors = []  # With how deep each came from, since a wrong layout fails early.
    for inputs in inputs_for(model):  # noqa: B007
        try:
            run()
        except Exception as error:
            errors.append((len(traceback.extract_tb(error.__traceback__)), repr(error)))
        else:
            return run
    raise ValueError(max(errors)[1])


def survey(name: str) -> tuple[str, str]:
    """Gives the outcome, and a figure or a reason."""
    try:
        model = tiny_model(getattr(diffusers.models, name))
    except Exception as error:
        return "not run", f"no tiny model: {error!r}"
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
        return "not run", f"accepted, but the stock model did not run: {failure}"

    apply = Rope.apply
    reasons: set[str] = set()
    norms: list[bool] = []

    def record(rope: Rope, **arguments: Any) -> Any:
        norms.append(arguments["q_norm"] is not None)
        return apply(rope, **arguments)

    def backwards(rope: Rope, table: Any = None, **arguments: Any) -> Any:
        return apply(rope, table=table and (table[0], -table[1]), **arguments)

    try:
        with (
            mock.patch.object(Rope, "apply", record),
            mock.patch.object(rotations, "REPORTED", reasons),
        ):
            difference = change(run(), stock)
    except Exception as error:
        return "wrong", repr(error)
    if not difference <= TOLERANCE:
        return "wrong", f"the output or the gradient changes by {difference:.1e}"
    if reasons or not norms:
        return "stock code", min(reasons, default="it made no rotation")
    with mock.patch.object(Rope, "apply", backwards):
        if change(run()[:-1], stock[:-1]) < 10 * TOLERANCE:
            return "not run", "accepted, but wrong angles would not have shown in this model's output"
    return "patched", f"{difference:.1e}; {sum(norms)} of {len(norms)} calls have a norm"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", nargs="*", metavar="CLASS", help="by default, all of them")
    parser.add_argument("--require", type=int, default=0, metavar="COUNT", help="fail if fewer are patched")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("ropekit").setLevel(logging.ERROR)
    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)
    known = rotating_classes()
    if unknown := [name for name in arguments.classes if name not in known]:
        parser.error(f"diffusers {diffusers.__version__} has no rotating class {unknown[0]!r}")

    counts: collections.Counter[str] = collections.Counter()
    for name in arguments.classes or known:
        outcome, detail = survey(name)
        counts[outcome] += 1
        print(f"{name:<42}{outcome:<12}{' '.join(detail.split())[:200]}", flush=True)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    print(f"diffusers {diffusers.__version__}, {counts.total()} classes: {summary}")
    return 1 if counts["wrong"] or counts["patched"] < arguments.require else 0


if __name__ == "__main__":
    sys.exit(main())
