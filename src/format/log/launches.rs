//! Parses what shells, container runtimes and emulators print when the kernel cannot start a
//! program: its ELF interpreter is missing, or its format or architecture is wrong.
//!
//! The messages do not identify a C library, so `Runtime::Glibc` stands for any Linux here.

use super::matches::RegexMatch;
use super::{Located, LogKind, LoggedError, LoggedReason, names, parse_matches};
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

pub fn errors(text: &[u8]) -> Vec<Located> {
    let parsers = [nixos, shells, emulators, containers, bash, zsh_and_python];
    parsers.iter().flat_map(|parse| parse(text)).collect()
}

/// `Could not start dynamically linked executable: ./tool`
fn nixos(text: &[u8]) -> Vec<Located> {
    parse_matches(pattern!(NIXOS_STUB), text, |found| {
        let mut error = no_interpreter(names::path_at(found.after), None);
        error.meaning = LoggedReason::StubLoader;
        Some(error)
    })
}

/// `bash: ./tool: cannot execute: required file not found`, or
/// `bash: ./tool: /lib/ld-linux.so.2: bad ELF interpreter: No such file or directory`
fn shells(text: &[u8]) -> Vec<Located> {
    let regex = pattern! { REQUIRED_FILE, r"|: (?<loader>/\S+): bad (?:ELF )?", NO_INTERPRETER };
    parse_matches(regex, text, |found| {
        let program = names::non_empty(names::path_before(found.before));
        Some(no_interpreter(program, found.group("loader")))
    })
}

/// `qemu-x86_64: Could not open '/lib64/ld-linux-x86-64.so.2': No such file or directory`, or
/// `rosetta error: failed to open elf at /lib64/ld-linux-x86-64.so.2`
fn emulators(text: &[u8]) -> Vec<Located> {
    let regex = pattern! {
        r"(?:qemu-\w+: Could not open '|", ROSETTA, r")(?<loader>/lib\w*/ld[\w.-]+)"
    };
    parse_matches(regex, text, |found| {
        Some(no_interpreter(None, found.group("loader")))
    })
}

/// `exec /app/tool: no such file or directory`, or `exec user process caused: exec format error`
fn containers(text: &[u8]) -> Vec<Located> {
    let regex = pattern!(
        r#"\bexec (?:user process caused:? \\?"?|(?<program>\.?/[^\n:"]+): )"#,
        "(?:(?<missing>no such file or directory)|exec format error)",
    );
    parse_matches(regex, text, |found| {
        if found.has("missing") {
            return Some(no_interpreter(found.group("program"), None));
        }
        Some(wrong_format(found.group("program"), &found))
    })
}

/// `bash: ./tool: cannot execute binary file: Exec format error`, or on macOS
/// `bash: ./tool: Bad CPU type in executable`
fn bash(text: &[u8]) -> Vec<Located> {
    let regex = pattern! {
        ": (?:cannot execute binary file|Exec format error",
        "|(?<macos>", BAD_CPU_TYPE.words_only(), "))(?:: Exec format error)?",
    };
    parse_matches(regex, text, |found| {
        let program = names::non_empty(names::path_before(found.before))?;
        // musl's loader says "Exec format error" too, about a library.
        if !names::is_file(&program) || names::is_library(&program) {
            return None;
        }
        Some(wrong_format(Some(program), &found))
    })
}

/// `zsh: exec format error: ./tool`, or `[Errno 86] Bad CPU type in executable: './tool'`
fn zsh_and_python(text: &[u8]) -> Vec<Located> {
    // 8 is `ENOEXEC`, and 86 is macOS's `EBADARCH`.
    let regex = pattern! {
        r"(?:zsh: |\[Errno (?:8|86)\] )",
        "(?i:exec format error|(?<macos>", BAD_CPU_TYPE.words_only(), ")): ",
    };
    parse_matches(regex, text, |found| {
        Some(wrong_format(names::path_at(found.after), &found))
    })
}

fn no_interpreter(program: Option<Name>, interpreter: Option<Name>) -> LoggedError {
    let mut error = LoggedError::glibc(LogKind::Interpreter).about_program(program);
    error.dependency = interpreter;
    error
}

fn wrong_format(program: Option<Name>, found: &RegexMatch) -> LoggedError {
    let mut error = LoggedError::glibc(LogKind::Unexecutable).about_program(program);
    if found.has("macos") {
        error.runtime = Runtime::MacOs;
    }
    error
}
