#!/usr/bin/env bash
# Fails if a folder includes one that docs/architecture.md lists above it, if modules of the scheduler
# include each other in a circle, or if a folder has grown too large.
set -euo pipefail
cd "$(dirname "$0")/.."

# Lowest first. A file belongs to the longest of these that its path starts with.
layers=(state traces cache cache/store cache/remote learners loader vm/code vm/speculate/policy vm/engine
    vm/linux vm/pc vm/speculate vm/speculate/{workers,predict,recognize,commit,in_place,recall,schedule}
    vm/analysis/nests vm/tracing vm vm/debug vm/analysis vm/relax vm/analysis/infer tools)
mapfile -t sources < <(find "${layers[@]}" -name '*.[ch]' | sort -u)

awk -v order="${layers[*]}" '
    function rank(path,  i, best) {
        for (i = 1; i <= count; i++)
            if (index(path, layer[i] "/") == 1 && length(layer[i]) > length(layer[best])) best = i
        return best
    }
    BEGIN { count = split(order, layer, " ") }
    /^#include "/ && (rank(substr($2, 2)) > rank(FILENAME) ||
                      (FILENAME ~ /\/policy\// && $2 !~ /\/policy\/|state\/failure/)) {
        print FILENAME " must not include " $2
        wrong = 1
    }
    END { exit wrong }
' "${sources[@]}"

# A module is a header with its C file. tsort names the members of a circle.
grep -roP '^#include "\Kvm/speculate/[^"]+' vm/speculate | sed -E 's/\.[ch]:/ /; s/(_internal)?\.h$//; s/_internal / /' | tsort >/dev/null

printf '%s\n' "${sources[@]}" | grep '\.c$' | xargs dirname | grep -vx vm/linux | sort | uniq -c |
    awk '$1 > 16 { print $2 " has " $1 " C files; split it"; wrong = 1 } END { exit wrong }'
