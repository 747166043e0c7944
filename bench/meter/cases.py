"""The cases, with their budgets.

keys.hpp has the keys. The defaults are 32 tokens of bf16, 32 + 8 heads of 128, split halves and i64 ids.
"""

from dataclasses import dataclass, field

BUDGETS_CUDA_MAJOR = 13  # Another compiler makes other code, to which the budgets do not apply.


@dataclass(frozen=True)
class Case:
    keys: str
    budget: dict[str, float] = field(default_factory=dict)  # The most that its first launch may count.
    executes: tuple[str, ...] = ()  # Patterns of opcodes that it is there to run.
    traps: bool = False  # It passes only if its kernel traps.
    exact: bool = True  # Otherwise its differences from the host back end are shown, and are no failure.


def decode(keys: str, instructions: int, waits: int) -> Case:
    return Case(keys, {"instructions": instructions, "waits": waits})


def prefill(keys: str, per_16_bytes: float) -> Case:
    return Case(keys, {"per_16_bytes": per_16_bytes})


# A norm adds in an order of its own on each back end, so it is not compared bit for bit. Packed token scales
# are compared as bytes, and so their cases have no norm.
NORM = "norm=1 ulps=1"
FUSED = f"call=cache {NORM}"
FUSED_FP8 = f"{FUSED} cache=f8_e4m3"
ACROSS = "norm=across ulps=1"
TABLE = "table=bf16 positions=8192"
PACKED = "call=cache cache=i8 scales=packed"
MLA = "call=mla q_heads=16 head_dim=64 interleaved=1"
LATENT = f"{FUSED} norm_on=v k_heads=1 interleaved=1 rotary_dim=64"
DEEPSEEK = f"{LATENT} latent=512 head_dim=192 rotary_offset=128"
ABSORBED = f"{LATENT} latent=512 head_dim=576 rotary_offset=512 cache=f8_e4m3 out=f8_e4m3"
VISION = "tokens=4096 q_heads=16 k_heads=16 head_dim=72"
FLUX = "tokens=4608 q_heads=24 k_heads=24 interleaved=1"
BUCKETS = "call=buckets tokens=2048 ulps=16384"  # Sums of f32 that cancel, in an order of their own.

# The tests hold these to their budgets.
DECODE = {
    "rotate-1": decode("tokens=1", 153, 1),
    "rotate-32": decode("tokens=32", 153, 1),
    "table-32": decode(TABLE, 140, 2),
    "store-32": decode("call=cache", 200, 1),
    "store-table-32": decode(f"call=cache {TABLE}", 200, 2),
    "fused-bf16-32": decode(FUSED, 356, 1),
    "fused-fp8-32": decode(FUSED_FP8, 400, 1),
    "fused-table-32": decode(f"{FUSED_FP8} {TABLE}", 400, 2),
    "fused-q8-32": decode(f"{FUSED_FP8} out=f8_e4m3", 410, 1),
    "packed-scales-32": decode(PACKED, 400, 2),
    "mla-32": decode(MLA, 253, 1),
    "ragged-32": decode("sequences=32", 280, 3),
    "fused-ragged-32": decode(f"sequences=32 {FUSED}", 480, 3),
    "fused-across-32": decode(f"call=cache {ACROSS}", 600, 2),
    "shift-256": decode("call=shift tokens=256", 200, 2),
}

# The tests run these too. They execute what the emulator cannot: each piece of inline PTX, the hardware's
# conversions, dependent launch and the trap. The last has enough tokens for a prefill plan.
PTX = {
    "ptx-wide-stores": Case("tokens=3 call=cache", executes=("STG.E*.128*", "IMAD.WIDE")),
    "ptx-fp8": Case("tokens=3 call=cache cache=f8_e4m3", executes=("STG.E*.64*", "F2FP.*E4M3*", "MUFU.RCP")),
    "ptx-token-scales": Case("tokens=3 call=cache cache=i8 scales=token nan=1", executes=("*MNMX*.NAN*",)),
    "ptx-scalar": Case("tokens=3 call=cache head_dim=18 cache=i8 scales=token nan=1"),
    "ptx-groups": Case("tokens=3 call=cache q_heads=1 k_heads=1 format=nvfp4 nan=1", executes=("SHFL.BFLY",)),
    "ptx-team-sums": Case(f"tokens=3 head_dim=96 {FUSED}", executes=("SHFL.DOWN", "BAR.SYNC*")),
    "ptx-dependent": Case("tokens=3 dependent=1", executes=("ACQBULK", "PREEXIT")),
    "ptx-trap": Case("tokens=3 call=cache bad_slot=1", traps=True),
    "ptx-prefill": Case("tokens=2200 call=cache q_heads=1 k_heads=1 head_dim=16 dtype=f16 mrope=1"),
}

OTHERS = {
    "rotate-256": decode("tokens=256", 153, 1),
    "rotate-8192": prefill("tokens=8192", 26.8),
    "interleaved-8192": prefill("tokens=8192 interleaved=1", 27),
    "f16-8192": prefill("tokens=8192 dtype=f16", 26.8),
    "heads8+1-8192": prefill("tokens=8192 q_heads=8 k_heads=1", 41.3),
    "heads4+1-8192": prefill("tokens=8192 q_heads=4 k_heads=1", 44),
    "dim72-4096": prefill(VISION, 48),
    "norm-dim72-4096": prefill(f"{VISION} {NORM}", 80),
    "dim64-8192": prefill("tokens=8192 head_dim=64", 26.8),
    "dim80-8192": prefill("tokens=8192 head_dim=80", 28.8),
    "dim96-8192": prefill("tokens=8192 head_dim=96", 28.8),
    "dim256-8192": prefill("tokens=8192 head_dim=256", 26.8),
    "partial-8192": prefill("tokens=8192 rotary_dim=64", 26.8),
    "mrope-8192": prefill("tokens=8192 mrope=1", 27.3),
    "table-8192": prefill(f"tokens=8192 {TABLE}", 27),
    "store-8192": prefill("tokens=8192 call=cache", 34.5),
    "store-table-8192": prefill(f"tokens=8192 call=cache {TABLE}", 31.5),
    "fused-bf16-8192": prefill(f"tokens=8192 {FUSED}", 48.4),
    "fused-fp8-8192": prefill(f"tokens=8192 {FUSED_FP8}", 58.9),
    "fused-table-8192": prefill(f"tokens=8192 {FUSED_FP8} {TABLE}", 56.1),
    "fused-q8-8192": prefill(f"tokens=8192 {FUSED_FP8} out=f8_e4m3", 75.8),
    "packed-scales-8192": prefill(f"tokens=8192 {PACKED}", 56),
    "ragged-8192": prefill("tokens=8192 sequences=64", 36),
    "fused-ragged-8192": prefill(f"tokens=8192 sequences=64 {FUSED}", 66),
    "fused-across-8192": prefill(f"tokens=8192 call=cache {ACROSS}", 72),
    "fused-heads8+1-8192": prefill(f"tokens=8192 q_heads=8 k_heads=1 {FUSED_FP8}", 64),
    "fused-partial-8192": prefill(
        f"tokens=8192 q_heads=16 k_heads=2 head_dim=256 rotary_dim=64 mrope=1 {FUSED}", 63.9
    ),
    "flux-4608": prefill(f"{FLUX} {NORM} out=bf16", 58),
    "wan-8192": prefill(f"tokens=8192 q_heads=40 k_heads=40 interleaved=1 {ACROSS} out=bf16", 65.5),
    "layer-norm-4096": prefill(
        "tokens=4096 q_heads=48 k_heads=48 head_dim=64 interleaved=1 norm=layer out=bf16 ulps=2", 76
    ),
    "backward-4608": prefill(f"call=backward {FLUX} norm=1 ulps=64", 84.3),
    "shift-8192": prefill("call=shift tokens=8192", 49.2),
    "convert-256": decode("call=shift tokens=256 converts=1", 200, 2),
    "convert-8192": prefill("call=shift tokens=8192 converts=1", 49.2),
    "write-table-256": Case("call=table tokens=256"),
    "buckets-2048": prefill(BUCKETS, 102),
    "buckets-wide-2048": prefill(f"{BUCKETS} q_heads=64", 130),
    **{
        f"{name}-{tokens}": Case(f"tokens={tokens} {keys}")
        for name, keys, few_tokens in (
            ("fused-bf16-table", f"{FUSED} {TABLE}", 32),
            ("shift-delta", "call=shift_cache delta=7", 256),
            ("shift-slots", "call=shift_slots", 256),
            ("shift-fp8", "call=shift_cache cache=f8_e4m3", 256),
            ("shift-i8-scales", "call=shift_slots cache=i8 scales=packed", 256),
            ("shift-e4m3-scales", "call=shift_cache cache=f8_e4m3 scales=token", 256),
            ("mla-scales", f"{MLA} cache=f8_e4m3 scales=token", 32),
            ("absorbed-mla", "q_heads=16 k_heads=1 head_dim=576 rotary_dim=64 interleaved=1 out=bf16", 32),
            ("absorbed-q-scales", f"{ABSORBED} q_heads=16 q_scales=1", 32),
            ("shift-nvfp4", "call=shift_slots format=nvfp4", 256),
            ("shift-indexer", "call=shift_slots format=indexer_fp8 k_heads=1 rotary_dim=64", 256),
            ("f32-into-f16", "call=cache dtype=f32 cache=f16", 32),
            ("f32-dim512", "dtype=f32 q_heads=16 k_heads=2 head_dim=512", 32),
            ("q8-bf16-cache", f"{FUSED} out=f8_e4m3", 32),
            ("aligned4", "misalign=4", 32),
            ("aligned8", "misalign=8", 32),
            ("fused-aligned4", f"{FUSED} misalign=4", 32),
            ("fused-aligned8", f"{FUSED} misalign=8", 32),
        )
        for tokens in (few_tokens, 8192)
    },
}

# The step of each family that needs more than the cases above, with its real heads. Those of the largest
# models are also split eight ways, as they are served.
V4 = f"{FUSED} q_heads=64 k_heads=1 head_dim=512 rotary_dim=64 rotary_offset=448 interleaved=1 v=none"
SCALED_Q = "out=f8_e4m3 q_scales=1"
INDEXER = f"{FUSED} {SCALED_Q} norm_on=k q_heads=64 k_heads=1 rotary_dim=64 v=none format=indexer_fp8"
FAMILY_KEYS = {
    "qwen3.5": f"{FUSED} q_heads=16 k_heads=2 head_dim=256 rotary_dim=64 mrope=1",
    "gpt-oss": "call=cache q_heads=64 head_dim=64",
    "glm-4.5": f"{FUSED} q_heads=96 rotary_dim=64",
    "minimax-m2": f"call=cache {ACROSS} q_heads=48 rotary_dim=64",
    "gemma4-local": f"{FUSED} norm_on=qkv q_heads=8 k_heads=4 head_dim=256",
    "gemma4-global": f"{FUSED} norm_on=qkv q_heads=16 k_heads=2 head_dim=512 v=k",
    "llama4": "call=cache norm=after ulps=1 q_heads=40 interleaved=1",
    "llama4-nope": "call=cache factor=1 q_heads=40 interleaved=1",
    "ministral3": "call=cache factor=1",
    "mistral4": f"{LATENT} latent=256 rotary_offset=64 factor=1",
    "deepseek3": f"{DEEPSEEK} q_heads=128",
    "deepseek3-tp8": f"{DEEPSEEK} q_heads=16",
    "deepseek3-q8": f"{DEEPSEEK} q_heads=128 cache=f8_e4m3 out=f8_e4m3",
    "absorbed-q8": f"{ABSORBED} q_heads=128",
    "absorbed-q8-tp8": f"{ABSORBED} q_heads=16",
    "ds_mla": f"{DEEPSEEK} q_heads=128 format=ds_mla",
    "ds_mla-tp8": f"{DEEPSEEK} q_heads=16 format=ds_mla",
    "indexer": f"{INDEXER} norm=layer",
    "indexer-mistral": f"{INDEXER} norm=layer factor=1",
    "indexer-v4": f"{INDEXER} rotary_offset=64 interleaved=1",
    "ds_v4": f"{V4} format=ds_v4",
    "ds_v41": f"{V4} format=ds_v41",
    "nvfp4": "call=cache format=nvfp4",
    "nvfp4-norm": f"{FUSED} format=nvfp4",
}
FAMILIES = {f"{name}-32": decode(keys, 480, 2) for name, keys in FAMILY_KEYS.items()} | {
    f"{name}-4096": prefill(f"tokens=4096 {keys}", 100 if name.startswith("nvfp4") else 72)
    for name, keys in FAMILY_KEYS.items()
    if not name.startswith("indexer")
}
# An indexer does not reach 72 at prefill, so it is only counted.
FAMILIES |= {
    f"{name}-4096": Case(f"tokens=4096 {keys}")
    for name, keys in FAMILY_KEYS.items()
    if name.startswith("indexer")
}

CASES = DECODE | PTX | OTHERS | FAMILIES
GROUPS = {"decode": DECODE, "ptx": PTX, "families": FAMILIES}

# These need the driver that has the peers' kernels. FlashInfer's own angles are f32, and so need small
# positions to agree with ours. vLLM rounds twice, which is many ulps where a pair's two products cancel.
PEERS = {
    f"{name}-{tokens}": Case(f"tokens={tokens} ulps=1 {keys}", exact=name != "vllm-fused")
    for name, keys in (
        ("flashinfer-table", "peer=flashinfer ids=i32 table=f32 positions=8192"),
        ("flashinfer-theta", "peer=flashinfer ids=i32 positions=4"),
        ("sglang-table", "peer=sglang table=f32 positions=8192"),
        ("sglang-store", "peer=sglang table=f32 positions=8192 call=cache"),
        ("vllm-fused", f"peer=vllm {TABLE} call=cache norm=1"),
    )
    for tokens in (32, 8192)
}
