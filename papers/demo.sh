#!/usr/bin/env bash
# Runs one kernel with and without speculation, on each engine.
source "$(dirname "$0")/timing.sh"

# compare ENGINE SIZE
compare() {
    local native plain speculating
    echo
    echo "collatz $2, on the $1 engine"
    native=$(seconds native.out "$programs/collatz" "$2")
    plain=$(seconds plain.out "$ascvm" --engine "$1" --plain "$programs/collatz" "$2")
    speculating=$(seconds speculating.out "$ascvm" --engine "$1" "$programs/collatz" "$2")
    printf '  %-12s %5.2f s   %s\n' native "$native" "$(<native.out)" --plain "$plain" "$(<plain.out)" \
        speculating "$speculating" "$(<speculating.out)"
    cmp native.out plain.out
    cmp native.out speculating.out
    echo "  speedup: $(calculate "$plain / $speculating")x over --plain," \
        "$(calculate "$native / $speculating")x over the native run"
}

echo "Speculation needs a spare core; this machine offers $(nproc)."
compare unicorn 2000000
compare native 8000000
