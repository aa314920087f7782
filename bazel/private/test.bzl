"""`dyldoc_test`."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(
    ":common.bzl",
    "EXCLUDE",
    "PLATFORM_ATTRS",
    "cpu_options",
    "imported_libraries",
    "is_shared_library",
    "label_text",
    "links_of_clients",
    "quote",
    "rule_option",
    "runfiles_of",
    "runfiles_path",
    "runfiles_symlinks",
)
load(":copies.bzl", "copies_aspect", "merge_copies")
load(":fixed_copy.bzl", "FixedCopyInfo")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

# Runfiles are links into the output tree, where a loader would find whatever else happens to be built. So each target
# has a manifest, which shows dyldoc only that target's files, as regular files, laid out as its runfiles are. No
# dyldoc.toml that Bazel does not know of may count.
_SCRIPT = """\
#!/usr/bin/env bash
set -euo pipefail
cd "$TEST_SRCDIR"
options=(--portable --config=/dev/null "$@") status=0

check() {{
    echo "== $1"
    ./{dyldoc} check "${{@:2}}" "${{options[@]}}" . || status=1
}}

{steps}
exit "$status"
"""

def _path(ctx, file):
    return runfiles_path(ctx, file.short_path)

def _step(ctx, target, manifest):
    """Writes the manifest of one target. Returns the command that checks it, and the files that it reads."""
    libraries = imported_libraries(target)
    runfiles = runfiles_of(ctx, target)

    # Clients load an import through its `_solib` symlink, and not from where it was written.
    written = {library.resolved_symlink_dynamic_library: True for library in libraries if FixedCopyInfo not in target}
    files = [file for file in runfiles.files.to_list() if file not in written]
    files += [library.dynamic_library for library in libraries]
    files = {_path(ctx, file): file for file in files} | runfiles_symlinks(ctx, runfiles)
    if not files:
        fail("{} has no files to check".format(target.label))
    lines = [("file", path, _path(ctx, file)) for path, file in files.items()]
    lines.extend([("owner", path, label_text(file.owner)) for path, file in files.items() if file.owner])
    copies = merge_copies([target], exclude = ctx.attr.exclude)
    lines.extend([("copy", _path(ctx, file)) for file, _ in copies.originals.to_list()])

    # If a library has an interface, clients record the name in that.
    imports = [library.dynamic_library for library in libraries if not library.interface_library]
    lines.extend([("import", _path(ctx, file)) for file in imports])
    ctx.actions.write(manifest, "".join(["\t".join(line) + "\n" for line in lines]))

    words = [label_text(target.label), rule_option("cc" if CcInfo in target else "other", target.label)]
    words.append("--bazel-inputs=" + _path(ctx, manifest))
    program = target[DefaultInfo].files_to_run.executable if target[DefaultInfo].files_to_run else None
    if not program or is_shared_library(program):
        words.extend(cpu_options(ctx))
    words.extend(["--exclude=" + pattern for pattern in copies.exclude.to_list()])

    # A library can rely on the ones that it depends on, because its clients link those too.
    words.extend(["--preload=" + _path(ctx, file) for file in links_of_clients(libraries)[:-1]])
    if FixedCopyInfo in target:
        words.extend(["--ignore=" + _path(ctx, file) for file in target[FixedCopyInfo].replaced])
    return " ".join(["check"] + [quote(word) for word in words]), files.values() + [manifest]

def _dyldoc_test(ctx):
    # `allow_empty = False` would also reject a cc_import, which has no files of its own.
    if not ctx.attr.targets:
        fail("targets must not be empty")
    dyldoc = ctx.exec_groups["test"].toolchains[TOOLCHAIN].binary
    needed, steps = [dyldoc], []
    for index, target in enumerate(ctx.attr.targets):
        step, files = _step(ctx, target, ctx.actions.declare_file("{}.{}.inputs".format(ctx.label.name, index)))
        steps.append(step)
        needed.extend(files)
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    text = _SCRIPT.format(dyldoc = quote(_path(ctx, dyldoc)), steps = "\n".join(steps))
    ctx.actions.write(script, text, is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(needed))]

dyldoc_test = rule(
    _dyldoc_test,
    doc = "Runs `dyldoc check --portable` on each target with its runfiles. `args` are further options for `check`.",
    attrs = PLATFORM_ATTRS | {
        "targets": attr.label_list(
            doc = "What to check.",
            allow_files = True,
            aspects = [copies_aspect],
            mandatory = True,
        ),
        "exclude": EXCLUDE,
    },
    # Bazel's own group would need an execution platform that can run the targets. This test only reads them.
    exec_groups = {"test": exec_group(toolchains = [TOOLCHAIN])},
    test = True,
)
