//! What shells, container runtimes and emulators say when the kernel cannot start a program.

use super::{Located, LogKind, LoggedError, names};
use crate::model::Name;

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    let mut add = |offset, program: Option<Name>, error| {
        errors.push((
            offset,
            LoggedError {
                image: program.clone(),
                program,
                ..error
            },
        ));
    };
    let lacking = |interpreter: Option<Name>| LoggedError {
        dependency: interpreter,
        ..LoggedError::glibc(LogKind::Interpreter)
    };
    let before = |at: usize| names::non_empty(names::path_before(&text[..at]));

    for found in pattern!("Could not start dynamically linked executable: ").find_iter(text) {
        let error = LoggedError {
            meaning: super::Meaning::StubLoader,
            ..lacking(None)
        };
        add(found.start(), names::path_at(&text[found.end()..]), error);
    }
    let shells = pattern!(
        r": cannot execute: required file not found|: (/\S+): bad (?:ELF )?interpreter: No such file"
    );
    for found in shells.captures_iter(text) {
        let at = found.get_match().start();
        add(
            at,
            before(at),
            lacking(found.get(1).map(|path| Name::new(path.as_bytes()))),
        );
    }
    let emulators = pattern!(
        r"(?:qemu-\w+: Could not open '|rosetta error: failed to open elf at )(/lib\w*/ld[\w.-]+)"
    );
    for found in emulators.captures_iter(text) {
        add(
            found.get_match().start(),
            None,
            lacking(Some(Name::new(&found[1]))),
        );
    }
    let containers = pattern!(
        r#"\bexec (?:user process caused:? \\?"?|(\.?/[^\n:"]+): )(no such file or directory|exec format error)"#
    );
    for found in containers.captures_iter(text) {
        let error = if found[2].starts_with(b"no") {
            lacking(None)
        } else {
            LoggedError::glibc(LogKind::Unexecutable)
        };
        add(
            found.get_match().start(),
            found.get(1).map(|path| Name::new(path.as_bytes())),
            error,
        );
    }
    let formats = pattern!(
        r": (?:cannot execute binary file|Exec format error|(Bad CPU type in executable))(?:: Exec format error)?"
    );
    for found in formats.captures_iter(text) {
        let at = found.get_match().start();
        let error = if found.get(1).is_some() {
            LoggedError::dyld
        } else {
            LoggedError::glibc
        }(LogKind::Unexecutable);
        if let Some(program) =
            before(at).filter(|name| names::is_file(name) && !names::is_library(name))
        {
            add(at, Some(program), error);
        }
    }
    // zsh and Python name the file last.
    for found in
        pattern!(r"(?:zsh: |\[Errno 86?\] )(?i:exec format error|(bad CPU type in executable)): ")
            .captures_iter(text)
    {
        let error = if found.get(1).is_some() {
            LoggedError::dyld
        } else {
            LoggedError::glibc
        }(LogKind::Unexecutable);
        add(
            found.get_match().start(),
            names::path_at(&text[found.get_match().end()..]),
            error,
        );
    }
    errors
}
