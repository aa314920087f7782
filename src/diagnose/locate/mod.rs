//! Finding the files that might be a missing library, and ranking them by how well each would serve.

mod index;
mod places;
mod rank;

use std::sync::Arc;

use foldhash::HashSet;
pub use index::{Indexes, libraries_in};
pub use places::{Depth, Nearness, Place, around as places_around};
pub use rank::Likeness;
use rank::Rank;

use super::{Scope, Simulation};
use crate::loader::{Loader, Machine};
use crate::model::*;
use crate::package::{LibraryName, Package, managers};
use crate::vfs::{Case, Target};

/// How many files of one stem are opened in one place.
const MAX_PER_PLACE: usize = 256;

/// A library that a client needs.
pub struct Wanted<'a> {
    pub client: NodeId,
    pub dependency: &'a Dependency,
    /// The edge that asks for it, if there is one.
    pub edge: Option<usize>,
}

/// A file that is the wanted library, or is like it.
pub struct Match {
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

impl Match {
    /// The right library, though perhaps short of symbols.
    pub fn is_usable(&self) -> bool {
        self.image.is_ok() && self.likeness != Likeness::OtherVersion
    }

    pub fn fits(&self) -> bool {
        self.is_usable() && !self.rank.lacks_symbols
    }

    pub fn as_found(&self) -> Found {
        let standing = match &self.image {
            Err(outcome) => Standing::Unusable(outcome.clone()),
            Ok(image) if self.likeness == Likeness::OtherVersion => {
                Standing::OtherVersion(image.arch)
            }
            Ok(image) => Standing::Usable(image.arch, self.coverage.clone()),
        };
        Found {
            path: self.path.clone(),
            standing,
        }
    }
}

/// Best first. `intended` are directories that the file or the user already points to.
pub fn matches(sim: Simulation, wanted: &Wanted, intended: &[Name]) -> Vec<Match> {
    let name = LibraryName::parse(&wanted.dependency.name.leaf());
    let intended = index::worth_a_look(sim, intended, &name)
        .into_iter()
        .map(|dir| Place::new(dir, 0, Nearness::Intended));
    let mut places: Vec<Place> = intended.chain(places::around(sim, wanted.client)).collect();
    places.sort_by_key(|place| (place.nearness, place.depth));
    let search = Search {
        sim,
        wanted,
        name,
        places,
    };

    let mut found =
        search.gather(|place| index::named_like(sim.target(), sim.scope, place, &search.name.stem));
    if !found.iter().any(Match::is_usable) {
        found.extend(search.gather(|place| search.by_install_name(place)));
    }
    if found.is_empty() {
        found = search.gather(|place| search.other_releases(place));
    }
    // Of the several ways to one file, the one that ends as the name does needs the smallest edit.
    let tail = sim.loader.search_tail(&wanted.dependency.name);
    found.sort_by_cached_key(|one| {
        (
            one.rank,
            !one.path.ends_with(&tail),
            !managers::is_stable_path(&one.path),
            one.path.clone(),
        )
    });
    let mut seen = HashSet::default();
    found.retain(|one| seen.insert(one.file.id));
    found
}

pub fn usable_library(sim: Simulation, client: NodeId, name: &Name) -> Option<Name> {
    usable_libraries(sim, client, name).next()
}

/// Best first.
pub fn usable_libraries(
    sim: Simulation,
    client: NodeId,
    name: &Name,
) -> impl Iterator<Item = Name> + use<> {
    let wanted = Wanted {
        client,
        dependency: &Dependency::required(name.clone()),
        edge: None,
    };
    let all = matches(sim, &wanted, &[]).into_iter();
    all.filter(Match::is_usable).map(|found| found.path)
}

/// The files of this name in the directories that the user has given, with `--search` or in the loader's variables.
pub fn given_as(
    target: &Target,
    process: &Process,
    scope: &Scope,
    loader: &dyn Loader,
    leaf: &Name,
) -> Vec<Name> {
    let values =
        (loader.constants().search_variables.iter()).filter_map(|one| process.variable(one.name));
    let dirs = values.flat_map(|value| value.split(|&byte| byte == b':').map(Name::new));
    let places = (dirs.filter(Name::is_absolute))
        .map(|dir| Place::new(dir, 0, Nearness::Intended))
        .chain(places::searched(scope));
    let stem = LibraryName::parse(leaf).stem;
    let all = places.flat_map(|place| index::named_like(target, scope, &place, &stem));
    all.filter(|path| path.leaf() == *leaf).collect()
}

/// The installed files that a name given to `dlopen` may mean, best first, when not even the program is known.
pub fn installed_as(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    loader: &dyn Loader,
    name: &Name,
) -> Vec<Name> {
    let (target, leaf) = (&machine.target, name.leaf());
    let wanted = LibraryName::parse(&leaf);
    let stems = [wanted.stem.clone(), Name::concat(&[b"lib", &wanted.stem])];
    let places = places::of_machine(target, process, scope, loader);
    let all = places.iter().flat_map(|place| {
        stems
            .iter()
            .flat_map(move |stem| index::named_like(target, scope, place, stem))
    });
    let is_library = |path: &Name| {
        machine.subject(path).is_ok_and(|file| {
            file.binary.kind() == Kind::Library && file.binary.format() == loader.runtime().format()
        })
    };
    let is_of_that_version = |path: &Name| {
        LibraryName::parse(&path.leaf())
            .version
            .starts_with(&wanted.version)
    };
    let mut paths: Vec<Name> = all
        .filter(|path| is_library(path) && is_of_that_version(path))
        .collect();
    paths.sort_by_key(|path| path.leaf() != leaf);
    paths
}

/// The variable, and the value for it, that adds a library's directory to the search with the least other effect.
pub fn variable_leading_to(
    loader: &dyn Loader,
    graph: Option<&Graph>,
    process: &Process,
    library: &Name,
) -> (&'static str, Name) {
    let variable = loader.launch_variable(graph, library);
    let dir = library
        .before(&loader.search_tail(library))
        .unwrap_or_default();
    let rest = process
        .variable(variable.name)
        .cloned()
        .unwrap_or(variable.defaults.into());
    (
        variable.name,
        if rest.is_empty() {
            dir
        } else {
            Name::concat(&[&rest, b":", &dir])
        },
    )
}

/// The files that rank with the best one but have other content.
pub fn rivals(target: &Target, matches: &[Match]) -> Vec<Name> {
    let Some((best, rest)) = matches.split_first() else {
        return Vec::new();
    };
    let rivals = rest
        .iter()
        .filter(|other| other.rank == best.rank && !target.same_content(&best.file, &other.file));
    rivals.map(|rival| rival.path.clone()).collect()
}

struct Search<'a> {
    sim: Simulation<'a>,
    wanted: &'a Wanted<'a>,
    name: LibraryName,
    places: Vec<Place>,
}

impl Search<'_> {
    fn gather(&self, paths_in: impl Fn(&Place) -> Vec<Name>) -> Vec<Match> {
        let leaf = self.wanted.dependency.name.leaf();
        let mut found: Vec<Match> = Vec::new();
        let mut seen = HashSet::default();
        for place in &self.places {
            // In a tree of many like packages, each client would otherwise weigh every other package's copy.
            let is_whole_audit = place.depth == Depth::All && place.nearness != Nearness::Searched;
            if is_whole_audit
                && found
                    .iter()
                    .any(|near| near.fits() && near.likeness == Likeness::SameName)
            {
                continue;
            }
            let mut paths = paths_in(place);
            paths.sort_by_key(|path| !path.ends_with(&leaf));
            let fresh = paths
                .into_iter()
                .take(MAX_PER_PLACE)
                .filter(|path| seen.insert(path.clone()));
            found.extend(fresh.filter_map(|path| self.examine(path, place.nearness)));
        }
        found
    }

    /// This opens every library, so only the near places are searched.
    fn by_install_name(&self, place: &Place) -> Vec<Name> {
        if place.nearness > Nearness::OwnTree {
            return Vec::new();
        }
        index::installed_like(self.sim, place, &self.name.stem)
    }

    fn other_releases(&self, place: &Place) -> Vec<Name> {
        if place.nearness != Nearness::Intended {
            return Vec::new();
        }
        index::other_releases(self.sim, place, &self.name)
    }

    fn examine(&self, path: Name, nearness: Nearness) -> Option<Match> {
        let Self { sim, wanted, .. } = *self;
        let client = sim.path(wanted.client);
        let file = sim
            .target()
            .file(&path, Case::Exact)
            .filter(|file| file.path != *client)?;
        if is_another_packages(client, &path, nearness) {
            return None;
        }
        let image = sim.accepted_slice(wanted.dependency, &file);
        let slice = image.as_deref().ok();
        let likeness = rank::likeness(
            sim.loader.constants().letter_case,
            wanted.dependency,
            &file.path,
            &path,
            slice,
        );
        // A name without an extension, such as a framework's, is shared with headers and programs.
        let is_no_library = matches!(image, Err(Outcome::Unreadable(_) | Outcome::WrongKind(_)));
        if is_no_library && (likeness != Likeness::SameName || !path.leaf().contains(&b'.')) {
            return None;
        }
        let coverage = wanted.edge.zip(slice).and_then(|(edge, slice)| {
            sim.loader
                .coverage(sim.machine, sim.graph, edge, &file, slice)
        });
        let mut found = Match {
            path,
            file,
            likeness,
            nearness,
            image,
            coverage,
            rank: Rank::default(),
        };
        found.rank = rank::of(sim, wanted, &found);
        found.path = managers::stable_path(sim.target(), &found.path).unwrap_or(found.path);
        Some(found)
    }
}

/// What another app or wheel ships will not be there for this one, unless the user says to look there.
fn is_another_packages(client: &Name, library: &Name, nearness: Nearness) -> bool {
    let (Some(_), Some(theirs)) = (Package::around(client), Package::around(library)) else {
        return false;
    };
    match nearness {
        _ if client.is_under(theirs.top()) => false,
        Nearness::Intended => false,
        // Nothing can point into an archive.
        Nearness::Searched => theirs.is_packed(),
        _ => true,
    }
}
