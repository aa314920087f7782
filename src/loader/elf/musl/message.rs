//! musl's error messages. It prints them at launch, and `dlerror` returns them after a `dlopen`.

use rustix::io::Errno;

use crate::loader::elf::files::{is_64_bit, opened_as};
use crate::model::log::{LogKind, LoggedError, LoggedReason};
use crate::model::*;

fn not_loaded(name: &Name, reason: impl std::fmt::Display, client: Option<&Name>) -> String {
    let needed_by = client.map_or(String::new(), |client| format!(" (needed by {client})"));
    format!("Error loading shared library {name}: {reason}{needed_by}")
}

pub fn symbol_not_found(client: &Name, symbol: &Name) -> String {
    format!("Error relocating {client}: {symbol}: symbol not found")
}

/// The message for a failed search. Its reason is the `errno` of the last path that was opened.
pub fn failure_message(graph: &Graph, edge: &Edge) -> String {
    let name = &edge.dependency.name;
    let client = match edge.purpose {
        // A missing `LD_PRELOAD` entry is skipped silently.
        Purpose::Insert => return String::new(),
        Purpose::Launch => return format!("{name}: Exec format error"),
        Purpose::Open => None,
        Purpose::Link => edge.client.map(|client| opened_as(graph, client)),
    };
    let mut tried = edge.tried.iter();
    let last = tried.rfind(|attempt| attempt.outcome != Outcome::Forbidden);
    let is_64 = is_64_bit(graph.context.arch);
    let reason = match last.map(|attempt| (&attempt.path, &attempt.outcome)) {
        // musl does not check `e_machine`, so it fails only at the first relocation.
        Some((path, Outcome::WrongArch { have, .. }))
            if have.iter().all(|&arch| is_64_bit(arch) == is_64) =>
        {
            return format!("Error relocating {path}: unsupported relocation type");
        }
        Some((_, Outcome::NotAFile)) => "Is a directory",
        Some((_, Outcome::BrokenLink { loops: true, .. })) => "Symbolic link loop",
        Some((_, Outcome::Errno(errno))) => match Errno::from_raw_os_error(*errno) {
            Errno::NOTDIR => "Not a directory",
            Errno::ACCESS => "Permission denied",
            _ => "No such file or directory",
        },
        Some((_, Outcome::Unreadable(_) | Outcome::WrongArch { .. } | Outcome::WrongKind(_))) => {
            "Exec format error"
        }
        _ => "No such file or directory",
    };
    not_loaded(name, reason, client)
}

/// Rebuilds musl's message from a parsed log entry.
pub fn logged_message(error: &LoggedError) -> Option<String> {
    let (dependency, image) = (error.dependency.as_ref(), error.image.as_ref());
    match error.kind {
        LogKind::Library if error.meaning != LoggedReason::OtherCpu => {
            Some(not_loaded(dependency?, error.reason.as_ref()?, image))
        }
        LogKind::Symbol => Some(symbol_not_found(image?, error.symbol.as_ref()?)),
        _ => None,
    }
}
