# Rewrites a text of --help in the conventions by which help2man finds sections and examples.

function open_section(name) {
    if (section != name)
        printf "\n*%s*\n\n", name
    section = name
}

# help2man takes the first word for the program's name.
/^Usage: \[mpirun / {
    launched = $0
    sub(/\[mpirun[^]]*\] /, "")
    sub(/^Usage: \[/, "  or:  ", launched)
    sub(/\]/, "", launched)
    print $0 "\n" launched
    next
}

/^Options \(.*\):$/ {
    open_section("Options")
    print toupper(substr($0, 10, 1)) substr($0, 11, length($0) - 12) ".\n"
    next
}

/^(Options|Environment|Examples):$/ {
    open_section(substr($0, 1, length($0) - 1))
    next
}

sub(/^Exit status: /, "") {
    open_section("Exit status")
}

# A prompt keeps help2man from filling the lines of examples.
/^  (#|(muster|mpirun|srun) )/ || (section == "Examples" && /^  /) {
    open_section("Examples")
    print /^  #/ ? "\n" substr($0, 3) "\n" : "  $ " substr($0, 3)
    next
}

# Prose after the options describes the program.
/^[^ ].*[^:]$/ && (section == "Options" || section == "Examples") {
    open_section("Description")
}

# The words that an option takes continue its line.
section == "Options" && /^        +[^ -]/ {
    match($0, /^ +/)
    print substr($0, 1, RLENGTH) "Choices: " substr($0, RLENGTH + 1)
    next
}

{ print }
