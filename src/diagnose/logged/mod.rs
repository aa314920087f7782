//! Findings from the text of an error alone, for when the files are on a machine out of reach.
//!
//! The causes are those that files get too. Here they follow from the form of a name, or from what the loader states.

mod absence;
mod other_errors;
mod refusal;
#[cfg(test)]
mod tests;

use bstr::ByteSlice;

use crate::loader;
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;

/// One finding for each image and dependency, with the first error that tells of it.
pub fn findings(errors: &[LoggedError]) -> Vec<(Finding, &LoggedError)> {
    let mut findings: Vec<(Finding, &LoggedError)> = Vec::new();
    for error in errors {
        let finding = finding(error);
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
        hints.for_each(|(finding, _)| finding.severity = Severity::Warning);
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
        .chain(&error.image)
        .filter(|_| error.kind != LogKind::SecondRuntime)
}

fn subject(error: &LoggedError) -> Option<&Name> {
    subjects(error).next()
}

/// Whether a finding from a simulated load is the fault that a log told of.
///
/// Only file names are compared: a message gives a path as it was searched for, and a finding as the file records it.
pub fn is_same_fault(logged: &Finding, found: &Finding) -> bool {
    let is_about_symbols = matches!(found.code(), Code::SymbolNotFound | Code::VersionNotFound);
    let about = leaf(&found.dependency).or(leaf(&found.image));
    found.severity != Severity::Note
        && match logged.code() {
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

fn finding(error: &LoggedError) -> Finding {
    let is_survived = matches!(error.kind, LogKind::InsertionIgnored | LogKind::SecondClass);
    let severity = if is_survived {
        Severity::Warning
    } else {
        Severity::Error
    };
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
        loader_message: loader::for_runtime(error.runtime).logged_message(error),
        advice: vec![Advice::There(next_step(error))],
        ..Finding::new(severity, Issue::Logged(Box::new(error.clone())))
    };
    match error.kind {
        LogKind::Library | LogKind::Inserted | LogKind::InsertionIgnored | LogKind::Searched => {
            refusal::explain(error, &mut finding);
            if finding.causes.is_empty() {
                absence::explain(error, &mut finding);
            }
        }
        LogKind::Malformed => refusal::explain(error, &mut finding),
        _ => other_errors::explain(error, &mut finding),
    }
    finding.notes.extend(doubts(error));
    finding
}

/// The command that finishes the diagnosis where the files are.
fn next_step(error: &LoggedError) -> RemoteStep {
    let file = subject(error).map(|name| RemoteFile {
        name: name.clone(),
        is_from_path: !name.contains(&b'/') && error.program.as_ref() == Some(name),
        is_redacted: name.contains_str("/*/")
            || name.is_under("/Users/USER")
            || name.is_under("/Volumes/VOLUME"),
    });
    match (error.kind, file) {
        // The message names neither file, so only an audit finds them.
        (LogKind::OrphanedVersionNeed, _) => RemoteStep::CheckFolder,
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
        error.format() == Format::Elf && error.kind == LogKind::Library && error.image.is_some();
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
