//! Findings from the text of an error alone, for when the files are on a machine out of reach.
//!
//! The causes are those that files get too. Here they follow from the form of a name, or from what the loader states.

mod absence;
mod installed;
mod other_errors;
mod refusal;
mod symbols;
#[cfg(test)]
mod tests;

use bstr::ByteSlice;
pub use installed::add_installed_library;

use super::checks::other_libc;
use crate::loader;
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::python;
use crate::vfs::Target;

/// One finding for each image and dependency, with the first error that tells of it. `target` is the machine that the
/// log is from, if that is known.
pub fn findings<'a>(
    errors: &'a [LoggedError],
    target: Option<&Target>,
) -> Vec<(Finding, &'a LoggedError)> {
    let mut findings: Vec<(Finding, &LoggedError)> = Vec::new();
    for error in errors {
        let finding = finding(error, target);
        match findings
            .iter_mut()
            .find(|(old, first)| first.kind == error.kind && old.key() == finding.key())
        {
            Some((old, _)) => join(old, finding),
            None => findings.push((finding, error)),
        }
    }
    if findings
        .iter()
        .any(|(finding, error)| finding.is_error() && !is_hint(error))
    {
        let hints = findings.iter_mut().filter(|(_, error)| is_hint(error));
        hints.for_each(|(finding, _)| finding.is_tolerated = true);
    }
    findings
}

/// A search may be for an optional library, and a kill may have any cause. Beside a sure error they are only hints.
fn is_hint(error: &LoggedError) -> bool {
    matches!(error.kind, LogKind::Searched | LogKind::Killed)
}

fn join(kept: &mut Finding, other: Finding) {
    add_new(&mut kept.symbols, other.symbols);
    add_new(&mut kept.tried, other.tried);
    add_new(&mut kept.causes, other.causes);
    add_new(&mut kept.advice, other.advice);
}

fn add_new<T: PartialEq>(kept: &mut Vec<T>, other: Vec<T>) {
    // Each list is compared with a handful of entries at most, however long it is.
    let known = kept.len().min(32);
    let new: Vec<T> = other
        .into_iter()
        .filter(|entry| !kept[..known].contains(entry))
        .collect();
    kept.extend(new);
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
        .chain(
            error
                .image
                .iter()
                .filter(|path| path.contains(&b'/') || !is_about_found_file(error)),
        )
        .filter(|_| error.kind != LogKind::SecondRuntime)
}

/// glibc names such a library as it was asked for, which may be no path.
fn is_about_found_file(error: &LoggedError) -> bool {
    matches!(
        error.kind,
        LogKind::ExecutableStack | LogKind::StaticTls | LogKind::Unmappable
    )
}

fn subject(error: &LoggedError) -> Option<&Name> {
    subjects(error).next()
}

fn remote_subject(error: &LoggedError) -> Option<RemoteFile> {
    subject(error).map(|name| RemoteFile {
        name: name.clone(),
        is_from_path: !name.contains(&b'/') && error.program.as_ref() == Some(name),
        is_redacted: name.contains_str("/*/")
            || name.is_under("/Users/USER")
            || name.is_under("/Volumes/VOLUME"),
    })
}

/// Whether a finding from a simulated load is the fault that a log told of.
///
/// Only file names are compared: a message gives a path as it was searched for, and a finding as the file records it.
pub fn is_same_fault(logged: &Finding, found: &Finding) -> bool {
    let is_about_symbols = matches!(found.code(), Code::SymbolNotFound | Code::VersionNotFound);
    let about = leaf(&found.dependency).or(leaf(&found.image));
    found.severity() != Severity::Note
        && match logged.code() {
            Code::LibraryNotLoaded if logged.dependency.is_none() => {
                matches!(found.issue, Issue::InterpreterMissing { .. })
            }
            Code::WrongSystem => {
                found.is_error() && found.image == logged.image || found.code() == Code::WrongSystem
            }
            Code::LibraryNotLoaded if found.code() == Code::LibraryNotLoaded => {
                about == leaf(&logged.dependency)
            }
            Code::LibraryNotLoaded => {
                found.is_error() && !is_about_symbols && about == leaf(&logged.dependency)
            }
            Code::MalformedImage => {
                found.is_error() && !is_about_symbols && about == leaf(&logged.image)
            }
            code if code != found.code() => false,
            Code::SymbolNotFound => logged
                .symbols
                .first()
                .is_none_or(|symbol| found.symbols.contains(symbol)),
            Code::VersionNotFound => about == leaf(&logged.dependency),
            Code::MisalignedSegment => leaf(&found.image) == leaf(&logged.image),
            _ => true,
        }
}

fn leaf(name: &Option<Name>) -> Option<Name> {
    name.as_ref().map(Name::leaf)
}

fn finding(error: &LoggedError, target: Option<&Target>) -> Finding {
    let is_survived = matches!(error.kind, LogKind::InsertionIgnored | LogKind::SecondClass);
    let mut finding = Finding {
        image: error.image.clone().or_else(|| error.opened.clone()),
        dependency: error.dependency.clone(),
        symbols: Vec::from_iter(
            error
                .symbol
                .clone()
                .filter(|_| matches!(error.kind, LogKind::Symbol | LogKind::Version)),
        ),
        tried: error.tried.iter().cloned().map(Tried::Logged).collect(),
        loader_message: loader::for_runtime(error.runtime)
            .logged_message(error)
            .map(Into::into),
        advice: vec![Advice::There(next_step(error))],
        is_tolerated: is_survived,
        ..Finding::without_file(Question::Loads, Issue::Logged(Box::new(error.clone())))
    };
    let site = error
        .import
        .as_ref()
        .and_then(|import| import.site_packages.as_ref());
    let client = subject(error).or(site);
    let installers = match target {
        Some(target) => Installers::of(target, error.runtime, client),
        None => Installers::unknown(error.runtime, client),
    };
    let loader = loader::for_runtime(error.runtime);
    let asked_for = error.symbol.as_ref().or(error.dependency.as_ref());
    match error.kind {
        LogKind::Library | LogKind::Symbol
            if let Some(built_for) = asked_for.and_then(|name| loader.other_runtime_of(name)) =>
        {
            other_libc::blame(&mut finding, built_for, error.runtime);
        }
        LogKind::Library | LogKind::Inserted | LogKind::InsertionIgnored | LogKind::Searched => {
            refusal::explain(error, &mut finding);
            if finding.causes.is_empty() {
                absence::explain(error, &installers, &mut finding);
            }
        }
        LogKind::Malformed => refusal::explain(error, &mut finding),
        _ => other_errors::explain(error, &installers, &mut finding),
    }
    finding.notes.extend(doubts(error));
    finding
}

/// The command that finishes the diagnosis where the files are.
fn next_step(error: &LoggedError) -> RemoteStep {
    // One of Apple's libraries fails only in the company of the program that loaded it.
    let is_apples = |name: &Name| {
        error.kind == LogKind::Symbol
            && error.format() == Format::MachO
            && error.program.as_ref() != Some(name)
            && loader::for_runtime(error.runtime).is_system(name)
    };
    let file = remote_subject(error).filter(|file| !is_apples(&file.name));
    match (error.kind, file) {
        // The message names neither file, so only an audit finds them.
        (LogKind::OrphanedVersionNeed, _) => RemoteStep::CheckDir,
        (_, None) if let Some(import) = &error.import => RemoteStep::DiagnoseImport {
            module: import.module.clone(),
            python: import.site_packages.as_ref().map(python::interpreter_for),
        },
        (_, None) if let Some(name) = &error.opened => RemoteStep::DiagnoseDlopen(name.clone()),
        (_, None) => RemoteStep::DiagnoseUnknownFile,
        (LogKind::HeaderFull, Some(file)) => RemoteStep::ShowHeader(file),
        (kind, Some(file)) => RemoteStep::Diagnose {
            file,
            arch: error.arch,
            deep: kind == LogKind::Signature,
        },
    }
}

fn doubts(error: &LoggedError) -> impl Iterator<Item = Note> {
    let names_only_program =
        error.format() == Format::Elf && error.kind == LogKind::Library && error.program.is_some();
    let doubts = [
        (error.cut_off, Note::MessageCutOff),
        (error.paired_by_order, Note::PairedByOrder),
        (names_only_program, Note::OnlyProgramNamed),
        (error.kind == LogKind::Searched, Note::OnlySearchShown),
        (error.kind == LogKind::Killed, Note::KillHasOtherCauses),
    ];
    doubts
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, doubt)| doubt)
}
