//! Suggests the command that the user probably meant, when the argument of `why` is not a binary.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;

use super::session::Session;
use super::{Error, Problem};
use crate::format::python_source;
use crate::model::{ArchiveKind, FileType, Name, Unreadable};
use crate::package::python::{self, Environment, Module};
use crate::vfs::{Case, Target, can_be_opened, identify_archive};

const MAX_SCRIPT_SIZE: u64 = 4 << 20;
/// The limit on modules to suggest for one script.
const MAX_MODULES: usize = 4;

/// A suggestion to append to the error. Paths are on this machine, not on the target.
#[derive(Debug)]
pub enum CommandSuggestion {
    /// `dyldoc check PATH`, for an archive.
    Check(Name),
    /// `dyldoc why --log PATH`, for a text file.
    Log(Name),
    /// `dyldoc why PATH`, for a script's interpreter or a command in `PATH`.
    Program(Name),
    /// `dyldoc why --import MODULE`, for each module.
    Import {
        modules: Vec<String>,
        python: Option<Name>,
    },
    /// `dyldoc why --dlopen NAME`, for a bare library name.
    Dlopen(Name),
    /// No command helps: the script's `#!` line names this interpreter, which does not exist.
    InterpreterAbsent(Name),
}

/// Adds a suggestion, if there is one, to the `error` from reading the argument `given`.
pub(super) fn with_suggestion(session: &mut Session, given: &Path, error: Error) -> Error {
    let name = Name::from_os(given);
    let Problem::CannotRead(_, why) = error.problem() else {
        return error;
    };
    if let Some(kind) = archive_kind(session, given) {
        if !can_be_opened(kind) {
            return Problem::CannotRead(name, Unreadable::Archive(kind)).into();
        }
        let error = Error::from(Problem::IsArchive(name.clone(), kind));
        return error.suggesting(CommandSuggestion::Check(name));
    }
    let suggestion = match why {
        Unreadable::Other(FileType::Script) => suggest_for_script(session, given),
        Unreadable::Other(FileType::Text) if name.ends_with(b".py") => {
            suggest_for_script(session, given)
        }
        Unreadable::Other(FileType::Text) => Some(CommandSuggestion::Log(name)),
        Unreadable::Io(_) if !name.contains(&b'/') && given.symlink_metadata().is_err() => {
            suggest_for_bare_name(session, name)
        }
        _ => None,
    };
    match suggestion {
        Some(suggestion) => error.suggesting(suggestion),
        None => error,
    }
}

fn archive_kind(session: &mut Session, given: &Path) -> Option<ArchiveKind> {
    let path = session.target_path(given).ok()?;
    let target = &session.machine.target;
    let start = target.peek(&target.file(&path, Case::Exact)?.path).ok()?;
    identify_archive(&Name::from_os(given).leaf(), &start)
}

/// Finds any command, not only Python, in the active venv or conda environment or in `PATH`.
fn find_in_path(session: &Session, name: &Name) -> Option<Name> {
    python::find_interpreter(&session.machine.target, &session.process, Some(name))
}

fn local_path(session: &Session, path: &Name) -> Option<Name> {
    session.machine.target.local_path(path).map(Name::from_os)
}

/// A name that is not a file may be a command, a library or a Python module.
fn suggest_for_bare_name(session: &Session, name: Name) -> Option<CommandSuggestion> {
    if let Some(program) = find_in_path(session, &name) {
        local_path(session, &program).map(CommandSuggestion::Program)
    } else if name.contains_str(".so") || name.ends_with(b".dylib") {
        Some(CommandSuggestion::Dlopen(name))
    } else if name.split_str(".").all(is_module_name) {
        let (modules, python) = (vec![name.to_text()], None);
        Some(CommandSuggestion::Import { modules, python })
    } else {
        None
    }
}

fn is_module_name(name: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    !name.is_empty() && name.iter().all(is_allowed)
}

/// Suggests checking the installed packages that a Python script imports, or else the script's
/// interpreter.
fn suggest_for_script(session: &mut Session, given: &Path) -> Option<CommandSuggestion> {
    let path = session.target_path(given).ok()?;
    let (target, process) = (&session.machine.target, &session.process);
    let source = target.read_if_small(&path, MAX_SCRIPT_SIZE)?;
    // The kernel ends the `#!` line only at a line feed, so a carriage return is part of the name.
    let first_line = source.split_str("\n").next()?.strip_prefix(b"#!");
    // Text without `#!` gets here only if it is a `.py` file.
    let first_line = first_line.unwrap_or(b"/usr/bin/env python3");
    let mut words = first_line
        .split_str(" ")
        .filter(|word| !word.is_empty() && !word.starts_with(b"-"))
        .map(Name::new);
    let mut command = words.next()?;
    let found = if command.leaf() == "env" {
        command = words.next()?;
        find_in_path(session, &command)
    } else {
        target.file(&command, Case::Exact).map(|_| command.clone())
    };
    let Some(interpreter) = found else {
        return Some(CommandSuggestion::InterpreterAbsent(command));
    };
    let real = python::resolve_pyenv_shim(target, process, &interpreter).unwrap_or(interpreter);
    let interpreter = local_path(session, &real)?;
    if command.leaf().starts_with(b"python")
        && let Some(environment) = Environment::of(target, process, &real)
        && let modules = installed_imports(target, &environment, &source)
        && !modules.is_empty()
    {
        let python = Some(interpreter);
        return Some(CommandSuggestion::Import { modules, python });
    }
    Some(CommandSuggestion::Program(interpreter))
}

/// The first few top-level modules from `site-packages` that a Python source file imports.
fn installed_imports(target: &Target, environment: &Environment, source: &[u8]) -> Vec<String> {
    let mut modules = BTreeSet::new();
    for import in python_source::imports(source) {
        let package = import.module.split('.').next().unwrap_or_default();
        if !package.is_empty()
            && let Some(
                Module::Package(path)
                | Module::Source(path)
                | Module::Extension(path)
                | Module::ForOtherPython(path, _),
            ) = environment.top_level(target, package)
            && python::site_packages(&path).is_some()
        {
            modules.insert(package.to_owned());
        }
    }
    modules.into_iter().take(MAX_MODULES).collect()
}
