"""Exact rotary position embedding on CUDA and the CPU.

This namespace needs only NumPy. `ropekit.torch`, `ropekit.vllm`, `ropekit.transformers`, `ropekit.diffusers`
and `ropekit.plot` are imported by name, and need the library that they serve.
"""

from ropekit import _core
from ropekit._arguments import Array, LayerNorm, PagedCache, RmsNorm, RunOptions, backends, warm_up
from ropekit._decay import AttentionMass, Buckets, smallest_theta
from ropekit._model import Pairing, layer_types, mrope_pair_axis
from ropekit._rope import Rope

__version__: str = _core.version

__all__ = [
    "Array",
    "AttentionMass",
    "Buckets",
    "LayerNorm",
    "PagedCache",
    "Pairing",
    "RmsNorm",
    "Rope",
    "RunOptions",
    "backends",
    "layer_types",
    "mrope_pair_axis",
    "smallest_theta",
    "warm_up",
]
