//! Parses what shells, container runtimes and emulators print when the kernel cannot start a
//! program: its ELF interpreter is missing, or its format or architecture is wrong.

use regex::bytes::Captures;

use super::{Located, LogKind, LoggedError, LoggedReason, names};
use crate::model::{Name, Runtime};

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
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

/// Returns each failure to start a program that `text` reports.
pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    // `Could not start dynamically linked executable: ./tool`
    for found in pattern!(NIXOS_STUB).find_iter(text) {
        let mut error = no_interpreter(names::path_at(&text[found.end()..]), None);
        error.meaning = LoggedReason::StubLoader;
        errors.push((found.start(), error));
    }
    // Either `bash: ./tool: cannot execute: required file not found`,
    // or `bash: ./tool: /lib/ld-linux.so.2: bad ELF interpreter: No such file or directory`.
    let shells = pattern!(REQUIRED_FILE, r"|: (/\S+): bad (?:ELF )?", NO_INTERPRETER);
    for found in shells.captures_iter(text) {
        let at = found.get_match().start();
        let program = names::non_empty(names::path_before(&text[..at]));
        errors.push((at, no_interpreter(program, names::group(&found, 1))));
    }
    // `qemu-x86_64: Could not open '/lib64/ld-linux-x86-64.so.2': No such file or directory`
    // `rosetta error: failed to open elf at /lib64/ld-linux-x86-64.so.2`
    let emulators = pattern! {
        r"(?:qemu-\w+: Could not open '|", ROSETTA, r")(/lib\w*/ld[\w.-]+)"
    };
    for found in emulators.captures_iter(text) {
        let error = no_interpreter(None, Some(Name::new(&found[1])));
        errors.push((found.get_match().start(), error));
    }
    // `exec /app/tool: no such file or directory`
    // `exec user process caused: exec format error`
    let containers = pattern!(
        r#"\bexec (?:user process caused:? \\?"?|(\.?/[^\n:"]+): )"#,
        "(no such file or directory|exec format error)",
    );
    for found in containers.captures_iter(text) {
        let program = names::group(&found, 1);
        // Group 2 is "no such file or directory" or "exec format error".
        let error = if found[2].starts_with(b"no") {
            no_interpreter(program, None)
        } else {
            wrong_format(program, Runtime::Glibc)
        };
        errors.push((found.get_match().start(), error));
    }
    // `bash: ./tool: cannot execute binary file: Exec format error`
    // `bash: ./tool: Bad CPU type in executable`
    let program_first = pattern! {
        ": (?:cannot execute binary file|Exec format error|(", BAD_CPU_TYPE.words_only(), "))",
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
    // zsh and Python name the program last: `zsh: exec format error: ./tool`, or
    // `[Errno 86] Bad CPU type in executable: './tool'`. `86?` matches 8, which is `ENOEXEC`, and
    // 86, which is macOS's `EBADARCH`.
    let program_last = pattern! {
        r"(?:zsh: |\[Errno 86?\] )(?i:exec format error|(", BAD_CPU_TYPE.words_only(), ")): "
    };
    for found in program_last.captures_iter(text) {
        let whole = found.get_match();
        let program = names::path_at(&text[whole.end()..]);
        errors.push((whole.start(), wrong_format(program, runtime_of(&found))));
    }
    errors
}

/// The error for a missing ELF interpreter. `Glibc` is only a default, whatever the C library.
fn no_interpreter(program: Option<Name>, interpreter: Option<Name>) -> LoggedError {
    LoggedError {
        image: program.clone(),
        program,
        dependency: interpreter,
        ..LoggedError::glibc(LogKind::Interpreter)
    }
}

/// The runtime that a match implies. Its group 1 is "Bad CPU type", which only macOS prints. The
/// other messages do not identify a C library, so `Glibc` serves as the default.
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
