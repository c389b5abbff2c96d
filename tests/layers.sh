#!/usr/bin/env bash
# Fails if a folder includes one that docs/architecture.md lists above it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Lowest first. Files directly in vm/ stand above its folders.
layers=(state traces cache learners loader vm/code vm/engine vm/linux vm/speculate vm tools)

awk -v order="${layers[*]}" '
    function rank(path,  i) {
        for (i = 1; i <= count; i++) if (index(path, layer[i] "/") == 1) return i
    }
    BEGIN { count = split(order, layer, " ") }
    /^#include "/ && rank(substr($2, 2)) > rank(FILENAME) { print FILENAME " must not include " $2; wrong = 1 }
    END { exit wrong }
' $(find "${layers[@]}" -name '*.[ch]' | sort -u)
