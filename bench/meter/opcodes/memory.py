"""Loads, stores and atomics."""

import numpy as np

from ..machine import Machine, consecutive, opcode
from .operands import COMBINE

SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
HINTS = "E CONSTANT STRONG SM GPU SYS EF EL EN LU NA BYPASS LTC64B LTC128B LTC256B"
SPACES = {"C": "constant", "G": "global", "S": "shared", "L": "local", "": "generic"}


def size_of(m: Machine) -> int:
    return SIZES.get(m.modifier(" ".join(SIZES)), 4)


@opcode("LD LDC LDG LDL LDS", f"{HINTS} {' '.join(SIZES)}")
def load(m: Machine, target: str, address: str) -> None:
    words = m.load(SPACES[m.name[2:]], address, size_of(m))
    for register, word in zip(consecutive(target, len(words)), words, strict=True):
        word = word.max(axis=1, keepdims=True) if register[0] == "U" else word
        m.set(register, word.astype(f"i{size_of(m)}") if m.modifier("S8 S16") else word)


@opcode("ST STG STL STS", f"{HINTS} {' '.join(SIZES)}")
def store(m: Machine, address: str, source: str) -> None:
    words = [m.u32(register) for register in consecutive(source, max(size_of(m) // 4, 1))]
    m.store(SPACES[m.name[2:]], address, size_of(m), words)


@opcode("LDGSTS", f"{HINTS} 64 128")
def copy_to_shared(m: Machine, to: str, source: str, not_zeros: str = "PT") -> None:
    lanes, m.on = m.on, m.on & m.predicate(not_zeros)
    words, m.on = m.load("global", source, size_of(m)), lanes
    m.store("shared", to, size_of(m), words)


@opcode("REDG", f"{HINTS} ADD AND OR XOR MIN MAX")
def reduce_in_memory(m: Machine, address: str, a: str) -> None:
    data, rows = m.locate("global", address, 4, storing=True)
    COMBINE[m.modifier(" ".join(COMBINE))].at(data[:, 0], rows, m.u32(a)[m.on].astype(np.uint32))
