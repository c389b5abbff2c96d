#!/usr/bin/env bash
# Everyday command lines, natively and under ascvm: the same output, statuses and files.
source "$(dirname "$0")/common.sh"
exec </dev/null

make_tree() {
    mkdir -p tree/{src/deep,empty} && cd tree || exit 1
    seq 2000 | awk '{ print ($1 * 7919) % 10007, "line", $1 }' >lines
    echo one >src/a.txt && echo two >src/b.txt && echo three >src/deep/c.txt
    ln -s a.txt src/link && ln src/b.txt src/hard && mkfifo src/fifo
    printf '#!/bin/sh\necho ran "$@"\n' >script && chmod 750 script
    truncate -s 8M sparse && echo end >>sparse
    head -c 65536 /dev/zero | tr '\0' x >image && head -c 512 /dev/zero >zeros
    printf 'all: a.out b.out\n%%.out: src/%%.txt header\n\tcat $^ >$@\n' >Makefile && echo head >header
    echo 'print(1)' >module.py
    printf '[user]\nname=a\nemail=a@example.invalid\n[init]\ndefaultBranch=main\n' >../gitconfig
    # Only root can have another's files.
    chown 1000:1000 src/a.txt 2>/dev/null && chown 1234:0 src/deep/c.txt
    find . -exec touch -h -d '2025-03-04 05:06:07.123456789' {} +
    touch -d 2019-01-01 src/b.txt && touch -d '1 minute ago' src/deep/c.txt zeros
}
(make_tree)
touch began
settings=(HOME=/nonexistent "GIT_CONFIG_GLOBAL=$scratch/gitconfig" 'GIT_AUTHOR_DATE=1700000000 +0000'
    'GIT_COMMITTER_DATE=1700000000 +0000')

# A date is either kept exactly, or of this test. Indexes and bytecode hold dates.
describe_tree() {
    local kept=(-name .git -prune -o -name __pycache__ -prune -o)
    find . "${kept[@]}" -printf '%p %y %m %U:%G %n %l ' \( -type f -printf '%s %b ' -o -true \) \
        \( -newermm "$scratch/began" ! -newermt tomorrow -printf 'new\n' -o -printf '%T+\n' \) | sort
    find . "${kept[@]}" -type f ! -name sparse -exec cksum {} + | sort
}

natively() { "${oracle_environment[@]}" "${settings[@]}" "$@"; }
in_guest() {
    env -i PATH=/usr/bin:/bin timeout -k 5 120 "$ascvm" --engine "$engine" "${settings[@]/#/--env=}" "$@"
}

# Each step is one run of sh. In a step that has `run`, only what follows that word is the guest.
play() {
    local step
    for step in "${@:2}"; do
        if [[ $step == *'run '* ]]; then eval "${step//run /$1 }"; else "$1" sh -c "$step"; fi
        echo "status $?"
    done 2>&1 | grep -vE 'in the future|Clock skew' # virtual time is earlier than the files
    describe_tree
}

compare() {
    local way
    for way in natively in_guest; do
        rm -rf work && cp -a tree work
        (cd work && play $way "$@") >$way.out
    done
    ! grep -E '^status (12[4-7])' natively.out || fail "it does not work natively: $(cat natively.out)"
    diff natively.out in_guest.out
}

# same NAME STEP...: the engines take turns.
same() {
    local engines=(native unicorn)
    local engine=${engine:-${engines[count++ % 2]}}
    check "$1 ($engine)" compare "${@:2}"
}
count=0

same "sed -i keeps the owner" 'run sed -i s/one/uno/ src/a.txt src/deep/c.txt'
same "cp -p" 'run cp -p src/a.txt src/b.txt script empty'
same "cp -a" 'run cp -a src copy'
same "cp of a sparse file" 'run cp sparse copy'
same "cp -p of a new file" 'echo new >f; cp -p f g; [ f -nt g ] || [ g -nt f ] || echo same' \
    '[ f -nt g ] || [ g -nt f ] || echo same'
same "cp -u" 'cp src/a.txt f; sleep 0.02; echo newer >src/a.txt; cp -uv src/a.txt f; cp -uv src/b.txt f'
same "mv, ln and rm" 'mv src/deep moved; ln -s moved link; ln lines again; rm -r src; ls -R'
same "install" 'run install -D -m 640 -p lines usr/share/lines'
same "chmod and chown" 'chmod -R g+w src; chown -R 1000:0 src; chown 0 src/a.txt'
same "touch" 'touch -r src/b.txt lines; touch -d 2001-02-03 script; touch header new; stat -c %y lines script'
same "ls and id" 'ls -ln --full-time src/*.txt script; id -u; id -G'
same "du" 'du -k sparse lines; du -sk src'
same "find -newer" 'touch stamp; sleep 0.02; echo more >>lines; echo >new; find . -newer stamp -type f | sort'
same "a new file against a recent one" 'echo new >f; cp -uv f zeros' 'echo >a; ls -t a src/deep/c.txt'
same "ls -t" 'echo >src/deep/a; ls -t src/deep' 'cd src/deep; rm a' 'cd src/deep; echo >a; ls -t'
same "find by owner and size" 'find . -user 1000 -o -size +100k | sort'
same "find -xdev" 'run find /dev -xdev -maxdepth 2 -path "/dev/pts/*"'
same "mountpoint" 'mountpoint /dev/shm; mountpoint src; stat -f -c %T /dev/shm'
same "test -nt" 'for i in 1 2 3; do echo >a; sleep 0.02; echo >b; [ b -nt a ] && echo later; sleep 0.02; done'
same "tar" 'tar --sort=name -cf a.tar src; tar --full-time --numeric-owner -tvf a.tar' 'run tar -xpf a.tar -C empty'
same "tar of a sparse file" 'tar -cS sparse | tar -x -C empty'
same "tar -u" 'tar -cf a.tar src/a.txt' 'echo uno >src/a.txt; tar -uf a.tar src/a.txt; tar -xOf a.tar; rm a.tar'
same "gzip" 'run gzip -k lines' 'rm lines; gunzip lines.gz'
same "rsync" 'run rsync -a src/ copy' 'echo uno >src/a.txt; rsync -ai src/ copy' \
    'sleep 1.1; echo ein >src/a.txt; rsync -ai src/ copy; cat copy/a.txt'
same "rsync --delete -H" 'touch empty/stale; rsync -aH --delete src/ empty'
same "dd into a stream" 'run dd if=zeros conv=notrunc,sparse status=none 1<>image'
same "dd seek" 'run dd if=lines of=image bs=100 seek=3 count=2 conv=notrunc,fsync status=none'
same "truncate and fallocate" 'truncate -s 100 lines; fallocate -l 1M room; fallocate -p -o 4096 -l 8192 image'
same "appending to a stream" 'run sh -c "stat -L -c %s /dev/stdout; wc -c <header" >>header'
same "cat onto its input" 'run timeout 5 cat header >>header'
same "descriptor 3 for output" 'run sh -c "echo status >&3; echo data >data" 3>status'
same "descriptors 4 and 9 for input" 'run sh -c "read a <&4; read b <&9; echo \$a \$b" 4<header 9<lines'
same "descriptor 3 as a copy of output" 'run sh -c "echo hidden; echo shown >&3" 3>&1 >/dev/null'
same "process substitution" 'run diff <(seq 3) <(seq 4)'
same "redirections" 'exec 5>five 6<lines; echo a >&5; head -n1 <&6; exec 5>&-; cat <<END >>five
here
END'
same "descriptors by other names" 'ln -s /dev/fd fds; ln -s fds/7 seven; exec 7<header; cat fds/7 seven /dev/fd/../fd/7
    for n in 3 4 5 6 8; do cat fds/$n; ln -sf fds/$n link; stat -L link; chmod 0 link; done
    stat -Lc %s seven; rm fds seven link; cd /dev/fd; read word <7; echo $word'
same "pipes and a FIFO" 'sort -n lines >src/fifo & uniq -c <src/fifo | tee copy | tail -n2; wait; touch src/fifo'
same "sort -o and split" 'sort -o lines lines; split -l 700 lines part'
same "xargs and a script" 'ls src | xargs -n2 ./script'
same "flock" 'flock lock sh -c "flock -n lock echo wrong || echo held"; flock -n lock echo free'
same "flock on a descriptor" '{ run flock -n 9; flock -n lock echo wrong || echo held; } 9>lock'
same "a stopped child" 'sh -c "kill -STOP \$\$; echo second" & until grep -q stopped /proc/$!/status; do sleep 0.01; done
    echo first; kill -CONT $!; wait'
same "ulimit -f" 'trap "" XFSZ; ulimit -f 2; head -c 5000 lines >short'
same "nice and sync" 'nice -n 40 nice; sync lines'
same "make" 'run make' 'run make' 'sleep 0.02; echo uno >src/a.txt; make; make; sleep 0.02; echo top >header; make' \
    'sleep 0.02; sed -i s/top/new/ header; make'
same "make in one run" 'make; for v in 1 2; do sleep 0.02; echo $v >header; make; cat a.out; done'
same "sqlite3" "run sqlite3 db 'create table t(a); insert into t values(1),(2)'" \
    "run sqlite3 db 'pragma journal_mode=wal; update t set a=a*3; select sum(a) from t'"
same "perl -i" "run perl -pi.old -e 's/one/uno/' src/a.txt"

engine=native
commit='git commit -qam change; git show HEAD:header'
same "git commit -a" 'git init -q; git add header; git commit -qm first' "echo 1111 >header; $commit" \
    "echo 2222 >header; $commit" "echo 3333 >header; $commit; echo 4444 >header; $commit" 'git log --format=%H'
same "git checkout, stash and clone" 'git init -q; git add src; git commit -qm first; git checkout -qb other' \
    'echo uno >src/a.txt; git stash -q; git status -s src; git stash pop -q; git diff --stat' 'git clone -q . copy'
same "python's bytecode" 'echo "print(2)" >module.py; python3 -Sc "import module"' \
    'sleep 1.1; echo "print(3)" >module.py; python3 -Sc "import module"'
same "python's shutil" 'run python3 -Sc "import shutil; shutil.copytree(\"src/deep\", \"copy\"); shutil.move(\"lines\", \"copy\")"'
same "extended attributes" 'run python3 -Sc "import os; os.setxattr(\"lines\", \"user.a\", b\"1\")"' 'run cp -a lines copy' \
    'run python3 -Sc "import os; print(os.listxattr(\"copy\"), os.getxattr(\"copy\", \"user.a\"))"'

a_rewritten_output_leaves_the_same_state() {
    for name in first second third; do run_as $name sed -n 'w rewritten' tree/lines; done
    same_run first second && same_run first third
}

new_files_get_the_same_dates_in_each_run() {
    for name in first second; do
        rm -f one two
        run_as $name sh -c 'stat -c %.9Y tree/lines; for f in one two one; do echo >$f; stat -c %.9Y $f; done'
    done
    same_run first second && sort -cu first.out && expect first '.run.depends_on_timing == false'
}

an_order_that_came_out_wrong_is_reported() {
    "$ascvm" sh -c 'echo >made; [ made -nt began ]' 2>&1 | grep -- '--clock host'
}

is_there() { [[ -s $1 ]]; }

runs_do_not_share_a_scratch_file() {
    mkfifo go
    timeout 60 "$ascvm" sh -c 'echo mine >scratch.$$; read x <go; cat scratch.$$; rm scratch.$$' >first.out &
    eventually is_there scratch.1000
    (refuses 125 "another run is using scratch.1000" sh -c 'echo other >scratch.$$')
    local refused=$?
    echo >go
    wait $! && ((refused == 0)) && [[ $(<first.out) == mine ]] && "$ascvm" sh -c 'echo later >scratch.$$'
}

one_signal_ends_a_large_write() {
    mkfifo unread && exec 3<>unread
    timeout --foreground -s KILL 20 "$ascvm" dd if=/dev/zero bs=16M >unread 3>&- &
    timeout 60 head -c1 <&3 >/dev/null
    kill -TERM "$(pgrep -P $!)"
    wait $!
    [[ $? == 143 ]]
}

a_lock_shows_its_process() {
    local ask='import fcntl, struct; print(struct.unpack("hhqqi4x", fcntl.fcntl(open("locked"), fcntl.F_GETLK, struct.pack("hhqqi4x", 1, 0, 0, 0, 0)))[4])'
    mkfifo asked
    "$ascvm" --engine native /usr/bin/python3 -Sc 'import fcntl; f = open("locked", "w"); fcntl.lockf(f, fcntl.LOCK_EX); print(1, file=f, flush=True); open("asked").read()' &
    eventually is_there locked
    local owner
    owner=$(/usr/bin/python3 -Sc "$ask")
    echo >asked
    wait $! && [[ $owner == "$!" ]] || fail "the lock is of process $owner"
}

a_terminal_answers_as_natively() {
    gcc -x c -o modes - <<<'#include <asm/termbits.h>
        #include <sys/ioctl.h>
        int main(void) { struct termios2 m; return ioctl(0, TCGETS2, &m) || ioctl(0, TCSETS2, &m); }'
    script -qec "$ascvm ./modes" /dev/null
}

for name in a_rewritten_output_leaves_the_same_state new_files_get_the_same_dates_in_each_run \
    an_order_that_came_out_wrong_is_reported runs_do_not_share_a_scratch_file one_signal_ends_a_large_write a_lock_shows_its_process \
    a_terminal_answers_as_natively; do
    check "${name//_/ }" $name
done
