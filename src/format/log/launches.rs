//! Parses what shells, container runtimes and emulators print when the kernel cannot start a
//! program: its ELF interpreter is missing, or its format or architecture is wrong.

use regex::bytes::Captures;

use super::{Located, LogKind, LoggedError, LoggedReason, names};
use crate::model::{Name, Runtime};

phrases! {
    NIXOS_STUB = opening("{Could not start dyn}amically {linked executable:} ");
    REQUIRED_FILE = opening("{: cannot execute}: {required file not} found");
    NO_INTERPRETER = opening("{interpreter: No such} file").scan_only();
    ROSETTA = opening("{rosetta error}: failed to open elf at ").scan_only();
    BAD_CPU_TYPE = opening(": B{ad CPU type} in executable");
    [
        opening(": cannot execute binary file: E{xec format error}"),
        opening("{: Could not open '/lib}").scan_only(),
        opening("{exec /}").scan_only(), opening("{exec ./}").scan_only(),
        opening("{exec user process}").scan_only(),
    ]
}

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    for found in pattern!(NIXOS_STUB).find_iter(text) {
        let mut error = no_interpreter(names::path_at(&text[found.end()..]), None);
        error.meaning = LoggedReason::StubLoader;
        errors.push((found.start(), error));
    }
    let shells = pattern!(REQUIRED_FILE, r"|: (/\S+): bad (?:ELF )?", NO_INTERPRETER);
    for found in shells.captures_iter(text) {
        let at = found.get_match().start();
        let program = names::non_empty(names::path_before(&text[..at]));
        errors.push((at, no_interpreter(program, names::group(&found, 1))));
    }
    let emulators = pattern! {
        r"(?:qemu-\w+: Could not open '|", ROSETTA, r")(/lib\w*/ld[\w.-]+)"
    };
    for found in emulators.captures_iter(text) {
        let error = no_interpreter(None, Some(Name::new(&found[1])));
        errors.push((found.get_match().start(), error));
    }
    let containers = pattern!(
        r#"\bexec (?:user process caused:? \\?"?|(\.?/[^\n:"]+): )"#,
        "(no such file or directory|exec format error)",
    );
    for found in containers.captures_iter(text) {
        let program = names::group(&found, 1);
        let error = if found[2].starts_with(b"no") {
            no_interpreter(program, None)
        } else {
            wrong_format(program, Runtime::Glibc)
        };
        errors.push((found.get_match().start(), error));
    }
    let program_first = pattern! {
        ": (?:cannot execute binary file|Exec format error|(", BAD_CPU_TYPE.bare(), "))",
        "(?:: Exec format error)?",
    };
    for found in program_first.captures_iter(text) {
        let at = found.get_match().start();
        if let Some(program) = names::non_empty(names::path_before(&text[..at]))
            && names::is_file(&program)
            && !names::is_library(&program)
        {
            errors.push((at, wrong_format(Some(program), runtime_of(&found))));
        }
    }
    // zsh and Python name the program last.
    let program_last = pattern! {
        r"(?:zsh: |\[Errno 86?\] )(?i:exec format error|(", BAD_CPU_TYPE.bare(), ")): "
    };
    for found in program_last.captures_iter(text) {
        let whole = found.get_match();
        let program = names::path_at(&text[whole.end()..]);
        errors.push((whole.start(), wrong_format(program, runtime_of(&found))));
    }
    errors
}

fn no_interpreter(program: Option<Name>, interpreter: Option<Name>) -> LoggedError {
    LoggedError {
        image: program.clone(),
        program,
        dependency: interpreter,
        ..LoggedError::glibc(LogKind::Interpreter)
    }
}

/// The runtime that a match implies. Its group 1 is "Bad CPU type", which only macOS prints.
fn runtime_of(found: &Captures) -> Runtime {
    match found.get(1) {
        Some(_) => Runtime::MacOs,
        None => Runtime::Glibc,
    }
}

fn wrong_format(program: Option<Name>, runtime: Runtime) -> LoggedError {
    LoggedError {
        image: program.clone(),
        program,
        ..LoggedError::new(runtime, LogKind::Unexecutable)
    }
}
