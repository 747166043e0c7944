"""What each opcode does. Importing this registers them all with the machine.

A handler takes the machine, `m`, and the operands as nvdisasm prints them. In the short ones, `d` is the
destination, `a` and `b` are sources, and `p` is a predicate.
"""

from . import comparisons, control, integers, memory, reals, warps

__all__ = ["comparisons", "control", "integers", "memory", "reals", "warps"]
