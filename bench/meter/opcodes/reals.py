"""Floating-point arithmetic and conversions. MUFU is exact here, where the hardware's approximates."""

from collections.abc import Callable

import numpy as np

from ..floats import FORMATS, Array, decode, encode, fused_f64, odd_sum
from ..machine import MASK, Machine, opcode
from .operands import precision, split

INTEGERS = "U8 S8 U16 S16 U32 S32 U64 S64"
FUNCTIONS: dict[str, Callable[[Array], Array]] = {"RCP": np.reciprocal, "RSQ": lambda x: 1 / np.sqrt(x)}
FUNCTIONS |= {"SQRT": np.sqrt, "EX2": np.exp2, "LG2": np.log2}
FUNCTIONS |= {"SIN": lambda x: np.sin(2 * np.pi * x), "COS": lambda x: np.cos(2 * np.pi * x)}
opcode("FRND", "FTZ TRUNC FLOOR CEIL")(lambda m, d, a: m.set_real(d, whole(m, m.real(a))))


def whole(m: Machine, value: Array) -> Array:
    return np.asarray(getattr(np, m.modifier("TRUNC FLOOR CEIL", "RINT").lower())(value))


def integer_type(m: Machine) -> str:
    name = m.modifier(INTEGERS, "S32")
    return f"{'int' if name[0] == 'S' else 'uint'}{name[1:]}"


@opcode("FSEL")
def select_float(m: Machine, target: str, a: str, b: str, condition: str) -> None:
    bits = (m.u32(x) if x[0] in "RU" else encode(m.real(x), "F32") for x in (a, b))
    m.set(target, np.where(m.predicate(condition), *bits))


@opcode("FCHK")
def needs_slow_division(m: Machine, target: str, a: str, b: str) -> None:
    exponents = (abs(np.log2(abs(m.real(x)))) for x in (a, b))
    m.set(target, ~(np.maximum(*exponents) < 60))  # A safe guess at the hardware's limit.


def arithmetic(m: Machine, kind: str, values: list[Array], smaller: str = "") -> Array:
    """A product of narrow floats is exact in f64, and an odd sum leaves one true rounding to the caller."""
    if "MNMX" in m.name:
        low, high = (np.minimum, np.maximum) if "NAN" in m.modifiers else (np.fmin, np.fmax)
        return np.where(m.predicate(smaller), low(*values), high(*values))
    if "MUL" in m.name:
        return np.asarray(values[0] * values[1] * {"": 1, "D2": 0.5, "M2": 2}[m.modifier("D2 M2")])
    if kind == "F64":
        return fused_f64(*values) if "FMA" in m.name else np.asarray(values[0] + values[1])
    return odd_sum(values[0] * values[1], values[2]) if "FMA" in m.name else odd_sum(*values)


@opcode("DADD DMUL DFMA")
@opcode("FADD FMUL FFMA FMNMX", "FTZ SAT RZ RM RP NAN D2 M2")
def scalar_arithmetic(m: Machine, target: str, *operands: str) -> None:
    kind, (_, values, smaller) = precision(m), split(operands)
    m.set_real(target, arithmetic(m, kind, [m.real(x, kind) for x in values], *smaller), kind)


@opcode("HADD2 HMUL2 HFMA2 HMNMX2", "MMA BF16_V2 F32 NAN")
def packed_arithmetic(m: Machine, target: str, *operands: str) -> None:
    kind, (_, values, smaller) = "BF16" if "BF16_V2" in m.modifiers else "F16", split(operands)
    literal = [i for i, x in enumerate(values) if x.lstrip("-|")[0] not in "RUc"]  # As two: high, then low.
    halves = ([m.real(x, kind, h) for i, x in enumerate(values) if i not in literal[h:][:1]] for h in (0, 1))
    low, high = (arithmetic(m, kind, half, *smaller) for half in halves)
    bits = encode(low, "F32") if "F32" in m.modifiers else encode(low, kind) | encode(high, kind) << 16
    m.set(target, bits)


@opcode("MUFU", " ".join(FUNCTIONS) + " RCP64H RSQ64H")
def special_function(m: Machine, target: str, a: str) -> None:
    function, high_word, _ = m.modifiers[0].partition("64H")
    value = FUNCTIONS[function](decode(m.u32(a) << 32, "F64") if high_word and a[0] in "RU" else m.real(a))
    m.set(target, encode(value, "F64") >> 32 if high_word else encode(value, "F32"))


@opcode("F2F", "F16 BF16 F32 F64 FTZ RZ RM RP")
def convert(m: Machine, target: str, a: str) -> None:
    to, source = (word for word in m.modifiers if word in (*FORMATS, "F64"))
    m.set_real(target, m.real(a, source), to)


@opcode("F2FP", "SATFINITE F32 F16 BF16 E4M3 E5M2 PACK_AB PACK_AB_MERGE_C UNPACK_B UNPACK_B_MERGE_C RZ")
def convert_pair(m: Machine, target: str, *operands: str) -> None:
    to, source = (word for word in m.modifiers if word in FORMATS)
    if source == "F32":
        pair, rest = [m.real(operands[1]), m.real(operands[0])], operands[2:]
    else:
        bits, rest = m.part(operands[0]), operands[1:]
        pair = [decode(bits, source), decode(bits >> FORMATS[source][0], source)]
    low, high = (encode(value, to, m.modifier("RZ", "RN")) for value in pair)
    m.set(target, low | high << FORMATS[to][0] | m.u32([*rest, "RZ"][0]) << 16)


@opcode("I2F I2FP", f"{INTEGERS} F16 BF16 F32 F64 RZ RM RP")
def from_integer(m: Machine, target: str, a: str) -> None:
    to, source = m.modifier("F16 BF16 F64", "F32"), integer_type(m)
    value = m.u64(a).astype(source) if "64" in source else m.part(a).astype(source).astype(np.int64)
    high, low = (value >> 32) * 2.0**32, (value & MASK) * 1.0
    m.set_real(target, high + low if to == "F64" else odd_sum(high, low), to)


@opcode("F2I", f"{INTEGERS} F16 BF16 F64 FTZ NTZ TRUNC FLOOR CEIL")
def to_integer(m: Machine, target: str, a: str) -> None:
    limits = np.iinfo(integer_type(m))
    value = whole(m, np.nan_to_num(m.real(a, m.modifier("F16 BF16 F64", "F32"))))
    result = np.where(value >= limits.max, limits.max, np.maximum(value, limits.min).astype(limits.dtype))
    (m.set64 if limits.bits == 64 else m.set)(target, result)
