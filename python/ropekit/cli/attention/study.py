"""Runs a model on a text once for each rotation, and measures each layer as the model reaches it."""

import argparse
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ropekit import Rope
from ropekit.cli.attention.results import Floats, Head, Run, Study
from ropekit.cli.checkpoint import Checkpoint
from ropekit.cli.studies import given_rotations, progress_bar
from ropekit.cli.text import Text
from ropekit.transformers import Layer, capture, patch


def carry_out(args: argparse.Namespace, text: Text) -> Study:
    # All that can be refused without the weights comes before they are loaded.
    checkpoint = Checkpoint(args.model, args.device, args.quiet)
    for name, count in (("layers", checkpoint.layers), ("heads", checkpoint.heads)):
        if count and (wrong := [number for number in getattr(args, name) or () if not 0 <= number < count]):
            raise ValueError(f"--{name} has {wrong[0]}, but the model's are 0 to {count - 1}")
    ids, truncated = text.first_tokens(checkpoint.tokenizer(), args.max_tokens)
    tokens = len(ids)
    if tokens < 2:
        raise ValueError(f"{args.text} is too short: a perplexity needs 2 tokens, and it has {tokens}")
    if args.sinks >= tokens:
        raise ValueError(f"--sinks is {args.sinks:,}, but the text has only {tokens:,} tokens")
    longest = max(tokens, args.kernel or 0)
    rotations = checkpoint.rotations(given_rotations(args), args.layer_type, args.ignore or (), longest)
    model = checkpoint.model(args.dtype, args.threads)

    def edges_below(end: int) -> list[int]:
        return args.edges or [0, *(4**power for power in range(32) if 4**power < end)]

    edges = edges_below(tokens - args.sinks)
    kernel_edges = args.kernel and [*(x for x in edges_below(args.kernel) if x < args.kernel), args.kernel]
    count = min(args.queries or tokens, tokens)
    # Each query stands in the middle of an equal stretch of the text.
    queries = [(2 * stretch + 1) * tokens // (2 * count) for stretch in range(count)]
    measure = partial(_measure, edges=edges, queries=queries, sinks=args.sinks, kernel_edges=kernel_edges)
    runs = []
    with progress_bar(
        checkpoint.layers and checkpoint.layers * len(rotations), "layer", args.quiet
    ) as progress:

        def each(layer: Layer) -> list[Head]:
            heads = measure(layer) if args.layers is None or layer.index in args.layers else []
            progress.update()
            return [head for head in heads if args.heads is None or head.head in args.heads]

        for label, rope in rotations.items():
            progress.set_description(label, refresh=False)
            got = capture(patch(model, rope=rope), ids, each)
            if not (heads := [head for layer in got.layers for head in layer]):
                raise ValueError("--layers and --heads leave no attention head")
            runs.append(Run(label, got.perplexity, heads))
    about = checkpoint.label, args.text.name, args.dtype, tokens, truncated, count, args.sinks, edges
    return Study(*about, kernel_edges, args.layers, args.heads, runs)


def _measure(
    layer: Layer,
    edges: Sequence[int],
    queries: Sequence[int],
    sinks: int,
    kernel_edges: Sequence[int] | None,
) -> list[Head]:
    rope = layer.rope
    got = rope.attention_mass(layer.q, layer.k, edges, queries, sinks, layer.window, layer.scale)
    mass, sink = np.array(got.mass.tolist()), got.sink.tolist()
    # A sink's q and k are unlike any other token's, so they are left out.
    q_share, k_share = (_shares(x[sinks:], rope) for x in (layer.q, layer.k))
    q_mean, k_mean = (x[sinks:].mean(0).cpu().numpy() for x in (layer.q, layer.k))
    group = len(q_share) // len(k_share)
    wavelengths, plain = tuple(abs(rope.wavelengths).tolist()), rope.rotary_dim < rope.head_dim
    return [
        Head(
            layer.index,
            h,
            layer.window,
            sink[h],
            mass[h],
            wavelengths,
            plain,
            q_share[h],
            k_share[h // group],
            _kernel(layer, q_mean[h], k_mean[h // group], kernel_edges or ()),
        )
        for h in range(len(q_share))
    ]


def _kernel(layer: Layer, q: Any, k: Any, edges: Sequence[int]) -> Floats:
    """Gives the mean score of `q` and `k` at the distances between each two edges, or NaN past the window."""
    threads = torch.get_num_threads()  # These are NumPy arrays, which would otherwise ignore --threads.
    means = np.full(max(len(edges) - 1, 0), np.nan)
    for bucket, (start, end) in enumerate(itertools.pairwise(edges)):
        if start < (end := min(end, layer.window or end)):
            # The keys from position 0 on lie at just these distances from the query, and all in one bucket.
            got = layer.rope.buckets(end - start, end - 1, end, q, k, scale=layer.scale, threads=threads)
            means[bucket] = got.mean[0]
    return means


def _shares(x: Tensor, rope: Rope) -> Floats:
    """Gives `[heads, pairs + 1]`: the share of the squared length in each pair, and in the plain channels."""
    squares = torch.linalg.vector_norm(x, dim=0).cpu().double().numpy() ** 2
    start, end = rope.rotary_offset, rope.rotary_offset + rope.rotary_dim
    turning = squares[:, start:end] * rope.attention_factor**2
    if rope.pairing == "interleaved":
        pairs = turning.reshape(len(squares), -1, 2).sum(2)
    else:
        pairs = turning.reshape(len(squares), 2, -1).sum(1)
    weights = np.column_stack([pairs, squares[:, :start].sum(1) + squares[:, end:].sum(1)])
    shares: Floats = weights / np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
    return shares
