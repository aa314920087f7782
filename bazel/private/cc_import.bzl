"""`dyldoc_cc_import`."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(
    ":common.bzl",
    "EXCLUDE",
    "PLATFORM_ATTRS",
    "imported_libraries",
    "is_framework_binary",
    "is_shared_library",
    "library_files",
    "runfiles_of",
    "without_framework_contents",
)
load(":copies.bzl", "copies_aspect", "merge_copies", "sources")
load(":repair.bzl", "CC_TOOLCHAIN", "find_cc", "link_copies", "plan_copies", "repair")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

_BAD_NAME = (
    "{} is not named like a shared library (.so, .so.1 or .dylib), so the C++ rules reject it. " +
    "If it is one, copy it to such a name, which need not match its soname. Otherwise put it in data"
)

def _include_directories(ctx):
    """Each of `includes` is relative to the package. In Bazel 7's cc_import it is relative to the execution root."""
    directories = []
    for include in ctx.attr.includes:
        parts = [ctx.label.workspace_root, ctx.label.package, include]
        directory = "/".join([part for part in parts if part]) or "."
        directories.extend([directory, ctx.bin_dir.path + "/" + directory])
    return directories + ctx.attr.includes

def _name(file):
    """The name of a file's copy. The C++ rules cannot link a framework's binary under its own."""
    return "lib{}.dylib".format(file.basename) if is_framework_binary(file) else file.basename

def _dyldoc_cc_import(ctx):
    targets = ctx.attr.deps + ctx.attr.libraries
    inherited = merge_copies(targets, exclude = ctx.attr.exclude)
    shared = [library for dep in ctx.attr.deps for library in imported_libraries(dep)]

    # A glob may match a library that one of the deps has, which must not be loaded twice.
    taken = {library.dynamic_library.basename: True for library in shared}
    taken[_name(ctx.file.shared_library)] = True
    named, needed = [
        sources([file for file in without_framework_contents(files) if _name(file) not in taken], inherited, _name)
        for files in library_files(ctx.attr.libraries)
    ]
    plan = plan_copies(ctx, sources([ctx.file.shared_library], inherited, _name) + named, needed)
    files, copies = plan.files, plan.copies
    for file, copy in zip(files, copies):
        if not is_shared_library(copy):
            fail(_BAD_NAME.format(file.short_path))
    cc = find_cc(ctx)
    linkopts = [ctx.expand_make_variables("linkopts", flag, {}) for flag in ctx.attr.linkopts]
    static = {key: getattr(ctx.file, key) for key in ("static_library", "pic_static_library") if getattr(ctx.file, key)}
    linked = link_copies(ctx, cc, copies, linkopts, alwayslink = ctx.attr.alwayslink, **static)
    repair(ctx, plan, inherited, linked, shared)

    # This library needs the shared form of its deps, so its clients must not link their static form instead.
    linker_inputs = depset([linked.linker_input] + merge_copies(ctx.attr.deps).shared_only.to_list())
    linking_context = cc_common.create_linking_context(linker_inputs = linker_inputs)
    shared_only = []
    if static:
        shared_only.append(link_copies(ctx, cc, copies, interface = linked.interface).linker_input)
    compilation_context, _ = cc_common.compile(
        name = ctx.label.name,
        public_hdrs = ctx.files.hdrs,
        system_includes = _include_directories(ctx),
        defines = ctx.attr.defines,
        include_prefix = ctx.attr.include_prefix,
        strip_include_prefix = ctx.attr.strip_include_prefix,
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
        **cc
    )
    own = CcInfo(compilation_context = compilation_context, linking_context = linking_context)
    runfiles = ctx.runfiles().merge_all(
        [runfiles_of(ctx, target) for target in ctx.attr.data] +
        [dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps if dep[DefaultInfo].default_runfiles],
    )
    return [
        DefaultInfo(files = depset(copies), runfiles = runfiles),
        cc_common.merge_cc_infos(direct_cc_infos = [own], cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]),
        merge_copies(targets, zip(linked.links + copies, files + files), ctx.attr.exclude, shared_only),
    ]

dyldoc_cc_import = rule(
    _dyldoc_cc_import,
    doc = "A `cc_import` of a copy of a prebuilt shared library, repaired so that its clients can load it.",
    attrs = PLATFORM_ATTRS | {
        "shared_library": attr.label(doc = "The library.", allow_single_file = True, mandatory = True),
        "libraries": attr.label_list(
            doc = "Libraries that only this one needs. They are copied with it.",
            allow_files = True,
            aspects = [copies_aspect],
        ),
        "deps": attr.label_list(
            doc = "C++ targets that it needs, and clients link too.",
            providers = [CcInfo],
            aspects = [copies_aspect],
        ),
        "exclude": EXCLUDE,
        # These are as in cc_import and cc_library.
        "alwayslink": attr.bool(),
        "data": attr.label_list(allow_files = True),
        "defines": attr.string_list(),
        "hdrs": attr.label_list(allow_files = True),
        "include_prefix": attr.string(),
        "includes": attr.string_list(),
        "linkopts": attr.string_list(),
        "pic_static_library": attr.label(allow_single_file = True),
        "static_library": attr.label(allow_single_file = True),
        "strip_include_prefix": attr.string(),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = [TOOLCHAIN, CC_TOOLCHAIN],
)
