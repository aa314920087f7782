//! dyld's special directories, and the ways in which it takes paths apart and joins them. Nothing
//! here reads the disk. Rn is a rule in `docs/dyld-rules.md`.

use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memmem::FinderRev;

use crate::model::Name;

/// From macOS 13, parts of the system are on a separate volume, the OS cryptex, mounted here.
pub const CRYPTEX: &[u8] = b"/System/Volumes/Preboot/Cryptexes/OS";
/// The prefix of the system libraries for Mac Catalyst and iOS apps.
pub const IOS_SUPPORT: &[u8] = b"/System/iOSSupport";
/// R9: the default fallback directories, the local one first and then the system's.
pub const LIBRARY_FALLBACKS: [&str; 2] = ["/usr/local/lib", "/usr/lib"];
pub const FRAMEWORK_FALLBACKS: [&str; 2] = ["/Library/Frameworks", "/System/Library/Frameworks"];

/// R7: for a framework path such as `/a/N.framework/Versions/A/N`, the part from `N.framework` on.
pub fn framework_subpath(path: &Name) -> Option<Name> {
    suffixed_framework_subpath(path, b"")
}

/// R7: like [`framework_subpath`], but the last component may also be N followed by `suffix`, the
/// value of `DYLD_IMAGE_SUFFIX`.
pub fn suffixed_framework_subpath(path: &Name, suffix: &[u8]) -> Option<Name> {
    static EXTENSION: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new(".framework/"));
    let end = EXTENSION.rfind(&**path)?;
    let start = path[..end].rfind_byte(b'/').map_or(0, |slash| slash + 1);
    let (_, leaf) = path.parent_and_leaf();
    let after_name = leaf.strip_prefix(&path[start..end])?;
    (after_name.is_empty() || after_name == suffix).then(|| Name::new(&path[start..]))
}

/// R19: expands `@executable_path` to `dir`, and appends `rest`. dyld collapses leading `/..`
/// components as text, but never removes the top-level directory.
pub fn expand_executable_path(dir: &Name, mut rest: &[u8]) -> Name {
    let mut dir = dir.clone();
    while let Some(shorter @ ([] | [b'/', ..])) = rest.strip_prefix(b"/..")
        && dir.parent() != "/"
    {
        (dir, rest) = (dir.parent(), shorter);
    }
    append(&dir, rest)
}

/// Appends `rest`, which is empty or starts with a slash, to `dir`.
pub fn append(dir: &Name, rest: &[u8]) -> Name {
    if *dir == "/" && !rest.is_empty() {
        Name::new(rest)
    } else {
        Name::concat(&[dir, rest])
    }
}

/// R11: a `DYLD_IMAGE_SUFFIX` goes before the last dot of the file name, as in `libx_debug.dylib`.
pub fn insert_suffix(path: &Name, suffix: &[u8]) -> Name {
    let (_, leaf) = path.parent_and_leaf();
    let extension_len = leaf.rfind_byte(b'.').map_or(0, |dot| leaf.len() - dot);
    let (stem, extension) = path.split_at(path.len() - extension_len);
    Name::concat(&[stem, suffix, extension])
}
