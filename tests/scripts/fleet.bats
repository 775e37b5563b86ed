#!/usr/bin/env bats
# muster fleet run and the health check, under real Slurm and mpirun in the bed of netns-bed. Where
# only the starting of jobs is tested, the hosts run fake_fleet_program.
# shellcheck disable=SC2016,SC2154,SC2317 # the functions run in the bed; support.bash sets variables

setup_file() {
    export bed_status=0
    "$BATS_TEST_DIRNAME/../../scripts/netns-bed" run netns-bed slurm start || bed_status=$?
}

setup() {
    load support
    unset "${!NCCL_@}" "${!MUSTER_@}" "${!SLURM_@}" RANK WORLD_SIZE
    build=$(realpath -m "${BUILDDIR:-$scripts/../build}")
    [[ -x $build/muster ]] || skip "needs $build/muster"
    ((bed_status != 77)) || skip "needs user namespaces and Slurm"
    export FAKE=$work/fake PATH=$build:$PATH MUSTER_RECORD_DIR=$work/records scripts work
    mkdir "$FAKE"
    ln -s "$BATS_TEST_DIRNAME/fake_fleet_program" "$FAKE/muster"
    cd "$work" || return
}

# in_bed HOSTS FUNCTION: a command that fails in it fails the test.
in_bed() {
    export -f "${2?}" fleet await
    timeout 100 "$scripts/netns-bed" -n "$1" run bash -exo pipefail -c "$2"
}

# fleet STATUS OPTION...
fleet() {
    local status=0
    netns-bed slurm muster fleet run --out out --programs "$FAKE" "${@:2}" >printed 2>&1 || status=$?
    cat printed
    ((status == $1))
}

await() {
    timeout 30 bash -c "until $1; do sleep 0.05; done"
}

@test "a dead host, a slow NIC and a choked trunk are named, and nothing else" {
    run "$scripts/campaign" --prebuilt "$build" --fleet --faults 1 --hosts 6 --output summary.csv
    expect 0 "1 of 1 runs were judged rightly"
}

@test "hosts that are down, drained, busy or hung are findings, and the others go on" {
    scenario() {
        netns-bed slurm start
        netns-bed slurm scontrol update NodeName=host0 State=DOWN Reason=fire
        netns-bed slurm scontrol update NodeName=host1 State=DRAIN Reason=repair
        netns-bed slurm sbatch --nodelist=host2 --output=/dev/null --wrap 'touch busy; sleep 100'
        await 'test -e busy'
        echo 'sleep 100' >"$FAKE/host3-accept"
        echo '((size < 3)) || verdict=FAIL findings=$(cat "$FAKE/finding")' >"$FAKE/host4-accept"
        jq -n '{outcome: "fail", blame: "gpu", in_doubt: false, hosts: ["host5"], devices: ["GPU 3"],
            part: "host5 GPU 3", text: "host5 GPU 3 corrupts data."}' >"$FAKE/finding"
        fleet 1 --hosts 'host[0-6],host9' --start-timeout 3 --job-timeout 3
        netns-bed slurm muster fleet judge out --drain-list >drained || true
        await '[[ $(netns-bed slurm squeue -ho %j) == wrap ]]'
    }
    in_bed 7 scenario
    jq -r '.findings[] | .outcome + " " + .text' out/run.json >findings
    grep 'fail host0: .* down (fire)' findings
    grep 'inconclusive host1: .* drained (repair)' findings
    grep 'inconclusive host2: .* PENDING' findings
    grep 'fail host3: the job had not ended after 3 s' findings
    grep 'inconclusive host9: Slurm has no node' findings
    grep 'fail host5 GPU 3 corrupts data' findings
    (($(wc -l <findings) == 6 && $(grep -c 'host[46] accept 2' "$FAKE/calls") == 2))
    [[ $(cut -d ' ' -f 1 drained | sort | xargs) == 'host0 host3 host5' ]]
}

@test "a run that is interrupted or killed leaves no job, and resumes" {
    scenario() {
        netns-bed slurm start
        echo 'touch "$FAKE/hung"; sleep 100' >"$FAKE/host1-links"
        set -m
        for signal in INT KILL; do
            rm -f "$FAKE/hung"
            netns-bed slurm muster fleet run --out out --programs "$FAKE" --hosts 'host[0-1]' 2>"$signal" &
            await 'test -e "$FAKE/hung"'
            fleet 2 --hosts 'host[0-1]' && grep 'another run is using' printed
            kill "-$signal" $!
            wait $! || echo "status $?" >>"$signal"
            await '[[ -z $(netns-bed slurm squeue -h) ]]'
            jq -e '.verdict == "INCONCLUSIVE" and (.finished | not)' out/run.json
        done
        rm "$FAKE/host1-links"
        fleet 2 --hosts 'host[0-2]' && grep 'a run with other hosts' printed
        fleet 2 --hosts 'host[0-1]' --quick && grep 'a run with other options' printed
        fleet 0 --hosts 'host[0-1]'
        cp "$FAKE/calls" calls
        fleet 0 --hosts 'host[0-1]' && grep 'every job was done earlier' printed
    }
    in_bed 2 scenario
    grep 'interrupted by SIGINT' INT
    grep 'status 3' INT
    (($(grep -c 'accept 1' calls) == 2))
    cmp calls "$FAKE/calls"
}

@test "in an allocation, no host is blamed if the programs are missing or the allocation ends" {
    scenario() {
        netns-bed slurm start
        local run=(netns-bed slurm salloc --kill-command=CONT '--nodelist=host[1-2]' muster fleet run --out out)
        "${run[@]}" --hosts host0 2>outside || true
        "${run[@]}" --programs /nowhere >nowhere || true
        echo 'scancel "$SLURM_JOB_ID"; sleep 100' >"$FAKE/host1-links"
        "${run[@]}" --programs "$FAKE" 2>cancelled || true
        jq -e '[.findings[].check] == ["finished"]' out/run.json
        rm "$FAKE/host1-links"
        "${run[@]}" --programs "$FAKE"
    }
    in_bed 3 scenario
    grep -E 'the allocation [0-9]+ has ended' cancelled
    grep 'host0 is not in this allocation' outside
    grep 'no host has run a job.*/nowhere/muster' nowhere
    grep ^INCONCLUSIVE nowhere
    jq -e '.verdict == "PASS" and .hosts == ["host1", "host2"] and .rounds == 3' out/run.json
}

@test "under mpirun, a host that is lost on the way is named, and its partner is not" {
    ldd "$build/muster" | grep -q libmpi || skip "needs a build with MPI"
    scenario() {
        export OMPI_MCA_plm_rsh_agent=$FAKE/agent OMPI_MCA_plm_rsh_no_tree_spawn=1
        printf '#!/bin/sh\n[ ! -e "$FAKE/$1-lost" ] && exec netns-bed ssh "$@"\necho no route >&2; exit 255\n' >"$FAKE/agent"
        chmod +x "$FAKE/agent"
        ip address add 10.77.0.254/24 dev switch0
        echo 'touch "$FAKE/host0-lost"' >"$FAKE/host0-accept"
        muster fleet run --launcher 'mpirun --allow-run-as-root' --hosts 'host[0-2]' --out out --programs "$FAKE" || (($? == 1))
    }
    in_bed 3 scenario
    jq -e '[.findings[].text] == ["host0: it ran jobs at first, but later the job did not start (no route)."]' out/run.json
}

@test "the health check drains only the bad node, with its reason" {
    scenario() {
        printf '#!/bin/bash\nexport PATH=%q SLURM_CONF=/run/slurm/slurm.conf MUSTER_HEALTH_FOLDER=%q NCCL_SOCKET_IFNAME=rail
            [[ ! -e %q ]] || exec %q --device cpu -e 64K --expect-nics 2\n' \
            "$PATH" "$work/health" "$work/armed" "$scripts/examples/slurm-health-check" >check
        chmod +x check
        netns-bed slurm start "HealthCheckProgram=$work/check" HealthCheckInterval=1 HealthCheckNodeState=IDLE
        netns-bed cut 1 1 cable
        touch armed
        await '[[ -e health/host0/accept.json && $(netns-bed slurm sinfo -hn host1 -o %T) == drained ]]'
        netns-bed slurm sinfo -hNo '%N %T %E' >nodes
    }
    in_bed 2 scenario
    grep 'host0 idle none' nodes
    grep 'host1 drained muster FAIL.*nics' nodes
    jq -e '.verdict == "PASS"' health/host0/accept.json
}

@test "bad usage starts no job, and changes no folder" {
    mkdir full && touch full/notes
    run muster fleet run --hosts 'a[1-2]' --out full
    expect 2 "has files, but no run.json"
    [[ $(ls -A full) == notes ]]
    for case in '--hosts=a[2-1] rising' '--blocking=0.5 --blocking' '--launcher=ssh srun' '--soak=x --soak' \
        '--topology=full/notes full/notes' '--programs=bin --programs' '--hosts=a[1-20000] at most'; do
        run muster fleet run --hosts 'a[1-2]' --out out "${case%% *}"
        expect 2 "${case#* }"
    done
    run muster fleet walk
    expect 2 "the first word must be a COMMAND"
    [[ ! -e out ]]
}

@test "a run that was saved in version 1 is still judged" {
    cp "$BATS_TEST_DIRNAME/../tools/fleet/run-1.json" run.json
    rm -r "$FAKE"
    run muster fleet judge .
    expect 1 "host1 rail0: the rate is 59% too low" "the trunk between leaf0 and leaf1"
}
