//! The libraries that the versioned variables put in the place of others (R10).

use std::sync::Arc;

use foldhash::HashMap;

use super::environment::{VERSIONED_FRAMEWORK_PATH, VERSIONED_LIBRARY_PATH};
use super::platforms;
use super::visit::DyldState;
use crate::model::{Image, Kind, LossReason, LostEntry, Name, Purpose, Version};
use crate::vfs::{Case, EntryKind};

/// From an install name to the file that replaces it, and the variable that offers that file.
pub type Overrides = HashMap<Name, (Name, &'static str)>;

/// An entry of a versioned directory.
struct Offer {
    variable: &'static str,
    path: Name,
    is_link: bool,
    library: Identity,
}

struct Identity {
    install_name: Name,
    version: Version,
}

impl Identity {
    fn of(image: &Arc<Image>) -> Option<Self> {
        Some(Self {
            install_name: image.install_name.clone()?,
            version: image.macho()?.current_version,
        })
    }
}

pub fn overrides(dyld: &DyldState) -> Overrides {
    let mut overrides = Overrides::default();
    for offer in offers(dyld).into_iter().filter(|offer| !offer.is_link) {
        if let Some(name) = replaced_name(dyld, &overrides, &offer) {
            overrides.insert(name, (offer.path, offer.variable));
        }
    }
    overrides
}

/// The links that would have replaced a library of this load, had they been files.
pub fn lost_links(dyld: &DyldState) -> Vec<LostEntry> {
    let is_needed = |name: Name| {
        dyld.graph
            .edges
            .iter()
            .any(|edge| edge.dependency.name == name)
    };
    let links = offers(dyld).into_iter().filter(|offer| offer.is_link);
    links
        .filter(|link| replaced_name(dyld, &dyld.versioned, link).is_some_and(is_needed))
        .map(|link| LostEntry {
            variable: link.variable,
            entry: link.path,
            reason: LossReason::Link,
        })
        .collect()
}

/// The name that an offer wins, given the overrides so far.
fn replaced_name(dyld: &DyldState, overrides: &Overrides, offer: &Offer) -> Option<Name> {
    let Identity {
        install_name,
        version,
    } = &offer.library;
    let original = on_disk(dyld, install_name).or_else(|| in_cache(dyld, install_name));
    let Some(original) = original else {
        return (!overrides.contains_key(install_name)).then(|| install_name.clone());
    };
    let rival = overrides
        .get(&original.install_name)
        .and_then(|(path, _)| on_disk(dyld, path));
    (*version > original.version && rival.is_none_or(|rival| *version > rival.version))
        .then_some(original.install_name)
}

fn offers(dyld: &DyldState) -> Vec<Offer> {
    let target = &dyld.machine.target;
    let mut offers = Vec::new();
    for variable in [VERSIONED_LIBRARY_PATH, VERSIONED_FRAMEWORK_PATH] {
        for dir in dyld
            .variables
            .list(variable)
            .iter()
            .filter(|dir| !dir.is_empty())
        {
            let real = target.dir(&dyld.process.absolute(dir));
            for (leaf, kind) in real
                .and_then(|real| target.list(&real).ok())
                .unwrap_or_default()
                .iter()
            {
                let path = match leaf.strip_suffix(b".framework") {
                    _ if variable == VERSIONED_LIBRARY_PATH => dir.join(leaf),
                    Some(stem) => dir.join(leaf).join(stem),
                    None => continue,
                };
                offers.extend(on_disk(dyld, &path).map(|library| Offer {
                    variable,
                    path,
                    is_link: *kind == EntryKind::Link,
                    library,
                }));
            }
        }
    }
    offers
}

fn on_disk(dyld: &DyldState, path: &Name) -> Option<Identity> {
    let file = dyld
        .machine
        .target
        .file(&dyld.process.absolute(path), Case::Ignore)?;
    let binary = dyld.machine.binary(&file).ok()?;
    // dyld does not ask here whether a file of one slice has the right architecture.
    let image = match binary.universal {
        true => dyld.slice(Purpose::Link, &binary).ok()?,
        false => &binary.images[0],
    };
    Identity::of(image).filter(|_| {
        image.kind == Kind::Library && platforms::accepts(dyld.policy, dyld.platform, image)
    })
}

/// A library that is only assumed counts as older than any other.
fn in_cache(dyld: &DyldState, path: &Name) -> Option<Identity> {
    match &dyld.cache {
        Some(cache) => Identity::of(&cache.image(cache.file.index_of(path)?).ok()?),
        None => Some(Identity {
            install_name: dyld.cached_name(path)?,
            version: Version::default(),
        }),
    }
}
