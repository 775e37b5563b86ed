#!/usr/bin/env bats
# The command lines of scripts/examples, with the real muster in host memory and stand-ins for what
# starts it. Rank 1 corrupts its data, so the verdict does not depend on the machine's speed.
# shellcheck disable=SC2016,SC2154 # the fakes expand their own variables; support.bash sets others

setup() {
    load support
    unset "${!NCCL_@}" "${!MUSTER_@}" "${!SLURM_@}" RANK WORLD_SIZE
    local muster
    muster=$(realpath -m "${BUILDDIR:-$scripts/../build}/muster")
    [[ -x $muster ]] || skip "needs $muster"
    fake muster "exec '$muster' \"\$@\" --device cpu --quick -e 64K -g \"\${RANKS_EACH:-1}\""
    # Runs a command as processes 0 and 1, by the variable $1, and returns the higher status.
    fake twice 'env "$1=1" "${@:2}" & env "$1=0" "${@:2}"
        first=$?; wait $!; exit $((first > $? ? first : $?))'
    export MUSTER_FAULT=corrupt:1 MUSTER_RECORD_DIR=$work
    cd "$work" || return
}

# expect_results FOLDER
expect_results() {
    expect 1 FAIL
    jq -e '.verdict == "FAIL" and .ranks == 2' "$1/accept.json"
    grep -q '<failure' "$1/junit.xml"
    grep -q '<h1>FAIL</h1>' "$1/report.html"
}

@test "the Slurm example joins its nodes, and returns their verdict" {
    fake srun 'while [[ $1 == --* ]]; do shift; done
        ((${#MUSTER_JOB_TOKEN} == 32)) && [[ $* == *" -g 8 "* ]] || exit 99
        export SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=localhost
        exec twice SLURM_PROCID "$@"'
    SLURM_JOB_ID=$$ SLURM_GPUS_PER_NODE=h100:8 run "$scripts/examples/accept.sbatch"
    expect_results "muster-accept-$$"
}

@test "the Kubernetes example joins its pods, and returns their verdict" {
    local manifest=$scripts/examples/accept-kubernetes.yaml words settings
    read -ra words < <(sed -n 's/^ *command: \[\(.*\)\]$/\1/p' "$manifest" | tr -d '",' |
        sed 's|/results/$(JOB_UID)|results|')
    mapfile -t settings < <(sed -n 's/^ *- {name: \([A-Z_]*\), value: "\(.*\)"}$/\1=\2/p' "$manifest" |
        sed "s/muster-accept-0.muster-accept:.*/127.0.0.1:$((10000 + $$ % 10000))/")
    run twice RANK "${settings[@]}" MUSTER_JOB_TOKEN=0123456789abcdef "${words[@]}"
    expect_results results
}

@test "the GitHub example leaves its results where it uploads them from" {
    local workflow=$scripts/examples/accept-github.yml line
    line=$(sed -n 's/^ *run: //p' "$workflow")
    # Host memory has no GPUs to expect.
    RANKS_EACH=2 RUNNER_TEMP=$work run bash -e -c "${line/ --expect-gpus 8/}"
    expect_results "$work$(sed -n 's/^ *path: ${{ runner.temp }}//p' "$workflow")"
}
