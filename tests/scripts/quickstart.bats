#!/usr/bin/env bats
# What scripts/quickstart installs and runs, with fakes for the package manager and the build.
# shellcheck disable=SC2016,SC2154 # the fakes expand their own variables; support.bash sets others

setup() {
    load support
    unset CUDA CUDA_VISIBLE_DEVICES MPI MPI_HOME NAME_SUFFIX
    export BUILDDIR=$work/bin
    fake dpkg-query '[[ ${*: -1} != "${FAKE_MISSING-}" ]] && printf installed'
    fake apt-get 'echo "apt-get $*"; exit "${FAKE_APT_STATUS-0}"'
    fake sudo 'printf "sudo "; "$@"'
    fake id 'echo "${FAKE_USER-0}"'
    fake mpicc 'exit 1'
    fake make 'echo "make CUDA=${CUDA-unset}"'
    fake nvidia-smi 'yes Fake H200 | head -n 4'
    fake all_reduce_perf 'echo "sweep $*."; exit "${FAKE_STATUS-0}"'
}

@test "with GPUs it requires CUDA and sweeps all of them" {
    run "$scripts/quickstart"
    expect 0 "make CUDA=1" "sweep -b 8 -e 8G -f 2 -g 4."
    [[ $output != *apt-get* ]]
}

@test "without GPUs it sweeps two ranks, and passes on options and the status" {
    CUDA_VISIBLE_DEVICES='' FAKE_STATUS=1 run "$scripts/quickstart" -d half
    expect 1 "make CUDA=unset" "sweep -b 8 -e 64M -f 2 -g 2 -d half."
}

@test "visible GPUs are counted up to an entry of -1, which a UUID is not" {
    CUDA_VISIBLE_DEVICES=GPU-8f2c0a11-1b7e,GPU-1a2b,0,-1,1 run "$scripts/quickstart"
    expect 0 "-g 3."
}

@test "a driver that does not answer is a failure, not a machine without GPUs" {
    fake nvidia-smi 'echo "Driver/library version mismatch"; exit 18'
    run "$scripts/quickstart"
    expect 3 "version mismatch"
    [[ $output != *sweep* ]]
}

@test "only missing packages are installed, with sudo unless it is root" {
    FAKE_MISSING=openmpi-bin run "$scripts/quickstart"
    expect 0 $'\napt-get -qq install -y --no-install-recommends openmpi-bin\n'
    FAKE_MISSING=openmpi-bin FAKE_USER=1000 run "$scripts/quickstart"
    expect 0 "sudo apt-get -qq install"
}

@test "it installs what make install needs too" {
    FAKE_MISSING=help2man run "$scripts/quickstart"
    expect 0 "install -y --no-install-recommends help2man"
}

@test "a failed installation stops it" {
    FAKE_MISSING=build-essential FAKE_APT_STATUS=100 run "$scripts/quickstart"
    expect 3 "cannot install build-essential"
}
