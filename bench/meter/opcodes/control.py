"""Branches, barriers and waits."""

import numpy as np

from ..errors import TrapError
from ..machine import AT_BARRIER, AT_WARP_SYNC, EXITED, RUNNING, Machine, opcode
from .operands import first_lane

opcode("NOP YIELD ACQBULK PREEXIT")(lambda m: None)
opcode("MEMBAR ERRBAR CGAERRBAR CCTL", "ALL SC CTA GPU SYS IVALL PF1 PF2 E")(lambda m, *_: None)
opcode("EXIT")(lambda m, p="PT": np.putmask(m.state, m.on & m.predicate(p), EXITED))
opcode("BAR", "SYNC DEFER_BLOCKING")(lambda m, *_: np.putmask(m.state, m.on, AT_BARRIER))
opcode("CALL", "REL NOINC")(lambda m, target: np.putmask(m.pc, m.on, int(target, 16)))
opcode("RET", "REL NODEC")(lambda m, a, base: np.copyto(m.pc, m.s32(a) + m.s32(base), where=m.on))
opcode("BRX")(lambda m, a, offset: np.copyto(m.pc, m.pc + m.s32(a) + m.s32(offset), where=m.on))
opcode("LDGDEPBAR")(lambda m: m.tally.signal(m.warps(), m.instruction.signals))
opcode("DEPBAR", "LE")(lambda m, board, left, *_: m.tally.wait(m.warps(), int(board[2]), int(left, 16)))


@opcode("BPT", "TRAP")
def trap(m: Machine, *_: str) -> None:
    raise TrapError("the kernel trapped, as it does on a bad index when the call has no fault word")


@opcode("BSSY")
def form_group(m: Machine, group: str, _: str) -> None:
    """Notes the lanes that are to meet again at a BSYNC of this group."""
    m.registers[group] = np.where(m.warps()[:, None], m.on, m.predicate(group))


@opcode("BREAK")
def leave_group(m: Machine, *operands: str) -> None:
    condition, group = ("PT", *operands)[-2:]
    m.registers[group] = m.predicate(group) & ~(m.on & m.predicate(condition))


@opcode("BSYNC WARPSYNC", "ALL")
def converge(m: Machine, group: str = "-0x1") -> None:
    """Lanes wait here until all of their group, or of their mask, have come or have exited."""
    members = m.predicate(group) if group[0] == "B" else first_lane(m, group) >> m.lane & 1 != 0
    here = m.on | (m.state == AT_WARP_SYNC) & (m.pc == m.pc[m.on][0])
    missing = (members & ~here & (m.state != EXITED)).any(axis=1, keepdims=True)
    np.copyto(m.state, np.where(missing, AT_WARP_SYNC, RUNNING), where=here)


@opcode("BRA", "U DIV")
def branch(m: Machine, *operands: str) -> None:
    if "DIV" in m.modifiers:  # The way round for a warp that has diverged. Here it converges instead.
        converge(m, operands[0])
    else:
        m.pc[m.on & m.predicate(("PT", *operands)[-2])] = int(operands[-1], 16)
