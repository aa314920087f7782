//! Why dyldoc could not do its job.

use std::fmt::{self, Display, Formatter};

use crate::model::{ArchiveKind, Unreadable};
use crate::ops::{Error, Problem};

const SOUGHT_IN_LOGS: &str = r#"Looked for, in UTF-8 text:
  from dyld:  "Library not loaded", "Symbol not found", "dlopen(...): " and refusals after "dyld[PID]: "
  from glibc: "cannot open shared object file", "undefined symbol", "version ... not found" and bad ELF files
  in a crash report: termination by DYLD or CODESIGNING
If you have the file that fails, run `dyldoc why FILE`."#;

impl Display for Error {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Problem::*;
        match self.problem() {
            BadOption { option, why } => write!(f, "--{option}: {why}"),
            UnknownMacos(version) => write!(
                f,
                "--macos: {version} is not simulated; the versions are 10.11 to 15, and 26"
            ),
            BadRoot(root, error) => write!(f, "{root} cannot be the root: {error}"),
            BadSdk(sdk, error) => write!(f, "{sdk} cannot be the SDK: {error}"),
            NoSearchFolder(folder) => write!(f, "{folder} is not a folder to search"),
            NoWorkingFolder(folder) => write!(
                f,
                "{folder} cannot be the working directory: the target has no such folder"
            ),
            HostNotExecutable(host, kind) => {
                write!(f, "{host} is {kind}, and a host must be an executable")
            }
            HostForOtherSystem { file, host } => write!(
                f,
                "{file} and its host {host} are for different operating systems"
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
            NoPaths => write!(f, "no path is named"),
            PortableFile(file) => write!(f, "--portable repairs folders, and {file} is a file"),
            PortableCopy => write!(
                f,
                "--portable repairs in place, and cannot go with --output"
            ),
            SeveralToCopy => write!(
                f,
                "-o writes a copy of one file or folder, and several are named"
            ),
            OutputInsideInput(output) => write!(
                f,
                "{output} is the input, or lies inside it; leave -o out to change it in place"
            ),
            OutputExists(output) => write!(
                f,
                "{output} already exists; a copy of a folder needs a new or empty one"
            ),

            Unusable(path, error) => write!(f, "{path} cannot be used: {error}"),
            Unread(path, why) => write!(f, "{path} {why}"),
            NoBundle(path) => write!(
                f,
                "{path} is a folder, and no bundle with a binary; `dyldoc check` takes folders"
            ),
            NotLoadable(path, what) => write!(f, "{path} is {what}, which no loader loads"),
            NoBinary(path) => write!(
                f,
                "{path} holds no binary; symbolic links in a folder are not followed"
            ),
            ZipToFix(path) => {
                write!(
                    f,
                    "{path} {}. `dyldoc bundle` repairs a wheel for macOS as it is",
                    Unreadable::Archive(ArchiveKind::Zip)
                )
            }
            NoErrorInLog(log) => write!(f, "{log} holds no loader error. {SOUGHT_IN_LOGS}"),
            CannotBundle(path, obstacle) => write!(f, "{path} cannot be bundled: {obstacle}"),

            Write(error) => error.fmt(f),
            NothingToUndo => write!(f, "there is nothing to take back"),
            NoSuchChange { number, count } => write!(
                f,
                "there is no change {number}; the last in the list is {count}"
            ),
            NoThreads(error) => write!(f, "no thread can be started: {error}"),

            #[cfg(feature = "cli")]
            NotNeeded { subject, library } => {
                write!(
                    f,
                    "nothing that {subject} loads needs {library}; `dyldoc tree` lists what it does need"
                )
            }
            #[cfg(feature = "cli")]
            RunInRoot => write!(
                f,
                "a command can be started only on this machine; --root needs --dry-run"
            ),
            #[cfg(feature = "cli")]
            NoSuchPage(page) => write!(
                f,
                "there is no page {page:?}; `dyldoc generate pages` lists them"
            ),
            #[cfg(feature = "cli")]
            NotARegularFile(path) => write!(f, "{path} is not a regular file"),
            #[cfg(feature = "cli")]
            EditRefused(path, refusal) => write!(f, "{path} {refusal}"),
            #[cfg(feature = "cli")]
            Output(error) => write!(f, "cannot write the output: {error}"),
        }
    }
}
