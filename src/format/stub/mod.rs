//! Parses text-based stubs (`.tbd`), in which an Apple SDK lists the install names and exports of
//! the system libraries.
//!
//! Versions 1 to 4 are YAML with a document for each library, and version 5 is JSON. The first
//! library in a file is the main one, and the others are libraries that it re-exports.

mod directive;
mod json;
mod yaml;

pub use directive::Directive;

use crate::model::macho::Platform;
use crate::model::{Arch, Unreadable};

/// The largest stubs in Apple's SDKs have a few megabytes.
pub const MAX_SIZE: u64 = 64 << 20;

#[derive(Debug, PartialEq)]
pub struct StubLibrary {
    pub install_name: String,
    pub targets: Vec<StubTarget>,
    pub sections: Vec<Section>,
}

/// The exports that a library has on some of its targets.
#[derive(Debug, Default, PartialEq)]
pub struct Section {
    pub targets: Vec<StubTarget>,
    /// Symbol names as they appear in a Mach-O file, including any [`Directive`].
    pub symbols: Vec<String>,
    pub reexported_libraries: Vec<String>,
}

/// An architecture family and a platform.
pub type StubTarget = (Arch, Platform);

pub fn parse(bytes: &[u8]) -> Result<Vec<StubLibrary>, Unreadable> {
    let text = std::str::from_utf8(bytes).map_err(damaged)?;
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let libraries = if text.starts_with('{') {
        json::parse(text)?
    } else {
        yaml::parse(text)?
    };
    if libraries.is_empty() {
        return Err(Unreadable::Empty);
    }
    Ok(libraries)
}

/// Keeps only the first line of `error`, escaped, because a parser's message may quote the file.
fn damaged(error: impl ToString) -> Unreadable {
    let message = error.to_string();
    let first_line = message.lines().next().unwrap_or_default();
    Unreadable::Damaged(crate::model::Name::from(first_line).to_string())
}

/// Parses target names such as `arm64e-macos`, skipping unknown architectures and platforms.
fn parse_targets<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<StubTarget> {
    distinct(names.into_iter().filter_map(|name| {
        let (arch, system) = name.split_once('-')?;
        Some((parse_arch_family(arch)?, parse_platform(system)?))
    }))
}

/// Removes duplicates. A linear search is enough, since only a few dozen distinct targets exist.
fn distinct(targets: impl Iterator<Item = StubTarget>) -> Vec<StubTarget> {
    let mut all = Vec::new();
    for target in targets {
        if !all.contains(&target) {
            all.push(target);
        }
    }
    all
}

/// The family of `arch`. An SDK may list only `arm64e`, whose libraries serve every arm64 process.
fn parse_arch_family(arch: &str) -> Option<Arch> {
    let without_variant = arch.split('.').next()?;
    without_variant.parse().ok().map(Arch::family)
}

fn parse_platform(name: &str) -> Option<Platform> {
    Some(match name {
        "macos" | "macosx" => Platform::MACOS,
        "maccatalyst" | "ios-macabi" | "iosmac" | "uikitformac" => Platform::CATALYST,
        "ios" => Platform::IOS,
        "tvos" => Platform::TVOS,
        "watchos" => Platform::WATCHOS,
        "xros" => Platform::VISIONOS,
        "ios-simulator" => Platform::IOS_SIMULATOR,
        "tvos-simulator" => Platform::TVOS_SIMULATOR,
        "watchos-simulator" => Platform::WATCHOS_SIMULATOR,
        // Apple's tools write a platform that has no name yet as `<NUMBER>`.
        _ => {
            let number = name.strip_prefix('<')?.strip_suffix('>')?;
            Platform(number.parse().ok().filter(|number| *number < 32)?)
        }
    })
}

fn concat<T>(lists: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
    lists.into_iter().flatten().collect()
}

/// The symbols that Objective-C classes, exception types and instance variables stand for.
fn objc_symbols(classes: &[String], exceptions: &[String], variables: &[String]) -> Vec<String> {
    let mut symbols = Vec::new();
    for class in classes {
        // The third is the symbol of the old runtime, which 32-bit Intel programs use.
        let prefixes = ["_OBJC_CLASS_$_", "_OBJC_METACLASS_$_", ".objc_class_name_"];
        symbols.extend(prefixes.map(|prefix| format!("{prefix}{class}")));
    }
    symbols.extend(exceptions.iter().map(|e| format!("_OBJC_EHTYPE_$_{e}")));
    symbols.extend(variables.iter().map(|name| format!("_OBJC_IVAR_$_{name}")));
    symbols
}
