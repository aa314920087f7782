#!/usr/bin/env python3
"""Gives damaged copies of real binaries, wheels and other archives to `why`, `check` and `edit`.

Each run must end in time with status 0, 1 or 2 under a 2 GiB address-space limit, and only an edit that succeeds may
change the file. The same seed and originals give the same copies. Exits 1 if any run breaks a rule.
"""

from __future__ import annotations

import argparse
import gzip
import io
import os
import random
import resource
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ADDRESS_SPACE = 2 << 30
LARGEST_ORIGINAL = 8 << 20
BINARIES = {b"\xcf\xfa\xed\xfe": "thin", b"\xca\xfe\xba\xbe": "universal", b"\x7fELF": "elf"}
ARCHIVES = {
    "zip": (".whl", ".conda", ".jar"),
    "tar": (".tar",),
    "stream": (".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".tar.zst"),
    "deb": (".deb",),
}
SHARES = {"thin": 35, "universal": 25, "elf": 35, "zip": 8, "tar": 12, "stream": 8, "deb": 5}
# Where a load command holds the offset and size of a table: symbols and strings, the signature, binds and exports.
TABLE_FIELDS = {0x2: (8, 16), 0x1D: (8,), 0x80000022: (16, 32, 40), 0x80000033: (8,), 0x80000034: (8,)}
EDITS = [
    ["-add_rpath", "/a/new/rpath"],
    ["-id", "@rpath/a-longer-name-than-before/libnew.1"],
    ["-change", "/usr/lib/libSystem.B.dylib", "/lib/libS.dylib", "-change", "libc.so.6", "libc-renamed.so.6"],
    ["--resign"],
]

# An offset and a size.
Region = tuple[int, int]


@dataclass
class Original:
    path: Path
    # A directory of links to the files around it, in which a copy finds its libraries.
    mirror: Path
    size: int


@dataclass
class Run:
    label: str
    seconds: float
    is_fault: bool


def macho_regions(data: bytes, start: int) -> Iterator[Region]:
    if data[start : start + 4] != b"\xcf\xfa\xed\xfe":
        return
    count, size = struct.unpack_from("<II", data, start + 16)
    yield from [(start, 32), (start + 32, size), (start + 32, size)]
    at = start + 32
    for _ in range(count):
        kind, size = struct.unpack_from("<II", data, at)
        for field in TABLE_FIELDS.get(kind, ()):
            offset, length = struct.unpack_from("<II", data, at + field)
            yield from [(at, size), (start + offset, length), (start + offset, min(length, 160))]
        at += size


def elf_regions(data: bytes) -> Iterator[Region]:
    yield (0, 64)
    if data[4:6] != b"\x02\x01":
        return
    segments_at, sections_at, segments, sections = struct.unpack_from("<QQ8xH2xH", data, 32)
    yield from [(segments_at, 56 * segments)] * 3 + [(sections_at, 64 * sections)]
    for index in range(sections):
        kind, flags, offset, size = struct.unpack_from("<IQ8xQQ", data, sections_at + 64 * index + 4)
        # What is loaded, but is neither code nor data: the loader's tables, and above all the dynamic section.
        if flags & 2 and kind not in (1, 7, 8, 14, 15):
            yield from [(offset, size)] * 4 if kind == 6 else [(offset, size), (offset, min(size, 32))]


def tar_headers(data: bytes) -> list[tarfile.TarInfo]:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.getmembers()


def deb_regions(data: bytes) -> Iterator[Region]:
    at = 8
    while at < len(data):
        size = int(data[at + 48 : at + 58])
        yield from [(at, 60), (at + 60, min(size, 64)), (at + 60, size)]
        at += 60 + size + size % 2


def regions(kind: str, data: bytes) -> Iterator[Region]:
    if kind == "thin":
        yield from macho_regions(data, 0)
    elif kind == "universal":
        (count,) = struct.unpack_from(">I", data, 4)
        yield from [(0, 8 + 20 * count)] * 6
        for index in range(count):
            yield from macho_regions(data, struct.unpack_from(">I", data, 16 + 20 * index)[0])
    elif kind == "elf":
        yield from elf_regions(data)
    elif kind == "tar":
        for entry in tar_headers(data):
            # The name, the numbers and the kind, a link's target, and the start of the content, such as a manifest.
            header = entry.offset_data - 512
            yield from [(header, 40), (header + 100, 57), (header + 157, 40), (entry.offset, 1024)]
            yield (entry.offset_data, min(entry.size, 1024))
    elif kind == "stream":
        yield from [(0, 32), (0, len(data)), (len(data) - 32, 32)]
    elif kind == "deb":
        yield from deb_regions(data)
    else:
        end = data.rindex(b"PK\x05\x06")
        size, offset = struct.unpack_from("<II", data, end + 12)
        yield from [(0, 64), (0, offset), (offset, size), (offset, size), (end, 22)]


def damage(kind: str, data: bytes, rng: random.Random) -> bytes:
    targets = [(at, size) for at, size in regions(kind, data) if size > 0]
    if rng.random() < 0.1:
        at, size = rng.choice([*targets, (0, len(data))])
        return data[: at + rng.randrange(size)]
    copy = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start, size = rng.choice(targets)
        at, width = start + rng.randrange(size), rng.choice([1, 2, 4, 4, 8])
        at -= (at - start) % width
        top, old = 1 << 8 * width, int.from_bytes(data[at : at + width], "little")
        values = [0, 1, top - 1, top // 2, top // 2 - 1, len(data), rng.choice(targets)[0], rng.randrange(top)]
        value = rng.choice([*values, old + rng.randint(-16, 16), old ^ (1 << rng.randrange(8 * width))]) % top
        new = value.to_bytes(width, "big" if rng.random() < 0.25 else "little")
        if rng.random() < 0.1:
            new = rng.choice([new * 16, rng.randbytes(64)])
        copy[at : at + len(new)] = new
    return bytes(copy) if copy != data else damage(kind, data, rng)


def with_right_checksums(damaged: bytes, original: bytes) -> bytes:
    """A tar reader looks no further than a header whose checksum is wrong."""
    copy = bytearray(damaged)
    for at in (entry.offset_data - 512 for entry in tar_headers(original)):
        if at + 512 <= len(copy):
            copy[at + 148 : at + 156] = b" " * 8
            copy[at + 148 : at + 155] = b"%06o\0" % sum(copy[at : at + 512])
    return bytes(copy)


def damaged_copy(kind: str, original: bytes, rng: random.Random) -> bytes:
    data = damage(kind, original, rng)
    if kind != "tar":
        return data
    data = with_right_checksums(data, original)
    return gzip.compress(data, 1, mtime=0) if rng.random() < 0.5 else data


def kind_of(path: Path) -> str | None:
    for kind, endings in ARCHIVES.items():
        if path.name.endswith(endings):
            return kind
    with path.open("rb") as file:
        return None if path.suffix in (".o", ".class") else BINARIES.get(file.read(4))


def collect(directories: list[Path], scratch: Path) -> dict[str, list[Original]]:
    """The originals of each kind, smallest first."""
    originals: dict[str, list[Original]] = {}
    for index, directory in enumerate(directory.resolve() for directory in directories):
        mirror = scratch / "mirrors" / str(index)
        shutil.copytree(directory, mirror, symlinks=True, copy_function=os.symlink)
        for path in sorted(directory.rglob("*")):
            is_small_file = path.is_file() and not path.is_symlink() and path.stat().st_size <= LARGEST_ORIGINAL
            if is_small_file and (kind := kind_of(path)):
                beside = mirror / path.parent.relative_to(directory)
                originals.setdefault(kind, []).append(Original(path, beside, path.stat().st_size))
    return {kind: sorted(originals[kind], key=lambda original: original.size) for kind in sorted(originals)}


def execute(command: list[str], scratch: Path, seconds: float) -> tuple[int | None, str]:
    """The status, or None if the time ran out, and the error output."""
    try:
        environment = {"DYLDOC_STATE_DIR": str(scratch / "state")}
        done = subprocess.run(command, env=environment, capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return None, f"still running after {seconds} s"
    return done.returncode, done.stderr.decode(errors="replace")


def try_copy(args: argparse.Namespace, originals: dict[str, list[Original]], scratch: Path, number: int) -> list[Run]:
    rng = random.Random(f"{args.seed}/{number}")
    (kind,) = rng.choices(list(originals), [SHARES[kind] for kind in originals])
    original = originals[kind][int(len(originals[kind]) * rng.random() ** 3)]
    data = damaged_copy(kind, original.path.read_bytes(), rng)
    own = scratch / "copies" / str(number) / "alone"
    own.mkdir(parents=True)
    copy = (original.mirror if rng.random() < 0.25 else own) / f"{number}-{original.path.name}"
    copy.write_bytes(data)
    runs = []
    commands = [["why"], ["check"], ["edit", *rng.choice(EDITS)]]
    if kind in ("tar", "stream"):
        commands[0] = ["check", "/", "--root"]
    for verb, *flags in commands:
        started = time.monotonic()
        status, complaint = execute([str(args.dyldoc), verb, *flags, str(copy)], own.parent, args.seconds)
        seconds = time.monotonic() - started
        is_spoiled = (verb, status) != ("edit", 0) and copy.read_bytes() != data
        runs.append(Run(f"{kind}, {verb}, status {status}", seconds, status not in (0, 1, 2) or is_spoiled))
        if runs[-1].is_fault:
            what = "changed the file" if is_spoiled else f"ended with {status}"
            print(f"copy {number} of {original.path}: {verb} {flags} {what}\n{complaint}", flush=True)
            if args.keep:
                args.keep.mkdir(parents=True, exist_ok=True)
                (args.keep / copy.name).write_bytes(data)
    copy.unlink()
    shutil.rmtree(own.parent)
    return runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dyldoc", type=os.path.abspath)
    parser.add_argument("directories", type=Path, nargs="+", help="where the originals are; nothing is written there")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first copy, to make one again")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--keep", type=Path, help="a directory for the copies that break a rule")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))

    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(args.jobs) as pool:
        originals = collect(args.directories, Path(directory))
        print("originals:", ", ".join(f"{len(files)} {kind}" for kind, files in originals.items()), flush=True)
        numbers = range(args.first, args.first + args.count)
        runs = [run for runs in pool.map(partial(try_copy, args, originals, Path(directory)), numbers) for run in runs]
    tally = Counter(run.label for run in runs)
    faults, slowest = sum(run.is_fault for run in runs), max(run.seconds for run in runs)
    for label, count in sorted(tally.items()):
        print(f"{count:6} {label}")
    print(f"{args.count} copies, {faults} faults, slowest run {slowest:.2f} s")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
