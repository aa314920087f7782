#!/usr/bin/env python3
"""Checks a bundle's seal, and that of all the code nested in it: verify-seal.py BUNDLE...

It shares no code with dyldoc, so that the tests can use it as a judge. It checks every hash and every rule of
layout that `codesign --verify --deep --strict` would, but no certificate. Exits 0 if all is well, otherwise 1.
"""

from __future__ import annotations

import hashlib
import os
import plistlib
import re
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
signatures = import_module("verify-signature")
require = signatures.require

UNSEALED = {"_CodeSignature", "CodeResources", "_MASReceipt"}
# Executable, preloaded executable, library, dynamic linker, plug-in and kernel extension.
SIGNABLE_TYPES = {2, 5, 6, 7, 8, 11}
BESIDE_CONTENTS = {".DS_Store", ".LSOverride", "Icon\r", ".SoftwareDepot.tracking"}
OMISSIONS = {r"^(.*/)?\.DS_Store$", r"^Info\.plist$", "^PkgInfo$"}
SLOT_FILES = {
    2: "CodeRequirements",
    4: "CodeTopDirectory",
    5: "CodeEntitlements",
    6: "CodeRepSpecific",
    7: "CodeEntitlementDER",
    8: "LaunchConstraintSelf",
    9: "LaunchConstraintParent",
    10: "LaunchConstraintResponsible",
    11: "LibraryConstraint",
}


@dataclass
class Scope:
    """A sealed directory, as the place that a link may lead to."""

    home: Path
    main: Path
    rules: dict[str, Any]

    def includes(self, path: Path) -> bool:
        if path in (self.home, self.main):
            return True
        name = path.relative_to(self.home)
        rule = rule_for(self.rules, str(name))
        return name.parts[0] not in UNSEALED and rule is not None and not rule.get("omit")


def is_code(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(32)
        if header[:4] in (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"):
            file.seek(int.from_bytes(header[16:20] if header[3] == 0xBE else header[16:24], "big"))
            header = file.read(32)
    if header[1:4] == b"\xfa\xed\xfe":
        return int.from_bytes(header[12:16], "little") in SIGNABLE_TYPES
    return header[:3] == b"\xfe\xed\xfa" and int.from_bytes(header[12:16], "big") in SIGNABLE_TYPES


def is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def is_inert(path: Path) -> bool:
    return is_plain(path) and not path.stat().st_mode & 0o111


def is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def digest(directory: bytes, data: bytes) -> bytes:
    name, size = signatures.ALGORITHMS[directory[37]]
    return bytes(hashlib.new(name, data).digest()[:size])


def special_hash(directory: bytes, slot: int) -> bytes:
    hashes, count = struct.unpack_from(">16xI4xI", directory)
    size = directory[36]
    return directory[hashes - slot * size :][:size] if slot <= count else bytes(size)


def embedded_directories(path: Path) -> list[bytes]:
    directories = []
    for blobs in signatures.check_file(path, for_gatekeeper=True):
        directories += [bytes(blob) for slot, blob in blobs.items() if slot == 0 or 0x1000 <= slot <= 0x1004]
    return directories


def detached_directories(main: Path, dir_path: Path) -> dict[str, bytes]:
    """The code directories of a main file that is not Mach-O, by their file names."""
    directories = {"CodeDirectory": (dir_path / "CodeDirectory").read_bytes()}
    while (alternate := dir_path / f"CodeRequirements-{len(directories)}").exists():
        directories[alternate.name] = alternate.read_bytes()
    files = {slot: dir_path / name for slot, name in SLOT_FILES.items()} | {
        signatures.CMS_SLOT: dir_path / "CodeSignature"
    }
    blobs = {slot: memoryview(path.read_bytes()) for slot, path in files.items() if path.exists()}
    for directory in directories.values():
        signatures.check_directory(memoryview(directory), memoryview(main.read_bytes()), blobs)
    return directories


def rule_for(rules: dict[str, Any], name: str) -> dict[str, Any] | None:
    matching: list[dict[str, Any]] = [
        {"omit": not rule} if isinstance(rule, bool) else rule
        for pattern, rule in rules.items()
        if re.search(pattern, name)
    ]
    return max(matching, key=lambda rule: rule.get("weight", 1), default=None)


def covered(home: Path, dir_path: Path, rules: dict[str, Any], main: Path) -> Iterator[str]:
    for path in dir_path.iterdir():
        name = str(path.relative_to(home))
        rule = rule_for(rules, name)
        if name in UNSEALED or path == main:
            continue
        require(path.is_symlink() or path.is_file() or path.is_dir(), f"{path} is a special file")
        require(not path.is_symlink() or path.name.lower() != ".ds_store", f"{path} is a link named .DS_Store")
        if path.is_symlink() or path.is_file():
            if rule is not None and not rule.get("omit"):
                yield name
        elif rule is not None and rule.get("nested") and "." in path.name:
            yield name
        else:
            yield from covered(home, path, rules, main)


def check_link(path: Path, scopes: list[Scope]) -> None:
    """`scopes` are the sealed directories around it, innermost first."""
    text = os.readlink(path)
    if text.startswith("/"):
        # Whether the system has that file shows only on a Mac.
        end = os.path.realpath(path, strict=True) if sys.platform == "darwin" else os.path.normpath(text)
        require(end.startswith(("/System/", "/Library/")), f"{path} leads out of the bundle")
        return
    require(path.exists(), f"{path} leads nowhere")
    around = [scope for scope in scopes if path.resolve().is_relative_to(scope.home)]
    require(bool(around), f"{path} leads out of the bundle")
    require(around[0].includes(path.resolve()), f"{path} leads to a file that is not sealed")


def check_entry(path: Path, entry: bytes | dict[str, Any], scopes: list[Scope]) -> None:
    fields: dict[str, Any] = {"hash": entry} if isinstance(entry, bytes) else entry
    if "symlink" in fields:
        require(os.readlink(path) == fields["symlink"], f"{path} leads elsewhere")
        check_link(path, scopes)
    elif "requirement" in fields:
        require(not path.is_symlink(), f"{path} has become a link")
        if path.is_dir():
            directories = check_bundle(path, scopes)
        else:
            directories = embedded_directories(path)
            require(not any(any(special_hash(own, 3)) for own in directories), f"{path} signs a seal that it lacks")
        hashes = [digest(directory, directory)[:20] for directory in directories]
        require(fields["cdhash"] in hashes, f"{path} has another cdhash")
        if fields["requirement"].startswith("cdhash"):
            named = set(re.findall(r'cdhash H"(\w+)"', fields["requirement"]))
            require(named == {own.hex() for own in hashes}, f"{path} does not meet its requirement")
    else:
        names = [(key, name) for key, name in (("hash", "sha1"), ("hash2", "sha256")) if key in fields]
        require(bool(names) and not path.is_symlink(), f"{path} has no hash")
        signatures.check_attributes(path)
        for key, name in names:
            require(hashlib.new(name, path.read_bytes()).digest() == fields[key], f"{path} has changed")


def check_rules(seal: dict[str, Any], home: Path) -> None:
    require("files2" in seal, f"{home} has a seal of version 1")
    rules = seal["rules2"]
    resources = "Resources/" if home.name == "Contents" or (home / "Resources").is_dir() else ""
    allowed = OMISSIONS | {"^" + resources + r".*\.lproj/locversion.plist$"}
    omitted = {key for key, rule in rules.items() if rule is False or (rule is not True and rule.get("omit"))}
    require(omitted <= allowed and rules.get("^.*") is True, f"{home} has weak resource rules")


def check_version(home: Path, stem: str | None, outer: list[Scope]) -> list[bytes]:
    """`stem` names the executable if Info.plist does not. A framework's version has none."""
    places = [home / "Info.plist"] if home.name == "Contents" else [home / "Resources/Info.plist", home / "Info.plist"]
    info = next((path for path in places if os.path.lexists(path)), None)
    require(info is not None or stem is not None, f"{home} has no Info.plist")
    require(info is None or is_plain(info), f"{info} is not a regular file")
    name = plistlib.loads(info.read_bytes()).get("CFBundleExecutable", stem) if info else stem
    executables = [home / "MacOS" / name, home / name] if name else []
    main = next((path for path in (*executables, info) if path and path.is_file()), None)
    if main is None:
        raise signatures.Invalid(f"{home} has neither an executable nor an Info.plist")
    require(is_plain(main), f"{main} is not a regular file")
    signatures.check_attributes(main)
    dir_path = home / "_CodeSignature"
    sealed = (dir_path / "CodeResources").read_bytes()
    used = {"CodeResources"}
    if is_code(main):
        directories = embedded_directories(main)
    else:
        detached = detached_directories(main, dir_path)
        directories = list(detached.values())
        used |= {"CodeSignature", *detached, *SLOT_FILES.values()}
    for path in dir_path.iterdir():
        require(is_plain(path), f"{path} is not a regular file")
        is_empty_cms = path.name == "CodeSignature" and path.stat().st_size == 0
        require(path.name in used or is_empty_cms, f"{dir_path} holds more than the seal")
    for directory in directories:
        of_info = digest(directory, info.read_bytes()) if info else bytes(directory[36])
        require(special_hash(directory, 1) == of_info, f"{main} does not sign its Info.plist")
        require(special_hash(directory, 3) == digest(directory, sealed), f"{main} does not sign its seal")

    seal = plistlib.loads(sealed)
    check_rules(seal, home)
    scopes = [Scope(home, main, seal["rules2"]), *outer]
    for version in ("2", ""):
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
            check_entry(home / name, entries[name], scopes)
    return directories


def check_framework_top(bundle: Path) -> list[Path]:
    """Returns its versions."""
    versions = bundle / "Versions"
    require(is_directory(versions), f"{versions} is not a directory")
    require((versions / "Current").is_symlink(), f"{versions}/Current is not a link")
    current = os.readlink(versions / "Current")
    require(current.removeprefix("./") in os.listdir(versions), f"{versions}/Current does not name a version")
    for path in bundle.iterdir():
        if path.is_symlink():
            allowed = {f"Versions/{version}/{path.name}" for version in ("Current", current)}
            require(os.readlink(path).removeprefix("./") in allowed, f"{path} does not lead to the current version")
        elif path != versions:
            require(path.name in (".DS_Store", "module.map") and is_inert(path), f"{path} is not sealed")
    for path in versions.iterdir():
        is_tolerated = path.name == "Current" or (path.name == ".DS_Store" and is_inert(path))
        require(is_directory(path) or is_tolerated, f"{path} is not a version")
    return [path for path in versions.iterdir() if is_directory(path)]


def check_bundle(bundle: Path, outer: list[Scope]) -> list[bytes]:
    """Returns the code directories of its main executable, in every version."""
    signatures.check_attributes(bundle)
    contents = bundle / "Contents"
    if contents.exists():
        require(is_directory(contents), f"{contents} is not a directory")
        for path in bundle.iterdir():
            require(path == contents or (path.name in BESIDE_CONTENTS and is_inert(path)), f"{path} is not sealed")
        return check_version(contents, bundle.stem, outer)
    if not (bundle / "Versions/Current").exists():
        require(
            not (bundle / "Versions").exists() or (bundle / "_CodeSignature").exists(),
            f"{bundle} has no current version",
        )
        return check_version(bundle, bundle.stem, outer)
    directories = []
    for home in check_framework_top(bundle):
        signatures.check_attributes(home)
        directories += check_version(home, None, outer)
    return directories


def main(paths: list[str]) -> int:
    if not paths:
        print(__doc__, file=sys.stderr)
        return 1
    status = 0
    for path in paths:
        try:
            check_bundle(Path(path).resolve(), [])
        except (signatures.Invalid, OSError, LookupError, ValueError, struct.error) as error:
            print(f"{path}: {error!r}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
