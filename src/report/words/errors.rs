//! Why dyldoc could not do its job.

use std::fmt::{self, Display, Formatter};

use super::optional;
use super::shell;
use super::shell::argument;
use crate::model::{ArchiveKind, Name, Unreadable};
use crate::ops::{Error, Instead, Problem};
use crate::write::WriteError;

const SOUGHT_IN_LOGS: &str = r#"Looked for:
  from dyld:  "Library not loaded", "Symbol not found", "dlopen(...): " and refusals after "dyld[PID]: "
  from glibc: "cannot open shared object file", "undefined symbol", "version ... not found" and bad ELF files
  from musl:  "Error loading shared library" and "Error relocating"
  in a crash report: termination by DYLD or CODESIGNING
If you have the file that fails, run `dyldoc why FILE`.
If a Python import fails, run `dyldoc why --import MODULE`."#;

/// `{}` leaves out the error that `source()` returns, and `{:#}` includes it.
impl Display for Error {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match without_source(self.problem()) {
            Some(message) if !f.alternate() => f.write_str(&message),
            _ => self.problem().fmt(f),
        }
    }
}

/// The message for a problem that has a source, without that source.
fn without_source(problem: &Problem) -> Option<String> {
    use Problem::*;
    Some(match problem {
        BadRoot(root, _) => format!("{root} cannot be used as --root"),
        BadSdk(sdk, _) => format!("{sdk} cannot be used as the SDK"),
        ConfigIo(path, _) | Unusable(path, _) => format!("{path} cannot be used"),
        Unread(path, Unreadable::Io(_)) => format!("{path} cannot be read"),
        OtherCommand(problem, instead) => without_source(problem)? + &suggestion(instead),
        Write(WriteError::Io { path, .. }) => format!("{path} cannot be written"),
        Write(WriteError::DirNotWritable { path, dir, .. }) => {
            format!("{path} cannot be written: cannot create a file in {dir}")
        }
        Write(WriteError::JournalEntryUnreadable { path, .. }) => {
            format!("the journal entry {path} cannot be read")
        }
        Write(WriteError::RollbackFailed { cause, path, .. }) => {
            format!("{cause}; then {path} could not be restored")
        }
        NoThreads(_) => "cannot start worker threads".into(),
        _ => return None,
    })
}

impl Display for Problem {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Problem::*;
        match self {
            BadEdits(why) => f.write_str(why),
            CommandNotFound(name) => write!(f, "{name}: command not found"),
            BadOption { option, why } => write!(f, "--{option}: {why}"),
            UnknownMacos(version) => write!(
                f,
                "--macos: {version} is not simulated; the versions are 10.11 to 15, and 26"
            ),
            BadRoot(root, error) => write!(
                f,
                "{root} cannot be the root: {}",
                Name::new(error.to_string())
            ),
            BadSdk(sdk, error) => write!(f, "{sdk} cannot be the SDK: {error}"),
            NoSearchDir(dir) => write!(f, "{dir} is not a directory to search"),
            NoWorkingDir(dir) => write!(
                f,
                "{dir} cannot be the working directory: the target has no such directory"
            ),
            HostNotExecutable(host, kind) => {
                write!(f, "{host} is {kind}, and --host takes a program")
            }
            HostForOtherSystem { file, host } => write!(
                f,
                "{file} and the program {host} are for different operating systems"
            ),
            BadConfig {
                file,
                line: Some(line),
                why,
            } => write!(f, "{file} cannot be used: line {line}: {why}"),
            BadConfig {
                file,
                line: None,
                why,
            } => write!(f, "{file} cannot be used: {why}"),
            BadEpoch(text) => write!(f, "SOURCE_DATE_EPOCH is {text:?}, not a number of seconds"),
            OutsidePackage(place) => write!(
                f,
                "--add: {place} is not a relative path that stays inside the package"
            ),
            AlreadyInPackage(source) => write!(f, "--add: {source} is in the package already"),
            HoldsPackage(source) => write!(f, "--add: {source} holds the package itself"),
            BadTag(option, tag) => write!(
                f,
                "{option}: {tag} is not a platform tag, such as manylinux_2_28_x86_64, musllinux_1_2_aarch64 or macosx_11_0_arm64"
            ),
            BadDeploymentTarget(text) => write!(
                f,
                "MACOSX_DEPLOYMENT_TARGET is {text}, not a version such as 11.0"
            ),
            TwoOutputs => write!(f, "-w and -o both say where to write; give one of them"),
            UnknownUser(user) => write!(
                f,
                "the image runs as {user}, who is not in its /etc/passwd or /etc/group, so it starts nothing"
            ),
            NoEntryPoint => write!(
                f,
                "name a file: the root is no image whose Entrypoint and Cmd start one program"
            ),
            NotOnImagesPath(name) => write!(
                f,
                "the image cannot start: {name} is no program in its PATH"
            ),
            NoPaths => write!(f, "no path is named"),
            PortableFile(file) => write!(f, "--portable repairs directories, and {file} is a file"),
            SeveralToCopy => write!(
                f,
                "-o writes a copy of one file or directory, and several are named"
            ),
            OutputInsideInput(output) => write!(
                f,
                "{output} is the input, or lies inside it; leave -o out to change it in place"
            ),
            OutputExists(output) => write!(
                f,
                "{output} already exists; a copy of a directory needs a new or empty one"
            ),

            ConfigIo(path, error) | Unusable(path, error) => {
                write!(f, "{path} cannot be used: {error}")
            }
            Unread(path, why @ Unreadable::Archive(kind)) => write!(
                f,
                "{path} {why}:\n  {}",
                shell::unpack(*kind, &shell::argument(path))
            ),
            Unread(path, why) => write!(f, "{path} {why}"),
            NoBundle(path) => write!(
                f,
                "{path} is a directory, and no bundle with a binary; `dyldoc check` takes directories"
            ),
            NotLoadable(path, what) => write!(f, "{path} is {what}, which no loader loads"),
            NoBinary(path) => write!(
                f,
                "{path} holds no binary; symbolic links in a directory are not followed"
            ),
            IsArchive(path, kind) => write!(f, "{path} is {kind}"),
            ReadOnlyImage(path) => write!(
                f,
                "{path} is an image, which can only be read; --root also takes a directory"
            ),
            ZipToFix(path) => {
                write!(
                    f,
                    "{path} {}. `dyldoc bundle` repairs a wheel for macOS as it is",
                    Unreadable::Archive(ArchiveKind::Zip)
                )
            }
            NoErrorInLog(log) => write!(f, "{log} holds no loader error. {SOUGHT_IN_LOGS}"),
            OtherCommand(error, instead) => write!(f, "{error}{}", suggestion(instead)),
            NoSuchModule { module, python } => write!(
                f,
                "{python} has no module or distribution {module}; --python names another interpreter"
            ),
            CannotBundle(path, obstacle) => write!(f, "{path} cannot be bundled: {obstacle}"),

            Write(error) => error.fmt(f),
            NothingToUndo => write!(f, "there is nothing to take back"),
            NothingToUndoHere { latest } => write!(
                f,
                "no change was made from this directory, or to a file in it. `dyldoc undo NUMBER` takes back one that `dyldoc undo --list` shows; `dyldoc undo 1` is for the last: {latest}"
            ),
            NoSuchChange { number, count } => write!(
                f,
                "there is no change {number}; the last in the list is {count}"
            ),
            NoThreads(error) => write!(f, "no thread can be started: {error}"),

            NotNeeded { subject, library } => {
                write!(
                    f,
                    "nothing that {subject} loads needs {library}; `dyldoc tree` lists what it does need"
                )
            }
            NotImported { subject, symbol } => {
                write!(f, "nothing that {subject} loads imports {symbol}")
            }
            NoPython => write!(
                f,
                "no such Python is active or in PATH; name one by its path with --python"
            ),
            OpensNothing(host) => write!(
                f,
                "{host} is linked statically or for another system, so its dlopen is not simulated"
            ),
            RunInRoot => write!(
                f,
                "a command can be started only on this machine; --root needs --dry-run"
            ),
            NotARegularFile(path) => write!(f, "{path} is not a regular file"),
            EditRefused(path, refusal) => write!(f, "{path} {refusal}"),
        }
    }
}

fn suggestion(instead: &Instead) -> String {
    let commands = match instead {
        Instead::Check(path) => vec![format!("check {}", argument(path))],
        Instead::Log(path) => vec![format!("why --log {}", argument(path))],
        Instead::Program(path) => vec![format!("why {}", argument(path))],
        Instead::Dlopen(name) => vec![format!("why --dlopen {} --host PROGRAM", name.quoted())],
        Instead::Import { modules, python } => {
            let python = optional(python.as_ref(), |python| {
                format!(" --python {}", argument(python))
            });
            modules
                .iter()
                .map(|module| format!("why --import {}{python}", Name::new(module).quoted()))
                .collect()
        }
        Instead::InterpreterAbsent(name) if name.ends_with(b"\r") => {
            return ". Its first line ends in CRLF, so no system finds its interpreter".into();
        }
        Instead::InterpreterAbsent(name) => {
            return format!(". Its interpreter, {name}, is not there");
        }
    };
    commands
        .iter()
        .fold(". You may mean:".into(), |text, command| {
            format!("{text}\n  dyldoc {command}")
        })
}
