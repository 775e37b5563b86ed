# Judges the record of campaign-faults, whose head comment describes it. The last line of the report
# begins with "passed:" or "FAILED:". With $timed, a late diagnosis fails too.

def grace_ms: 5000;

# What the diagnosis must say after the culprit's name, and what muster analyze must call it.
def kinds: {
    kill: {name: "kill", words: "is gone", cause: "died"},
    stop: {name: "SIGSTOP", words: "is alive but (stopped|frozen)", cause: "frozen"},
    skip: {name: "skipped call", words: "is running, but never called it", cause: "absent"},
    mismatch: {name: "mismatched call", words: "called [a-z_]+ of", cause: "mismatch"},
    stall: {name: "stuck rank", words: "(called|started) it, but .* no progress", cause: "stuck"},
    link: {name: "dropped link", cause: "link"},
    slow: {name: "slow rank"},
    healthy: {name: "healthy, under load"}};

def read_line($words):
    if $words[0] == "muster-campaign-faults" then
        .bed = $words[2] | .seed = $words[3] | .wanted = ($words[4:6] | map(tonumber) | add)
    elif $words[0] == "run" then
        .runs += [{number: $words[1], kind: $words[2], culprit: ($words[3] | tonumber),
                   shape: $words[4], timeout: ($words[5] | tonumber),
                   command: ($words[6:] | join(" ")), said: [], statuses: []}]
    elif $words[0] == "took" then .runs[-1].took = ($words[1] | tonumber)
    elif $words[0] == "left" then .runs[-1].left = ($words[1] | tonumber)
    elif $words[0] == "statuses" then .runs[-1].statuses = ($words[1:] | map(tonumber))
    elif $words[0] == "said" then
        .runs[-1].said += [{process: ($words[1] | tonumber), line: ($words[2:] | join(" "))}]
    elif $words[0] == "analysis" then .runs[-1].analysis = ($words[1:] | join(" ") | fromjson? // null)
    else . end;

def read_record: reduce (inputs | split(" ")) as $words ({runs: []}; read_line($words));

# ---- Judging a run. Each of these gives what is wrong with it.

def survivors: [range(.statuses | length)] - (if .kind | IN("kill", "stop") then [.culprit] else [] end);

def wrong_statuses($wanted):
    select(.statuses == [] or any(.statuses[survivors[]]; . != $wanted))
    | "the processes exited with \(.statuses), not \($wanted)";

def right_cause:
    if .kind == "link" then
        "^cause.*(\\(host\(.culprit), [^)]*\\), NIC rail|NIC rxe_\(["a", "b", "-"][.culprit])).* delivers nothing"
    else "^cause: rank \(.culprit) \\([^)]*\\) \(kinds[.kind].words)" end;

# A host that is cut off may have several links.
def wrong_diagnoses:
    right_cause as $right | survivors[] as $process
    | [.said[] | select(.process == $process) | .line | select(startswith("cause"))] as $causes
    | if $causes == [] then "process \($process) named no cause"
      else $causes[] | select(test($right) | not) | "process \($process) said: \(.)" end;

def wrong_analysis:
    . as $run | [.analysis.communicators[]?.causes[]]
    | if . == [] then "muster analyze named no cause"
      else .[] | select(all(.kinds[]; . != kinds[$run.kind].cause)
                        or ("cause: " + .text | test($run | right_cause) | not))
           | "muster analyze said: \(.text)" end;

def lateness: select(.took > 1000 * .timeout + grace_ms) | "it took \(.took) ms";

def accusations($but):
    (.said[].line | select(startswith($but) | not) | "it said: \(.)"),
    (.analysis.communicators[]? | (.causes[], .stragglers[]) | "muster analyze said: \(.text)"),
    (select(.left != 0) | "it left \(.left) records behind");

def complaints:
    "# Straggler: rank \(.culprit) (" as $named
    | if .left == null then "the run did not finish"
      elif .kind == "healthy" then wrong_statuses(0), accusations("\n")
      elif .kind == "slow" then
          wrong_statuses(0), accusations($named),
          (select(all(.said[].line; startswith($named) | not)) | "no comment names the rank")
      else wrong_statuses(3), wrong_diagnoses, wrong_analysis, (select($timed) | lateness) end;

# ---- The report

def pad($width): tostring | " " * ([$width - length, 1] | max) + .;

def table_row:
    (kinds[.[0].kind].name + " " * 20)[:20] + (length | pad(6))
    + (map(select(.culprit == 0 and .kind != "healthy")) | length | pad(8))
    + (map(select(.complaints == [])) | length | pad(7))
    + (if .[0].kind | IN("slow", "healthy") then "-" else map(.took // 0) | max / 1000 end | pad(13));

read_record | .runs[] |= . + {complaints: [complaints]}
| (.runs | map(select(.complaints == [])) | length) as $right
| "Faults with \(.bed), seed \(.seed), timeout \(.runs[0].timeout) s", "",
  "kind                  runs  rank 0  right  longest (s)",
  (.runs | group_by(.kind)[] | table_row), "",
  (.runs[] | select(.complaints != [])
   | "run \(.number): \(.kind) \(.culprit) of \(.shape): \(.command)", "  " + .complaints[]),
  "\(if $right == .wanted then "passed" else "FAILED" end): \($right) of \(.wanted) runs were judged rightly"
