# shellcheck shell=bash
# Seeded random choices for the campaigns. $RANDOM gives other numbers in other versions of bash.

# seed_random SEED RUN: each run has choices of its own, so that it can be repeated alone.
seed_random() {
    random_state=$((($1 * 7919 + $2 * $2 * 104729) % 2147483648))
}

# draw COUNT: sets `drawn` to a number below COUNT.
draw() {
    random_state=$(((random_state * 1103515245 + 12345) % 2147483648))
    drawn=$(((random_state >> 12) % $1))
}

# pick VARIABLE CHOICE...
pick() {
    draw $(($# - 1))
    printf -v "$1" %s "${@:drawn+2:1}"
}
