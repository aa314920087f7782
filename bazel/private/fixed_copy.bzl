"""`dyldoc_fixed_copy`."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":common.bzl", "EXCLUDE", "add_by_name", "is_shared_library", "is_solib_link", "library_files", "linked_libraries")
load(":repair.bzl", "CC_TOOLCHAIN", "CopiesInfo", "declare_copies", "find_cc", "link_copies", "repair")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

FixedCopyInfo = provider(fields = {"replaced": "The runfiles of `src` that have a repaired copy."})

def _main_file(target):
    info = target[DefaultInfo]
    files = info.files.to_list() or [library.dynamic_library for library in linked_libraries(target)[:1]]
    if len(files) == 1:
        return files[0]
    return info.files_to_run.executable or fail("src must be one program or library, and {} is not".format(target.label))

def _dyldoc_fixed_copy(ctx):
    src = ctx.attr.src
    main = _main_file(src)
    runfiles = src[DefaultInfo].default_runfiles or ctx.runfiles()
    data = [file for file in runfiles.files.to_list() if file != main]
    linked = [file for file in data if is_solib_link(file)] + [library.dynamic_library for library in linked_libraries(src)]
    files = add_by_name(depset([main] + library_files(ctx.attr.libraries)).to_list(), linked)
    copies = declare_copies(ctx, files)
    repair(ctx, files, copies)

    # The libraries stay in the runfiles as well, for other programs there.
    names = {file.basename: True for file in files}
    providers = [FixedCopyInfo(replaced = [file for file in data if file.basename in names])]
    cc = find_cc(ctx) if all([is_shared_library(copy) for copy in copies]) else None
    if cc:
        linking_context, link = link_copies(ctx, cc, copies)
        headers = src[CcInfo].compilation_context if CcInfo in src else None
        providers.append(CcInfo(compilation_context = headers, linking_context = linking_context))
        providers.append(CopiesInfo(originals = depset([(link, main)])))
    runfiles = ctx.runfiles(copies + data, symlinks = runfiles.symlinks, root_symlinks = runfiles.root_symlinks)
    return [DefaultInfo(executable = copies[0], files = depset(copies), runfiles = runfiles)] + providers

dyldoc_fixed_copy = rule(
    _dyldoc_fixed_copy,
    doc = "Copies a binary and its libraries into the directory NAME/, repaired so that they load from anywhere.",
    attrs = {
        "src": attr.label(doc = "The program or library.", allow_files = True, mandatory = True),
        "libraries": attr.label_list(doc = "The libraries that it needs, besides the system's.", allow_files = True),
        "exclude": EXCLUDE,
    },
    executable = True,
    fragments = ["cpp"],
    toolchains = [TOOLCHAIN, config_common.toolchain_type(CC_TOOLCHAIN, mandatory = False)],
)
