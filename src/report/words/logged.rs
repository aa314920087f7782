//! Messages for an error parsed from a log: its headline, and the steps to take on the machine that
//! produced the log.

use super::advice::Suggestion;
use super::names::{FileNames, name_or};
use super::symbols::readable;
use super::{constants, optional, shell};
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;

pub fn headline(error: &LoggedError) -> String {
    let names = FileNames::for_log(error);
    let (client, library) = (&names.client, &names.library);
    let dependency = name_or(&error.dependency, "a library");
    let symbol = error.symbol.as_ref().map_or("a symbol".into(), readable);
    let constants = constants(error.runtime);
    match error.kind {
        LogKind::Library if error.is_opened_directly() => {
            format!("{library} cannot be loaded with dlopen")
        }
        LogKind::Library => format!("{client} cannot load {dependency}"),
        LogKind::Inserted => format!("the inserted library {dependency} cannot be loaded"),
        LogKind::InsertionIgnored => {
            format!("the program ran without the preloaded library {dependency}")
        }
        LogKind::Searched => format!("the loader searched for {dependency} and did not find it"),
        LogKind::Symbol if error.dependency.is_some() => {
            format!("{client} needs {symbol}, which {library} does not define")
        }
        LogKind::Symbol => format!("{client} needs {symbol}, which no loaded library defines"),
        LogKind::Version => {
            format!("{client} requires version {symbol}, which {library} does not provide")
        }
        LogKind::Malformed => format!(
            "{} rejects {client}: {}",
            constants.loader,
            name_or(&error.reason, "")
        ),
        LogKind::Signature => format!("{client} was killed for an invalid code signature"),
        LogKind::Killed => {
            format!("{client} was killed with no message, possibly for an invalid code signature")
        }
        LogKind::SecondRuntime => {
            format!("a second OpenMP runtime, {library}, was loaded alongside the first")
        }
        LogKind::SecondClass => format!(
            "{} and {dependency} both define the Objective-C class {symbol}",
            name_or(&error.image, "")
        ),
        LogKind::HeaderFull => {
            format!("{client} has too little header padding for longer load commands")
        }
        LogKind::OrphanedVersionNeed => format!(
            "{} aborted because a file requires a symbol version from a library that is not loaded",
            constants.runtime
        ),
        LogKind::ExecutableStack => {
            format!("{client} requires an executable stack, which was denied")
        }
        LogKind::StaticTls => format!(
            "there is no static thread-local storage (TLS) left for {}",
            name_or(&error.image.as_ref().map(Name::leaf), "a library")
        ),
        LogKind::Unmappable => format!("the code of {client} cannot be mapped into memory"),
        LogKind::Interpreter => format!(
            "{client} cannot start without its interpreter{}",
            optional(error.dependency.as_ref(), |path| format!(", {path}"))
        ),
        LogKind::Unexecutable => format!("{client} cannot be executed on the machine that ran it"),
        LogKind::MisalignedSegment => {
            format!(
                "{} rejects a misaligned segment in {client}",
                constants.runtime
            )
        }
    }
}

/// Advice for the machine that produced the log. Placeholders such as `FILE` stand for paths that
/// the log does not give.
pub fn step(step: &RemoteStep, names: &FileNames) -> Suggestion {
    use RemoteStep::*;
    let (client, library) = (&names.client, &names.library);
    let word = |file: &Option<Name>| file.as_ref().map_or_else(|| "FILE".into(), shell::argument);
    let subject = |file: &Option<RemoteFile>| file.as_ref().map_or_else(|| "FILE".into(), path_of);
    match step {
        Diagnose { file, arch, deep } => {
            let arch = optional(*arch, |arch| format!(" --arch {arch}"));
            examine(
                &format!("why{arch}{}", if *deep { " --deep" } else { "" }),
                file,
            )
        }
        DiagnoseImport { module, python } => {
            let python = optional(python.as_ref(), |python| {
                format!(" --python {}", shell::argument(python))
            });
            Suggestion::new("on the machine that failed, run this for the full diagnosis")
                .run(format!("dyldoc why --import {}{python}", module.quoted()))
        }
        DiagnoseDlopen(name) => Suggestion::new(
            "on the machine that failed, run this, where PROGRAM is the executable that loads the \
             library",
        )
        .run_conditionally(format!(
            "dyldoc why --dlopen {} --host PROGRAM",
            name.quoted()
        )),
        ShowHeader(file) => examine("show", file),
        DiagnoseUnknownFile => Suggestion::new(
            "on the machine that failed, run this, where FILE is the program or module that was \
             being loaded",
        )
        .run_conditionally("dyldoc why FILE"),
        CheckDir => Suggestion::new(
            "on the machine that failed, run this, where DIR contains the program or package that \
             was being loaded",
        )
        .run_conditionally("dyldoc check DIR"),
        FixWithSearch(file) => Suggestion::new(format!(
            "if {library} is somewhere under DIR, point the loader to that copy"
        ))
        .run_conditionally(format!("dyldoc fix --search DIR {}", subject(file))),
        RefreshCache => Suggestion::new(
            "if the library was just installed in a directory such as /usr/local/lib, refresh the \
             loader's cache",
        )
        .run_conditionally("sudo ldconfig"),
        Realign(file) => Suggestion::new("realign the misaligned ELF segment")
            .run(format!("dyldoc fix {}", subject(file))),
        DropRepeatedRpaths(file) => {
            Suggestion::new("remove the duplicate rpaths").run(format!("dyldoc fix {}", word(file)))
        }
        DeleteRpath { file, rpath } => {
            Suggestion::new("or delete one duplicate rpath").run(format!(
                "install_name_tool -delete_rpath {} {}",
                rpath.quoted(),
                word(file)
            ))
        }
        Sign(file) => Suggestion::new("re-sign the file, if you trust its current contents")
            .run_conditionally(shell::sign("-", &word(file))),
        SignWithIdentity(file) => Suggestion::new(
            "sign the file, where IDENTITY is the certificate that signed the program",
        )
        .run_conditionally(shell::sign("IDENTITY", &word(file))),
        Unquarantine(file) => {
            Suggestion::new("remove the quarantine attribute, if you trust the file")
                .run_conditionally(shell::unquarantine(&word(file)))
        }
        Identify(file) => {
            Suggestion::new("check the file's type").run(format!("file {}", word(file)))
        }
        InstallForArch(Some((have, need))) => Suggestion::new(format!(
            "install {library} for {need}, or run the whole program as {have}"
        )),
        InstallForArch(None) => Suggestion::new(format!(
            "install the build of {library} that has the program's architecture"
        )),
        InstallNewer => Suggestion::new(format!(
            "install a newer {library}, or rebuild {client} against the installed one"
        )),
        InstallNewerOrReorder => Suggestion::new(format!(
            "install a newer {library}, or make sure that the loader does not find an older copy \
             first"
        )),
        InstallMatching => Suggestion::new(format!(
            "install the version of {library} that the file was built against, or rebuild against \
             the installed one"
        )),
        InstallAgain => Suggestion::new(format!("reinstall {library}")),
        ReinstallClient => Suggestion::new(format!(
            "reinstall or rebuild {client}, or install the older library version that it was built \
             against"
        )),
        UseOnePackageManager => Suggestion::new(
            "install the packages that ship the two copies of the library with one package \
             manager, so that they share one copy",
        ),
        ShortenPaths => Suggestion::new(
            "use a shorter install name or rpath, or delete an rpath that is not needed",
        ),
        CheckPermissions => Suggestion::new(
            "check the permissions of the file and its directories, and the rules of any sandbox \
             that the program runs in",
        ),
    }
}

/// A shell word for the file. A program that was started by name is looked up in `PATH`.
fn path_of(file: &RemoteFile) -> String {
    if file.is_from_path {
        format!("\"$(command -v -- {})\"", file.name.quoted())
    } else {
        shell::argument(&file.name)
    }
}

/// Advice to run `dyldoc COMMAND FILE` on the machine that produced the log.
fn examine(command: &str, file: &RemoteFile) -> Suggestion {
    let command = format!("dyldoc {command} {}", path_of(file));
    if file.is_redacted {
        Suggestion::new(
            "on the machine that failed, run this, filling in the part of the path that the crash \
             report redacts",
        )
        .run_conditionally(command)
    } else {
        Suggestion::new("on the machine that failed, run this for the full diagnosis").run(command)
    }
}
