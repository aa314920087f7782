//! A logged error in dyld's own words, without what the log added to them.

use crate::model::Name;
use crate::model::log::{LogKind, LoggedError, Meaning};

pub fn message(error: &LoggedError) -> Option<String> {
    let line = |label: &str, value: Option<String>| {
        value
            .map(|value| format!("\n  {label}: {value}"))
            .unwrap_or_default()
    };
    let from = line("Referenced from", error.image.as_ref().map(Name::to_string));
    let dependency = error.dependency.as_ref();
    Some(match error.kind {
        LogKind::Library if error.is_opened_directly() => {
            format!("dlopen({}): {}", dependency?, reason(error)?)
        }
        LogKind::Library => format!(
            "Library not loaded: {}{from}{}",
            dependency?,
            line("Reason", reason(error))
        ),
        LogKind::Inserted => {
            let reason = self::reason(error)
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            format!(
                "terminating because inserted dylib '{}' could not be loaded{reason}",
                dependency?
            )
        }
        LogKind::Symbol => match (&error.symbol, dependency.or(error.reason.as_ref())) {
            (None, _) => error.reason.as_ref()?.to_string(),
            (Some(symbol), None) if !error.cut_off && error.image == error.opened => {
                format!("symbol not found in flat namespace '{symbol}'")
            }
            (Some(symbol), place) => {
                format!(
                    "Symbol not found: {symbol}{from}{}",
                    line("Expected in", place.map(Name::to_string))
                )
            }
        },
        LogKind::Malformed => {
            let place = error
                .image
                .as_ref()
                .map(|image| format!(" in {image}"))
                .unwrap_or_default();
            format!("{}{place}", error.reason.as_ref()?)
        }
        _ => return None,
    })
}

fn reason(error: &LoggedError) -> Option<String> {
    let tried = error.tried.iter();
    match &error.reason {
        reason if error.tried.is_empty() => reason.as_ref().map(Name::to_string),
        Some(reason) if error.meaning == Meaning::ListOfRefusals => {
            let found: String = tried
                .map(|file| format!("\n\t{}: {}", file.path, file.reason))
                .collect();
            Some(format!("{reason}.  Did find:{found}"))
        }
        reason => {
            let entries = tried.map(|file| format!("'{}' ({})", file.path, file.reason));
            let entries: Vec<_> = entries
                .chain(reason.iter().map(|reason| format!("({reason})")))
                .collect();
            Some(format!("tried: {}", entries.join(", ")))
        }
    }
}
