"""Prints the breakage cases, and sums them up."""

from .breaking import Broken, Trial
from .questions import CHECK, UNKNOWN, WHY
from .ways import OLDER_VERSION, WAYS

LEAST_FAILURES = 300
UNKNOWN_PERCENT = 5
INDENT = "\n        "


def describe_case(name: str, case: Broken, is_verbose: bool) -> str:
    statuses = ", ".join(f"{command} {answer.exit.status}" for command, answer in case.answers.items())
    loader = "fails lazily" if case.is_lazy else "fails" if case.loader else "does not fail"
    lines = [
        f"{'FAIL' if case.has_failed else 'ok':5} {name:21} {case.way:15} {case.what}: loader {loader}, {statuses}"
    ]
    if case.has_failed or is_verbose:
        lines += [f"loader: {case.loader}"] if case.loader else []
        lines += [f"smoke test: {case.smoke}", *map(str, case.answers.values())]
    elif not case.loader:
        lines.append(f"smoke test: {case.smoke}")
    return INDENT.join(lines)


def describe_trial(name: str, trial: Trial, is_verbose: bool) -> str:
    if trial.error:
        return f"ERROR {name:21} {'unbroken':15} not tried{INDENT}note: {trial.error}"
    failures = trial.false_errors + trial.crashes
    lines = [f"{'FAIL' if failures else 'ok':5} {name:21} unbroken"]
    lines += [f"failure: {text}" for text in failures] + [f"note: {text}" for text in trial.notes]
    return "\n".join([INDENT.join(lines), *(describe_case(name, case, is_verbose) for case in trial.cases)])


def count_unknown(cases: list[Broken], command: str) -> int:
    answers = [case.answers[command] for case in cases]
    return sum(answer.exit.status == UNKNOWN and not answer.is_refusal for answer in answers)


def table_row(title: str, cases: list[Broken]) -> str:
    counts = [len(cases), sum(bool(case.loader) for case in cases)]
    counts += [sum(command in case.false_passes for case in cases) for command in (WHY, CHECK)]
    counts += [count_unknown(cases, command) for command in (WHY, CHECK)]
    return f"{title:14}" + "".join(f"{count:15}" for count in counts)


def table(cases: list[Broken]) -> list[str]:
    titles = ("cases", "loader fails", "why exits 0", "check exits 0", "why unknown", "check unknown")
    return [
        " " * 14 + "".join(f"{title:>15}" for title in titles),
        *(table_row(way, [case for case in cases if case.way == way]) for way in WAYS),
        table_row("all", cases),
        table_row("of them, lazy", [case for case in cases if case.is_lazy]),
    ]


def summary(trials: list[Trial]) -> str:
    tried = [trial for trial in trials if not trial.error]
    cases = [case for trial in tried for case in trial.cases]
    passed = sum(not case.has_failed for case in cases)
    in_all_ways = sum({case.way for case in trial.cases} >= set(WAYS) - {OLDER_VERSION} for trial in tried)
    rejected = sum(len(trial.cases) for trial in tried if trial.is_rejected)
    working, false = sum(trial.works for trial in tried), sum(len(trial.false_errors) for trial in tried)
    unknown = ", ".join(f"{sum(name in trial.unknown for trial in tried)} unknown to {name}" for name in (WHY, CHECK))
    lines = [
        f"{passed} / {len(cases)} breakage cases passed, of {len(tried)} programs: {in_all_ways} broken in all six ways",
        f"{sum(case.answers[WHY].is_refusal for case in cases)} times, {WHY} refuses a damaged file that it is given",
        f"{rejected} cases are of trees that {CHECK} fails even when they are unbroken",
        f"{len(tried)} unbroken trees, of which {working} pass the smoke test: {false} false errors, {unknown}",
    ]
    return "\n".join([*table(cases), "", *lines])


def shortfalls(trials: list[Trial]) -> list[str]:
    """The bounds that a run of every program misses."""
    cases = [case for trial in trials for case in trial.cases]
    missed = []
    if (count := sum(bool(case.loader) for case in cases)) < LEAST_FAILURES:
        missed.append(f"the loader fails in only {count} cases, and {LEAST_FAILURES} are needed")
    for command in (WHY, CHECK):
        if (count := count_unknown(cases, command)) * 100 >= UNKNOWN_PERCENT * len(cases):
            missed.append(f"{command} says unknown in {count} of {len(cases)} cases, not under {UNKNOWN_PERCENT}%")
    return missed
