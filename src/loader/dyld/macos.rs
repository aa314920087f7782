//! Facts about macOS and dyld that the diagnosis of a failure needs, and that have no counterpart
//! on Linux. Rn is a rule in `docs/dyld-rules.md`.

use bstr::ByteSlice;

use super::Policy;
use super::paths::{CRYPTEX, FRAMEWORK_FALLBACKS, LIBRARY_FALLBACKS, framework_subpath};
use super::system_libraries::is_known_system_library;
use crate::model::macho::Platform;
use crate::model::*;

/// Swift's runtime libraries moved from app bundles into this system directory.
const SWIFT_DIR: &str = "/usr/lib/swift";

/// The system directory that has a library of the same name as a missing one.
pub struct SystemLibraryDir {
    pub dir: Name,
    /// The system's library is certainly the one that the client wants, not just one of that name.
    pub is_same_library: bool,
}

/// Where macOS `version` has the library that `@rpath/SUBPATH` names.
pub fn system_library_dir(version: Version, subpath: &[u8]) -> Option<SystemLibraryDir> {
    let dir = [SWIFT_DIR, "/usr/lib", "/System/Library/Frameworks"]
        .into_iter()
        .map(Name::from)
        .find(|dir| is_known_system_library(&dir.join(subpath), version))?;
    Some(SystemLibraryDir {
        is_same_library: dir == SWIFT_DIR,
        dir,
    })
}

/// R28: whether current dyld rejects a duplicate `LC_RPATH` in this image, which depends on its
/// SDK. `None` for ELF.
pub fn rejects_duplicate_rpath(image: &Image) -> Option<bool> {
    let sdk = image.macho()?.build().sdk;
    // dyld treats SDK version 0 as the newest: see `policy::effective_sdk`.
    Some(sdk >= Policy::FIRST_TO_REJECT_DUPLICATES || sdk == Version::default())
}

/// Whether dyld tries `path` for `@rpath/SUBPATH` even if there is no rpath.
pub fn is_default_candidate(path: &Name, subpath: &[u8]) -> bool {
    let leaf = Name::new(subpath).leaf();
    let dirs = LIBRARY_FALLBACKS.into_iter().chain(FRAMEWORK_FALLBACKS);
    let mut dirs = dirs.map(Name::from);
    // R44: macOS 13.0 to 13.2 also try `/System/Volumes/Preboot/Cryptexes/OS@rpath/SUBPATH`.
    path.contains_str("OS@rpath/")
        || dirs.any(|dir| dir.join(subpath) == *path || dir.join(&leaf) == *path)
}

/// Whether `path` is in the OS cryptex, which dyld tries for every absolute path.
pub fn is_in_cryptex(path: &Name) -> bool {
    path.starts_with(CRYPTEX)
}

/// If dyld skips the default fallbacks because `client` was built with a recent SDK (R9), returns
/// the local one, such as `/usr/local/lib`, and that SDK's version.
pub fn dropped_fallback(graph: &Graph, client: NodeId, name: &Name) -> Option<(Name, Version)> {
    let client = graph.nodes.get(client)?.image.as_ref()?.macho()?;
    if Policy(graph.context.version).has_default_fallbacks(client) {
        return None;
    }
    let [local, _] = match framework_subpath(name) {
        Some(_) => FRAMEWORK_FALLBACKS,
        None => LIBRARY_FALLBACKS,
    };
    Some((local.into(), client.build().sdk))
}

/// The minimum macOS version of an image. `None` if it is built for another platform.
pub fn minimum_macos(image: &Image) -> Option<Version> {
    let build = image.macho()?.build();
    (build.platform == Platform::MACOS).then_some(build.min_os)
}

/// The minimum OS version of `image`, if it is newer than the target's. dyld loads it anyway.
pub fn newer_minimum_os(graph: &Graph, image: &Image) -> Option<Version> {
    let (built_for, running) = (minimum_macos(image)?, graph.context.version);
    // The newest major version stands for any of its updates.
    let is_covered = running == Policy::NEWEST && built_for.major == running.major;
    (built_for > running && !is_covered).then_some(built_for)
}
