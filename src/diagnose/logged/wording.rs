//! A logged error in one line, and in the loader's own words without what the log added to them.

use super::{asker, library};
use crate::diagnose::symbols::readable;
use crate::format::log::{Fault, LoggedError};
use crate::model::{Format, Name};

fn text(name: &Option<Name>, otherwise: &str) -> String {
    name.as_ref()
        .map_or_else(|| otherwise.into(), Name::to_string)
}

pub fn headline(error: &LoggedError) -> String {
    let (asker, library, dependency) = (
        asker(error),
        library(error),
        text(&error.dependency, "a library"),
    );
    let symbol = error
        .symbol
        .as_ref()
        .map_or_else(|| "a symbol".into(), readable);
    match error.fault {
        Fault::Library if error.opened.is_some() && error.opened == error.dependency => {
            format!("{library} cannot be opened")
        }
        Fault::Library => format!("{asker} cannot load {dependency}"),
        Fault::Inserted => format!("the inserted library {dependency} cannot be loaded"),
        Fault::InsertionIgnored => {
            format!("the program ran without the preloaded library {dependency}")
        }
        Fault::Searched => format!("the search for {dependency} found nothing"),
        Fault::Symbol if error.dependency.is_some() => {
            format!("{asker} needs {symbol}, which {library} lacks")
        }
        Fault::Symbol => format!("{asker} needs {symbol}, which no loaded library has"),
        Fault::Version => format!("{asker} needs version {symbol}, which {library} lacks"),
        Fault::Malformed => format!("dyld refuses {asker}: {}", text(&error.reason, "")),
        Fault::Signature => format!("{asker} was killed for an invalid code signature"),
        Fault::Killed => {
            format!("{asker} was killed with no message, as for an invalid code signature")
        }
        Fault::SecondRuntime => {
            format!("a second OpenMP runtime, {library}, was loaded beside the first")
        }
        Fault::SecondClass => format!(
            "{} and {dependency} both define the class {symbol}",
            text(&error.image, "")
        ),
        Fault::HeaderFull => format!("{asker} has no room for longer load commands"),
        Fault::OrphanedVersionNeed => {
            "glibc aborted on a version need whose library is not loaded".into()
        }
        Fault::MisalignedSegment => format!("glibc refuses a misaligned segment of {asker}"),
    }
}

/// `None` where the words were not the loader's.
pub fn loader_message(error: &LoggedError) -> Option<String> {
    match error.format {
        Format::MachO => dyld_message(error),
        Format::Elf => glibc_message(error),
    }
}

fn dyld_message(error: &LoggedError) -> Option<String> {
    let line = |label: &str, value: Option<String>| {
        value
            .map(|value| format!("\n  {label}: {value}"))
            .unwrap_or_default()
    };
    let from = line("Referenced from", error.image.as_ref().map(Name::to_string));
    let dependency = error.dependency.as_ref();
    Some(match error.fault {
        Fault::Library if error.opened.is_some() && error.opened == error.dependency => {
            format!("dlopen({}): {}", dependency?, dyld_reason(error)?)
        }
        Fault::Library => format!(
            "Library not loaded: {}{from}{}",
            dependency?,
            line("Reason", dyld_reason(error))
        ),
        Fault::Inserted => {
            let reason = dyld_reason(error)
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            format!(
                "terminating because inserted dylib '{}' could not be loaded{reason}",
                dependency?
            )
        }
        Fault::Symbol => match (&error.symbol, dependency.or(error.reason.as_ref())) {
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
        Fault::Malformed => {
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

fn dyld_reason(error: &LoggedError) -> Option<String> {
    let tried = error.tried.iter();
    match &error.reason {
        reason if error.tried.is_empty() => reason.as_ref().map(Name::to_string),
        Some(reason) if reason.starts_with(b"no suitable") => {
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

fn glibc_message(error: &LoggedError) -> Option<String> {
    let lead = |occasion: &str| {
        error
            .program
            .as_ref()
            .map(|program| format!("{program}: {occasion}"))
            .unwrap_or_default()
    };
    let (image, dependency) = (error.image.as_ref(), error.dependency.as_ref());
    Some(match error.fault {
        Fault::Library | Fault::MisalignedSegment => {
            let lead = lead("error while loading shared libraries: ");
            format!(
                "{lead}{}: {}",
                dependency.or(image)?,
                error.reason.as_ref()?
            )
        }
        Fault::Symbol => {
            let version = error
                .reason
                .as_ref()
                .map(|version| format!(", {version}"))
                .unwrap_or_default();
            format!(
                "{}{}: undefined symbol: {}{version}",
                lead("symbol lookup error: "),
                image?,
                error.symbol.as_ref()?
            )
        }
        Fault::Version => {
            format!(
                "{}{}: version `{}' not found (required by {})",
                lead(""),
                dependency?,
                error.symbol.as_ref()?,
                image?
            )
        }
        Fault::OrphanedVersionNeed => {
            "_dl_check_map_versions: Assertion `needed != NULL' failed!".into()
        }
        _ => return None,
    })
}
