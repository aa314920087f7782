//! The loader's own words. At a program's start it prints them; in `dlopen` they are what `dlerror` returns.

use rustix::io::Errno;

use crate::loader::elf::files::opened_as;
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;

fn not_loaded(name: &Name, reason: impl std::fmt::Display, client: Option<&Name>) -> String {
    let needed_by = client
        .map(|client| format!(" (needed by {client})"))
        .unwrap_or_default();
    format!("Error loading shared library {name}: {reason}{needed_by}")
}

pub fn symbol_not_found(client: &Name, symbol: &Name) -> String {
    format!("Error relocating {client}: {symbol}: symbol not found")
}

/// The reason is `errno` after the last path that was opened.
pub fn failure(graph: &Graph, edge: &Edge) -> String {
    let is_64 = |arch| !matches!(arch, Arch::I386 | Arch::OtherElf(_, false));
    let last = edge
        .tried
        .iter()
        .rfind(|attempt| attempt.outcome != Outcome::Forbidden);
    let reason = match last.map(|attempt| (&attempt.path, &attempt.outcome)) {
        _ if edge.purpose == Purpose::Insert => return String::new(),
        _ if edge.purpose == Purpose::Launch => {
            return format!("{}: Exec format error", edge.dependency.name);
        }
        // The loader does not look at the machine, and stumbles over the first relocation.
        Some((path, Outcome::WrongArch { have, .. }))
            if have
                .iter()
                .all(|&arch| is_64(arch) == is_64(graph.context.arch)) =>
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
    let client = edge.client.filter(|_| edge.purpose == Purpose::Link);
    not_loaded(
        &edge.dependency.name,
        reason,
        client.map(|client| opened_as(graph, client)),
    )
}

pub fn logged(error: &LoggedError) -> Option<String> {
    match error.kind {
        LogKind::Library if error.meaning != crate::model::log::Meaning::OtherMachine => {
            Some(not_loaded(
                error.dependency.as_ref()?,
                error.reason.as_ref()?,
                error.image.as_ref(),
            ))
        }
        LogKind::Symbol => Some(symbol_not_found(
            error.image.as_ref()?,
            error.symbol.as_ref()?,
        )),
        _ => None,
    }
}
