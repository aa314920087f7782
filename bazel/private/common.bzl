"""What the rules share."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

EXCLUDE = attr.string_list(doc = "Libraries that users supply themselves, as for dyldoc's `--exclude`.")

# A rule with these attributes can call `cpu_options`.
PLATFORM_ATTRS = {
    "_arm64": attr.label(default = "@platforms//cpu:arm64"),
    "_macos": attr.label(default = "@platforms//os:macos"),
    "_x86_64": attr.label(default = "@platforms//cpu:x86_64"),
}

def cpu_options(ctx):
    """Tells dyldoc which slice of a universal library its clients will load, in a build for macOS."""
    has = lambda name: ctx.target_platform_has_constraint(getattr(ctx.attr, "_" + name)[platform_common.ConstraintValueInfo])
    return ["--bazel-cpu=" + cpu for cpu in ("arm64", "x86_64") if has("macos") and has(cpu)]

def quote(text):
    """Makes one shell word of any text."""
    return "'" + text.replace("'", "'\\''") + "'"

def label_text(label):
    """A label as people write it."""
    return str(label).removeprefix("@@").removeprefix("@") if not label.workspace_name else str(label)

def rule_option(kind, label):
    """Tells dyldoc which target to name in its advice. `kind` is cc, genrule, copy or other."""
    return "--bazel-rule={}={}".format(kind, label_text(label))

def is_shared_library(file):
    """Whether the C++ rules would accept the file's name, such as libz.dylib or libz.so.1.2."""
    parts = file.basename.split(".")[1:]
    for at, part in enumerate(parts):
        are_versions = [version[:1].isdigit() and version.replace("_", "").isalnum() for version in parts[at + 1:]]
        if part in ("so", "dylib") and all(are_versions):
            return True
    return False

def is_framework_binary(file):
    """Whether the file is like Qt.framework/Qt or Qt.framework/Versions/A/Qt."""
    return "/{}.framework/".format(file.basename) in "/" + file.path

def without_framework_contents(files):
    """Of the files in each framework, which a glob has matched, keeps only its binary."""
    binaries = {file.basename: file for file in files if is_framework_binary(file)}
    return [file for file in files if ".framework/" not in file.path or is_shared_library(file)] + binaries.values()

def is_solib_link(file):
    """Whether the file is one of the symlinks through which the C++ rules link and load libraries."""
    return file.short_path.startswith("_solib_") or "/_solib_" in file.short_path

def linked_libraries(target):
    """The shared libraries that a client of a C++ target may link, as `LibraryToLink`s, clients first."""
    inputs = target[CcInfo].linking_context.linker_inputs.to_list() if CcInfo in target else []
    return [library for input in inputs for library in input.libraries if library.dynamic_library]

def imported_libraries(target):
    """Those of them that are prebuilt. Clients usually take the static form of the others."""
    return [library for library in linked_libraries(target) if not (library.objects or library.pic_objects)]

def links_of_clients(libraries):
    """The `_solib` symlinks that clients link, last first. Of libraries with one interface, they link only the first."""
    links = {}
    for library in reversed(libraries):
        links[library.interface_library or library.dynamic_library] = library.dynamic_library
    return links.values()

def runfiles_of(ctx, target):
    """The target's files and runfiles together."""
    info = target[DefaultInfo]
    return ctx.runfiles(transitive_files = info.files).merge(info.default_runfiles or ctx.runfiles())

def runfiles_path(ctx, short_path):
    """From a short path to one from the top of the runfiles."""
    return short_path.removeprefix("../") if short_path.startswith("../") else ctx.workspace_name + "/" + short_path

def runfiles_symlinks(ctx, runfiles):
    """The runfiles that are not at their own short paths, by their paths from the top of the runfiles."""
    files = {runfiles_path(ctx, link.path): link.target_file for link in runfiles.symlinks.to_list()}
    return files | {link.path: link.target_file for link in runfiles.root_symlinks.to_list()}

def library_files(targets):
    """The files that a `libraries` attribute stands for: a list of those that it names, and one of those they bring."""
    named, needed = [], []
    for target in targets:
        info = target[DefaultInfo]
        linked = [library.dynamic_library for library in linked_libraries(target)]
        named.extend(linked or info.files.to_list())

        # A shared library has the ones that it links in its runfiles.
        runfiles = info.default_runfiles.files.to_list() if info.default_runfiles else []
        needed.extend([file for file in runfiles if is_shared_library(file)])
    return named, needed
