#!/usr/bin/env bash
# Usage: caches.sh [TEST...]
# --cache with a file and with a server, `ascvm cache`, and `ascvm worker`.
PATH=$PATH:/usr/sbin
source "$(dirname "$0")/common.sh"
source "$root/tests/servers.sh"

for name in collatz gemm; do gcc -O2 -o $name "$root/papers/kernels/$name.c"; done
gcc -O2 -o halves "$root/tests/guest/two_halves.c"

# How much a run stores depends on the load, unless it is in lockstep.
mostly_recalled='.cache.instructions_recalled > .run.instructions * 0.8 and .cache.entries_lost == 0'

info_of() { "$ascvm" cache info "$1" 2>/dev/null | awk -v field="$2" '$1 == field { print $2 }'; }
has_entries() { (($(info_of "$1" entries) + 0 >= $2)); }
is_quiet() { [[ ! -s $1.err ]] || fail "$1: $(cat "$1.err")"; }
warned_once() { [[ $(wc -l <"$1.err") == 1 ]] && grep -q "^ascvm: warning: .*$2" "$1.err" || fail "$1: $(cat "$1.err")"; }

# twice TARGET ENGINE OPTIONS... -- PROGRAM...: leaves the runs plain, cold and warm.
twice() {
    local target=$1 engine=$2 options=()
    shift 2
    while [[ $1 != -- ]]; do options+=("$1") && shift; done
    run_as plain --engine "$engine" --plain "$@"
    for name in cold warm; do
        run_as $name --engine "$engine" --cache "$target" "${options[@]}" "$@"
        same_run plain $name
    done
}

test_second_run() {
    for run in unicorn:100 native:300; do
        for workers in 0 1; do
            twice "racing$workers" "${run%:*}" --workers $workers -- ./gemm "${run#*:}"
            expect warm '.cache.entries_recalled > 0'
            twice "second$workers" "${run%:*}" --workers $workers --lockstep -- ./gemm "${run#*:}"
            expect cold '.cache.entries_listed == 0'
            expect warm "$mostly_recalled"
            is_quiet warm
        done
    done
    [[ $(stat -c %a second0) == 600 ]] || fail "the file is not private"
    run_as checked --engine native --cache second0 --verify ./gemm 300
    same_run plain checked
    expect checked '.cache.entries_recalled > 0'
    run_as other --engine native --cpu x86-64-v3 --cache second0 ./gemm 100
    [[ $(jq .run.exit_status other.json) == 125 ]] || expect other '.cache.entries_listed == 0'
}

test_other_arguments() {
    for engine in unicorn native; do
        run_as first --engine $engine --workers 1 --lockstep --cache arguments ./collatz 200000
        for arguments in 220000 "200000 2"; do
            # shellcheck disable=SC2086
            run_as plain --engine $engine --plain ./collatz $arguments
            # shellcheck disable=SC2086
            run_as "next${arguments// /}" --engine $engine --workers 1 --lockstep --cache arguments ./collatz $arguments
            same_run plain "next${arguments// /}"
        done
        expect next220000 '.cache.instructions_recalled > .run.instructions / 2'
    done
    # The registers agree here, and only the pages tell the runs apart.
    run_as first --engine native --cache arguments ./gemm 200 1
    twice arguments native -- ./gemm 200 2
}

# All laps start with the same registers and stack, so only their order tells their entries apart.
test_state_in_memory() {
    gcc -O2 -o laps -xc - <<<'#include <unistd.h>
        volatile unsigned long lap, step, value;
        int main(void) {
            for (lap = 0; lap < 60; lap++, getppid())
                for (step = 0; step < 100000; step++) value = value * value + lap + 1;
        }'
    for engine in unicorn native; do
        twice laps.cache $engine --workers 0 --lockstep -- ./laps
        expect warm '.cache.instructions_recalled > .run.instructions * 0.95'
    done
}

# The first segment in gemm's main loop reads a whole matrix by value, and the rest that follows it
# would be a tenth of the run.
test_freeze_starts_no_rest() {
    twice frozen.cache native --workers 0 --lockstep -- ./gemm 300
    expect warm '.cache.instructions_recalled > .run.instructions * 0.9'
}

# Each few instructions touch another line, so tracking would cost many times the run itself.
test_tracking_that_does_not_pay() {
    gcc -O2 -o scatter -xc - <<<'unsigned table[1 << 16], x = 1;
        int main(void) {
            for (int i = 0; i < 1000000; i++) {
                for (int k = 0; k < 16; k++) x = x * 69069 + 1;
                table[x >> 16] += x;
            }
            return table[7] & 1;
        }'
    twice scatter.cache native --workers 0 --lockstep -- ./scatter
    expect cold '.cache.bytes_written < 1000000'
}

test_limits() {
    run_as first --engine native --lockstep --cache limits ./collatz 50000
    run_as plain --engine native --plain --max-instructions 12345678 ./collatz 50000
    run_as limited --engine native --cache limits --max-instructions 12345678 ./collatz 50000
    same_run plain limited
    expect limited '.cache.entries_recalled > 0'
}

test_guests() {
    for guest in rewritten_code remap_input protect_output fault_wild replays clock_in_loop; do
        gcc -O2 -o guest "$root/tests/guest/$guest.c" -lm
        twice guests native --workers 1 -- ./guest
    done
}

test_stored_loops() {
    run_as first --engine native --workers 1 --lockstep --cache loops ./collatz 50000
    run_as second --engine native --workers 1 --lockstep --cache loops ./collatz 50000 2
    expect second '.cache.loops_listed == 1 and .speculation.loops[0].hits > 0'
    [[ $(info_of loops loops) == 1 ]] || fail "info lists no loop"
}

test_runs_at_once() {
    run_as plain --engine native --plain ./gemm 200
    for name in a b c d; do run_as $name --engine native --workers 0 --lockstep --cache shared ./gemm 200 & done
    wait
    run_as e --engine native --lockstep --cache shared ./gemm 200
    for name in a b c d e; do same_run plain $name && is_quiet $name; done
    expect e "$mostly_recalled"
}

# The last process to close the file removes its log, and knows of the others by their locks.
test_guest_that_reads_the_cache() {
    mkfifo held
    input=held run_as reader --cache own sh -c 'cat own own-shm own-wal >/dev/null; : >done; read -r line' &
    exec 3>held
    eventually test -e done && sqlite3 own 'SELECT count(*) FROM entries' && "$ascvm" cache info own || exit 1
    [[ -e own-wal ]] || fail "the run lost its locks, and so its log"
    echo >&3
    wait $! && is_quiet reader && [[ ! -e own-wal && ! -e own-shm ]]
}

test_bound_and_clear() {
    run_as first --engine native --lockstep --cache bounded --cache-size 2M ./gemm 400
    expect first '.cache.bytes_written > 2097152'
    twice bounded native -- ./gemm 400
    (($(stat -c %s bounded) <= 2097152)) || fail "the file has $(stat -c %s bounded) bytes"
    [[ $(info_of bounded bound) == 2097152 ]] && has_entries bounded 1 || fail "$("$ascvm" cache info bounded)"
    run_as lower --cache bounded --cache-size 1M ./collatz 10
    (($(stat -c %s bounded) <= 1048576)) || fail "a lower bound leaves $(stat -c %s bounded) bytes"
    "$ascvm" cache clear bounded && [[ $(info_of bounded entries) == 0 ]] || fail "it was not cleared"
}

test_killed_writer() {
    local seen=0
    for _ in 1 2 3; do
        "$ascvm" --engine native --workers 0 --cache killed ./collatz 1000000000 >/dev/null &
        started+=($!)
        eventually has_entries killed $((seen + 5)) || exit 1
        seen=$(info_of killed entries)
        stop_started
        has_entries killed "$seen" || fail "committed entries are gone"
    done
    [[ $(sqlite3 killed 'PRAGMA integrity_check') == ok ]] || fail "the file is damaged"
    run_as plain --engine native --plain --max-instructions 50000000 ./collatz 1000000000
    run_as after --engine native --cache killed --max-instructions 50000000 ./collatz 1000000000
    same_run plain after
    expect after '.cache.entries_recalled > 0 and .cache.entries_lost == 0'
}

test_flipped_file() {
    twice sound native -- ./gemm 200
    for seed in 1 2 3 4 5 6; do
        cp sound flipped
        python3 -c 'import random, sys
random.seed(sys.argv[1])
data = bytearray(open("flipped", "rb").read())
for _ in range(3 ** int(sys.argv[1])):
    data[random.randrange(100, len(data))] ^= 1 << random.randrange(8)
open("flipped", "wb").write(data)' $seed
        run_as "flipped$seed" --engine native --cache flipped ./gemm 200
        same_run plain "flipped$seed"
        (($(wc -l <"flipped$seed.err") <= 1)) || fail "$(cat "flipped$seed.err")"
    done
    [[ -s flipped6.err ]] || expect flipped6 '.cache.entries_lost > 0'
}

test_refusals() {
    echo text >text
    sqlite3 foreign 'CREATE TABLE t (x)'
    mkfifo fifo
    for file in text foreign collatz; do
        cp -p $file before
        refuses 125 'not an ascvm cache' --cache $file ./collatz 10
        refuses 125 'not an ascvm cache' cache clear $file
        cmp $file before && [[ $(stat -c %a%Y $file) == $(stat -c %a%Y before) ]] || fail "$file changed"
    done
    refuses 125 'not an ascvm cache' --cache fifo ./collatz 10
    refuses 125 'cannot open' cache info missing
    [[ ! -e missing ]] || fail "info made a file"
    run_as first --cache ours ./collatz 10
    chmod 644 ours
    refuses 125 'not private' --cache ours ./collatz 10
    chmod 600 ours && sqlite3 ours 'PRAGMA user_version = 99'
    refuses 125 'has format 99' --cache ours ./collatz 10
    refuses 125 '1M or more' --cache small --cache-size 10K ./collatz 10
    refuses 125 'name one with --cache' --cache-size 10M ./collatz 10
    refuses 125 'redis://HOST:PORT' --cache redis:// ./collatz 10
    refuses 125 'needs a server' worker --cache ours
    refuses 125 usage cache empty ours
}

test_server() {
    start_server || exit 1
    ask_server set unrelated 1 >/dev/null
    twice "$url" unicorn --workers 0 --lockstep -- ./collatz 200000
    expect warm '.cache.entries_recalled > 0 and .cache.entries_lost == 0'
    has_entries "$url" "$(jq .cache.entries_written cold.json)" || fail "info lists too few"

    ask_server eval "for _, key in ipairs(redis.call('keys', 'ascvm:*:entry:*')) do
        redis.call('setbit', key, 400, 1 - redis.call('getbit', key, 400)) end" 0 >/dev/null
    run_as flipped --workers 0 --lockstep --cache "$url" ./collatz 200000
    same_run plain flipped
    expect flipped '.cache.entries_lost > 0'

    "$ascvm" cache clear "$url" && [[ $(ask_server keys '*') == unrelated ]] || fail "clear went wrong"
}

# The first run stores only the worker's entries. Those that fill the gaps must not be dead ends.
test_later_runs() {
    start_server && start_worker && eventually has_workers 1 || exit 1
    for run in 1 2 3 4; do
        run_as later --workers 0 --lockstep --cache "$url" ./collatz 100000
        ((run < 3)) || expect later '.cache.instructions_recalled > .run.instructions * 0.6'
    done
}

test_password() {
    start_server || exit 1
    local password=$ASCVM_REDIS_PASSWORD
    run_as guest --inherit-env --cache "$url" env
    ASCVM_REDIS_PASSWORD='' refuses 125 'set ASCVM_REDIS_PASSWORD' --cache "$url" ./collatz 10
    ASCVM_REDIS_PASSWORD=$password-wrong refuses 125 'refuses access' worker --cache "$url"
    cp err wrong.err
    refuses 125 'leave it out' --cache "redis://:$password@127.0.0.1:$port" ./collatz 10
    ! grep -F "$password" guest.* wrong.err err || fail "the password shows"
    stop_started
    refuses 125 'cannot be reached' --cache "$url" ./collatz 10
    refuses 125 'cannot be reached' worker --cache "$url"
}

# Sets $child.
has_child() { child=$(pgrep -P "$worker" | head -1) && grep -qs '^Seccomp:.2' "/proc/$child/status"; }

test_workers() {
    start_server && start_worker --workers 2 && eventually has_workers 1 || exit 1
    for run in "unicorn ./gemm 100" "native ./gemm 200" "native ./collatz 30000"; do
        read -r engine program size <<<"$run"
        run_as plain --engine "$engine" --plain "$program" "$size"
        run_as remote --engine "$engine" --workers 0 --lockstep --verify --cache "$url" "$program" "$size"
        same_run plain remote && is_quiet remote
        expect remote '[.cache.cluster.workers[]] | length == 1 and .[0].hits > 0'
    done
    run_as viewed --engine native --workers 0 --explain --report report.html --cache "$url" ./collatz 30000
    same_run plain viewed
    expect remote '.cache.cluster | .workers[].stitched > 0 and .workers[].pages < .pages'
    eventually has_child || fail "the job's process is not confined"
    ! readlink "/proc/$child/fd/"* | grep -v memfd: || fail "the job's process holds a file"
    kill "$worker" && wait "$worker" || fail "the worker did not end well"
}

test_idle_worker() {
    start_server && start_worker && eventually has_workers 1 || exit 1
    run_as short --workers 0 --lockstep --cache "$url" --max-instructions 1000000 ./collatz 200000
    expect short '.cache | .cluster.jobs == 0 and .entries_written > 0'
}

has_had_jobs() { ask_server info commandstats | grep -qE '^cmdstat_xdel:calls=([0-9]{2}|[3-9])'; }

# A run goes on without a worker that has stalled, so it may need more work before jobs flow.
has_had_jobs_or_gets_more() { has_had_jobs || ! printf + | tee -a fed >&3; }

# disturbed COMMAND...: runs that once jobs are under way, and before the run can end.
disturbed() {
    start_server && start_worker && eventually has_workers 1 && mkfifo held || exit 1
    input=held run_as disturbed --engine native --workers 0 --lockstep --cache "$url" ./halves 50000 &
    local run=$!
    exec 3>held
    eventually has_had_jobs_or_gets_more || exit 1
    "$@"
    echo | tee -a fed >&3
    wait $run || exit 1
    exec 3>&-
    cat fed >held &
    input=held run_as undisturbed --engine native --plain ./halves 50000
    same_run undisturbed disturbed
}

signal() { kill "-$1" "${!2}"; }
lose_server() { signal "$1" server && eventually test -s disturbed.err; }
# The run sends nothing more until it has given up on the job whose result found no room.
fill_server() { ask_server config set maxmemory 1 >/dev/null && sleep 2; }
signal_job() { eventually has_child && kill "-$1" "$child"; }
flip_pages() {
    ask_server eval "for _, key in ipairs(redis.call('keys', 'ascvm:*:page:*')) do
        redis.call('setbit', key, 300, 1 - redis.call('getbit', key, 300)) end" 0 >/dev/null
    kill -KILL "$worker" && start_worker && eventually has_workers 1
}

test_killed_worker() { disturbed signal KILL worker && is_quiet disturbed; }
test_frozen_worker() { disturbed signal STOP worker && is_quiet disturbed; }
test_frozen_job() { disturbed signal_job STOP && is_quiet disturbed; }
test_flipped_pages() { disturbed flip_pages && is_quiet disturbed; }
test_killed_server() { disturbed lose_server KILL && warned_once disturbed 'does not answer'; }
test_frozen_server() { disturbed lose_server STOP && warned_once disturbed 'does not answer'; }
test_full_server() { disturbed fill_server && warned_once disturbed 'is full'; }

has_connections() { (($(ask_server client list | wc -l) == $1 + 1)); }

# Only the connection that waits for results is never idle.
test_idle_timeout() {
    start_server && ask_server config set timeout 1 >/dev/null && mkfifo held || exit 1
    input=held run_as idle --engine native --workers 0 --lockstep --cache "$url/3" ./halves 50000 &
    exec 3>held
    eventually has_entries "$url/3" 1 && eventually has_connections 1 || exit 1
    local before
    before=$(info_of "$url/3" entries)
    echo >&3
    wait $! && is_quiet idle && has_entries "$url/3" $((before + 1))
}

test_databases() {
    start_server && start_worker --cache "$url/2" && eventually has_workers 1 || exit 1
    run_as second --workers 0 --lockstep --cache "$url/2" ./collatz 100000
    expect second '.cache | .cluster.jobs > 0 and .entries_written > 0'
    has_entries "$url/2" 1 && [[ $(ask_server dbsize) == 0 ]] || fail "the entries are in another database"
    refuses 125 'no such database' cache info "$url/99"
    refuses 125 'redis://HOST:PORT/DB' cache info "$url/two"
}

test_server_without_info() {
    start_server && ask_server acl setuser default -info >/dev/null || exit 1
    run_as first --workers 0 --lockstep --cache "$url" ./collatz 100000
    has_entries "$url" 1 && [[ $(info_of "$url" bound) == unknown ]]
}

test_returning_server() {
    start_server && start_worker && eventually has_workers 1 || exit 1
    kill -KILL "$server" && wait "$server"
    redis-server --bind 127.0.0.1 --port "$port" --save '' --requirepass "$ASCVM_REDIS_PASSWORD" >/dev/null &
    started+=($!)
    eventually has_workers 1 || fail "the worker did not come back"
}

# Where namespaces are forbidden, as in most containers, the workers share this one.
test_eight_workers() {
    if [[ -z ${IN_NAMESPACE:-} ]] && can_make_namespaces; then
        IN_NAMESPACE=1 unshare --map-root-user --net "$root/tests/caches.sh" eight_workers | grep ^ok && return
        fail "it failed in namespaces"
    fi
    if [[ -n ${IN_NAMESPACE:-} ]]; then
        ip link set lo up && start_server 0.0.0.0 || exit 1
        for number in {1..8}; do start_distant_worker "$number" || exit 1; done
    else
        start_server || exit 1
        for _ in {1..8}; do start_worker; done
    fi
    eventually has_workers 8 || exit 1
    run_as plain --plain ./collatz 100000
    run_as eight --workers 0 --lockstep --cache "$url" ./collatz 100000
    same_run plain eight
    expect eight '[.cache.cluster.workers[] | select(.hits > 0)] | length == 8'
}

in_own_folder() {
    trap stop_started EXIT
    mkdir "$1" && cp collatz gemm halves "$1" && cd "$1" && "test_$1"
}

names=("$@")
((${#names[@]} > 0)) || mapfile -t names < <(compgen -A function test_ | cut -c6-)
for name in "${names[@]}"; do
    check "cache: ${name//_/ }" in_own_folder "$name"
done
