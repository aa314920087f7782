"""What supplies the dyldoc program to the rules."""

visibility("//...")

TOOLCHAIN = Label("//:toolchain_type")

def _dyldoc_toolchain(ctx):
    return [platform_common.ToolchainInfo(binary = ctx.file.binary)]

dyldoc_toolchain = rule(
    _dyldoc_toolchain,
    doc = "Names a dyldoc program, for a `toolchain` of the type `@dyldoc//:toolchain_type`.",
    attrs = {
        "binary": attr.label(doc = "The program.", allow_single_file = True, cfg = "exec", mandatory = True),
    },
)
