"""`dyldoc_fixed_copy`."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(
    ":common.bzl",
    "EXCLUDE",
    "PLATFORM_ATTRS",
    "is_framework_binary",
    "is_shared_library",
    "is_solib_link",
    "library_files",
    "linked_libraries",
    "without_framework_contents",
)
load(":copies.bzl", "copies_aspect", "merge_copies", "sources")
load(":repair.bzl", "CC_TOOLCHAIN", "find_cc", "link_copies", "plan_copies", "repair")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

FixedCopyInfo = provider(fields = {"replaced": "The runfiles of `src` that have a repaired copy."})

def _main_file(target):
    info = target[DefaultInfo]
    files, libraries = info.files.to_list(), linked_libraries(target)
    if len(files) == 1:
        return files[0]
    if info.files_to_run.executable:
        return info.files_to_run.executable
    if not libraries:
        fail("src must be one program or library, and {} is not".format(target.label))
    return libraries[0].dynamic_library

def _dyldoc_fixed_copy(ctx):
    src, targets = ctx.attr.src, [ctx.attr.src] + ctx.attr.libraries
    inherited = merge_copies(targets, exclude = ctx.attr.exclude)
    main = _main_file(src)
    runfiles = src[DefaultInfo].default_runfiles or ctx.runfiles()
    data = [file for file in runfiles.files.to_list() if file != main]
    named, needed = library_files(ctx.attr.libraries)
    named = without_framework_contents(named)
    named = [file for file in named if not (is_framework_binary(main) and file.basename == main.basename)]
    needed += [file for file in data if is_solib_link(file)]
    needed += [library.dynamic_library for library in linked_libraries(src)]
    plan = plan_copies(ctx, sources([main] + named, inherited), sources(needed, inherited))
    files, copies = plan.files, plan.copies
    cc = find_cc(ctx) if all([is_shared_library(copy) for copy in copies]) else None
    linked = link_copies(ctx, cc, copies) if cc else None
    repair(ctx, plan, inherited, linked)

    # The libraries stay in the runfiles as well, for other programs there.
    names = {copy.basename: True for copy in copies}
    providers = [FixedCopyInfo(replaced = [file for file in data if file.basename in names])]
    originals = zip(copies, files) + zip(linked.links if linked else [], files)
    providers.append(merge_copies(targets, originals, ctx.attr.exclude))
    if linked:
        providers.append(CcInfo(
            compilation_context = src[CcInfo].compilation_context if CcInfo in src else None,
            linking_context = cc_common.create_linking_context(linker_inputs = depset([linked.linker_input])),
        ))
    runfiles = ctx.runfiles(copies + data, symlinks = runfiles.symlinks, root_symlinks = runfiles.root_symlinks)
    return [DefaultInfo(executable = copies[0], files = depset(copies), runfiles = runfiles)] + providers

dyldoc_fixed_copy = rule(
    _dyldoc_fixed_copy,
    doc = "Copies a binary and its libraries into the directory NAME/, repaired so that they load from anywhere.",
    attrs = PLATFORM_ATTRS | {
        "src": attr.label(
            doc = "The program or library.",
            allow_files = True,
            aspects = [copies_aspect],
            mandatory = True,
        ),
        "libraries": attr.label_list(
            doc = "The libraries that it needs, besides the system's.",
            allow_files = True,
            aspects = [copies_aspect],
        ),
        "exclude": EXCLUDE,
    },
    executable = True,
    fragments = ["cpp"],
    toolchains = [TOOLCHAIN, config_common.toolchain_type(CC_TOOLCHAIN, mandatory = False)],
)
