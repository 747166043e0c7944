"""What stands in for CUDA: a back end in plain torch with its caches and its FP8 Q, and its compiler."""

import torch
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, CPUAttentionBackendImpl

FP8 = torch.float8_e4m3fn


class StandInImpl(CPUAttentionBackendImpl):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.supports_quant_query_input = self.quantized = self.kv_cache_dtype == "fp8"

    def keys_and_values(self, kv_cache):
        return (kv_cache.view(FP8) if self.quantized else kv_cache).transpose(1, 2).chunk(2, dim=-1)

    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        scales = layer._k_scale, layer._v_scale
        for cache, rows, scale in zip(self.keys_and_values(kv_cache), (key, value), scales, strict=True):
            rows = (rows.float() / scale).clamp(-448, 448).to(FP8) if self.quantized else rows
            for row, slot in zip(rows, slot_mapping.tolist(), strict=False):
                if slot >= 0:
                    cache[divmod(slot, cache.shape[1])] = row

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **unused):
        output.zero_()
        if attn_metadata is None:
            return output
        assert (query.dtype == FP8) == self.quantized
        starts = attn_metadata.query_start_loc.tolist()
        for index, length in enumerate(attn_metadata.seq_lens.tolist()):
            tokens = slice(starts[index], starts[index + 1])
            blocks = attn_metadata.block_table[index].long()
            k, v = (x[blocks].flatten(0, 1)[:length].float() for x in self.keys_and_values(kv_cache))
            q = query[tokens].float()
            if self.quantized:
                q, k, v = q * layer._q_scale, k * layer._k_scale, v * layer._v_scale
            visible = torch.ones(len(q), length, dtype=torch.bool).tril(length - len(q))
            output[tokens] = torch.nn.functional.scaled_dot_product_attention(
                *(x.transpose(0, 1) for x in (q, k, v)), visible, scale=self.scale, enable_gqa=True
            ).transpose(0, 1)
        return output


class StandInBackend(CPUAttentionBackend):
    @staticmethod
    def get_impl_cls():
        return StandInImpl

    @classmethod
    def supported_kv_cache_layouts(cls):
        return None


def compile_as_on_cuda(monkeypatch):
    """Undoes the CPU platform's choice of a simpler compiler."""
    update_config = CpuPlatform.check_and_update_config

    def keep_the_compiler(config):
        compilation = config.compilation_config
        chosen = compilation.mode, compilation.ir_enable_torch_wrap
        update_config(config)
        compilation.mode, compilation.ir_enable_torch_wrap = chosen
        compilation.compile_sizes = []

    monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(keep_the_compiler))
    # This pass rewrites only vLLM's own GPU kernels, and cannot even name them without a driver.
    monkeypatch.setattr(FixFunctionalizationPass, "__call__", lambda self, graph: None)
