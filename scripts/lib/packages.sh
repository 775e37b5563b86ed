# shellcheck shell=bash
# Installs missing packages on Debian and Ubuntu. Include common.sh first.

apt_as_root() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    (($(id -u) == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" "$@" >&2
}

# One unreachable source fails the update, though the others may hold all that is needed.
update_package_lists() {
    apt_as_root update || complain "apt-get update failed; trying with the lists it has"
}

install_packages() {
    local package missing=()
    if ! have apt-get; then
        complain "there is no apt-get, so nothing is installed; this needs the equivalents of: $*"
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    (($(id -u) == 0)) || have sudo ||
        fail "there is no sudo; as root, run: apt-get install ${missing[*]}"
    complain "installing ${missing[*]}"
    update_package_lists
    apt_as_root install -y --no-install-recommends "${missing[@]}" ||
        fail "cannot install ${missing[*]}"
}

# install_build_packages [PACKAGE...]: what make needs, and these. A site's own MPI is left alone.
install_build_packages() {
    local packages=(build-essential libexpat1-dev libjansson-dev "$@")
    if [[ ${MPI-} != 0 && -z ${MPI_HOME-} ]] && ! mpicc --showme:incdirs &>/dev/null; then
        packages+=(libopenmpi-dev openmpi-bin)
    fi
    [[ ${VERBS-} == 0 ]] || packages+=(libibverbs-dev ibverbs-providers)
    install_packages "${packages[@]}"
}

# What scripts/rxe-vm needs.
install_guest_packages() {
    install_packages qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ibverbs-providers
}

# fetch_promtool FOLDER: installing Debian's package would start a server, so it is only unpacked.
fetch_promtool() {
    local package=prometheus scratch
    if have promtool || [[ -x $1/promtool ]] || ! have apt-get; then
        return
    fi
    apt-cache show prometheus &>/dev/null || update_package_lists
    [[ $(apt-cache show promtool 2>/dev/null) != *Version:* ]] || package=promtool
    mkdir -p "$1"
    scratch=$(mktemp -d)
    (cd "$scratch" && apt-get -qq download "$package" && dpkg -x ./*.deb . &&
        mv usr/bin/promtool "$1") 2>/dev/null || complain "cannot fetch promtool from $package"
    rm -rf "$scratch"
}

# What `netns-bed slurm` needs. A site's own Slurm is left alone. Without /etc/slurm/slurm.conf, the
# services of these packages do not start.
install_slurm_packages() {
    have srun || install_packages slurmctld slurmd slurm-client
}

# What `make fuzzers` needs.
install_fuzz_packages() {
    [[ -n ${FUZZ_CC-} ]] || install_packages clang libclang-rt-dev
}
