#!/usr/bin/env bash
# Usage: package_deb.sh INSTALLED-TREE VERSION OUTPUT
set -euo pipefail
tree=$1

# The program names every library that it needs, those that it loads late included.
packages=$(strings -n 6 "$tree/usr/bin/ascvm" | grep -E '^lib[A-Za-z0-9_.+-]+\.so\.[0-9.]+$' | sort -u |
    while read -r library; do
        dpkg-query -S "*/x86_64-linux-gnu/*$library" | sed 's/:.*//' | sort -u | paste -sd'|'
    done | sort -u | paste -sd,)

strip --strip-unneeded "$tree/usr/bin/ascvm" "$tree"/usr/lib/libascvm.so.*
gzip -9n "$tree/usr/share/man/man1/ascvm.1"
ln -s COPYING "$tree/usr/share/doc/ascvm/copyright"
install -d "$tree/DEBIAN"
echo "activate-noawait ldconfig" >"$tree/DEBIAN/triggers"
cat >"$tree/DEBIAN/control" <<CONTROL
Package: ascvm
Version: $2
Architecture: amd64
Maintainer: The ascvm project
Section: science
Priority: optional
Depends: $packages
Description: x86-64 research VM for Automatically Scalable Computation
 ascvm runs an unmodified sequential Linux program, predicts its future states,
 executes them on other cores, and fast-forwards through the results.
CONTROL
dpkg-deb --root-owner-group --build "$tree" "$3"
