//! A logged error in glibc's own words, without what the log added to them.

use crate::model::log::{LogKind, LoggedError};

pub fn message(error: &LoggedError) -> Option<String> {
    let lead = |occasion: &str| {
        error
            .program
            .as_ref()
            .map(|program| format!("{program}: {occasion}"))
            .unwrap_or_default()
    };
    let (image, dependency) = (error.image.as_ref(), error.dependency.as_ref());
    Some(match error.kind {
        LogKind::Library
        | LogKind::MisalignedSegment
        | LogKind::ExecutableStack
        | LogKind::StaticTls
        | LogKind::Unmappable => {
            let lead = lead("error while loading shared libraries: ");
            format!(
                "{lead}{}: {}",
                dependency.or(image)?,
                error.reason.as_ref()?
            )
        }
        LogKind::Symbol => {
            let version = error
                .symbol_version
                .as_ref()
                .map(|version| format!(", version {version}"))
                .unwrap_or_default();
            format!(
                "{}{}: undefined symbol: {}{version}",
                lead("symbol lookup error: "),
                image?,
                error.symbol.as_ref()?
            )
        }
        LogKind::Version => {
            format!(
                "{}{}: version `{}' not found (required by {})",
                lead(""),
                dependency?,
                error.symbol.as_ref()?,
                image?
            )
        }
        LogKind::OrphanedVersionNeed => {
            "_dl_check_map_versions: Assertion `needed != NULL' failed!".into()
        }
        _ => return None,
    })
}
