# Judges the record of campaign-accept, whose head comment describes it. The last line of the report
# begins with "passed:" or "FAILED:".

def read_line($words):
    if $words[0] == "muster-campaign-accept" then
        .seed = $words[3] | .wanted = ($words[4:6] | map(tonumber) | add)
    elif $words[0] == "run" then
        .runs += [{number: $words[1], kind: $words[2], part: ($words[3:] | join(" ")), statuses: []}]
    elif $words[0] == "statuses" then .runs[-1].statuses = ($words[1:] | map(tonumber))
    elif $words[0] == "verdict" then .runs[-1].said = ($words[1:] | join(" ") | fromjson? // null)
    else . end;

def read_record: reduce (inputs | split(" ")) as $words ({runs: []}; read_line($words));

# A failed check names the part, and none names a host without naming the part's own.
def wrong_blame:
    .part as $part | ($part | split(" ")[0]) as $host
    | [.said.checks[]? | select(.outcome == "fail")]
    | (select(all(.[]; .subject != $part)) | "no failed check names \($part)"),
      (.[] | select(.subject | test("host[0-9]") and (contains($host) | not))
       | "\(.id) blames \(.subject)");

def complaints:
    (if .kind == "healthy" then ["PASS", 0] else ["FAIL", 1] end) as [$verdict, $status]
    | (select(.statuses != [range(4) | $status]) | "the processes exited with \(.statuses)"),
      (select(.said.verdict != $verdict) | "the verdict was \(.said.verdict): \(.said.summary)"),
      (select(.kind != "healthy") | wrong_blame);

def pad($width): tostring | " " * ([$width - length, 1] | max) + .;

def table_row:
    (.[0].kind + " " * 12)[:12] + (length | pad(6))
    + (map(select(.complaints == [])) | length | pad(7))
    + (map(.said.seconds // 0) | max | round | pad(13));

read_record | .runs[] |= . + {complaints: [complaints]}
| (.runs | map(select(.complaints == [])) | length) as $right
| "muster accept on four hosts with two rails each, seed \(.seed)", "",
  "kind          runs  right  longest (s)", (.runs | group_by(.kind)[] | table_row), "",
  (.runs[] | select(.complaints != []) | "run \(.number): \(.kind) \(.part)", "  " + .complaints[]),
  "\(if $right == .wanted then "passed" else "FAILED" end): \($right) of \(.wanted) runs were judged rightly"
