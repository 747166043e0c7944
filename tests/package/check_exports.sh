#!/usr/bin/env bash
# Checks that the shared library exports every function of the C API, and nothing else.
#   check_exports.sh LIBRARY
set -euo pipefail
headers=$(dirname "$0")/../../include/ropekit/c
declared=$(sed -n 's/^ROPEKIT_API [^(]*\b\(ropekit_[a-z0-9_]*\)(.*/\1/p' "$headers"/*.h | sort)
exported=$(nm --dynamic --defined-only --format=just-symbols "$1" | sort)
diff <(echo "$declared") <(echo "$exported")
