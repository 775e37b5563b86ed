#!/usr/bin/env bats
# The check of the kernels' memory ordering.
# shellcheck disable=SC2154 # support.bash sets variables

setup() {
    load support
}

# check_ptx SED_SCRIPT: checks a sound kernel after that edit.
check_ptx() {
    sed "$1" >"$work/kernel.ptx" <<'PTX'
	// not ld.acquire.gpu.global.u64
	ld.relaxed.sys.global.v2.u64 {%rd1, %rd2}, [%rd3];
	@%p1 ld.acquire.sys.global.u64 %rd1, [%rd3];
	ld.global.cs.v4.u32 {%r1, %r2, %r3, %r4}, [%rd3];
	fence.acq_rel.sys;
	st.relaxed.sys.global.u64 [%rd3], %rd1;
	atom.relaxed.gpu.global.exch.b32 %r1, [%rd3], 1;
	fence.proxy.async;
	ret;
PTX
    run awk -f "$scripts/dev/ci/check-ptx.awk" "$work/kernel.ptx"
}

@test "system scope passes, whatever comments and atomics say" {
    check_ptx ''
    expect 0
}

@test "one access or fence of a narrower scope fails, beside sound ones" {
    for opcode in ld.relaxed.gpu.global.u32 ld.global.acquire.cta.u64 st.release.gpu.global.u64 \
        st.relaxed.cluster.u32 fence.acq_rel.gpu fence.sc.cta membar.gl; do
        check_ptx "s/ret;/{$opcode;}/"
        expect 1 "kernel.ptx:9: $opcode lacks system scope"
    done
}

@test "multicast needs system scope, and an alias fence on either side in its own kernel" {
    local fence='fence.proxy.alias;' store='multimem.st.relaxed.sys.global.b32 [%rd3], %r1;'
    check_ptx "s/ret;/$fence $store $fence/"
    expect 0
    check_ptx "s/ret;/$fence ${store/.relaxed.sys/} $fence/"
    expect 1 "kernel.ptx:9: multimem.st.global.b32 lacks system scope"
    check_ptx "s/ret;/$fence\n.visible .entry next(\n$store $fence/"
    expect 1 "kernel.ptx:10: this kernel multicasts without an alias fence at each barrier"
}

@test "a load through the read-only cache fails" {
    check_ptx 's/global.cs/global.nc/'
    expect 1 "kernel.ptx:4: ld.global.nc.v4.u32 may return stale data"
}

@test "a kernel that lacks one kind of ordering fails" {
    for edit in "2d:relaxed load" "3d:acquiring load" "5d:fence" "6d:ordered store"; do
        check_ptx "${edit%:*}"
        expect 1 "there is no ${edit#*:} with system scope"
    done
}
