# The ways in which in_place.sh and soak.sh build their sweeps.
# shellcheck shell=bash
c_builds=({gcc,clang}" "-O{2,3}{," -march=x86-64-v3"})
fortran_builds=("gfortran -O"{2,3}{," -march=x86-64-v3"})

# compile_nests SEED OUTPUT
compile_nests() {
    python3 "$root/tests/in_place/nests.py" "$1" | ${c_builds[$1 % ${#c_builds[@]}]} -w -x c -o "$2" - ||
        fail "the nests of seed $1 do not build"
}
