//! Works out which libraries `DYLD_VERSIONED_LIBRARY_PATH` and `DYLD_VERSIONED_FRAMEWORK_PATH`
//! override (rule R10 in `docs/dyld-rules.md`).
//!
//! At launch, dyld reads every library in these directories. A library overrides the one at its
//! install name if its current version is higher. Symlinks in the directories are ignored.

use foldhash::HashMap;

use super::environment::{VERSIONED_FRAMEWORK_PATH, VERSIONED_LIBRARY_PATH};
use super::platforms;
use super::state::DyldState;
use crate::model::{IgnoreReason, IgnoredEntry, Image, Kind, Name, Purpose, Version};
use crate::vfs::{Case, EntryKind};

/// Maps an install name to the file that overrides it, and to the environment variable that lists
/// the file's directory.
pub type Overrides = HashMap<Name, (Name, &'static str)>;

/// A library in one of the directories.
struct VersionedLibrary {
    variable: &'static str,
    path: Name,
    is_symlink: bool,
    id: DylibId,
}

/// The install name and current version from an `LC_ID_DYLIB`.
struct DylibId {
    install_name: Name,
    version: Version,
}

impl DylibId {
    fn of(image: &Image) -> Option<Self> {
        Some(Self {
            install_name: image.install_name.clone()?,
            version: image.macho()?.current_version,
        })
    }
}

pub fn overrides(dyld: &DyldState) -> Overrides {
    let mut overrides = Overrides::default();
    for library in list_libraries(dyld) {
        if !library.is_symlink
            && let Some(name) = overridden_name(dyld, &overrides, &library.id)
        {
            overrides.insert(name, (library.path, library.variable));
        }
    }
    overrides
}

/// The symlinks that would have overridden a library of this load if they had been files.
pub fn ignored_symlinks(dyld: &DyldState) -> Vec<IgnoredEntry> {
    let mut ignored = Vec::new();
    for library in list_libraries(dyld) {
        let mut edges = dyld.graph.edges.iter();
        if library.is_symlink
            && let Some(name) = overridden_name(dyld, &dyld.versioned, &library.id)
            && edges.any(|edge| edge.dependency.name == name)
        {
            ignored.push(IgnoredEntry {
                variable: library.variable,
                entry: library.path,
                reason: IgnoreReason::Link,
            });
        }
    }
    ignored
}

/// The install name that `library` overrides, if it is newer than both the original library and the
/// newest override so far. If there is no original, the first library with the name wins.
fn overridden_name(dyld: &DyldState, overrides: &Overrides, library: &DylibId) -> Option<Name> {
    let (name, version) = (&library.install_name, library.version);
    let Some(original) = id_on_disk(dyld, name).or_else(|| id_in_cache(dyld, name)) else {
        return (!overrides.contains_key(name)).then(|| name.clone());
    };
    let earlier = overrides.get(&original.install_name);
    let earlier = earlier.and_then(|(path, _)| id_on_disk(dyld, path));
    let is_newest = version > original.version && earlier.is_none_or(|id| version > id.version);
    is_newest.then_some(original.install_name)
}

fn list_libraries(dyld: &DyldState) -> Vec<VersionedLibrary> {
    let target = &dyld.machine.target;
    let mut libraries = Vec::new();
    for variable in [VERSIONED_LIBRARY_PATH, VERSIONED_FRAMEWORK_PATH] {
        let dirs = dyld.variables.list(variable).iter();
        for dir in dirs.filter(|dir| !dir.is_empty()) {
            let real = target.dir(&dyld.process.absolute(dir));
            let entries = real.and_then(|real| target.list(&real).ok());
            for (leaf, kind) in entries.unwrap_or_default().iter() {
                let path = if variable == VERSIONED_LIBRARY_PATH {
                    dir.join(leaf)
                } else if let Some(stem) = leaf.strip_suffix(b".framework") {
                    dir.join(leaf).join(stem)
                } else {
                    continue;
                };
                libraries.extend(id_on_disk(dyld, &path).map(|id| VersionedLibrary {
                    variable,
                    path,
                    is_symlink: *kind == EntryKind::Link,
                    id,
                }));
            }
        }
    }
    libraries
}

fn id_on_disk(dyld: &DyldState, path: &Name) -> Option<DylibId> {
    let path = dyld.process.absolute(path);
    let file = dyld.machine.target.file(&path, Case::Ignore)?;
    let binary = dyld.machine.binary(&file).ok()?;
    // Here dyld does not check the architecture of a thin file.
    let image = if binary.universal {
        dyld.select_slice(Purpose::Link, &binary).ok()?
    } else {
        &binary.images[0]
    };
    if image.kind != Kind::Library || !platforms::accepts(dyld.policy, dyld.platform, image) {
        return None;
    }
    DylibId::of(image)
}

/// Without a cache, a system library's version is unknown, and counts as older than any other.
fn id_in_cache(dyld: &DyldState, path: &Name) -> Option<DylibId> {
    match &dyld.cache {
        Some(cache) => DylibId::of(&*cache.image(cache.file.index_of(path)?).ok()?),
        None => Some(DylibId {
            install_name: dyld.system_install_name(path)?,
            version: Version::default(),
        }),
    }
}
