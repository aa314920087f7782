"""What dyldoc's JSON output tells the user."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from .loads import Library
from .machine import Exit


def mentions(text: str, names: Iterable[str | Path]) -> bool:
    """Whether the text has one of the names whole: not as a part of a longer name, nor as the start of a path."""
    return any(re.search(rf"(?<![\w.+-]){re.escape(str(name))}(?![\w+-]|[./]\w)", text) for name in names)


class Report:
    def __init__(self, done: Exit, tree: Path) -> None:
        self.tree = tree
        try:
            output = json.loads(done.stdout)
        except ValueError:
            output = {}
        self.has_plan = "plan" in output
        plan, findings = output.get("plan", {}), output.get("findings", [])
        errors = [f"{item['code']}: {item['message']}" for item in findings if item["severity"] == "error"]
        self.first_error = (errors or done.stderr.strip().splitlines() or ["no error is given"])[0]
        self.changed = {Path(change["path"]) for change in plan.get("changes", [])}

        # The paths that were tried, and the files that were copied, warn of nothing.
        self.warnings: list[str] = [*plan.get("notes", []), *done.stderr.splitlines()]
        for item in findings:
            causes = [cause["message"] for cause in item.get("causes", [])]
            self.warnings.append(" ".join([item["message"], item["dependency"] or "", *causes, *item.get("notes", [])]))
        self.edits = [f"{change['path']} {note}" for change in plan.get("changes", []) for note in change["notes"]]

    def spellings(self, *paths: Path) -> list[Path]:
        """The paths, whole and from the top of the tree. A lone word such as lib is not taken for a path."""
        inside = [path.relative_to(self.tree) for path in paths if path.is_relative_to(self.tree)]
        return [*paths, *(path for path in inside if len(path.parts) > 1)]

    def names_lack(self, library: Library) -> bool:
        directories = self.spellings(library.path.parent, library.real.parent)
        return any(mentions(text, [library.name, library.real.name, *directories]) for text in self.warnings)

    def names_change(self, *libraries: Library) -> bool:
        """Whether one remark names all these files. A file name will do only if it tells them apart."""
        names: list[list[str | Path]] = []
        for library in libraries:
            others = {name for other in libraries if other is not library for name in (other.name, other.real.name)}
            paths = self.spellings(library.path, library.real, library.real.with_name(library.name))
            names.append([*paths, *({library.name, library.real.name} - others)])
        return any(all(mentions(text, group) for group in names) for text in self.warnings + self.edits)
