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
    run "$scripts/dev/ci/check_ptx.py" "$work/kernel.ptx"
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

# check_multimem SED_FOR_PROBES SED_FOR_KERNELS: over a fake nvcc, whose right output is edited.
check_multimem() {
    local name reduction store
    while read -r name reduction store; do
        printf '.visible .entry probe_%s(\n' "$name"
        printf '\tmultimem.%s %%r1;\n' "ld_reduce.relaxed.sys.global.$reduction" \
            "st.relaxed.sys.global.$store"
    done >"$work/right.ptx" < <(
        for bits in 32 64; do
            printf "%s b$bits\n" {INT,UINT}"${bits}_SUM add.u$bits" "INT${bits}_"{"MIN min","MAX max"}".s$bits" \
                "UINT${bits}_"{"MIN min","MAX max"}".u$bits"
        done
        printf '%s v4.f32\n' "HALF_"{"SUM add.acc::f32","MIN min","MAX max"}.v4.f16x2 \
            "BFLOAT16_"{"SUM add.acc::f32","MIN min","MAX max"}.v4.bf16x2 "FLOAT_SUM add.v4.f32"
        echo "DOUBLE_SUM add.f64 b64"
    )
    sed "$1" "$work/right.ptx" >"$work/probe.ptx"
    sed "$2" "$work/right.ptx" >"$work/kernel.ptx"
    # shellcheck disable=SC2016 # the fake expands them
    fake nvcc 'echo sm_90; [[ $* != *-ptx* ]] || cp "$BATS_TEST_TMPDIR/probe.ptx" "${@: -2:1}"'
    run "$scripts/dev/ci/check_multimem.py" nvcc "$work/kernel.ptx"
}

@test "each reduction needs its own multimem instruction, in the real kernels too" {
    check_multimem '' ''
    expect 0
    check_multimem s/min.s32/min.u32/ s/min.s32/min.u32/
    expect 1 "the probes lack INT32_MIN min.s32 b32" "should not have INT32_MIN min.u32 b32"
    check_multimem '' /add.f64/d
    expect 1 "the kernels lack multimem.ld_reduce.relaxed.sys.global.add.f64"
}
