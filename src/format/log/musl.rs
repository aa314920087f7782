//! Parses the messages of musl's loader, which are the same at launch and from `dlerror`.

use super::{Located, LogKind, LoggedAttempt, LoggedError, LoggedReason, names};
use crate::model::{Name, Runtime};

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    LOAD_ERROR = opening("{Error loading sh}ared library ");
    RELOCATION_ERROR = opening("{Error relocating} ");
    SYMBOL_NOT_FOUND = opening("{: symbol not f}ound");
    UNSUPPORTED_RELOCATION = plain(": unsupported relocation type");
    [
        opening(": No such file or directory {(needed by }"),
        plain(": Exec format error (needed by "),
        plain(": initial-exec TLS resolves to"),
    ]
}

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    // `Error loading shared library libz.so.1: No such file or directory (needed by /app/tool)`
    // A name with `%` would be musl's own format string, quoted from its source.
    let libraries = pattern! {
        LOAD_ERROR, r"([^\n:%]+): (No such file or directory|Exec format error|Permission denied",
        "|Operation not permitted|Symbolic link loop|Is a directory|Not a directory",
        r"|No error information)( \(needed by )?",
    };
    for found in libraries.captures_iter(text) {
        let whole = found.get_match();
        let (name, reason) = (Name::new(&found[1]), Name::new(&found[2]));
        // "Operation not permitted" comes from `mmap`.
        let error = if reason.starts_with(b"Operation") {
            LoggedError {
                image: Some(name),
                ..musl(LogKind::Unmappable)
            }
        } else {
            let client = found
                .get(3)
                .and_then(|_| names::path_at(&text[whole.end()..]));
            load_error(name, reason, client)
        };
        errors.push((whole.start(), error));
    }
    // `Error relocating /app/tool: deflate: symbol not found`. The groups are the file, the symbol,
    // and "unsupported relocation type". The third form, about TLS, has only the first group.
    let relocations = pattern! {
        RELOCATION_ERROR, r"([^\n:%]+): (?:([\w$.@]+)", SYMBOL_NOT_FOUND,
        "|(", UNSUPPORTED_RELOCATION.words_only(), r")|\S*: initial-exec TLS resolves)",
    };
    // After a missing library, musl goes on to report each of that library's symbols. Skip those.
    let first_missing = errors.iter().find(|(_, error)| error.image.is_some());
    let first_missing = first_missing.map(|(at, _)| *at);
    for found in relocations.captures_iter(text) {
        if found.get(2).is_some() && first_missing.is_some_and(|at| at < found.get_match().start())
        {
            continue;
        }
        let file = Name::new(found[1].trim_ascii());
        let error = match (found.get(2), found.get(3)) {
            (Some(symbol), _) => LoggedError {
                image: Some(file),
                symbol: Some(Name::new(symbol.as_bytes())),
                ..musl(LogKind::Symbol)
            },
            (_, Some(reason)) => LoggedError {
                meaning: LoggedReason::OtherMachine,
                ..load_error(file, Name::new(reason.as_bytes()), None)
            },
            _ => LoggedError {
                image: Some(file),
                ..musl(LogKind::StaticTls)
            },
        };
        errors.push((found.get_match().start(), error));
    }
    errors
}

fn musl(kind: LogKind) -> LoggedError {
    LoggedError::new(Runtime::Musl, kind)
}

/// Builds the error for a library that failed to load. `client` is the file that needs it. Without
/// one, `name` is the argument of `dlopen`.
fn load_error(name: Name, reason: Name, client: Option<Name>) -> LoggedError {
    // "No such file or directory", "No error information" or "Not a directory".
    let is_absent = reason.starts_with_any(&["No ", "Not a"]);
    let mut tried = Vec::new();
    if !is_absent && name.contains(&b'/') {
        tried.push(LoggedAttempt::new(name.clone(), reason.clone()));
    }
    LoggedError {
        meaning: if is_absent {
            LoggedReason::NotFound
        } else {
            LoggedReason::Other
        },
        tried,
        opened: client.is_none().then(|| name.clone()),
        image: client,
        dependency: Some(name),
        reason: Some(reason),
        ..musl(LogKind::Library)
    }
}
