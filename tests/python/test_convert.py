"""convert_ turns cached keys into those of another Rope."""

import ml_dtypes
import numpy as np
import pytest

from ropekit import PagedCache, Rope

OLD = Rope(64, rotary_dim=32, pairing="split_half", theta=1e4)
NEW = Rope(64, rotary_dim=32, pairing="split_half", theta=7e5, attention_factor=1.25)


def keys(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2, 64), np.float32)


@pytest.mark.parametrize("positions", [0, 2**31 - 9, np.array([[5, 0, 2], [2**30, 1, 1]])])
def test_converted_keys_are_the_new_ropes(positions):
    converted, _ = OLD.apply(keys(2, 3), None, positions)
    OLD.convert_(converted, NEW, positions)
    np.testing.assert_allclose(converted, NEW.apply(keys(2, 3), None, positions)[0], atol=2e-6, rtol=0)


def test_only_the_named_slots_of_a_cache_with_token_scales_change():
    codes, scales = np.zeros((2, 4, 2, 64), np.int8), np.zeros((2, 4, 2), np.float32)
    cache, slots = PagedCache(codes, None, k_token_scales=scales), np.array([6, 1, 3])
    OLD.apply_and_cache_(None, keys(3), None, 40, cache=cache, slots=slots)
    before = (codes * scales[..., None]).reshape(8, 2, 64)
    OLD.convert_(cache, NEW, 40, slots[:2])
    after = (codes * scales[..., None]).reshape(8, 2, 64)
    # A code has been rounded twice.
    np.testing.assert_allclose(after[slots[:2]], NEW.apply(keys(3), None, 40)[0][:2], atol=2 * scales.max())
    np.testing.assert_array_equal(np.delete(after, slots[:2], 0), np.delete(before, slots[:2], 0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_ds_mla_keys_move_only_where_their_dtype_is_known(dtype):
    rope = Rope(192, rotary_dim=64, rotary_offset=128, pairing="interleaved")
    pages, slots = np.zeros((1, 16 * 656), np.uint8), np.arange(2)
    k, latent = np.ones((2, 1, 64), dtype), np.ones((2, 1, 512), dtype)
    cache = PagedCache.from_pages(pages, "ds_mla")
    rope.apply_and_cache_(None, k, latent, 0, cache=cache, slots=slots)
    with pytest.raises(TypeError, match="give the pages a dtype"):
        rope.shift_(PagedCache.from_pages(pages, "ds_mla"), 5)
    for known in (cache, PagedCache.from_pages(pages, "ds_mla", dtype=dtype)):
        rope.shift_(known, 5, slots)
        rope.shift_(k, 5)
        np.testing.assert_array_equal(pages.reshape(16, 656)[:2, 528:].view(dtype), k[:, 0])
    other = np.float16 if dtype != np.float16 else ml_dtypes.bfloat16
    rope.apply_and_cache_(None, k.astype(other), latent.astype(other), 0, cache=cache, slots=slots + 2)
    with pytest.raises(TypeError, match="give the pages a dtype"):
        rope.shift_(cache, 5)


@pytest.mark.parametrize(
    ("new", "positions", "error", "message"),
    [
        (Rope(64, pairing="split_half"), np.zeros((2, 3), int), ValueError, "rotary_dim is 32 and 64"),
        ({"rope_type": "yarn"}, 0, TypeError, "new is of type dict"),
        (NEW, 0, ValueError, "give slots"),
        (NEW, np.arange(3), ValueError, "give slots"),
        (NEW, np.zeros((2, 3)), TypeError, "positions has dtype f64"),
    ],
)
def test_a_bad_conversion_writes_nothing(new, positions, error, message):
    cached = keys(2, 3)
    with pytest.raises(error, match=message):
        OLD.convert_(PagedCache(cached, None), new, positions)
    np.testing.assert_array_equal(cached, keys(2, 3))
