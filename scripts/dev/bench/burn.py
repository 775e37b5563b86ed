"""--benchmark burn: the power of `muster burn`, what its checks cost, and what they find."""
import json
import tempfile
from pathlib import Path

from dev.bench.jobs import JobError, Setup, run_each, run_program
from dev.bench.verdicts import Verdicts
from dev.summary import Key, Samples, Summary

LOOPS = ("plain", "checked")
FULL_SECONDS = 300


def measure_checks(setup: Setup, samples: Samples) -> None:
    command = [str(setup.programs / "burn_targets"), setup.device, str(setup.runs)]
    for line in run_program(command, setup.timeout + 10 * setup.runs, "burn_targets").splitlines():
        kind, *words = line.split()
        if kind == "rate":
            for loop, rate, watts in zip(LOOPS, words[1::2], words[2::2]):
                key = Key("gemm_tflops", datatype=words[0], configuration=loop)
                samples.add(key, float(rate))
                samples.add(key._replace(measurement="gemm_watts"), float(watts))
        elif kind == "planted":
            samples.add(Key("found_errors", datatype=words[0]), int(words[1]))
            samples.add(Key("planted_errors", datatype=words[0]), int(words[2]))
        else:
            samples.note("absent" if kind == "absent" else "failed", line)


def measure_burn(setup: Setup, samples: Samples) -> None:
    """A burn that fails still leaves its figures."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "burn.json")
        try:
            run_program([str(setup.programs / "muster"), "burn", "--device=gpu", "-g1",
                         f"--seconds={setup.burn_seconds}", f"--out={file}"],
                        setup.timeout + setup.burn_seconds, "muster burn")
        except JobError as error:
            samples.note("failed", str(error).removeprefix("FAILED, "))
        if not file.exists():
            return
        result = json.loads(file.read_bytes())
    rank = result["ranks"][0]
    samples.add(Key("burn_seconds"), result["seconds"])
    samples.add(Key("wrong_values"), sum(load["wrong"] for load in rank["loads"].values()))
    for name in ("steady_watts", "limit_watts"):
        samples.add(Key(name), rank["sensors"][name] or 0)


def measure(setup: Setup, samples: Samples) -> None:
    run_each([lambda: measure_checks(setup, samples), lambda: measure_burn(setup, samples)],
             1, setup.gpus, samples)


def report(summary: Summary, verdicts: Verdicts) -> None:
    def figure(key: Key) -> float:
        return summary.figures[key].median if key in summary.figures else 0

    print("\nGEMMs: medians of a plain loop on random data, and of the burn's checked loop\n"
          "format  plain TFLOP/s  checked  ratio  plain W  checked W")
    ratios = {}
    plain_watts = 0.0
    for name in dict.fromkeys(key.datatype for key in summary.keys("gemm_tflops")):
        rates = [summary.median(Key("gemm_tflops", datatype=name, configuration=loop))
                 for loop in LOOPS]
        watts = [figure(Key("gemm_watts", datatype=name, configuration=loop)) for loop in LOOPS]
        ratios[name] = rates[1] / rates[0]
        plain_watts = max(plain_watts, watts[0])
        print(f"{name:>6} {rates[0]:14.1f} {rates[1]:8.1f} {ratios[name]:6.3f} {watts[0]:8.0f} "
              f"{watts[1]:10.0f}")

    steady, limit = figure(Key("steady_watts")), figure(Key("limit_watts"))
    verdicts.target(any(0 < needed <= steady for needed in (0.9 * limit, plain_watts)),
                    f"burn, steady power of 90% of the limit ({limit:.0f} W) or that of the most "
                    f"demanding plain loop ({plain_watts:.0f} W): {steady:.0f} W")
    worst = min(ratios, key=ratios.__getitem__)
    verdicts.target(ratios[worst] >= 0.9, "burn, checked GEMMs at 90% of the plain loop's rate: "
                    f"{ratios[worst]:.1%} ({worst})")
    found, planted = (sum(map(figure, summary.keys(name)))
                      for name in ("found_errors", "planted_errors"))
    verdicts.target(0 < planted == found, "burn, every planted bit found at its place: "
                    f"{found:.0f} of {planted:.0f}")
    seconds, wrong = figure(Key("burn_seconds")), figure(Key("wrong_values"))
    verdicts.target(seconds > 0 and wrong == 0,
                    f"burn, no false alarm in {seconds:.0f} s: {wrong:.0f} wrong values")
    verdicts.goal(seconds >= FULL_SECONDS, f"burn, a run of {FULL_SECONDS} s: {seconds:.0f} s")
