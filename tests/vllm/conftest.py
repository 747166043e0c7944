"""These tests need vLLM itself. scripts/test-vllm runs them, in the makers' wheel and in a CPU build."""

import logging
import os
import sys
from pathlib import Path

import pytest
import torch

os.environ.update(
    ROPEKIT_VLLM="exact",
    VLLM_TARGET_DEVICE="cpu",
    VLLM_NO_USAGE_STATS="1",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",  # The profiler then sees the model.
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    TORCHINDUCTOR_VEC_ISA_OK="1",  # Each new compile cache would otherwise test the compiler again.
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)
sys.path.insert(0, str(Path(__file__).parent))  # vLLM imports the stand-in back end by name.


@pytest.fixture(autouse=True)
def inspect_models_here(monkeypatch):
    """vLLM would start another Python for each new architecture, to keep CUDA out of this process."""
    monkeypatch.setattr("vllm.model_executor.models.registry._run_in_subprocess", lambda inspect: inspect())


@pytest.fixture(scope="session", autouse=True)
def without_triton_cpu():
    """The makers' wheel asks for Triton's CPU build on x86 alone, and only its model runner needs that."""
    from vllm.platforms import CpuArchEnum, current_platform

    current_platform.import_kernels()
    with pytest.MonkeyPatch.context() as patch:
        if not hasattr(torch.ops._C, "cpu_attention_with_kv_cache"):
            patch.setattr(type(current_platform), "get_cpu_architecture", lambda *_: CpuArchEnum.OTHER)
        yield


@pytest.fixture
def cuda_layout(monkeypatch):
    from vllm.v1.attention.backends.registry import _ATTN_OVERRIDES, AttentionBackendEnum
    from vllm.v1.attention.selector import _cached_get_attn_backend

    monkeypatch.setitem(_ATTN_OVERRIDES, AttentionBackendEnum.CPU_ATTN, "stand_in.StandInBackend")
    _cached_get_attn_backend.cache_clear()
    yield
    _cached_get_attn_backend.cache_clear()


@pytest.fixture
def log(monkeypatch):
    """Gives the plug-in's lines. vLLM removes the handlers of its loggers when it first starts an engine."""
    lines = []
    monkeypatch.setattr(
        logging.getLogger("vllm.ropekit"),
        "filters",
        [lambda record: lines.append(record.getMessage()) or True],
    )
    return lines


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives a function from the name of a family to the folder of its tiny model."""
    import families

    folders = {}
    return lambda name: (
        folders.get(name) or folders.setdefault(name, families.save(name, tmp_path_factory.mktemp(name)))
    )
