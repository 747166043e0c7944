"""Compares ropekit with each installed peer. The status is 1 if ropekit fails, and not if a peer does."""

import argparse
import sys
from importlib.metadata import packages_distributions, version
from itertools import product
from pathlib import Path

import torch

from .. import native
from ..machine import processor_model
from . import chart, contest, table, timing
from .roster import CONTENDERS
from .workload import DTYPES, HEADS, Case

_DEFAULT_DTYPES = {"cpu": ["f32", "f16", "bf16"], "cuda": ["bf16"]}
_DEFAULT_TOKENS = {"cpu": [128, 8192], "cuda": [1, 256, 2048, 8192, 32768]}
_DEFAULT_TURNS = {"cpu": 7, "cuda": 15}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES)
    parser.add_argument("--tokens", nargs="+", type=positive)
    parser.add_argument("--head-dim", type=positive, default=128)
    parser.add_argument("--fused", action="store_true", help="the norm, the rotation and the cache write")
    parser.add_argument("--fp8", action="store_true", help="FP8 outputs, and with --fused no norm")
    parser.add_argument(
        "--peers", nargs="+", choices=sorted({c.library for c in CONTENDERS}), help="only these libraries"
    )
    parser.add_argument("--turns", type=positive)
    parser.add_argument("--brief", action="store_true", help="print a summary; the file still has it all")
    native.add_build_option(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("build/compare"), help="the table's and chart's folder"
    )
    arguments = parser.parse_args()
    arguments.turns = arguments.turns or _DEFAULT_TURNS[arguments.device]
    if arguments.turns < 2 or arguments.head_dim % 2:
        parser.error("--turns must be at least 2, and --head-dim even")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU")
    return arguments


def _hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return ", ".join([*processor_model(), torch.backends.cpu.get_cpu_capability(), "one thread"])


def main() -> int:
    arguments = _arguments()
    device = arguments.device
    torch.set_num_threads(1)
    dtypes = dict.fromkeys(arguments.dtypes or _DEFAULT_DTYPES[device])
    tokens = sorted(set(arguments.tokens or _DEFAULT_TOKENS[device]))
    cases = [
        Case(device, pairing, dtype, count, arguments.head_dim, arguments.fused, fp8=arguments.fp8)
        for pairing in ("split_half", "interleaved")
        for dtype, count in product(dtypes, tokens)
    ]
    if device == "cuda":
        l2_bytes = torch.cuda.get_device_properties().L2_cache_size
        cases = [state for case in cases for state in timing.cache_states(case, l2_bytes)]
    wanted = {"ropekit", *(arguments.peers or (c.library for c in CONTENDERS))}
    contenders = [
        c for c in CONTENDERS if (c.fused, c.fp8) == (arguments.fused, arguments.fp8) and c.library in wanted
    ]
    native_passes = native.load(arguments.build) if device == "cpu" else None
    results = contest.run(contenders, cases, arguments.turns, native_passes)
    if device == "cpu" and native_passes is None:
        results.missing.append(
            f"the ceiling's C++ passes, since the package was not built in {arguments.build}"
        )

    title = f"{_hardware(device)}; {HEADS[0]} + {HEADS[1]} heads of {arguments.head_dim}"
    title += "; the fused step" if arguments.fused else ""
    title += "; FP8 outputs" if arguments.fp8 else ""
    stem = f"{'fused' if arguments.fused else 'peers'}{'-fp8' if arguments.fp8 else ''}-{device}"
    distributions = packages_distributions()
    libraries = dict.fromkeys(c.library for c in contenders if device in c.devices)
    versions = (f"{name} {version(name)}" for library in libraries for name in distributions.get(library, ()))
    heading = f"{title}. {', '.join(dict.fromkeys(versions))}.\n\n"
    print(heading + table.markdown(results, contenders, arguments.brief), flush=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / f"{stem}.md").write_text(heading + table.markdown(results, contenders))
    chart.save(results, title, arguments.out / f"{stem}.png")
    return 1 if results.ropekit_failed else 0


if __name__ == "__main__":
    sys.exit(main())
