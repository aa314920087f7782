"""The list of programs, and how each gets into the cache."""

import os
import shutil
import subprocess
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("DYLDOC_TOOLS", Path.home() / ".cache/dyldoc-dev")).resolve() / "field-trial"
PYTHON = "/usr/bin/python3"


class NotTried(Exception):
    """The trial could not do its job, which says nothing about dyldoc."""


@dataclass(frozen=True)
class Program:
    """A table of field-trial.toml."""

    name: str
    source: str
    packages: list[str]
    smoke: str
    expect: str
    update: list[str] = field(default_factory=list)
    system: list[str] = field(default_factory=list)
    copy: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    libraries: str = ""
    host: str = ""
    opens: str = ""
    static: str = ""
    quick: bool = False

    @property
    def home(self) -> Path:
        return CACHE / "programs" / self.name

    @property
    def tree(self) -> Path:
        """The directory that dyldoc is given."""
        return self.home / "tree"

    @property
    def prefix(self) -> Path:
        """Where the packages are installed, unless they are Debian's."""
        return self.home / "prefix" if self.copy else self.tree


def read_programs() -> list[Program]:
    tables = tomllib.loads((PROJECT / "scripts/field-trial.toml").read_text())
    return [Program(name, **table) for name, table in tables.items()]


def call(*words: str | Path) -> str:
    """Runs a tool that the trial cannot do without."""
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    try:
        done = subprocess.run(words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except OSError as error:
        raise NotTried(str(error)) from error
    if done.returncode:
        raise NotTried(f"{words[0]} exited with {done.returncode}: {(done.stderr or done.stdout).strip()[-600:]}")
    return done.stdout


def install_system(packages: Iterable[str]) -> None:
    rows = call("dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n").splitlines()
    missing = sorted(set(packages) - {row.split()[0] for row in rows if row.endswith(" installed")})
    if missing:
        call("apt-get", "update", "-qq")
        call("apt-get", "install", "-y", "-qq", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=120", *missing)


def system_packages(program: Program) -> list[str]:
    if program.source == "debian":
        return program.system + program.packages
    if program.source == "pypi":
        return [*program.system, "python3-venv"]
    if program.source == "npm" and not shutil.which("npm"):
        return [*program.system, "nodejs", "npm"]
    return program.system


def native(package: str) -> str:
    """The name of an installed Debian package, without the builds of it for other architectures."""
    return f"{package}:{call('dpkg', '--print-architecture').strip()}"


def package_files(package: str) -> list[Path]:
    paths = [Path(row) for row in call("dpkg", "-L", native(package)).splitlines() if row.startswith("/")]
    return [path for path in paths if path.is_file()]


def install_debian(program: Program) -> None:
    if program.copy:
        return
    for package in program.packages:
        for path in package_files(package):
            target = program.tree / path.relative_to("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target, follow_symlinks=False)


def install_conda(program: Program) -> None:
    options: list[str | Path] = ["-q", "-y", "-r", CACHE / "conda", "-p", program.prefix, "-c", "conda-forge"]
    call("micromamba", "create", *options, *program.packages)
    if program.update:
        call("micromamba", "install", *options, *program.update)


def install_pypi(program: Program) -> None:
    pip = CACHE / "venv/bin/pip"
    if not pip.exists():
        call(PYTHON, "-m", "venv", "--clear", CACHE / "venv")
    call(pip, "install", "-q", "--no-cache-dir", "--no-compile", "--target", program.prefix, *program.packages)


def install_npm(program: Program) -> None:
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", f"--cache={CACHE / 'npm'}"]
    call("npm", "install", *options, "--prefix", program.prefix, *program.packages)


INSTALLERS = {"debian": install_debian, "conda": install_conda, "pypi": install_pypi, "npm": install_npm}


def fetch(program: Program) -> None:
    """Makes the program's tree, unless the cache has it. The stamp is written last, so half a tree is never used."""
    recipe = repr((str(program.home), program.source, program.packages, program.update, program.copy))
    if program.source == "debian":
        recipe += call("dpkg-query", "-W", *map(native, program.packages))
    stamp = program.home / "recipe"
    if stamp.exists() and stamp.read_text() == recipe:
        return
    shutil.rmtree(program.home, ignore_errors=True)
    program.home.mkdir(parents=True)
    INSTALLERS[program.source](program)
    for name, origin in program.copy.items():
        target = program.tree / name
        target.parent.mkdir(parents=True, exist_ok=True)
        call("cp", "-aH", program.prefix / origin, target)
    stamp.write_text(recipe)
