"""`dyldoc_aspect`: one `dyldoc check` action for each binary.

The action gets a manifest of its inputs, and sees no other file of the workspace. src/ops/bazel_inputs.rs describes the
manifest's lines.
"""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(
    ":common.bzl",
    "is_shared_library",
    "label_text",
    "rule_option",
    "runfiles_of",
    "runfiles_path",
    "runfiles_symlinks",
)
load(":copies.bzl", "merge_copies")
load(":genrule.bzl", "WRAPPED_COMMAND")
load(":toolchain.bzl", "TOOLCHAIN")

visibility("//...")

_ReachedInfo = provider(fields = {
    "reports": "A depset of the reports on the target and on everything that it depends on.",
    "linker_inputs": "A depset of their `LinkerInput`s, which say where each `_solib` symlink leads.",
    "symlinks": "A depset of the manifest lines for their executables that are symlinks, outermost first.",
    "exclude": "A depset of the patterns in the `exclude` attributes of dyldoc's rules among them.",
})

# These are started by scripts, and have large runfiles. Their native libraries are checked as targets of their own.
_SCRIPT_RULES = ("py_", "java_", "js_", "kt_jvm_", "scala_", "dyldoc_test", "dyldoc_program")

# The arguments are the report and then the command.
_SCRIPT = """\
"${@:2}" >"$1" && exit; [[ $? == 1 ]] || echo "note: $DYLDOC_HINT" >>"$1"; echo "$(<"$1")" >&2; exit 1
"""

# For a binary that cannot be checked.
_HINT = "in Bazel, give the target the tag no-dyldoc, or set `allow` in the file of --@dyldoc//:config"

def _binaries(target, rule):
    """The programs and shared libraries that the target makes. A prebuilt library is checked in its clients."""
    if "no-dyldoc" in getattr(rule.attr, "tags", []) or rule.kind.startswith(_SCRIPT_RULES):
        return []
    info = target[DefaultInfo]
    if rule.kind.endswith("shared_library"):
        files = [file for file in info.files.to_list() if is_shared_library(file)]
    else:
        files = [info.files_to_run.executable] if info.files_to_run and info.files_to_run.executable else []
    return [file for file in files if not file.is_source and file.owner == target.label]

def _repaired_attributes(rule):
    """The attributes that name binaries which are known not to load without the rule."""
    if rule.kind in ("dyldoc_cc_import", "dyldoc_fixed_copy"):
        return ["src", "shared_library", "libraries"]
    is_wrapped = rule.kind == "genrule" and WRAPPED_COMMAND in (rule.attr.cmd, rule.attr.cmd_bash)
    return ["tools", "toolchains"] if is_wrapped else []

def _dependencies(rule):
    """The aspect's results on the rule's dependencies. A private attribute may hold tools that are never built."""
    skipped, found = _repaired_attributes(rule), []
    for name in dir(rule.attr):
        if name.startswith("_") or name in skipped:
            continue
        value = getattr(rule.attr, name, None)
        values = value if type(value) == "list" else value.keys() + value.values() if type(value) == "dict" else [value]
        found.extend([item[_ReachedInfo] for item in values if type(item) == "Target" and _ReachedInfo in item])
    return found

def _origin(link, real):
    return "origin\t{}\t{}".format(link.path, real.path)

def _origins(linker_input):
    """Manifest lines that say where the `_solib` symlinks lead. dyld expands @loader_path from there."""
    pairs = [(library.dynamic_library, library.resolved_symlink_dynamic_library) for library in linker_input.libraries]
    return [_origin(link, real) for link, real in pairs if link and real]

def _symlinks(target, binaries):
    """Manifest lines for a rule that only links to another program, whose own location then counts."""
    lines = []
    for action in target.actions if binaries else []:
        if action.mnemonic in ("Symlink", "ExecutableSymlink"):
            link = action.outputs.to_list()[0]
            lines.extend([_origin(link, file) for file in action.inputs.to_list() if link in binaries])
    return lines

def _runfile(top, path, file):
    return ["file\t{0}\t{0}".format(file.path), "link\t{}/{}\t{}".format(top, path, file.path)]

def _manifest(ctx, binary, runfiles, reached):
    """Lists the inputs as `bazel run` would lay them out. Bazel expands the lists only when the action runs."""
    top, names = binary.path + ".runfiles", struct(workspace_name = ctx.workspace_name)
    lines = ctx.actions.args().set_param_file_format("multiline")
    lines.use_param_file("--bazel-inputs=%s", use_always = True)
    lines.add_all(
        runfiles.files,
        map_each = lambda file: _runfile(top, runfiles_path(names, file.short_path), file),
        allow_closure = True,
    )
    for path, file in runfiles_symlinks(ctx, runfiles).items():
        lines.add_all(_runfile(top, path, file))

    # Bazel creates the working directory even if the main repository has no runfile.
    lines.add_all(_runfile(top, ctx.workspace_name + "/.runfile", binary))
    lines.add("owner\t{}\t{}".format(binary.path, label_text(binary.owner)))
    return lines.add_all(reached.symlinks).add_all(reached.linker_inputs, map_each = _origins)

def _environment(target, ctx):
    variables = dict(target[RunEnvironmentInfo].environment) if RunEnvironmentInfo in target else {}
    if ctx.rule.kind.endswith("_test"):
        variables = ctx.configuration.test_env | variables
    return ["--env={}={}".format(name, value) for name, value in variables.items() if name.startswith(("LD_", "DYLD_"))]

def _check(target, ctx, binary, reached):
    """Registers the action that checks one binary, and returns its report."""
    report = ctx.actions.declare_file("_dyldoc/{}/{}.txt".format(target.label.name, binary.basename))
    dyldoc, config = ctx.toolchains[TOOLCHAIN].binary, ctx.files._config
    runfiles = runfiles_of(ctx, target).merge(ctx.runfiles([binary]))
    kind = "cc" if ctx.rule.kind.startswith("cc_") else "other"
    command = [report.path, dyldoc.path, "check", "--quiet", rule_option(kind, target.label)]
    command += ["--config=" + (config[0].path if config else "/dev/null")]
    command += ["--exclude=" + pattern for pattern in reached.exclude.to_list()]
    command += ["--clean-env", "--cwd={}.runfiles/{}".format(binary.path, ctx.workspace_name)] + _environment(target, ctx)
    ctx.actions.run_shell(
        command = _SCRIPT,
        arguments = command + [binary.path, _manifest(ctx, binary, runfiles, reached)],
        inputs = depset(config + runfiles_symlinks(ctx, runfiles).values(), transitive = [runfiles.files]),
        tools = [dyldoc],
        outputs = [report],
        env = {"DYLDOC_HINT": _HINT},
        mnemonic = "DyldocCheck",
        progress_message = "Checking that %{label} loads",
        toolchain = TOOLCHAIN,
    )
    return report

def _dyldoc_aspect(target, ctx):
    below, binaries = _dependencies(ctx.rule), _binaries(target, ctx.rule)
    linker_inputs = [target[CcInfo].linking_context.linker_inputs] if CcInfo in target else []
    symlinks = [info.symlinks for info in below]
    reached = {
        "linker_inputs": depset(transitive = linker_inputs + [info.linker_inputs for info in below]),
        "symlinks": depset(_symlinks(target, binaries), transitive = symlinks, order = "preorder"),
        "exclude": depset(transitive = [merge_copies([target]).exclude] + [info.exclude for info in below]),
    }
    reports = [_check(target, ctx, binary, struct(**reached)) for binary in binaries]
    reports = depset(reports, transitive = [info.reports for info in below])
    return [_ReachedInfo(reports = reports, **reached), OutputGroupInfo(dyldoc = reports)]

dyldoc_aspect = aspect(
    _dyldoc_aspect,
    doc = "Checks that each program and shared library loads with its declared inputs. The output group is `dyldoc`.",
    attr_aspects = ["*"],
    attrs = {"_config": attr.label(default = "//:config", allow_files = True)},
    toolchains = [TOOLCHAIN],
)
