"""Comparisons of integers and of floats."""

import operator

import numpy as np

from ..machine import Machine, opcode
from .operands import LOGIC, integer, precision

TESTS = "EQ NE LT LE GT GE EQU NEU LTU LEU GTU GEU NAN NUM AND OR XOR FTZ"


@opcode("ISETP FSETP DSETP", f"{TESTS} U32 EX")
def compare(m: Machine, first: str, second: str, a: str, b: str, other: str, low_words: str = "") -> None:
    x, y = (integer(m, v) if m.name == "ISETP" else m.real(v, precision(m)) for v in (a, b))
    test, unordered = m.modifier(TESTS), (x != x) | (y != y)
    if test in ("NAN", "NUM"):
        result = unordered == (test == "NAN")
    else:
        result = np.where(unordered, test.endswith("U"), getattr(operator, test[:2].lower())(x, y))
    result = np.where(x == y, m.predicate(low_words), result) if low_words else result
    combine, given = LOGIC[m.modifier("AND OR XOR")], m.predicate(other)
    m.set(first, combine(result, given))
    m.set(second, combine(~result, given))


@opcode("FSET", f"{TESTS} BF")
def compare_to_float(m: Machine, target: str, *operands: str) -> None:
    compare(m, "P_spare", "PT", *operands)
    m.set_real(target, m.predicate("P_spare") * 1.0)
