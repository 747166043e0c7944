"""An engine's cache, in NumPy: prefill a prompt, then drop its oldest block and move the rest down."""

import numpy as np

import ropekit

HEADS, KV_HEADS, HEAD_DIM, BLOCK_SIZE, TOKENS = 8, 2, 128, 16, 48


def main() -> None:
    rope = ropekit.Rope(HEAD_DIM, pairing="split_half", theta=5e5)
    k_cache, v_cache = np.zeros((2, 8, BLOCK_SIZE, KV_HEADS, HEAD_DIM), np.float32)
    cache = ropekit.PagedCache(k_cache, v_cache)
    blocks = np.array([5, 0, 3])
    slots = (blocks[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)).ravel()

    qkv = np.random.default_rng(0).standard_normal((TOKENS, HEADS + 2 * KV_HEADS, HEAD_DIM), np.float32)
    q, k, v = np.split(qkv, [HEADS, HEADS + KV_HEADS], axis=1)
    unrotated = k.copy()
    rope.apply_and_cache_(q, k, v, 0, cache=cache, slots=slots)

    rope.shift_(cache, -BLOCK_SIZE, slots[BLOCK_SIZE:])

    _, recomputed = rope.apply(None, unrotated[BLOCK_SIZE:], 0)
    difference = abs(k_cache[blocks[1:]].reshape(recomputed.shape) - recomputed).max()
    print(f"largest difference between shifted and recomputed keys: {difference:.1e}")


if __name__ == "__main__":
    main()
