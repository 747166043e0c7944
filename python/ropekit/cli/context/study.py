"""Probes a model with each rotation, and then runs the best on a text of full length if that is asked for."""

import argparse
import copy
from typing import Any

import torch

from ropekit._transformers.cached_keys import cache_keyword
from ropekit._transformers.saving import is_described
from ropekit.cli.checkpoint import Checkpoint
from ropekit.cli.context import reading
from ropekit.cli.context.candidates import Plan
from ropekit.cli.context.results import Candidate, Study
from ropekit.cli.studies import progress_bar
from ropekit.cli.text import Text
from ropekit.transformers import patch

_TRIALS = 3  # Each has its own text and needles.
_SHORT_TOKENS = 512
_SAMPLE_TOKENS = (
    8192  # The trials are spread over so much of the text, and the needles are made of its tokens.
)
_MOST_CONFIRMED = 3


def carry_out(args: argparse.Namespace, plan: Plan, text: Text) -> Study:
    # All that can be refused without the weights comes before they are loaded.
    checkpoint, is_dense = Checkpoint(args.model, args.device, args.quiet), args.dense or args.dense_all
    tokenize = checkpoint.tokenizer()
    ids, _ = text.first_tokens(tokenize, max(_SAMPLE_TOKENS, args.length if is_dense else 0))
    if len(ids) < (needed := args.length if is_dense else reading.probe_tokens(args.length)):
        user = "a dense run" if is_dense else "the probe"
        raise ValueError(
            f"{text.name} has {len(ids):,} tokens, but {user} needs {needed:,}; give a longer --text"
        )
    sample = ids[:_SAMPLE_TOKENS]
    if max(ids) >= checkpoint.vocabulary:
        raise ValueError(
            f"the model's tokens are 0 to {checkpoint.vocabulary - 1:,}, but the text has {max(ids):,}"
        )
    ignore = args.ignore or ()
    rotations = checkpoint.rotations(plan.overrides, plan.layer_type, ignore, args.length)
    own = checkpoint.rotations({}, None, ignore, plan.trained)["as trained"]
    model = checkpoint.model(args.dtype, args.threads)
    # Many models are lost without the token that their tokenizer starts a text with, so each trial has it.
    opening = [token for token, first in zip(tokenize(""), ids, strict=False) if token == first]
    vocabulary = sorted(set(sample[len(opening) :]))
    short = sample[: min(_SHORT_TOKENS, plan.trained)]

    def probes(length: int) -> list[reading.Document]:
        stride = (len(sample) - reading.probe_tokens(length)) // _TRIALS
        texts = (opening + sample[len(opening) + i * stride :] for i in range(_TRIALS))
        return [reading.lay_out(length, x, vocabulary, seed, False) for seed, x in enumerate(texts)]

    runs = [("as trained", own, probes(plan.trained))]
    runs += [(label, rope, probes(args.length)) for label, rope in rotations.items()]
    total = sum(len(x.ids) - 1 for *_, documents in runs for x in documents) + len(runs) * (len(short) - 1)
    candidates = []
    with progress_bar(total, "token", args.quiet) as progress:
        for label, rope, documents in runs:
            progress.set_description(label, refresh=False)
            config = patch(model, rope=rope).config.get_text_config()
            parameters = _parameters(config) if is_described(config) else None
            losses, _ = reading.read(model, reading.plain(short), progress.update)
            perplexity = float(losses[1:].double().mean().exp())
            candidates.append(
                Candidate(label, parameters, perplexity, reading.score(model, documents, progress.update))
            )

    def run_densely(candidate: Candidate) -> None:
        length, rope = (
            (plan.trained, own) if candidate is study.reference else (args.length, rotations[candidate.label])
        )
        document = reading.lay_out(length, ids, vocabulary, 0, True)
        with progress_bar(length - 1, "token", args.quiet) as progress:
            progress.set_description(f"{candidate.label}, dense", refresh=False)
            candidate.dense = reading.score(patch(model, rope=rope), [document], progress.update)

    cache_dtype = checkpoint.dtype or model.dtype
    study = Study(
        model=checkpoint.label,
        text=text.name,
        dtype=args.dtype,
        length=args.length,
        trained_length=plan.trained,
        kv_cache_bytes=_cached_values(model, args.length) * cache_dtype.itemsize,
        kv_cache_dtype=str(cache_dtype).removeprefix("torch."),
        short_tokens=len(short),
        section=checkpoint.section,
        reference=candidates[0],
        candidates=candidates[1:],
    )
    best = study.ranked(dense=False)[:_MOST_CONFIRMED] if args.dense else []
    if wanted := study.candidates if args.dense_all else best:
        for candidate in (study.reference, *wanted):
            run_densely(candidate)
            if args.dense and study.choice is not None:
                break
    return study


def _parameters(config: Any) -> dict[str, Any]:
    """Spells out a factor that follows from `max_position_embeddings`, which the user is about to change."""
    parameters: dict[str, Any] = copy.deepcopy(config.rope_parameters)
    for x in [x for x in parameters.values() if isinstance(x, dict)] or [parameters]:
        if x.get("rope_type") in ("yarn", "longrope") and x.get("factor") is None:
            x["factor"] = config.max_position_embeddings / x["original_max_position_embeddings"]
    return parameters


@torch.no_grad()
def _cached_values(model: Any, length: int) -> int:
    """Counts the values in the keys and values of one sequence, from the cache that one token leaves."""
    token = torch.zeros((1, 1), dtype=torch.int64, device=model.device)
    cache = model(token, use_cache=True)[cache_keyword(model)]
    return sum(
        (layer.keys.numel() + layer.values.numel()) * min(length, getattr(layer, "sliding_window", length))
        for layer in cache.layers
        if getattr(layer, "keys", None) is not None
    )
