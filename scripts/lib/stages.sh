# shellcheck shell=bash disable=SC2154
# The stages of scripts/test, which sets the variables and defines the functions that they use.

# For the stages that test the library alone.
library_sources='src/common/ src/topology/ src/kernels/ src/transport/ src/engine/ verifiable/'
library_sources+=' tests/common/ tests/engine/ tests/kernels/ tests/transport/ tests/support/'
library_sources+=' tests/perf/saved. tests/topology/servers.'

stage_default() {
    build "$folder" tests || return 0
    ((CUDA == 1)) || record skipped "$stage: compiling the GPU code: needs nvcc"
    run_everything "$folder"
}

stage_scripts() {
    local file line results status
    for file in "$root"/tests/scripts/*.bats; do
        status=0 results=0
        bats --tap "$file" </dev/null >"$scratch/log" 2>&1 || status=$?
        while read -r line; do
            case $line in
            ok*'# skip'*) record skipped "$stage: ${line#ok +([0-9]) }" ;;
            ok*) record passed "$stage: ${line#ok +([0-9]) }" ;;
            *) continue ;;
            esac
            results=$((results + 1))
        done <"$scratch/log"
        if ((status != 0 || results == 0)); then
            record FAILED "$stage: ${file##*/}" <(grep -v '^ok' "$scratch/log")
        fi
    done
}

stage_install() {
    build "$folder" install DESTDIR="$scratch" PREFIX=/installed || return 0
    check "only the header's functions are exported, and a C program can use them" \
        "$root/scripts/lib/check-install" "$scratch/installed"
}

stage_ptx() {
    local files
    if ((CUDA == 0)); then
        record skipped "$stage: the kernels use system scope: needs nvcc"
        return
    fi
    build "$folder" ptx || return 0
    read -ra files < <(make -s -C "$root" BUILDDIR="$folder" print-ptx_files)
    check "the kernels use system scope" awk -f "$root/scripts/lib/check-ptx.awk" "${files[@]}"
    check "each reduction has its multimem instruction" "$root/scripts/lib/check-multimem" \
        "$(make -s -C "$root" BUILDDIR="$folder" print-nvcc)" "${files[@]}"
}

stage_minimal() {
    build "$variant" CUDA=0 MPI=0 VERBS=0 EXTRA_CFLAGS='-O0 -g0' tests || return 0
    run_suites 'perf_sweep perf_refusals' "$variant/muster_tests"
}

# The suites that it names are slow, and mostly wait or repeat what others do.
stage_address() {
    build "$variant" CUDA=0 SANITIZE=address,undefined EXTRA_CFLAGS=-g1 tests || return 0
    run_suites '!(gpu_*|rdma_*|slow_*|mpi_faults|mpi_flight|perf_faults|islands)' \
        "${fixed_addresses[@]}" "$variant/muster_tests"
}

stage_thread() {
    build "$variant" CUDA=0 MPI=0 SANITIZE=thread EXTRA_CFLAGS=-g1 ONLY="$library_sources" \
        "$variant/muster_tests" || return 0
    local suites='fifo* property* bootstrap* engine_failure engine_split inquest log net_*'
    ((VERBS == 0)) || suites+=' verbs_traffic'
    run_suites "$suites" "${fixed_addresses[@]}" "$variant/muster_tests"
}

# The kernels take minutes to compile, which is wasted where they cannot run.
stage_wrap() {
    build "$variant" CUDA=$((CUDA == 1 && gpus > 0)) MPI=0 EXTRA_CFLAGS=-DMUSTER_FLAG_BITS=6 \
        ONLY="$library_sources" "$variant/muster_tests" || return 0
    run_suites 'fifo* property* gpu_fifo*' "$variant/muster_tests"
}

# A fixed seed makes a finding repeatable. The input that shows it is kept beside the fuzzer.
stage_fuzz() {
    local source name options
    install_fuzz_packages
    build "$folder" fuzzers || return 0
    for source in "$root"/tests/fuzz/*_fuzz.c; do
        name=$(basename "$source" _fuzz.c)
        mkdir "$scratch/$name"
        options=(-seed=1 -max_total_time=3 -timeout=20 -artifact_prefix="$variant/fuzz/$name-"
            "$scratch/$name")
        [[ ! -d ${source%_fuzz.c}.seeds ]] || options+=("${source%_fuzz.c}.seeds")
        [[ ! -f ${source%_fuzz.c}.dict ]] || options+=(-dict="${source%_fuzz.c}.dict")
        check "$name" "${fixed_addresses[@]}" "$variant/fuzz/${name}_fuzz" "${options[@]}"
    done
}

# Starting anything in the guest is slow, so one program runs all the tests.
stage_rdma() {
    local name status=0
    if ((VERBS == 0)); then
        record skipped "$stage: all: needs libibverbs-dev"
        return
    fi
    build "$folder" tests || return 0
    list_tests 'rdma_*' "$folder/muster_tests"
    ((${#tests[@]} > 0)) || return 0
    BUILDDIR=$folder RXE_VM_TIMEOUT=900 "$root/scripts/rxe-vm" "$folder/muster_tests" --jobs 1 \
        --filter "@($(IFS='|' && echo "${tests[*]}"))" --tap=- >"$scratch/guest" 2>&1 || status=$?
    if ((status == 77)); then
        record skipped "$stage: all: $(tail -n 1 "$scratch/guest")"
        return
    fi
    grep -vE '^ok - ' "$scratch/guest" >"$scratch/log" || true
    for name in "${tests[@]}"; do
        record_tap "$stage" "$name" "$scratch/guest" "$scratch/log"
    done
    ((status <= 1)) || record FAILED "$stage: the guest: status $status" "$scratch/log"
}
