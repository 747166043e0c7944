"""ropekit writes the bytes that vLLM's own writers do. Both get the same inputs and the same table of angles.

The Triton writers run in Triton's interpreter. NVFP4's writers need a GPU, so that format is held against
vLLM's PyTorch reference and the views through which its attention reads a page.
"""

import importlib.util

import pytest
import torch
import triton
import vllm.triton_utils
from triton.runtime import interpreter
from vllm import _custom_ops
from vllm.model_executor.layers.quantization.utils.nvfp4_emulation_utils import (
    break_fp4_bytes,
    ref_nvfp4_quant,
)

from ropekit import LayerNorm, RmsNorm, Rope
from ropekit.vllm import paged_cache

E4M3 = torch.float8_e4m3fn
BLOCKS, BLOCK_SIZE, EPS = 4, 8, 1e-6
SLOTS = torch.tensor([9, -1, 2, 31, 16, 4, 10, 23, 0, 17, 30, 12])
POSITIONS = torch.arange(len(SLOTS)) * 37
LATENT = Rope(192, pairing="interleaved", rotary_offset=128)
SHARED = Rope(512, pairing="interleaved", rotary_offset=448)


def table_of(rope):
    table = torch.empty(512, rope.rotary_dim)
    rope.write_table_(table)
    return table


def activations(*shape):
    """The tokens' sizes run from below the formats' floors to far above 448."""
    sizes = torch.logspace(-6, 4, len(SLOTS)).view(-1, *[1] * len(shape))
    return (torch.randn(len(SLOTS), *shape) * sizes).bfloat16()


def two_caches(row_bytes):
    caches = torch.full((2, BLOCKS, BLOCK_SIZE, row_bytes), 0x55, dtype=torch.uint8)
    if row_bytes == 584:  # A byte of padding follows each row's scales. vLLM zeroes it, and nothing reads it.
        caches.flatten(2)[..., BLOCK_SIZE * 576 + 7 :: 8] = 0
    return caches


def store(rope, q, k, v, cache, **arguments):
    k, v = (None if x is None else x[:, None] for x in (k, v))
    rope.apply_and_cache_(
        q, k, v, POSITIONS, cache=cache, slots=SLOTS, table=table_of(rope), write_k=False, **arguments
    )


@pytest.fixture
def interpreted(monkeypatch):
    """Gives a function that loads one of vLLM's modules again, with its kernels in the interpreter."""
    language = triton.language
    dtypes = {language.float32: torch.float32, language.bfloat16: torch.bfloat16, language.float8e4nv: E4M3}

    def convert(x, source, target, rounding):
        """The interpreter does not round as a GPU does, so torch does that."""
        converted = torch.tensor(x).reshape(-1).view(dtypes[source]).to(dtypes[target])
        return converted.view(torch.uint8).numpy().view(f"u{converted.element_size()}").reshape(x.shape)

    def call(self, *args, **kwargs):
        return interpreter.InterpretedFunction(self.fn)(*args, **kwargs)

    def load(name):
        spec = importlib.util.find_spec(name)
        importlib.import_module(name)  # Its own imports must not see the patches.
        monkeypatch.setattr(interpreter, "_convert_float", convert)
        monkeypatch.setattr(triton.JITFunction, "__call__", call)
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        module = importlib.util.module_from_spec(spec)
        with monkeypatch.context() as loading:
            loading.setattr(vllm.triton_utils, "triton", triton)
            loading.setattr(vllm.triton_utils, "tl", language)
            spec.loader.exec_module(module)
        return module

    return load


@pytest.mark.parametrize("pairing", ["split_half", "interleaved"])
def test_deepseek_v32s_latent_and_indexer(interpreted, pairing):
    kernels = interpreted("vllm.models.deepseek_v32.common.kernels")
    indexer = Rope(128, pairing=pairing, rotary_dim=64)
    latent, k, index_k, index_q = activations(512), activations(64), activations(128), activations(4, 128)
    # Each group of the latent gets another size, and the first is below the floor.
    latent_weight = torch.logspace(-3, 3, 4).repeat_interleave(128)
    weight, bias = torch.randn(2, 128)
    (ours, theirs), (our_index, their_index) = two_caches(656), two_caches(132)
    interleaved = {"index_rope_interleave": pairing == "interleaved"}
    kernels.fused_norm_rope(
        *(POSITIONS, activations(16), torch.ones(16), EPS, latent, latent_weight, EPS, k, table_of(LATENT)),
        *(
            index_k,
            weight,
            bias,
            EPS,
            table_of(indexer),
            torch.zeros(len(SLOTS), 4, dtype=torch.int32),
            SLOTS,
        ),
        indexer_k_cache=their_index,
        mla_kv_cache=theirs,
        mla_kv_cache_dtype="fp8_ds_mla",
        **interleaved,
    )
    their_q, their_scales, _ = kernels.fused_q(
        *(POSITIONS, activations(4, 64), table_of(LATENT), index_q, table_of(indexer), activations(4, 512)),
        *(torch.ones(1), torch.ones(len(SLOTS), 4), 1.0, 1.0),
        **interleaved,
    )

    store(LATENT, None, k, latent, paged_cache(ours, None, "fp8_ds_mla"), v_norm=RmsNorm(latent_weight, EPS))
    outputs = {"q_out": torch.empty_like(index_q, dtype=E4M3), "q_token_scales": torch.empty(len(SLOTS), 4)}
    cache = paged_cache(our_index, None, "indexer_fp8")
    store(indexer, index_q, index_k, None, cache, k_norm=LayerNorm(weight, bias, EPS), **outputs)
    assert torch.equal(ours, theirs)
    assert torch.equal(our_index, their_index)
    assert torch.equal(outputs["q_out"].view(torch.uint8), their_q.view(torch.uint8))
    assert torch.equal(outputs["q_token_scales"], their_scales)


@pytest.mark.parametrize("row_bytes", [584, 528])
def test_deepseek_v4_and_v41(interpreted, row_bytes):
    if row_bytes == 528 and vllm.__version_tuple__ < (0, 35):
        with pytest.raises(ValueError, match=r"before vLLM 0\.35"):
            paged_cache(two_caches(528)[0], None, "fp8_ds_mla")
        return
    kernels = interpreted("vllm.models.deepseek_v41.common.ops.fused_compress_quant_cache")
    k, (ours, theirs) = activations(512), two_caches(row_bytes)
    kernels.rope_quant_insert(k, POSITIONS, table_of(SHARED), theirs, SLOTS, compress_ratio=1)
    store(SHARED, None, k, None, paged_cache(ours, None, "fp8_ds_mla"))
    assert torch.equal(ours, theirs)


def test_deepseek_v4_on_the_cpu():
    """Unlike vLLM's other writers, this one has a higher floor and flushes subnormal codes. K avoids both."""
    if not hasattr(torch.ops._C, "fused_qnorm_rope_kv_insert_cpu"):
        pytest.skip("only a CPU build of vLLM with AVX-512 has this writer")
    q, k, (ours, theirs) = activations(4, 512), activations(512), two_caches(584)
    k += k.sign()
    k = torch.where(k.abs() < k.abs().amax(-1, keepdim=True) / 1000, 0, k)
    their_q = _custom_ops.fused_qnorm_rope_kv_insert_cpu(
        q.clone(), k.clone(), POSITIONS, theirs.flatten(1), SLOTS, table_of(SHARED), 4, EPS, BLOCK_SIZE
    )
    store(SHARED, q, k, None, paged_cache(ours, None, "fp8_ds_mla"), q_norm=RmsNorm(None, EPS))
    assert torch.equal(ours, theirs)
    torch.testing.assert_close(q, their_q)


@pytest.mark.parametrize("order", ["HND", "NHD"])
def test_nvfp4_where_attention_reads_its_scales_in_order(order):
    flashinfer = pytest.importorskip("vllm.v1.attention.backends.flashinfer", exc_type=ImportError)
    rope, (k, v), scales = (
        Rope(128, pairing="split_half"),
        torch.randn(2, len(SLOTS), 2, 128),
        torch.rand(2, 1),
    )
    pages = torch.zeros(BLOCKS, 4, BLOCK_SIZE, 72, dtype=torch.uint8)
    pages = pages if order == "HND" else pages.view(BLOCKS, BLOCK_SIZE, 4, 72).transpose(1, 2)
    cache = paged_cache(pages, None, "nvfp4", *scales, capability=9)
    rope.apply_and_cache_(None, k, v, POSITIONS, cache=cache, slots=SLOTS)

    head_size = [128] if vllm.__version_tuple__ >= (0, 36) else []
    *views, found_order = flashinfer._nvfp4_kv_views(pages, 2, *head_size)
    assert found_order == order
    used = SLOTS >= 0
    for x, scale, *stored in zip((k, v), scales, *views, strict=True):
        codes, group_scales = (
            (y.transpose(1, 2) if order == "HND" else y).flatten(0, 1)[SLOTS[used]] for y in stored
        )
        values, expected_scales = ref_nvfp4_quant(x[used].flatten(0, 1), 1 / scale, 16)
        assert torch.equal(break_fp4_bytes(codes.flatten(0, 1), torch.float32), values)
        assert torch.equal(group_scales.flatten(0, 1).float(), expected_scales)
