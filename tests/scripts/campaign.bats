#!/usr/bin/env bats
# How scripts/campaign and scripts/bench-rails judge their records. The suites slow_hosts and
# rdma_campaign make real cuts.
# shellcheck disable=SC2154 # support.bash sets the variables

setup() {
    load support
}

# loss RANK NIC UNIX_US SILENT_US SWITCH_US
loss() {
    printf '{"event":"lost","rank":%d,"nic":"%s","peer":0,"peer_nic":"%s",' "$1" "$2" "$2"
    printf '"cause":"why","degrades":true,"unix_us":%d,"silent_us":%d,"switch_us":%d}' "${@:3}"
}

# judge SED_SCRIPT [OPTION...]: a good record of two cuts at host 1, which has rank 2, once edited.
judge() {
    sed "$1" >"$work/record" <<END
muster-campaign 1 tcp 7 2
run 1 15 2,1 2 none all_reduce_perf --soak 3
cut down 1 rail0 rail0 1000000 1030000 done
cut drop 1 rail1 rail1 2000000 2050000 done
statuses 1 1 1
said # Failover: one
said # Failover: two
results {"out_of_bounds":{"count":0},"failovers":[$(loss 2 rail0 1021000 0 2000),$(
        loss 2 rail1 2400000 320000 1500)]}
event 1 rail0 1970-01-01T00:00:01.020000
END
    run "$scripts/campaign" --report "$work/record" "${@:2}"
}

@test "a campaign's times count from the cut and from the kernel's event" {
    judge ''
    expect 0 "NIC down 1 - 2.0 2.0 23.0 23.0 3.0 3.0 10.0 met" \
        "silent drop (15) 1 320.0 320.0 1.5 1.5 401.5 401.5 351.5 351.5 402.7 met" \
        "passed: 2 of 2 cuts survived"
}

@test "a late failover fails a campaign, unless it is untimed" {
    judge s/1021000/1029000/
    expect 1 "11.0 10.0 MISSED by 1" "FAILED: 2 of 2 cuts survived, in 1 runs; 1 took too long"
    judge s/2400000/2460000/
    expect 1 "411.5 402.7 MISSED by 1"
    judge s/2400000/2460000/ --untimed
    expect 0 "MISSED by 1" "passed: 2 of 2"
}

@test "a cut before the start must be named, by a failover or as a port that is down" {
    local early='s/^cut down 1 rail0 rail0 [0-9 ]*/cut early-down 1 rail2 rail2 1 1 /
        /Failover: one/d; s/{"event"[^}]*},//'
    judge "$early"
    expect 1 "NIC down at rail2 of host 1: no failover names the NIC"
    judge "$early"'; s/"failovers"/"fallbacks":[{"kind":"port_down","ranks":[2],"nic":"rail2","degrades":true}],&/'
    expect 0 "Not timed: 1 of NIC down, before the start" "passed: 2 of 2"
}

@test "each way in which a cut can go wrong fails a campaign" {
    judge 's/"count":0/"count":1/'
    expect 1 "#wrong is not 0"
    judge 's/^statuses 1 1 1/statuses 1 0 1/'
    expect 1 "the ranks exited with [1,0,1], not 1"
    judge 's/--soak/--allow_degraded &/'
    expect 1 "the ranks exited with [1,1,1], not 0"
    judge 's/^cut drop 1 rail1/cut drop 1 rail2/'
    expect 1 "silent drop at rail2 of host 1: no failover names the NIC" \
        "rank 2 gave up rail1, which was not cut"
    judge 's/"rank":2/"rank":1/'
    expect 1 "NIC down at rail0 of host 1: no failover names the NIC"
    judge '/Failover: two/d'
    expect 1 "the text and the JSON differ"
    judge 's/2050000 done/2050000 the rail was not taken back/'
    expect 1 "silent drop at rail1 of host 1: the rail was not taken back"
    judge '/^results/d'
    expect 1 "the run did not finish"
    judge 's/2050000 done/2050000 interrupted/'
    expect 1 "FAILED: 1 of 2 cuts"
}

# judge_faults SED_SCRIPT [OPTION...]: a good record of three runs, once edited.
judge_faults() {
    local cause='rank 1 (host0, pid 8) is alive but stopped'
    sed "$1" >"$work/record" <<END
muster-campaign-faults 1 tcp 7 2 1
run 1 stop 1 2,1 2 all_reduce_perf
took 3300
statuses 3 137 3
said 0 cause: $cause
said 2 cause: $cause
analysis {"communicators":[{"causes":[{"kinds":["frozen"],"text":"$cause"}]}]}
left 3
run 2 slow 0 3 2 all_reduce_perf
took 300
statuses 0 0 0
said 0 # Straggler: rank 0 (host0, pid 9) arrives 2 ms late
left 0
run 3 healthy 0 2 2 all_reduce_perf
took 300
statuses 0 0
analysis {"communicators":[{"causes":[],"stragglers":[]}]}
left 0
END
    run "$scripts/campaign" --report "$work/record" "${@:2}"
}

@test "each way in which a diagnosis can go wrong fails a campaign" {
    judge_faults ''
    expect 0 "SIGSTOP 1 0 1 3.3" "passed: 3 of 3"
    judge_faults 's/^said 2 cause: rank 1/said 2 cause: rank 0/'
    expect 1 "process 2 said: cause: rank 0" "FAILED: 2 of 3"
    judge_faults '/^said 0 cause/d'
    expect 1 "process 0 named no cause"
    judge_faults 's/"frozen"/"died"/'
    expect 1 "muster analyze said: rank 1"
    judge_faults 's/3 137 3/3 137 137/'
    expect 1 "the processes exited with [3,137,137], not 3"
    judge_faults s/3300/7001/
    expect 1 "it took 7001 ms"
    judge_faults s/3300/7001/ --untimed
    expect 0 "passed: 3 of 3"
    judge_faults 's/Straggler: rank 0/Straggler: rank 2/'
    expect 1 "no comment names the rank" "it said: # Straggler: rank 2"
    judge_faults 's/"stragglers":\[/&{"text":"rank 1 is late"}/'
    expect 1 "muster analyze said: rank 1 is late"
    judge_faults 's/^left 0/left 2/'
    expect 1 "it left 2 records behind"
    judge_faults '/^run 3/,/^left/d'
    expect 1 "FAILED: 2 of 3"
}

# judge_acceptance SED_SCRIPT: a good record of two runs, once edited.
judge_acceptance() {
    sed "$1" >"$work/record" <<END
muster-campaign-accept 2 tcp 7 1 1
run 1 dead-nic FAIL 4 hosts
must host2 rail1
statuses 1 1 1 1
said {"verdict":"FAIL","findings":[{"part":"host2 rail1","in_doubt":false},$(
        ){"part":"host0 to host3","in_doubt":true}]}
run 2 healthy PASS 4 hosts
statuses 0 0 0 0
said {"verdict":"PASS","findings":[]}
END
    run "$scripts/campaign" --report "$work/record"
}

@test "each way in which an acceptance can go wrong fails a campaign" {
    judge_acceptance ''
    expect 0 "passed: 2 of 2"
    judge_acceptance 's/"host2 rail1"/"host2 rail0"/'
    expect 1 "no finding names host2 rail1"
    judge_acceptance 's/true/false/'
    expect 1 "it blames host0 to host3"
    judge_acceptance 's/"PASS"/"INCONCLUSIVE"/'
    expect 1 "the verdict was INCONCLUSIVE"
    judge_acceptance 's/1 1 1 1/1 1 0 1/'
    expect 1 "the processes exited with [1, 1, 0, 1]"
}

# rails SED_SCRIPT: three runs of every part, whose medians are those of the second.
rails() {
    local factor ranks
    {
        echo "muster-bench-rails 1 2"
        for factor in 9 2 1; do
            printf '%s\n' "rails 1 ${factor}00" "rails 2 $((factor * 190))" \
                "verbs muster $((factor * 9))" "verbs ib_write_bw ${factor}0"
            for ranks in 8 16 32 64; do
                printf '%s\n' "wall $ranks $((factor * ranks * ranks))" \
                    "cpu $ranks $((factor * ranks))" "memory $ranks $((factor * 1024))"
            done
        done
    } | sed "$1" >"$work/record"
    run "$scripts/bench-rails" --report "$work/record"
}

@test "the targets of the rails are judged by medians" {
    rails ''
    expect 0 "met two rails give 1.8x one: 1.90x" "met 80% of ib_write_bw: 90.0%" \
        "64 8192.00 256.000 128.000 2.0" "met the time of a rank grows at most 8x"
    rails 's/^rails 2 380/rails 2 350/'
    expect 1 "MISSED two rails give 1.8x one: 1.75x"
    rails 's/^verbs muster 18/verbs muster 15/'
    expect 1 "MISSED 80% of ib_write_bw: 75.0%"
    rails 's/^memory 64 .*/memory 64 20480/'
    expect 1 "MISSED its memory grows at most 8x from 8 to 64 ranks: 10.00x"
    rails '/^verbs ib_write_bw 20/d'
    expect 3 "not three good runs of verbs ib_write_bw"
}

@test "the campaign and the rails' benchmark refuse what they cannot use" {
    echo hello >"$work/other"
    for script in campaign bench-rails; do
        run "$scripts/$script" --report "$work/other"
        expect 2 "was not saved by $script"
        run "$scripts/$script" --prebuilt "$work"
        expect 2 "there is no program"
        run "$scripts/$script" --output
        expect 2 "--output needs a value"
    done
    run "$scripts/campaign" --transport pigeon
    expect 2 "--transport must be tcp, verbs or gpu"
    run "$scripts/campaign" --cuts 0
    expect 2 "--cuts must be a whole number"
    run "$scripts/bench-rails" --parts rails,
    expect 2 "--parts takes"
}
