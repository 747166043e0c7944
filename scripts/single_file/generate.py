#!/usr/bin/env python3
"""Writes ropekit.cu and ropekit.hpp, for an engine that copies its kernels in.

They hold the rotation, the fused step, the shift and the table, on CUDA and on the scalar reference.
"""

import argparse
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ("ropekit/cpp/cache.hpp", "ropekit/cpp/mrope.hpp")
# The sources that need Highway or JSON, or that serve other operations.
LEFT_OUT = re.compile(r"simd/|config|decay|attention|score|theta_search|backward|absent")
FLAGS = "-std=c++20 -O3 --fmad=false -Xcompiler=-ffp-contract=off"


def sources() -> list[Path]:
    """The entry points come last, since they open the library's namespace to all that follows."""
    files = [
        file
        for folder in ("kernels", "host/model", "host/reference", "host/api/check")
        for file in sorted((ROOT / folder).rglob("*"))
    ]
    files += sorted((ROOT / "host/api").iterdir())
    kept = [x for x in files if x.suffix in (".cpp", ".cu") and not LEFT_OUT.search(str(x.relative_to(ROOT)))]
    return [Path(__file__).resolve().with_name("left_out.cpp"), *kept]


def inlined(file: Path, seen: set[Path]) -> str:
    """Gives the file's text, with each of our headers in the place of the first line that includes it."""
    if file in seen:
        return ""
    seen.add(file)

    def header(include: re.Match[str]) -> str:
        return inlined(ROOT / ("include" if include[1].startswith("ropekit/") else "") / include[1], seen)

    text = file.read_text().replace("#pragma once\n", "")
    return f"// ---- {file.relative_to(ROOT)}\n" + re.sub(r'^#include "(.*?)".*\n', header, text, flags=re.M)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write them; it is made if need be")
    folder = parser.parse_args().folder
    notice = (
        "// Generated from ropekit's sources by scripts/single_file/generate.py. Edit those, and not this.\n"
        f"// The results depend on these flags: nvcc {FLAGS} -arch=sm_90 -c ropekit.cu\n"
    )
    seen: set[Path] = set()
    header = "".join(inlined(ROOT / "include" / name, seen) for name in HEADERS)
    source = "".join(inlined(file, seen) for file in sources())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "ropekit.hpp").write_text(f"{notice}#pragma once\n\n{header}")
        (folder / "ropekit.cu").write_text(f'{notice}#include "ropekit.hpp"\n\n{source}')
    except OSError as error:
        parser.error(f"cannot write to {folder}: {error.strerror}")


if __name__ == "__main__":
    main()
