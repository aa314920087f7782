"""`@dyldoc//:dyldoc`."""

load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

# `bazel run @dyldoc` starts in this script's runfiles, where the user's relative paths mean nothing. `--run_under`
# starts elsewhere, and its first argument is the path of the program to run.
_SCRIPT = """\
#!/usr/bin/env bash
program=$0.bin
[[ $program == /* ]] || program=$PWD/$program
if [[ .. -ef $0.runfiles && -n ${BUILD_WORKING_DIRECTORY:-} ]]; then
    cd "$BUILD_WORKING_DIRECTORY" || exit 2
elif [[ ${1:-} == */* && -x $1 ]]; then
    set -- run -- "$@"
fi
exec "$program" "$@"
"""

def _dyldoc_program(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    program = ctx.actions.declare_file(ctx.label.name + ".bin")
    ctx.actions.write(script, _SCRIPT, is_executable = True)
    ctx.actions.symlink(output = program, target_file = ctx.toolchains[TOOLCHAIN].binary, is_executable = True)
    return [DefaultInfo(executable = script, files = depset([script, program]), runfiles = ctx.runfiles([program]))]

dyldoc_program = rule(_dyldoc_program, executable = True, toolchains = [TOOLCHAIN])
