//! The command that does what was meant, when `why` is given something that is no binary.

use std::path::Path;

use bstr::ByteSlice;

use super::session::Session;
use super::{Error, Problem};
use crate::format::python_source;
use crate::model::{FileType, Name, Unreadable};
use crate::package::python::{self, Environment, Module};
use crate::vfs::{Case, can_be_opened, identify_archive};

const MAX_SCRIPT_SIZE: u64 = 4 << 20;
const MAX_MODULES: usize = 4;

/// Paths are those of this machine.
#[derive(Debug)]
pub enum Instead {
    Check(Name),
    Log(Name),
    Program(Name),
    Import {
        modules: Vec<String>,
        python: Option<Name>,
    },
    Dlopen(Name),
    /// A script's first line names a program that is not there.
    InterpreterAbsent(Name),
}

pub(super) fn with_suggestion(session: &mut Session, given: &Path, error: Error) -> Error {
    let name = Name::from_os(given);
    let start = session.admit(given).ok().and_then(|path| {
        let target = &session.machine.target;
        target.peek(&target.file(&path, Case::Exact)?.path).ok()
    });
    let instead = match error.problem() {
        Problem::Unread(..)
            if let Some(kind) = start.and_then(|start| identify_archive(&name.leaf(), &start)) =>
        {
            let error = Error::new(Problem::Unread(name.clone(), Unreadable::Archive(kind)));
            return if can_be_opened(kind) {
                Error::new(Problem::OtherCommand(
                    Error::new(Problem::IsArchive(name.clone(), kind)),
                    Instead::Check(name),
                ))
            } else {
                error
            };
        }
        Problem::Unread(_, Unreadable::Other(FileType::Script)) => of_script(session, given),
        Problem::Unread(_, Unreadable::Other(FileType::Text)) if name.ends_with(b".py") => {
            of_script(session, given)
        }
        Problem::Unread(_, Unreadable::Other(FileType::Text)) => Some(Instead::Log(name)),
        Problem::Unread(_, Unreadable::Io(_))
            if !name.contains(&b'/') && given.symlink_metadata().is_err() =>
        {
            of_word(session, name)
        }
        _ => None,
    };
    match instead {
        Some(instead) => Error::new(Problem::OtherCommand(error, instead)),
        None => error,
    }
}

fn on_path(session: &Session, name: &Name) -> Option<Name> {
    python::find_interpreter(&session.machine.target, &session.process, Some(name))
}

fn local(session: &Session, path: &Name) -> Option<Name> {
    session.machine.target.local_path(path).map(Name::from_os)
}

fn of_word(session: &Session, word: Name) -> Option<Instead> {
    let is_identifier = |part: &[u8]| {
        !part.is_empty()
            && part
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
    };
    if let Some(program) = on_path(session, &word) {
        local(session, &program).map(Instead::Program)
    } else if word.contains_str(".so") || word.ends_with(b".dylib") {
        Some(Instead::Dlopen(word))
    } else {
        let is_module = word.split_str(".").all(is_identifier);
        is_module.then(|| Instead::Import {
            modules: vec![word.to_text()],
            python: None,
        })
    }
}

fn of_script(session: &mut Session, given: &Path) -> Option<Instead> {
    let path = session.admit(given).ok()?;
    let (target, process) = (&session.machine.target, &session.process);
    let source = target.read_if_small(&path, MAX_SCRIPT_SIZE)?;
    // The kernel ends the line only at a line feed, so a carriage return is part of the name.
    let first_line = source
        .split_str("\n")
        .next()?
        .strip_prefix(b"#!")
        .unwrap_or(b"/usr/bin/env python3");
    let mut words = first_line
        .split_str(" ")
        .filter(|word| !word.is_empty() && !word.starts_with(b"-"))
        .map(Name::new);
    let program = words.next()?;
    let (named, found) = match program.leaf() == "env" {
        true => words
            .next()
            .map(|name| (name.clone(), on_path(session, &name)))?,
        false => (
            program.clone(),
            target.file(&program, Case::Exact).map(|_| program),
        ),
    };
    let Some(interpreter) = found else {
        return Some(Instead::InterpreterAbsent(named));
    };
    let real = python::behind_shim(target, process, &interpreter).unwrap_or(interpreter.clone());
    let environment =
        Environment::of(target, process, &real).filter(|_| named.leaf().starts_with(b"python"));
    let is_installed = |module: &String| match environment
        .as_ref()
        .and_then(|own| own.top_level(target, module))
    {
        Some(
            Module::Package(path)
            | Module::Source(path)
            | Module::Extension(path)
            | Module::ForOtherPython(path, _),
        ) => python::site_packages(&path).is_some(),
        None => false,
    };
    let tops = python_source::imports(&source)
        .into_iter()
        .filter_map(|import| import.module.split('.').next().map(String::from));
    let mut modules: Vec<String> = tops
        .filter(|top| !top.is_empty() && is_installed(top))
        .collect();
    modules.sort();
    modules.dedup();
    modules.truncate(MAX_MODULES);
    let interpreter = local(session, &real)?;
    Some(match modules.is_empty() {
        true => Instead::Program(interpreter),
        false => Instead::Import {
            modules,
            python: Some(interpreter),
        },
    })
}
