# The tables of docs/cache.md. Sourced by bench.sh.
# shellcheck shell=bash
# shellcheck disable=SC2154
source "$root/tests/servers.sh"
tables+=(warm_unicorn warm_native ordinary longer_range cluster)

# KERNELS="gemm cov" measures only those.
is_chosen() { [[ " ${KERNELS:-$1} " == *" $1 "* ]]; }

unicorn_cold() { rm -f run.cache* && unicorn --cache run.cache "$@"; }
unicorn_warm() { unicorn --cache run.cache "$@"; }
native_cold() { rm -f run.cache* && native --cache run.cache "$@"; }
native_warm() { native --cache run.cache "$@"; }

# warm_rows BASELINE ENGINE RUN...
warm_rows() {
    local baseline=$1 engine=$2 run
    for run in "${@:3}"; do
        is_chosen "${run%:*}" || continue
        measure "$baseline ${engine}_cold ${engine}_warm" "$programs/${run%:*}" "${run#*:}"
        row "${run/:/ }" "$(time_of "$baseline")" "$(time_of "${engine}_cold")" \
            "$(calculate "${median[${engine}_warm]}" 3)" "$(ratio "$baseline" "${engine}_warm")" \
            "$(calculate "$(stat -c %s run.cache) / 2^20" 1)"
    done
}

table_warm_unicorn() {
    heading "Second run, default engine" Program "--plain s" "First run s" "Second run s" Speedup "File MiB"
    warm_rows unicorn_plain unicorn "${kernels[@]/:*:/:}"
}

table_warm_native() {
    heading "Second run, native engine" Program "Native s" "First run s" "Second run s" Speedup "File MiB"
    warm_rows hardware native "${kernels[@]%:*}"
}

table_ordinary() {
    local engine command
    heading "Ordinary programs" Program Engine "No cache s" "First run s" "Second run s"
    cat "$root"/{cache,learners,vm/*}/*.c >sources.txt
    truncate -s 400K sources.txt
    for command in "xz -c" "bzip2 -c" sort sha256sum; do
        for engine in unicorn native; do
            # shellcheck disable=SC2086
            measure "$engine ${engine}_cold ${engine}_warm" $command sources.txt
            row "$command" $engine "$(time_of $engine)" "$(time_of ${engine}_cold)" "$(time_of ${engine}_warm)"
        done
    done
}

from_shorter() {
    cp shorter.cache run.cache && "$engine" --cache run.cache --stats stats.json "$@"
}

table_longer_range() {
    local engine size
    heading "collatz, with a range 10% longer" Engine "New instructions" "Instructions not recalled" \
        "--plain s" "With the cache s"
    for run in unicorn:4000000 native:11000000; do
        engine=${run%:*} size=${run#*:}
        rm -f shorter.cache run.cache*
        "$engine" --cache shorter.cache --stats shorter.json "$programs/collatz" "$size" >/dev/null
        measure "${engine}_plain from_shorter" "$programs/collatz" $((size * 11 / 10))
        # shellcheck disable=SC2046
        row "$engine" $(jq -r --slurpfile shorter shorter.json '.run.instructions as $all |
            $shorter[0].run.instructions, .cache.instructions_recalled |
            "\((1 - . / $all) * 1000 | round / 10)%"' stats.json) \
            "$(time_of "${engine}_plain")" "$(time_of from_shorter)"
    done
}

server_figure() { ask_server info "$1" | tr -d '\r' | awk -F: -v name="$2" '$1 ~ name { sum += $2 } END { print sum }'; }
server_figures() {
    echo "$(server_figure cpu '^used_cpu_(sys|user)$') $(server_figure stats '^total_net_(in|out)put_bytes$')"
}

# A new server and worker each time, so that neither holds a page or an entry.
clustered_run() {
    start_server && start_worker && eventually has_workers 1
    server_figures >before
    seconds clustered.out unicorn --workers 0 --cache "$url" --stats stats.json "$@" >>clustered.times
    echo >>clustered.times
    server_figures >after
    stop_started
}

table_cluster() {
    local traffic=()
    heading "One worker through Redis" Program "--plain s" "With the worker s" Speedup
    for run in collatz:10000000 gemm:480; do
        is_chosen "${run%:*}" || continue
        rm -f clustered.times plain.times
        for ((round = 0; round < rounds; round++)); do
            echo "$(seconds plain.out unicorn_plain "$programs/${run%:*}" "${run#*:}")" >>plain.times
            clustered_run "$programs/${run%:*}" "${run#*:}"
            cmp plain.out clustered.out
        done
        for way in plain clustered; do median[$way]=$(sort -n $way.times | sed -n "$(((rounds + 1) / 2))p"); done
        row "${run/:/ }" "$(time_of plain)" "$(time_of clustered)" "$(ratio plain clustered)"
        read -r cpu bytes < <(paste before after | awk '{ print $3 - $1, $4 - $2 }')
        traffic+=("${run/:/ }|$(jq -r --argjson cpu "$cpu" --argjson bytes "$bytes" '
            .host.wall_seconds as $seconds | .cache.cluster | .jobs as $jobs |
            [$jobs, ($seconds * 1000, .job_bytes, .page_bytes, .result_bytes, $bytes | . / $jobs | round),
             (.round_trips, ([.workers[].round_trips] | add) | . / $jobs * 10 | round / 10),
             ($cpu * 1e6 / $jobs | round)] | join("|")' stats.json)")
    done
    heading "For each segment" Program Segments ms "Job bytes" "Page bytes" "Result bytes" \
        "All bytes at the server" "Run's round trips" "Worker's round trips" "Server CPU µs"
    for line in "${traffic[@]}"; do
        IFS='|' read -ra cells <<<"$line"
        row "${cells[@]}"
    done
}
