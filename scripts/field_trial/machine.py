"""The places where a program runs: a private view of this machine, and a minimal root."""

import ctypes
import hashlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .loads import Loads, identity, read_loads, resolve
from .programs import CACHE, PROJECT, PYTHON, NotTried, Program, call, package_files

SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
# The Debian packages of the libraries that dyldoc leaves to the system. libGL is used if it is there.
POLICY_PACKAGES = "libatomic1 libexpat1 libglib2.0-0 libice6 libsm6 libstdc++6 libx11-6 libxext6 libxrender1 zlib1g"
MOVED = Path("/srv/moved")
CLONE_NEWNS = 0x20000
SMOKE_SECONDS = 120


@dataclass
class Exit:
    status: int | None
    """None if it ran out of time."""
    stdout: str
    stderr: str

    def __str__(self) -> str:
        said = self.stderr.strip().splitlines() or self.stdout.strip().splitlines() or ["no output"]
        errors = [line for line in said if re.search("error|cannot|can't|failed|not found", line, re.IGNORECASE)]
        how = "timed out" if self.status is None else f"status {self.status}"
        return f"{how}: {(errors or said)[0].strip()[:300]}"


@dataclass
class Smoke:
    exit: Exit
    works: bool
    loads: Loads
    logs: Path


def execute(words: list[str | Path], env: dict[str, str], cwd: Path, seconds: int) -> Exit:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Exit(None, "", "")
    return Exit(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def walk(directory: Path) -> Iterator[Path]:
    for parent, directories, files in os.walk(directory):
        yield from (Path(parent, name) for name in directories + files)


def describe(path: Path) -> str:
    """The mode and content of a file, link or directory."""
    content = ""
    if path.is_symlink():
        content = os.readlink(path)
    elif path.is_file():
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{path.lstat().st_mode:o} {content}"


def policy_libraries() -> set[str]:
    rows = [line.split() for line in (PROJECT / "src/package/manylinux.tsv").read_text().splitlines()]
    return {name for row in rows if row[:1] == ["library"] for name in row[2:]}


def host_files(host: str) -> list[Path]:
    """The interpreter that loads a program's modules, then the directories that it needs."""
    if host == "python":
        library = Path(call(PYTHON, "-I", "-c", "import os; print(os.path.dirname(os.__file__))").strip())
        return [Path(PYTHON), library]
    if host == "node":
        # Debian's build keeps some of its own modules in files.
        shared = [Path("/usr/share/nodejs", name) for name in ("acorn", "acorn-walk", "cjs-module-lexer", "undici")]
        return [Path(shutil.which("node") or "/usr/bin/node"), *filter(Path.exists, shared)]
    return []


def supply(root: Path, files: Iterable[Path]) -> None:
    for file in files:
        target = root / resolve(root, file).relative_to("/")
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)


class Machine:
    """This process's own view of the machine, in which a fresh copy of the program lies where it was installed.

    Writes to the system and the cache go to layers in memory. The mounts end with the process.
    """

    def __init__(self, program: Program, scratch: Path) -> None:
        self.program, self.scratch = program, scratch
        self.copy, self.root = scratch / "tree", scratch / "root"
        self.host = host_files(program.host)
        self.layers: dict[Path, Path] = {}
        self.runs = 0
        self.place = MOVED
        """Where the tree lies in the minimal root."""
        call("cp", "-a", program.tree, self.copy)

        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
            raise NotTried(f"no mount namespace: {os.strerror(ctypes.get_errno())}")
        call("mount", "--make-rprivate", "/")
        call("mount", "--mkdir", "-t", "tmpfs", "tmpfs", scratch / "layers")
        for directory in (Path("/usr"), Path("/etc"), program.home):
            self.cover(directory)
        # dyldoc looks around for a missing library, and must not find it in the tree of another program.
        call("mount", "--mkdir", "--bind", program.home, scratch / "home")
        call("mount", "-t", "tmpfs", "tmpfs", CACHE)
        call("mount", "--mkdir", "--bind", scratch / "home", program.home)
        call("mount", "--bind", self.copy, program.tree)

    def cover(self, directory: Path) -> None:
        upper, work = (self.scratch / "layers" / f"{kind}-{len(self.layers)}" for kind in ("upper", "work"))
        upper.mkdir()
        work.mkdir()
        call(
            "mount",
            "-t",
            "overlay",
            "-o",
            f"lowerdir={directory},upperdir={upper},workdir={work}",
            "overlay",
            directory,
        )
        self.layers[directory] = upper

    def snapshot(self) -> dict[Path, str]:
        """The tree, and the files that were written outside it."""
        state = {path: describe(path) for path in walk(self.program.tree)}
        for directory, upper in self.layers.items():
            state |= {directory / path.relative_to(upper): describe(path) for path in walk(upper) if not path.is_dir()}
        return state

    def smoke(self, library_path: str = "", is_moved: bool = False, debug: str = "files") -> Smoke:
        """Runs the smoke test in an empty directory, in place or in the minimal root."""
        program = self.program
        root, tree = (self.root, self.place) if is_moved else (Path("/"), program.tree)
        self.runs += 1
        work, logs = self.scratch / f"work-{self.runs}", self.scratch / f"logs-{self.runs}"
        for directory in (work, logs):
            (root / directory.relative_to("/")).mkdir(parents=True)

        path = [str(file.parent) for file in self.host[:1]] + ["/usr/bin", "/bin"]
        env = {"TREE": str(tree), "HOME": str(work), "PATH": ":".join(path), "PYTHONDONTWRITEBYTECODE": "1"}
        if program.host:
            env |= {"PYTHONPATH": str(tree), "NODE_PATH": str(tree / "node_modules")}
        env |= {name: value.replace("$TREE", str(tree)) for name, value in program.env.items()}
        # The shell sets these, so that they do not apply to the shell itself.
        loader = f"LD_DEBUG={debug} LD_DEBUG_OUTPUT='{logs}/log'"
        loader += f" LD_LIBRARY_PATH='{library_path}'" if library_path else ""
        words: list[str | Path] = ["/usr/sbin/chroot", root] if is_moved else []
        words += ["/bin/sh", "-ec", f"cd; export {loader}\n{program.smoke}"]

        done = execute(words, env, self.scratch, SMOKE_SECONDS)
        works = done.status == 0 and program.expect in done.stdout
        logs = root / logs.relative_to("/")
        return Smoke(done, works, read_loads(logs, root, work), logs)

    def in_root(self, path: Path) -> Path:
        """This machine's path for a file of the minimal root."""
        return self.root / path.relative_to("/")

    def make_root(self, root: Path, files: list[Path]) -> None:
        """Gives a root glibc, a shell, the files, and the libraries that those need."""
        for name in ("bin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(f"usr/{name}")
        (root / "tmp").mkdir()
        files = [Path("/bin/sh"), *files]
        listing = execute(["/usr/bin/ldd", *files], {"PATH": "/usr/bin"}, self.scratch, SMOKE_SECONDS).stdout
        supply(root, package_files("libc6") + files + [Path(path) for path in re.findall(r"=> (/\S+)", listing)])

    def move_to_root(self, loads: Loads) -> set[str]:
        """Makes the minimal root and moves the tree there. Returns the identities of all the code in it."""
        # What these libraries need in turn could hide a lack, so the root gets only those that the program uses.
        used = {library.name for library in loads.libraries.values()} & policy_libraries()
        files = [*self.host[:1], *filter(Path.exists, (SYSTEM_LIBRARIES / name for name in used))]
        for directory in self.host[1:]:
            shutil.copytree(directory, self.root / directory.relative_to("/"), symlinks=True)
            files += [library.real for library in loads.libraries.values() if library.real.is_relative_to(directory)]
        self.make_root(self.root, files)

        moved = self.in_root(MOVED)
        moved.parent.mkdir(exist_ok=True)
        self.copy.rename(moved)
        codes = {identity(path) for path in walk(self.root) if not path.is_symlink() and path.is_file()}

        call("mount", "--mkdir", "-t", "proc", "proc", self.root / "proc")
        (self.root / "dev").mkdir()
        for name in ("null", "zero", "random", "urandom"):
            (self.root / "dev" / name).touch()
            call("mount", "--bind", f"/dev/{name}", self.root / "dev" / name)
        return {code for code in codes if code}

    @contextmanager
    def moved_back(self) -> Iterator[None]:
        """For a while, the tree lies in the minimal root at the path where it was installed."""
        old = self.in_root(self.program.tree)
        old.parent.mkdir(parents=True, exist_ok=True)
        self.in_root(MOVED).rename(old)
        self.place = self.program.tree
        try:
            yield
        finally:
            old.rename(self.in_root(MOVED))
            self.place = MOVED

    def is_only_binary(self, file: Path) -> bool:
        """Whether the moved tree has no other ELF file than this one."""
        others = (path for path in walk(self.in_root(MOVED)) if path != self.in_root(file))
        return not any(path.is_file() and not path.is_symlink() and identity(path) for path in others)

    def link_old_place(self) -> None:
        """Makes the path that the tree had lead to it again, in the minimal root."""
        link = self.in_root(self.program.tree)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(MOVED)
