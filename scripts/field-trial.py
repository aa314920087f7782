#!/usr/bin/env python3
"""Runs fix, fix --portable and bundle on real programs, breaks them for why and check, and lets the real loader judge.

Exits with 0 if every case passes, 1 if one fails, and 2 if one could not be tried. See CONTRIBUTING.md.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from field_trial.breaking import Trial, run_breakages
from field_trial.judge import COMMANDS, Result, run_case
from field_trial.machine import POLICY_PACKAGES
from field_trial.programs import NotTried, Program, fetch, install_system, read_programs, system_packages
from field_trial.score import describe_trial, shortfalls, summary

WORKERS = min(len(os.sched_getaffinity(0)), 8)
Outcome = TypeVar("Outcome")


def parse_arguments() -> tuple[argparse.Namespace, list[Program]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dyldoc", metavar="DYLDOC", type=Path, help="the build to try")
    parser.add_argument("names", metavar="NAME", nargs="*", default=[], help="programs of field-trial.toml")
    parser.add_argument("--quick", action="store_true", help="the small programs that are marked as quick")
    parser.add_argument("--only", choices=("writes", "breakages"), help="one kind of case, and not both")
    parser.add_argument("--keep", action="store_true", help="keep each case's tree, root, reports and loader logs")
    arguments = parser.parse_intermixed_args()
    programs = read_programs()
    if unknown := set(arguments.names) - {program.name for program in programs}:
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    if not (arguments.dyldoc.is_file() and os.access(arguments.dyldoc, os.X_OK)):
        parser.error(f"{arguments.dyldoc} is not a program")
    if os.geteuid() != 0:
        parser.error("the trial needs root, for apt, mount and chroot")
    if arguments.names or arguments.quick:
        programs = [item for item in programs if item.name in arguments.names or (arguments.quick and item.quick)]
    return arguments, programs


def fetch_all(programs: list[Program]) -> dict[str, str]:
    """Fetches from the sources side by side. Returns why, for each program that could not be had."""
    errors = {}

    def fetch_from(source: str) -> None:
        for program in programs:
            if program.source == source:
                try:
                    fetch(program)
                except (NotTried, OSError) as error:
                    errors[program.name] = f"not fetched: {error}"

    packages = [name for program in programs for name in system_packages(program)]
    install_system(["patchelf", *POLICY_PACKAGES.split(), *packages])
    with ThreadPoolExecutor() as pool:
        list(pool.map(fetch_from, {program.source for program in programs}))
    return errors


def verdict(result: Result) -> str:
    return "ERROR" if result.outcome == "not tried" else "FAIL" if result.failures else "ok"


def run_apart(work: Callable[[Path], Outcome], directory: Path, keep: bool) -> Outcome:
    """Runs the work in a process and a directory of its own."""
    directory.mkdir(parents=True)
    try:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
            return process.submit(work, directory).result()
    finally:
        if not keep:
            shutil.rmtree(directory)


def try_writes(dyldoc: Path, programs: list[Program], errors: dict[str, str], scratch: Path, keep: bool) -> int:
    cases = [(program, command) for program in programs for command in COMMANDS]

    def attempt(case: tuple[Program, str]) -> Result:
        program, command = case
        if program.name in errors:
            return Result(notes=[errors[program.name]])
        directory = scratch / program.name / command.replace(" --", "-")
        return run_apart(partial(run_case, dyldoc, program, command), directory, keep)

    results = []
    with ThreadPoolExecutor(WORKERS) as pool:
        for (program, command), result in zip(cases, pool.map(attempt, cases), strict=True):
            lines = [f"{verdict(result):5} {program.name:21} {command:15} {result.outcome}"]
            lines += [f"failure: {text}" for text in result.failures] + [f"note: {text}" for text in result.notes]
            print("\n        ".join(lines).replace(f"{program.home}/", ""), flush=True)
            results.append(result)

    verdicts, outcomes = Counter(map(verdict, results)), Counter(result.outcome for result in results)
    kinds = ("wrote", "wrote nothing", "refused", "crashed", "not tried")
    counts = ", ".join(f"{outcomes[kind]} {kind}" for kind in kinds)
    print(f"\n{verdicts['ok']} / {len(results)} write cases passed, of {len(programs)} programs: {counts}\n")
    return 2 if verdicts["ERROR"] else 1 if verdicts["FAIL"] else 0


def try_breakages(
    dyldoc: Path, programs: list[Program], errors: dict[str, str], scratch: Path, arguments: argparse.Namespace
) -> int:
    def attempt(program: Program) -> Trial:
        if program.name in errors:
            return Trial(error=errors[program.name])
        work = partial(run_breakages, dyldoc, program, 1 if arguments.quick else 3)
        return run_apart(work, scratch / program.name / "breakages", arguments.keep)

    trials = []
    with ThreadPoolExecutor(WORKERS) as pool:
        for program, trial in zip(programs, pool.map(attempt, programs), strict=True):
            print(describe_trial(program.name, trial, arguments.keep), flush=True)
            trials.append(trial)

    missed = [] if arguments.names or arguments.quick else shortfalls(trials)
    print("", summary(trials), *(f"FAIL  {text}" for text in missed), sep="\n")
    if any(trial.error for trial in trials):
        return 2
    return 1 if missed or any(trial.has_failed for trial in trials) else 0


def main() -> int:
    arguments, programs = parse_arguments()
    scratch = Path(tempfile.mkdtemp(prefix="field-trial-")).resolve()
    try:
        # A copy, so that a new build does not take its place halfway.
        dyldoc = Path(shutil.copy(arguments.dyldoc, scratch / "dyldoc"))
        errors, statuses = fetch_all(programs), []
        if arguments.only != "breakages":
            statuses.append(try_writes(dyldoc, programs, errors, scratch, arguments.keep))
        if arguments.only != "writes":
            statuses.append(try_breakages(dyldoc, programs, errors, scratch, arguments))
    except NotTried as error:
        print(f"field-trial: {error}", file=sys.stderr)
        return 2
    finally:
        if arguments.keep:
            print(f"kept in {scratch}")
        else:
            shutil.rmtree(scratch)
    return max(statuses)


if __name__ == "__main__":
    sys.exit(main())
