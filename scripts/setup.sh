# Sourced by the other scripts. Each function installs only what is missing, and says so first.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD

# System packages, by their Debian names. Without apt, CMake fetches the libraries itself.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here, so nothing is installed. This step uses: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! sudo -n true 2>/dev/null; then
      echo "Packages are missing, and this user cannot install them. Run this, then try again:" >&2
      echo "  sudo apt-get update && sudo apt-get install -y --no-install-recommends ${missing[*]}" >&2
      exit 1
    fi
  fi
  echo "Installing with apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Python packages, into .venv, whose programs then come first on PATH.
need_python() {
  if [[ ! -x .venv/bin/pip ]]; then
    need_packages python3-venv python3-dev
    python3 -m venv .venv
  fi
  [[ $PATH == "$root/.venv/bin:"* ]] || PATH=$root/.venv/bin:$PATH
  grep -qxF -- "$*" .venv/installed 2>/dev/null && return
  echo "Installing into .venv with pip: $*"
  pip install --quiet --disable-pip-version-check "$@"
  echo "$*" >>.venv/installed
}

need_build_tools() {
  need_packages g++ cmake ninja-build ccache libhwy-dev nlohmann-json3-dev "$@"
  local version
  version=$(cmake --version 2>/dev/null | sed -n 's/^cmake version //p') || true
  printf '3.25\n%s\n' "$version" | sort --check=quiet --version-sort || need_python "cmake>=3.25" ninja
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
    export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root} CCACHE_NOHASHDIR=1 # Checkouts then share their objects.
    export CXX=${CXX:-c++} # A Python build would otherwise call it by another name, and miss the cache.
  fi
}

has_gpu() { [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]; }

has_nvcc() {
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  command -v nvcc >/dev/null
}

# NVIDIA's wheels are a toolkit, once they have the two names that nvcc and CMake look for.
need_cuda() {
  has_nvcc && return
  need_python "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.0.*" --target .venv/cuda
  local toolkit=$root/.venv/cuda/nvidia/cu13
  ln -sfn lib "$toolkit/lib64"
  ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
  PATH=$PATH:$toolkit/bin
}

need_test_tools() {
  need_build_tools libgtest-dev libbenchmark-dev libboost-context-dev pkg-config
  need_cuda
  need_python "numpy>=2.1" # For bench/meter.
  need_python nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm --target .venv/disassembler
  PATH=$PATH:$root/.venv/disassembler/nvidia/cu13/bin
}

need_wheel_tools() {
  need_build_tools
  need_python scikit-build-core nanobind
  need_python uv # pip takes minutes to unpack torch.
}

need_lint_tools() {
  need_test_tools
  need_wheel_tools
  need_packages clang-format clang-tidy
}

# install_torch [UV_OPTION...]: torch, the Python linters, and the oldest transformers and diffusers that ropekit allows.
install_torch() {
  uv pip install --quiet --python .venv "$@" -r pyproject.toml --extra transformers --extra lint \
    "torch==2.16.*" "transformers==5.17.*" "diffusers==0.40.*" accelerate peft onnxscript onnxruntime
}

# download_wheels FOLDER REQUIREMENT...: for the Python of a GPU machine, which is 3.12 unless GPU_PYTHON says otherwise.
download_wheels() {
  pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: --python-version "${GPU_PYTHON:-3.12}" \
    --platform manylinux_2_28_x86_64 --platform manylinux_2_34_x86_64 --dest "$@"
}

# FlashInfer's 0.7.8 wheel is 102 MiB, and this one is 9.
flashinfer_wheels=(flashinfer-python==0.6.8 apache-tvm-ffi==0.1.16)

# The sources of the kernels that bench/peers launches, into build/peers. Passing `with_peers` to CMake adds its targets.
need_peers() {
  local sources=$root/build/peers sglang=1.0.1 vllm=0.36.0 wheel
  local wanted="${flashinfer_wheels[*]} sglang==$sglang vllm==$vllm"
  with_peers=-DROPEKIT_PEER_SOURCES=$sources
  grep -qxF "$wanted" "$sources/versions" 2>/dev/null && return
  need_packages unzip
  need_python uv
  echo "Downloading into build/peers with pip: $wanted"
  rm -rf "$sources"
  # vLLM's kernel includes torch's headers. Only its source archive has the kernel, and pip runs that archive's
  # setup.py to read its version, which takes torch and these tools.
  uv pip install --quiet --python .venv "torch==2.16.*"
  uv pip install --quiet --python .venv --target "$sources/downloads/tools" "setuptools<81" setuptools-rust setuptools-scm wheel
  PYTHONPATH=$sources/downloads/tools VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$vllm pip download --quiet \
    --disable-pip-version-check --no-deps --no-binary vllm --no-build-isolation --dest "$sources/downloads" "vllm==$vllm"
  tar -C "$sources" --strip-components=1 -xzf "$sources/downloads/vllm-$vllm.tar.gz" "vllm-$vllm/csrc"
  ln -s "$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/include" "$sources/torch"
  # The kernel without the host code that follows it, which would need libtorch and compile 270 instances.
  { sed -e '/^#include "torch_utils.h"/d' -e '/^void launch_qknorm_rope_cache/,$d' \
      "$sources/csrc/fused_qknorm_rope_cache_kernel.cu" | head -n -2 && echo '}}'; } >"$sources/csrc/qknorm_rope_cache_kernel.cuh"

  download_wheels "$sources/downloads" "${flashinfer_wheels[@]}" "sglang==$sglang"
  for wheel in flashinfer_python:flashinfer/data/include apache_tvm_ffi:tvm_ffi/include sglang:sglang/kernels/jit; do
    unzip -q "$sources/downloads/${wheel%:*}"-*.whl "${wheel#*:}/*" -d "$sources"
  done
  rm -r "$sources/downloads"
  echo "$wanted" >"$sources/versions"
}

# Configures a preset, and shows CMake's output only if that fails.
configure() {
  local output
  output=$(cmake --preset "$@" 2>&1) || { echo "$output" >&2; exit 1; }
}

# Configures build/dev as scripts/test does: for this machine's GPU, or for sm_90 if it has none.
configure_tests() {
  local architectures=90
  has_gpu && architectures=native
  cuda_options=(-DROPEKIT_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="$architectures")
  configure dev "${cuda_options[@]}" "$@"
}

# configure_for_gpu ARCHITECTURE [CMAKE_OPTION...]: sets `build` to a build for that architecture. For sm_90 it is the
# one that scripts/test makes where there is no GPU, with the options that it was given, so nothing is compiled twice.
configure_for_gpu() {
  build=build/dev
  [[ $1 == 90 ]] || build=build/sm_$1
  configure dev -B "$build" -DROPEKIT_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="$1" "${@:2}"
}

# Runs a command without address randomisation, which can collide with the sanitizers' shadow memory. Some containers
# forbid that setting.
at_fixed_addresses() {
  if setarch --addr-no-randomize true 2>/dev/null; then setarch --addr-no-randomize "$@"; else "$@"; fi
}

# run_ctest PRESET [CTEST_OPTION...]
run_ctest() { at_fixed_addresses ctest --parallel "$(nproc)" --preset "$@"; }

# start_job NAME COMMAND...: runs the command beside the script, and holds its output back for `finish_job NAME`.
# A job has a process group of its own, so that all of it stops when the script ends early.
declare -A running_jobs=()
start_job() {
  mkdir -p build/jobs
  set -m
  "${@:2}" </dev/null >"build/jobs/$1.log" 2>&1 &
  set +m
  running_jobs[$1]=$!
  trap 'for job in "${running_jobs[@]}"; do kill -- "-$job" 2>/dev/null || true; done' EXIT
}

finish_job() {
  local status=0
  wait "${running_jobs[$1]}" || status=$?
  unset "running_jobs[$1]"
  cat "build/jobs/$1.log"
  return "$status"
}
