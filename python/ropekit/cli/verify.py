"""`ropekit verify`. Each check gives its worst error as a share of what is allowed, so 1 or less passes."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropekit import Rope, backends
from ropekit.cli import models
from ropekit.cli.output import Row, add_formats, print_json, print_rows

SUMMARY = "check this machine's back ends against the oracle and against RoPE's own laws"

Floats = NDArray[np.float64]

_TOKENS, _HEADS = 257, 3  # These are odd, so that every vector loop has a tail.
# For each dtype, this gives half an ulp at 1 and half an ulp at the smallest numbers. Both are zero for
# float32, whose rounding is already part of the bound.
_HALF_ULP = {"float32": (0.0, 0.0), "float16": (2.0**-11, 2.0**-25), "bfloat16": (2.0**-8, 2.0**-134)}
# Each of four rotated vectors is within sqrt(2) * 1e-6 of its length.
_DISTANCE_BOUND = 4 * 2**0.5 * 1e-6


@dataclass(frozen=True)
class _Target:
    """A back end and a dtype to check. It takes and gives float64 NumPy arrays, whatever it runs on."""

    backend: str
    dtype: str

    @property
    def needs_torch(self) -> bool:
        return self.backend == "cuda" or self.dtype == "bfloat16"

    def store(self, values: NDArray[Any]) -> Any:
        dtype = self.dtype if values.dtype.kind == "f" else "int64"
        if not self.needs_torch:
            return values.astype(dtype)
        import torch

        return torch.tensor(
            values, dtype=getattr(torch, dtype), device="cuda" if self.backend == "cuda" else "cpu"
        )

    def load(self, array: Any) -> Floats:
        return np.asarray(array.cpu().double().numpy() if self.needs_torch else array, np.float64)

    def rotate(self, rope: Rope, x: Floats, positions: NDArray[np.int64]) -> Floats:
        stored = self.store(x)
        rope.apply_(stored, None, self.store(positions), backend=self.backend)
        return self.load(stored)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    add_formats(parser)


def run(args: argparse.Namespace) -> int:
    ropes = models.load(args)
    targets = [_Target(name, dtype) for name in backends() if name != "reference" for dtype in _HALF_ULP]
    skipped = [] if find_spec("torch") else [target for target in targets if target.needs_torch]
    targets = [target for target in targets if target not in skipped]
    rows = [row for label, rope in ropes.items() for row in _checks(label, rope, targets)]
    failed = sum(row["result"] != "ok" for row in rows)
    unchecked = [f"{target.backend} {target.dtype}" for target in skipped]
    if args.json:
        print_json({"passed": not failed, "checks": rows, "unchecked": unchecked})
    else:
        print_rows(rows, text_columns=5)
        print(f"\n{len(rows) - failed} of {len(rows)} checks passed.")
        if unchecked:
            print(f"Not checked, because torch is not installed: {', '.join(unchecked)}.")
    sys.stdout.flush()  # A full disk must be the only complaint.
    if failed:
        print(f"ropekit verify: {failed} of {len(rows)} checks failed", file=sys.stderr)
    return 1 if failed else 0


def _checks(label: str, rope: Rope, targets: list[_Target]) -> Iterator[Row]:
    random = np.random.default_rng(0)
    heads = random.standard_normal((_TOKENS, _HEADS, rope.head_dim))
    # The positions cover every magnitude up to 2^31, or to the Rope's last valid one, with both signs.
    last = min(2**31, rope.valid_lengths[1]) - 1
    positions = random.choice([-1, 1], (rope.axes, _TOKENS)) * (
        np.geomspace(1, last + 1, _TOKENS).astype(np.int64) - 1
    )
    first: dict[str, Floats] = {}
    for target in targets:
        x = target.load(target.store(heads))
        rotated = target.rotate(rope, x, positions)
        shares = {
            "parity with the oracle": _oracle_share(rope, x, positions, rotated, target.dtype),
            "pairings agree": _bits_share(rotated, _by_the_other_pairing(rope, x, positions, target)),
        }
        if first.setdefault(target.dtype, rotated) is not rotated:
            shares[f"same bits as {targets[0].backend}"] = _bits_share(rotated, first[target.dtype])
        if target.dtype == "float32":
            shares["q.k depends on distance alone"] = _distance_share(rope, x, positions, target)
        for check, share in shares.items():
            where = {"model": label, "backend": target.backend, "dtype": target.dtype, "check": check}
            yield where | {"result": "ok" if share <= 1 else "FAILED", "error_over_bound": share}


def _bits_share(a: Floats, b: Floats) -> float:
    """No difference at all is allowed, so the share is zero or infinite."""
    return 0.0 if a.tobytes() == b.tobytes() else np.inf


def _pair_lengths(rope: Rope, x: Floats) -> Floats:
    """Gives each channel the length of its pair once rotated, or zero if the channel does not rotate."""
    first = rope.rotary_offset
    own = np.arange(rope.rotary_dim)
    partner = own ^ 1 if rope.pairing == "interleaved" else np.roll(own, rope.rotary_dim // 2)
    lengths = np.zeros_like(x)
    lengths[..., first + own] = rope.attention_factor * np.hypot(x[..., first + own], x[..., first + partner])
    return lengths


def _oracle_share(rope: Rope, x: Floats, positions: NDArray[np.int64], rotated: Floats, dtype: str) -> float:
    truth, _ = rope.apply(x, None, positions, backend="reference")
    at_one, least = _HALF_ULP[dtype]
    half_ulp = np.maximum(np.ldexp(at_one, np.frexp(truth)[1] - 1), least)
    return float(np.max(abs(rotated - truth) / (1e-6 * _pair_lengths(rope, x) + 2.0**-148 + half_ulp)))


def _by_the_other_pairing(rope: Rope, x: Floats, positions: NDArray[np.int64], target: _Target) -> Floats:
    other = Rope(
        rope.head_dim,
        pairing="interleaved" if rope.pairing == "split_half" else "split_half",
        rotary_dim=rope.rotary_dim,
        rotary_offset=rope.rotary_offset,
        inv_freq=rope.inv_freq,
        attention_factor=rope.attention_factor,
        pair_axis=rope.pair_axis,
    )
    permuted = rope.permute(target.store(x), other.pairing, backend=target.backend)
    other.apply_(permuted, None, target.store(positions), backend=target.backend)
    return target.load(rope.permute(permuted, rope.pairing, backend=target.backend))


def _distance_share(rope: Rope, x: Floats, positions: NDArray[np.int64], target: _Target) -> float:
    q, k = x[:, :1], x[:, 1:2]
    distances = positions[:, ::-1] // 4
    near, far = (
        (target.rotate(rope, q, origin + distances) * target.rotate(rope, k, origin)).sum(-1)
        for origin in (0 * positions, positions // 2)
    )
    magnitude = (_pair_lengths(rope, q) * _pair_lengths(rope, k)).sum(-1) / 2
    return float(np.max(abs(far - near) / (_DISTANCE_BOUND * magnitude)))
