//! musl's messages. They are the same at a program's start and from `dlerror`.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedAttempt, LoggedError, Meaning, names};
use crate::model::{Name, Runtime};

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    let libraries = pattern!(
        r"Error loading shared library ([^\n:%]+): (No such file or directory|Exec format error|Permission denied",
        r"|Operation not permitted|Symbolic link loop|Is a directory|Not a directory|No error information)( \(needed by )?",
    );
    for found in libraries.captures_iter(text) {
        let (whole, name, reason) = (
            found.get_match(),
            Name::new(&found[1]),
            Name::new(&found[2]),
        );
        let client = found
            .get(3)
            .and_then(|_| names::path_at(&text[whole.end()..]));
        let error = match reason.starts_with(b"Operation") {
            // It is `mmap` that says so.
            true => LoggedError {
                image: Some(name),
                ..musl(LogKind::Unmappable)
            },
            false => refused(name, reason, client),
        };
        errors.push((whole.start(), error));
    }
    let relocations = pattern!(
        r"Error relocating ([^\n:%]+): (?:([\w$.@]+): symbol not found|(unsupported relocation type)|\S*: initial-exec TLS resolves)"
    );
    // After a library that it lacks, the loader goes on to complain of each of that library's symbols.
    let first_lack = errors
        .iter()
        .find(|(_, error)| error.image.is_some())
        .map(|(at, _)| *at);
    for found in relocations.captures_iter(text) {
        if found.get(2).is_some() && first_lack.is_some_and(|at| at < found.get_match().start()) {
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
                meaning: Meaning::OtherMachine,
                ..refused(file, Name::new(reason.as_bytes()), None)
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

/// With no `client`, it is what `dlopen` was given.
fn refused(name: Name, reason: Name, client: Option<Name>) -> LoggedError {
    let is_absent = reason.starts_with_str("No ") || reason.starts_with_str("Not a");
    let attempt = LoggedAttempt {
        path: name.clone(),
        reason: reason.clone(),
        rule: None,
    };
    LoggedError {
        meaning: if is_absent {
            Meaning::NotFound
        } else {
            Meaning::Other
        },
        tried: Vec::from_iter((!is_absent && name.contains(&b'/')).then_some(attempt)),
        opened: client.is_none().then(|| name.clone()),
        image: client,
        dependency: Some(name),
        reason: Some(reason),
        ..musl(LogKind::Library)
    }
}
