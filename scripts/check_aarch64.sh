#!/usr/bin/env bash
# Compiles the operators' host code for aarch64, and checks that the portable inner loops are vectorised there.
set -euo pipefail
objects=$(mktemp -d)
trap 'rm -rf "$objects"' EXIT
compile() {
    aarch64-linux-gnu-gcc -std=gnu11 -O3 -ffp-contract=off -Wall -Wextra -Wconversion -Werror -D_GNU_SOURCE \
        -I. -Iproto/include -c -o "$objects/last.o" "$@"
}

for source in kernels/*.c kernels/*/*.c kernels/*/*/*.c; do
    compile "$source"
done

# Four loops must be vectorised: two scans, and the overlap test in each of its two callers.
loops=$(compile -fopt-info-vec-optimized kernels/nms/cpu/simd_portable.c 2>&1 | grep -c 'loop vectorized using 16 byte' || true)
echo "aarch64: compiled; $loops loops of the portable path are vectorised"
[ "$loops" -ge 4 ]
