"""Exchanges between a warp's lanes."""

import numpy as np

from ..machine import MASK, Machine, opcode
from .operands import COMBINE


@opcode("SHFL", "IDX UP DOWN BFLY")
def shuffle(m: Machine, valid: str, target: str, a: str, b: str, c: str) -> None:
    lane, by, segment = m.lane.view(np.int64), m.s32(b) & 31, m.s32(c) >> 8 & 31
    sources = {"IDX": lane & segment | by & ~segment, "UP": lane - by, "DOWN": lane + by, "BFLY": lane ^ by}
    source, bound = sources[m.modifiers[0]], lane & segment | m.s32(c) & 31 & ~segment
    inside = source >= bound if "UP" in m.modifiers else source <= bound
    values = np.where(m.on, m.u32(a), MASK)  # A lane that takes no part gives NaN.
    m.set(target, np.take_along_axis(values, np.where(inside, source, lane), 1))
    m.set(valid, inside)


@opcode("VOTE VOTEU", "ANY ALL")
def vote(m: Machine, *operands: str) -> None:
    ballot, verdict, ayes = ("RZ", *operands)[-3], operands[-2], m.on & m.predicate(operands[-1])
    m.set(ballot, (ayes << m.lane).sum(axis=1, keepdims=True))
    needed = 1 if "ANY" in m.modifiers else m.on.sum(axis=1, keepdims=True)
    m.set(verdict, ayes.sum(axis=1, keepdims=True) >= needed)


@opcode("MATCH", "ANY")
def match_any(m: Machine, target: str, a: str) -> None:
    values = np.broadcast_to(m.u32(a), m.on.shape)
    alike = (values[:, :, None] == values[:, None, :]) & m.on[:, None, :]
    m.set(target, (alike << np.arange(32)).sum(-1))


@opcode("REDUX", "OR XOR SUM MIN MAX S32")
def reduce_warp(m: Machine, target: str, a: str) -> None:
    how = m.modifier(" ".join(COMBINE), "AND")
    values = m.s32(a) if "S32" in m.modifiers else m.u32(a).view(np.int64)
    neutral = {"AND": MASK, "MIN": MASK, "MAX": -MASK}.get(how, 0)
    m.set(target, COMBINE[how].reduce(np.where(m.on, values, neutral), axis=1, keepdims=True))
