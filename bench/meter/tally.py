"""Counts each warp's instructions, waits and bytes in flight.

A load names a scoreboard, and an instruction that needs its value waits for that scoreboard. Loads return in
order, so a scoreboard stands for all the loads that were sent before it too.
"""

import numpy as np

from .binary import Instruction
from .floats import Array

DEPTH, BYTES = 0, 1  # A point in a warp's loads: the serial round trips up to it, and the bytes up to it.


class Tally:
    """A method's `warps` is a mask of the warps that take part."""

    def __init__(self, warps: int) -> None:
        self.instructions = np.zeros(warps, int)
        self.waits = np.full(warps, -1)  # At the first store.
        self.most_in_flight = np.zeros(warps, int)
        self.executed: set[str] = set()  # Opcodes with their modifiers.
        self.sent, self.arrived = np.zeros((2, warps, 2), int)
        self.boards = np.zeros((8, warps, 8, 2), int)  # Each scoreboard's last points, the newest first.

    def issue(self, instruction: Instruction, warps: Array) -> None:
        self.instructions += warps
        for board in instruction.awaits:
            self.wait(warps, board)

    def wait(self, warps: Array, board: int, left_pending: int = 0) -> None:
        self.arrived[warps] = np.maximum(self.arrived, self.boards[board, :, min(left_pending, 7)])[warps]

    def load(self, warps: Array, board: int, size: Array) -> None:
        self.sent[warps, DEPTH] = self.arrived[warps, DEPTH] + 1
        self.sent[:, BYTES] += size
        self.most_in_flight = np.maximum(self.most_in_flight, (self.sent - self.arrived)[:, BYTES])
        self.signal(warps, board)

    def signal(self, warps: Array, board: int) -> None:
        self.boards[board, warps] = np.hstack([self.sent[warps, None], self.boards[board, warps, :-1]])

    def store(self, warps: Array) -> None:
        self.waits = np.where(warps & (self.waits < 0), self.arrived[:, DEPTH], self.waits)

    def barrier(self, warps_per_block: int) -> None:
        """A warp that waits for another has waited for that one's loads."""
        deepest = self.arrived[:, DEPTH].reshape(-1, warps_per_block).max(axis=1)
        self.arrived[:, DEPTH] = deepest.repeat(warps_per_block)
