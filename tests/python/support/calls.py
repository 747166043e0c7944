"""Calls that between them use every argument of the methods that rotate."""

from contextlib import ExitStack
from unittest import mock

import numpy as np

from ropekit import LayerNorm, PagedCache, RmsNorm, Rope, _rope_calls, _route

ROPE = Rope(16, pairing="split_half")
_WRAPPERS = {"rope": ROPE} | {each.__name__: each for each in (Rope, RmsNorm, LayerNorm, PagedCache)}
_SHARED = [
    "positions=-7",
    "positions=ids",
    "cu_seqlens=bounds, offsets=starts",
    "positions=ids, table=table",
    "positions=ids, table=(cos, sin)",
    "q_norm=RmsNorm(weight, 0.5, one_plus_weight=True), k_norm=RmsNorm(bias, after_rotation=True)",
    "q_norm=RmsNorm(None, across_heads=True), k_norm=LayerNorm(weight, bias, 0.25)",
    "q_norm=LayerNorm(None, bias)",
    "threads=2, backend='reference', dependent_launch=True",
    "threads=None, backend=None, fault=None",
]
_CACHED = "apply_and_cache_(q, k, v, slots=ids, cache=PagedCache"
PLAIN_CALLS = [
    *(f"{method}(q, k, {rest})" for method in ("apply_", "apply") for rest in [*_SHARED, "3, inverse=True"]),
    *(f"apply(q, k, out=(q_out, k_out), {rest})" for rest in [*_SHARED, "positions=3, inverse=True"]),
    *(f"{_CACHED}(k_cache, v_cache), {rest})" for rest in _SHARED),
    "apply_(None, k, 3, fault=fault)",
    "apply(None, k, 3)",
    "shift_(k, -3)",
    "shift_(PagedCache(k_bytes, None, k_token_scales=token_scales), ids, ids)",
    "shift_(PagedCache.from_pages(pages, 'nvfp4_linear', 4, 2, 16), 3)",
    "convert_(k, Rope(16, pairing='split_half', theta=99.0), 3)",
    "convert_(PagedCache(k_cache, None), rope, ids, ids)",
    "write_table_(table, 9, threads=2)",
    "permute(q, 'interleaved', axis=2),",
    "apply(q, k, 3, fault=fault)",
    "apply(q, k, 3, out=(None, k_out))",
    "apply(q, k, 3, out=(q_out, k_out), out_scale=None)",
    f"{_CACHED}(k_cache, v_cache), positions=3, q_out=q_out, q_scale=None)",
    f"{_CACHED}(k_cache, v_cache), v_norm=LayerNorm(weight, bias), write_k=False, q_factor=factors)",
    f"{_CACHED}(k_cache, v_cache), v_norm=RmsNorm(weight, 0.5), q_token_scales=None)",
    f"{_CACHED}.from_pages(pages, 'nvfp4_linear', 4, 2, None, one, one))",
    "apply_and_cache_(q, k, None, slots=ids, cache=PagedCache(k_bytes, None, k_token_scales=token_scales))",
]


def arrays(convert=np.asarray):
    shapes = {
        **dict.fromkeys(("q", "q_out"), (3, 4, 16)),
        **dict.fromkeys(("k", "k_out", "v"), (3, 2, 16)),
        **dict.fromkeys(("k_cache", "v_cache"), (2, 4, 2, 16)),
        **dict.fromkeys(("cos", "sin"), (8, 8)),
        **dict.fromkeys(("weight", "bias"), (16,)),
        "table": (8, 16),
        "factors": (3, 4),
        "token_scales": (2, 4, 2),
    }
    random = np.random.default_rng(0)
    made = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()} | {
        "ids": np.array([5, 0, 2]),
        "bounds": np.array([0, 1, 3], np.int32),
        "starts": np.array([9, 4]),
        "fault": np.zeros(1, np.int32),
        "one": np.ones(1, np.float32),
        "pages": np.full((2, 144), 60, np.uint8),
        "k_bytes": np.zeros((2, 4, 2, 16), np.int8),
    }
    return {name: convert(array) for name, array in made.items()}


def run(call, given):
    return eval(f"rope.{call}", _WRAPPERS | given)


METHODS = [x for x in vars(_rope_calls).values() if isinstance(x, _route.Method)]


def on_both_routes(call, convert=np.asarray):
    """Pairs the arrays and results of the call as Python reads it, and as the binding must."""
    outcomes = []
    for closed in (
        [
            mock.patch.object(x, "call_directly", return_value=None)
            for x in (*METHODS, *_route.OPERATIONS.values())
        ],
        [mock.patch.object(_route, "flatten", side_effect=AssertionError("the binding declined"))],
    ):
        given = arrays(convert)
        with ExitStack() as stack:
            for patch in closed:
                stack.enter_context(patch)
            results = run(call, given) or ()
        outcomes.append([*given.values(), *(x for x in results if x is not None)])
    return zip(*outcomes, strict=True)
