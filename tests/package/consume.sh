#!/usr/bin/env bash
# Builds and runs the consumers outside the tree, where nvcc cannot be run.
#   consume.sh installed BUILD_DIR [CMAKE_OPTION...]    consume.sh subdirectory SOURCE_DIR [CMAKE_OPTION...]
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/consumer" "$work"
if [[ $1 == installed ]]; then
  cmake --install "$2" --prefix "$work/first"
  mv "$work/first" "$work/moved prefix"
  compgen -G "$work/moved prefix/lib*/libropekit.so.0.*"
  options=(-DCMAKE_PREFIX_PATH="$work/moved prefix")
else
  options=(-DROPEKIT_SOURCE="$2" -DROPEKIT_CUDA=OFF)
fi
CUDACXX=false cmake -S "$work/consumer" -B "$work/build" "${options[@]}" "${@:3}"
cmake --build "$work/build" --parallel "$(nproc)"
for program in in_c in_cpp; do diff <("$work/build/$program") - <<<"0.5403 0.8415"; done
