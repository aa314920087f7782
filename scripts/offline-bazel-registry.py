#!/usr/bin/env python3
"""Lets Bazel 9 build genrules and Starlark rules with no network.

Bazel's built-in tools depend on modules of the central registry. This writes a registry of placeholders for them into
DIRECTORY, and DIRECTORY/bazelrc, which selects it. There are no cc_* rules in it.
"""

from __future__ import annotations

import argparse
import ast
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

# What Bazel's test runner and dyldoc's rules load from modules that are otherwise empty.
PLACEHOLDERS = {
    "rules_cc": {"cc/common/BUILD": "", "cc/common/cc_info.bzl": 'CcInfo = provider(fields = ["linking_context"])\n'},
    "rules_shell": {
        "shell/BUILD": "",
        "shell/sh_binary.bzl": "def sh_binary(name, srcs, **_):\n    native.alias(name = name, actual = srcs[0])\n",
    },
}

HOST_PLATFORM = """\
host = use_extension("//host:extension.bzl", "host_platform")
use_repo(host, "host_platform")
"""


def dependencies(module_file: bytes) -> Iterator[tuple[str, str]]:
    """Each bazel_dep's name and version. A module file is also valid Python."""
    for node in ast.walk(ast.parse(module_file)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "bazel_dep":
            given = {word.arg: ast.literal_eval(word.value) for word in node.keywords}
            yield given["name"], given["version"]


def registry(bazel: zipfile.ZipFile, directory: Path) -> dict[str, str]:
    """Every file's content, by its path within the directory."""
    options = [
        f"--registry={directory.as_uri()}",
        "--lockfile_mode=off",
        "--repository_disable_download",
        "--incompatible_autoload_externally=",
    ]
    files = {
        "bazelrc": "".join(f"common {option}\n" for option in options),
        "bazel_registry.json": json.dumps({"module_base_path": str(directory / "src")}),
    }
    # Bazel carries the real @platforms inside itself, all but its module file.
    for member in bazel.namelist():
        if member.startswith("platforms/"):
            files[f"src/{member}"] = bazel.read(member).decode()
    for name, version in dependencies(bazel.read("embedded_tools/MODULE.bazel")):
        declaration = f"module(name = {name!r}, version = {version!r})\n"
        if name == "platforms":
            declaration += HOST_PLATFORM
        source = {"type": "local_path", "path": name}
        files[f"modules/{name}/{version}/source.json"] = json.dumps(source)
        files[f"modules/{name}/{version}/MODULE.bazel"] = declaration
        files[f"src/{name}/MODULE.bazel"] = declaration
        files.setdefault(f"src/{name}/BUILD", "")
        for path, text in PLACEHOLDERS.get(name, {}).items():
            files[f"src/{name}/{path}"] = text
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bazel", type=Path, help="Bazel's own binary, not a wrapper")
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    args = parser.parse_args()
    try:
        with zipfile.ZipFile(args.bazel) as bazel:
            files = registry(bazel, args.directory.resolve())
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        parser.error(f"{args.bazel} cannot be read as Bazel's binary: {error}")
    for path, text in files.items():
        file = args.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


if __name__ == "__main__":
    main()
