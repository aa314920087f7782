"""Makes repaired copies of binaries, and offers them to the C++ rules."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":common.bzl", "imported_libraries", "rule_option")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

CC_TOOLCHAIN = Label("@rules_cc//cc:toolchain_type")

CopiesInfo = provider(
    doc = "The libraries that a target and its `deps` have repaired.",
    fields = {"originals": "A depset of pairs: the `_solib` symlink to a copy, and the file that was copied."},
)

def _copies(target, ctx):
    if CopiesInfo in target:
        return []
    deps = getattr(ctx.rule.attr, "deps", [])
    return [CopiesInfo(originals = originals_of(deps if type(deps) == "list" else []))]

copies_aspect = aspect(_copies, attr_aspects = ["deps"], doc = "Carries CopiesInfo through cc_library and the like.")

def originals_of(deps, own = []):
    return depset(own, transitive = [dep[CopiesInfo].originals for dep in deps if CopiesInfo in dep])

# The repair is made in a directory that holds nothing else, because the output directory may have files from an earlier
# build. The arguments are dyldoc, the output directory, and dyldoc's own arguments.
_SCRIPT = """\
set -euo pipefail
scratch=$(mktemp -d "${TMPDIR:-/tmp}/dyldoc.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
"$1" bazel-copy --into="$scratch" "${@:3}"
shopt -s dotglob
mv "$scratch"/* "./$2/"
"""

def declare_copies(ctx, files):
    """Declares a file of the same name in NAME/ for each file.

    Only files in one directory have the same relative paths in bazel-bin and in runfiles, from any repository.
    """
    by_name = {}
    for file in files:
        if file.is_directory:
            fail("{} is a directory; name the libraries in it".format(file.short_path))
        if by_name.setdefault(file.basename, file) != file:
            fail("{} and {} have the same name".format(by_name[file.basename].short_path, file.short_path))
    return [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in by_name]

def _relative(directory, start):
    to, beside = directory.split("/"), start.split("/")
    shared = ([at for at, (a, b) in enumerate(zip(to, beside)) if a != b] + [min(len(to), len(beside))])[0]
    return "/".join([".."] * (len(beside) - shared) + to[shared:])

def repair(ctx, files, copies, deps = [], solib_link = None):
    """Registers the action that makes the copies.

    Args:
      ctx: The rule's context, with an `exclude` attribute.
      files: The main binary, and then the libraries that go beside it.
      copies: The result of `declare_copies`.
      deps: C++ targets whose libraries the main library uses without copying them.
      solib_link: The symlink through which clients load the main library. Needed with `deps`.
    """
    dyldoc = ctx.toolchains[TOOLCHAIN].binary
    arguments = [dyldoc.path, copies[0].dirname, rule_option("copy", ctx.label)]
    arguments.extend(["--exclude=" + pattern for pattern in ctx.attr.exclude])
    originals = dict(originals_of(deps).to_list())
    inputs = list(files)
    for link in depset([library.dynamic_library for dep in deps for library in imported_libraries(dep)]).to_list():
        original = originals.get(link, link)
        inputs.append(original)
        arguments.extend(["--dep", "./" + original.path, _relative(link.path, solib_link.dirname)])
    ctx.actions.run_shell(
        command = _SCRIPT,
        arguments = arguments + ["--"] + [file.path for file in files],
        inputs = inputs,
        tools = [dyldoc],
        outputs = copies,
        mnemonic = "DyldocFix",
        progress_message = "Repairing a copy of " + files[0].short_path,
        toolchain = TOOLCHAIN,
        use_default_shell_env = True,
    )

def find_cc(ctx):
    """The arguments that cc_common's functions share, or None if the target platform has no C++ toolchain."""
    toolchain = ctx.toolchains[CC_TOOLCHAIN]
    if not toolchain:
        return None
    toolchain = getattr(toolchain, "cc", toolchain)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    return {"actions": ctx.actions, "cc_toolchain": toolchain, "feature_configuration": features}

def link_copies(ctx, cc, copies, linkopts = [], **static):
    """Makes the first copy a library to link.

    Clients must not link the others, which may be plug-ins, but every rule that reads CcInfo must ship them. So each is
    a library whose interface, the file that the linker reads in its place, is the first copy. All their symlinks go in
    one `_solib` directory, where `$ORIGIN` finds them.

    Args:
      ctx: The rule's context.
      cc: The result of `find_cc`.
      copies: The result of `declare_copies`.
      linkopts: Flags for the links of clients.
      **static: The arguments of `create_library_to_link` for a static alternative.

    Returns:
      The linking context, and the symlink to the first copy.
    """
    main = cc_common.create_library_to_link(dynamic_library = copies[0], **(cc | static))
    interface = copies[0]
    if copies[1:] and interface.extension not in ("so", "dylib"):
        # An interface may not have a version at the end of its name.
        interface = ctx.actions.declare_file(interface.basename + ".so", sibling = interface)
        ctx.actions.symlink(output = interface, target_file = copies[0])
    others = [cc_common.create_library_to_link(dynamic_library = copy, interface_library = interface, **cc) for copy in copies[1:]]
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset([main] + others),
        user_link_flags = linkopts,
        # GNU ld reads the dependencies of what it links.
        additional_inputs = depset([library.dynamic_library for library in others]),
    )
    return cc_common.create_linking_context(linker_inputs = depset([linker_input])), main.dynamic_library
