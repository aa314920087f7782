"""Toolchains for dyldoc programs that are downloaded, each only if an action runs on its platform."""

visibility("//...")

PIN = {
    "os": attr.string(doc = "A value of @platforms//os.", values = ["linux", "macos"], mandatory = True),
    "cpu": attr.string(doc = "A value of @platforms//cpu, such as arm64 or x86_64.", mandatory = True),
    "url": attr.string(doc = "The program itself, or a release's .tar.gz.", mandatory = True),
    "sha256": attr.string(doc = "The SHA-256 of the download.", mandatory = True),
}

_BINARY = """\
load("{defs}", "dyldoc_toolchain")

dyldoc_toolchain(name = "toolchain", binary = "{program}", visibility = ["//visibility:public"])
"""

_TOOLCHAIN = """\
toolchain(
    name = "{name}",
    exec_compatible_with = ["{os}", "{cpu}"],
    toolchain = "@{name}//:toolchain",
    toolchain_type = "{type}",
)
"""

def _unpack(ctx):
    """Returns the path of the program, which is at the top of the archive or one directory down."""
    ctx.download_and_extract(ctx.attr.url, "archive", ctx.attr.sha256, type = "tar.gz")
    for directory in ["archive"] + ["archive/" + entry.basename for entry in ctx.path("archive").readdir()]:
        program = ctx.path(directory + "/dyldoc")
        if program.exists and not program.is_dir:
            return directory + "/dyldoc"
    fail("{} has no file named dyldoc".format(ctx.attr.url))

def _binary(ctx):
    if ctx.attr.url.partition("?")[0].endswith((".tar.gz", ".tgz")):
        program = _unpack(ctx)
    else:
        program = "dyldoc"
        ctx.download(ctx.attr.url, program, ctx.attr.sha256, executable = True)
    ctx.file("BUILD.bazel", _BINARY.format(defs = str(Label("//:defs.bzl")), program = program))

_dyldoc_binary = repository_rule(_binary, attrs = {key: PIN[key] for key in ("url", "sha256")})

def _toolchains(ctx):
    ctx.file("BUILD.bazel", "\n".join(ctx.attr.toolchains))

_dyldoc_toolchains = repository_rule(_toolchains, attrs = {"toolchains": attr.string_list()})

def declare_pinned(pins):
    """Declares a repository for each platform's first pin, and @dyldoc_pinned with their toolchains."""
    toolchains = {}
    for pin in pins:
        if len(pin.sha256) != 64:
            fail("sha256 for {} must have 64 hexadecimal digits".format(pin.url))
        name = "dyldoc_{}_{}".format(pin.os, pin.cpu)
        if name not in toolchains:
            _dyldoc_binary(name = name, url = pin.url, sha256 = pin.sha256)
            toolchains[name] = _TOOLCHAIN.format(
                name = name,
                os = str(Label("@platforms//os:" + pin.os)),
                cpu = str(Label("@platforms//cpu:" + pin.cpu)),
                type = str(Label("//:toolchain_type")),
            )
    _dyldoc_toolchains(name = "dyldoc_pinned", toolchains = toolchains.values())
