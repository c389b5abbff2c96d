#!/usr/bin/env bash
# ascvm's own files: what the guest sees of them, what they may replace, and who may read them.
# Also what ascvm reads of its control groups.
source "$(dirname "$0")/common.sh"
umask 022

gcc -O2 -o collatz "$root/papers/kernels/collatz.c"
gcc -O2 -shared -fPIC -o no_tmpfile.so "$root/tests/no_tmpfile.c"
"$ascvm" --engine native --period 1 --trace loop.trace ./collatz 3000 >/dev/null
mkdir spool
export TMPDIR=$scratch/spool

# A command that writes each kind of file, by the suffix that its file gets here.
declare -A writers=(
    [stats]="--stats FILE echo ran"
    [trace]="--trace FILE --trace-level block echo ran"
    [recording]="--record FILE echo ran"
    [html]="--report FILE echo ran"
    [timeline]="--timeline FILE echo ran"
    [npz]="trace export $scratch/loop.trace -o FILE"
    [csv]="trace export $scratch/loop.trace -o FILE"
    [model]="train --learner stride -o FILE $scratch/loop.trace"
    [analysis]="analyze --json FILE echo ran"
    [inference]="infer --json FILE echo ran"
)
all_of_a_run=(--stats s --trace t --record r --report h --timeline l)

# write KIND FILE
write() {
    # shellcheck disable=SC2086
    "$ascvm" ${writers[$1]/FILE/$2} >../out 2>../err
    (($? <= 1)) || fail "$1: $(cat ../err)"
}

in_new_folder() { cd "$(mktemp -d -p "$scratch")" && "$@"; }
without_tmpfile() { NO_TMPFILE_UNDER=$PWD LD_PRELOAD=$scratch/no_tmpfile.so "$@"; }
holds_only() { [[ $(find . "$TMPDIR" -mindepth 1 -printf '%P\n' | sort | xargs) == "$*" ]] || fail "found $(ls -A . "$TMPDIR")"; }

the_guest_sees_no_output() {
    echo x >input
    run_as ../bare --plain sh -c 'ls -A; grep -r x .'
    timeout 20 "$ascvm" "${all_of_a_run[@]}" sh -c 'ls -A; grep -r x .' | cmp - ../bare.out || exit 1
    [[ $(jq -r .run.state_hash s) == "$(jq -r .run.state_hash ../bare.json)" ]] || fail "the state differs"
    [[ $("$ascvm" "${all_of_a_run[@]}" ls -A | xargs) == "h input l r s t" ]] || fail "a temporary name shows"
    holds_only h input l r s t
    "$ascvm" trace check t && "$ascvm" replay r
}

the_guest_sees_no_trace_that_ended_early() {
    [[ -z $("$ascvm" --trace t --trace-level block --trace-records 5 ls -A) ]] && "$ascvm" trace check t
}

the_guest_lists_no_cache() {
    mkdir other
    echo x | tee other/c >other/c-wal
    ln -s c link
    run_as ../bare --plain grep -r x .
    for name in cold warm; do
        run_as ../$name --cache link --record ../r grep -r x .
        same_run ../bare ../$name '.run | del(.state_hash)' # the folder's date is an input
    done
    [[ $("$ascvm" --cache c ls -A | xargs) == "link other" ]] && "$ascvm" replay ../r | cmp - ../bare.out
}

an_output_stream_grows_only_at_the_end() {
    "$ascvm" --record /dev/stderr sh -c 'wc -c <r' 2>r | grep -x 0 && "$ascvm" replay r
}

# killed OPTIONS...: once the guest runs.
killed() {
    rm -f ../running
    "$ascvm" "$@" sh -c ': >../running; while :; do :; done' &
    eventually test -e ../running
    kill -KILL $!
    wait $!
}

a_killed_run_leaves_nothing() {
    killed "${all_of_a_run[@]}"
    holds_only
    "$ascvm" "${all_of_a_run[@]}" true
    sha256sum ./* >../sums
    killed "${all_of_a_run[@]}"
    holds_only h l r s t
    sha256sum -c ../sums
}

each_replaces_its_own_kind_and_has_its_mode() {
    for kind in "${!writers[@]}"; do
        local mode=644 inode
        [[ " trace recording npz csv model " != *" $kind "* ]] || mode=600
        write "$kind" "a.$kind"
        [[ $(stat -c %a "a.$kind") == "$mode" ]] || fail "a new $kind has another mode"
        chmod 644 "a.$kind"
        inode=$(stat -c %i "a.$kind")
        write "$kind" "a.$kind"
        [[ $(stat -c %i "a.$kind") != "$inode" && $(stat -c %a "a.$kind") == "$mode" ]] || fail "$kind: $(ls -l)"
    done
    holds_only a.{analysis,csv,html,inference,model,npz,recording,stats,timeline,trace}
}

each_refuses_every_other_kind() {
    mkdir others
    for kind in "${!writers[@]}"; do
        write "$kind" "others/a.$kind"
    done
    echo precious >others/a.text
    echo '{"format": 1, "manifest": {}}' >others/a.json
    for kind in "${!writers[@]}"; do
        for other in others/*; do
            [[ $other != *.$kind ]] || continue
            cp "$other" "b.$kind"
            # shellcheck disable=SC2086
            (refuses 125 "b.$kind holds no" ${writers[$kind]/FILE/b.$kind}) || fail "$kind replaces $other"
            cmp "$other" "b.$kind" || exit 1
        done
    done
}

a_file_that_the_guest_writes_is_kept() {
    refuses 125 "holds no statistics" --stats sorted sh -c 'echo precious >sorted'
    [[ $(cat sorted) == precious ]]
}

links_are_followed_and_empty_files_replaced() {
    mkdir folder
    ln -s ../s folder/link
    : >empty
    chmod 640 empty
    write stats folder/link && write stats folder/link && write stats empty
    [[ -L folder/link && $(stat -c %a empty) == 640 ]] && jq -e .run s empty
}

# in_groups MEMBERSHIP FILE=TEXT... -- ARGUMENTS...: runs ascvm among control groups that are only files.
in_groups() {
    local folder
    folder=$(mktemp -d -p .)
    printf '%b\n' "$1" >membership
    while shift && [[ $1 != -- ]]; do
        mkdir -p "$(dirname "$folder/${1%%=*}")" && printf '%b\n' "${1#*=}" >"$folder/${1%%=*}"
    done
    # shellcheck disable=SC2016
    unshare -rm sh -c 'mount --bind "$0" /sys/fs/cgroup && mount --bind membership /proc/$$/cgroup && exec "$@"' \
        "$folder" "$ascvm" "${@:2}"
}

# has_workers COUNT MEMBERSHIP FILE=TEXT...
has_workers() {
    in_groups "${@:2}" -- --stats cores.json true
    expect cores ".speculation.workers == $1"
}

cores_follow_control_groups() {
    local spare=$(($(nproc) - 1)) v1='3:cpuset:/\n2:cpuacct,cpu:/a/b\n0::/'
    has_workers $spare 0::/a/b 'a/b/cpu.max=max 100000' 'c/cpu.max=100000 100000'
    has_workers 0 0::/a/b 'a/b/cpu.max=max 100000' 'a/cpu.max=100000 100000'
    has_workers 0 0::/ 'cpu.max=20000 100000'
    has_workers $spare "$v1" cpu/a/b/cpu.cfs_{quota_us=-1,period_us=100000}
    has_workers 0 "$v1" cpu/a/b/cpu.cfs_quota_us=-1 cpu/a/cpu.cfs_{quota,period}_us=50000
    has_workers 0 "$v1" cpu/b/cpu.cfs_{quota,period}_us=50000
}

a_full_control_group_ends_the_run() {
    local v1='4:memory:/a/b\n0::/'
    echo '#include <stdlib.h>
        int main(void) { void *volatile room = malloc(1L << 30); return !room; }' | gcc -o grows -x c -
    in_groups 0::/a/b a/{b/,}memory.max=max 'a/'{b/,}'memory.stat=anon 0\nshmem 1000' -- ./grows || exit 1
    in_groups 0::/a/b a/b/memory.max=max a/memory.max=1000 'a/memory.stat=anon 0\nshmem 1000' -- ./grows
    (($? == 124)) || fail "a version 2 group is overlooked"
    in_groups "$v1" memory/a/{b/tasks=,memory.limit_in_bytes=1000,'memory.stat=shmem 0\ntotal_shmem 1000'} -- ./grows
    (($? == 124))
}

for name in the_guest_sees_no_output a_killed_run_leaves_nothing each_replaces_its_own_kind_and_has_its_mode \
    a_file_that_the_guest_writes_is_kept links_are_followed_and_empty_files_replaced; do
    check "${name//_/ }" in_new_folder $name
    check "${name//_/ }, without O_TMPFILE" in_new_folder without_tmpfile $name
done
for name in an_output_stream_grows_only_at_the_end each_refuses_every_other_kind cores_follow_control_groups \
    a_full_control_group_ends_the_run the_guest_sees_no_trace_that_ended_early the_guest_lists_no_cache; do
    check "${name//_/ }" in_new_folder $name
done
