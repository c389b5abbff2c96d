#!/usr/bin/env bash
# Programs with threads, children and signals, in several languages, and guests that run wild.
source "$(dirname "$0")/common.sh"

seq 30000 | awk '{ print ($1 * 7919) % 10007, "line", $1 }' >lines.txt

before_each_run() {
    rm -rf work && mkdir work && touch -d 2020-01-01 work .
}

# Natively, and twice on each engine, of which once speculating.
test_program() {
    run_plain 0 "$@"
    for engine in unicorn native; do
        run_as speculating --engine $engine --workers 1 -- "$@"
        same_run $engine speculating
    done
}

# test_source SUFFIX COMPILER...: for the program on standard input.
test_source() {
    cat >"source.$1"
    "${@:2}" -o program "source.$1" || exit 1
    test_program ./program
}

cat >script <<'SCRIPT'
#!/bin/sh -e
cd work && mkfifo fifo
sort -rn ../lines.txt | cut -d' ' -f1 | uniq -c | head -3 >fifo &
tr 0-9 a-j <fifo
trap 'echo caught' USR1
kill -USR1 $$
timeout 0.05 sleep 5 || echo "timed out with $?"
cp ../lines.txt copy && ln -sf copy link && ls -1 && wc -l link && du -b copy && od -N8 copy
echo "$(basename "$PWD")" "$(expr 6 '*' 7)" | xargs -n1 env printf '<%s>\n'
SCRIPT
chmod +x script
check "sh and coreutils" test_program ./script
cat >inspecting <<'SCRIPT'
#!/bin/sh -e
[ $# = 0 ] || exec echo "$0"
/dev/fd/7 again 7<"$0"
realpath /proc/self/exe //proc/./thread-self/exe
cd work && mkfifo fifo
(cd .. && exec cat work/fifo) 5</dev/null &
exec 4>fifo
ps -o comm= -p $! && readlink /proc/$!/fd/5 /proc/$!/cwd && find /proc/$!/fd/ -name 5 -printf '%l\n'
exec 4>&- && wait && [ ! -e /proc/$! ]
ln -s /dev/stdout log && (echo linked >log) | wc -c
SCRIPT
chmod +x inspecting
check "/proc and /dev/fd" test_program ./inspecting
mkfifo outer
check "a FIFO that was there before" test_program sh -c 'cksum <outer & cat lines.txt >outer; wait
    (sleep 0.01; cat lines.txt >outer) & cksum <outer'
check "awk" test_program awk '$1 < 3 { print $3 | "sort -n" }' lines.txt
check "perl" test_program perl -e 'local $SIG{ALRM} = sub { die "late\n" }; select undef, undef, undef, 0.01;
    eval { kill ALRM => $$; sleep 9 }; print $@, `echo child`; exit 0 unless fork; wait; print "$?\n"'
check "python3 with numpy" test_program /usr/bin/python3 -I -B -c 'import numpy, subprocess, threading
numpy.seterr(all="raise")
try: numpy.ones(3) / 0
except FloatingPointError as error: print(error)
thread = threading.Thread(target=lambda: print(numpy.sort(numpy.arange(999) * 7919 % 101)[::99]))
thread.start(); thread.join(); print(subprocess.check_output(["echo", "child"]))'
check "sqlite3" test_program sh -c 'sqlite3 work/data.db "PRAGMA journal_mode = WAL;
    CREATE TABLE t AS SELECT value FROM generate_series(1, 5000); SELECT sum(value) FROM t"'
check "xz -T2" test_program xz -T2 -1 --block-size=100000 -c lines.txt
echo 'int twice(int x) { return 2 * x; }' >twice.c
check "gcc -c" test_program sh -c 'cd work && gcc -O2 -c ../twice.c && cksum twice.o'

check "C++" test_source cpp g++ -O2 -pthread <<'SOURCE'
#include <future>
#include <iostream>
int main() {
    auto later = std::async(std::launch::async, [] { return std::string().at(3); });
    try { later.get(); } catch (const std::out_of_range &) { std::cout << "thrown in a thread\n"; }
}
SOURCE
check "Fortran" test_source f90 gfortran -O2 <<'SOURCE'
use ieee_exceptions
real, volatile :: x = 1e30
logical :: overflowed
x = x * x
call ieee_get_flag(ieee_overflow, overflowed)
print *, overflowed, sum([(sqrt(real(i)), i = 1, 1000)])
end
SOURCE
check "Rust" test_source rs /usr/bin/rustc -O <<'SOURCE'
fn main() {
    let threads: Vec<_> = (1..4u64).map(|n| std::thread::spawn(move || (0..n * 999).sum::<u64>())).collect();
    for thread in threads { println!("{}", thread.join().unwrap()); }
    println!("{}", std::panic::catch_unwind(|| panic!()).is_err());
    println!("{:?}", std::process::Command::new("echo").arg("child").output().unwrap().stdout);
}
SOURCE
check "OpenMP" test_source c gcc -O2 -fopenmp <<'SOURCE'
#include <stdio.h>
int main(void) {
    long sum = 0;
#pragma omp parallel for num_threads(3) reduction(+ : sum) schedule(dynamic, 1000)
    for (long i = 1; i < 1000000; i++) sum += i * i % 1009;
    printf("%ld\n", sum);
}
SOURCE

compile() {
    printf '#include <%s.h>\n' errno signal stdio stdlib string time unistd sys/{mman,resource,socket,syscall} pthread |
        cat - <(echo "int main(void) { $2 }") | gcc -w -z execstack -o "$1" -x c -
}

compile recursing 'return main() + 1;'
compile jumping 'return ((int (*)(void))0x123456789)();'
compile reserving 'while (malloc(1 << 30)) {} return errno != ENOMEM;'
compile limited 'setrlimit(RLIMIT_AS, &(struct rlimit){1 << 26, 1 << 26}); int n = 0; while (malloc(1 << 20)) n++; return n > 64;'
compile filling 'for (;;) memset(malloc(1 << 20), 1, 1 << 20);'
compile forking 'int child; while ((child = fork()) > 0) {} if (child == 0) pause(); return errno != EAGAIN;'
compile deadlocked 'static pthread_mutex_t lock; for (;;) pthread_mutex_lock(&lock);'
compile abandoning 'if (fork() == 0) pause(); abort();'
compile networking 'socket(AF_INET, SOCK_STREAM, 0); return socket(AF_INET6, SOCK_DGRAM, 0) == -1 && errno == EACCES ? 3 : 0;'
compile cloning 'return syscall(SYS_clone3, 0, 0) != -1 || errno != ENOSYS;'
compile deep 'volatile char large[100 << 20]; return large[0];'
compile mapping 'for (int i = 0; i < 50000; i++) {
    char *pages = mmap(0, 8192, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *pages = 1; if (i % 4 == 0) munmap(pages + 4096, 4096); }
    return 0;'
compile interrupted 'static volatile int caught; void note(int signal) { caught = 1; } signal(SIGINT, note);
    puts("ready"); fflush(stdout); unsigned n = 0; while (!caught) n++; printf("caught\n"); return 7;'
compile dated 'struct timespec now; alarm(1); usleep(20000); clock_gettime(CLOCK_REALTIME, &now); printf("%ld\n%ld\n", now.tv_sec, now.tv_nsec); return 0;'

succeeds() {
    timeout 60 "$ascvm" "$@"
}

catches_ctrl_c() {
    rm -f caught.recording ready.out
    env --default-signal=INT "$ascvm" --engine "$1" --record caught.recording --stats ready.json ./interrupted >ready.out &
    eventually test -s ready.out
    kill -INT $!
    wait $!
    expect ready '.run | .exit_status == 7 and .depends_on_timing'
    run_as replayed replay caught.recording
    same_run ready replayed
}

the_host_clock_is_recorded() {
    local before=$EPOCHSECONDS
    run_as real --clock host --record dated.recording ./dated
    run_as replayed replay dated.recording
    same_run real replayed
    (($(head -1 real.out) >= before && $(head -1 real.out) <= EPOCHSECONDS))
}

# The host's figures are replaced by those of a full machine.
stops_before_the_host_is_full() {
    printf 'MemTotal: 8000000 kB\nMemAvailable: 1000 kB\nSwapFree: 0 kB\n' >meminfo
    unshare -rm sh -c 'mount --bind meminfo /proc/meminfo && "$0" --memory-limit 1G ./filling' "$ascvm" 2>&1 |
        grep "used up this machine's memory"
}

docs_list_the_system_calls() {
    diff <("$ascvm" --syscalls | sort) <(sed -n '/^## System calls/,/^## /s/^    //p' "$root/docs/guests.md" | xargs -n1 | sort)
}

for engine in unicorn native; do
    check "endless recursion ($engine)" refuses 139 SIGSEGV --engine $engine ./recursing
    check "a jump to garbage ($engine)" refuses 139 "SIGSEGV at 0x123456789" --engine $engine ./jumping
    check "endless allocation ($engine)" refuses 124 memory-limit --engine $engine --memory-limit 100M ./filling
    check "a deadlock ($engine)" refuses 124 deadlock --engine $engine ./deadlocked
    check "50,000 mappings ($engine)" succeeds --engine $engine ./mapping
    for name in reserving limited forking; do
        check "endless $name ($engine)" succeeds --engine $engine ./$name
    done
    check "catches Ctrl-C ($engine)" catches_ctrl_c $engine
done
check "refuses the network in one line" refuses 3 "network socket" ./networking
check "reports a death though a child waits" refuses 134 SIGABRT ./abandoning
check "clone3 gives ENOSYS" succeeds ./cloning
check "a large stack" succeeds --stack-size 128M ./deep
check "a large stack from ulimit" succeeds sh -c 'ulimit -s unlimited; ./deep'
check "stops before the host is full" stops_before_the_host_is_full
check "the host clock is recorded" the_host_clock_is_recorded
check "docs list the system calls" docs_list_the_system_calls
