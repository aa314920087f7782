"""Makes repaired copies of binaries, and offers them to the C++ rules."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":common.bzl", "cpu_options", "links_of_clients", "rule_option")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

CC_TOOLCHAIN = Label("@rules_cc//cc:toolchain_type")

# The repair is made in a directory that holds nothing else, because the output directory may have files from an earlier
# build. The arguments are dyldoc, the output directory, and dyldoc's own arguments. Bazel prints this on failure.
_SCRIPT = """\
set -e; shopt -s dotglob; dir=$(mktemp -d "${TMPDIR:-/tmp}/dyldoc.XXXXXX"); trap 'rm -rf "$dir"' EXIT
"$1" bazel-copy --into="$dir" "${@:3}"; mv "$dir"/* "./$2/"
"""

def plan_copies(ctx, named, implied = []):
    """Declares a file in NAME/ for each name among the sources.

    Only files in one directory have the same relative paths in bazel-bin and in runfiles, from any repository.

    Args:
      ctx: The rule's context.
      named: The `sources` that the user has named, with the main binary first.
      implied: Those that come with them. Each gives way to a named one of the same name.

    Returns:
      A struct with the `files` to read, their `copies`, and the pairs of `namesakes` whose content must be the same.
    """
    files, namesakes = {}, []
    for source in named:
        if source.file.is_directory:
            fail("{} is a directory; name the libraries in it".format(source.file.short_path))
        first = files.setdefault(source.name, source.file)
        if first != source.file:
            fail("{} and {} have the same name".format(first.short_path, source.file.short_path))
    for source in [source for source in implied if source.name not in files]:
        first = files.setdefault(source.name, source.file)
        if first != source.file:
            namesakes.append((first, source.file))
    copies = [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in files]
    return struct(files = files.values(), copies = copies, namesakes = namesakes)

def _relative(path, start):
    to, beside = path.split("/"), start.split("/")
    shared = ([at for at, (a, b) in enumerate(zip(to, beside)) if a != b] + [min(len(to), len(beside))])[0]
    return "/".join([".."] * (len(beside) - shared) + to[shared:])

def repair(ctx, plan, inherited, linked = None, shared = []):
    """Registers the action that makes the copies.

    Args:
      ctx: The rule's context.
      plan: The result of `plan_copies`.
      inherited: The CopiesInfo of the rule's inputs, with its own `exclude` added.
      linked: The result of `link_copies`, if clients can link the main binary.
      shared: The `LibraryToLink`s that it may use without copying them.
    """
    dyldoc, files, copies = ctx.toolchains[TOOLCHAIN].binary, plan.files, plan.copies
    arguments = [dyldoc.path, copies[0].dirname, rule_option("copy", ctx.label)]
    arguments.extend(["--exclude=" + pattern for pattern in inherited.exclude.to_list()])
    if linked:
        arguments.append("--interface=" + linked.interface.basename)
        arguments.extend(cpu_options(ctx))
    for file, copy in zip(files, copies):
        arguments.extend(["--copy", "./" + file.path, "./" + copy.basename])
    for first, second in plan.namesakes:
        arguments.extend(["--same", "./" + first.path, "./" + second.path])
    originals, client_links = dict(inherited.originals.to_list()), links_of_clients(shared)
    deps = {library.dynamic_library: originals.get(library.dynamic_library, library.dynamic_library) for library in shared}
    for link, original in deps.items():
        option = "--dep" if link in client_links else "--beside-dep"
        arguments.extend([option, "./" + original.path, _relative(link.path, linked.links[0].dirname)])
    ctx.actions.run_shell(
        command = _SCRIPT,
        arguments = arguments,
        inputs = files + deps.values() + [second for _, second in plan.namesakes],
        tools = [dyldoc],
        outputs = copies + ([linked.interface] if linked else []),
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

def link_copies(ctx, cc, copies, linkopts = [], interface = None, **static):
    """Makes the first copy a library to link.

    A library's interface is the file that the linker reads in its place. The first copy's has the name for clients to
    record, so the copy itself can keep its soname. The others have the same interface: clients must not link them, since
    they may be plug-ins, but every rule that reads CcInfo must ship them. All the symlinks go in one `_solib` directory,
    where `$ORIGIN` finds them.

    Args:
      ctx: The rule's context.
      cc: The result of `find_cc`.
      copies: The `copies` of `plan_copies`.
      linkopts: Flags for the links of clients.
      interface: The `interface` of an earlier call for the same copies.
      **static: The arguments of `create_library_to_link` for a static alternative.

    Returns:
      A struct with the `linker_input`, the `interface` to write, and the symlink to each copy in `links`.
    """
    suffix = ".link.dylib" if ".dylib" in copies[0].basename else ".link.so"
    interface = interface or ctx.actions.declare_file(copies[0].basename + suffix, sibling = copies[0])
    common = cc | {"interface_library": interface}
    libraries = [cc_common.create_library_to_link(dynamic_library = copies[0], **(common | static))]
    libraries += [cc_common.create_library_to_link(dynamic_library = copy, **common) for copy in copies[1:]]
    links = [library.dynamic_library for library in libraries]
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset(libraries),
        user_link_flags = linkopts,
        # GNU ld reads the dependencies of what it links.
        additional_inputs = depset(links),
    )
    return struct(linker_input = linker_input, interface = interface, links = links)
