#!/usr/bin/env python3
"""Builds real wheels from source, bundles them, and runs them in a Debian root that lacks their libraries.

Each wheel must fail to import there before it is bundled, work afterward, and get the tag that auditwheel gives it.
Arguments after -- go to dyldoc bundle. Needs root on Debian and scripts/install-tools.sh. Wheels and the root are kept
in wheel-trial under $DYLDOC_TOOLS. Exits with 0 if every wheel passes, 1 if one fails, and 2 if one could not be tried.
"""

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
import tomllib
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from field_trial.machine import POLICY_PACKAGES, SMOKE_SECONDS, Exit, execute
from field_trial.programs import CACHE as FIELD_CACHE
from field_trial.programs import PROJECT, PYTHON, NotTried, call, install_system

TOOLS = FIELD_CACHE.parent / "venv/bin"
CACHE = FIELD_CACHE.parent / "wheel-trial"
ROOT = CACHE / "root"
PIP = CACHE / "venv/bin/pip"
BUILD_PACKAGES = ["build-essential", "debootstrap", "pkgconf", "python3-dev", "python3-venv"]
BUNDLE_SECONDS = 300
ROW = "{:14} {:>6} {:>10}  {:22} {:22} {:>5}  {}"


@dataclass(frozen=True)
class Package:
    """A table of wheel-trial.toml."""

    name: str
    version: str
    system: list[str]
    statement: str
    requires: list[str] = field(default_factory=list)


@dataclass
class Result:
    status: int
    """As the script's exit status."""
    row: str
    remarks: list[str]


def parse_arguments() -> tuple[Path, list[Package], list[str]]:
    """The build to try, the packages, and the extra arguments for bundle."""
    parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s DYLDOC [NAME ...] [-- ARGUMENT ...]")
    parser.add_argument("dyldoc", metavar="DYLDOC", type=Path, help="the build to try")
    parser.add_argument("names", metavar="NAME", nargs="*", default=[], help="packages of wheel-trial.toml")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:end])
    tables = tomllib.loads((PROJECT / "scripts/wheel-trial.toml").read_text())
    if unknown := set(arguments.names) - set(tables):
        parser.error(f"no such package: {', '.join(sorted(unknown))}")
    if not (arguments.dyldoc.is_file() and os.access(arguments.dyldoc, os.X_OK)):
        parser.error(f"{arguments.dyldoc} is not a program")
    if not (TOOLS / "auditwheel").exists():
        parser.error(f"no auditwheel in {TOOLS}: run scripts/install-tools.sh")
    if os.geteuid() != 0:
        parser.error("the trial needs root, for apt, debootstrap and chroot")
    return arguments.dyldoc, [Package(name, **tables[name]) for name in arguments.names or tables], words[end + 1 :]


def make_root() -> None:
    """Makes a root of this machine's release, with Python and the libraries that manylinux leaves to the system."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    options = ["--variant=minbase", f"--include={','.join(['python3', *POLICY_PACKAGES.split()])}", release]
    # The stamp is written last, so half a root is never used.
    stamp = CACHE / "root-recipe"
    if ROOT.exists() and stamp.exists() and stamp.read_text() == repr(options):
        return
    stamp.unlink(missing_ok=True)
    call("apt-get", "update", "-qq")
    mirrors = call("apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", f"Codename: {release}").split()
    if not mirrors:
        raise NotTried(f"apt has no source for Debian {release}")
    call("rm", "-rf", "--one-file-system", ROOT)
    # In a namespace of its own, debootstrap leaves no mount behind if it is stopped.
    call("unshare", "--mount", "debootstrap", *options, ROOT, mirrors[0])
    stamp.write_text(repr(options))


def prepare(packages: list[Package]) -> None:
    install_system([*BUILD_PACKAGES, *(name for package in packages for name in package.system)])
    CACHE.mkdir(parents=True, exist_ok=True)
    if not PIP.exists():
        call(PYTHON, "-m", "venv", "--clear", CACHE / "venv")
    make_root()


def build(package: Package) -> Path:
    """Builds the wheel from its sdist, unless the cache has it."""
    directory = CACHE / "wheels" / f"{package.name}-{package.version}"
    if not any(directory.glob("*.whl")):
        options = ["-q", "--no-cache-dir", "--no-deps", "--use-pep517", f"--no-binary={package.name}"]
        call(PIP, "wheel", *options, f"--wheel-dir={directory}", f"{package.name}=={package.version}")
    return next(directory.glob("*.whl"))


def repair(wheel: Path, directory: Path) -> Path:
    """auditwheel's result, with the patchelf that is installed beside it."""
    path = f"PATH={TOOLS}:{os.environ['PATH']}"
    call("env", path, TOOLS / "auditwheel", "repair", "-w", directory, wheel)
    return next(directory.glob("*.whl"))


def run_in_root(package: Package, wheel: Path) -> Exit:
    """Installs the wheel in a fresh directory of the root, and runs the package's statement there."""
    with tempfile.TemporaryDirectory(dir=ROOT / "srv") as name:
        directory = Path(name)
        words: list[str | Path] = [PIP, "install", "-q", "--no-deps", "--no-compile", f"--target={directory}"]
        if package.requires:
            call(*words, *package.requires)
        installed = execute([*words, "--no-index", wheel], dict(os.environ), directory, SMOKE_SECONDS)
        if installed.status != 0:
            return installed
        # With -c, Python looks for modules in the working directory first.
        words = ["/usr/sbin/chroot", ROOT, "env", f"--chdir=/srv/{directory.name}", PYTHON, "-Bc", package.statement]
        return execute(words, {"PATH": "/usr/bin"}, directory, SMOKE_SECONDS)


def last_words(done: Exit) -> str:
    """A traceback has its cause on the last line."""
    return done.stderr.strip().splitlines()[-1] if "Traceback" in done.stderr else str(done)


def copies(wheel: Path) -> list[str]:
    """The libraries in NAME.libs, without the hashes and versions, which the two tools write differently."""
    with zipfile.ZipFile(wheel) as archive:
        matches = [re.fullmatch(r"[^/]+\.libs/(.+?)(-[0-9a-f]{8})+\..+", name) for name in archive.namelist()]
    return [match[1] for match in matches if match]


def tag_of(wheel: Path) -> str:
    """The oldest manylinux policy in the file's name, which implies the others."""
    tags = wheel.stem.rsplit("-", 1)[1].split(".")
    policies = [tag for tag in tags if tag.startswith("manylinux_")]
    return min(policies, key=lambda tag: int(tag.split("_")[2]), default=tags[0])


def attempt(dyldoc: Path, package: Package, extra: list[str], scratch: Path) -> Result:
    wheel = build(package)
    control = run_in_root(package, wheel)
    if control.status == 0:
        raise NotTried("the unbundled wheel works in the root, so the trial would prove nothing")
    if "cannot open shared object file" not in control.stderr:
        raise NotTried(f"the unbundled wheel fails, but not for a missing library: {last_words(control)}")
    theirs = repair(wheel, scratch / "auditwheel")

    words: list[str | Path] = [dyldoc, "bundle", "--no-journal", "-w", scratch / "dyldoc", wheel, *extra]
    bundled = execute(words, dict(os.environ), Path.cwd(), BUNDLE_SECONDS)
    ours = next((scratch / "dyldoc").glob("*.whl"), None)
    if bundled.status != 0 or not ours:
        row = ROW.format(package.name, "-", len(copies(theirs)), "-", tag_of(theirs), "-", "not bundled")
        return Result(1, row, [f"failure: bundle: {bundled}"])

    done = run_in_root(package, ours)
    failures = [] if done.status == 0 else [f"failure: {last_words(done)}"]
    if tag_of(ours) != tag_of(theirs):
        failures.append("failure: the tags disagree")
    notes = []
    for tool, one, other in (("dyldoc", ours, theirs), ("auditwheel", theirs, ours)):
        if names := set(copies(one)) - set(copies(other)):
            notes.append(f"note: only {tool} copies {', '.join(sorted(names))}")
    ratio = f"{ours.stat().st_size / theirs.stat().st_size:.2f}"
    cells = (len(copies(ours)), len(copies(theirs)), tag_of(ours), tag_of(theirs), ratio)
    row = ROW.format(package.name, *cells, "works" if done.status == 0 else "fails")
    return Result(1 if failures else 0, row, failures + notes)


def main() -> int:
    original, packages, extra = parse_arguments()
    statuses = []
    with tempfile.TemporaryDirectory(prefix="wheel-trial-") as name:
        scratch = Path(name)
        # A copy, so that a new build does not take its place halfway.
        dyldoc = Path(shutil.copy(original, scratch / "dyldoc"))
        try:
            prepare(packages)
        except NotTried as error:
            print(f"wheel-trial: {error}", file=sys.stderr)
            return 2

        print(ROW.format("", "copies", "copies", "tag", "tag", "size", "in the"))
        print(ROW.format("package", "dyldoc", "auditwheel", "dyldoc", "auditwheel", "ratio", "root"), flush=True)
        for package in packages:
            try:
                result = attempt(dyldoc, package, extra, scratch / package.name)
            except NotTried as error:
                result = Result(2, ROW.format(package.name, *"-----", "not tried"), [f"error: {error}"])
            print(result.row, *result.remarks, sep="\n    ", flush=True)
            statuses.append(result.status)

    print(f"\n{statuses.count(0)} / {len(statuses)} wheels passed. The ratio is dyldoc's size over auditwheel's.")
    return 1 if 1 in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
