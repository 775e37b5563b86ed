# shellcheck shell=bash
# Seeded choices for the campaigns.

# seed_dice SEED RUN: each run has choices of its own, so that it can be repeated alone.
seed_dice() {
    dice=$((($1 * 7919 + $2 * $2 * 104729) % 2147483648))
}

# roll SIDES: sets `rolled`. $RANDOM gives other numbers in other versions of bash.
roll() {
    dice=$(((dice * 1103515245 + 12345) % 2147483648))
    rolled=$(((dice >> 12) % $1))
}

# pick VARIABLE CHOICE...
pick() {
    roll $(($# - 1))
    printf -v "$1" %s "${@:rolled+2:1}"
}
