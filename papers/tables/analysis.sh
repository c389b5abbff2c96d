# Tables for bench.sh.
# shellcheck shell=bash
tables+=(analyze forest relax)

native_analysis() { "$ascvm" analyze --engine native "$@" 2>/dev/null; }
unicorn_analysis() { "$ascvm" analyze "$@" 2>/dev/null; }

table_analyze() {
    local cells
    heading "Cost of analyze" Program "Native engine, --plain s" "analyze / --plain" \
        "Default engine, --plain s" "analyze / --plain"
    for run in collatz:1000000:200000 gemm:700:150 jacobi-2d:600:100 floyd-warshall:700:150 k-means:10000:500 \
        doitgen:40:40; do
        IFS=: read -r name native_size unicorn_size <<<"$run"
        measure "native_plain native_analysis" "$programs/$name" "$native_size"
        cells=("$(time_of native_plain)" "$(ratio native_analysis native_plain)")
        measure "unicorn_plain unicorn_analysis" "$programs/$name" "$unicorn_size"
        row "$name $native_size / $unicorn_size" "${cells[@]}" "$(time_of unicorn_plain)" \
            "$(ratio unicorn_analysis unicorn_plain)"
    done
    gcc -O2 -g -o known "$root/tests/loops/known.c"
    for name in $(grep -oP '/\* \K[a-z_]+(?=: )' "$root/tests/loops/known.c"); do
        measure "native_plain native_analysis" ./known "$name"
        echo "$(time_of native_plain) $(ratio native_analysis native_plain)"
    done >ratios
    # shellcheck disable=SC2046
    row "worst of the $(wc -l <ratios) known loops" $(sort -k2 -n ratios | tail -1) "" ""
}

# middle FILE: the median of its lines.
middle() { sort -n "$1" | sed -n "$((($(wc -l <"$1") + 1) / 2))p"; }

table_forest() {
    printf '\n### The forest\n\n'
    "$build/train-forest" <"$root/papers/forest/labels.tsv"
}

# A relaxed run's output may differ from the others', but never from its own last.
relaxed_row() {
    local name=$1 program=("$programs/$1" "$2") model address
    "$ascvm" infer --engine native --json inferred.json "${program[@]}" </dev/null >/dev/null
    read -r model address < <(jq -r '.best | "\(.model) \(.address // "")"' inferred.json)
    measure "hardware native" "${program[@]}"
    : >relaxed.times
    for ((round = 0; round < rounds; round++)); do
        echo "$(seconds "relaxed$round.out" native --relax "$model" ${address:+--at "$address"} "${program[@]}")" \
            >>relaxed.times
        cmp relaxed0.out "relaxed$round.out" >&2
    done
    median[relaxed]=$(middle relaxed.times)
    row "$name $2" "$model" "$(jq '.best.difference' inferred.json | xargs printf %.0e)" "$(time_of hardware)" \
        "$(ratio hardware native)" "$(ratio hardware relaxed)"
}

table_relax() {
    heading "Relaxed runs, native engine" Program "Model that infer finds" "Relative difference" "Native s" \
        "Exact speedup" "Relaxed speedup"
    for run in ${RELAXED:-gauss-seidel:1800 gauss-seidel-grid:1000 k-means:80000 k-means-sums:150000 floyd-warshall:1300}; do
        relaxed_row "${run%:*}" "${run#*:}"
    done
}
