"""What the rules share."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

EXCLUDE = attr.string_list(doc = "Libraries that users supply themselves, as for dyldoc's `--exclude`.")

def quote(text):
    """Makes one shell word of any text."""
    return "'" + text.replace("'", "'\\''") + "'"

def hermetic_options(ctx):
    """The options for `fix` and `check`, as shell words. No dyldoc.toml that Bazel does not know of may count."""
    return " ".join(["--portable", "--config=/dev/null"] + [quote("--exclude=" + name) for name in ctx.attr.exclude])

def library_files(targets):
    """The shared libraries that C++ targets would be linked with, and the files of any other target."""
    files = []
    for target in targets:
        inputs = target[CcInfo].linking_context.linker_inputs.to_list() if CcInfo in target else []
        shared = [library.dynamic_library for input in inputs for library in input.libraries if library.dynamic_library]
        files.extend(shared or target[DefaultInfo].files.to_list())
    return depset(files).to_list()
