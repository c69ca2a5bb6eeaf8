"""Checks torchtally on a GPU in ten minutes. docs/gpu.md tells what each part does."""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from job import Host, Job, PartError
from parts import PARTS, SECONDS_TO_START, Part
from racing import judge_speeds
from report import MEANINGLESS, Report, Results

# So that a part that hangs does not use up all that the others have saved.
MOST_SHARES = 3


def parse_options() -> argparse.Namespace:
    groups: dict[str, list[str]] = {}
    for part in PARTS:
        groups.setdefault(part.group, []).append(part.name)
    listing = "\n".join(f"  {group}: {' '.join(names)}" for group, names in groups.items())
    parser = argparse.ArgumentParser(
        prog="./run gpu-check",
        description=__doc__,
        epilog=f"--pack prepares for another host, and --build builds here even so.\n\ngroups and parts:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="parts or groups of them; by default, all")
    parser.add_argument("--results", type=Path, metavar="DIR", help="by default, build-gpu-check/results")
    parser.add_argument("--time-factor", type=float, default=1, metavar="X", help="multiplies the time limits")
    parser.add_argument("--allow-cpu", action="store_true", help="without a GPU, run the parts that need none")
    parser.add_argument("--rehearse", action="store_true", help="expect a stand-in for the GPU, which computes nothing")
    parser.add_argument("--plant-faults", action="store_true", help="show that each part of `values` can fail")
    parser.add_argument("--programs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--libraries", default="", help=argparse.SUPPRESS)
    parser.add_argument("--wheels", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    for name in options.parts:
        if not any(name in (part.name, part.group) for part in PARTS):
            parser.error(f"there is no part {name!r}; expected one of\n{listing}")
    if not 0 < options.time_factor < math.inf:
        parser.error(f"--time-factor must be above 0, got {options.time_factor}")
    return options


def meet_device(job: Job, options: argparse.Namespace) -> None:
    """Fills in the host. Raises a PartError where no part can run."""
    found: dict[str, Any] = {}
    job.run(job.native_command("device"), job.with_libraries(), found.update)
    if not found["gpus"] and not options.allow_cpu:
        raise PartError("this LibTorch sees no CUDA device; --allow-cpu runs the checks that need none")
    host, results = job.host, job.report.results
    results.is_rehearsal = options.rehearse or not found["computes"]
    host.name, host.gpus = found["name"], found["gpus"]
    host.is_small = results.is_rehearsal or not host.gpus
    results.say(f"{found['versions']}, on {host.name} ({host.gpus} GPUs), {time.strftime('%Y-%m-%d %H:%M:%S')}")
    if results.is_rehearsal:
        results.say(MEANINGLESS)
        results.append("log.txt", "A rehearsal: the values and speeds below mean nothing.")
    elif host.is_small:
        results.say("There is no GPU, so all models are tiny, and their speeds say nothing of a GPU.")
    if not options.rehearse:
        job.report.fact("the device multiplies two matrices rightly", found["computes"])
    if host.gpus and shutil.which("nvidia-smi"):
        try:
            job.run(["nvidia-smi"], {})  # The driver's version and the other processes, for log.txt.
        except PartError as error:
            job.report.skipped(str(error))


def run_part(part: Part, job: Job) -> None:
    if part.needs_gpu and not job.host.gpus:
        job.report.skipped("there is no GPU")
    elif part.needs_finetune and not (job.host.programs / "finetune").exists():
        job.report.skipped("finetune was not built, as it needs CLI11")
    else:
        try:
            part.run(job)
        except PartError as error:
            job.report.fact(str(error), holds=False)
        except Exception as error:  # Such as a file that a program did not write. The other parts still run.
            job.report.fact(repr(error), holds=False)
        shutil.rmtree(job.folder, ignore_errors=True)


def check(options: argparse.Namespace, results: Results, scratch: Path) -> int:
    """A part has its own share of the time, and what the parts before it have left of theirs."""
    host = Host(options.programs, options.libraries, options.wheels, scratch, options.plant_faults)
    start = time.monotonic()
    deadline = start + SECONDS_TO_START * options.time_factor
    try:
        # Nothing can run without this, so it may take longer than its share.
        meet_device(Job(host, Report(results, "device"), deadline + 3 * SECONDS_TO_START), options)
    except (PartError, OSError) as error:
        results.add("device", "FAILED", str(error))
        return 2
    for part in PARTS:
        if not options.parts or {part.name, part.group} & set(options.parts):
            share, now = part.seconds * options.time_factor, time.monotonic()
            deadline = max(deadline, now) + share
            run_part(part, Job(host, Report(results, part.name), min(deadline, now + MOST_SHARES * share)))
    judge_speeds(host, Report(results, "targets"))

    counts = ", ".join(f"{count} {verdict}" for verdict, count in results.verdicts.items())
    results.say(f"{counts}, in {time.monotonic() - start:.0f} s. The results are in {results.folder}")
    if results.is_rehearsal:
        results.say(MEANINGLESS)
    results.say(f"Failed parts: {' '.join(results.failed_parts) or 'none'}")
    return 1 if results.failed_parts else 0


def main() -> int:
    options = parse_options()
    if not options.programs:  # A mistake in the arguments should not cost a build.
        return 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))  # So that the part is ended too.
    try:
        results = Results(options.results)
        results.append("log.txt", "")
    except OSError as error:
        print(f"gpu-check: cannot write the results: {error}", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        return check(options, results, Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
