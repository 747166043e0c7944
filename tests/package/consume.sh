#!/usr/bin/env bash
# Builds and runs a user's programs outside the tree.
#   consume.sh shared|static|pkg-config BUILD_DIR [CMAKE_OPTION...]    installs that build, and moves the result
#   consume.sh embedded SOURCE_DIR [CMAKE_OPTION...]                   uses add_subdirectory, then FetchContent
# CONSUMER_BUILD may name a folder to build in, which is emptied first.
set -euo pipefail
mode=$1 ropekit=$2 options=("${@:3}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/consumer" "$work"
cd "$work"
prefix="$work/moved prefix"
build=${CONSUMER_BUILD:-build}
rm -rf "$build"

run_programs() {
  for program in "$build"/programs/*; do
    diff <("$program") - <<<"0.5403 0.8415"
    needed=$(readelf --dynamic "$program")
    if [[ $program == *static ]]; then [[ $needed != *libropekit.so* ]]; else [[ $needed == *libropekit.so.0.3]* ]]; fi
  done
  rm -r "$build/programs"
}

build_and_run() {
  cmake --fresh -S consumer -B "$build" "${options[@]}" "$@"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  commands=$(grep '"command".*/consumer/in_c' "$build/compile_commands.json")
  if grep -E 'ffp-contract|Wshadow|Werror=switch|fvisibility' <<<"$commands"; then
    echo "ropekit's compiler options reached a user's program." >&2
    exit 1
  fi
  run_programs
}

options+=(-DCMAKE_EXPORT_COMPILE_COMMANDS=ON)
if [[ $mode != embedded ]]; then
  cmake --install "$ropekit" --prefix first >/dev/null
  mv first "$prefix"
fi

case $mode in
  shared) # Its users need no CUDA toolkit.
    CUDACXX=false build_and_run -DHOW=find_package -DCMAKE_PREFIX_PATH="$prefix" -DLIBRARIES=ropekit \
      -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
    ;;
  static) # A project in C alone must get the C++ runtime too.
    for languages in "C;CXX" C; do
      build_and_run -DHOW=find_package -DCMAKE_PREFIX_PATH="$prefix" -DLIBRARIES=static -DCOMPONENTS=static \
        -DLANGUAGES="$languages"
    done
    ;;
  pkg-config)
    PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name ropekit.pc)")
    export PKG_CONFIG_PATH LD_LIBRARY_PATH=$PKG_CONFIG_PATH/..
    mkdir -p "$build/programs"
    for package in ropekit ropekit-static; do
      # xargs reads the escaped space in the prefix as a shell would.
      pkg-config --cflags --libs "$package >= 0.2" | xargs "${CC:-cc}" consumer/in_c.c -o "$build/programs/$package"
    done
    run_programs
    ;;
  embedded) # Both ways put ropekit in the same folder, so it is compiled once.
    options+=(-DROPEKIT_SOURCE="$ropekit" -DROPEKIT_CUDA=OFF -DLIBRARIES="ropekit;static")
    build_and_run -DHOW=add_subdirectory
    build_and_run -DHOW=FetchContent -DROPEKIT_INSTALL=OFF
    cmake --install "$build" --prefix "$prefix"
    [[ ! -e $prefix ]] # ROPEKIT_INSTALL=OFF must leave the parent's installation alone.
    ;;
  *) exit 2 ;;
esac
