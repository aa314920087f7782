//! Rebuilds dyld's message from a parsed log entry, without the log's own prefixes. The result is
//! `None` if the entry is not dyld's, or lacks a part that the message needs.

use std::fmt::Display;

use crate::model::Name;
use crate::model::log::{LogKind, LoggedError, LoggedReason};

pub fn message(error: &LoggedError) -> Option<String> {
    let from = prefixed("\n  Referenced from: ", error.image.as_ref());
    let dependency = error.dependency.as_ref();
    Some(match error.kind {
        LogKind::Library if error.is_opened_directly() => {
            format!("dlopen({}): {}", dependency?, reason(error)?)
        }
        LogKind::Library => {
            let reason = prefixed("\n  Reason: ", reason(error));
            format!("Library not loaded: {}{from}{reason}", dependency?)
        }
        LogKind::Inserted => {
            let (library, reason) = (dependency?, prefixed(": ", reason(error)));
            format!("terminating because inserted dylib '{library}' could not be loaded{reason}")
        }
        LogKind::Symbol => match (&error.symbol, dependency.or(error.reason.as_ref())) {
            (None, _) => error.reason.as_ref()?.to_string(),
            // dyld names no library for a flat lookup. A truncated log may merely have lost it.
            (Some(symbol), None) if !error.cut_off && error.image == error.opened => {
                format!("symbol not found in flat namespace '{symbol}'")
            }
            (Some(symbol), library) => {
                let expected = prefixed("\n  Expected in: ", library);
                format!("Symbol not found: {symbol}{from}{expected}")
            }
        },
        LogKind::Malformed => {
            error.reason.as_ref()?.to_string() + &prefixed(" in ", error.image.as_ref())
        }
        _ => return None,
    })
}

/// `prefix` followed by `value`, or nothing if there is no value.
fn prefixed(prefix: &str, value: Option<impl Display>) -> String {
    value.map_or(String::new(), |value| format!("{prefix}{value}"))
}

/// The text after `Reason:`. The paths that were tried follow `Did find:` before macOS 12, and
/// `tried:` since then.
fn reason(error: &LoggedError) -> Option<String> {
    if error.tried.is_empty() {
        return error.reason.as_ref().map(Name::to_string);
    }
    let tried = error.tried.iter();
    if error.meaning == LoggedReason::ListOfRejections
        && let Some(reason) = &error.reason
    {
        let found = tried.map(|file| format!("\n\t{}: {}", file.path, file.reason));
        return Some(format!("{reason}.  Did find:{}", String::from_iter(found)));
    }
    let entries: Vec<_> = tried
        .map(|file| format!("'{}' ({})", file.path, file.reason))
        .chain(error.reason.iter().map(|reason| format!("({reason})")))
        .collect();
    Some(format!("tried: {}", entries.join(", ")))
}
