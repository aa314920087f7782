//! Files that might be the missing library, ranked by how well each would serve.

use std::sync::Arc;

use bstr::ByteSlice;

use super::library_name::LibraryName;
use super::nearby::{Nearness, Place};
use super::{Doctor, layout, plural};
use crate::loader::dyld::{self, Policy};
use crate::loader::{self, Coverage};
use crate::model::{
    Dependency, FileRef, Format, Found, Graph, Image, Kind, Name, NodeId, Outcome, Unreadable,
};
use crate::target::Case;

/// How many files of one stem are opened in one place.
const MAX_PER_PLACE: usize = 256;

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    SameName,
    /// The file that a link of the wanted name would point to.
    LinkTarget,
    OtherVersion,
}

pub struct Candidate {
    /// By the name that it was found under, which may be a link.
    pub path: Name,
    pub file: FileRef,
    pub likeness: Likeness,
    pub nearness: Nearness,

    /// The slice that would be used, or why none can be.
    pub image: Result<Arc<Image>, Outcome>,
    pub coverage: Option<Coverage>,
    rank: Rank,
}

/// Unusable, of another version, short of symbols, short of slices, by likeness,
/// older than linked, not the linked build, by distance.
type Rank = (
    bool,
    bool,
    bool,
    bool,
    Likeness,
    bool,
    bool,
    Nearness,
    (bool, usize, usize),
);

impl Candidate {
    /// The right library, though perhaps short of symbols.
    pub fn is_usable(&self) -> bool {
        self.image.is_ok() && self.likeness != Likeness::OtherVersion
    }

    pub fn missing_symbols(&self) -> &[Name] {
        self.coverage
            .as_ref()
            .map_or(&[], |coverage| &coverage.missing)
    }

    pub fn fits(&self) -> bool {
        self.is_usable() && self.missing_symbols().is_empty()
    }

    pub fn describe(&self) -> Found {
        let remark = match (&self.image, &self.coverage) {
            (Err(outcome), _) => outcome.to_string(),
            (Ok(image), _) if self.likeness == Likeness::OtherVersion => {
                format!("{}, another version", image.arch)
            }
            (
                Ok(image),
                Some(Coverage {
                    needed: needed @ 1..,
                    missing,
                }),
            ) => match (&missing[..], needed) {
                ([], 1) => format!("{}, has the 1 symbol needed", image.arch),
                ([], _) => format!("{}, has all {needed} symbols needed", image.arch),
                ([first, ..], _) => {
                    format!(
                        "{}, lacks {} of {} needed: {first}",
                        image.arch,
                        missing.len(),
                        plural(*needed, "symbol")
                    )
                }
            },
            (Ok(image), _) => image.arch.to_string(),
        };
        Found {
            path: self.path.clone(),
            remark,
        }
    }
}

pub struct Wanted<'a> {
    pub graph: &'a Graph,
    pub client: NodeId,
    pub dependency: &'a Dependency,
    /// The edge that asks for it, if there is one.
    pub edge: Option<usize>,
}

impl Doctor<'_> {
    /// Best first. `intended` are folders that the file or the user already points to.
    pub(super) fn candidates(&self, wanted: &Wanted, intended: &[Name]) -> Vec<Candidate> {
        let name = &wanted.dependency.name;
        let leaf = name.leaf();
        let parsed = LibraryName::parse(&leaf);
        let intended = intended.iter().map(|folder| Place {
            folder: folder.clone(),
            depth: 0,
            nearness: Nearness::Intended,
        });
        let mut places: Vec<Place> = intended
            .chain(self.places(wanted.graph, wanted.client))
            .collect();
        places.sort_by_key(|place| (place.nearness, place.depth));
        let gather = |find: &dyn Fn(&Place) -> Vec<Name>| {
            let mut found: Vec<Candidate> = Vec::new();
            let mut seen = foldhash::HashSet::default();
            for place in &places {
                // In a tree of many like packages, each client would otherwise weigh every other package's copy.
                let is_whole_audit = place.depth == u8::MAX && place.nearness != Nearness::Searched;
                if is_whole_audit
                    && found
                        .iter()
                        .any(|near| near.fits() && near.likeness == Likeness::SameName)
                {
                    continue;
                }
                let mut paths = find(place);
                paths.sort_by_key(|path| !path.ends_with(&leaf));
                let fresh = paths
                    .into_iter()
                    .take(MAX_PER_PLACE)
                    .filter(|path| seen.insert(path.clone()));
                found.extend(
                    fresh.filter_map(|path| self.examine(wanted, &parsed, path, place.nearness)),
                );
            }
            found
        };
        let mut candidates = gather(&|place| self.named_like(place, &parsed.stem));
        if !candidates.iter().any(Candidate::is_usable) {
            let is_close = |place: &Place| place.nearness <= Nearness::OwnTree;
            candidates.extend(gather(&|place| {
                if is_close(place) {
                    self.installed_like(place, &parsed.stem)
                } else {
                    Vec::new()
                }
            }));
        }
        if candidates.is_empty() {
            let is_renamed = |path: &Name| LibraryName::parse(&path.leaf()).is_release_of(&parsed);
            let relatives = |place: &Place| {
                if place.nearness == Nearness::Intended {
                    self.libraries_in(place)
                } else {
                    Vec::new()
                }
            };
            candidates = gather(&|place| relatives(place).into_iter().filter(is_renamed).collect());
        }
        // Of the several ways to one file, the one that ends as the name does needs the smallest edit.
        let tail = dyld::framework_tail(name).unwrap_or_else(|| name.leaf());
        let is_stable = |path: &Name| {
            path.contains_str("/opt/")
                && !path.contains_str("/Cellar/")
                && path.components().count() > 4
        };
        candidates.sort_by_cached_key(|found| {
            (
                found.rank,
                !found.path.ends_with(&tail),
                !is_stable(&found.path),
                found.path.clone(),
            )
        });
        let mut seen = foldhash::HashSet::default();
        candidates.retain(|candidate| seen.insert(candidate.file.id));
        candidates
    }

    /// Where a library is that `client` would need, if it asked for it.
    pub fn locate(&self, graph: &Graph, client: NodeId, name: &Name) -> Option<Name> {
        let wanted = Wanted {
            graph,
            client,
            dependency: &Dependency::required(name.clone()),
            edge: None,
        };
        self.candidates(&wanted, &[])
            .into_iter()
            .find(Candidate::is_usable)
            .map(|found| found.path)
    }

    /// The files that rank with the best one but have other content.
    pub(super) fn rivals(&self, candidates: &[Candidate]) -> Vec<Name> {
        let Some((best, rest)) = candidates.split_first() else {
            return Vec::new();
        };
        let rivals = rest
            .iter()
            .filter(|other| other.rank == best.rank && !self.same_content(&best.file, &other.file));
        rivals.map(|rival| rival.path.clone()).collect()
    }

    pub(super) fn same_content(&self, a: &FileRef, b: &FileRef) -> bool {
        let fingerprint = |file| {
            self.machine
                .target
                .open(file)
                .and_then(|source| source.fingerprint())
                .ok()
        };
        a.id == b.id
            || (a.id.len == b.id.len
                && fingerprint(a).is_some_and(|first| Some(first) == fingerprint(b)))
    }

    fn examine(
        &self,
        wanted: &Wanted,
        parsed: &LibraryName,
        path: Name,
        nearness: Nearness,
    ) -> Option<Candidate> {
        let (graph, dependency) = (wanted.graph, wanted.dependency);
        let client = &graph.nodes[wanted.client];
        let file = self
            .machine
            .target
            .file(&path, Case::Exact)
            .filter(|file| file.path != client.path)?;
        // What another app or wheel ships will not be there for this one, and nothing can point into an archive.
        let is_anothers = |package: Name| {
            !client.path.is_under(&package)
                && (nearness != Nearness::Searched || layout::is_wheel(&package))
        };
        if layout::package_of(&client.path)
            .and(layout::package_of(&path))
            .is_some_and(is_anothers)
            && nearness != Nearness::Intended
        {
            return None;
        }
        let image = self.usable_slice(graph, dependency, &file);
        let likeness = likeness(
            graph.context.format,
            dependency,
            parsed,
            &file,
            &path,
            image.as_deref().ok(),
        );
        match &image {
            Err(Outcome::Unreadable(_) | Outcome::WrongKind(_))
                if likeness != Likeness::SameName =>
            {
                return None;
            }
            // A name without an extension, such as a framework's, is shared with headers and programs.
            Err(Outcome::Unreadable(_) | Outcome::WrongKind(_)) if !path.leaf().contains(&b'.') => {
                return None;
            }
            _ => {}
        }
        let slice = image.as_deref().ok();
        let coverage = wanted
            .edge
            .zip(slice)
            .and_then(|(edge, slice)| loader::coverage(self.machine, graph, edge, &file, slice));
        let macho = slice.and_then(Image::macho);
        // A framework is as near as its folder, whichever link leads to its binary.
        let folder = Name::new(
            &path[..path.len()
                - dyld::framework_tail(&path)
                    .unwrap_or_else(|| path.leaf())
                    .len()],
        );
        let shared = folder.shared_depth(&client.folder);
        let (up, down) = (
            client.folder.components().count() - shared,
            folder.components().count() - shared,
        );
        let is_usual = up + down == 0
            || matches!(
                folder.components().next_back(),
                Some(b"lib" | b"lib64" | b"Frameworks" | b".dylibs")
            );
        let distance = match nearness {
            Nearness::OwnTree => (!is_usual, up, down),
            Nearness::Searched => (false, up, 0),
            _ => (false, 0, 0),
        };
        let rank = (
            image.is_err(),
            likeness == Likeness::OtherVersion,
            coverage
                .as_ref()
                .is_some_and(|coverage| !coverage.missing.is_empty()),
            client
                .file
                .as_ref()
                .is_some_and(|client| self.lacks_slices_of(&file, client)),
            // Where the loader already looks, the lost link's target beats a namesake elsewhere.
            if nearness == Nearness::Intended {
                Likeness::SameName
            } else {
                likeness
            },
            macho.is_some_and(|macho| {
                macho.compatibility_version < dependency.compatibility_version
            }),
            macho.is_some_and(|macho| macho.current_version != dependency.current_version),
            nearness,
            distance,
        );
        let path = layout::stable_path(&self.machine.target, &path);
        Some(Candidate {
            path,
            file,
            likeness,
            nearness,
            image,
            coverage,
            rank,
        })
    }

    fn lacks_slices_of(&self, library: &FileRef, client: &FileRef) -> bool {
        let archs = |file| {
            self.machine
                .binary(file)
                .map(|binary| binary.archs())
                .unwrap_or_default()
        };
        archs(client).iter().any(|needed| {
            archs(library)
                .iter()
                .all(|own| own.family() != needed.family())
        })
    }

    pub(super) fn usable_slice(
        &self,
        graph: &Graph,
        dependency: &Dependency,
        file: &FileRef,
    ) -> Result<Arc<Image>, Outcome> {
        let context = &graph.context;
        let binary = self.machine.binary(file).map_err(Outcome::Unreadable)?;
        let image = match (context.format, binary.format()) {
            (Format::MachO, Format::MachO) => dyld::best_slice(&binary, context.arch),
            (Format::Elf, Format::Elf) => binary
                .images
                .iter()
                .find(|image| image.arch == context.arch),
            (_, Format::Elf) => {
                return Err(Outcome::Unreadable(Unreadable::Other(
                    "an ELF file, built for Linux",
                )));
            }
            (_, Format::MachO) => {
                return Err(Outcome::Unreadable(Unreadable::Other(
                    "a Mach-O file, built for macOS",
                )));
            }
        };
        let image = image.ok_or_else(|| Outcome::WrongArch {
            have: binary.archs(),
            universal: binary.universal,
        })?;
        match image.macho().zip(context.platform) {
            _ if image.kind != Kind::Library => Err(Outcome::WrongKind(image.kind)),
            Some((macho, platform)) if !dyld::accepts_platform(platform, macho) => {
                Err(Outcome::WrongPlatform(macho.build().platform))
            }
            Some((macho, _))
                if Policy(context.version).checks_compatibility_of(macho)
                    && macho.compatibility_version < dependency.compatibility_version =>
            {
                Err(Outcome::IncompatibleVersion(macho.compatibility_version))
            }
            _ => Ok(image.clone()),
        }
    }
}

fn likeness(
    format: Format,
    dependency: &Dependency,
    parsed: &LibraryName,
    file: &FileRef,
    path: &Name,
    image: Option<&Image>,
) -> Likeness {
    let wanted = &dependency.name;
    let leaf = wanted.leaf();
    let framework_version = |path: &Name| {
        let folder = path.parent();
        (folder.parent().leaf() == "Versions" && folder.leaf() != "Current").then(|| folder.leaf())
    };
    if framework_version(wanted)
        .zip(framework_version(&file.path))
        .is_some_and(|(wanted, found)| wanted != found)
    {
        return Likeness::OtherVersion;
    }
    if path.leaf() == leaf
        || (format == Format::MachO && path.leaf().case_folded() == leaf.case_folded())
    {
        return Likeness::SameName;
    }
    let own_name = image
        .and_then(|image| image.install_name.as_ref())
        .map_or_else(|| path.leaf(), Name::leaf);
    let own = LibraryName::parse(&own_name);
    // libfoo.1 may be a link to libfoo.1.2, but a library that calls itself 1.2 is not 1.3.
    let is_older = image
        .and_then(Image::macho)
        .is_some_and(|macho| macho.compatibility_version < dependency.compatibility_version);
    match own_name == leaf
        || (own.stem == parsed.stem && own.version.starts_with(&parsed.version) && !is_older)
    {
        true => Likeness::LinkTarget,
        false => Likeness::OtherVersion,
    }
}
