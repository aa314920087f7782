#!/usr/bin/env python3
"""Checks the embedded signatures of Mach-O files: verify-signature.py FILE...

It shares no code with dyldoc, so that the tests can use it as a judge. It checks structure and hashes, and what
Apple's strict validation demands of one file, but not the cryptography of a certificate. In a file without one, a fat64
header passes, and so do unsigned slices unless they are arm64. Exits 0 if all is well, otherwise 1.
"""

from __future__ import annotations

import errno
import hashlib
import os
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ARM64 = 0x0100000C
EXECUTABLE = 2
AD_HOC = 0x2
CMS_SLOT = 0x10000
ALGORITHMS = {1: ("sha1", 20), 2: ("sha256", 32), 3: ("sha256", 20), 4: ("sha384", 48)}
# Info.plist, CodeResources and the like are hashed into the directory, but lie outside the file.
EXTERNAL_SLOTS = {1, 3, 4, 6}
FORBIDDEN_ATTRIBUTES = {"com.apple.FinderInfo", "com.apple.ResourceFork"}


class Invalid(Exception):
    pass


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise Invalid(complaint)


def slices(data: memoryview) -> Iterator[memoryview]:
    magic, count = struct.unpack_from(">II", data)
    if magic not in (0xCAFEBABE, 0xCAFEBABF):
        yield data
        return
    entry = struct.Struct(">8xIII" if magic == 0xCAFEBABE else ">8xQQI4x")
    # Apple also takes an arm64 entry that follows the counted ones.
    if magic == 0xCAFEBABE and struct.unpack_from(">I", data, 8 + count * entry.size) == (ARM64,):
        count += 1
    table_end = end = 8 + count * entry.size
    for offset, size, alignment in sorted(entry.unpack_from(data, 8 + n * entry.size) for n in range(count)):
        require(offset >= end, "slices overlap")
        require(alignment <= 30 and offset % (1 << alignment) == 0, "a slice is misaligned")
        require(end == table_end or offset - end < 1 << alignment, "the gap before a slice is too large")
        require(not any(data[end:offset]), "the padding before a slice is not zeros")
        end = offset + size
        require(end <= len(data), "a slice ends past the file")
        yield data[offset:end]
    require(end == len(data), "data follows the last slice")


def der_items(data: bytes) -> list[bytes]:
    """The content of each element."""
    items = []
    while data:
        start, size = 2, data[1]
        if size > 0x80:
            start += size - 0x80
            size = int.from_bytes(data[2:start], "big")
        items.append(data[start : start + size])
        data = data[start + size :]
    return items


def der_dictionary(content: bytes) -> dict[bytes, bytes]:
    return {pair[0]: pair[1] for pair in map(der_items, der_items(content))}


def demands_team(constraint: memoryview) -> bool:
    wrapper = der_items(bytes(constraint[8:]))[0]
    facts = der_dictionary(der_dictionary(der_items(wrapper)[1]).get(b"reqs", b""))
    while b"team-identifier" not in facts and b"$and" in facts:
        facts = der_dictionary(facts[b"$and"])
    return b"team-identifier" in facts


def has_certificate(blobs: dict[int, memoryview]) -> bool:
    return len(blobs.get(CMS_SLOT, b"")) > 8


def team_of(blobs: dict[int, memoryview]) -> bytes | None:
    if not blobs:
        return None
    directories = [blob for slot, blob in blobs.items() if slot == 0 or 0x1000 <= slot <= 0x1004]
    strongest = max(directories, key=lambda directory: directory[36])
    version, offset = struct.unpack_from(">8xI36xI", strongest)
    return bytes(strongest[offset:]).split(b"\0")[0] if version >= 0x20200 and offset else None


def check_attributes(path: Path) -> None:
    if sys.platform == "linux":
        try:
            names = {name.removeprefix("user.") for name in os.listxattr(path)}
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return
    else:
        names = set(subprocess.check_output(["xattr", path.absolute()], text=True).splitlines())
    require(not names & FORBIDDEN_ATTRIBUTES, f"{path} has a forbidden attribute")


def check_file(path: Path, for_gatekeeper: bool = False) -> list[dict[int, memoryview]]:
    """Returns the blobs of each slice. A file with a certificate is always checked as for Gatekeeper."""
    data = memoryview(path.read_bytes())
    signatures = [check_slice(code) for code in slices(data)]
    if for_gatekeeper or any(map(has_certificate, signatures)):
        require(bytes(data[:4]) != b"\xca\xfe\xba\xbf", f"{path} has a fat64 header")
        require(all(signatures), f"a slice of {path} is unsigned")
        check_attributes(path)
    require(len(set(map(team_of, signatures))) <= 1, "the slices have different teams")
    return signatures


def check_slice(code: memoryview) -> dict[int, memoryview]:
    """Returns the signature's blobs by slot, which are none if it is unsigned."""
    order = ">" if code[0] == 0xFE else "<"
    magic, cpu, file_type, count = struct.unpack_from(order + "II4xII", code)
    require(magic in (0xFEEDFACE, 0xFEEDFACF), "not a Mach-O file")
    at = 32 if magic == 0xFEEDFACF else 28
    places = []
    segments: dict[bytes, list[int]] = {}
    early_strings_end = None
    for _ in range(count):
        kind, size = struct.unpack_from(order + "II", code, at)
        require(size >= 8, "a load command is too short")
        if kind == 0x1D:
            places.append(struct.unpack_from(order + "II", code, at + 8))
        elif kind == 0x2 and b"__LINKEDIT" not in segments:
            early_strings_end = sum(struct.unpack_from(order + "II", code, at + 16))
        elif kind in (0x1, 0x19):
            name, *extent = struct.unpack_from(order + ("16s4xIII" if kind == 0x1 else "16s8xQQQ"), code, at + 8)
            segments[name.rstrip(b"\0")] = extent
        at += size
    if not places:
        require(cpu != ARM64, "arm64 code is unsigned")
        return {}
    require(len(places) == 1, "more than one LC_CODE_SIGNATURE")
    start, size = places[0]
    require(b"__LINKEDIT" in segments, "no __LINKEDIT")
    memory_size, offset, file_size = segments[b"__LINKEDIT"]
    require(start % 16 == 0, "the signature is misaligned")
    require(offset <= start and start + size == offset + file_size, "the signature does not end __LINKEDIT")
    require(start + size == len(code), "the signature does not end the slice")
    require(early_strings_end in (None, len(code)), "LC_SYMTAB precedes __LINKEDIT and does not end the slice")
    require(memory_size >= file_size, "__LINKEDIT is larger in the file than in memory")

    blobs = split_superblob(code[start:])
    require(0 in blobs, "no code directory")
    for slot, blob in blobs.items():
        if slot == 0 or 0x1000 <= slot <= 0x1004:
            check_directory(blob, code[:start], blobs)
    if file_type == EXECUTABLE and 8 in blobs and not has_certificate(blobs):
        require(not demands_team(blobs[8]), "ad-hoc code has a launch constraint that demands a team")
    return blobs


def split_superblob(signature: memoryview) -> dict[int, memoryview]:
    magic, length, count = struct.unpack_from(">III", signature)
    require(magic == 0xFADE0CC0 and length <= len(signature), "a bad superblob")
    index = [struct.unpack_from(">II", signature, 12 + 8 * n) for n in range(count)]
    blobs = {}
    end = 12 + 8 * count
    for slot, offset in sorted(index, key=lambda entry: entry[1]):
        (size,) = struct.unpack_from(">I", signature, offset + 4)
        require(slot not in blobs and offset >= end and size >= 8, f"blob {slot:#x} overlaps another")
        end = offset + size
        require(end <= length, f"blob {slot:#x} ends past the superblob")
        blobs[slot] = signature[offset:end]
    return blobs


def check_directory(directory: memoryview, code: memoryview, blobs: dict[int, memoryview]) -> None:
    magic, version, flags, hashes, identifier = struct.unpack_from(">I4x4I", directory)
    specials, pages, limit, size, kind, shift = struct.unpack_from(">24x3IBBxB", directory)
    require(magic == 0xFADE0C02 and kind in ALGORITHMS and ALGORITHMS[kind][1] == size, "a bad code directory")
    require(identifier <= hashes - specials * size and directory[identifier] != 0, "no identifier")
    page_size = 1 << shift if shift else len(code)
    require(limit == len(code) and pages == -(-limit // page_size), "the pages do not reach the signature")

    def digest(data: memoryview) -> bytes:
        return hashlib.new(ALGORITHMS[kind][0], data).digest()[:size]

    def stored(index: int) -> bytes:
        return bytes(directory[hashes + index * size : hashes + (index + 1) * size])

    for page in range(pages):
        content = code[page * page_size : (page + 1) * page_size]
        require(stored(page) == digest(content), f"page {page} has a stale {ALGORITHMS[kind][0]} hash")
    for slot in blobs:
        require(not specials < slot < 0x1000 or (slot == 2 and specials == 0), f"blob {slot} is not hashed")
    for slot in set(range(1, specials + 1)) - EXTERNAL_SLOTS:
        expected = digest(blobs[slot]) if slot in blobs else bytes(size)
        require(stored(-slot) == expected, f"special slot {slot} has a stale hash")

    # ldid's signatures have neither the flag nor a certificate.
    if flags & AD_HOC:
        require(not has_certificate(blobs), "ad-hoc code has a certificate")
        require(version < 0x20200 or directory[48:52] == bytes(4), "ad-hoc code names a team")


def main(paths: list[str]) -> int:
    if not paths:
        print(__doc__, file=sys.stderr)
        return 1
    status = 0
    for path in paths:
        try:
            check_file(Path(path))
        except (Invalid, OSError, IndexError, struct.error) as error:
            print(f"{path}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
