# Shared by demo.sh and bench.sh.
# shellcheck shell=bash
set -euo pipefail
export LC_ALL=C
unset ASCVM_ENGINE
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(cd "$root" && realpath "${BUILD:-build}")
ascvm=$build/ascvm
programs=$build/programs
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# seconds OUTPUT COMMAND...: the whole process's wall time.
seconds() {
    local output=$1 start=$EPOCHREALTIME
    shift
    "$@" >"$output" </dev/null
    calculate "$EPOCHREALTIME - $start" 4
}

# calculate EXPRESSION [DECIMALS]
calculate() {
    awk "BEGIN { printf \"%.${2:-2}f\", $1 }"
}
