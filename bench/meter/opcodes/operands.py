"""What several families of opcodes share in reading their operands."""

from collections.abc import Sequence

import numpy as np

from ..floats import Array
from ..machine import Machine

LOGIC = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}
COMBINE = LOGIC | {"ADD": np.add, "SUM": np.add, "MIN": np.minimum, "MAX": np.maximum}


def split(operands: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The predicates written, the values, and the predicates read."""
    values = [i for i, x in enumerate(operands) if not x.lstrip("!U").startswith("P")]
    return list(operands[: values[0]]), [operands[i] for i in values], list(operands[values[-1] + 1 :])


def integer(m: Machine, operand: str) -> Array:
    """An operand that is signed unless the instruction says U32."""
    return m.u32(operand).view(np.int64) if "U32" in m.modifiers else m.s32(operand)


def precision(m: Machine) -> str:
    return "F64" if m.name[0] == "D" else "F32"


def first_lane(m: Machine, operand: str) -> Array:
    """The value in each warp's first executing lane."""
    return np.take_along_axis(m.u32(operand), m.on.argmax(axis=1, keepdims=True), 1)
