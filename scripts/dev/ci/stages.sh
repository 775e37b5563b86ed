# shellcheck shell=bash disable=SC2154
# The stages of scripts/test, which sets the variables and defines the functions that they use.

# For the stages that test the library alone.
library_sources='src/common/ src/topology/ src/kernels/ src/transport/ src/engine/ verifiable/'
library_sources+=' tests/common/ tests/engine/ tests/kernels/ tests/transport/ tests/support/'
library_sources+=' tests/topology/servers.'
library_sources+=' src/formats/atomic_append. tests/verifiable/reference.'

# For the stage that only runs sweeps.
sweep_sources='src/ verifiable/ tests/support/ tests/mocks/'
sweep_sources+=' tests/perf/measure/sweep_test. tests/perf/cli/bad_usage_test.'

# These suites take long, and mostly wait. Neither --quick nor the stage `address` runs them.
long_suites='slow_*|mpi_!(sweep|output)|hosts|tune_command|perf_@(faults|netns|progress)'

# Flags of 6 bits wrap around within a short test.
narrow_flags='-g1 -DMUSTER_FLAG_BITS=6'

build_address() {
    build "$variant" CUDA=0 SANITIZE=address,undefined EXTRA_CFLAGS=-g1 tests
}

build_thread() {
    build "$variant" CUDA=0 MPI=0 SANITIZE=thread EXTRA_CFLAGS="$narrow_flags" \
        ONLY="$library_sources src/profiler/ tests/profiler/plugin_test. tests/profiler/loaded_" \
        "$variant/muster_tests" "$variant/libnccl-profiler-muster.so"
}

build_fuzz() {
    build "$folder" fuzzers
}

# Builds for later stages in the time in which tests wait. A stage repeats a build that has failed,
# and reports it then.
build_ahead() {
    local stage variant
    local -x TALLY=/dev/null
    for stage in "${stages[@]}"; do
        variant=$folder/variants/$stage
        [[ $(type -t "build_$stage") != function ]] || build_alone || true
    done
}

# Two makes must not work on the same files.
build_alone() {
    { flock 9 && "build_$stage"; } 9>"$scratch/build-$stage"
}

stage_default() {
    build "$folder" tests || return 0
    (renice -n 19 -p "$BASHPID" && build_ahead) &>/dev/null &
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

# check_installed WHAT [OPTION...] PREFIX
check_installed() {
    check "$1 is complete, and runs a sweep and a C program" "$root/scripts/dev/ci/check-install" \
        "${@:2}"
}

# The default build stands in for that of `make dist`, whose kernels take many minutes to compile.
stage_install() {
    build "$folder" install unpacked DESTDIR="$scratch" PREFIX=/installed || return 0
    check_installed "the installation" "$scratch/installed"
    check_installed "the archive's folder" --portable "$folder"/unpacked/*
    rm -r "$scratch/installed" "$folder"/{unpacked,portable}
}

stage_ptx() {
    local files
    if ((CUDA == 0)); then
        record skipped "$stage: the kernels use system scope: needs nvcc"
        return
    fi
    build "$folder" ptx || return 0
    read -ra files < <(make -s -C "$root" BUILDDIR="$folder" print-ptx_files)
    check "the kernels use system scope" "$root/scripts/dev/ci/check_ptx.py" "${files[@]}"
    check "each reduction has its multimem instruction" "$root/scripts/dev/ci/check_multimem.py" \
        "$(make -s -C "$root" BUILDDIR="$folder" print-nvcc)" "${files[@]}"
}

# clone_checkout FOLDER: with the changes that are not committed, but no file that git ignores.
clone_checkout() (
    cd "$root" &&
        git -c advice.detachedHead=false clone --quiet . "$1" &&
        { git diff --quiet HEAD || git diff-index --binary HEAD | git -C "$1" apply; } &&
        git ls-files -z --others --exclude-standard | xargs -0r cp -a --parents -t "$1"
)

# One build serves the suites, the installation and the archive, and is gone when those two are run.
stage_minimal() {
    local tree=$scratch/clone origin="a fresh clone"
    local options=(CUDA=0 MPI=0 VERBS=0 EXTRA_CFLAGS='-O0 -g0')
    if [[ ! $(git -C "$root" rev-parse --show-toplevel 2>/dev/null) -ef $root ]]; then
        record skipped "$stage: installing from a fresh clone: needs a git repository"
        origin="this folder"
    elif clone_checkout "$tree"; then
        options+=(-C "$tree")
    else
        record FAILED "$stage: cloning the checkout"
        return
    fi
    build "$tree/build" "${options[@]}" install dist DESTDIR="$scratch/staged" PREFIX=/opt/muster &&
        build "$tree/build" "${options[@]}" ONLY="$sweep_sources" tests || return 0
    run_suites 'perf_sweep perf_bad_usage' "$tree/build/muster_tests"

    mkdir "$scratch/another folder"
    tar -xf "$tree"/build/muster-*.tar.xz -C "$scratch/another folder" ||
        record FAILED "$stage: unpacking the archive"
    rm -rf "$tree"
    check_installed "the installation from $origin" "$scratch/staged/opt/muster"
    check_installed "the archive" --portable "$scratch/another folder"/*
}

stage_aarch64() {
    local status=0
    BUILDDIR=$variant "$root/scripts/cross-aarch64" WERROR=1 EXTRA_CFLAGS='-O0 -g0' \
        "$variant/all_reduce_perf" >"$scratch/log" 2>&1 || status=$?
    if ((status == 77)); then
        record skipped "$stage: all: $(tail -n 1 "$scratch/log")"
    elif ((status != 0)); then
        record FAILED "$stage: the cross build" "$scratch/log"
    else
        # Grace hosts usually have pages of 64 KiB.
        local sweep=(qemu-aarch64 -L /usr/aarch64-linux-gnu -p 65536 "$variant/all_reduce_perf"
            --device cpu -g 3 -n 2)
        check "a sweep under qemu-user" timeout 120 "${sweep[@]}" -b 8 -e 2M -f 8
        check "every type and reduction" timeout 120 "${sweep[@]}" -b 1K -e 1K -d all -o all
    fi
}

# It also leaves out suites that run the same code as others.
stage_address() {
    local left_out="$long_suites|gpu_*|rdma_*|islands|perf_@(benchmarks|options|gpu_assignment|text)"
    build_alone || return 0
    run_suites "!($left_out)" "${fixed_addresses[@]}" "$variant/muster_tests"
}

stage_thread() {
    build_alone || return 0
    local suites='fifo* property* bootstrap* engine_failure engine_split log net_* profiler_events'
    suites+=' proxy_thread'
    ((VERBS == 0)) || suites+=' verbs_traffic'
    run_suites "$suites" "${fixed_addresses[@]}" "$variant/muster_tests"
}

# The stage `thread` tests the same on the CPU. The kernels take minutes to compile, so they are
# compiled again only where they can run.
stage_wrap() {
    if ((CUDA == 0 || gpus == 0)); then
        record skipped "$stage: gpu_fifo*: needs a GPU"
        return
    fi
    build "$variant" MPI=0 EXTRA_CFLAGS="$narrow_flags" ONLY="$library_sources" \
        "$variant/muster_tests" || return 0
    run_suites 'gpu_fifo*' "$variant/muster_tests"
}

# A fixed seed makes a finding repeatable. The input that shows it is kept beside the fuzzer.
stage_fuzz() {
    local source name options
    build_alone || return 0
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
    local name status boot
    if ((VERBS == 0)); then
        record skipped "$stage: all: needs libibverbs-dev"
        return
    fi
    build "$folder" tests || return 0
    list_tests 'rdma_*' "$folder/muster_tests"
    ((${#tests[@]} > 0)) || return 0

    # Linux patches its own code by way of a breakpoint. QEMU's other CPU sometimes runs that
    # breakpoint after it has been removed, and the kernel panics. Only that is tried again.
    for boot in first second; do
        status=0
        BUILDDIR=$folder RXE_VM_TIMEOUT=900 "$root/scripts/rxe-vm" "$folder/muster_tests" --jobs 1 \
            --filter "@($(IFS='|' && echo "${tests[*]}"))" --tap=- >"$scratch/guest" 2>&1 ||
            status=$?
        grep -q 'Oops: int3' "$scratch/guest" || break
        echo "$stage: in its $boot boot, the guest's kernel crashed at a removed breakpoint"
    done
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
