//! Text stubs (`.tbd`), in which an SDK lists the names and exports of the system's libraries.
//!
//! Versions 1 to 4 are YAML with a document for each library, and version 5 is JSON. The first library is the stub's
//! own, and the others are those that it re-exports.

mod directive;
mod json;
mod yaml;

pub use directive::Directive;

use crate::model::macho::Platform;
use crate::model::{Arch, Unreadable};

/// The largest stubs in Apple's SDKs have a few megabytes.
pub const MAX_SIZE: u64 = 64 << 20;

#[derive(Debug, PartialEq)]
pub struct Library {
    pub install_name: String,
    pub targets: Vec<Target>,
    pub sections: Vec<Section>,
}

/// What a library has for some of its targets.
#[derive(Debug, Default, PartialEq)]
pub struct Section {
    pub targets: Vec<Target>,
    /// As a Mach-O file spells them. Directives are among them.
    pub symbols: Vec<String>,
    pub reexported_libraries: Vec<String>,
}

/// The family of an architecture, and a platform.
pub type Target = (Arch, Platform);

pub fn parse(bytes: &[u8]) -> Result<Vec<Library>, Unreadable> {
    let text = std::str::from_utf8(bytes).map_err(damaged)?;
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let libraries = if text.starts_with('{') {
        json::parse(text)?
    } else {
        yaml::parse(text)?
    };
    if libraries.is_empty() {
        Err(Unreadable::Empty)
    } else {
        Ok(libraries)
    }
}

/// A parser's message may quote the file.
fn damaged(error: impl ToString) -> Unreadable {
    let message = error.to_string();
    let first_line = message.lines().next().unwrap_or_default();
    Unreadable::Damaged(crate::model::Name::from(first_line).to_string())
}

/// Targets such as `arm64e-macos`. Those of other processors and systems are left out.
fn targets<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<Target> {
    let target = |name: &String| {
        let (arch, system) = name.split_once('-')?;
        Some((family(arch)?, platform(system)?))
    };
    distinct(names.into_iter().filter_map(target))
}

/// There are only a few dozen targets, however long a list of them is.
fn distinct(targets: impl Iterator<Item = Target>) -> Vec<Target> {
    let mut all = Vec::new();
    for target in targets {
        if !all.contains(&target) {
            all.push(target);
        }
    }
    all
}

/// An SDK may list only `arm64e`, whose libraries serve every arm64 process.
fn family(arch: &str) -> Option<Arch> {
    let without_variant = arch.split('.').next()?;
    without_variant.parse().ok().map(Arch::family)
}

fn platform(name: &str) -> Option<Platform> {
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
        // The tools write a platform that has no name yet as its number.
        _ => Platform(
            name.strip_prefix('<')?
                .strip_suffix('>')?
                .parse()
                .ok()
                .filter(|number| *number < 32)?,
        ),
    })
}

/// A section's exports, by the way in which they are listed.
struct Exports {
    symbols: Vec<String>,
    classes: Vec<String>,
    exception_types: Vec<String>,
    instance_variables: Vec<String>,
}

impl Exports {
    /// Objective-C's entities are listed by name, and each stands for one or two symbols.
    fn into_symbols(self) -> Vec<String> {
        let mut symbols = self.symbols;
        for class in &self.classes {
            // The third is the symbol of the old runtime, which 32-bit Intel programs use.
            let prefixes = ["_OBJC_CLASS_$_", "_OBJC_METACLASS_$_", ".objc_class_name_"];
            symbols.extend(prefixes.map(|prefix| format!("{prefix}{class}")));
        }
        symbols.extend(
            self.exception_types
                .iter()
                .map(|class| format!("_OBJC_EHTYPE_$_{class}")),
        );
        symbols.extend(
            self.instance_variables
                .iter()
                .map(|name| format!("_OBJC_IVAR_$_{name}")),
        );
        symbols
    }
}
