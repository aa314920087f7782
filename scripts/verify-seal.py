#!/usr/bin/env python3
"""Checks a bundle's seal, and that of all the code nested in it: verify-seal.py BUNDLE...

It shares no code with dyldoc, so that the tests can use it as a judge. It checks every hash that `codesign --verify
--deep` would, but no certificate. Exits 0 if all is well, otherwise 1.
"""

from __future__ import annotations

import hashlib
import os
import plistlib
import re
import struct
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
signatures = import_module("verify-signature")
require = signatures.require

MACH_O = {b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"}
UNSEALED = {"_CodeSignature", "CodeResources", "_MASReceipt"}


def digest(directory: bytes, data: bytes) -> bytes:
    name, size = signatures.ALGORITHMS[directory[37]]
    return bytes(hashlib.new(name, data).digest()[:size])


def special_hash(directory: bytes, slot: int) -> bytes:
    hashes, count = struct.unpack_from(">16xI4xI", directory)
    size = directory[36]
    return directory[hashes - slot * size :][:size] if slot <= count else bytes(size)


def embedded_directories(path: Path) -> list[bytes]:
    directories = []
    for code in signatures.slices(memoryview(path.read_bytes())):
        blobs = signatures.check_slice(code)
        require(bool(blobs), f"a slice of {path} is unsigned")
        directories += [bytes(blob) for slot, blob in blobs.items() if slot == 0 or 0x1000 <= slot <= 0x1004]
    return directories


def detached_directory(main: Path, folder: Path) -> bytes:
    directory, requirements = ((folder / name).read_bytes() for name in ("CodeDirectory", "CodeRequirements"))
    signatures.check_directory(memoryview(directory), memoryview(main.read_bytes()), {2: memoryview(requirements)})
    return directory


def rule_for(rules: dict[str, Any], name: str) -> dict[str, Any] | None:
    matching: list[dict[str, Any]] = [
        {} if rule is True else rule for pattern, rule in rules.items() if re.search(pattern, name)
    ]
    return max(matching, key=lambda rule: rule.get("weight", 1), default=None)


def covered(home: Path, folder: Path, rules: dict[str, Any], main: Path) -> Iterator[str]:
    for path in folder.iterdir():
        name = str(path.relative_to(home))
        rule = rule_for(rules, name)
        if name in UNSEALED or path == main:
            continue
        if path.is_symlink() or path.is_file():
            if rule is not None and not rule.get("omit"):
                yield name
        elif rule is not None and rule.get("nested") and "." in path.name:
            yield name
        else:
            yield from covered(home, path, rules, main)


def check_entry(path: Path, entry: bytes | dict[str, Any]) -> None:
    fields: dict[str, Any] = {"hash": entry} if isinstance(entry, bytes) else entry
    if "symlink" in fields:
        require(os.readlink(path) == fields["symlink"], f"{path} leads elsewhere")
    elif "requirement" in fields:
        directories = check_bundle(path) if path.is_dir() else embedded_directories(path)
        hashes = [digest(directory, directory)[:20] for directory in directories]
        require(fields["cdhash"] in hashes, f"{path} has another cdhash")
        if fields["requirement"].startswith("cdhash"):
            named = set(re.findall(r'cdhash H"(\w+)"', fields["requirement"]))
            require(named == {own.hex() for own in hashes}, f"{path} does not meet its requirement")
    else:
        names = [(key, name) for key, name in (("hash", "sha1"), ("hash2", "sha256")) if key in fields]
        require(bool(names) and not path.is_symlink(), f"{path} has no hash")
        for key, name in names:
            require(hashlib.new(name, path.read_bytes()).digest() == fields[key], f"{path} has changed")


def check_version(home: Path, stem: str) -> list[bytes]:
    info = next((path for path in (home / "Info.plist", home / "Resources/Info.plist") if path.exists()), None)
    name = plistlib.loads(info.read_bytes()).get("CFBundleExecutable", stem) if info else stem
    main = next(path for path in (home / "MacOS" / name, home / name, info) if path and path.is_file())
    folder = home / "_CodeSignature"
    sealed = (folder / "CodeResources").read_bytes()
    if main.read_bytes()[:4] in MACH_O:
        require(os.listdir(folder) == ["CodeResources"], f"{folder} holds more than the seal")
        directories = embedded_directories(main)
    else:
        directories = [detached_directory(main, folder)]
    for directory in directories:
        of_info = digest(directory, info.read_bytes()) if info else bytes(directory[36])
        require(special_hash(directory, 1) == of_info, f"{main} does not sign its Info.plist")
        require(special_hash(directory, 3) == digest(directory, sealed), f"{main} does not sign its seal")

    seal = plistlib.loads(sealed)
    for version in ("", "2"):
        entries = seal["files" + version]
        present = {
            name
            for name in covered(home, home, seal["rules" + version], main)
            if version or not (home / name).is_symlink()
        }
        required = {name for name, entry in entries.items() if isinstance(entry, bytes) or not entry.get("optional")}
        require(present <= set(entries), f"{home} has gained {sorted(present - set(entries))}")
        require(required <= present, f"{home} has lost {sorted(required - present)}")
        for name in present:
            check_entry(home / name, entries[name])
    return directories


def check_bundle(bundle: Path) -> list[bytes]:
    """Returns the code directories of its main executable, in every version."""
    if (bundle / "Versions/Current").exists():
        homes = [path for path in (bundle / "Versions").iterdir() if path.is_dir() and not path.is_symlink()]
    else:
        homes = [bundle / "Contents" if (bundle / "Contents").exists() else bundle]
    return [directory for home in homes for directory in check_version(home, bundle.stem)]


def main(paths: list[str]) -> int:
    if not paths:
        print(__doc__, file=sys.stderr)
        return 1
    status = 0
    for path in paths:
        try:
            check_bundle(Path(path))
        except (signatures.Invalid, OSError, KeyError, ValueError, StopIteration, struct.error) as error:
            print(f"{path}: {error!r}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
