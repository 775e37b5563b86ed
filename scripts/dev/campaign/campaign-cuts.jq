# Judges the record of campaign-cuts, whose head comment describes it. The last line of the report
# begins with "passed:" or "FAILED:". With $timed, a missed bound fails too.

def port_down_bound_us: 10000;
def period_us: 4.096 * pow(2; .);
def is_silent: .kind | IN("down", "cable") | not;
def is_early: .kind | startswith("early-");
def kind_name:
    {down: "NIC down", cable: "cable out", drop: "silent drop", "drop-in": "lost acks",
     "drop-data": "no data", "drop-data-in": "no data in", "drop-data-out": "no data out",
     mtu: "small MTU", loss: "40% loss"}[.kind | ltrimstr("early-")];

# A rail that is not silent gets three seconds at least, and is then found by the next few checks.
def silence_bound_us:
    (3 * (.timeout | period_us)) as $periods
    | if .kind | IN("drop", "drop-in") then $periods else ([$periods, 3e6] | max) + 5e5 end;

# ---- Reading

def instant_of: split(".") | (.[0] + "Z" | fromdate) * 1e6 + (.[1] | tonumber);

def read_line($words; $rest):
    if $words[0] == "muster-campaign" then
        .transport = $words[2] | .seed = $words[3] | .wanted = ($words[4] | tonumber)
    elif $words[0] == "run" then
        .runs += [{number: $words[1], timeout: ($words[2] | tonumber), shape: $words[3],
                   rails: $words[4], rate: $words[5], command: ($words[6:] | join(" ")),
                   cuts: [], said: [], statuses: []}]
    elif $words[0] == "cut" then
        .runs[-1].cuts += [{kind: $words[1], host: ($words[2] | tonumber), nic: $words[3],
                            interface: $words[4], instant: ($words[5] | tonumber),
                            ended: ($words[6] | tonumber), outcome: ($words[7:] | join(" "))}]
    elif $words[0] == "statuses" then .runs[-1].statuses = ($words[1:] | map(tonumber))
    elif $words[0] == "said" then .runs[-1].said += [$rest]
    elif $words[0] == "results" then .runs[-1].results = ($rest | fromjson? // null)
    elif $words[0] == "event" then
        .events += [{host: ($words[1] | tonumber), interface: $words[2],
                     instant: ($words[3] | instant_of)}]
    else . end;

def read_record:
    reduce (inputs | split(" ")) as $words ({runs: [], events: []};
        read_line($words; $words[1:] | join(" ")));

# ---- Judging a run

# A port that is down from the start is a fallback, and no rail.
def losses:
    [(.results.failovers[]? | select(.event != "restored")),
     (.results.fallbacks[]? | select(.kind == "port_down") | . + {rank: .ranks[0], unix_us: 1})];

# Whether a failover of that run has the cut's NIC at either end. Verbs add a port's number.
def names($run; $cut):
    [$run.shape | split(",") | to_entries[] | .key as $host | range(.value | tonumber) | $host]
        as $hosts
    | any([.rank, .nic], [.peer, .peer_nic] | select(.[1]);
          $hosts[.[0]] == $cut.host and (.[1] | split(":")[0]) == $cut.nic);

# Gives each loss to the last cut before it that it names, as an index; to null if there is none.
def blamed_losses:
    . as $run | losses | map(. as $loss | .cut = ([$run.cuts | to_entries[]
        | select(.value as $cut | $cut.instant > 0 and $cut.instant <= $loss.unix_us
                                  and ($loss | names($run; $cut))) | .key] | max));

def expected_status:
    if (.command | contains("--allow_degraded")) or all(losses[]; .degrades | not) then 0
    else 1 end;

def faults_of_run:
    expected_status as $status
    | (if .results.out_of_bounds == null then "the run did not finish"
       elif .results.out_of_bounds.count != 0 then "#wrong is not 0" else empty end),
      (select(any(.statuses[]; . != $status))
       | "the ranks exited with \(.statuses), not \($status)"),
      (select(.results.out_of_bounds != null and (.results.failovers | length)
              != ([.said[] | select(startswith("# Failover"))] | length))
       | "the text and the JSON differ in their failovers"),
      (blamed_losses[] | select(.cut == null)
       | "rank \(.rank) gave up \(.nic), which was not cut: \(.cause)");

def faults_of_cut:
    if .outcome != "done" then .outcome
    elif is_early as $early | any(.losses[]; .degrades and ($early or .event == "lost")) | not
    then "no failover names the NIC"
    else empty end;

# A cut's times are those of the last link to move.
def add_times($events):
    . as $cut | [.losses[] | select(.event == "lost")] as $lost
    | ($lost | map(.unix_us + .switch_us) | max) as $moved
    | ([$events[] | select(.host == $cut.host and .interface == $cut.interface
                           and .instant >= $cut.instant) | .instant] | min) as $event
    | .silent = ($lost | map(.silent_us) | max)
    | .switch = ($lost | map(.switch_us) | max)
    | .outside = $moved - .instant
    | if is_silent then .bounded = $moved - .ended | .bound = silence_bound_us
      else .bounded = $moved - ($event // .instant) | .bound = port_down_bound_us end;

# A cut that the end of its run interrupted was made again in the next.
def judge_run($events):
    . as $run | blamed_losses as $losses
    | .faults = [faults_of_run]
    | .cuts = [.cuts | to_entries[] | .key as $index | .value | select(.outcome != "interrupted")
        | .timeout = $run.timeout | .is_timed = ($run.rate == "none" and .kind != "loss" and (is_early | not))
        | .losses = [$losses[] | select(.cut == $index)]
        | .faults = [faults_of_cut]
        | if .faults == [] and .is_timed then add_times($events) else . end]
    | .faults += [.cuts[] | "\(kind_name) at \(.nic) of host \(.host): \(.faults[])"];

# ---- The report

def right($width): tostring | (" " * ($width - length) // "") + .;
def left($width): . + (" " * ($width - length) // "");
def ms: (. / 100 | round) as $tenths
    | "\(if $tenths < 0 then "-" else "" end)\($tenths | fabs / 10 | floor).\($tenths | fabs % 10)";
def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def spread: (median | ms | right(9)) + (max | ms | right(8));
def is_late: .bounded > .bound;

def table:
    "                              reported by Muster (ms)            seen from outside (ms)",
    "                             silent           switch     since the cut   since the event",
    "cut             count" + "   median   worst" * 4 + "    bound",
    (group_by([is_silent, .bound, .kind])[]
     | (.[0] | kind_name + (if is_silent then " (\(.timeout))" else "" end) | left(16))
       + (length | right(5))
       + (if .[0] | is_silent then map(.silent // 0) | spread else "-" | right(17) end)
       + (map(.switch) | spread) + (map(.outside) | spread) + (map(.bounded) | spread)
       + (.[0].bound | ms | right(9))
       + (map(select(is_late)) | if length == 0 then "  met" else "  MISSED by \(length)" end)),
    "",
    "The cut is timed from the start of its command. The event is the kernel's news that",
    "the port is down, or the end of the command that starts a drop.",
    "In brackets is NCCL_IB_TIMEOUT.";

def describe_failure:
    "FAILED run \(.number), on hosts of \(.shape) ranks and \(.rails) rails",
    "  NCCL_IB_TIMEOUT=\(.timeout) \(.command)",
    "  \(.faults[])", "    \([.said[] | select(startswith("# Failover") | not)][:10][])", "";

read_record | .events as $events | .runs |= map(judge_run($events))
| [.runs[] | select(.faults == []) | .cuts[]] as $passed
| ($passed | map(select(.is_timed))) as $measured
| ($measured | map(select(is_late)) | length) as $late
| "Cuts over \(.transport), seed \(.seed)", "",
  (.runs[] | select(.faults != []) | describe_failure),
  ($measured | select(length > 0) | table),
  ($passed | map(select(.is_timed | not)) | group_by([is_early, .kind])[]
   | "Not timed: \(length) of \(.[0] | kind_name + if is_early then ", before the start"
       elif .kind == "loss" then "" else ", on slowed rails" end)"),
  (if ($passed | length) == .wanted and all(.runs[]; .faults == [])
      and ($late == 0 or ($timed | not))
   then "passed" else "FAILED" end)
  + ": \($passed | length) of \(.wanted) cuts survived, in \(.runs | length) runs; "
  + "\($late) took too long"
