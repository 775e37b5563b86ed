"""--benchmark verifier: the time to check 1 GiB of each datatype, against the time to copy it."""
from dev.bench.jobs import Setup, run_program
from dev.bench.verdicts import Verdicts
from dev.summary import Key, Samples, Summary


def measure(setup: Setup, samples: Samples) -> None:
    command = [str(setup.programs / "verify_time"), setup.device]
    for _ in range(setup.runs):
        for line in run_program(command, setup.timeout, "verify_time").splitlines():
            datatype, operator, check, copy = line.split()
            samples.add(Key("check_us", datatype=datatype, operator=operator), float(check))
            samples.add(Key("copy_us", datatype=datatype, operator=operator), float(copy))


def report(summary: Summary, verdicts: Verdicts) -> None:
    print("\nChecking 1 GiB: median times in us\n          data       check        copy  copies")
    copies = {}
    for key in summary.keys("check_us"):
        name = f"{key.datatype} {key.operator}"
        check, copy = summary.median(key), summary.median(key._replace(measurement="copy_us"))
        copies[name] = check / copy
        print(f"{name:>14} {check:11.2f} {copy:11.2f} {check / copy:7.2f}")
    worst = max(copies, key=copies.__getitem__)
    verdicts.target(copies[worst] <= 3,
                    f"verifier, at most 3 copies of 1 GiB: {copies[worst]:.2f} copies ({worst})")
