"""`dyldoc_test`."""

load(":common.bzl", "EXCLUDE", "hermetic_options", "quote")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

# Runfiles are links into the output tree, where a loader would find whatever else happens to be built. So each target
# is checked on real copies of its own files, laid out as its runfiles are.
_SCRIPT = """\
#!/usr/bin/env bash
set -euo pipefail
runfiles=$TEST_SRCDIR shipped=$TEST_TMPDIR/shipped options=({options} "$@") status=0

ship() {{
    mkdir -p "$shipped/${{2%/*}}"
    cp -RL "$runfiles/$1" "$shipped/$2"
}}

judge() {{
    echo "== $1"
    cd "$shipped"
    "$runfiles"/{dyldoc} check "${{options[@]}}" . || status=1
    cd "$TEST_TMPDIR"
    chmod -R u+w "$shipped"
    rm -rf "$shipped"
}}

{steps}
exit "$status"
"""

def _place(ctx, path):
    """From a short path to one from the top of the runfiles."""
    return path.removeprefix("../") if path.startswith("../") else ctx.workspace_name + "/" + path

def _dyldoc_test(ctx):
    dyldoc = ctx.toolchains[TOOLCHAIN].binary
    needed, steps = [dyldoc], []
    for target in ctx.attr.targets:
        info = target[DefaultInfo]
        runfiles = ctx.runfiles(transitive_files = info.files).merge(info.default_runfiles or ctx.runfiles())
        files = {_place(ctx, file.short_path): file for file in runfiles.files.to_list()}
        files.update({_place(ctx, link.path): link.target_file for link in runfiles.symlinks.to_list()})
        files.update({"./" + link.path: link.target_file for link in runfiles.root_symlinks.to_list()})
        if not files:
            fail("{} has no files to check".format(target.label))
        needed.extend(files.values())
        steps.extend(["ship {} {}".format(quote(_place(ctx, file.short_path)), quote(to)) for to, file in files.items()])
        steps.append("judge " + quote(str(target.label).replace("@@//", "//")))
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    text = _SCRIPT.format(options = hermetic_options(ctx), dyldoc = quote(_place(ctx, dyldoc.short_path)), steps = "\n".join(steps))
    ctx.actions.write(script, text, is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(needed))]

dyldoc_test = rule(
    _dyldoc_test,
    doc = "Runs `dyldoc check --portable` on each target with its runfiles. `args` are further options for `check`.",
    attrs = {
        "targets": attr.label_list(doc = "What to check.", allow_files = True, allow_empty = False, mandatory = True),
        "exclude": EXCLUDE,
    },
    test = True,
    toolchains = [TOOLCHAIN],
)
