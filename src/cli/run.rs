//! `dyldoc run`.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use rustix::process::{Resource, geteuid, getrlimit, setrlimit};

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, output};
use crate::diagnose::audit::{Inventory, Load};
use crate::diagnose::{bazel, list};
use crate::loader::{self, Subject, dyld};
use crate::model::{self, Arch, Kind, Name, Process, Report, Verdict};
use crate::repair::launch::{self, Way};
use crate::repair::{Draft, Watch};
use crate::report::{Style, findings, json};
use crate::session::Session;
use crate::target::{Case, Target};

#[derive(clap::Args)]
pub struct Args {
    /// Print what would be started, and start nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Do not say what was done to make it load
    #[arg(short, long)]
    quiet: bool,
    /// How --dry-run prints
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

/// How the start differs from the one that was asked for.
#[derive(Default)]
struct Start {
    copy: Option<Name>,
    variables: Vec<(&'static str, Name)>,
    remark: Option<String>,
}

pub fn run(args: Args) -> Result<Status, Error> {
    if args.target.root.is_some() && !args.dry_run {
        return Err(Error(
            "a command can be started only on this machine; --root needs --dry-run".into(),
        ));
    }
    let args = Args {
        target: args.target.without_absent_folders(),
        ..args
    };
    let mut session = args.target.session(true)?;
    let name = Name::from_os(&args.command[0]);
    let Some(mut program) = find_in_path(&session, &name) else {
        output::error(format!("{name}: command not found"));
        return Ok(Status::NotFound);
    };
    if args.target.cwd.is_some() && !args.dry_run {
        program = std::path::absolute(&program).unwrap_or(program);
    }
    // Not even a bug in the simulation may break a build that worked.
    let decision = catch_unwind(AssertUnwindSafe(|| decide(&mut session, &args, &program)));
    let start = match decision.unwrap_or(Ok(Start::default())) {
        Ok(start) => start,
        Err(diagnosis) => {
            output::eprint(&diagnosis);
            return Ok(Status::NotFound);
        }
    };
    if let Some(remark) = start.remark.as_ref().filter(|_| !args.quiet) {
        output::eprint(&format!("dyldoc: {remark}\n"));
    }
    let program = start.copy.as_ref().map_or(&*program, Name::as_path);
    if args.dry_run {
        return output::print(&describe(program, &start, &args)).map(|()| Status::Success);
    }
    let mut command = Command::new(program);
    args.target.apply_to(&mut command);
    command
        .arg0(&args.command[0])
        .args(&args.command[1..])
        .envs(
            start
                .variables
                .iter()
                .map(|(name, value)| (name, value.as_path())),
        );
    let error = command.exec();
    output::error(format!("{name} cannot be started: {error}"));
    Ok(if error.kind() == std::io::ErrorKind::NotFound {
        Status::NotFound
    } else {
        Status::CannotExecute
    })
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
    let locate = |folder: &[u8]| match folder {
        [b'/', rest @ ..] => root.join(rest).join(name),
        [] => Name::from(".").join(name),
        _ => Name::new(folder).join(name),
    };
    let mut files = path
        .split_str(":")
        .map(|folder| locate(folder).as_path().to_owned())
        .filter(|file| file.is_file());
    files
        .clone()
        .find(|file| is_executable(file))
        .or_else(|| files.next())
}

/// The error is the diagnosis of a tool that cannot be made to load. Whatever cannot be judged is started as it is.
fn decide(session: &mut Session, args: &Args, program: &Path) -> Result<Start, String> {
    let Ok(path) = session.admit(program) else {
        return Ok(Start::default());
    };
    let Ok(subject) = session.machine.subject(&path) else {
        return Ok(Start {
            remark: about_script(session, &path),
            ..Start::default()
        });
    };
    let reaches_the_loader = args.dry_run || is_executable(program) && is_native(&subject);
    if subject.binary.kind() != Kind::Executable || !reaches_the_loader {
        return Ok(Start::default());
    }
    let quick = Process {
        check_symbols: false,
        ..session.process.clone()
    };
    let graph = loader::load(&session.machine, &quick, &subject);
    if !graph.is_complete() || launch::is_plainly_healthy(&graph) {
        return Ok(Start::default());
    }
    // A sandboxed tool is a link into the output tree, where libraries that the action never declared may lie near it.
    session.scope.in_bazel_action = bazel::is_bazels(&subject.path);
    let mut report = session.examine(subject.clone()).report;
    if report.verdict != Verdict::Fails {
        return Ok(Start::default());
    }
    let way = prepare(session, args, &subject);
    let style = Style {
        color: output::wants_color(&std::io::stderr()),
        ..options::style(session, false)
    };
    let mut start = match way {
        Ok(Way::Variables(variables)) => Start {
            variables,
            ..Start::default()
        },
        Ok(Way::Copy(path)) => Start {
            copy: Some(path),
            ..Start::default()
        },
        Err(note) => {
            report.findings[0].notes.splice(0..0, note);
            session.advise(&subject, &mut report);
            return Err(findings::render(&report.findings, &style, false)
                + &findings::verdict(&report, &path, &style));
        }
    };
    if args.quiet && !args.dry_run {
        return Ok(start);
    }
    // Bazel would overwrite a repair, and a sandbox's paths are gone by the time that anyone reads them.
    let origin = subject.binary.format().origin_token();
    let cure = if bazel::is_bazels(&subject.path) {
        format!("link it with an rpath from {origin}, or use a dyldoc_fixed_copy")
    } else {
        let file = session
            .machine
            .target
            .local_path(&subject.path)
            .unwrap_or_else(|| program.into());
        let file = if args.target.root.is_none() {
            style.path(&subject.path)
        } else {
            Name::from_os(file)
        };
        // The fixes by hand are not shown, so they need no proof.
        report
            .findings
            .iter_mut()
            .for_each(|finding| finding.fixes.clear());
        match super::fix::offer(session, &subject, file.as_path(), &args.target, &mut report) {
            Some(command) => format!("run: {command}"),
            None => format!("link it with an rpath from {origin}; `dyldoc why` has the details"),
        }
    };
    start.remark = Some(remark(&start, &subject, &report, &cure));
    Ok(start)
}

/// A program for another system or processor may yet run through an emulator, which has its own libraries.
fn is_native(subject: &Subject) -> bool {
    match subject.binary.format() {
        model::Format::MachO => cfg!(target_os = "macos"),
        model::Format::Elf => {
            let own = std::env::consts::ARCH.parse::<Arch>();
            cfg!(target_os = "linux") && own.is_ok_and(|own| subject.binary.archs().contains(&own))
        }
    }
}

/// Finds a way to start the tool, and writes what that needs. The error has a note if only the writing failed.
fn prepare(session: &mut Session, args: &Args, subject: &Subject) -> Result<Way, Option<String>> {
    let load = Load {
        path: subject.path.clone(),
        format: subject.binary.format(),
        process: session.process.clone(),
    };
    let scratch = scratch_folder(&session.machine.target);
    let mut draft = Draft::new(&mut session.machine);
    let way = launch::find_way(&mut draft, &session.scope, &load, &scratch).ok_or(None)?;
    let inventory = Inventory::of_one(subject.clone());
    let in_place = Watch::in_place(&session.process, &inventory);
    let watch = match &way {
        Way::Variables(variables) => Watch {
            variables,
            ..in_place
        },
        Way::Copy(copy) => Watch {
            copy: Some((&subject.file.path, copy)),
            ..in_place
        },
    };
    let approval = draft
        .approve(&watch)
        .map_err(|harm| Some(format!("it could be started, but {harm}")))?;
    if draft.is_empty() {
        return Ok(way);
    }
    let note = |why: String| {
        Some(format!(
            "it could be started with private files in {scratch} (TMPDIR), but {why}"
        ))
    };
    let turn = (!args.dry_run)
        .then(|| take_turn(&scratch))
        .transpose()
        .map_err(note)?;
    let way = launch::settle(&mut draft, way, &scratch).map_err(|error| note(error.to_string()))?;
    if turn.is_some() && !draft.is_empty() {
        // The transaction may raise this limit, which the tool would inherit.
        let descriptors = getrlimit(Resource::Nofile);
        draft
            .commit(approval, None, "run")
            .map_err(|error| note(error.to_string()))?;
        let _ = setrlimit(Resource::Nofile, descriptors);
    }
    Ok(way)
}

fn scratch_folder(target: &Target) -> Name {
    let own = std::path::absolute(std::env::temp_dir())
        .ok()
        .filter(|_| target.is_this_machine());
    let temporary = own.and_then(|folder| target.folder(&Name::from_os(folder)));
    let temporary = temporary
        .or_else(|| target.folder(&"/tmp".into()))
        .unwrap_or("/tmp".into());
    temporary.join(format!("dyldoc-run-{}", geteuid().as_raw()))
}

/// Makes the private folder, and waits until no other run writes in it. The turn ends when the file is closed.
fn take_turn(scratch: &Name) -> Result<File, String> {
    let unusable = |error| format!("that cannot be written: {error}");
    match std::fs::DirBuilder::new()
        .mode(0o700)
        .create(scratch.as_path())
    {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            return Err(unusable(error));
        }
        _ => {}
    }
    // The temporary folder is shared, and code is about to be run from this one.
    let metadata = scratch.as_path().symlink_metadata().map_err(unusable)?;
    if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err("that is not this user's own folder".into());
    }
    let lock = File::create(scratch.join("lock").as_path()).map_err(unusable)?;
    // Some network volumes have no locks. The transaction still never leaves half a file.
    let _ = lock.lock();
    Ok(lock)
}

/// What is wrong, what was done, and the lasting cure.
fn remark(start: &Start, subject: &Subject, report: &Report, cure: &str) -> String {
    let errors = || report.findings.iter().filter(|finding| finding.is_error());
    let mut lacking: Vec<Name> = errors()
        .filter_map(|finding| finding.dependency.as_ref().map(Name::leaf))
        .collect();
    lacking.sort();
    lacking.dedup();
    let fault = if lacking.is_empty() {
        "does not load".into()
    } else {
        format!("cannot load {}", list(&lacking))
    };
    let deed = match &start.copy {
        Some(_) => "a repaired copy".into(),
        None => format!(
            "it with {}",
            list(
                &start
                    .variables
                    .iter()
                    .map(|(name, _)| name)
                    .collect::<Vec<_>>()
            )
        ),
    };
    format!(
        "{} {fault}; starting {deed}. To cure it, {cure}",
        subject.path.leaf()
    )
}

/// macOS strips `DYLD_*` from the environment of its own programs, shells included.
fn about_script(session: &Session, path: &Name) -> Option<String> {
    let target = &session.machine.target;
    let head = target
        .open(&target.file(path, Case::Exact)?)
        .ok()?
        .head(256)
        .ok()?;
    let interpreter = Name::new(
        head.strip_prefix(b"#!")?
            .lines()
            .next()?
            .fields_with(|c| c.is_ascii_whitespace())
            .next()?,
    );
    let variables: Vec<&Name> = session
        .process
        .env
        .iter()
        .map(|(name, _)| name)
        .filter(|name| name.starts_with(b"DYLD_"))
        .collect();
    let is_mac = cfg!(target_os = "macos")
        || session.process.macos.is_some()
        || target.folder(&"/System/Library".into()).is_some();
    let dropped = match variables.is_empty() {
        false => list(&variables),
        true => (is_mac && !session.scope.search.is_empty()).then(|| "DYLD_* variables".into())?,
    };
    dyld::is_system(&interpreter).then(|| {
        format!("{} is a script, and macOS drops {dropped} when {interpreter} starts; put `dyldoc run` before the tools inside it", path.leaf())
    })
}

fn describe(program: &Path, start: &Start, args: &Args) -> String {
    let program = Name::from_os(program);
    let arguments: Vec<Name> = args.command[1..].iter().map(Name::from_os).collect();
    if args.format == Format::Json {
        let env: std::collections::BTreeMap<_, _> = start.variables.iter().cloned().collect();
        return json::render(
            &serde_json::json!({ "schema": 1, "program": program, "arguments": arguments, "env": env, "note": start.remark }),
        );
    }
    let assignments = start
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={}", value.quoted()));
    let words = assignments
        .chain([program.quoted()])
        .chain(arguments.iter().map(Name::quoted));
    words.collect::<Vec<_>>().join(" ") + "\n"
}
