#!/usr/bin/env bash
# ascvm analyze, --relax and ascvm infer.
source "$(dirname "$0")/common.sh"

known=$root/tests/loops/known.c

# The class and the flow dependences of the loop at $line, as known.c writes them.
summary='.loops[] | select(.line == $line) | [.class] + ([.dependences[] | select(.kind == "flow") |
    "\(.variable)(\(.distance_vector | map(if type == "number" then "\(.)" else "\(.least).." end) | join(",")))"]
    | unique) | join(" ")'

# known_loop LEVEL ENGINE LINE NAME EXPECTED
known_loop() {
    local found
    "$ascvm" analyze --engine "$2" --json "$4$1.json" "./known$1" "$4" >/dev/null 2>err || fail "$(cat err)"
    found=$(jq -r --argjson line "$3" "$summary" "$4$1.json")
    [[ $found == "$5" ]] || fail "'$found', not '$5'"
}

for build_as in -O1:unicorn -O2:native; do
    level=${build_as%:*}
    gcc -g "$level" -o "known$level" "$known"
    grep -nE '/\* [a-z_]+: ' "$known" | sed -E 's|:.*/\* ([a-z_]+): (.*) \*/| \1 \2|' |
        while read -r line name expected; do
            check "analyze: $name $level" known_loop "$level" "${build_as#*:}" "$line" "$name" "$expected"
        done
done
