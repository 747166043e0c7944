"""Floating-point formats, named as in SASS. Values are held in f64, and bits in u64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Width, bits of fraction, and the exponent of the smallest normal number.
FORMATS = {
    "F32": (32, 23, -126),
    "F16": (16, 10, -14),
    "BF16": (16, 7, -126),
    "E4M3": (8, 3, -6),
    "E5M2": (8, 2, -14),
}
LARGEST = {"E4M3": 448.0, "E5M2": 57344.0}
ROUND = {"RN": np.rint, "RZ": np.trunc, "RM": np.floor, "RP": np.ceil}


def ulp(value: Array, kind: str) -> Array:
    _, fraction, lowest = FORMATS[kind]
    return np.asarray(np.ldexp(1.0, np.maximum(np.frexp(value)[1] - 1, lowest) - fraction))


def decode(bits: Array, kind: str) -> Array:
    if kind == "F64":
        return bits.view(np.float64)
    if kind in ("F32", "BF16"):
        return (bits << 32 - FORMATS[kind][0]).astype(np.uint32).view(np.float32).astype(np.float64)
    if kind == "E4M3":  # An f16 with one exponent bit fewer, and no infinity.
        return np.where(bits & 127 == 127, np.nan, decode((bits & 128) << 8 | (bits & 127) << 7, "F16") * 256)
    return (bits << 16 - FORMATS[kind][0]).astype(np.uint16).view(np.float16).astype(np.float64)


def encode(value: Array, kind: str, rounding: str = "RN") -> Array:
    if kind == "F64":
        return value.view(np.uint64)
    width = FORMATS[kind][0]
    if (kind, rounding) != ("F32", "RN"):
        value = ROUND[rounding](value / ulp(value, kind)) * ulp(value, kind)
    if kind in LARGEST:  # The hardware converts to FP8 only with saturation.
        value = np.clip(value, -LARGEST[kind], LARGEST[kind])
    if kind in ("F32", "BF16"):
        bits = value.astype(np.float32).view(np.uint32) >> 32 - width
    elif kind == "E4M3":
        bits = (half := encode(value / 256, "F16")) >> 8 & 128 | half >> 7 & 127
    else:
        bits = value.astype(np.float16).view(np.uint16) >> 16 - width
    return np.where(np.isnan(value), (1 << width - 1) - 1, bits).astype(np.uint64)


def sum_error(a: Array, b: Array) -> Array:
    """What rounding takes from a + b, exactly."""
    part = (a + b) - a
    return np.asarray((a - ((a + b) - part)) + (b - part))


def odd_sum(a: Array, b: Array) -> Array:
    """Rounds an inexact sum to an odd last bit, so that a coarser rounding is that of the exact sum."""
    total, error = a + b, sum_error(a, b)
    nudge = (np.abs(error) > 0) & (total.view(np.uint64) & 1 == 0)
    return np.asarray(np.nextafter(total, error * np.inf, out=total, where=nudge))


def fused_f64(a: Array, b: Array, c: Array) -> Array:
    """a * b + c with one rounding, away from overflow and underflow. Halves of 26 bits multiply exactly."""
    splitter = 2.0**27 + 1
    a_high, b_high = (x * splitter - (x * splitter - x) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    error = a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
    rest = odd_sum(sum_error(a * b, c), error)
    return np.asarray(np.where(np.abs(rest) > 0, (a * b + c) + rest, a * b + c))
