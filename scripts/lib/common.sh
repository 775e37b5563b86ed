# shellcheck shell=bash
# What all scripts share. They exit as the programs do: 1 a check failed, 2 bad usage, 3 could not
# run or finish.

# shellcheck disable=SC2034 # the scripts that include this file use it
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# Numbers are parsed and printed with a decimal point.
export LC_ALL=C

# Containers and health checks often run as root, which Open MPI otherwise refuses.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

complain() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

refuse() {
    complain "$@"
    exit 2
}

fail() {
    complain "$@"
    exit 3
}

have() {
    command -v "$1" >/dev/null
}

# Prints the comment that opens the script, and exits.
show_help() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit 0
}

# need_value OPTION [VALUE...]
need_value() {
    [[ -n ${2-} ]] || refuse "$1 needs a value"
}

# need_number OPTION VALUE LEAST MOST
need_number() {
    if [[ ! $2 =~ ^[1-9][0-9]{0,8}$ ]] || (($2 < $3 || $2 > $4)); then
        refuse "$1 must be a whole number from $3 to $4, not '$2'"
    fi
}

# The time limit is for a server whose driver hangs.
query_gpus() {
    timeout 20 nvidia-smi --query-gpu="$1" --format=csv,noheader
}

# Prints how many GPUs a CUDA program will see. A driver that does not answer is a fault.
count_gpus() {
    local names visible
    if ! have nvidia-smi; then
        echo 0
    elif [[ -v CUDA_VISIBLE_DEVICES ]]; then
        # An entry of -1 ends the list. A UUID may hold those two characters too.
        names=,$CUDA_VISIBLE_DEVICES
        names=${names%%,-1*}
        IFS=, read -ra visible <<<"${names#,}"
        echo "${#visible[@]}"
    else
        names=$(query_gpus name) || fail "nvidia-smi cannot list the GPUs: ${names//$'\n'/ }"
        wc -l <<<"$names"
    fi
}
