//! `run`: works out how to start a tool so that it loads. The caller starts it.
//!
//! A tool that already loads, or that cannot be simulated, is started unchanged. Otherwise
//! `repair::launch` looks for environment variables that make it load, or else plans a repaired
//! copy. Any files that this takes go into the user's scratch directory ([`scratch_dir`]). The
//! tool's own files are never changed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;

use super::offer::offer_fix;
use super::session::Session;
use super::{Answer, Diagnosis, Error, Options, Problem, current_dir, why};
use crate::diagnose::bazel::{advise_on_libraries, prefer_declared_libraries};
use crate::diagnose::env_vars::{self, EnvVars, LibraryDir, SearchPaths, Trial};
use crate::loader::{self, Subject};
use crate::model::*;
use crate::package::bazel;
use crate::repair::WritePlan;
use crate::repair::launch::{self, Method};
use crate::vfs::{Case, Target};
use crate::write::{self, scratch};

pub struct RunRequest<'a> {
    /// The command's first word: a path, or a name to find in `PATH`.
    pub tool: &'a Name,
    /// Write nothing to the scratch directory.
    pub is_dry_run: bool,
    /// Work out the permanent fix to tell the user about, which costs a dry run of `fix`.
    pub explains_workaround: bool,
}

pub enum Decision {
    Start(Start),
    /// The tool cannot be made to load.
    Fails(Box<Diagnosis>),
}

#[derive(Clone, Debug)]
pub struct Start {
    /// The tool, or a repaired copy of it.
    pub program: PathBuf,
    /// The environment variables to set.
    pub variables: EnvVars,
    pub remark: Option<RunRemark>,
}

/// What `run` tells the user before it starts the tool.
#[derive(Clone, Debug)]
pub enum RunRemark {
    /// The tool would not have loaded without a workaround.
    WorkedAround {
        tool: Name,
        /// The file names of the libraries that it could not load.
        missing: Vec<Name>,
        /// The workaround is a repaired copy, not environment variables.
        is_copy: bool,
        fix: PermanentFix,
    },
    /// The tool is a script, and macOS removes `DYLD_*` variables when it starts the interpreter.
    ScriptLosesVariables {
        script: Name,
        interpreter: Name,
        /// The `DYLD_*` variables that are set. There may be none.
        variables: Vec<Name>,
    },
}

/// The permanent fix that would make the workaround unnecessary.
#[derive(Clone, Debug)]
pub enum PermanentFix {
    /// Change a BUILD file.
    InBazel(BazelAdvice),
    /// Run this `dyldoc fix` command.
    Fix(FixCommand),
    /// Link the tool with an rpath.
    Link(Runtime),
}

pub fn decide(request: &RunRequest, options: &Options) -> Result<Decision, Error> {
    if options.root.is_some() && !request.is_dry_run {
        return Problem::RunWithRoot.fail();
    }
    // A build must not fail because a `--search` directory does not exist on this machine.
    let mut options = options.clone();
    options.search.retain(|dir| dir.is_dir());
    let mut session = Session::for_writing(&options)?;
    let Some(mut program) = find_in_path(&session, request.tool) else {
        return Problem::CommandNotFound(request.tool.clone()).fail();
    };
    // The tool is started after changing to `--cwd`, where a relative path would not find it.
    if options.cwd.is_some() && !request.is_dry_run {
        program = std::path::absolute(&program).unwrap_or(program);
    }
    // Even a panic in the simulation must not break a build that works without dyldoc.
    let search = || find_workaround(&mut session, request, &options, &program);
    let decision = catch_unwind(AssertUnwindSafe(search)).unwrap_or(None);
    Ok(decision.unwrap_or_else(|| Decision::Start(Start::unchanged(&program))))
}

impl Start {
    fn unchanged(program: &Path) -> Self {
        Self {
            program: program.into(),
            variables: Vec::new(),
            remark: None,
        }
    }

    /// The command to execute, with the environment and working directory that were simulated.
    /// `words` is the user's command line, starting with the tool's name.
    pub fn command(&self, words: &[OsString], options: &Options) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0(&words[0]).args(&words[1..]);
        if options.clean_env {
            command.env_clear();
        }
        command.envs(options.env.iter().cloned());
        for (name, value) in &self.variables {
            command.env(name, value.as_path());
        }
        if let Some(cwd) = &options.cwd {
            command.current_dir(cwd);
        }
        command
    }
}

fn is_executable(file: &Path) -> bool {
    rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Searches `PATH` as a shell does. If no match is executable, returns the first match anyway, so
/// that starting it produces the usual error.
fn find_in_path(session: &Session, name: &Name) -> Option<PathBuf> {
    if name.contains(&b'/') {
        return Some(name.as_path().into());
    }
    let path = session.process.variable("PATH").cloned();
    let path = path.unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    let root = session.machine.target.root();
    let dirs = path.split_str(":").map(|dir| match dir {
        [b'/', rest @ ..] => root.join(rest),
        [] => Name::from("."),
        _ => Name::new(dir),
    });
    let paths = dirs.map(|dir| dir.join(name).as_path().to_owned());
    let mut files = paths.filter(|file| file.is_file());
    let executable = files.clone().find(|file| is_executable(file));
    executable.or_else(|| files.next())
}

/// Decides how to start a tool that fails to load, or returns [`Decision::Fails`] if nothing helps.
/// A script is started unchanged, perhaps with a remark. Returns `None` if the tool needs no
/// workaround or cannot be simulated.
fn find_workaround(
    session: &mut Session,
    request: &RunRequest,
    options: &Options,
    program: &Path,
) -> Option<Decision> {
    let path = session.target_path(program).ok()?;
    let Ok(tool) = session.machine.subject(&path) else {
        // It is not a binary, so it may be a script.
        return Some(Decision::Start(Start {
            remark: script_warning(session, &path),
            ..Start::unchanged(program)
        }));
    };
    let mut declared = None;
    if session.scope.bazel_rule.is_some() && !session.scope.search.is_empty() {
        let (machine, scope) = (&session.machine, &session.scope);
        declared = prefer_declared_libraries(machine, &mut session.process, scope, &tool);
    }
    let mut decision = start_with_workaround(session, request, options, program, &tool)
        .unwrap_or_else(|| Decision::Start(Start::unchanged(program)));
    if let Decision::Start(start) = &mut decision
        && let Some((name, value)) = declared
        && start.variables.iter().all(|(other, _)| *other != name)
    {
        start.variables.push((name, value));
    }
    Some(decision)
}

/// Returns `None` if the tool needs no workaround.
fn start_with_workaround(
    session: &mut Session,
    request: &RunRequest,
    options: &Options,
    program: &Path,
    tool: &Subject,
) -> Option<Decision> {
    if !may_fail_to_load(session, request, program, tool) {
        return None;
    }
    // In Bazel's sandbox the tool is a symlink into the output tree. Libraries near its real path
    // may not be declared inputs of the action.
    session.scope.in_bazel_action = bazel::is_from_bazel(&tool.path);
    let (_, mut report) = why::simulate(session, tool);
    if report.verdict() != Verdict::Fails {
        return None;
    }
    let top_finding = &mut report.findings[0];
    let Some(method) = set_up_workaround(session, request, tool, &mut top_finding.notes) else {
        match &options.bazel_rule {
            Some(rule) => {
                report = failure_with_declared_libraries(session, tool, &report).unwrap_or(report);
                advise_on_libraries(rule, &mut report.findings)
            }
            None => why::add_manual_steps(session, tool, &mut report),
        }
        let answer = Answer::Load(tool.path.clone());
        return Some(Decision::Fails(Box::new(Diagnosis { report, answer })));
    };
    let mut start = Start::unchanged(program);
    if request.explains_workaround {
        start.remark = Some(RunRemark::WorkedAround {
            tool: tool.path.leaf(),
            missing: missing_libraries(&report),
            is_copy: matches!(method, Method::Copy(_)),
            fix: permanent_fix(session, options, tool, report),
        });
    }
    match method {
        Method::Variables(variables) => start.variables = variables,
        Method::Copy(copy) => start.program = copy.as_path().into(),
    }
    Some(Decision::Start(start))
}

/// Why a genrule's tool fails even when it can find its declared libraries. `report` blames those,
/// since it stops at the first that the tool misses by itself.
fn failure_with_declared_libraries(
    session: &mut Session,
    tool: &Subject,
    report: &Report,
) -> Option<Report> {
    let library = report.findings[0].dependency.as_ref()?;
    let dirs = session.scope.search.iter().map(|dir| LibraryDir {
        library: library.clone(),
        dir: dir.clone(),
    });
    let paths = SearchPaths::new(tool.loader(), None, &session.process);
    for (name, value) in env_vars::search(paths, dirs.collect(), 1, |_| Trial::Works)? {
        session.process = session.process.with_variable(name, Some(value));
    }
    let (_, report) = why::simulate(session, tool);
    (report.verdict() == Verdict::Fails).then_some(report)
}

/// A quick test, without symbols, that spares most tools the cost of a diagnosis.
fn may_fail_to_load(session: &Session, request: &RunRequest, file: &Path, tool: &Subject) -> bool {
    // A program for another OS or CPU may still run under an emulator, which has its own libraries.
    // A dry run starts nothing, so it simulates any program.
    let should_simulate =
        request.is_dry_run || (is_executable(file) && tool.loader().runs_natively(&tool.binary));
    if tool.binary.kind() != Kind::Executable || !should_simulate {
        return false;
    }
    let graph = tool.load(&session.machine, &session.process.without_symbols());
    graph.is_complete() && !launch::is_plainly_healthy(&graph)
}

fn missing_libraries(report: &Report) -> Vec<Name> {
    let errors = report.findings.iter().filter(|finding| finding.is_error());
    let names = errors.filter_map(|error| error.dependency.as_ref().map(Name::leaf));
    BTreeSet::from_iter(names).into_iter().collect()
}

fn permanent_fix(
    session: &Session,
    options: &Options,
    tool: &Subject,
    mut report: Report,
) -> PermanentFix {
    let runtime = tool.loader().runtime();
    // Bazel would overwrite a repaired file, and sandbox paths are gone by the time the user reads
    // the message.
    if let [Advice::Bazel(advice), ..] = &report.findings[0].advice[..] {
        return PermanentFix::InBazel(advice.clone());
    } else if session.scope.in_bazel_action {
        return PermanentFix::Link(runtime);
    }
    let local = session.machine.target.local_path(&tool.path);
    let mut file = local.map_or_else(|| tool.path.clone(), Name::from_os);
    // A relative path makes the suggested command shorter.
    if options.root.is_none()
        && let Some(here) = current_dir()
        && let Some(relative) = file.inside(&here)
    {
        file = relative;
    }
    // The manual steps are not printed, so do not spend time verifying them.
    for finding in &mut report.findings {
        finding.advice.clear();
    }
    match offer_fix(file.as_path(), options, &mut report).command {
        Some(command) => PermanentFix::Fix(command),
        None => PermanentFix::Link(runtime),
    }
}

/// Finds a method to start the tool, and writes the files that it needs. If a method exists but
/// cannot be used, the reason goes first in `notes`.
fn set_up_workaround(
    session: &mut Session,
    request: &RunRequest,
    tool: &Subject,
    notes: &mut Vec<Note>,
) -> Option<Method> {
    let dir = scratch_dir(&session.machine.target);
    let (machine, process, scope) = session.parts();
    let note = match launch::plan(machine, scope, process, tool, &dir) {
        Ok((plan, method)) if plan.is_empty() => return Some(method),
        Ok((plan, method)) => match write_scratch_files(plan, method, &dir, request.is_dry_run) {
            Ok(method) => return Some(method),
            Err(but) => Note::CouldStartWithPrivateFiles { dir, but },
        },
        Err(Some(regression)) => Note::WorkaroundBlocked(regression),
        // There is no method at all.
        Err(None) => return None,
    };
    notes.insert(0, note);
    None
}

/// Writes the planned files, unless this is a dry run. They go in a subdirectory of `dir` that is
/// named after their content, so that later runs reuse them. Returns `method` with those paths.
fn write_scratch_files(
    plan: WritePlan,
    method: Method,
    dir: &Name,
    is_dry_run: bool,
) -> Result<Method, Obstacle> {
    let _lock = (!is_dry_run).then(|| scratch::lock(dir)).transpose()?;
    let (plan, method) = launch::name_dir_by_content(plan, method, dir)
        .map_err(|error| Obstacle::Io(error.to_string()))?;
    if !is_dry_run && !plan.is_empty() {
        // Scratch files are not recorded for `undo`.
        let (journal, earlier_entry) = (None, None);
        write::commit(plan.target(), journal, "run", earlier_entry)
            .map_err(|error| Obstacle::Io(error.to_string()))?;
    }
    Ok(method)
}

/// The user's scratch directory: `$TMPDIR/dyldoc-run-UID`, or the same under `/tmp`.
fn scratch_dir(target: &Target) -> Name {
    // `$TMPDIR` means nothing under `--root`.
    let tmpdir = match std::path::absolute(std::env::temp_dir()) {
        Ok(dir) if target.is_this_machine() => target.dir(&Name::from_os(dir)),
        _ => None,
    };
    let temporary = tmpdir.or_else(|| target.dir(&"/tmp".into()));
    let name = format!("dyldoc-run-{}", rustix::process::geteuid().as_raw());
    temporary.unwrap_or("/tmp".into()).join(name)
}

/// System Integrity Protection removes `DYLD_*` variables from the environment of system programs,
/// including shells. Returns a warning if that affects the script at `path`.
fn script_warning(session: &Session, path: &Name) -> Option<RunRemark> {
    let dyld = loader::for_runtime(Runtime::MacOs);
    let interpreter = interpreter_of(&session.machine.target, path)?;
    let names = session.process.env.iter().map(|(name, _)| name);
    let prefix = dyld.constants().variable_prefix.as_bytes();
    let variables = Vec::from_iter(names.filter(|name| name.starts_with(prefix)).cloned());
    // `--search` works through these variables, so it cannot help a script either.
    let searches = !session.scope.search.is_empty() && simulates_mac(session);
    let is_affected = !variables.is_empty() || searches;
    (is_affected && dyld.is_system(&interpreter)).then(|| RunRemark::ScriptLosesVariables {
        script: path.leaf(),
        interpreter,
        variables,
    })
}

/// `/bin/sh` for a script that starts with `#!/bin/sh -e`.
fn interpreter_of(target: &Target, script: &Name) -> Option<Name> {
    const MAX_SHEBANG_LENGTH: u64 = 256;
    let script = target.open(&target.file(script, Case::Exact)?).ok()?;
    let head = script.head(MAX_SHEBANG_LENGTH).ok()?;
    let line = head.strip_prefix(b"#!")?.lines().next()?;
    line.fields_with(|c| c.is_ascii_whitespace())
        .next()
        .map(Name::new)
}

fn simulates_mac(session: &Session) -> bool {
    let machine = &session.machine;
    let has_macos = machine.target.dir(&"/System/Library".into()).is_some();
    cfg!(target_os = "macos")
        || session.process.macos.is_some()
        || (has_macos && !machine.ignores_installed_macos())
}
