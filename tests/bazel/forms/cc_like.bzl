"""A target that, like cc_import, has a shared library only in its CcInfo. The offline registry has no real C++ rules."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _cc_like(ctx):
    libraries = [struct(dynamic_library = None), struct(dynamic_library = ctx.file.shared_library)]
    return [CcInfo(linking_context = struct(linker_inputs = depset([struct(libraries = tuple(libraries))])))]

cc_like = rule(_cc_like, attrs = {"shared_library": attr.label(allow_single_file = True)})
