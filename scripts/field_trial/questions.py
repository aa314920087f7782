"""The two questions that dyldoc is asked about a tree in the minimal root."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .judge import DYLDOC_SECONDS
from .machine import Exit, Machine, execute
from .routes import Entry

WHY, CHECK = "why", "check --portable"
LOADS, FAILS, UNKNOWN = 0, 1, 2


@dataclass
class Answer:
    command: str
    exit: Exit

    @property
    def has_crashed(self) -> bool:
        return self.exit.status not in (LOADS, FAILS, UNKNOWN)

    @property
    def is_refusal(self) -> bool:
        """The file that was named is no usable binary. That is an error with a cause, and no verdict."""
        return self.exit.status == UNKNOWN and not self.exit.stdout

    @property
    def errors(self) -> list[dict[str, Any]]:
        try:
            findings = json.loads(self.exit.stdout)["findings"]
        except ValueError:
            return []
        return [item for item in findings if item["severity"] == "error"]

    def __str__(self) -> str:
        said = [f"{item['code']}: {item['message']}" for item in self.errors] + self.exit.stderr.splitlines()
        return f"{self.command} (status {': '.join([str(self.exit.status), *said[:1]])})"


class Questions:
    def __init__(self, dyldoc: Path, machine: Machine) -> None:
        self.dyldoc, self.machine = dyldoc, machine
        self.preloads: dict[Entry, tuple[Path, ...]] = {}

    def ask(self, *words: str | Path) -> Answer:
        scratch = self.machine.scratch
        command: list[str | Path] = [self.dyldoc, *words, "--format", "json"]
        done = execute(command, {"PATH": "/usr/bin:/bin", "HOME": str(scratch)}, scratch, DYLDOC_SECONDS)
        return Answer(shlex.join(map(str, command)), done)

    def check(self, *options: str) -> Answer:
        """Asked as a release gate would: on this machine, where the tree was installed. The mount there shows it."""
        return self.ask("check", "--portable", *options, self.machine.program.tree)

    def why(self, entry: Entry) -> Answer:
        machine = self.machine
        words: list[str | Path] = ["--host", machine.in_root(entry.host)] if entry.host else []
        for file in self.preloads.get(entry, ()):
            words += ["--preload", machine.in_root(file)]
        return self.ask("why", "--root", machine.root, *words, machine.in_root(entry.file))

    def why_intact(self, entry: Entry) -> Answer:
        """Also settles whether the question must name what was opened before."""
        answer = self.why(entry)
        if answer.exit.status != LOADS and entry.earlier:
            self.preloads[entry] = entry.earlier
            helped = self.why(entry)
            if helped.exit.status == LOADS or answer.exit.status == FAILS:
                return helped
            del self.preloads[entry]
        return answer
