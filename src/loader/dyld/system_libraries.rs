//! The built-in list of macOS system libraries, for a target that has no shared cache. The names are
//! in `system_libraries.txt`, whose header explains its syntax.

use std::sync::LazyLock;

use bstr::ByteSlice;
use foldhash::HashMap;

use crate::model::{Name, Version};

const FRAMEWORKS: &str = "/System/Library/Frameworks";

/// Maps each path or alias to the install name, and to the macOS version that removed the library.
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
        // Each group has the paths of one library, with its install name first.
        let groups: Vec<Vec<String>> = if section == "frameworks" {
            let (name, version) = word.split_once('/').unwrap_or((word, "A"));
            let inner = [&format!("Versions/{version}/"), "Versions/Current/", ""];
            let paths = inner.map(|inner| format!("{FRAMEWORKS}/{name}.framework/{inner}{name}"));
            vec![
                paths.into(),
                vec![format!("/usr/lib/swift/libswift{name}.dylib")],
            ]
        } else {
            vec![
                word.split(['=', ','])
                    .map(|name| section.replace('%', name))
                    .collect(),
            ]
        };
        for paths in groups {
            for path in &paths {
                known.insert(Name::new(path), (Name::new(&paths[0]), removed));
            }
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

/// Whether macOS is known to have a library at an absolute load path. There is no list of private
/// frameworks, of the parts of umbrella frameworks, or of Swift overlays, so those are all accepted.
pub fn is_known_system_library(path: &Name, macos: Version) -> bool {
    let path = path.normalized();
    let path = Name::new(path.after("/System/iOSSupport").unwrap_or(&path));
    install_name(&path, macos).is_some()
        || is_part_of_umbrella(&path, macos)
        || is_swift_overlay(&path, macos)
        || path.is_under("/System/Library/PrivateFrameworks")
}

/// Whether `path` is a framework or library nested inside a known framework.
fn is_part_of_umbrella(path: &Name, macos: Version) -> bool {
    let Some((outer, inner)) = path.split_once_str(".framework/") else {
        return false;
    };
    let umbrella = [outer, b".framework/", &Name::new(outer).leaf()].concat();
    (inner.contains_str("Frameworks/") || inner.contains_str("Libraries/"))
        && install_name(&umbrella, macos).is_some()
}

/// Swift links the cross-import overlay `_A_B.framework` into code that imports both A and B.
fn is_swift_overlay(path: &Name, macos: Version) -> bool {
    let leaf = path.leaf();
    let parts = leaf
        .strip_prefix(b"_")
        .and_then(|name| name.split_once_str("_"));
    let Some((first, second)) = parts else {
        return false;
    };
    let dir_of = |name: &[u8]| Name::concat(&[FRAMEWORKS.as_bytes(), b"/", name, b".framework"]);
    let is_known = |name: &[u8]| install_name(&dir_of(name).join(name), macos).is_some();
    path.is_under(dir_of(&leaf)) && is_known(first) && is_known(second)
}
