#!/usr/bin/env python3
"""Bundles real wheels, and compares each new tag with auditwheel's or delocate's.

usage: scripts/compare-tags.py WHEEL...

Each result is bundled once more, which must change nothing. Needs a release build and scripts/install-tools.sh.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("DYLDOC_TOOLS", Path.home() / ".cache/dyldoc-dev")) / "venv/bin"
DYLDOC = Path(os.environ.get("DYLDOC", PROJECT / "target/release/dyldoc"))

# delocate-wheel needs a Mac's tools for all but this part.
DELOCATE = """
import pathlib, sys, tempfile, zipfile
from delocate.delocating import _calculate_minimum_wheel_name as name
with tempfile.TemporaryDirectory() as directory:
    zipfile.ZipFile(sys.argv[1]).extractall(directory)
    print(name(pathlib.Path(sys.argv[1]).name, pathlib.Path(directory), None)[0])
"""


def output(*words: str | Path) -> str:
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


def tags_of(name: str) -> set[str]:
    return set(name.strip().removesuffix(".whl").rsplit("-", 1)[-1].split("."))


def bundle(wheel: Path, directory: Path) -> Path | None:
    """Libraries that the wheel leaves to its users are excluded, since only the tag matters here."""
    excluded: list[str] = []
    for _ in range(2):
        report = json.loads(
            output(DYLDOC, "bundle", "--no-journal", "--format=json", "-w", directory, wheel, *excluded)
        )
        if wheels := report["plan"].get("wheels"):
            return Path(wheels[0])
        excluded = [f"--exclude={finding['dependency']}" for finding in report["findings"] if finding["dependency"]]
    return None


def peers_tags(wheel: Path) -> set[str]:
    if "macosx" in wheel.name:
        return tags_of(output(TOOLS / "python", "-c", DELOCATE, wheel))
    return set(output(TOOLS / "auditwheel", "show", wheel).split('"')[1:2])


def agrees(wheel: Path, scratch: Path) -> bool:
    first = bundle(wheel, scratch / "first")
    second = first and bundle(first, scratch / "second")
    if not first or not second or first.read_bytes() != second.read_bytes():
        print(f"{wheel.name}: {'changes again' if first else 'is not bundled'}")
        return False
    ours, theirs = tags_of(first.name), peers_tags(first)
    if not theirs or not theirs <= ours:
        print(f"{wheel.name}: {sorted(ours)}, and the peer has {sorted(theirs)}", flush=True)
        return False
    return True


def main() -> None:
    wheels = [Path(word) for word in sys.argv[1:]] or sys.exit(__doc__)
    count = 0
    for wheel in wheels:
        with tempfile.TemporaryDirectory() as scratch:
            count += agrees(wheel, Path(scratch))
    print(f"{count} of {len(wheels)} agree")
    sys.exit(count < len(wheels))


if __name__ == "__main__":
    main()
