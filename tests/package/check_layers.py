"""Checks that the library's folders depend downward only, in their includes and in their CMake lists."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

C_API = "include/ropekit/c/"
PUBLIC = "include/ropekit/"
# These headers depend on the public ones alone, and serve all host code.
HOST_BASE = ("host/refusal.hpp", "host/float_mode.hpp", "host/cancellation.hpp")

# What the files under each path may include, besides each other. The first path that matches applies.
MAY_INCLUDE = {
    C_API: (),
    "include/ropekit/cpp/": (C_API,),
    "include/ropekit/detail/": (C_API, "include/ropekit/cpp/"),
    PUBLIC: (),
    "kernels/": (PUBLIC,),
    **dict.fromkeys(HOST_BASE, (PUBLIC,)),
    "host/simd/": (PUBLIC, *HOST_BASE),
    "host/model/": (PUBLIC, *HOST_BASE),
    # The oracle starts from a Rope's own frequencies, not from the steps that the fast paths share.
    "host/reference/": (PUBLIC, *HOST_BASE, "host/model/rope.hpp"),
    "host/api/": (PUBLIC, "host/", "kernels/"),
}


def included_files(source):
    for name in re.findall(r'(?m)^\s*#\s*include\s*["<](.+?)[">]', source.read_text()):
        for folder in (source.parent, ROOT, ROOT / "include"):
            if (folder / name).is_file():
                yield (folder / name).resolve().relative_to(ROOT.resolve()).as_posix()
                break


def problems_in(source):
    path = source.relative_to(ROOT).as_posix()
    if source.name == "CMakeLists.txt":
        return [f"{path} compiles another folder's file"] if "../" in source.read_text() else []
    layer = next((layer for layer in MAY_INCLUDE if path.startswith(layer)), None)
    if layer is None:
        return [f"{path} is in no layer; add its folder to MAY_INCLUDE"]
    allowed = (layer, *MAY_INCLUDE[layer])
    return [
        f"{path} may not include {name}" for name in included_files(source) if not name.startswith(allowed)
    ]


if __name__ == "__main__":
    sources = [
        path
        for folder in ("include", "host", "kernels")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in {".h", ".hpp", ".cpp", ".cuh", ".cu"} or path.name == "CMakeLists.txt"
    ]
    assert sources, f"there are no sources under {ROOT}"
    sys.exit("\n".join(problem for source in sources for problem in problems_in(source)) or None)
