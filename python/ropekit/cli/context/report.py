"""Prints a study of context as tables or as JSON, with what to paste into a config and pass to vLLM."""

import json
import shlex
from dataclasses import asdict
from typing import Any

from ropekit.cli.context.results import Candidate, Study
from ropekit.cli.output import Row, print_json, print_table, printable


def print_as_json(study: Study) -> None:
    def entry(candidate: Candidate) -> Row:
        faults = {"probe_fault": study.fault(candidate, False), "dense_fault": study.fault(candidate, True)}
        return asdict(candidate) | {"short_cost": study.short_cost(candidate)} | faults

    choice = study.choice
    about = {name: value for name, value in vars(study).items() if name != "section"}
    print_json(
        about
        | {"reference": asdict(study.reference), "candidates": [entry(x) for x in study.candidates]}
        | {"recommended": choice and choice.parameters, "recommended_label": choice and choice.label}
        | {"config": choice and _settings(study, choice), "vllm": choice and _vllm_arguments(study, choice)}
    )


def print_text(study: Study) -> None:
    print(
        f"{printable(study.model)} was trained for {study.trained_length:,} tokens. At {study.length:,}, "
        f"one sequence's KV cache takes {study.kv_cache_bytes / 2**20:,.1f} MiB in {study.kv_cache_dtype}.\n"
        f"The text is {printable(study.text)}, and its first {study.short_tokens:,} tokens give the short "
        "perplexity.\n\nProbe, with gaps in the positions. Its loss compares these rows, and is not that of "
        "a full text."
    )
    _print_table(study, dense=False)
    if study.is_dense:
        print("\nDense, with every token.")
        _print_table(study, dense=True)
    if any(candidate.label.startswith(("dynamic", "longrope")) for candidate in study.candidates):
        print(f"\nA scheme that changes with the length is held at its rotation for {study.length:,} tokens.")
    if (choice := study.choice) is None:
        print(f"\nNone holds up at {study.length:,} tokens. Try a shorter --length, or add a --scaling.")
        return
    evidence = "confirmed on the dense text" if study.is_dense else "by the probe alone; --dense confirms it"
    settings = json.dumps(_settings(study, choice, nested=False))[1:-1]
    print(
        f"\nRecommended: {printable(choice.label)}, {evidence}.\n"
        f"In config.json{f' under {study.section}' if study.section else ''}, "
        f"in place of these keys and of any rope_theta and rope_scaling:\n  {settings}\n"
        f"For vLLM:\n  {shlex.join(_vllm_arguments(study, choice))}"
    )


def _print_table(study: Study, dense: bool) -> None:
    rows: list[list[str]] = []
    headings = None
    for candidate in (study.reference, *study.candidates):
        if (scores := candidate.dense if dense else candidate.probe) is None:
            continue
        if headings != (scores.ends, scores.distances):  # The reference has other positions than the rest.
            headings = scores.ends, scores.distances
            ends, distances = ([f"{x:,}" for x in values] for values in headings)
            rows.append(["", "", "short", "loss up to", *ends, "% copied from", *distances])
        is_reference = candidate is study.reference
        verdict = "reference" if is_reference else study.fault(candidate, dense) or "holds up"
        short = (
            f"{candidate.short_perplexity:,.2f}" if is_reference else f"{study.short_cost(candidate):+.1%}"
        )
        losses, shares = [f"{x:.2f}" for x in scores.loss], [f"{100 * x:.0f}" for x in scores.copied]
        rows.append([candidate.label, verdict, short, "", *losses, "", *shares])
    print_table(rows, text_columns=2)


def _settings(study: Study, choice: Candidate, nested: bool = True) -> dict[str, Any]:
    settings = {"max_position_embeddings": study.length, "rope_parameters": choice.parameters}
    return {study.section: settings} if study.section and nested else settings


def _vllm_arguments(study: Study, choice: Candidate) -> list[str]:
    return ["--max-model-len", str(study.length), "--hf-overrides", json.dumps(_settings(study, choice))]
