#!/usr/bin/env bash
# The views: --explain, --timeline, --report in Chromium, --watch in tmux, and --gdb with gdb.
source "$(dirname "$0")/common.sh"
export LC_ALL=C.UTF-8
unset NO_COLOR
screen() { tmux -S "$scratch/tmux" -f /dev/null "$@"; }
trap 'screen kill-server 2>/dev/null; rm -rf "$scratch"' EXIT

for source in "$root"/docs/lessons/*.c "$root/tests/views/family.c"; do
    gcc -O0 -g -o "$(basename "$source" .c)" "$source" || exit 1
done
gcc -O2 -o collatz "$root/papers/kernels/collatz.c" || exit 1
marked=$'<i>\e[1m'
cp "$root/tests/views/markup.c" "$marked.c"
gcc -O0 -g -o "$marked" "$marked.c" && objcopy --redefine-sym squares=$'<b>\e[2J' "$marked" || exit 1
# The native engine runs a lesson soonest. These costs make its jobs as short as the default one's.
simulated=(--engine native --simulate 4 --costs instruction=0.8,tracked_instruction=0.85)

# has FILE PATTERN...: each matches a line, in this order.
has() {
    local file=$1 line=0 found
    shift
    for pattern; do
        found=$(tail -n +$((line + 1)) "$file" | grep -anEm1 -- "$pattern" | cut -d: -f1)
        [[ -n $found ]] || fail "no '$pattern' after line $line of $file: $(tail -c 2500 "$file")"
        line=$((line + found - 1))
    done
}

lacks() {
    ! grep -aqE -- "$2" "$1" || fail "'$2' in: $(head -c 3000 "$1")"
}

# lesson NAME PATTERN...: as docs/classroom.md runs it.
lesson() {
    run_as "$1" --simulate 4 --explain -- "./$1"
    has "$1.err" "Found a loop at main.*, $1.c:" "${@:2}" "The run is over.*Simulated speedup on 4 cores"
    (($(wc -l <"$1.err") <= 15)) || fail "too long: $(cat "$1.err")"
}
check "explain: a loop that is learnt at once" lesson counter "i is predicted by the stride" \
    "guessing .*i = " "Hit: the worker was right" "total is only accumulated" " 0 misses"
check "explain: one that is learnt slowly" lesson xorshift "Miss: worker 1 took seed" \
    "seed is predicted by the gf2" "Hit: .*seed = 0x"
check "explain: one that a dependence breaks" lesson dependence "Hit: " "Miss: .* total" \
    "Giving up.*total follows no known rule"
check "explain: one that is never predictable" lesson chain "Miss: .* hash" \
    "Giving up.*hash follows no known rule" " 0 hits"

changes_nothing() {
    run_as bare "${simulated[@]}" -- "$@"
    for name in first second; do
        run_as $name "${simulated[@]}" --explain --report $name.html --timeline $name.trace -- "$@"
        same_run bare $name '[.run, .speculation, .simulation]'
    done
    cmp first.err second.err && cmp first.html second.html && cmp first.trace second.trace || exit 1
    run_as real --engine native --workers 2 --explain --report real.html --timeline real.trace -- "$@"
    same_run bare real
    jq -e '.traceEvents | any(.name == "end")' real.trace
}
check "no view changes a run with threads, a fork and an exec" changes_nothing ./family
check "no view changes a run, and a simulation shows the same each time" changes_nothing ./dependence

timeline_agrees() {
    jq -e --slurpfile stats first.json '.traceEvents | $stats[0].speculation as $counts
        | def named(name; phase): map(select(.name == name and .ph == phase));
        (named("hit"; "i") | length) == $counts.hits and $counts.misses > 0
        and (named("miss"; "X") | length) == $counts.misses
        and all(.ph != "X" or .dur > 0)
        and (named("thread_name"; "M") | length) == 4
        and (map(select(.ph == "X")) | group_by(.tid) | all(sort_by(.ts) | [.[:-1], .[1:]] | transpose
            | all(.[0].ts + .[0].dur <= .[1].ts + 0.001)))' first.trace
}
check "timeline: it has every hit and miss, and no slices overlap" timeline_agrees

# browse PAGE: leaves what the page logged in "console", and what it became in "document".
browse() {
    HOME=$scratch timeout 90 chromium --headless --no-sandbox --disable-gpu --no-first-run \
        --disable-background-networking --disable-component-update --user-data-dir=profile \
        --host-resolver-rules='MAP * ~NOTFOUND' --enable-logging=stderr --window-size=1280,720 \
        --virtual-time-budget=3000 --dump-dom "file://$scratch/$1" 2>browser.log | sed '/<script id="data"/,$d' >document
    grep -a ':CONSOLE' browser.log >console
    has document 'id="headline"[^>]*>The run is over|id="headline"[^>]*>Hit'
}

# controls_work NAME: for NAME.html and NAME.json.
controls_work() {
    { cat "$1.html" && echo '<script>' && cat "$root/tests/views/controls.js" && echo '</script>'; } >driven.html
    browse driven.html
    has console "\"totals $(jq -r '.speculation | "\(.hits) \(.misses)"' "$1.json")\"" '"controls done"'
    [[ $(wc -l <console) == 2 ]] || fail "$(cat console)"
}

report_is_complete() {
    controls_work first
    has document '<td>wrong prediction</td>' '<code>total</code>' 'total \+= x \* x' 'writes total' \
        '<pre id="output"[^>]*>total [0-9]+'
}
check "report: it has each part, its controls work, and it logs no error" report_is_complete

report_of_nothing() {
    run_as plain --plain --report plain.html -- /bin/true
    browse plain.html
    [[ ! -s console ]] || fail "$(cat console)"
    has document 'id="bits-help"[^>]*>No loop was followed'
}
check "report: a run without speculation" report_of_nothing

report_stays_small() {
    run_as wide --engine native --simulate 1024 --costs instruction=8,tracked_instruction=8 \
        --report wide.html -- ./collatz 1000000
    (($(stat -c %s wide.html) < 5000000)) || fail "$(stat -c %s wide.html) bytes"
    controls_work wide
    has document 'id="lanes-help">There were [0-9]+,[0-9]+\. A lane holds 16 workers'
}
check "report: 1,024 simulated cores" report_stays_small

report_merges_jobs() {
    run_as many --engine native --simulate 2 --lockstep --period 1 --max-instructions 4000000 \
        --report many.html -- ./counter
    expect many '.speculation.hits > 15000'
    (($(stat -c %s many.html) < 1000000)) || fail "$(stat -c %s many.html) bytes"
    controls_work many
    has document 'id="lanes-help">.*Bars .* are merged' 'one in [0-9]+ is shown'
}
check "report: more jobs than it can draw" report_merges_jobs

markup_is_text() {
    run_as marked "${simulated[@]}" --explain --report marked.html --timeline marked.trace -- "./$marked"
    has marked.err 'loop at <b>\\x1b\[2J\+0x[0-9a-f]+, <i>\\x1b\[1m\.c:'
    controls_work marked
    has document '<h1 id="command">\./&lt;i&gt;\\x1b\[1m<' '<option[^>]*>&lt;b&gt;\\x1b\[2J' \
        '/\* &lt;/script&gt;&lt;img' '>&lt;/script&gt;&lt;b&gt;[0-9]+&lt;/b&gt;\\x1b\[31m.*\\x07\\xff'
    for file in marked.err marked.html marked.trace; do lacks $file $'\e|\\\\u001[bB]'; done
}
check "markup and escape sequences show as text" markup_is_text

# The guest cuts its own file short after the views have begun to read it.
survives_a_rewritten_program() {
    gcc -O0 -g -o shrinking -x c - <<'SOURCE' || exit 1
#include <unistd.h>
int main(int argc, char **argv) {
    unsigned long total = 0;
    for (unsigned long i = 0; i < 400000; i++) total += i * i % 1000;
    return truncate(argv[0], 0) + !total;
}
SOURCE
    run_as shrinking "${simulated[@]}" --explain --report shrinking.html -- ./shrinking
    has shrinking.err "i is predicted" "The run is over"
    [[ -s shrinking.html && ! -s shrinking ]]
}
check "a program that is rewritten during its run" survives_a_rewritten_program

keeps_an_old_report() {
    "$ascvm" --report old.html true && cp old.html kept.html || exit 1
    refuses 126 "" --report old.html --timeline new.trace "$root/README.md"
    cmp old.html kept.html && [[ ! -e new.trace ]]
}
check "a run that cannot start writes no view" keeps_an_old_report
check "refuses a report that cannot be written" refuses 125 "nowhere/a.html" --report nowhere/a.html ./counter

# in_terminal COLUMNS ROWS COMMAND...: runs it in a new window, between two looks at the settings.
in_terminal() {
    screen kill-window -t :1 2>/dev/null
    rm -f status pid
    printf '%q ' "${@:3}" >command
    screen new-window -t :1 "bash -c 'trap : INT; echo earlier text; stty -g >before; bash launch
        echo \$? >ended; mv ended status; exec sleep 200'" \; resize-window -t :1 -x "$1" -y "$2"
}
echo 'echo $$ >pid; until [[ -e sized ]]; do sleep 0.01; done; rm sized; eval "exec $(<command)"' >launch
screen new-session -d -c "$scratch" 'sleep 600' \; set -g status off
start() { in_terminal "$@" && touch sized; }

is_shown() { screen capture-pane -p -t :1 >shown && grep -aqE -- "$1" shown; }
shows() { is_shown "$1" && (has shown "${@:2}") >lacking; }
# after KEY PATTERN...: presses the key, and waits for the first pattern, and for the others in order.
after() {
    [[ -z $1 ]] || screen send-keys -t :1 "$1"
    eventually shows "${@:2}" || fail "$(cat lacking shown)"
}
# A screen is wholly drawn once a later change to it has come and gone.
settle() {
    after + "paused 1/s"
    after - "paused 0.5/s"
}

is_restored() {
    [[ $(screen display -p -t :1 '#{alternate_on}#{cursor_flag}') == 01 &&
        $(stty -g -F "$(screen display -p -t :1 '#{pane_tty}')") == "$(cat before)" ]]
}
ends_with() {
    eventually test -e status || exit 1
    [[ $(cat status) == "$1" ]] || fail "status $(cat status): $(screen capture-pane -p -t :1)"
    eventually is_restored || exit 1
    after "" "earlier text" "${@:2}"
}

watch_steps() {
    start 80 24 "$ascvm" "${simulated[@]}" --stats watched.json --watch ./dependence
    after "" "step 0 \| paused" "4 simulated cores" "space play .* q quit"
    after h '\[HIT\]' "Hit: the worker was right" "speedup .*\(simulated\) +8 +for" "hits 1," \
        "cache [0-9.]+ kB" "i is predicted.*all bits right" "guess +[01]{64}" "actual +[01]{64}" \
        "main run +=+@" "worker 1 +\++ +HIT" "worker 3"
    settle
    cp shown at_hit
    screen capture-pane -ep -t :1 >coloured
    has coloured $'\e\\[32m'
    after Left '\[CHECK\]' "hits 0,"
    after Right '\[HIT\]'
    settle
    cmp shown at_hit || exit 1
    after m '\[MISS\]' "Miss: .* total" "total .* wrong" "\^" "worker [0-9] +x+ +MISS"
    screen send-keys -t :1 + + + + -
    after "" "paused 5/s"
    after Space "playing 5/s"
    after Space "paused 5/s"
    screen resize-window -t :1 -x 160 -y 50
    after "" "mov qword ptr .*; writes total"
    screen resize-window -t :1 -x 60 -y 20
    after "" "needs 80 columns"
    screen resize-window -t :1 -x 80 -y 24
    after e '\[END\]' "The run is over" "^ total [0-9]+"
    screen send-keys -t :1 q
    ends_with 0 "^total [0-9]+"

    start 80 24 "$ascvm" "${simulated[@]}" --stats unwatched.json ./dependence
    ends_with 0
    diff <(jq '.run, .speculation' watched.json) <(jq '.run, .speculation' unwatched.json)
}
check "watch: it steps, goes back, plays and resizes, and leaves the run the same" watch_steps

watch_shows_text() {
    start 100 30 env NO_COLOR=1 "$ascvm" "${simulated[@]}" --watch "./$marked"
    after "" "step 0"
    after e '\[END\]' '<i>\\x1b\[1m' '<b>\\x1b\[2J' '</script><b>[0-9]+</b>\\x1b\[31m\\x1b\]0;title\\x07\\xff'
    screen capture-pane -ep -t :1 >coloured
    lacks coloured $'\e\\[([0-9]+;)*[34][0-8][;m]'
    [[ $(screen display -p -t :1 '#{pane_title}') != title ]] || fail "the guest set the title"
    screen send-keys -t :1 q
    ends_with 3
}
check "watch: NO_COLOR, and escape sequences as text" watch_shows_text

watch_takes_input() {
    start 80 24 "$ascvm" --watch /usr/bin/rev
    after "" "step 0"
    screen send-keys -t :1 e i a b q Enter
    after "" "^ qba"
    after q "the program goes on" "^qba"
    screen send-keys -t :1 x y Enter C-d
    ends_with 0 "^yx"
}
check "watch: the guest gets input, and goes on after the view" watch_takes_input

watch_stays_closed() {
    start 80 24 bash --norc -i
    screen send-keys -t :1 "$ascvm --watch rev" Enter
    after "" "step 0"
    after q "the program goes on"
    after C-z "Stopped"
    screen send-keys -t :1 "clear; fg" Enter
    eventually is_relaying || exit 1
    screen send-keys -t :1 x y Enter
    after "" "^yx"
    [[ $(grep -c xy shown) == 1 && $(screen display -p -t :1 '#{alternate_on}') == 0 ]] || fail "$(cat shown)"
    screen send-keys -t :1 C-d
}
is_relaying() { stty -F "$(screen display -p -t :1 '#{pane_tty}')" | grep -q -- -opost; }
check "watch: a closed view stays closed after Ctrl-Z and fg" watch_stays_closed

# watch_restores STATUS COMMAND...: the guest never ends, and the view is far behind it.
watch_restores() {
    start 80 24 "$ascvm" "${simulated[@]}" --watch ./collatz 100000000000
    after "" "step 0"
    after h '\[HIT\]'
    "${@:2}"
    ends_with "$1"
}
signal_run() { kill "-$1" "$(cat pid)"; }
kill_viewer() { kill -KILL "$(pgrep -oP "$(cat pid)")" && signal_run TERM; }
check "watch: restores the terminal after Ctrl-C" watch_restores 130 screen send-keys -t :1 C-c
check "watch: and after SIGTERM" watch_restores 143 signal_run TERM
check "watch: and after SIGKILL" watch_restores 137 signal_run KILL
check "watch: and after its viewer is killed" watch_restores 125 kill_viewer

watch_refuses() {
    setsid -w "$ascvm" --watch ./counter 2>err
    [[ $? == 125 ]] || fail "$(cat err)"
    has err "^ascvm: --watch needs a terminal"
    start 100 24 timeout 60 "$ascvm" --watch ./counter
    ends_with 125 "ascvm: --watch must run in the foreground"
    start 100 24 env TERM=dumb "$ascvm" --watch ./counter
    ends_with 125 "ascvm: --watch cannot draw on a terminal of type 'dumb'"
}
check "watch: refuses without a usable terminal" watch_refuses

# debug "ASCVM-ARGUMENTS" GDB-COMMAND...: leaves gdb.log, and a run named "debugged".
debug() {
    local commands=() command
    for command in "${@:2}"; do commands+=(-ex "$command"); done
    rm -f debugged.err
    # shellcheck disable=SC2086
    run_as debugged --gdb socket $1 &
    eventually grep -qs "waiting for gdb" debugged.err || exit 1
    [[ $(stat -c %a socket) == 700 ]] || fail "others may use the socket"
    DEBUGINFOD_URLS='' timeout 90 gdb -q -nx -batch -iex 'set debug-file-directory' \
        -ex 'target remote socket' "${commands[@]}" >gdb.log 2>&1
    wait $! && [[ ! -e socket ]] || fail "$(cat gdb.log)"
}

gdb_breaks_and_steps() {
    run_as undisturbed --engine "$1" --plain -- ./counter
    debug "--engine $1 --simulate 4 ./counter" "break main" continue next next "watch total" continue \
        delete "set var total = 5" 'hbreak 10' continue "print x" delete 'set $before = $pc' stepi \
        'print $pc > $before' "break 12" continue "print total" "monitor counts" "break write" continue \
        'x/s $rsi' continue
    has gdb.log "Breakpoint 1, main" "^9.*x = i" "New value = 1" "Cannot access memory" '^\$1 = 1$' \
        '^\$2 = 1$' "Breakpoint 4, main .*:12" '^\$3 = 1850000000' "skipped [0-9]{8}, hits" \
        '"total 1850000000' "exited normally"
    same_run undisturbed debugged
}
check "gdb: breaks, steps, watches and reads, with Unicorn" gdb_breaks_and_steps unicorn
check "gdb: the same with the native engine" gdb_breaks_and_steps native

# The line runs once in a million iterations, in a loop that is mostly skipped.
gdb_misses_nothing() {
    local line
    line=$(grep -n 'winner = i' "$root/docs/lessons/xorshift.c" | cut -d: -f1)
    sed 's/winner = i/printf("at %lu\\n", i)/' "$root/docs/lessons/xorshift.c" | gcc -o printing -x c -
    ./printing | grep '^at' >expected
    run_as undisturbed --engine native --plain -- ./xorshift
    debug "$* ./xorshift" "dprintf $line,\"at %lu\\n\", i" continue
    (($(wc -l <expected) > 1)) && grep '^at' gdb.log | cmp - expected || fail "$(cat expected gdb.log)"
    expect debugged '.speculation.instructions_skipped > .run.instructions / 10'
    same_run undisturbed debugged
}
check "gdb: fast-forwarding skips no breakpoint" gdb_misses_nothing "${simulated[@]}"
check "gdb: nor with real workers" gdb_misses_nothing --engine native --workers 2 --lockstep

# At the halt, workers have already run on past the line that then gets a breakpoint.
gdb_spoils_earlier_results() {
    debug "${simulated[*]} --lockstep --period 4 ./xorshift" "tbreak 14" continue "monitor counts" "set \$first = i" "break 10" \
        "ignore 2 199" continue "print i - \$first" kill
    has gdb.log "skipped [0-9]{6,}" '^\$1 = 200$'
}
check "gdb: a breakpoint set in mid-run sees every iteration" gdb_spoils_earlier_results

gdb_follows_family() {
    run_as undisturbed --plain -- ./family
    debug ./family "break visit" continue "info threads" continue continue delete continue backtrace continue
    has gdb.log 'hit Breakpoint 1, visit' '^\* [23] +Thread' 'hit Breakpoint 1, visit' \
        'Thread 1 hit Breakpoint 1, visit' "executing new program" "signal SIGILL" "main \(argc=2" \
        "terminated with signal SIGILL"
    has debugged.out "child status 7"
    same_run undisturbed debugged
}
check "gdb: threads, a fork, an exec and a fault" gdb_follows_family

gdb_leaves_new_bytes_alone() {
    gcc -D_GNU_SOURCE -g -o remap "$root/tests/views/remap.c" || exit 1
    for way in store map unmap; do
        run_as undisturbed --plain -- ./remap $way
        debug "./remap $way" "break call" continue "break *code" continue continue
        has gdb.log "Breakpoint 2, 0x" "exited normally"
        same_run undisturbed debugged
    done
}
check "gdb: a breakpoint in code that the guest replaces" gdb_leaves_new_bytes_alone

gdb_leaves() {
    run_as undisturbed --engine native --plain -- ./counter
    debug "--engine native ./counter" "break 10" continue
    same_run undisturbed debugged
    gcc -O2 -o endless -x c - <<<'#include <unistd.h>
        int main(void) { write(1, "running", 7); for (volatile long i = 0;; i++); }'
    debug "--engine native ./endless" \
        'shell (until [ -s debugged.out ]; do sleep 0.05; done; kill -INT $PPID) &' continue kill
    has gdb.log "received signal SIGINT" "killed"
    expect debugged '.run.exit_status == 137'
}
check "gdb: quitting lets the run finish; Ctrl-C halts it, and kill ends it" gdb_leaves
check "gdb: never replaces a file" refuses 125 "exists already" --gdb old.html ./counter
