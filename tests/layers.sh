#!/usr/bin/env bash
# Fails if a folder includes one that docs/architecture.md lists above it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Lowest first. A file belongs to the longest of these that its path starts with.
layers=(state traces cache cache/store cache/remote learners loader vm/code vm/engine
    vm/linux vm/pc vm/speculate vm/analysis/nests vm/tracing vm vm/debug vm/analysis vm/relax vm/analysis/infer tools)

awk -v order="${layers[*]}" '
    function rank(path,  i, best) {
        for (i = 1; i <= count; i++)
            if (index(path, layer[i] "/") == 1 && length(layer[i]) > length(layer[best])) best = i
        return best
    }
    BEGIN { count = split(order, layer, " ") }
    /^#include "/ && rank(substr($2, 2)) > rank(FILENAME) { print FILENAME " must not include " $2; wrong = 1 }
    END { exit wrong }
' $(find "${layers[@]}" -name '*.[ch]' | sort -u)
