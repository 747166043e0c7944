"""Checks the kernels in a library's machine code. cuobjdump and nvdisasm must be on PATH.

Usage: check_compiled.py LIBRARY CUDA_VERSION
"""

import re
import subprocess
import sys

FP64 = re.compile(r"\b(DADD|DMUL|DFMA|DSETP)\b|\.F64\b")
ROTATION = re.compile(r"\b(token|\w+_(for|back)ward|add_rows|table|permute)_kernel\b")
# These move 16 bytes at a time: 4 of f32, or 8 of a 16-bit type.
WIDE = re.compile(r"\b(vector_backward_kernel<|token_kernel<\S*Compiled<(float, 4|__(half|nv_bfloat16), 8),)")

# The most instructions and registers of a kernel, in sm_90 code from CUDA 13. The instructions are all of a
# kernel's, in every branch. Each limit is a little above the largest, so raise one only for a feature that is
# worth its cost. What a call of the token kernel executes is held by the meter's tests.
SIZE_LIMITS = {
    r"token_kernel<\S*Compiled<[^,]+, \d+, true,": (3500, 128),
    r"token_kernel<\S*Compiled<[^,]+, \d, false,": (5300, 128),
    r"token_kernel<\S*Compiled<[^,]+, 16, false,": (5300, 144),  # Its blocks are half as large.
    r"vector_backward_kernel<": (8400, 200),
    r"scores_kernel<\S*RealScorer<\w+, 8, 64,": (2780, 128),
    r"scores_kernel<\S*RealScorer<\w+, 8, 128,": (3400, 168),
}


def by_kernel(option, library):
    """Each kernel's architecture and name, with its part of cuobjdump's listing."""
    listing = subprocess.run(
        ["cuobjdump", option, library], check=True, capture_output=True, text=True
    ).stdout
    parts = re.split(r"(?m)^arch = (sm_\w+)", listing)
    kernels = []
    for architecture, text in zip(parts[1::2], parts[2::2], strict=True):
        pieces = re.split(r"Function\s*:?\s*(\w+)", text)
        names = subprocess.run(
            ["c++filt"], input="\n".join(pieces[1::2]), check=True, capture_output=True, text=True
        )
        kernels += [
            (f"{architecture} {n}", body)
            for n, body in zip(names.stdout.splitlines(), pieces[2::2], strict=True)
        ]
    return kernels


def overgrown(usage, code):
    registers = {name: int(re.search(r"\bREG:(\d+)", text)[1]) for name, text in usage}
    for pattern, limits in SIZE_LIMITS.items():
        kernels = [
            (name, text) for name, text in code if name.startswith("sm_90 ") and re.search(pattern, name)
        ]
        if not kernels:
            yield f"no kernel matches {pattern}"
        for name, text in kernels:
            sizes = len(re.findall(r"(?m)^\s+/\*[0-9a-f]{4,}\*/\s+(?!NOP)\S", text)), registers[name]
            for size, limit, what in zip(sizes, limits, ("instructions", "registers"), strict=True):
                if size > limit:
                    yield f"has grown to {size} {what}, past {limit}: {name}"


def faults(library, cuda_version):
    usage, code = by_kernel("-res-usage", library), by_kernel("-sass", library)
    for name, text in usage:
        if not re.search(r"\bSTACK:0\b", text):
            yield f"uses the stack: {name}"
    wide = [(name, text) for name, text in code if WIDE.search(name)]
    for name, text in wide:
        if not all(re.search(rf"\b{access}\.E\S*\.128", text) for access in ("LDG", "STG")):
            yield f"lacks a 128-bit load or store: {name}"
    for name, text in code:
        if ROTATION.search(name) and FP64.search(text):
            yield f"uses FP64: {name}"

    # A pattern that matched nothing would pass every kernel. The bucket reduction does add in FP64.
    architectures = {name.split()[0] for name, _ in code}
    if not code or len(usage) != len(code) or not any("token_kernel" in name for name, _ in wide):
        yield f"found {len(code)} kernels, {len(usage)} with resources, {len(wide)} wide, in {architectures}"
    if not any(FP64.search(text) for _, text in code):
        yield "found no FP64 at all"
    if "sm_90" in architectures and cuda_version.startswith("13."):
        yield from overgrown(usage, code)
    else:
        print("The size limits are for sm_90 code from CUDA 13, so they were not checked")
    print(f"Checked {len(code)} kernels for {', '.join(sorted(architectures))}")


if __name__ == "__main__":
    sys.exit("\n".join(faults(*sys.argv[1:])) or None)
