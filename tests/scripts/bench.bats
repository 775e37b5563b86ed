#!/usr/bin/env bats
# scripts/bench and scripts/with-mps, over fake programs. fake_perf explains the times.
# shellcheck disable=SC2016,SC2154 # the fakes expand their own variables; support.bash sets others

setup() {
    load support
    unset CUDA_VISIBLE_DEVICES CUDA_MPS_PIPE_DIRECTORY "${!NCCL_@}" "${!MUSTER_@}"
    export FAKE_LOG=$work/log
    fake nvidia-smi '[[ $1 == *name ]] && yes "Fake H200" | head -n "${FAKE_GPUS-1}" || echo 580.1'
    fake nvidia-cuda-mps-control 'echo "${1:-$(cat)}" >>"$FAKE_LOG.mps"'
    fake copy_rate 'echo 3800.0 GB/s'
    fake mpirun '[[ $1 != --version ]] || exec echo "mpirun (Open MPI) 4.1.6"
        until [[ $1 == /* || $1 == env ]]; do [[ $1 != -np ]] || export FAKE_RANKS=$2; shift; done; exec "$@"'
    fake verify_time 'echo "int8 sum ${FAKE_CHECK-1500} 500"; echo "half moved 250 500"'
    ln -s "$BATS_TEST_DIRNAME/fake_series" "$work/bin/perf_series"
    for source in "$scripts"/../src/perf/benchmarks/*.c fill fill_all_reduce; do
        ln -s "$BATS_TEST_DIRNAME/fake_perf" "$work/bin/$(basename "$source" .c)_perf"
    done
}

bench() {
    rm -f "$FAKE_LOG"*
    run "$scripts/bench" --prebuilt "$work/bin" --output "$work/runs" "$@"
}

# 1 GiB takes 1083.74 us. Its limit is 4 x 2^30 / 3.8e12 s = 1130.25 us at 2 ranks: 104.3%.
@test "ratios come from medians and from NCCL's better mode" {
    bench
    expect 0 "1 GiB 1083.74 1300.49 1.20 2167.48 3251.23 1.50 104.3%" \
        "8 B 10.00 16.00 1.60 20.00 30.00 1.50 0.0%" \
        "met all_reduce, 8 ranks, registered, geometric mean of 1.5x: 1.600x" \
        "met all_reduce, 2 ranks, plain, 1.3x at 1 GiB: 1.500x" "9 met, 0 missed"
}

@test "engines alternate under one MPS daemon, and NCCL gets its share of the GPU" {
    bench --ranks 8
    round=$'8 muster1 all mps\n8 nccl2 16 mps\n8 muster0 all mps\n8 nccl0 16 mps'
    [[ $(uniq "$FAKE_LOG") == "$round"$'\n'"$round"$'\n'"$round" ]]
    [[ $(<"$FAKE_LOG.mps") == $'-d\nquit' ]]
}

@test "a GPU for each rank means no MPS, no cap and no memory limit" {
    FAKE_GPUS=8 bench --ranks 8
    expect 0 "4 met, 0 missed"
    [[ $output != *limit* && ! -e $FAKE_LOG.mps ]]
    grep -qx '8 nccl2 all ' "$FAKE_LOG"
}

# NCCL -R 0 takes 1.5 times as long: 1.54 / 1.5 is 2.7% slower, and 1.55 / 1.5 is 3.3%.
# One of 56 ratios divided by 1.55 leaves a geometric mean of 1.6 / 1.55^(1/56) = 1.588.
@test "not slower means within 3%" {
    FAKE_SLOW=4096:1.54 bench --ranks 8
    expect 0 "met all_reduce, 8 ranks, plain, not slower than NCCL -R 0: 0.974x (4 KiB, in place)"
    FAKE_SLOW=4096:1.55 bench --ranks 8
    expect 1 "MISSED all_reduce, 8 ranks, plain, not slower than NCCL -R 0: 0.968x (4 KiB, in place)" \
        "geometric mean of 1.5x: 1.588x" "4 met, 1 missed"
}

@test "the targets at 1 GiB and the geometric mean can be missed" {
    FAKE_SLOW=1073741824:1.2 bench --ranks 2
    expect 1 "MISSED all_reduce, 2 ranks, registered, 90% of the memory limit at 1 GiB: 86.9%" \
        "MISSED all_reduce, 2 ranks, plain, 1.3x at 1 GiB: 1.250x" "2 met, 2 missed"
    FAKE_SLOW=8:100 bench --ranks 8
    expect 1 "MISSED all_reduce, 8 ranks, registered, geometric mean of 1.5x: 1.474x" \
        "MISSED all_reduce, 8 ranks, registered, not slower than NCCL's better mode: 0.016x (8 B,"
}

@test "all_reduce on 8 ranks must reach 95% of the memory limit" {
    FAKE_TIMES="muster1=4.4 nccl2=9 nccl0=9" bench --ranks 8
    expect 1 "MISSED all_reduce, 8 ranks, registered, 95% of the memory limit at 1 GiB: 94.8%" \
        "4 met, 1 missed"
}

@test "the CPU is judged against Open MPI" {
    FAKE_SLOW=524288:2 bench --device cpu
    expect 0 "met all_reduce, 2 ranks, 2x Open MPI from 1 MiB up: 2.500x" "at 8 B: 0.400x its time" \
        "short all_reduce, 2 ranks, not slower than Open MPI at any size: 0.625x (512 KiB, in place)"
    FAKE_SLOW=1048576:2 bench --device cpu
    expect 1 "MISSED all_reduce, 2 ranks, 2x Open MPI from 1 MiB up: 1.250x (1 MiB, in place)"
    FAKE_SLOW=8:4 bench --device cpu
    expect 1 "MISSED all_reduce, 2 ranks, at most 1.5x Open MPI's time at 8 B: 1.600x its time"
}

@test "on the CPU, the engines take turns at each sweep" {
    bench --device cpu --benchmark gather,reduce
    # Three runs of two benchmarks, each in three sweeps.
    [[ $(uniq "$FAKE_LOG" | grep -c mpi) == 18 && $(uniq "$FAKE_LOG" | wc -l) == 54 ]]
}

@test "TCP has targets of its own" {
    bench --links tcp
    expect 0 "met all_reduce, 2 ranks, 2x NCCL's sockets at 256 MiB: 3.000x" "2 met, 0 missed"
    FAKE_SLOW=8:4 bench --links tcp
    expect 1 "MISSED all_reduce, 2 ranks, not slower than NCCL's sockets at 8 B: 0.750x"
    FAKE_SLOW=2097152:2 bench --links tcp --device cpu
    expect 1 "MISSED all_reduce, 2 ranks, 1.3x Open MPI's TCP from 1 MiB up: 1.250x (2 MiB, in place)"
}

@test "sendrecv in place is unchecked, so it does not count" {
    FAKE_SLOW=8:100 bench --benchmark sendrecv --ranks 8
    expect 0 "4 met, 0 missed"
}

# 1 GiB takes 1083.74 us, and reading or writing it 2^30 / 3.8e12 s = 282.56 us: that is 26.07%.
@test "every benchmark has its own memory limit and targets" {
    bench --benchmark all --ranks 8
    for limit in all_reduce:417.2 alltoall:417.2 alltoallv:417.2 sendrecv:417.2 gather:52.1 \
        scatter:52.1 all_gather:234.7 reduce_scatter:234.7 broadcast:234.7 reduce:234.7 \
        hypercube:234.7; do
        sed -n "/^${limit%:*}, 8 ranks, out of place/,/^$/p" <<<"$output" |
            grep -q "^ *1 GiB .* ${limit#*:}%$"
    done
    expect 0 "met broadcast, 8 ranks, registered, geometric mean of 1.25x: 1.600x" \
        "met reduce_scatter, 8 ranks, registered, 85% of the memory limit at 1 GiB: 234.7%" \
        "gather, 8 ranks, geometric means: registered 1.600x, plain 1.500x" "met verifier" "28 met, 0 missed"
}

@test "the other collectives are held to NCCL in the same mode, and on average to its better one" {
    FAKE_TIMES=nccl0=0.9 bench --benchmark reduce --ranks 8
    expect 1 "met reduce, 8 ranks, registered, not slower than NCCL -R 2: 1.600x" \
        "MISSED reduce, 8 ranks, registered, geometric mean of 1.25x: 0.900x" \
        "MISSED reduce, 8 ranks, plain, not slower than NCCL -R 0: 0.450x"
    FAKE_SLOW=1073741824:2.8 bench --benchmark all_gather --ranks 8
    expect 1 "MISSED all_gather, 8 ranks, registered, not slower than NCCL -R 2: 0.571x (1 GiB" \
        "MISSED all_gather, 8 ranks, registered, 85% of the memory limit at 1 GiB: 83.8%"
}

@test "sizes that round to nothing are left out, and rounded ones go by the size asked for" {
    bench --benchmark scatter --ranks 3
    expect 0 $'limit\n 64 B 10.00 16.00' "1 GiB 1083.74" "0 met, 0 missed"
}

@test "types and graphs are sections of their own, and goals leave the status alone" {
    bench --ranks 8 --datatypes float,bfloat16 --launches graph
    expect 0 "reached all_reduce, 8 ranks, in a graph, 3x NCCL's better mode at 8 B: 3.200x" \
        "reached all_reduce, 8 ranks, in a graph, plain, geometric mean of 2x: 3.000x" \
        "short all_reduce, 8 ranks, bfloat16, in a graph, registered, geometric mean of 2x: 1.600x"
}

@test "on the GPUs of a host, one job of each configuration runs all sections" {
    bench --ranks 2,4 --benchmark reduce,gather --datatypes float,half --factor 8
    expect 0 $'limit\n 8 B 10.00 12.00 1.20 20.00 30.00 1.50 0.0%\n 64 B 10.00' "16 MiB 26.78" \
        "gather, 4 ranks, half, geometric means: registered 0.800x"
    [[ $output != *"32 MiB"* && $(wc -l <"$FAKE_LOG.series") == $((3 * (6 + 4))) ]]
}

@test "the start is timed until the first row" {
    FAKE_LATE=muster bench --ranks 8
    expect 0 "short all_reduce, 8 ranks, the first row in half of NCCL's time"
    [[ $output =~ time:\ 60[0-9]\.[0-9]+\ s\ and\ [0-9]\.[0-9]+\ s ]]
    sed -i -E '/^start_ms.*muster/s/,3,[0-9.]+,/,3,1500,/
        /^start_ms.*nccl/s/,3,[0-9.]+,/,3,3000,/' "$work/runs"
    run "$scripts/bench" --report "$work/runs"
    expect 0 "reached all_reduce, 8 ranks, the first row in half of NCCL's time: 1.50 s and 3.00 s"
}

@test "every type and operator is held to float sum" {
    bench --benchmark types --ranks 8
    expect 0 "reached types, 8 ranks, plain, within 15% of float sum: 1.100x its time (int8 max)"
    FAKE_INT8=1.2 bench --benchmark types --ranks 8
    expect 0 "short types, 8 ranks, registered, within 15% of float sum: 1.200x its time (int8 max)"
}

@test "checking may take as long as three copies" {
    bench --benchmark verifier
    expect 0 "half moved 250.00 500.00 0.50" "met verifier, at most 3 copies of 1 GiB: 3.00 copies"
    FAKE_CHECK=1510 bench --benchmark verifier
    expect 1 "MISSED verifier, at most 3 copies of 1 GiB: 3.02 copies (int8 sum)"
    fake verify_time 'exit 3'
    bench --benchmark verifier
    expect 3 "FAILED, it exited with status 3: verify_time"
}

@test "the burn is held to its power, its rate, its planted bits and its false alarms" {
    fake burn_targets 'for run in 1 2 3; do echo "rate fp8 1000 690 ${FAKE_RATE-950} 680"; done
        echo "planted fp8 ${FAKE_FOUND-25} 25"; echo "planted memory 25 25"; echo "absent int8 no"'
    fake muster 'jq -n "{seconds: 20, ranks: [{loads: {fp8: {wrong: ${FAKE_WRONG-0}}},
        sensors: {steady_watts: ${FAKE_WATTS-640}, limit_watts: 700}}]}" >"${5#--out=}"
        exit "${FAKE_WRONG-0}"'
    bench --benchmark burn --burn-seconds 20
    expect 0 "fp8 1000.0 950.0 0.950 690 680" "50 of 50" "short burn, a run of 300 s" "4 met, 0 missed"
    FAKE_RATE=890 FAKE_FOUND=24 FAKE_WATTS=620 FAKE_WRONG=1 bench --benchmark burn
    expect 3 "0 met, 4 missed" "it exited with status 1: muster burn"
}

@test "sm-budget gives both engines the same SMs, and judges each buffer mode" {
    bench --benchmark sm-budget --ranks 2
    expect 0 "all_gather 4 278.4 445.5 1.60 278.4 445.5 1.60" "4 met, 0 missed" \
        "met sm-budget, 2 ranks, plain, geometric mean of 1.25x: 1.500x" \
        "NCCL uses fewer SMs in 2 ranks, alltoall, 8 SMs"
    [[ $(uniq "$FAKE_LOG" | head -n 4 | xargs) == "2 muster1 2 mps 2 nccl2 2 mps 2 muster0 2 mps 2 nccl0 2 mps" ]]
    FAKE_TIMES=nccl0=2.4 FAKE_SLOW=268435456:1.7 bench --benchmark sm-budget --ranks 2
    expect 1 "MISSED sm-budget, 2 ranks, registered, not slower than NCCL: 0.941x (all_reduce, 2 SMs, in place)" \
        "MISSED sm-budget, 2 ranks, plain, geometric mean of 1.25x: 0.945x"
}

@test "sm-budget fails if NCCL has other SMs or buffers than it was asked for, or is not NCCL" {
    FAKE_CHANNELS=2 bench --benchmark sm-budget --ranks 2
    expect 3 "FAILED, NCCL has 2 coll channels" "not measured (all_reduce, 4 SMs)" "all_reduce 2 278.4 445.5"
    FAKE_FLAW=declined bench --benchmark sm-budget --ranks 2
    expect 3 "FAILED, NCCL declined to register"
    MUSTER_NCCL_LIB=$work/libmuster-nccl.so bench --benchmark sm-budget --ranks 2
    expect 3 "FAILED, it ran on libmuster-nccl, and not on nccl"
}

# mpirun runs fake_torch_job in place of python3.
bench_pytorch() {
    mkdir -p "$work/python/torch"
    fake libmuster-nccl.so ''
    fake libnccl-profiler-muster.so ''
    sed -i "s|done; exec|done; [[ \$1 != env ]] \|\| exec $BATS_TEST_DIRNAME/fake_torch_job \"\${@:5}\"; exec|" \
        "$work/bin/mpirun"
    PYTHONPATH=$work/python bench "$@"
}

@test "one PyTorch job on each library measures all kinds, with the same GEMMs" {
    bench_pytorch --benchmark between-kernels,overlap,training
    expect 0 "from C, in place: Muster 10.02 10.07 10.26 11.05 14.19" "NCCL 30.05 30.20" \
        "met between-kernels, 8 ranks, plain, in a graph, under PyTorch, geometric mean of 2.5x: 3.000x" \
        "not slower than PyTorch's symmetric memory: 1.100x (16 KiB, one-shot)" \
        "does not fit two-shot, 8 ranks, 4194304 bytes" "blocks 2 8 24 24 24" "blocks 1 1 2 8 24" \
        "met overlap, 8 ranks, 4 SMs, both end no later than with NCCL: 3.000x" \
        "met training, 8 ranks, FSDP, 1.1x NCCL: 3.000x" "fsdp nccl 30.00 (29.00 to 31.00)" "8 met, 0 missed"
    [[ $(<"$FAKE_LOG.torch") == "nccl "*$'--gemm-rows\nmuster '*"--gemm-rows 768" ]]
    first=$output
    run "$scripts/bench" --report "$work/runs"
    [[ $status == 0 && $first == *"$output" ]]
}

@test "each target under PyTorch can be missed" {
    FAKE_MUSTER=28 bench_pytorch --benchmark between-kernels,training
    expect 1 "MISSED between-kernels, 8 ranks, plain, in a graph, under PyTorch, geometric mean of 2.5x: 1.071x" \
        "MISSED between-kernels, 8 ranks, registered, on a stream, not slower than PyTorch's symmetric memory: 0.393x" \
        "MISSED training, 8 ranks, DDP, 1.1x NCCL: 1.071x" "2 met, 5 missed"
    FAKE_MUSTER=32 bench_pytorch --benchmark between-kernels,overlap
    expect 1 "MISSED overlap, 8 ranks, 4 SMs, both end no later than with NCCL: 0.938x" "0 met, 6 missed"
    FAKE_MUSTER=20 FAKE_SPREAD=6 bench_pytorch --benchmark training
    expect 1 "MISSED training, 8 ranks, DDP, 1.1x NCCL: 1.500x, but the spreads overlap"
}

@test "the profiler plug-in may cost under 1%, or what the noise hides" {
    bench_pytorch --benchmark profiler
    expect 0 "met profiler, 8 ranks, DDP, costs under 1% or within the noise: +0.50%, with a noise of 0.57%" "2 met"
    FAKE_PROFILED=1020 bench_pytorch --benchmark profiler
    expect 1 "MISSED profiler, 8 ranks, FSDP" "+2.00%"
    FAKE_PROFILED=1020 FAKE_ERROR=10 bench_pytorch --benchmark profiler
    expect 0 "+2.00%, with a noise of 2.83%"
}

@test "a PyTorch job that fails keeps its figures, and the next job gets a new MPS daemon" {
    FAKE_FAILING=nccl bench_pytorch --benchmark overlap,training
    expect 3 "RuntimeError: wrong gradients" "FAILED, it exited with status 1: PyTorch with 8 ranks, nccl" \
        "met overlap" "ddp muster 10.00" "MISSED training, 8 ranks, DDP, 1.1x NCCL: not measured"
    [[ $(xargs <"$FAKE_LOG.mps") == "-d quit -d quit" ]]
    run "$scripts/bench" --report "$work/runs"
    expect 3 "met overlap" FAILED
}

@test "the plot gets each size's two ratios, and refuses runs without NCCL" {
    fake gnuplot cat
    bench --ranks 8
    run "$scripts/bench-plot" "$work/runs"
    expect 0 $'\n1024 1.60 1.50\n' 'set title "all_reduce, 8 ranks, Fake"'
    bench --device cpu
    run "$scripts/bench-plot" "$work/runs"
    expect 2 "compare nothing with NCCL"
}

@test "the published runs can be reported" {
    for saved in "$scripts"/../results/*.csv; do
        [[ ! $saved =~ /(call-comparison-.*|proxy-rate|verdicts)\.csv$ ]] || continue
        experiment=$(sed -n '2s/.*,//p' "$saved")
        run "$scripts/${experiment% *}" --report "$saved"
        [[ $status -le 1 && ${lines[-1]} =~ ^([0-9]+\ met,|passed:|FAILED:)\  ]]
    done
}

@test "saved runs give the same report, and hold versions but no host or path" {
    MUSTER_NCCL_LIB=$work/libnccl.so.2 NCCL_HOSTID=secret-host bench --ranks 8
    first=$output
    run "$scripts/bench" --report "$work/runs"
    expect 0 "gpu 1 x Fake H200" "driver 580.1" "engine=nccl library=2.32.3" "setting NCCL_HOSTID"
    [[ $first == *"$output" ]]
    run grep -c -e secret-host -e "$work" "$work/runs"
    expect 1
}

@test "damaged files are refused" {
    bench --ranks 8
    for damage in '$d' '/,64,64,/d' '/plain,64,64/s/,3,/,2,/' '/,64,64,/s/,10/,x/' \
        '/,64,64,/s/,10[0-9.]*/,nan/' '/^copy_rate/s/3800/0/' 's/nccl-plain/other/'; do
        sed "$damage" "$work/runs" >"$work/damaged"
        run "$scripts/bench" --report "$work/damaged"
        expect 3 "cannot report"
    done
}

@test "a run that fails, hangs, is wrong or is incomplete fails the bench" {
    for flaw in "crash:exited with status 3" "hang:more than 2 s" "wrong:wrong or not checked" \
        "wrong-in-place:wrong or not checked" "unchecked:wrong or not checked" "silent:no results" \
        "short:no row for 1073741824 bytes" "skipping:no row for" "alone:it had 1 ranks"; do
        FAKE_FLAW=${flaw%%:*} bench --timeout 2
        expect 3 FAILED "${flaw#*:}"
        [[ ! -e $work/runs && $(<"$FAKE_LOG.mps") == $'-d\nquit' ]]
    done
    run "$scripts/bench" --report "$work/runs.partial"
    expect 3 "the runs are incomplete"
}

@test "bad options get one line and status 2" {
    for options in "--runs 2" "--ranks 2,x" "--device tpu" "--benchmark gather,al" --timeout \
        --fast "--benchmark ," "--benchmark hypercube --ranks 6" \
        "--benchmark verifier --device cpu" "--datatypes all" "--factor 4" "--factor 8 --device cpu" \
        "--benchmark sm-budget --ranks 3" "--benchmark training --device cpu" \
        "--benchmark types --links tcp" "--launches graph --device cpu" \
        "--output $work/absent/runs" "--report $work/absent" "--prebuilt $work"; do
        # shellcheck disable=SC2086 # an option and its value
        bench $options
        expect 2
        ((${#lines[@]} == 1))
    done
}

@test "with-mps passes on the command's status" {
    run "$scripts/with-mps" sh -c 'exit 7'
    expect 7
}

@test "with-mps runs nothing if its daemon does not start" {
    fake nvidia-cuda-mps-control 'exit 1'
    run "$scripts/with-mps" touch "$work/ran"
    expect 3 "did not start"
    [[ ! -e $work/ran ]]
    bench
    expect 3 "did not start"
    [[ ! -e $FAKE_LOG ]]
}
