#!/usr/bin/env bash
# Usage: packages.sh check|install GROUP...
# `check` prints the command that installs what is missing; `install` runs it.
set -euo pipefail

declare -A groups=(
    [build]="gcc libc6-dev pkg-config libglib2.0-dev libunicorn-dev libzydis-dev libzycore-dev
             libcapstone-dev libopenblas-serial-dev libxxhash-dev libjansson-dev libelf-dev
             libseccomp-dev libzstd-dev libminizip-dev zlib1g-dev libsqlite3-dev libhiredis-dev
             libdw-dev libncurses-dev libisl-dev"
    [test]="check jq musl-tools clang g++ gfortran csmith libcsmith-dev busybox bc gzip lua5.4
            procps bsdutils python3-numpy python3-sklearn sqlite3 xz-utils perl rustc qemu-system-x86
            redis-server iproute2 tmux gdb chromium git make rsync util-linux"
    [bench]="jq clang g++ gfortran qemu-user bzip2 gzip lua5.4 sqlite3 python3 time valgrind
             redis-server"
    [papers]="jq g++ gfortran python3-matplotlib"
    [conformance]="gcc-12-source xz-utils csmith libcsmith-dev"
    [fuzz]="clang libclang-rt-dev"
    [lint]="check g++ clang-format clang-tidy flake8 mypy python3-numpy"
)

action=$1
shift
# Elsewhere than on Debian the packages have other names, and the compiler reports what is missing.
command -v dpkg-query >/dev/null || exit 0

missing=()
for group in "$@"; do
    for package in ${groups[$group]}; do
        status=$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true)
        [[ $status == installed* ]] || missing+=("$package")
    done
done
((${#missing[@]} > 0)) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
if [[ $action == check ]]; then
    echo "Some packages are missing. Install them with:" >&2
    echo "  ${as_root[*]} apt-get install ${missing[*]}" >&2
    exit 1
fi
echo "Installing missing Debian packages: ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
