# shellcheck shell=bash disable=SC2154 # hosts.sh sets the variables
# Prints what happened in a test bed for beds.py, as one JSON object to a line. Nothing here starts
# a process. An object is begin_object, any members, and end_object.

begin_object() {
    separator='{'
}

end_object() {
    echo '}'
}

# put_value NAME JSON
put_value() {
    printf '%s"%s":%s' "$separator" "$1" "$2"
    separator=,
}

# put_list NAME JSON...
put_list() {
    local IFS=,
    put_value "$1" "[${*:2}]"
}

# quote_list TEXT...: sets `quoted` to a JSON list of the texts.
quote_list() {
    local text items=() IFS=,
    for text in "$@"; do
        text=${text//\\/\\\\}
        items+=("\"${text//\"/\\\"}\"")
    done
    quoted="[${items[*]}]"
}

# put_text NAME TEXT
put_text() {
    quote_list "$2"
    put_value "$1" "${quoted:1:-1}"
}

# put_texts NAME TEXT...
put_texts() {
    quote_list "${@:2}"
    put_value "$1" "$quoted"
}

# put_file NAME FILE: the JSON that a program has written, or null.
put_file() {
    local lines=()
    [[ ! -e $2 ]] || mapfile -t lines <"$2"
    put_value "$1" "${lines[*]:-null}"
}

# Of the job that has ended: its statuses, the comments of rank 0, and each process's stderr without
# the lines that hold paths.
put_job() {
    local process line lines=() streams=()
    put_list statuses "${statuses[@]}"
    while read -r line; do [[ $line != '# '* ]] || lines+=("$line"); done <"$job/out.0"
    put_texts comments "${lines[@]}"
    for process in "${!pids[@]}"; do
        lines=()
        while read -r line; do [[ $line == *"$job"* ]] || lines+=("$line"); done <"$job/err.$process"
        quote_list "${lines[@]}"
        streams+=("$quoted")
    done
    put_list stderr "${streams[@]}"
}
