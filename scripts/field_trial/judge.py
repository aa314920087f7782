"""One case: a command of dyldoc, run on a fresh copy of a program and judged."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .loads import Library, Loads
from .machine import SYSTEM_LIBRARIES, Exit, Machine, Smoke, execute, policy_libraries
from .programs import NotTried, Program
from .report import Report

COMMANDS = ("fix", "fix --portable", "bundle")
DYLDOC_SECONDS = 600
UNBOUND = re.compile(r"version `.*' not found|symbol lookup error|undefined symbol")


@dataclass
class Result:
    outcome: str = "not tried"
    """Otherwise wrote, wrote nothing, refused or crashed."""
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def some(items: Iterable[object]) -> str:
    words = sorted(map(str, items))
    return ", ".join(words[:6]) + (f" and {len(words) - 6} more" if len(words) > 6 else "")


def differing(old: dict[Path, str], new: dict[Path, str]) -> set[Path]:
    return {path for path, _ in old.items() ^ new.items()}


def unannounced_changes(before: Loads, after: Loads, report: Report) -> list[str]:
    """How the loaded code differs, but for what the report tells and the dependencies that come and go with that."""
    old, new = before.libraries, after.libraries
    gone, came = [old[code] for code in old if code not in new], [new[code] for code in new if code not in old]
    changes = []
    for library in gone:
        successor = next((other for other in came if other.name == library.name), None)
        if successor and not report.names_change(library, successor):
            changes.append(f"{library.real} gave way to other code in {successor.real}")
    for group, others, verb in ((gone, came, "is no longer loaded"), (came, gone, "is now loaded")):
        for library in group:
            is_replaced = any(other.name == library.name for other in others)
            follows = library.users and library.users <= {other.real for other in group if other is not library}
            if not (is_replaced or follows or report.names_change(library)):
                changes.append(f"{library.real} {verb}")
    for code in old.keys() & new.keys():
        if new[code].copies > old[code].copies and not report.names_change(old[code]):
            changes.append(f"{old[code].name} is now loaded {new[code].copies} times in one process")
    return changes


class Case:
    def __init__(self, dyldoc: Path, program: Program, command: str, scratch: Path) -> None:
        self.dyldoc, self.program, self.command = dyldoc, program, command
        self.machine = Machine(program, scratch)
        self.result = Result()
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(scratch), "DYLDOC_STATE_DIR": str(scratch / "state")}
        self.words = command.split()
        self.library_path = ""
        libraries = str(program.prefix / "lib")
        if program.libraries == "LD_LIBRARY_PATH":
            self.env["LD_LIBRARY_PATH"] = self.library_path = libraries
        elif program.libraries == "--search":
            # As for dyldoc, the directory supplies only what the system lacks.
            self.words += ["--search", libraries]
            self.library_path = f"{SYSTEM_LIBRARIES}:{libraries}"

    def fail(self, reason: str) -> None:
        self.result.failures.append(reason)

    def run_dyldoc(self, label: str, words: list[str]) -> Exit:
        scratch = self.machine.scratch
        done = execute([self.dyldoc, *words, "--format", "json", self.program.tree], self.env, scratch, DYLDOC_SECONDS)
        (scratch / f"{label}.json").write_text(done.stdout)
        if done.status not in (0, 1, 2):
            self.fail(f"dyldoc crashed in the {label} run ({done})")
        return done

    def baseline(self) -> Smoke:
        before = self.machine.smoke(self.library_path)
        if not before.works:
            raise NotTried(f"the smoke test fails before any write ({before.exit})")
        libraries, opens = before.loads.libraries.values(), self.program.opens
        if not libraries:
            raise NotTried("the loader logged no library")
        if opens and not any(library.is_opened and library.path.match(opens) for library in libraries):
            raise NotTried(f"the smoke test does not open {opens}")
        return before

    def judge(self) -> Result:
        before = self.baseline()
        original = self.machine.snapshot()
        done = self.run_dyldoc("first", self.words)
        report = Report(done, self.program.tree)
        written = differing(original, self.machine.snapshot())
        succeeded = done.status == 0
        self.result.outcome = "wrote" if written else "wrote nothing" if succeeded else "refused"
        if done.status not in (0, 1, 2):
            self.result.outcome = "crashed"
        if done.status in (0, 1) and not report.has_plan:
            self.fail(f"the output is not a JSON report with a plan ({done})")
        if not succeeded:
            self.result.notes.append(f"exit {done.status}, {report.first_error}")
            if not written:
                return self.result

        # Only plain fix may repair a dependency where it lies, and then its plan says so.
        allowed = report.changed if self.command == "fix" else set()
        if outside := {path for path in written - allowed if not path.is_relative_to(self.program.tree)}:
            self.fail(f"wrote outside the directory: {some(outside)}")

        # dyldoc was told where the libraries are, so the program must now find them without help.
        is_cured = succeeded and self.program.libraries == "--search"
        after = self.machine.smoke("" if is_cured else self.library_path)
        if not after.works:
            self.fail(f"in place, the smoke test now fails ({after.exit})")
        if changes := unannounced_changes(before.loads, after.loads, report):
            self.fail(f"in place, {some(changes)}")

        if succeeded and written and self.command != "fix":
            self.judge_settled()
        if succeeded and after.works and self.command == "bundle":
            self.judge_moved(after.loads, report)
        return self.result

    def judge_settled(self) -> None:
        check = self.run_dyldoc("check", ["check", "--portable"])
        if check.status != 0:
            self.fail(f"check --portable then fails ({Report(check, self.program.tree).first_error})")
        first = self.machine.snapshot()
        self.run_dyldoc("second", self.words)
        if written := differing(first, self.machine.snapshot()):
            self.fail(f"a second run changes {some(written)}")

    def judge_moved(self, in_place: Loads, report: Report) -> None:
        present = self.machine.move_to_root(in_place)
        moved = self.machine.smoke(is_moved=True)
        lacking = self.lacking(in_place, moved.loads, present)
        named = [library for library in lacking if report.names_lack(library)]
        if unnamed := [library.real for library in lacking if library not in named]:
            self.fail(f"moved, it lacks what the output does not name: {some(unnamed)}")
        if named:
            self.result.notes.append(f"moved, it lacks what the output names: {some(item.name for item in named)}")
        if not moved.works and not lacking:
            if UNBOUND.search(moved.exit.stderr):
                self.fail(f"moved, a library lacks a symbol or version ({moved.exit})")
            else:
                self.result.notes.append(f"moved, the smoke test fails with no library lacking ({moved.exit})")

    def lacking(self, in_place: Loads, moved: Loads, present: set[str]) -> list[Library]:
        """What the moved program has to do without. A test that stops early does not lack all that it never reached."""
        tree, policy = self.program.tree, policy_libraries()
        unloaded = {code: item for code, item in in_place.libraries.items() if code not in moved.libraries}
        by_path = {library.real: code for code, library in in_place.libraries.items()}

        def is_there(user: Path) -> bool:
            if user in by_path:
                return by_path[user] in present
            return not user.is_absolute() or user.is_relative_to(tree) or user in map(Path.resolve, self.machine.host)

        lacking, unreached = [], []
        for code, library in unloaded.items():
            if library.name in policy and (SYSTEM_LIBRARIES / library.name).exists():
                continue
            if library.name in moved.not_found:
                lacking.append(library)
            elif code not in present or (library.is_opened and not library.real.is_relative_to(tree)):
                # What only an absent plug-in or helper asks for is a part of that one lack.
                if not library.users or any(map(is_there, library.users)):
                    lacking.append(library)
            else:
                unreached.append(code)

        # A program may list a directory of plug-ins by its old path, and then ask the loader for none of them.
        if unreached:
            self.machine.link_old_place()
            found = self.machine.smoke(is_moved=True).loads.libraries
            for code in found.keys() & unreached:
                is_dependency = found[code].users and not found[code].is_opened
                if found[code].path.is_relative_to(tree) and not is_dependency:
                    lacking.append(unloaded[code])
        return lacking


def run_case(dyldoc: Path, program: Program, command: str, scratch: Path) -> Result:
    """Changes the mounts of the process, so each case needs a process of its own."""
    try:
        return Case(dyldoc, program, command, scratch).judge()
    except (NotTried, OSError) as error:
        return Result(notes=[str(error)])
