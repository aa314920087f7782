//! The list of system libraries that stands in for a shared cache.

use std::sync::LazyLock;

use bstr::ByteSlice;
use foldhash::HashMap;

use crate::model::{Name, Version};

const FRAMEWORKS: &str = "/System/Library/Frameworks";

/// From each path or alias to the install name, and the release that dropped it.
static KNOWN: LazyLock<HashMap<Name, (Name, Option<Version>)>> = LazyLock::new(|| {
    let mut known = HashMap::default();
    let mut section = "";
    let lines = include_str!("system_libraries.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    for word in lines.flat_map(str::split_whitespace) {
        if word.starts_with('[') {
            section = word.trim_matches(['[', ']']);
            continue;
        }
        let (word, removed) = word
            .split_once('<')
            .map_or((word, None), |(word, since)| (word, since.parse().ok()));
        let mut add = |paths: &[String]| {
            known.extend(
                paths
                    .iter()
                    .map(|path| (Name::new(path), (Name::new(&paths[0]), removed))),
            );
        };
        if section == "frameworks" {
            let (name, version) = word.split_once('/').unwrap_or((word, "A"));
            let inner = [&format!("Versions/{version}/"), "Versions/Current/", ""];
            add(&inner.map(|inner| format!("{FRAMEWORKS}/{name}.framework/{inner}{name}")));
            add(&[format!("/usr/lib/swift/libswift{name}.dylib")]);
        } else {
            add(&word
                .split(['=', ','])
                .map(|name| section.replace('%', name))
                .collect::<Vec<_>>());
        }
    }
    known
});

/// The install name of a listed library, given any of its paths.
pub fn install_name(path: &[u8], macos: Version) -> Option<&'static Name> {
    if !path.starts_with(b"/usr/lib/") && !path.starts_with(FRAMEWORKS.as_bytes()) {
        return None;
    }
    KNOWN
        .get(path)
        .filter(|(_, removed)| removed.is_none_or(|removed| macos < removed))
        .map(|(name, _)| name)
}

/// Whether an absolute load path is one that macOS is known to have. Nobody lists the private frameworks or the parts
/// of an umbrella framework, so those pass. So does an overlay of known frameworks.
pub fn is_known_system_library(path: &Name, macos: Version) -> bool {
    let path = path.normalized();
    let path = Name::new(path.after("/System/iOSSupport").unwrap_or(&path));
    let umbrella = || {
        let (outer, inner) = path.split_once_str(".framework/")?;
        let is_part = inner.contains_str("Frameworks/") || inner.contains_str("Libraries/");
        install_name(
            &[outer, b".framework/", &Name::new(outer).leaf()].concat(),
            macos,
        )
        .filter(|_| is_part)
    };
    install_name(&path, macos).or_else(umbrella).is_some()
        || is_overlay(&path, macos)
        || path.is_under("/System/Library/PrivateFrameworks")
}

/// Swift links `_A_B.framework` into code that imports both A and B.
fn is_overlay(path: &Name, macos: Version) -> bool {
    let leaf = path.leaf();
    let is_framework = |name: &[u8]| {
        let path = Name::concat(&[FRAMEWORKS.as_bytes(), b"/", name, b".framework/", name]);
        install_name(&path, macos).is_some()
    };
    let is_in_place = path.is_under(Name::concat(&[
        FRAMEWORKS.as_bytes(),
        b"/",
        &leaf,
        b".framework",
    ]));
    let parts = leaf
        .strip_prefix(b"_")
        .and_then(|name| name.split_once_str("_"));
    is_in_place && parts.is_some_and(|(first, second)| is_framework(first) && is_framework(second))
}
