"""Each page format holds the bytes that bench/page_formats.py works out in plain PyTorch."""

import pytest
import torch

from bench.page_formats import E2M1_VALUES, E4M3, Pages, e4m3_groups
from ropekit import PagedCache, RmsNorm, Rope, backends
from ropekit.vllm import paged_cache

BLOCKS, BLOCK_SIZE = 3, 8
SLOTS = [9, -1, 2, 23, 16, 4, 10, 7, 0, -1, 17]  # One more token follows, which is padding too.
TOKENS = len(SLOTS) + 1
SHARED = Rope(512, pairing="interleaved", rotary_offset=448)
ORDINARY = (Rope(128, pairing="split_half"), 2, 128, 128)
# Each format has a Rope, a number of heads, and the widths of K and V.
SHAPES = {
    "ds_mla": (Rope(192, pairing="interleaved", rotary_offset=128), 1, 64, 512),
    "ds_v4": (SHARED, 1, 512, None),
    "ds_v41": (SHARED, 1, 512, None),
    "indexer_fp8": (Rope(128, pairing="split_half", rotary_dim=64), 1, 128, None),
    "nvfp4": ORDINARY,
    "nvfp4_linear": (Rope(96, pairing="interleaved", rotary_dim=40), 3, 96, 96),
    "nvfp4_linear_nhd": ORDINARY,
}
every_format = pytest.mark.parametrize("name", SHAPES)


class Case:
    """The tokens' sizes run from below each format's floor to above its largest code."""

    def __init__(self, name, device, dtype=torch.bfloat16):
        self.name, self.device = name, device
        self.rope, self.heads, self.width, v_width = SHAPES[name]
        self.group = {"ds_mla": 128, "ds_v4": 64, "ds_v41": 32, "indexer_fp8": 128}.get(name, 16)
        self.k_rope = self.rope if self.width == self.rope.head_dim else self.rope.rotary_only()
        sizes = torch.logspace(-6, 3.5, TOKENS)[:, None, None]
        self.k, self.v = (
            width and (torch.randn(TOKENS, self.heads, width) * sizes).to(device, dtype)
            for width in (self.width, v_width)
        )
        self.positions, self.slots = (
            torch.arange(TOKENS, device=device) * 999,
            torch.tensor(SLOTS, device=device),
        )
        self.tokens = (self.slots >= 0).nonzero()[:, 0]
        self.used = self.slots[self.tokens]

    def pages(self):
        """The pages have other bytes between them, and none starts as zeros."""
        pages = Pages(self.name, BLOCKS, BLOCK_SIZE, self.heads, self.width, self.device)
        pages.bytes = pages.bytes.new_full((BLOCKS, 2, pages.bytes.shape[1] + 64), 0x55)[:, 1]
        if self.name == "ds_v4":
            pages.bytes[:, BLOCK_SIZE * 576 + 7 : BLOCK_SIZE * 584 : 8] = (
                0  # The reference zeroes this padding.
            )
        pages.k_scale, pages.v_scale = pages.k_scale * 0.37, pages.v_scale * 2
        pages.tail_dtype = self.k.dtype if self.k.dtype.itemsize == 2 else torch.bfloat16
        return pages

    def store(self, cache, q=None, **arguments):
        arguments |= {"cache": cache, "slots": self.slots, "write_k": False}
        self.rope.apply_and_cache_(q, self.k, self.v, self.positions, **arguments)

    def expected(self):
        """A rotation in float32 has the bits that the fused call encodes."""
        pages, k = self.pages(), self.k_rope.apply(self.k.float(), None, self.positions)[0]
        pages.write(k[self.tokens], None if self.v is None else self.v[self.tokens], self.used)
        return pages


def same_memory(ours, theirs):
    return torch.equal(ours.bytes._base, theirs.bytes._base)


def backends_of(device):
    return [None] if device == "cuda" else [x for x in backends() if x not in ("cuda", "reference")]


@every_format
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_bytes_are_the_formats_and_padding_writes_none(name, dtype, device):
    case = Case(name, device, dtype)
    expected = case.expected()
    for backend in backends_of(device):
        pages = case.pages()
        case.store(pages.cache(), backend=backend)
        assert same_memory(pages, expected), backend


@every_format
def test_zeros_and_values_on_a_boundary(name, device):
    """At position 0 nothing turns, so each value reaches the encoder as it is."""
    case = Case(name, device)
    case.positions.zero_()
    ties = torch.tensor(
        [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5, -0.1]
    )
    for x in (case.k, case.v) if case.v is not None else (case.k,):
        x[0], x[2], x[3], x[4] = 0, 448, 450, ties.repeat(x.shape[-1] // 16) * 2
    for backend in [*backends_of(device), *["reference"] * (device == "cpu")]:
        pages = case.pages()
        case.store(pages.cache(), backend=backend)
        assert same_memory(pages, case.expected()), backend
    if pages.is_nvfp4:
        even_codes = torch.tensor(E2M1_VALUES)[[7, 0, 2, 2, 4, 4, 6, 6, 8, 10, 10, 12, 12, 14, 14, 8]]
        assert torch.equal(pages.read(case.slots[4:5])[1][0, 0, :16].cpu(), 2 * even_codes)


@every_format
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_a_group_that_is_not_finite_reads_back_so_and_spares_the_others(name, bad, device):
    case = Case(name, device)
    clean = case.expected().read(case.used)
    side = 0 if case.v is None else 1
    (case.k, case.v)[side][5, 0, 70] = bad
    pages = case.pages()
    case.store(pages.cache())
    found = pages.read(case.used)[side]
    spoilt = torch.zeros_like(found, dtype=torch.bool)
    spoilt[4, 0].view(-1, case.group)[70 // case.group] = True  # One token before it is padding.
    assert torch.equal(~found.isfinite(), spoilt)
    assert torch.equal(found[~spoilt], clean[side][~spoilt])


@every_format
def test_a_shift_turns_what_the_pages_hold_and_encodes_it_again(name, device):
    case = Case(name, device)
    pages, expected, moved = case.expected(), case.expected(), case.used[1:]
    deltas = torch.arange(len(moved), device=device) * 77 - 300
    k, _ = pages.read(moved)
    case.rope.shift_(pages.cache(), deltas, moved)

    turned = case.pages()
    turned.write(case.k_rope.apply(k, None, deltas)[0], pages.read(moved)[1], moved)
    groups = torch.arange(case.width, device=device) // case.group
    turns = torch.isin(groups, groups.narrow(0, case.k_rope.rotary_offset, case.k_rope.rotary_dim))
    assert torch.equal(pages.read(moved)[0], torch.where(turns, turned.read(moved)[0], k))
    assert not torch.equal(pages.read(moved)[0], k)
    torch.testing.assert_close(pages.read(case.used)[1], expected.read(case.used)[1], rtol=0, atol=0)
    torch.testing.assert_close(pages.read(case.used[:1]), expected.read(case.used[:1]), rtol=0, atol=0)

    pages = case.expected()
    case.rope.shift_(pages.cache(), 0, case.slots)
    assert same_memory(pages, expected)


def test_an_indexers_q_is_scaled_and_then_quantised_by_the_rule_of_its_cache(device):
    case = Case("indexer_fp8", device)
    q, factor = case.k.repeat(1, 4, 1), torch.rand(TOKENS, 4, device=device) + 0.5
    q_out, scales = torch.empty_like(q, dtype=E4M3), torch.empty_like(factor)
    case.store(case.pages().cache(), q, q_out=q_out, q_token_scales=scales, q_factor=factor)
    codes, expected = e4m3_groups(
        case.rope.apply(q.float(), None, case.positions)[0] * factor[..., None], 128
    )
    assert torch.equal(scales, expected[..., 0])
    assert torch.equal(q_out.float(), codes.float())


@every_format
def test_a_compiled_step_gives_the_bytes_of_an_eager_one(name, device):
    case, factor = Case(name, device), torch.rand(TOKENS, device=device)
    norm = {"k_norm" if case.v is None else "v_norm": RmsNorm(None)}

    def step(pages, q):
        cache = pages.cache()
        case.store(cache, q, q_factor=factor, **norm)
        case.rope.shift_(cache, -5, case.used)

    eager, compiled = case.pages(), case.pages()
    q = torch.randn(TOKENS, 2, case.rope.head_dim, dtype=case.k.dtype, device=device)
    compiled_q = q.clone()
    step(eager, q)
    torch.compile(step, fullgraph=True)(compiled, compiled_q)
    assert torch.equal(compiled_q, q)
    assert same_memory(compiled, eager)
    assert not same_memory(eager, case.pages())


ONE = torch.ones(1)
NVFP4 = {"heads": 2, "k_scale": ONE, "v_scale": ONE}


@pytest.mark.parametrize(
    ("name", "page_bytes", "options", "words"),
    [
        ("ds_mla", 8 * 656 - 4, {}, "needs 5248 bytes"),
        ("ds_v4", 8 * 576, {}, "needs 4672 bytes"),
        ("ds_v41", 8 * 528 - 1, {}, "needs 4224 bytes"),
        ("indexer_fp8", 8 * 128, {}, "needs 1056 bytes"),
        ("nvfp4", 2303, NVFP4, "needs 2304 bytes"),
        ("nvfp4", 4096, NVFP4 | {"head_dim": 120}, "whole groups of 16"),
        ("ds_v41", 8192, {"head_dim": 500}, "whole groups of 32"),
        ("nvfp4", 4096, NVFP4 | {"k_scale": None}, "k_scale"),
        ("nvfp4", 4096, NVFP4 | {"v_scale": None}, "v_scale"),
        ("ds_mla", 8192, {"v_scale": ONE}, "v_scale"),
        ("ds_v4", 8192, {"k_scale": ONE}, "k_scale"),
        ("nvfp4", 4096, NVFP4 | {"block_size": 6}, "multiple of 4"),
        ("nvfp4", 4096, NVFP4 | {"heads": 3}, "heads"),
        ("ds_v4", 8192, {"format": "ds_v5"}, "must be one of ds_mla"),
    ],
)
def test_bad_pages_are_refused_and_nothing_is_written(name, page_bytes, options, words, device):
    case = Case(name, device)
    memory = torch.zeros(4, page_bytes, dtype=torch.uint8, device=device)
    q = torch.ones(TOKENS, 1, case.rope.head_dim, dtype=case.k.dtype, device=device)
    options = {key: x.to(device) if x is ONE else x for key, x in options.items()}
    with pytest.raises(ValueError, match=words):
        case.store(PagedCache.from_pages(memory, **{"format": name, "block_size": BLOCK_SIZE} | options), q)
    assert not memory.any()
    assert (q == 1).all()


# vLLM's stride orders, of the axes [layers, blocks, heads, rows, bytes].
ORDERS = {
    name: ["LBHNC".index(axis) for axis in name]
    for name in ("LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC")
}


def vllm_layer(order, heads, row_bytes, device="cpu"):
    shape, axes = (2, BLOCKS, heads, BLOCK_SIZE, row_bytes), ORDERS[order]
    memory = torch.zeros([shape[axis] for axis in axes], dtype=torch.uint8, device=device)
    return memory.permute([axes.index(axis) for axis in range(5)])[1]


def assert_filled_as(case, layer, heads_last=False):
    expected = Pages(case.name, BLOCKS, BLOCK_SIZE, case.heads, case.width, case.device)
    case.store(expected.cache())
    assert torch.equal((layer.transpose(1, 2) if heads_last else layer).flatten(1), expected.bytes)
    assert layer._base.count_nonzero() == expected.bytes.count_nonzero() > 0


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("name", "row_bytes"), [("ds_mla", 656), ("ds_v4", 584), ("ds_v41", 528), ("indexer_fp8", 132)]
)
def test_vllms_deepseek_caches_in_each_stride_order(name, row_bytes, order, device):
    case, kind = Case(name, device), name if name == "indexer_fp8" else "fp8_ds_mla"
    for squeezed in (False, True):
        layer = vllm_layer(order, 1, row_bytes, device)
        case.store(paged_cache(layer[:, 0] if squeezed else layer, None, kind, ONE, ONE, capability=9))
        assert_filled_as(case, layer)


@pytest.mark.parametrize("order", ["LBHNC", "BLHNC", "LBNHC", "BLNHC"])
@pytest.mark.parametrize("capability", [8, 9, 10, 12])
def test_vllms_nvfp4_depends_on_the_order_and_the_gpu(order, capability, device):
    layer, one, heads_last = vllm_layer(order, 4, 72, device), ONE.to(device), "NH" in order
    if heads_last and capability == 10:
        with pytest.raises(ValueError, match="heads after its rows"):
            paged_cache(layer, None, "nvfp4", one, one, capability=capability)
        return
    case = Case("nvfp4", device)
    case.name = "nvfp4" if capability == 10 else "nvfp4_linear_nhd" if heads_last else "nvfp4_linear"
    case.store(paged_cache(layer, None, "nvfp4", one, one, capability=capability))
    assert_filled_as(case, layer, heads_last)


@pytest.mark.parametrize("order", ["LBHNC", "BLNHC"])
def test_vllms_cache_may_be_described_in_compiled_code(order):
    case, layer = Case("nvfp4_linear_nhd", "cpu"), vllm_layer(order, 4, 72)
    case.name = "nvfp4_linear_nhd" if order == "BLNHC" else "nvfp4_linear"
    torch.compile(
        lambda x: case.store(paged_cache(x, None, "nvfp4", ONE, ONE, capability=9)), fullgraph=True
    )(layer)
    assert_filled_as(case, layer, order == "BLNHC")


@pytest.mark.parametrize(
    ("layer", "kind", "words"),
    [
        (vllm_layer("LHBNC", 4, 72), "nvfp4", "each page in one piece"),
        (vllm_layer("BHLNC", 4, 72), "nvfp4", "each page in one piece"),
        (vllm_layer("LBHNC", 3, 72), "nvfp4", r"2 \* heads"),
        (vllm_layer("LBHNC", 1, 576), "fp8_ds_mla", "656 or 584 or 528"),
        (vllm_layer("LBHNC", 2, 656), "fp8_ds_mla", r"\[blocks, 1, block_size"),
        (vllm_layer("LBHNC", 1, 656).flatten(1), "fp8_ds_mla", "has 2 axes"),
        (vllm_layer("LBHNC", 1, 132), "indexer_fp8", "exponent bytes"),
    ],
)
def test_a_vllm_cache_that_no_format_describes_is_refused(layer, kind, words):
    with pytest.raises(ValueError, match=words):
        paged_cache(layer, None, kind, ONE, ONE, capability=10)
    with pytest.raises(ValueError, match="whole cache"):
        paged_cache(layer, layer, kind, ONE, ONE)
