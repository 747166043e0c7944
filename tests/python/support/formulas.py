"""RoPE in NumPy's long double, sharing nothing with the library but a Rope's frequencies."""

import numpy as np


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def _pairs(rope):
    pair = np.arange(rope.rotary_dim // 2)
    first, second = (2 * pair, 2 * pair + 1) if rope.pairing == "interleaved" else (pair, pair + len(pair))
    return rope.rotary_offset + first, rope.rotary_offset + second


def rotated(rope, x, positions):
    """`x` is `[..., heads, head_dim]`, and `positions` is `[...]`, or `[axes, ...]` for M-RoPE."""
    positions = np.asarray(positions, np.longdouble)
    by_pair = positions[..., None] if rope.axes == 1 else np.moveaxis(positions[rope.pair_axis], 0, -1)
    turn = rope.attention_factor * np.exp(1j * by_pair * rope.inv_freq)[..., None, :]
    first, second = _pairs(rope)
    result = np.array(x, np.float64)
    product = (result[..., first] + 1j * result[..., second]) * turn
    result[..., first], result[..., second] = product.real, product.imag
    return result


def assert_rotated(rope, actual, x, positions):
    """Holds `actual` to the documented bound. Channels that pass through must be equal."""
    truth = rotated(rope, x, positions)
    x = np.asarray(x, np.float64)
    first, second = _pairs(rope)
    bound = np.zeros_like(truth)
    bound[..., first] = 1e-6 * rope.attention_factor * np.hypot(x[..., first], x[..., second]) + 2.0**-148
    bound[..., second] = bound[..., first]
    if actual.dtype.itemsize == 2:
        bits, least = (11, 2.0**-25) if actual.dtype == np.float16 else (8, 2.0**-134)
        bound += np.maximum(np.ldexp(1.0, np.frexp(truth)[1] - 1 - bits), least)
    error = abs(actual.astype(np.float64).reshape(truth.shape) - truth)
    assert (error <= bound).all(), f"the worst error is {error.max()}"


def rms_normed(x, gain, eps):
    x = x.astype(np.float64)
    return x * gain / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
