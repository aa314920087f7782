//! Findings from the text of an error alone, for when the files are on a machine out of reach.

mod absence;
mod refusal;
#[cfg(test)]
mod tests;
mod wording;

use bstr::ByteSlice;

use crate::format::log::{Fault, LoggedError};
use crate::model::{Cause, Code, Finding, Fix, Format, Name, Severity, Tried};

/// One finding for each image and dependency, with the first error that tells of it.
pub fn findings(errors: &[LoggedError]) -> Vec<(Finding, &LoggedError)> {
    let mut findings: Vec<(Finding, &LoggedError)> = Vec::new();
    for error in errors {
        let finding = finding(error);
        let is_same = |(old, first): &&mut (Finding, &LoggedError)| {
            first.fault == error.fault && old.key() == finding.key()
        };
        match findings.iter_mut().find(is_same) {
            Some((old, _)) => join(old, finding),
            None => findings.push((finding, error)),
        }
    }
    // A search may be for an optional library, and a kill may have any cause. Beside a sure error they are hints.
    let is_hint = |error: &LoggedError| matches!(error.fault, Fault::Searched | Fault::Killed);
    let has_sure_error = findings
        .iter()
        .any(|(finding, error)| finding.is_error() && !is_hint(error));
    for (finding, error) in &mut findings {
        if has_sure_error && is_hint(error) {
            finding.severity = Severity::Warning;
        }
        if let more @ 1.. = finding.symbols.len().saturating_sub(1) {
            finding.message += &format!(", and {more} more");
        }
    }
    findings
}

fn join(kept: &mut Finding, other: Finding) {
    fn add<T: PartialEq>(kept: &mut Vec<T>, other: Vec<T>) {
        // Each list is compared with a handful of entries at most, however long it is.
        let known = kept.len().min(32);
        let news: Vec<T> = other
            .into_iter()
            .filter(|entry| !kept[..known].contains(entry))
            .collect();
        kept.extend(news);
    }
    add(&mut kept.symbols, other.symbols);
    add(&mut kept.tried, other.tried);
    add(&mut kept.causes, other.causes);
    add(&mut kept.fixes, other.fixes);
}

/// The files to diagnose in order to meet the error again, best first, as the log spells them.
///
/// `image` is last: it may be a library in the middle of a chain, which by itself lacks the rpaths of those above it.
pub fn subjects(error: &LoggedError) -> impl Iterator<Item = &Name> {
    let opened = error
        .opened
        .iter()
        .filter(|path| path.contains(&b'/') && !path.starts_with(b"@"));
    opened
        .chain(&error.program)
        .chain(&error.image)
        .filter(|_| error.fault != Fault::SecondRuntime)
}

fn subject(error: &LoggedError) -> Option<&Name> {
    subjects(error).next()
}

/// Whether a finding from a simulated load is the fault that a log told of.
///
/// Only file names are compared: a message gives a path as it was searched for, and a finding as the file records it.
pub fn is_same_fault(told: &Finding, found: &Finding) -> bool {
    let leaf = |name: &Option<Name>| name.as_ref().map(Name::leaf);
    let is_about_symbols = matches!(found.code, Code::SymbolNotFound | Code::VersionNotFound);
    let about = leaf(&found.dependency).or(leaf(&found.image));
    found.severity != Severity::Note
        && match told.code {
            Code::LibraryNotLoaded if found.code == Code::LibraryNotLoaded => {
                about == leaf(&told.dependency)
            }
            Code::LibraryNotLoaded => {
                found.is_error() && !is_about_symbols && about == leaf(&told.dependency)
            }
            Code::MalformedImage => {
                found.is_error() && !is_about_symbols && about == leaf(&told.image)
            }
            code if code != found.code => false,
            Code::SymbolNotFound => told
                .symbol
                .as_ref()
                .is_none_or(|symbol| found.symbols.contains(symbol)),
            Code::VersionNotFound => about == leaf(&told.dependency),
            Code::MisalignedSegment => leaf(&found.image) == leaf(&told.image),
            _ => true,
        }
}

/// A crash report hides a part of each path under a user's home or on another volume.
fn is_redacted(path: &Name) -> bool {
    path.contains_str("/*/")
        || path.starts_with(b"/Users/USER/")
        || path.starts_with(b"/Volumes/VOLUME/")
}

fn finding(error: &LoggedError) -> Finding {
    let (severity, code) = match error.fault {
        Fault::Library | Fault::Inserted | Fault::Searched => {
            (Severity::Error, Code::LibraryNotLoaded)
        }
        Fault::InsertionIgnored => (Severity::Warning, Code::LibraryNotLoaded),
        Fault::Symbol => (Severity::Error, Code::SymbolNotFound),
        Fault::Version => (Severity::Error, Code::VersionNotFound),
        Fault::Malformed => (Severity::Error, Code::MalformedImage),
        Fault::Signature | Fault::Killed => (Severity::Error, Code::InvalidSignature),
        Fault::SecondRuntime => (Severity::Error, Code::DuplicateLibrary),
        Fault::SecondClass => (Severity::Warning, Code::DuplicateLibrary),
        Fault::HeaderFull => (Severity::Error, Code::HeaderFull),
        Fault::OrphanedVersionNeed => (Severity::Error, Code::OrphanedVersionNeed),
        Fault::MisalignedSegment => (Severity::Error, Code::MisalignedSegment),
    };
    let tried = error.tried.iter().map(|candidate| Tried {
        path: candidate.path.clone(),
        rule: candidate
            .rule
            .as_ref()
            .map_or_else(|| "from the log".into(), Name::to_string),
        outcome: if candidate.reason.is_empty() {
            "not taken".into()
        } else {
            candidate.reason.to_string()
        },
    });
    let symbol = error
        .symbol
        .clone()
        .filter(|_| matches!(error.fault, Fault::Symbol | Fault::Version));
    let mut finding = Finding {
        image: error.image.clone().or_else(|| error.opened.clone()),
        dependency: error.dependency.clone(),
        symbols: symbol.iter().cloned().collect(),
        symbol,
        tried: tried.collect(),
        loader_message: wording::loader_message(error),
        ..Finding::new(severity, code, wording::headline(error))
    };
    finding.fixes.push(next_step(error));
    explain(error, &mut finding);
    add_doubts(error, &mut finding.notes);
    finding
}

/// The command that finishes the diagnosis where the files are.
fn next_step(error: &LoggedError) -> Fix {
    if error.fault == Fault::OrphanedVersionNeed {
        // glibc names neither file, so only an audit finds them.
        let summary = "on the machine that failed, if FOLDER holds the program or package that was being loaded";
        return Fix::command(summary, vec!["dyldoc check FOLDER".into()]);
    }
    let Some(subject) = subject(error) else {
        let summary =
            "on the machine that failed, if FILE is the program or module that was being loaded";
        return Fix::command(summary, vec!["dyldoc why FILE".into()]);
    };
    let verb = if error.fault == Fault::HeaderFull {
        "show"
    } else {
        "why"
    };
    let arch = error
        .arch
        .filter(|_| verb == "why")
        .map(|arch| format!(" --arch {arch}"))
        .unwrap_or_default();
    let deep = if error.fault == Fault::Signature {
        " --deep"
    } else {
        ""
    };
    let file = match &**subject {
        // A program that was started by its bare name came from PATH.
        name if !name.contains(&b'/') && error.program.as_ref() == Some(subject) => {
            format!("\"$(command -v -- {})\"", subject.quoted())
        }
        _ => argument(subject),
    };
    let summary = match is_redacted(subject) {
        true => {
            "on the machine that failed, if you know the part of the path that the report hides"
        }
        false => "on the machine that failed, run this for the full diagnosis",
    };
    Fix::command(summary, vec![format!("dyldoc {verb}{arch}{deep} {file}")])
}

/// A path as one word of a command, which no program will take for an option.
fn argument(path: &Name) -> String {
    if path.starts_with(b"-") {
        Name::concat(&[b"./", path]).quoted()
    } else {
        path.quoted()
    }
}

/// Adds the likely causes and their cures.
fn explain(error: &LoggedError, finding: &mut Finding) {
    let image = error.image.as_ref().map_or_else(|| "FILE".into(), argument);
    match error.fault {
        Fault::Library | Fault::Inserted | Fault::InsertionIgnored | Fault::Searched => {
            refusal::explain(error, finding);
            if finding.causes.is_empty() {
                absence::explain(error, finding);
            }
        }
        Fault::Malformed => refusal::explain(error, finding),
        Fault::Symbol => explain_symbol(error, finding),
        Fault::Version => {
            let is_glibc = error
                .symbol
                .as_ref()
                .is_some_and(|version| version.starts_with(b"GLIBC_"));
            let message = format!(
                "{} was built against a newer {} than the one that was loaded.",
                asker(error),
                library(error)
            );
            finding.causes.push(Cause::new(Code::VersionSkew, message));
            finding.fixes.push(match is_glibc {
                true => Fix::source("build on a system whose glibc is no newer than the oldest one that must run it"),
                false => Fix::advice(format!(
                    "install a newer {}, or make sure that no older one is found first",
                    library(error)
                )),
            });
        }
        Fault::Signature | Fault::Killed => {
            let message = "Most likely the program or one of its libraries was changed after it was signed, as \
                           install_name_tool, strip and copying over a file in place all do.";
            finding
                .causes
                .push(Cause::new(Code::InvalidSignature, message));
            finding.fixes.push(sign_again(&image));
        }
        Fault::SecondRuntime | Fault::SecondClass => {
            let message =
                "Two parts of the program each bring their own copy, and both are loaded.";
            finding
                .causes
                .push(Cause::new(Code::DuplicateLibrary, message));
            finding.fixes.push(Fix::advice(
                "install those parts from one package manager, so that they share one copy",
            ));
        }
        Fault::HeaderFull => {
            let message = "The new name or rpath is longer than the room that the linker left after the load commands.";
            finding.causes.push(Cause::new(Code::HeaderFull, message));
            finding.fixes.push(Fix::advice(
                "use a shorter path, or delete an rpath that is not needed",
            ));
            finding
                .fixes
                .push(Fix::source("link with -Wl,-headerpad_max_install_names"));
        }
        Fault::OrphanedVersionNeed => {
            let message = "A file needs symbol versions from a library that it no longer lists, as after \
                           `patchelf --remove-needed`, and nothing else had loaded that library.";
            finding
                .causes
                .push(Cause::new(Code::OrphanedVersionNeed, message));
        }
        Fault::MisalignedSegment => {
            let message = "A segment's address and file offset disagree with its alignment, most likely after patchelf \
                           0.18.0 or strip rewrote the file. glibc up to 2.34 refuses files that later ones load.";
            finding
                .causes
                .push(Cause::new(Code::MisalignedSegment, message));
            let file = subject(error).map_or(image, argument);
            finding.fixes.push(Fix::command(
                "realign the segment",
                vec![format!("dyldoc fix {file}")],
            ));
        }
    }
}

fn explain_symbol(error: &LoggedError, finding: &mut Finding) {
    let (asker, library) = (asker(error), library(error));
    let is_system = error
        .dependency
        .as_ref()
        .is_some_and(|path| path.is_under("/usr/lib") || path.is_under("/System"));
    let (code, message, fix) = if let Some(version) = error.built_for {
        let message = format!(
            "{asker} was built for macOS {version}, which is newer than the one that ran it."
        );
        (
            Code::MinOsTooNew,
            message,
            Fix::source(
                "build with MACOSX_DEPLOYMENT_TARGET set to the oldest macOS that must run it",
            ),
        )
    } else if is_system && error.format == Format::MachO {
        let message = format!(
            "The system's {library} lacks it. Most likely {asker} was built for a newer macOS, or against another {library}."
        );
        (
            Code::VersionSkew,
            message,
            Fix::source("rebuild it for that macOS, against the libraries that it will load"),
        )
    } else if error.dependency.is_some() {
        let message = format!(
            "The {library} that was loaded is not the version that {asker} was built against."
        );
        (
            Code::VersionSkew,
            message,
            Fix::advice(format!(
                "install the matching {library}, or rebuild against this one"
            )),
        )
    } else if error
        .reason
        .as_ref()
        .is_some_and(|place| *place == "unknown")
    {
        let message =
            "The symbol is expected in a weak library that was not found, but is not itself a weak import.".into();
        (
            Code::WeakLibraryMissing,
            message,
            Fix::source("mark the import weak, or ship the library"),
        )
    } else {
        let message = format!(
            "No loaded image has it. Most likely {asker} was built against another version of a library or of its host, or was linked without the library that has it."
        );
        let fix = match error.format {
            Format::MachO => {
                "link against the library that has it; -undefined dynamic_lookup hides the fault until run time"
            }
            Format::Elf => {
                "link against the library that has it; -Wl,--no-undefined shows the fault at link time"
            }
        };
        (Code::VersionSkew, message, Fix::source(fix))
    };
    finding.causes.push(Cause::new(code, message));
    finding.fixes.push(fix);
}

fn sign_again(file: &str) -> Fix {
    Fix::command(
        "sign it again, if you trust it as it is",
        vec![super::signing_command(file)],
    )
}

fn add_doubts(error: &LoggedError, notes: &mut Vec<String>) {
    let is_program_only =
        error.format == Format::Elf && error.fault == Fault::Library && error.image.is_some();
    let doubts = [
        (error.cut_off, "the message is cut off"),
        (
            error.paired_by_order,
            "its lines are mixed with another process's, and were matched by their order",
        ),
        (
            is_program_only,
            "glibc names only the program; one of its libraries may be the file that asks",
        ),
        (
            error.fault == Fault::Searched,
            "the log shows only the search, which does no harm if the library is optional",
        ),
        (
            error.fault == Fault::Killed,
            "a kill has other causes too, such as a lack of memory; the crash report tells which",
        ),
    ];
    notes.extend(
        doubts
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, doubt)| doubt.to_owned()),
    );
}

/// The file that asks, for use in a sentence.
fn asker(error: &LoggedError) -> String {
    let opener = error
        .opened
        .as_ref()
        .filter(|_| error.opened != error.dependency);
    error
        .image
        .as_ref()
        .or(opener)
        .map_or_else(|| "the program".into(), |image| image.leaf().to_string())
}

/// The library asked for, for use in a sentence.
fn library(error: &LoggedError) -> String {
    error
        .dependency
        .as_ref()
        .map_or_else(|| "the library".into(), |name| name.leaf().to_string())
}
