#!/usr/bin/env python3
"""Lets Bazel 7 or 9 build with no network.

Bazel's built-in tools depend on modules of the central registry. This writes a registry of placeholders for them into
DIRECTORY, and DIRECTORY/bazelrc, which selects it. Bazel 7 has the C++ rules built in, and its rules_cc forwards to
them. Bazel 9 gets only genrules and Starlark rules. With Bazel 7, --config=workspace uses WORKSPACE instead of bzlmod.
"""

from __future__ import annotations

import argparse
import ast
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

# The versions that dyldoc's module and Bazel 7's local_config_platform ask for.
OTHER_VERSIONS = [("platforms", "0.0.7"), ("platforms", "1.0.0"), ("rules_cc", "0.2.14")]

CC_RULES = ["cc_binary", "cc_import", "cc_library", "cc_shared_library", "cc_test"]
CC_TOOLCHAIN_RULES = ["cc_toolchain", "cc_toolchain_suite"]

# What Bazel's test runner, its Java toolchains and @platforms load from modules that are otherwise empty.
PLACEHOLDERS = {
    "bazel_skylib/BUILD": "",
    "bazel_skylib/WORKSPACE": "",
    "bazel_skylib/bzl_library.bzl": "def bzl_library(name, **_):\n    native.filegroup(name = name)\n",
    "rules_license/rules/BUILD": "",
    "rules_license/rules/license.bzl": "def license(name, **_):\n    native.filegroup(name = name)\n",
    "rules_python/python/BUILD": "",
    "rules_python/python/defs.bzl": "def py_binary(name, **_):\n    native.filegroup(name = name)\n\npy_test = py_binary\n",
    "rules_shell/shell/BUILD": "",
    "rules_shell/shell/sh_binary.bzl": "def sh_binary(name, srcs, **_):\n    native.alias(name = name, actual = srcs[0])\n",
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


def built_in_rules_cc() -> dict[str, str]:
    """A rules_cc with the usual file names, for a Bazel that has the rules built in."""
    macros = {rule: f"def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n" for rule in CC_RULES + CC_TOOLCHAIN_RULES}
    # A file cannot both read a built-in name and define it.
    reexport = 'load(":built_in.bzl", "built_in")\n\n{0} = built_in.{0}\n'
    return {f"cc/{rule}.bzl": macros[rule] for rule in CC_RULES} | {
        "cc/BUILD": 'alias(name = "toolchain_type", actual = "@bazel_tools//tools/cpp:toolchain_type",'
        ' visibility = ["//visibility:public"])\n',
        "cc/defs.bzl": "\n".join(macros.values()),
        "cc/common/BUILD": "",
        "cc/common/built_in.bzl": "built_in = struct(CcInfo = CcInfo, cc_common = cc_common)\n",
        "cc/common/cc_common.bzl": reexport.format("cc_common"),
        "cc/common/cc_info.bzl": reexport.format("CcInfo"),
    }


# Enough for dyldoc's rules to load where there is no C++ toolchain.
EMPTY_RULES_CC = {
    "cc/BUILD": 'toolchain_type(name = "toolchain_type", visibility = ["//visibility:public"])\n',
    "cc/cc_import.bzl": 'def cc_import(**_):\n    fail("this registry has no C++ rules for Bazel 9")\n',
    "cc/common/BUILD": "",
    "cc/common/cc_common.bzl": "cc_common = None\n",
    "cc/common/cc_info.bzl": 'CcInfo = provider(fields = ["linking_context"])\n',
}


def bazelrc(directory: Path, is_bazel_7: bool) -> str:
    lines = [
        f"common --registry={directory.as_uri()}",
        "common --lockfile_mode=off",
        "common --repository_disable_download",
    ]
    if is_bazel_7:
        lines += ["common --noenable_workspace", "common:workspace --enable_workspace --noenable_bzlmod"]
        for name in ("bazel_skylib", "rules_cc", "rules_license", "rules_python"):
            lines.append(f"common:workspace '--override_repository={name}={directory}/src/{name}'")
    else:
        lines.append("common --incompatible_autoload_externally=")
    return "".join(line + "\n" for line in lines)


def registry(bazel: zipfile.ZipFile, directory: Path) -> dict[str, str]:
    """Every file's content, by its path within the directory."""
    is_bazel_7 = bazel.read("build-label.txt").startswith(b"7.")
    files = {
        "bazelrc": bazelrc(directory, is_bazel_7),
        "bazel_registry.json": json.dumps({"module_base_path": str(directory / "src")}),
    }
    files |= {f"src/{path}": text for path, text in PLACEHOLDERS.items()}
    rules_cc = built_in_rules_cc() if is_bazel_7 else EMPTY_RULES_CC
    files |= {f"src/rules_cc/{path}": text for path, text in rules_cc.items()}
    # Bazel carries the real @platforms inside itself, all but its module file.
    for member in bazel.namelist():
        if member.startswith("platforms/"):
            files[f"src/{member}"] = bazel.read(member).decode()
    for name, version in [*dependencies(bazel.read("embedded_tools/MODULE.bazel")), *OTHER_VERSIONS]:
        declaration = f"module(name = {name!r}, version = {version!r})\n"
        if name == "platforms":
            declaration += HOST_PLATFORM
        source = {"type": "local_path", "path": name}
        files[f"modules/{name}/{version}/source.json"] = json.dumps(source)
        files[f"modules/{name}/{version}/MODULE.bazel"] = declaration
        files[f"src/{name}/MODULE.bazel"] = declaration
        files.setdefault(f"src/{name}/BUILD", "")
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
