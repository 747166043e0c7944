"""The real CUDA runtime, given a driver that is too old for it."""

import os
import subprocess
import sys

import pytest

# All that the runtime needs of a driver to turn it down.
OLD_DRIVER = "int cuDriverGetVersion(int* version) { *version = 11080; return 0; }"
ASK_FOR_CUDA = "import ropekit; assert 'cuda' not in ropekit.backends(); ropekit.warm_up()"


def test_asking_for_cuda_with_an_old_driver_gives_that_reason(tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=OLD_DRIVER, text=True, check=True)
    folders = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    environment = os.environ | {"LD_LIBRARY_PATH": folders}
    done = subprocess.run(
        [sys.executable, "-c", ASK_FOR_CUDA], env=environment, capture_output=True, text=True
    )
    if "built without CUDA" in done.stderr:
        pytest.skip("this build has no CUDA")
    assert "no GPU can be used: the NVIDIA driver is too old: it supports CUDA 11.8, but" in done.stderr
