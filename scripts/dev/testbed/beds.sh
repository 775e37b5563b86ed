# shellcheck shell=bash disable=SC2154 # common.sh sets $root
# What the scripts share that run the programs in a test bed. Include common.sh first.

# find_programs PREBUILT NAME...: sets `programs` to their folder. Without PREBUILT, it builds.
find_programs() {
    local name
    programs=$(realpath -m "${1:-${BUILDDIR:-$root/build}}")
    [[ -n $1 ]] || make -C "$root" --no-print-directory -j"$(nproc)" BUILDDIR="$programs" >&2 ||
        fail "the build failed"
    for name in "${@:2}"; do
        [[ -x $programs/$name ]] || refuse "there is no program $programs/$name"
    done
}

# in_bed tcp|verbs HOSTS RAILS SECONDS COMMAND...: the guest always has two hosts on two rails, and
# only it has a time limit. Where this already runs in the guest, it boots no other.
in_bed() {
    local name settings=()
    if [[ $1 == tcp ]]; then
        "$root/scripts/netns-bed" -n "$2" -r "$3" run "${@:5}"
    elif [[ -n ${RXE_VM-} ]]; then
        "${@:5}"
    else
        for name in "${!NCCL_@}" "${!MUSTER_@}"; do settings+=("$name=${!name}"); done
        BUILDDIR=${BUILDDIR:-$programs} RXE_VM_TIMEOUT=$4 "$root/scripts/rxe-vm" \
            env "${settings[@]}" "${@:5}"
    fi
}

# save_record FILE COMMAND...: the file is replaced only if the command succeeds.
save_record() {
    if [[ -d $1 ]] || ! touch -- "$1.partial" 2>/dev/null; then
        refuse "cannot write '$1'"
    fi
    "${@:2}" >"$1.partial" || fail "stopped; the runs so far are in $1.partial"
    mv -- "$1.partial" "$1"
    complain "the runs are in $1"
}

# need_record FILE FIRST_WORD [VERSION]
need_record() {
    [[ -f $1 && -r $1 ]] || refuse "cannot read '$1'"
    [[ $(head -c $((${#2} + 3)) -- "$1" | tr -d '\0') == "$2 ${3:-1} " ]] ||
        refuse "'$1' was not saved by ${0##*/}"
}
