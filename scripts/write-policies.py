#!/usr/bin/env python3
"""Prints the rows of src/package/manylinux.tsv, except musl's, from the auditwheel that this Python has."""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

ARCHS = ["x86_64", "i686", "aarch64", "armv7l", "ppc64le", "ppc64", "s390x", "riscv64", "loongarch64"]
# The loader knows these as parts of glibc.
GLIBC = "libc.so.6 libm.so.6 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 libresolv.so.2 libnsl.so.1 libanl.so.1"

Policies = dict[str, Any]


def in_rows(words: list[str]) -> Iterator[str]:
    return (" ".join(words[start : start + 6]) for start in range(0, len(words), 6))


def libraries(policies: Policies) -> Iterator[str]:
    known = set(GLIBC.split())
    for release, policy in policies.items():
        new = sorted(set(policy["lib_whitelist"]) - known)
        known.update(new)
        yield from (f"library\t{release}\t{row}" for row in in_rows(new))


def forbidden(policies: Policies) -> Iterator[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for library, symbols in next(iter(policies.values()))["blacklist"].items():
        for symbol in symbols:
            allowing = (key for key, policy in policies.items() if symbol not in policy["blacklist"].get(library, []))
            groups.setdefault((next(allowing, "-"), library), []).append(symbol)
    for (release, library), symbols in sorted(groups.items()):
        yield from (f"forbidden\t{release}\t{library} {row}" for row in in_rows(symbols))


def split(version: str) -> tuple[str, list[int]]:
    family = re.sub(r"\d[\d._]*$", "", version)
    return family, [int(number) for number in re.findall(r"\d+", version[len(family) :])]


def ceilings(policies: Policies, arch: str) -> Iterator[str]:
    highest: dict[str, list[int]] = {}
    for release, policy in policies.items():
        if arch not in policy["symbol_versions"]:
            continue
        raised = {}
        for prefix, endings in policy["symbol_versions"][arch].items():
            for version in (f"{prefix}_{ending}" for ending in endings):
                family, numbers = split(version)
                is_implied = family == "GLIBC_" and numbers[:2] <= split(release)[1]
                if not is_implied and (family not in highest or numbers > highest[family]):
                    highest[family], raised[family] = numbers, version
        yield f"{arch}\t{release}\t{' '.join(sorted(raised.values()))}".rstrip()


def main() -> None:
    listed = json.loads(files("auditwheel").joinpath("policy/manylinux-policy.json").read_text())
    ordered = sorted((policy for policy in listed if policy["name"] != "linux"), key=lambda policy: -policy["priority"])
    policies = {policy["name"].removeprefix("manylinux_").replace("_", "."): policy for policy in ordered}
    rows = [*libraries(policies), *forbidden(policies), *(row for arch in ARCHS for row in ceilings(policies, arch))]
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
