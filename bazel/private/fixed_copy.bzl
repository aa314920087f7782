"""`dyldoc_fixed_copy`."""

load(":common.bzl", "EXCLUDE", "hermetic_options", "library_files")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

# Inputs are read-only links out of the sandbox, so the repair is made on real copies in a directory that holds nothing
# else. The arguments are dyldoc, the directory of the outputs, and the inputs.
_SCRIPT = """\
set -euo pipefail
dyldoc=$PWD/$1 outputs=$PWD/$2
shift 2
scratch=$(mktemp -d "${{TMPDIR:-/tmp}}/dyldoc.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
for input; do
    cat "./$input" >"$scratch/${{input##*/}}"
done
cd "$scratch"
"$dyldoc" show "./${{1##*/}}" >/dev/null
if ! report=$("$dyldoc" fix {options} --no-journal --resign --replace-certificate --drop-optional-commands .); then
    printf '%s\\n' "$report" >&2
    exit 1
fi
for input; do
    chmod 755 "./${{input##*/}}"
    mv "./${{input##*/}}" "$outputs/"
done
"""

def _dyldoc_fixed_copy(ctx):
    inputs = {}
    for file in [ctx.file.src] + library_files(ctx.attr.libraries):
        if file.is_directory:
            fail("{} is a directory; name the libraries in it".format(file.short_path))
        if inputs.setdefault(file.basename, file) != file:
            fail("{} and {} have the same name".format(inputs[file.basename].short_path, file.short_path))

    # Only files in one directory have the same relative paths in bazel-bin and in runfiles, from any repository.
    outputs = [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in inputs]
    dyldoc = ctx.toolchains[TOOLCHAIN].binary
    ctx.actions.run_shell(
        command = _SCRIPT.format(options = hermetic_options(ctx)),
        arguments = [dyldoc.path, outputs[0].dirname] + [file.path for file in inputs.values()],
        inputs = inputs.values(),
        tools = [dyldoc],
        outputs = outputs,
        mnemonic = "DyldocFix",
        progress_message = "Repairing a copy of %{input}",
        toolchain = TOOLCHAIN,
        use_default_shell_env = True,
    )
    return [DefaultInfo(executable = outputs[0], files = depset(outputs), runfiles = ctx.runfiles(outputs))]

dyldoc_fixed_copy = rule(
    _dyldoc_fixed_copy,
    doc = "Copies a prebuilt binary and its libraries into the directory NAME/, repaired so that they load from anywhere.",
    attrs = {
        "src": attr.label(doc = "The program or library.", allow_single_file = True, mandatory = True),
        "libraries": attr.label_list(doc = "The libraries that it needs, besides the system's.", allow_files = True),
        "exclude": EXCLUDE,
    },
    executable = True,
    toolchains = [TOOLCHAIN],
)
