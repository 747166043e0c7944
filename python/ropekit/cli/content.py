"""The options that say what is scored: the keys, the query, their content and the mask."""

import argparse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropekit import Rope
from ropekit.cli import models
from ropekit.cli.models import whole_number

_MOST_RANDOM_VALUES = 2**29  # Independent keys are held in memory, and this many take 2 GiB.
_LAYOUTS = ("keys-first", "heads-first")


class Content(NamedTuple):
    description: str
    options: dict[str, Any]  # These are keywords for Rope.scores and Rope.buckets.
    num_keys: int
    is_real: bool  # This says that the user gave a key for each position.


def add_arguments(parser: argparse.ArgumentParser, keys: int, query: str) -> None:
    parser.set_defaults(default_keys=keys)
    parser.add_argument(
        "--keys", type=whole_number, help=f"number of keys (default: those in --k, or {keys})"
    )
    parser.add_argument("--query", type=whole_number, help=f"the query's position (default: {query})")
    parser.add_argument("--causal", action="store_true", help="mask the keys after the query")
    parser.add_argument(
        "--random", type=whole_number, metavar="SEED", help="one normal q and one normal k, not ones"
    )
    parser.add_argument("--independent", action="store_true", help="with --random, a new k at each position")
    parser.add_argument("--q", metavar="NPY", help="[head_dim] or [q_heads, head_dim], unrotated")
    parser.add_argument("--k", metavar="NPY", help="[head_dim] or [keys, kv_heads, head_dim]")
    parser.add_argument(
        "--k-layout", choices=_LAYOUTS, help="the order of --k's first two axes (default: the one that fits)"
    )
    parser.add_argument("--rotated", action="store_true", help="the keys in --k are already rotated")
    parser.add_argument("--threads", type=whole_number, help="(default: every core)")


def load(args: argparse.Namespace) -> tuple[dict[str, Rope], Content]:
    """Gives the content, and the rotations for a sequence that holds all its keys and its query."""
    if args.independent and args.random is None:
        raise ValueError("--independent needs --random SEED")
    description, q, k = _given_vectors(args)
    is_real = k is not None and k.ndim == 3
    default_keys = len(k) if is_real else args.default_keys
    num_keys = default_keys if args.keys is None else args.keys
    ropes = models.load(args, max(num_keys, (args.query or 0) + 1))
    if args.random is not None:
        description, q, k = _random_vectors(args, ropes, num_keys)
    options = {"q": q, "k": k, "causal": args.causal, "rotated": args.rotated, "threads": args.threads}
    return ropes, Content(description, options, num_keys, is_real)


def _random_vectors(args: argparse.Namespace, ropes: dict[str, Rope], num_keys: int) -> tuple[str, Any, Any]:
    head_dim, *others = {rope.head_dim for rope in ropes.values()}
    if others or args.random < 0:
        raise ValueError("--random needs a seed of 0 or more, and rotations that share one head_dim")
    most = _MOST_RANDOM_VALUES // head_dim
    if args.independent and not 0 <= num_keys <= most:
        raise ValueError(f"--keys is {num_keys:,}, but --independent holds 0 to {most:,} keys in memory")
    random = np.random.default_rng(args.random)
    q = random.standard_normal(head_dim, np.float32)
    if args.independent:
        keys = random.standard_normal((num_keys, 1, head_dim), np.float32)
        return f"standard normal q and an independent k at each position, seed {args.random}", q[None], keys
    k = random.standard_normal(head_dim, np.float32)
    return f"standard normal q and one unrelated k at every position, seed {args.random}", q, k


def _given_vectors(args: argparse.Namespace) -> tuple[str, Any, Any]:
    if args.k_layout is not None and args.k is None:
        raise ValueError("--k-layout needs --k")
    if args.q is None and args.k is None:
        return "q and k all ones", None, None
    if args.q is None or args.k is None or args.random is not None:
        raise ValueError("--q and --k go together, and without --random")
    if args.pairing is None and (args.theta or not args.configs):
        raise ValueError("--q and --k need --pairing, since their scores depend on it")
    q, k = _read(args.q), _read(args.k)
    if k.ndim == 4:
        if len(k) != 1:
            raise ValueError(f"{args.k} has shape {list(k.shape)}, which is a batch; save one sequence's K")
        k = k[0]
    if q.ndim == 2 and k.ndim == 3 and (args.k_layout or _layout_that_fits(args, q, k)) == "heads-first":
        k = k.swapaxes(0, 1)
    return f"q from {args.q} and k from {args.k}", q, k


def _layout_that_fits(args: argparse.Namespace, q: NDArray[np.float32], k: NDArray[np.float32]) -> str:
    """A .npy file does not name its axes, and transformers caches K with its heads first."""
    orders = dict(zip(_LAYOUTS, (k.shape[:2], k.shape[1::-1]), strict=True))
    fitting = [
        layout
        for layout, (keys, heads) in orders.items()
        if heads > 0 and len(q) % heads == 0 and args.keys in (None, keys)
    ]
    if len(fitting) > 1 and k.shape[:2] != (1, 1):
        raise ValueError(
            f"{args.k} has shape {list(k.shape)}, and either of its first two axes could be the heads; "
            "give --k-layout keys-first or --k-layout heads-first"
        )
    return fitting[0] if fitting else _LAYOUTS[0]  # If neither fits, the library says why.


def _read(path: str) -> NDArray[np.float32]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers: {error}") from error
    if array.dtype == np.dtype("V2"):  # NumPy saves bfloat16 so. It is the upper half of a float32.
        return (np.ascontiguousarray(array.view("<u2"), np.uint32) << 16).view(np.float32)
    if array.dtype.kind != "f":
        raise ValueError(f"{path} holds {array.dtype}, but must hold floats")
    return np.ascontiguousarray(array, np.float32)
