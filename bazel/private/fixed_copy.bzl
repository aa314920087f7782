"""`dyldoc_fixed_copy`."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(
    ":common.bzl",
    "EXCLUDE",
    "add_by_name",
    "is_framework_binary",
    "is_shared_library",
    "is_solib_link",
    "library_files",
    "linked_libraries",
    "without_framework_contents",
)
load(":copies.bzl", "as_originals", "copies_aspect", "merge_copies")
load(":repair.bzl", "CC_TOOLCHAIN", "declare_copies", "find_cc", "link_copies", "repair")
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
    return libraries[0].dynamic_library if libraries else fail("src must be one program or library, and {} is not".format(target.label))

def _dyldoc_fixed_copy(ctx):
    src, targets = ctx.attr.src, [ctx.attr.src] + ctx.attr.libraries
    inherited = merge_copies(targets, exclude = ctx.attr.exclude)
    main = _main_file(src)
    runfiles = src[DefaultInfo].default_runfiles or ctx.runfiles()
    data = [file for file in runfiles.files.to_list() if file != main]
    needed = [file for file in data if is_solib_link(file)] + [library.dynamic_library for library in linked_libraries(src)]
    beside = without_framework_contents(library_files(ctx.attr.libraries))
    beside = [file for file in beside if not (is_framework_binary(main) and file.basename == main.basename)]
    files = depset(as_originals([main] + beside, inherited)).to_list()
    files = add_by_name(files, as_originals(needed, inherited))
    copies = declare_copies(ctx, files)
    cc = find_cc(ctx) if all([is_shared_library(copy) for copy in copies]) else None
    linked = link_copies(ctx, cc, copies) if cc else None
    repair(ctx, files, copies, inherited, linked)

    # The libraries stay in the runfiles as well, for other programs there.
    names = {file.basename: True for file in files}
    providers = [FixedCopyInfo(replaced = [file for file in data if file.basename in names])]
    providers.append(merge_copies(targets, zip(copies, files) + zip(linked.links if linked else [], files), ctx.attr.exclude))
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
    attrs = {
        "src": attr.label(doc = "The program or library.", allow_files = True, aspects = [copies_aspect], mandatory = True),
        "libraries": attr.label_list(doc = "The libraries that it needs, besides the system's.", allow_files = True, aspects = [copies_aspect]),
        "exclude": EXCLUDE,
    },
    executable = True,
    fragments = ["cpp"],
    toolchains = [TOOLCHAIN, config_common.toolchain_type(CC_TOOLCHAIN, mandatory = False)],
)
