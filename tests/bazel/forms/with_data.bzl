"""An executable target with runfiles, for a Bazel that has no cc_binary or sh_binary."""

def _with_data(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".dir/" + ctx.file.src.basename)
    ctx.actions.symlink(output = output, target_file = ctx.file.src, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data).merge_all([target[DefaultInfo].default_runfiles for target in ctx.attr.data])
    return [DefaultInfo(executable = output, runfiles = runfiles)]

with_data = rule(
    _with_data,
    attrs = {"src": attr.label(allow_single_file = True), "data": attr.label_list(allow_files = True)},
    executable = True,
)
