"""`dyldoc_genrule`."""

load(":common.bzl", "library_files", "quote", "rule_option")
load(":shell.bzl", "command_places")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

WRAPPED_COMMAND = "$(DYLDOC_CMD)"

_RUN = '"$${dyldoc_run[@]}"'

# Added to the genrule's name, for the target that rewrites its command.
_SUFFIX = ".dyldoc"

def _anchored(path):
    """A shell word for a path that stays right after `cd`, escaped for Make."""
    return ("" if path.startswith("/") else '"$$PWD"/') + quote(path).replace("$", "$$")

def _command(ctx):
    dyldoc = ctx.toolchains[TOOLCHAIN].binary
    named, needed = library_files(ctx.attr.libraries)
    names = {file.basename: True for file in named}
    libraries = named + [file for file in needed if file.basename not in names]
    directories = depset([file.path if file.is_directory else file.dirname for file in libraries] + ctx.attr.search)
    genrule = rule_option("genrule", ctx.label).removesuffix(_SUFFIX)
    words = [_anchored(dyldoc.path), "run", quote(genrule).replace("$", "$$")]
    words.extend(["--search=" + _anchored(directory) for directory in directories.to_list()])
    places = command_places(ctx.attr.cmd)
    pieces = [ctx.attr.cmd[start:end] for start, end in zip([0] + places, places + [len(ctx.attr.cmd)])]
    return [
        DefaultInfo(files = depset([dyldoc] + libraries)),
        platform_common.TemplateVariableInfo({
            "DYLDOC_CMD": "dyldoc_run=({} --); {}".format(" ".join(words), (_RUN + " ").join(pieces)),
            "DYLDOC_RUN": _RUN,
        }),
    ]

# A macro can see neither into a select() nor where files are. So this rule rewrites the command, and hands it to a
# real genrule as a Make variable, in which Bazel goes on expanding $(location) and the rest.
_dyldoc_command = rule(
    _command,
    attrs = {
        "cmd": attr.string(),
        "libraries": attr.label_list(allow_files = True, cfg = "exec"),
        "search": attr.string_list(),
    },
    toolchains = [TOOLCHAIN],
)

_SHARED_ATTRIBUTES = ("compatible_with", "exec_compatible_with", "restricted_to", "target_compatible_with", "testonly")

def dyldoc_genrule(name, libraries = [], search = [], **kwargs):
    """A genrule that starts the tools in its command through `dyldoc run`.

    Args:
      name: The genrule's name.
      libraries: Targets with shared libraries that the tools need.
      search: Directories to search as well: absolute, or relative to the execution root.
      **kwargs: Any attribute of `genrule`.
    """
    attribute = "cmd_bash" if kwargs.get("cmd_bash") else "cmd"
    if not kwargs.get(attribute):
        fail("dyldoc_genrule {} needs cmd or cmd_bash".format(name))
    _dyldoc_command(
        name = name + _SUFFIX,
        cmd = kwargs[attribute],
        libraries = libraries,
        search = search,
        tags = ["manual"],
        visibility = ["//visibility:private"],
        **{key: kwargs[key] for key in _SHARED_ATTRIBUTES if key in kwargs}
    )
    kwargs[attribute] = WRAPPED_COMMAND
    kwargs["toolchains"] = (kwargs.get("toolchains") or []) + [":" + name + _SUFFIX]
    native.genrule(name = name, **kwargs)
