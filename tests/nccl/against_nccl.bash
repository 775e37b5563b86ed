#!/bin/bash
# against_nccl.bash exports|program LIBRARY: holds the library against the NCCL in NCCL_HOME, the
# CUDA Toolkit or /usr. Exits 77 where there is none.
set -euo pipefail

library=$2
cuda=$(make -s print-cuda_home 2>/dev/null) || exit 77
for home in ${NCCL_HOME-} "$cuda" /usr; do
    grep -qs ncclCommRevoke "$home/include/nccl.h" && break
    home=''
done
[[ -n $home && -f $cuda/include/cuda_runtime.h ]] || exit 77

exports() {
    nm -D --defined-only "$library" | awk '{ print $3 }' | sort >"$TMPDIR/exported"
    cc -E -P -I"$cuda/include" "$home/include/nccl.h" | grep -oE '\bp?nccl[A-Z][A-Za-z0-9]* *\(' |
        tr -d ' (' | grep -v 'ncclParam\|_t$' | sort -u >"$TMPDIR/declared"
    (($(wc -l <"$TMPDIR/declared") > 70))
    comm -23 "$TMPDIR/declared" "$TMPDIR/exported" | sed 's/^/missing: /' >"$TMPDIR/faults"
    sed -nE '/^p?nccl/! s/^/stray: /p' "$TMPDIR/exported" >>"$TMPDIR/faults"
    cat "$TMPDIR/faults"
    [[ ! -s $TMPDIR/faults ]]
}

program() {
    cc -std=c11 -Wall -Werror -Isrc -Iinclude -isystem "$home/include" -isystem "$cuda/include" \
        tests/scripts/nccl_user_cuda.c -L"$home/lib" -L"$home/lib64" -lnccl \
        -Wl,-rpath,"$home/lib:$home/lib64" -o "$TMPDIR/user"
    LD_PRELOAD=$library MUSTER_DEVICE=cpu NCCL_DEBUG=INFO NCCL_SOCKET_IFNAME=lo "$TMPDIR/user"
}

"$1"
