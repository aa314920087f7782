"""What glibc's loader really loaded, read from its LD_DEBUG logs."""

import hashlib
import mmap
import os
import re
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

REQUEST = re.compile(r"file=(.+) \[\d+\];  (needed|dynamically loaded) by (.*) \[\d+\]")
MAPPED = re.compile(r"file=(.+) \[\d+\];  generating link map")
STARTED = re.compile(r"calling init: (.+)")
BUILD_ID_NOTE = re.compile(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)
PT_NOTE = 4


@dataclass
class Library:
    path: Path
    """As the loader spelled it."""
    real: Path
    users: set[Path] = field(default_factory=set)
    """The libraries and programs that asked for it."""
    is_opened: bool = False
    """Asked for with dlopen."""
    copies: int = 1
    """The most files with this code that one process had loaded."""

    @property
    def name(self) -> str:
        return self.path.name


@dataclass
class Loads:
    libraries: dict[str, Library] = field(default_factory=dict)
    """By the identity of their code."""
    not_found: set[str] = field(default_factory=set)
    """File names that the loader was asked for in vain."""


def identity(path: Path) -> str | None:
    """What tells the code of a 64-bit ELF file from other code, however its names and paths are edited."""
    with path.open("rb") as file:
        if file.read(6) != b"\x7fELF\x02\x01":
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return build_id(data) or code_hash(data)
            except (struct.error, IndexError):
                return None


def build_id(data: mmap.mmap) -> str | None:
    table, size, count = struct.unpack_from("<32xQ14xHH", data)
    for index in range(count):
        kind, offset, length = struct.unpack_from("<I4xQ16xQ", data, table + index * size)
        notes = data[offset : offset + length] if kind == PT_NOTE else b""
        if note := BUILD_ID_NOTE.search(notes):
            return notes[note.end() :][: ord(note[1])].hex()
    return None


def code_hash(data: mmap.mmap) -> str:
    table, size, count, names = struct.unpack_from("<40xQ10xHHH", data)
    sections = [struct.unpack_from("<I20xQQ", data, table + index * size) for index in range(count)]
    parts = {}
    for name, offset, length in sections:
        start = sections[names][1] + name
        title = data[start : data.find(b"\0", start)]
        if title in (b".text", b".rodata"):
            parts[title] = data[offset : offset + length]
    return hashlib.sha256(b"".join(parts[title] for title in sorted(parts)) or data).hexdigest()


def resolve(root: Path, path: Path) -> Path:
    """The real path of a file, for a process whose / is root."""
    done, rest, links = Path("/"), list(path.parts[1:]), 0
    while rest:
        part = rest.pop(0)
        step = done.parent if part == ".." else done / part
        outside = root / step.relative_to("/")
        if outside.is_symlink() and links < 40:
            links += 1
            rest[:0] = outside.readlink().parts
        else:
            done = step
    return done


def read_loads(logs: Path, root: Path, cwd: Path) -> Loads:
    lines: dict[str, list[str]] = defaultdict(list)
    for log in sorted(logs.iterdir()):
        for line in log.read_text(errors="replace").splitlines():
            process, _, text = line.partition(":\t")
            lines[process].append(text)
    loads = Loads()
    for texts in lines.values():
        add_process(loads, texts, root, cwd)
    return loads


def add_process(loads: Loads, lines: list[str], root: Path, cwd: Path) -> None:
    users: dict[str, set[Path]] = defaultdict(set)
    opened, mapped, started = set(), set(), {}
    for line in lines:
        if request := REQUEST.match(line):
            name, user = os.path.basename(request[1]), Path(request[3])
            users[name].add(resolve(root, user) if user.is_absolute() else user)
            if request[2] != "needed":
                opened.add(name)
        elif match := MAPPED.match(line):
            mapped.add(os.path.basename(match[1]))
        elif match := STARTED.match(line):
            started[resolve(root, cwd / match[1])] = cwd / match[1]
    loads.not_found |= users.keys() - mapped

    copies: Counter[str] = Counter()
    for real, path in started.items():
        file = root / real.relative_to("/")
        code = (file.is_file() and identity(file)) or f"unreadable {path.name}"
        copies[code] += 1
        library = loads.libraries.setdefault(code, Library(path, real))
        library.users |= users[path.name]
        library.is_opened |= path.name in opened
        library.copies = max(library.copies, copies[code])
