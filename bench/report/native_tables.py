"""The tables that come from the C++ benchmarks."""

import json
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import ropekit
from bench.machine import processor_model
from bench.markdown import figure, table

DTYPES, PAIRINGS = ("f32", "f16", "bf16"), ("split_half", "interleaved")
BEST = [name for name in ropekit.backends() if name != "cuda"][-1]


@cache
def measure(build: Path, name: str) -> dict[str, Any]:
    """Runs the one benchmark of this name, and gives its counters."""
    pattern = name.replace("+", r"\+")
    options = [f"--benchmark_filter=^{pattern}(/iterations|$)", "--benchmark_format=json"]
    output = subprocess.run(
        [build / "bench" / "cpu_bench", *options], check=True, stdout=subprocess.PIPE
    ).stdout
    (result,) = json.loads(output)["benchmarks"]
    return dict(result)


def shape(
    tokens: int = 8192, dim: int = 128, heads: str = "32+8", dtype: str = "bf16", pairing: str = "split_half"
) -> str:
    return f"{dtype}/{pairing}/heads:{heads}/dim:{dim}/tokens:{tokens}"


def machine(build: Path) -> str:
    result = measure(build, f"rotate/{BEST}/{shape()}")
    return (
        f"{', '.join([*processor_model(), BEST])}, with ropekit {ropekit.__version__}. "
        f"The ceiling moves {result['GB/s'] * result['x_ceiling']:.0f} GB/s at the usual input."
    )


def rotation(build: Path) -> str:
    def row(label: str, group: str = f"rotate/{BEST}", **size: Any) -> list[str]:
        def ratio(dtype: str, pairing: str) -> str:
            return (
                f"{measure(build, f'{group}/{shape(dtype=dtype, pairing=pairing, **size)}')['x_ceiling']:.2f}"
            )

        return [label, *(", ".join(ratio(dtype, pairing) for pairing in PAIRINGS) for dtype in DTYPES)]

    rows = [
        *(row(f"Heads of {dim}", dim=dim) for dim in (64, 80, 128, 256)),
        row("8 + 1 heads", heads="8+1"),
        row("Heads outermost (BHSD), a power of two apart", f"heads_outermost/{BEST}"),
        row("128 tokens, in a warm cache", tokens=128),
    ]
    if BEST == "avx512":
        rows.append(row("AVX2, heads of 128", "rotate/avx2"))
    return table(["Input", *DTYPES], rows)


def variants(build: Path) -> str:
    names = {
        "M-RoPE": f"mrope/{shape()}",
        "The portable target, 128 tokens": f"portable/{shape(128)}",
        "The oracle, 128 tokens": f"oracle/{shape(128)}",
    }
    rows = ([label, figure(measure(build, name)["x_plain"])] for label, name in names.items())
    return table(["Variant", "Time over the plain call's"], rows)


def fused(build: Path) -> str:
    def row(dim: int) -> list[str]:
        results = [measure(build, f"fused/cache:{x}/{shape(dim=dim, dtype=x)}") for x in ("f16", "bf16")]
        return [str(dim), *(", ".join(f"{x[key]:.2f}" for x in results) for key in ("x_floor", "x_separate"))]

    return table(["Head size", "Over `floor`", "Over `separate`"], map(row, (64, 80, 128, 256)))


def image(build: Path) -> str:
    def row(model: str, norm: str, tokens: int, heads: int, dim: int) -> list[str]:
        size = shape(tokens, dim, f"{heads}+{heads}", pairing="interleaved")
        results = (measure(build, f"image/{model.lower()}/{way}/{size}") for way in ("forward", "backward"))
        ratios = (f"{x['x_copy']:.2f}, {x['x_streaming_copy']:.2f}" for x in results)
        return [model, f"{tokens:,}, {heads} x {dim}", norm, *ratios]

    rows = [
        row("FLUX", "RMS, each head", 4608, 24, 128),
        row("Wan", "RMS, across heads", 32760, 40, 128),
        row("CogVideoX", "Layer", 17550, 48, 64),
    ]
    return table(["Model", "Tokens, heads", "Norm", "Forward", "Backward"], rows)


def real_buckets(build: Path) -> str:
    def row(q_heads: int, dtype: str) -> list[str]:
        name = f"decay/real/keys:{65536 if dtype == 'f32' else 131072}/bucket:128/q_heads:{q_heads}/{dtype}"
        shares = (1 / measure(build, f"{name}/{form}")["x_read"] for form in (*PAIRINGS, "cached"))
        return [str(q_heads), dtype, *(f"{share:.0%}" for share in shares)]

    rows = (row(q_heads, dtype) for q_heads in (8, 32) for dtype in ("f32", "bf16"))
    return table(["Query heads", "dtype", "Split-half", "Interleaved", "From a cache"], rows)


TABLES: dict[str, Callable[[Path], str]] = {
    make.__name__: make for make in (machine, rotation, variants, fused, image, real_buckets)
}
