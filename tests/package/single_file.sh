#!/usr/bin/env bash
# Generates the single-file ropekit, and builds two programs on it with nvcc alone and none of our include paths.
#   single_file.sh [ARCHITECTURE]    the default is sm_90
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

"$root/scripts/single_file/generate.py" ropekit
if grep -E '#include.*(hwy|json)' ropekit/*; then exit 1; fi
# The flags are those that the file itself asks for.
read -ra flags < <(sed -n 's|^// .*flags: nvcc \(.*\) -arch.*|\1|p' ropekit/ropekit.cu)
flags+=(-arch="${1:-sm_90}" -I. --Werror=all-warnings)
nvcc "${flags[@]}" -c ropekit/ropekit.cu

nvcc "${flags[@]}" -o client "$root/tests/package/single_file_client.cpp" ropekit.o
./client
nvcc "${flags[@]}" -o decode_loop "$root/examples/decode_loop.cu" ropekit.o
./decode_loop || (($? == 77)) # That status means that there is no GPU.
