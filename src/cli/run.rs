//! `dyldoc run`.

use std::ffi::OsString;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use bstr::ByteSlice;

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, output};
use crate::diagnose::audit::Load;
use crate::diagnose::list;
use crate::loader::{self, Subject, dyld};
use crate::model::{Kind, Name, Report, Verdict};
use crate::repair::launch::{self, Way};
use crate::repair::{self, Draft};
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

/// What to start, and what to tell the user.
struct Start {
    program: PathBuf,
    variables: Vec<(&'static str, Name)>,
    remark: Option<String>,
}

pub fn run(args: Args) -> Result<Status, Error> {
    if args.target.root.is_some() && !args.dry_run {
        return Err(Error("a command can be started only on this machine; --root needs --dry-run".into()));
    }
    let mut session = args.target.lenient_session()?;
    let name = Name::from_os(&args.command[0]);
    let Some(program) = find_in_path(&session, &name) else {
        output::error(format!("{name}: command not found"));
        return Ok(Status::NotFound);
    };
    let path = session.admit(&program)?;
    let program = if args.target.cwd.is_some() && !args.dry_run { path.as_path().into() } else { program };
    let mut start = Start { program, variables: Vec::new(), remark: None };
    match session.machine.subject(&path) {
        Ok(subject) if subject.binary.kind() == Kind::Executable => {
            if let Err(report) = make_loadable(&mut session, &args, &subject, &mut start) {
                let style = Style { color: output::wants_color(&std::io::stderr()), ..options::style(&session, false) };
                output::eprint(
                    &(findings::render(&report.findings, &style, false) + &findings::verdict(&report, &path, &style)),
                );
                return Ok(Status::NotFound);
            }
        }
        _ => start.remark = about_script(&session, &path),
    }
    if let Some(remark) = start.remark.as_ref().filter(|_| !args.quiet) {
        output::eprint(&format!("dyldoc: {remark}\n"));
    }
    if args.dry_run {
        return output::print(&describe(&start, &args)).map(|()| Status::Success);
    }
    let mut command = Command::new(&start.program);
    args.target.apply_to(&mut command);
    command
        .arg0(&args.command[0])
        .args(&args.command[1..])
        .envs(start.variables.iter().map(|(name, value)| (name, value.as_path())));
    let error = command.exec();
    output::error(format!("{name} cannot be started: {error}"));
    Ok(if error.kind() == std::io::ErrorKind::NotFound { Status::NotFound } else { Status::CannotExecute })
}

/// As a shell does: the first executable file, and failing that any file, so that starting it gives the error.
fn find_in_path(session: &Session, name: &Name) -> Option<PathBuf> {
    if name.contains(&b'/') {
        return Some(name.as_path().into());
    }
    let path = session.process.variable("PATH").cloned().unwrap_or("/usr/bin:/bin".into());
    let root = session.machine.target.root();
    let locate = |folder: &[u8]| match folder {
        [b'/', rest @ ..] => root.join(rest).join(name),
        _ => Name::from(".").join(folder).join(name),
    };
    let mut files = path.split_str(":").map(|folder| locate(folder).as_path().to_owned()).filter(|file| file.is_file());
    files.clone().find(|file| rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()).or_else(|| files.next())
}

/// The error is the diagnosis of a tool that cannot be made to load.
fn make_loadable(session: &mut Session, args: &Args, subject: &Subject, start: &mut Start) -> Result<(), Report> {
    let quick = crate::model::Process { check_symbols: false, ..session.process.clone() };
    let graph = loader::load(&session.machine, &quick, subject);
    if graph.context.not_simulated.is_some() || launch::is_plainly_healthy(&graph) {
        return Ok(());
    }
    let mut report = session.examine(subject.clone()).report;
    if report.verdict != Verdict::Fails {
        return Ok(());
    }
    let load = Load { path: subject.path.clone(), format: subject.binary.format(), process: session.process.clone() };
    let scratch = scratch_folder(&session.machine.target);
    let mut draft = Draft::new(&mut session.machine);
    let Some(way) = launch::find_way(&mut draft, &session.scope, &load, &scratch) else { return Err(report) };
    if let Some(why) =
        (!args.dry_run && !draft.is_empty()).then(|| write_private(&draft.machine.target, &scratch).err()).flatten()
    {
        report.findings[0].notes.insert(0, format!("it could be started from {scratch}, but {why}"));
        return Err(report);
    }
    let deed = match way {
        Way::Variables(variables) => {
            start.variables = variables;
            format!("with {}", assignments(start).join(" "))
        }
        Way::Copy(path) => {
            start.program = path.as_path().into();
            format!("as the repaired copy {path}")
        }
    };
    let errors: Vec<_> = report.findings.iter().filter(|finding| finding.is_error()).collect();
    let lacking: Vec<Name> = errors.iter().filter_map(|finding| finding.dependency.as_ref().map(Name::leaf)).collect();
    let lacking = if lacking.is_empty() { String::new() } else { format!(", since it cannot find {}", list(&lacking)) };
    let words =
        ["dyldoc fix".into(), subject.path.quoted()].into_iter().chain(args.target.words()).collect::<Vec<String>>();
    let in_build = errors
        .iter()
        .flat_map(|finding| &finding.fixes)
        .find(|fix| fix.at_source)
        .map(|fix| format!("{}, or run ", fix.summary));
    start.remark = Some(format!(
        "starting {} {deed}{lacking}; to cure it for good, {}{}",
        subject.path.leaf(),
        in_build.unwrap_or("run ".into()),
        words.join(" ")
    ));
    Ok(())
}

fn scratch_folder(target: &Target) -> Name {
    let temporary = if target.is_this_machine() { Name::from_os(std::env::temp_dir()) } else { "/tmp".into() };
    target.folder(&temporary).unwrap_or(temporary).join(format!("dyldoc-run-{}", rustix::process::geteuid().as_raw()))
}

fn write_private(target: &Target, scratch: &Name) -> Result<(), String> {
    // The temporary folder is shared, and code is about to be run from this one.
    let _ = std::fs::DirBuilder::new().mode(0o700).create(scratch.as_path());
    let metadata = scratch.as_path().symlink_metadata().map_err(|error| format!("that cannot be made: {error}"))?;
    if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err("that is not this user's own folder".into());
    }
    // Another run of the same tool may have written the same files, earlier or at this moment.
    let is_there = || target.planned().all(|(path, _)| path.as_path().symlink_metadata().is_ok());
    match is_there() {
        true => Ok(()),
        false => repair::commit(target, None, "run")
            .map(drop)
            .or_else(|error| if is_there() { Ok(()) } else { Err(error.to_string()) }),
    }
}

/// macOS strips `DYLD_*` from the environment of its own programs, shells included.
fn about_script(session: &Session, path: &Name) -> Option<String> {
    let target = &session.machine.target;
    let head = target.open(&target.file(path, Case::Exact)?).ok()?.head(256).ok()?;
    let interpreter =
        Name::new(head.strip_prefix(b"#!")?.lines().next()?.fields_with(|c| c.is_ascii_whitespace()).next()?);
    let variables: Vec<&Name> =
        session.process.env.iter().map(|(name, _)| name).filter(|name| name.starts_with(b"DYLD_")).collect();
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

fn assignments(start: &Start) -> Vec<String> {
    start.variables.iter().map(|(name, value)| format!("{name}={}", value.quoted())).collect()
}

fn describe(start: &Start, args: &Args) -> String {
    let program = Name::from_os(&start.program);
    let arguments: Vec<Name> = args.command[1..].iter().map(Name::from_os).collect();
    if args.format == Format::Json {
        let env: std::collections::BTreeMap<_, _> = start.variables.iter().cloned().collect();
        return json::render(
            &serde_json::json!({ "schema": 1, "program": program, "arguments": arguments, "env": env, "note": start.remark }),
        );
    }
    let words = assignments(start).into_iter().chain([program.quoted()]).chain(arguments.iter().map(Name::quoted));
    words.collect::<Vec<_>>().join(" ") + "\n"
}
