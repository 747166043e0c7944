"""Checks the kernels in a library's machine code. cuobjdump and nvdisasm must be on PATH."""

import re
import subprocess
import sys

FP64 = re.compile(r"\b(DADD|DMUL|DFMA|DSETP)\b|\.F64\b")
ROTATION = re.compile(r"\b(rotate|fused_step|table|permute)_kernel<")
# 16 bytes: 4 of f32, or 8 of a 16-bit type.
WIDE = re.compile(r"\b(rotate|fused_step)_kernel<(float, .*, 4|__(half|nv_bfloat16), .*, 8)>")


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


def faults(library):
    usage, code = by_kernel("-res-usage", library), by_kernel("-sass", library)
    for name, text in usage:
        if not re.search(r"\bSTACK:0\b", text):
            yield f"uses the stack: {name}"
    for name, text in code:
        if ROTATION.search(name) and FP64.search(text):
            yield f"uses FP64: {name}"
        if WIDE.search(name) and not all(
            re.search(rf"\b{access}\.E\S*\.128", text) for access in ("LDG", "STG")
        ):
            yield f"lacks a 128-bit load or store: {name}"

    # A pattern that matched nothing would pass every kernel. The bucket reduction does add in FP64.
    architectures = {name.split()[0] for name, _ in code}
    wide = sum(bool(WIDE.search(name)) for name, _ in code)
    if not code or len(usage) != len(code) or wide != 18 * len(architectures):
        yield f"found {len(code)} kernels, {len(usage)} with resources and {wide} wide, for {architectures}"
    if not any(FP64.search(text) for _, text in code):
        yield "found no FP64 at all"
    print(f"Checked {len(code)} kernels for {', '.join(sorted(architectures))}")


if __name__ == "__main__":
    sys.exit("\n".join(faults(sys.argv[1])) or None)
