#!/usr/bin/env bats
# scripts/first-contact: over the real programs in host memory, and over fakes of a server.
# shellcheck disable=SC2016,SC2154 # the fakes expand their own variables; support.bash sets others

setup() {
    load support
    unset CUDA_VISIBLE_DEVICES "${!NCCL_@}" "${!MUSTER_@}"
    options=(--benchmark all_reduce --output "$work/archive")
}

# Eight GPUs with NVLS, without NCCL and without the tests.
fake_server() {
    export FAKE_LOG=$work/log SERIES=$work/series/perf_series
    export FAKE_RECORDS='"transports": [{"kind": "nvlink"}, {"kind": "nvls"}], "fallbacks": [],'
    mkdir "$work/series"
    ln -s "$BATS_TEST_DIRNAME/fake_series" "$SERIES"
    ln -s "$BATS_TEST_DIRNAME/fake_perf" "$work/series/all_reduce_perf"
    fake nvidia-smi 'yes Fake | head -n "${FAKE_GPUS-8}"'
    fake copy_rate 'echo 3800.0 GB/s'
    fake muster 'eval "${FAKE_MUSTER-}"; echo "{}"'
    fake all_reduce_perf 'echo "<system/>" >"${NCCL_TOPO_DUMP_FILE-/dev/null}"
        [[ $* != *-J* ]] || echo "{\"muster\": {$FAKE_RECORDS \"x\": 1}}" >"${*: -1}"'
    fake mpirun '[[ $1 != --version ]] || exec echo 4.1.6
        until [[ $1 == /* ]]; do [[ $1 != -np ]] || export FAKE_RANKS=$2; shift; done; exec "$@"'
    fake perf_series '[[ $* != *nccl* ]] || { echo "all_reduce_perf: cannot load NCCL"; exit 3; }
        exec "$SERIES" "$@"'
    options+=(--prebuilt "$work/bin")
}

unpack() {
    tar -xzf "$work/archive" -C "$work"
    cd "$work/first-contact" || return
}

outcome() {
    jq -r --arg step "$1" '.steps[] | select(.step == $step) | .outcome' index.json
}

@test "names, addresses and values are replaced, and figures are kept" {
    PYTHONPATH=$scripts python3 "$BATS_TEST_DIRNAME/redact_test.py"
}

@test "every test that it names exists" {
    names=$(sed -n 's|^    "gpu_\(.*\)/\(.*\)",$|\1, \2|p' "$scripts/dev/contact/steps.py")
    (($(wc -l <<<"$names") > 5))
    while read -r name; do
        grep -rqF -e "TEST_ON_BOTH($name)" -e "Test(gpu_$name)" "$BATS_TEST_DIRNAME/.."
    done <<<"$names"
}

@test "a real run in host memory passes, and its archive has no planted secret" {
    build=$(realpath -m "${BUILDDIR:-$scripts/../build}")
    [[ -x $build/muster_tests ]] || skip "needs make tests"
    "$build/all_reduce_perf" --version | grep -q 'MPI: yes' || skip "needs a build with MPI"
    mkdir "$work/planted1 planted2" "$work/planted3"
    ln -s "$build"/{muster,muster_tests,copy_rate,perf_series,all_reduce_perf} "$work/planted1 planted2"
    printf '%s\n' NCCL_SITE=planted4 NCCL_NET=planted5 NCCL_IB_TC=planted6 NCCL_IB_TIMEOUT=22 \
        >"$work/planted7.conf"
    TMPDIR=$work/planted3 NCCL_CONF_FILE=$work/planted7.conf NCCL_DEBUG=INFO NCCL_X=planted8 \
        MUSTER_JOB_TOKEN=planted9 NCCL_NET_PLUGIN=planted10 CUDA_CACHE_PATH=/planted11 \
        OMPI_MCA_pml=ob1 run "$scripts/first-contact" "${options[@]}" --device cpu --seconds 299 \
        --prebuilt "$work/planted1 planted2"
    expect 0 "passed forced/plain-tree-LL" "n/a forced/plain-tree-LL128" "0 failed, 0 skipped"
    unpack
    jq -e '.format == "muster-first-contact" and .version == 1 and (.measures_gpu_links | not)' index.json
    jq -r '.steps[].files[]' index.json | xargs ls topology/topology.xml >/dev/null
    jq -e '.results[0].muster.out_of_place.method == "tree/LL" and
        (.env | contains(["NCCL_IB_TIMEOUT=22", "NCCL_SITE=$NCCL_SITE"]))' forced/plain-tree-LL/01-*
    jq -e '.prediction.time_us > 0' plan/registered-all_reduce-4096.json
    grep -qF 'HOST:' main-command/log.txt
    zcat "$work/archive" >"$work/all"
    run grep -aE "planted|$work|([0-9]+\.){3}[0-9]+|\b$(hostname)[:\"]" "$work/all"
    expect 1
}

@test "on eight GPUs it forces NVLS and LL128, and says what failed and what was skipped" {
    fake_server
    FAKE_MUSTER='[[ $1 != doctor ]] || { echo "{\"findings\": [{\"check\": \"nvlink\",
        \"outcome\": \"fault\", \"evidence\": \"17 of 18\"}]}"; exit 1; }' \
        run "$scripts/first-contact" "${options[@]}" --seconds 299
    expect 1 "FAILED doctor: it exited with status 1: nvlink: 17 of 18" \
        "skipped compare/nccl-plain: NCCL is not installed" "there is no muster_tests" \
        "passed forced/registered-NVLS-Simple" "passed forced/plain-tree-LL128" \
        "passed forced/plain-NVLS-Simple" "passed varied/plain-2-ranks" "all_reduce 4 KiB"
    unpack
    [[ $(outcome doctor) == failed && -s doctor/doctor.json && -s plan/plain-tree-LL-all_reduce-4096.json ]]
    jq -e '.measures_gpu_links and .ranks == 8' index.json
}

@test "too few GPUs fail, and the server is still described" {
    fake_server
    FAKE_GPUS=1 run "$scripts/first-contact" "${options[@]}"
    expect 1 "FAILED ranks: 2 ranks need 2 GPUs, but it sees 1" "passed doctor"
    run "$scripts/first-contact" "${options[@]}" --output "$work/absent/archive"
    expect 2 "cannot write"
}

@test "a program that hangs and ignores SIGTERM is ended with its children" {
    fake_server
    FAKE_GPUS=1 FAKE_MUSTER='[[ $1 != topo ]] || { trap "" TERM; sleep 60 & echo $! >$FAKE_LOG; wait; }' \
        run timeout 40 "$scripts/first-contact" "${options[@]}" --seconds 12
    expect 1 "skipped topo: it took more than"
    unpack
    [[ $(outcome topo) == skipped && $(cut -d' ' -f3 "/proc/$(<"$FAKE_LOG")/stat") != [RS] ]]
}

@test "after Ctrl-C the archive has the steps so far" {
    fake_server
    FAKE_MUSTER='[[ $1 != doctor ]] || { kill -INT "$(cut -d" " -f4 /proc/$PPID/stat)"; exec sleep 60; }' \
        run env --default-signal=INT "$scripts/first-contact" "${options[@]}"
    expect 130 "skipped doctor: it was interrupted" "skipped links: the run was ended by a signal"
    unpack
    [[ $(outcome topo) == passed && -s topo/topo.json ]]
}
