//! Messages for errors that stop dyldoc itself, such as a bad option or an unreadable input.

use std::fmt::{self, Display, Formatter};

use super::optional;
use super::shell::{self, argument};
use crate::model::{ArchiveKind, Name, Unreadable};
use crate::ops::{CommandSuggestion, Error, Problem};
use crate::write::WriteError;

const RECOGNIZED_LOG_ERRORS: &str = r#"Looked for:
  from dyld:  "Library not loaded", "Symbol not found", "dlopen(...): " and other errors after "dyld[PID]: "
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

/// The message without the lower-level error, or `None` if `Error::source` has no such error.
fn without_source(problem: &Problem) -> Option<String> {
    use Problem::*;
    Some(match problem {
        BadRoot(root, _) => format!("{root} cannot be used as --root"),
        BadSdk(sdk, _) => format!("{sdk} cannot be used as the SDK"),
        ConfigIo(path, _) | CannotMapToRoot(path, _) => format!("{path} cannot be used"),
        CannotRead(path, Unreadable::Io(_)) => format!("{path} cannot be read"),
        WithSuggestion(problem, instead) => without_source(problem)? + &suggestion(instead),
        Write(WriteError::Io { path, .. }) => format!("{path} cannot be written"),
        Write(WriteError::DirNotWritable { path, dir, .. }) => {
            format!("{path} cannot be written: cannot create a file in {dir}")
        }
        Write(WriteError::JournalEntryUnreadable { path, .. }) => {
            format!("the undo record {path} cannot be read")
        }
        Write(WriteError::RollbackFailed { cause, path, .. }) => {
            format!("{cause}; while rolling back, {path} could not be restored")
        }
        NoThreads(_) => "cannot start worker threads".into(),
        _ => return None,
    })
}

impl Display for Problem {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Problem::*;
        f.write_str(&match self {
            BadEdits(why) => why.clone(),
            UnknownTopic(query) => crate::report::explain::not_found(query),
            CommandNotFound(name) => format!("{name}: command not found"),
            BadOption { option, why } => format!("--{option}: {why}"),
            UnknownMacos(version) => format!(
                "--macos: {version} is not supported; the supported versions are 10.11 to 15, and \
                 26"
            ),
            BadRoot(root, error) => format!(
                "{root} cannot be used as --root: {}",
                Name::new(error.to_string())
            ),
            BadSdk(sdk, error) => format!("{sdk} cannot be used as the SDK: {error}"),
            NoSearchDir(dir) => format!("cannot search {dir}: it is not a directory"),
            NoWorkingDir(dir) => format!(
                "{dir} cannot be the working directory: the system being checked has no such \
                 directory"
            ),
            HostNotExecutable(host, kind) => {
                format!("{host} is {kind}, but --host requires an executable")
            }
            HostForOtherSystem { file, host } => {
                format!("{file} and the program {host} are built for different operating systems")
            }
            BadConfig { file, line, why } => {
                let line = optional(*line, |line| format!("line {line}: "));
                format!("{file} cannot be used: {line}{why}")
            }
            BadSourceDateEpoch(text) => {
                format!("SOURCE_DATE_EPOCH is {text:?}, not a number of seconds")
            }
            AddDestOutsidePackage(destination) => format!(
                "--add: {destination} is not a relative path that stays inside the app, wheel or \
                 directory being bundled"
            ),
            AddSrcInPackage(source) => {
                format!("--add: {source} is already in the package being bundled")
            }
            AddSrcContainsPackage(source) => format!(
                "--add: {source} contains the package being bundled, and a package cannot be \
                 copied into itself"
            ),
            BadTag(option, tag) => format!(
                "{option}: {tag} is not a platform tag, such as manylinux_2_28_x86_64, \
                 musllinux_1_2_aarch64 or macosx_11_0_arm64"
            ),
            BadDeploymentTarget(text) => {
                format!("MACOSX_DEPLOYMENT_TARGET is {text}, not a version such as 11.0")
            }
            OutputAndWheelDir => "-w and -o cannot be used together".into(),
            UnknownUser(user) => format!(
                "the container cannot start: its user, {user}, is not in the image's /etc/passwd \
                 or /etc/group"
            ),
            NoEntryPoint => {
                "specify a file; it can be omitted only if --root is a container image whose \
                 Entrypoint and Cmd run a single program"
                    .into()
            }
            NotInImagePath(name) => {
                format!("the container cannot start: {name} was not found in the image's PATH")
            }
            NoPaths => "no path was given".into(),
            PortableNeedsDir(file) => {
                format!("--portable requires a directory, but {file} is a file")
            }
            OutputWithSeveralInputs => {
                "-o requires a single file or directory, but several were given".into()
            }
            OutputInsideInput(output) => format!(
                "the output path {output} is the input path or is inside it; omit -o to modify the \
                 input in place"
            ),
            OutputExists(output) => {
                format!("{output} already exists; the output must be a new or empty directory")
            }

            ConfigIo(path, error) | CannotMapToRoot(path, error) => {
                format!("{path} cannot be used: {error}")
            }
            CannotRead(path, why @ Unreadable::Archive(kind)) => {
                format!("{path} {why}:\n  {}", shell::unpack(*kind, &argument(path)))
            }
            CannotRead(path, why) => format!("{path} {why}"),
            DirIsNotABundle(path) => format!(
                "{path} is a directory, not a bundle with an executable; use `dyldoc check` for \
                 directories"
            ),
            NotLoadable(path, what) => format!("{path} is {what}, which cannot be loaded"),
            NoBinary(path) => {
                format!("{path} contains no binaries; symlinks inside a directory are not followed")
            }
            IsArchive(path, kind) => format!("{path} is {kind}"),
            ReadOnlyImage(path) => format!(
                "{path} is a container image, which is read-only; to make changes, pass a \
                 directory to --root"
            ),
            CannotFixZip(path) => format!(
                "{path} {}. `dyldoc bundle` can fix a wheel without unpacking it",
                Unreadable::Archive(ArchiveKind::Zip)
            ),
            NoErrorInLog(log) => format!("{log} contains no loader error. {RECOGNIZED_LOG_ERRORS}"),
            WithSuggestion(error, instead) => format!("{error}{}", suggestion(instead)),
            NoSuchModule { module, python } => format!(
                "{python} has no module or distribution named {module}; use --python to choose \
                 another interpreter"
            ),
            CannotBundle(path, obstacle) => format!("{path} cannot be bundled: {obstacle}"),

            Write(error) => error.to_string(),
            NothingToUndo => "there is nothing to undo".into(),
            NothingToUndoHere { latest } => format!(
                "nothing was undone, because the undo history has no command that was run in this \
                 directory or changed a file in it. Run `dyldoc undo --list`, then `dyldoc undo \
                 NUMBER`; `dyldoc undo 1` reverts the most recent change: {latest}"
            ),
            NoSuchChange { number, count } => format!(
                "the undo history has no change {number}; the highest number is {count} (see \
                 `dyldoc undo --list`)"
            ),
            NoThreads(error) => format!("cannot start worker threads: {error}"),

            NotNeeded { subject, library } => format!(
                "{subject} does not depend on {library}, directly or indirectly; `dyldoc tree` \
                 lists its dependencies"
            ),
            NotImported { subject, symbol } => {
                format!("neither {subject} nor its libraries import {symbol}")
            }
            NoPython => "no matching Python interpreter is active or in PATH; pass an \
                interpreter's path to --python"
                .into(),
            HostCannotDlopen(host) => format!(
                "{host} is statically linked or built for another system, so dyldoc cannot \
                 simulate its dlopen calls"
            ),
            RunWithRoot => "`dyldoc run` cannot start a command inside another root directory, so \
                --root requires --dry-run"
                .into(),
            NotARegularFile(path) => format!("{path} is not a regular file"),
            #[cfg(feature = "cli")]
            ImportedTwice(file, twin) => format!(
                "{file} is the same library as {twin} in deps, and would be loaded twice; use that \
                 import instead of this one, or make this target an alias of it"
            ),
            #[cfg(feature = "cli")]
            SameName(first, second) => format!(
                "{first} and {second} are different libraries with the same name; add the one that \
                 suits all their clients to the libraries attribute"
            ),
            EditRejected(path, refusal) => format!("{path} {refusal}"),
        })
    }
}

/// Text to append to an error: the command that the user probably meant, or why a script cannot
/// run.
fn suggestion(instead: &CommandSuggestion) -> String {
    let commands = match instead {
        CommandSuggestion::Check(path) => vec![format!("check {}", argument(path))],
        CommandSuggestion::Log(path) => vec![format!("why --log {}", argument(path))],
        CommandSuggestion::Program(path) => vec![format!("why {}", argument(path))],
        CommandSuggestion::Dlopen(name) => {
            vec![format!("why --dlopen {} --host PROGRAM", name.quoted())]
        }
        CommandSuggestion::Import { modules, python } => {
            let python = optional(python.as_ref(), |python| {
                format!(" --python {}", argument(python))
            });
            modules
                .iter()
                .map(|module| format!("why --import {}{python}", Name::new(module).quoted()))
                .collect()
        }
        CommandSuggestion::InterpreterAbsent(name) if name.ends_with(b"\r") => {
            return ". Its first line ends in CRLF, so its interpreter cannot be found".into();
        }
        CommandSuggestion::InterpreterAbsent(name) => {
            return format!(". Its interpreter, {name}, does not exist");
        }
    };
    format!(". Did you mean:\n  dyldoc {}", commands.join("\n  dyldoc "))
}
