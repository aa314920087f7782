//! `run`: how to start a tool so that it loads. Starting it is left to the caller.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::offer::offer;
use super::session::{Session, current_dir};
use super::{Error, Options, Problem, why};
use crate::diagnose::env_vars::EnvVars;
use crate::loader::{self, Subject};
use crate::model::*;
use crate::package::bazel;
use crate::repair::launch::{self, Method};
use crate::vfs::{Case, Target};
use crate::write::{self, scratch};

pub struct Request<'a> {
    /// The command's first word.
    pub name: &'a Name,
    /// Nothing is written.
    pub is_dry_run: bool,
    /// Work out the lasting cure, which takes a rehearsal of `fix`.
    pub wants_remark: bool,
}

pub enum Decision {
    Start(Start),
    NotFound,
    /// The tool at this path cannot be made to load.
    Fails(Name, Report),
}

pub struct Start {
    /// The tool, or a repaired copy of it.
    pub program: PathBuf,
    pub variables: EnvVars,
    pub remark: Option<Remark>,
}

pub enum Remark {
    Helped {
        tool: Name,
        lacking: Vec<Name>,
        is_copy: bool,
        cure: Cure,
    },
    /// The system's interpreter will not pass these on. The list is empty if none is set yet.
    ScriptLosesVariables {
        script: Name,
        interpreter: Name,
        variables: Vec<Name>,
    },
}

/// What would make the help unnecessary.
pub enum Cure {
    InBazel(Runtime),
    Fix(FixCommand),
    Link(Runtime),
}

pub fn decide(request: &Request, options: &Options) -> Result<Decision, Error> {
    if options.root.is_some() && !request.is_dry_run {
        return Problem::RunInRoot.fail();
    }
    // A build must not fail because a directory to search is absent on this machine.
    let mut options = options.clone();
    options.search.retain(|dir| dir.is_dir());
    let mut session = Session::on_disk(&options)?;
    let Some(mut program) = find_in_path(&session, request.name) else {
        return Ok(Decision::NotFound);
    };
    if options.cwd.is_some() && !request.is_dry_run {
        program = std::path::absolute(&program).unwrap_or(program);
    }
    // Not even a bug in the simulation may break a build that worked.
    let help = catch_unwind(AssertUnwindSafe(|| {
        help(&mut session, request, &options, &program)
    }));
    Ok(help
        .ok()
        .flatten()
        .unwrap_or_else(|| Decision::Start(Start::plain(&program))))
}

impl Start {
    fn plain(program: &Path) -> Self {
        Self {
            program: program.into(),
            variables: Vec::new(),
            remark: None,
        }
    }
}

fn is_executable(file: &Path) -> bool {
    rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// As a shell does: the first executable file, and failing that any file, so that starting it gives the error.
fn find_in_path(session: &Session, name: &Name) -> Option<PathBuf> {
    if name.contains(&b'/') {
        return Some(name.as_path().into());
    }
    let path = session
        .process
        .variable("PATH")
        .cloned()
        .unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    let root = session.machine.target.root();
    let locate = |dir: &[u8]| match dir {
        [b'/', rest @ ..] => root.join(rest).join(name),
        [] => Name::from(".").join(name),
        _ => Name::new(dir).join(name),
    };
    let mut files = path
        .split_str(":")
        .map(|dir| locate(dir).as_path().to_owned())
        .filter(|file| file.is_file());
    files
        .clone()
        .find(|file| is_executable(file))
        .or_else(|| files.next())
}

/// `None` for a tool that needs no help, or cannot be judged. It is started as it is.
fn help(
    session: &mut Session,
    request: &Request,
    options: &Options,
    program: &Path,
) -> Option<Decision> {
    let path = session.admit(program).ok()?;
    let Ok(tool) = session.machine.subject(&path) else {
        return Some(Decision::Start(Start {
            remark: about_script(session, &path),
            ..Start::plain(program)
        }));
    };
    // A program for another system or processor may yet run through an emulator, which has its own libraries.
    let reaches_the_loader =
        request.is_dry_run || is_executable(program) && tool.loader().runs_here(&tool.binary);
    if tool.binary.kind() != Kind::Executable || !reaches_the_loader {
        return None;
    }
    let graph = tool.load(&session.machine, &session.process.without_symbols());
    if !graph.is_complete() || launch::is_plainly_healthy(&graph) {
        return None;
    }
    // A sandboxed tool is a link into the output tree, where libraries that the action never declared may lie near it.
    session.scope.in_bazel_action = bazel::is_from_bazel(&tool.path);
    let mut report = why::examine(session, &tool).report;
    if report.verdict() != Verdict::Fails {
        return None;
    }
    let (mut start, is_copy) = match prepare(session, request, &tool) {
        Ok(Method::Variables(variables)) => (
            Start {
                variables,
                ..Start::plain(program)
            },
            false,
        ),
        Ok(Method::Copy(copy)) => (Start::plain(copy.as_path()), true),
        Err(note) => {
            report.findings[0]
                .notes
                .splice(0..0, note.map(|note| *note));
            why::advise(session, &tool, &mut report);
            return Some(Decision::Fails(path, report));
        }
    };
    if request.wants_remark {
        let errors = report.findings.iter().filter(|finding| finding.is_error());
        let mut lacking: Vec<Name> = errors
            .filter_map(|finding| finding.dependency.as_ref().map(Name::leaf))
            .collect();
        lacking.sort();
        lacking.dedup();
        let cure = cure(session, options, &tool, report);
        start.remark = Some(Remark::Helped {
            tool: tool.path.leaf(),
            lacking,
            is_copy,
            cure,
        });
    }
    Some(Decision::Start(start))
}

fn cure(session: &Session, options: &Options, tool: &Subject, mut report: Report) -> Cure {
    let runtime = tool.loader().runtime();
    // Bazel would overwrite a repair, and a sandbox's paths are gone by the time that anyone reads them.
    if session.scope.in_bazel_action {
        return Cure::InBazel(runtime);
    }
    let file = session
        .machine
        .target
        .local_path(&tool.path)
        .map_or_else(|| tool.path.clone(), Name::from_os);
    let nearby = current_dir()
        .filter(|_| options.root.is_none())
        .and_then(|here| file.inside(&here));
    // The changes by hand are not shown, so they need no proof.
    report
        .findings
        .iter_mut()
        .for_each(|finding| finding.advice.clear());
    offer(nearby.unwrap_or(file).as_path(), options, &mut report)
        .cure
        .map_or(Cure::Link(runtime), Cure::Fix)
}

/// Finds a way to start the tool, and writes what that needs. The error has a note if a way was found.
fn prepare(
    session: &mut Session,
    request: &Request,
    tool: &Subject,
) -> Result<Method, Option<Box<Note>>> {
    let dir = scratch_dir(&session.machine.target);
    let planned = launch::plan(
        &mut session.machine,
        &session.scope,
        &session.process,
        tool,
        &dir,
    );
    let (plan, method) =
        planned.map_err(|harm| harm.map(|harm| Box::new(Note::CouldStartBut(harm))))?;
    if plan.is_empty() {
        return Ok(method);
    }
    let note = |but| {
        Some(Box::new(Note::CouldStartWithPrivateFiles {
            dir: dir.clone(),
            but,
        }))
    };
    let lock = (!request.is_dry_run)
        .then(|| scratch::lock(&dir))
        .transpose()
        .map_err(note)?;
    let named = launch::name_dir(plan, method, &dir);
    let (plan, method) = named.map_err(|error| note(Obstacle::Io(error.to_string())))?;
    if lock.is_some() && !plan.is_empty() {
        write::commit(plan.target(), None, "run", None)
            .map_err(|error| note(Obstacle::Io(error.to_string())))?;
    }
    Ok(method)
}

fn scratch_dir(target: &Target) -> Name {
    let own = std::path::absolute(std::env::temp_dir())
        .ok()
        .filter(|_| target.is_this_machine());
    let temporary = own.and_then(|dir| target.dir(&Name::from_os(dir)));
    let temporary = temporary
        .or_else(|| target.dir(&"/tmp".into()))
        .unwrap_or("/tmp".into());
    temporary.join(format!(
        "dyldoc-run-{}",
        rustix::process::geteuid().as_raw()
    ))
}

/// macOS strips its loader's variables from the environment of its own programs, shells included.
fn about_script(session: &Session, path: &Name) -> Option<Remark> {
    let (target, loader) = (&session.machine.target, loader::for_runtime(Runtime::MacOs));
    let head = target
        .open(&target.file(path, Case::Exact)?)
        .ok()?
        .head(256)
        .ok()?;
    let first_line = head.strip_prefix(b"#!")?.lines().next()?;
    let interpreter = Name::new(first_line.fields_with(|c| c.is_ascii_whitespace()).next()?);
    let names = session.process.env.iter().map(|(name, _)| name);
    let variables: Vec<Name> = names
        .filter(|name| name.starts_with(loader.constants().variable_prefix.as_bytes()))
        .cloned()
        .collect();
    let is_mac = cfg!(target_os = "macos")
        || session.process.macos.is_some()
        || !session.machine.ignores_installed_macos()
            && target.dir(&"/System/Library".into()).is_some();
    let matters = !variables.is_empty() || is_mac && !session.scope.search.is_empty();
    (matters && loader.is_system(&interpreter)).then(|| Remark::ScriptLosesVariables {
        script: path.leaf(),
        interpreter,
        variables,
    })
}
