"""Moves, integer arithmetic and logic."""

import operator
from functools import reduce

import numpy as np

from ..floats import Array
from ..machine import MASK, Machine, opcode
from .operands import first_lane, integer, split

opcode("MOV")(lambda m, d, a: m.set(d, m.u32(a)))
opcode("S2R S2UR")(lambda m, d, a: m.set(d, m.registers[a]))
opcode("CS2R")(lambda m, d, a: m.set64(d, m.registers[a]))
opcode("R2UR")(lambda m, d, a: m.set(d, first_lane(m, a)))
opcode("SEL")(lambda m, d, a, b, p: m.set(d, np.where(m.predicate(p), m.u32(a), m.u32(b))))
opcode("VIADD")(lambda m, d, a, b: m.set(d, m.u32(a) + m.u32(b)))
opcode("IABS")(lambda m, d, a: m.set(d, abs(m.s32(a))))
opcode("POPC")(lambda m, d, a: m.set(d, np.bitwise_count(m.u32(a))))
opcode("BREV")(lambda m, d, a: m.set(d, sum((m.u32(a) >> i & 1) << 31 - i for i in range(32))))
opcode("BMSK")(lambda m, d, at, bits: m.set(d, ((1 << m.u32(bits)) - 1) << m.u32(at)))


@opcode("SGXT", "U32")
def extend(m: Machine, target: str, a: str, bits: str) -> None:
    sign = 1 << m.u32(bits) >> 1
    m.set(target, (m.u32(a) & 2 * sign - 1) - (0 if m.modifiers else 2 * (m.u32(a) & sign)))


@opcode("FLO", "U32 SH")
def leading_one(m: Machine, target: str, a: str) -> None:
    place = np.frexp(m.u32(a))[1] - 1
    m.set(target, np.where(place < 0, -1, 31 - place if "SH" in m.modifiers else place))


@opcode("P2R")
def pack_predicates(m: Machine, target: str, _: str, a: str, mask: str) -> None:
    bits = sum(m.predicate(f"P{i}") * np.uint64(1 << i) for i in range(7))
    m.set(target, m.u32(a) & ~m.u32(mask) | bits & m.u32(mask))


@opcode("R2P")
def unpack_predicates(m: Machine, _: str, a: str, mask: str) -> None:
    for i in range(7):
        m.set(f"P{i}" if int(mask, 16) >> i & 1 else "PT", m.part(a) >> i & 1)


def add(m: Machine, target: str, terms: list[Array], carries_out: list[str], carries_in: list[str]) -> None:
    total = reduce(operator.add, terms + [m.predicate(carry) for carry in carries_in])
    m.set(target, total)
    for i, carry in enumerate(carries_out):
        m.set(carry, total >> 32 > i)


@opcode("IADD3", "X")
def add_three(m: Machine, target: str, *operands: str) -> None:
    out, values, carries = split(operands)  # A negated zero register carries, as ~0 + 1 does.
    terms = [m.u32("~" + x[1:]) + 1 if x[0] == "-" and x[1] != "0" else m.u32(x) for x in values]
    add(m, target, terms, out, carries)


@opcode("LEA", "HI X SX32")
def shift_and_add(m: Machine, target: str, *operands: str) -> None:
    out, (a, b, *high, shift), carries = split(operands)
    low = a.lstrip("-~")
    value = m.u32(low) | m.u32(high[0]) << 32 if high else m.s32(low).view(np.uint64)
    value = value << int(shift, 16) >> 32 * ("HI" in m.modifiers) & MASK
    add(m, target, [value if a == low else (value ^ MASK) + (a[0] == "-"), m.u32(b)], out, carries)


@opcode("IMAD", "U32 WIDE HI X MOV SHL IADD")
def multiply_add(m: Machine, target: str, *operands: str) -> None:
    out, (a, b, c), carries = split(operands)
    if not m.modifier("WIDE HI"):
        return add(m, target, [m.u32(a) * m.u32(b), m.u32(c)], [], carries)
    product = (integer(m, a) * integer(m, b)).view(np.uint64)
    partial = product + m.u64(c)
    total = partial + m.predicate([*carries, "!PT"][0])
    if "WIDE" in m.modifiers:
        m.set64(target, total)
    else:
        m.set(target, total >> 32)
    m.set([*out, "PT"][0], (partial < product) | (total < partial))


@opcode("IMNMX VIMNMX VIMNMX3 VIADDMNMX", "U32 RELU")
def integer_extreme(m: Machine, target: str, *operands: str) -> None:
    values = [integer(m, x) for x in operands[:-1]]
    if m.name == "VIADDMNMX":
        values[:2] = [(values[0] + values[1]).astype(np.uint32 if "U32" in m.modifiers else np.int32)]
    value = np.where(m.predicate(operands[-1]), reduce(np.minimum, values), reduce(np.maximum, values))
    m.set(target, np.maximum(value, 0) if "RELU" in m.modifiers else value)


@opcode("SHF", "L R W HI U32 S32 U64 S64")
def funnel_shift(m: Machine, target: str, low: str, shift: str, high: str) -> None:
    width, kind = 64 if m.modifier("U64 S64") else 32, "i8" if m.modifier("S32 S64") else "u8"
    count = (m.u32(shift) % width if "W" in m.modifiers else np.minimum(m.u32(shift), width)).view(kind)
    value = (m.u32(low) | m.u32(high) << 32).view(kind)
    m.set(target, (value << count if "L" in m.modifiers else value >> count) >> 32 * ("HI" in m.modifiers))


def look_up(table: str, a: Array, b: Array, c: Array) -> Array:
    """Any function of three bits, given by its truth table."""
    rows = [i for i in range(8) if int(table, 16) >> i & 1]
    terms = [(a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c) for i in rows]
    return reduce(operator.or_, terms, a ^ a)


@opcode("LOP3", "LUT")
def logic(m: Machine, *operands: str) -> None:
    out, (target, *values, table), (also,) = split(operands)
    value = look_up(table, *map(m.u32, values)) & MASK
    m.set([*out, "PT"][0], (value != 0) | m.predicate(also))
    m.set(target, value)


@opcode("PLOP3", "LUT")
def predicate_logic(m: Machine, first: str, second: str, *operands: str) -> None:
    values = [m.predicate(x) for x in operands[:3]]
    m.set(first, look_up(operands[3], *values))
    m.set(second, look_up(operands[4], *values))


@opcode("PRMT")
def permute_bytes(m: Machine, target: str, low: str, selector: str, high: str) -> None:
    source, result = m.u32(low) | m.u32(high) << 32, m.zero
    for i in range(4):
        choice = m.u32(selector) >> 4 * i
        byte = source >> (choice & 7) * 8 & 255
        result = result | np.where(choice & 8, (byte >> 7) * 255, byte) << 8 * i
    m.set(target, result)
