#!/usr/bin/env bats
# What make refuses or leaves out, over fake tools, and how --help becomes a manual page.
# shellcheck disable=SC2016,SC2154 # the fakes expand their own variables; support.bash sets others

setup() {
    load support
    unset CUDA MPI VERBS CUDA_HOME MPI_HOME NVCC_GENCODE DEFAULT_GPUS MAKEFLAGS
    fake nvidia-smi 'exit 1'
    fake nvcc '[[ $1 == --version ]] && echo "release 12.4, V12.4.131" || echo sm_80 sm_90'
    fake arm-cc 'echo arm-linux-gnu'
}

dry_make() {
    run make -n -C "$scripts/.." BUILDDIR="$work/build" VERBS=0 "$@"
}

@test "make dist names the GPUs that an old toolkit cannot compile for" {
    dry_make dist MPI=0 CUDA_HOME="$work"
    expect 2 "CUDA 12.4 cannot compile for sm_100 sm_120" "12.8 or later"
    dry_make dist MPI=0 CUDA_HOME="$work" DIST_GPUS='80 90'
    expect 0 "code=sm_80" "code=sm_90" "code=compute_90" "cuda12.4.tar.xz"
}

@test "make dist does not leave out CUDA unasked" {
    fake nvcc 'exit 1'
    dry_make dist MPI=0
    expect 2 "CUDA=0 builds without GPU support"
}

@test "make says that a GPU before sm_80 is not supported" {
    fake nvidia-smi 'echo 7.0'
    dry_make print-NVCC_GENCODE MPI=0 CUDA_HOME="$work"
    expect 0 "will not run on this machine's sm_70" "code=sm_80"
}

@test "without a GPU, make builds for Blackwell too if nvcc knows it" {
    dry_make print-NVCC_GENCODE MPI=0 CUDA_HOME="$work"
    expect 0 "code=sm_80" "code=sm_90 -gencode=arch=compute_90,code=compute_90"
    fake nvcc '[[ $1 == --version ]] && echo "release 12.8, V12.8.93" || echo sm_{80,90,100,120}'
    dry_make print-NVCC_GENCODE MPI=0 CUDA_HOME="$work"
    expect 0 "code=sm_80" "code=sm_90" "code=sm_100" "code=sm_120" "code=compute_90"
    DEFAULT_GPUS='80 90' dry_make print-NVCC_GENCODE MPI=0 CUDA_HOME="$work"
    expect 0 "code=sm_90 -gencode=arch=compute_90,code=compute_90"
}

@test "a cross build says what it leaves out, and why it cannot make manual pages" {
    dry_make install CC=arm-cc
    expect 2 "GPU code cannot be cross-built for arm" "needs MPI_HOME" "set EMULATOR"
    dry_make install CC=arm-cc MAN=0
    expect 0 "muster.pc"
    [[ $output != *man1* ]]
}

@test "a manual page has the sections of --help, and keeps its examples apart" {
    fake muster 'case $1 in
        --version) echo muster 1.2.3 ;;
        --help) printf "Usage: muster COMMAND\n\n  try  Tries\n" ;;
        *) printf "%s\n" "Usage: muster try" "Tries things." "" Options: "  -q, --quick  soon" "" \
            "More prose." "" "  muster try" "  muster try -q" "" "Exit status: 0 always." ;;
        esac'
    run "$scripts/install/write-manuals" "$work/pages" "$work/bin/muster"
    expect 0
    run cat "$work/pages/muster-try.1"
    expect 0 'muster-try \- tries things' "Muster 1.2.3" $'More prose.\n.SH OPTIONS' \
        $'.SH "EXIT STATUS"\n0 always.' $'$ muster try\\fR\n.br'
}

@test "a program that cannot run leaves no manual pages" {
    fake muster 'exit 1'
    run "$scripts/install/write-manuals" "$work/pages" "$work/bin/muster"
    expect 3 "cannot run $work/bin/muster --version"
    [[ ! -e $work/pages ]]
}

# A rule for a file that has moved applies to nothing, and make says nothing of it.
@test "every source that the makefiles name exists, and muster learns the benchmarks' suffix" {
    cd "$scripts/.."
    grep -ohE '\b(src|tests)/[a-z_/]+\.c\b' Makefile mk/*.mk | xargs ls
    run make -n CUDA=0 MPI=0 NAME_SUFFIX=_mine BUILDDIR="$work/build" "$work/build/obj/src/launch/child_process.c.o"
    expect 0 "-DNAME_SUFFIX='\"_mine\"'"
}
