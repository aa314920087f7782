//! Finds the files on the target that might be a missing library, and ranks them.
//!
//! This search is much wider than the loader's. `roots` chooses the directories to search (the
//! *search roots*), and `index` lists the files under each once. Files are compared by *stem*: the
//! name without its version and extension, such as `libz` for `libz.so.1`. There are up to three
//! passes:
//!
//! 1. Files whose name has the needed stem.
//! 2. If none of those is usable, nearby libraries whose install name or soname has the stem.
//! 3. If nothing was found at all, other releases whose version is part of the stem, such as
//!    `libpython3.11` for `libpython3.12`.
//!
//! Each file is then checked as the loader would check it, and `rank` orders the results.

mod index;
mod rank;
mod roots;

use std::sync::Arc;

use foldhash::HashSet;
pub use index::{Indexes, libraries_in};
pub use rank::NameMatch;
use rank::Rank;
pub use roots::{Depth, Nearness, SearchRoot, around as roots_around};

use super::{Scope, Simulation};
use crate::loader::{Loader, Machine};
use crate::model::*;
use crate::package::{LibraryName, Package, managers};
use crate::vfs::{Case, Target};

/// How many files with the same stem are opened under one search root.
const MAX_PER_ROOT: usize = 256;

/// A library that a client needs.
pub struct NeededLibrary<'a> {
    pub client: NodeId,
    pub dependency: &'a Dependency,
    /// The index of its edge in the graph, if it has one. The edge is needed to check symbols.
    pub edge: Option<usize>,
}

/// A file that is the needed library, or resembles it.
pub struct Match {
    /// The path that it was found at, which may be a symlink.
    pub path: Name,
    pub file: FileRef,
    pub name_match: NameMatch,
    pub nearness: Nearness,
    /// The slice that the loader would use, or why it would reject the file.
    pub image: Result<Arc<Image>, Outcome>,
    /// Which of the client's imports it provides.
    pub coverage: Option<Coverage>,
    rank: Rank,
}

impl Match {
    /// Whether this is the right library and would load, though it may be missing symbols.
    pub fn is_usable(&self) -> bool {
        self.image.is_ok() && self.name_match != NameMatch::OtherVersion
    }

    /// Whether it is usable and has all the symbols that the client needs.
    pub fn satisfies_client(&self) -> bool {
        self.is_usable() && !self.rank.is_missing_symbols
    }

    pub fn as_found(&self) -> Found {
        let status = match &self.image {
            Err(outcome) => FoundStatus::Unusable(outcome.clone()),
            Ok(image) if self.name_match == NameMatch::OtherVersion => {
                FoundStatus::OtherVersion(image.arch)
            }
            Ok(image) => FoundStatus::Usable(image.arch, self.coverage.clone()),
        };
        Found {
            path: self.path.clone(),
            status,
        }
    }
}

/// Returns the files that might be the library, best first. `intended` are the directories that the
/// client or the user already points to.
pub fn matches(sim: Simulation, wanted: &NeededLibrary, intended: &[Name]) -> Vec<Match> {
    let name = LibraryName::parse(&wanted.dependency.name.leaf());
    let intended = index::narrow_dirs(sim, intended, &name)
        .into_iter()
        .map(|dir| SearchRoot::new(dir, 0, Nearness::Intended));
    let mut roots: Vec<SearchRoot> = intended.chain(roots::around(sim, wanted.client)).collect();
    roots.sort_by_key(|root| (root.nearness, root.depth));
    let stem = &name.stem;
    let mut found = search(sim, wanted, &roots, |root| {
        index::files_with_stem(sim.target(), sim.scope, root, stem)
    });
    if !found.iter().any(Match::is_usable) {
        // This pass opens every library, so only the nearest roots are searched.
        roots.retain(|root| root.nearness <= Nearness::OwnTree);
        found.extend(search(sim, wanted, &roots, |root| {
            index::libraries_with_install_name_stem(sim, root, stem)
        }));
    }
    if found.is_empty() {
        roots.retain(|root| root.nearness == Nearness::Intended);
        found = search(sim, wanted, &roots, |root| {
            index::other_releases(sim, root, &name)
        });
    }
    // Of several paths to one file, keep the one that ends like the needed name, because it takes
    // the smallest edit. Then prefer one that survives a package upgrade.
    let tail = sim.loader.leaf_or_framework_path(&wanted.dependency.name);
    found.sort_by_cached_key(|Match { path, rank, .. }| {
        let is_unstable = !managers::is_stable_path(path);
        (*rank, !path.ends_with(&tail), is_unstable, path.clone())
    });
    let mut seen = HashSet::default();
    found.retain(|found| seen.insert(found.file.id));
    found.retain(|found| !sim.process.without_files.contains(&found.file.path));
    found
}

/// Returns the best usable library for a dependency called `name`, if `client` had one.
pub fn usable_library(sim: Simulation, client: NodeId, name: &Name) -> Option<Name> {
    usable_libraries(sim, client, name).next()
}

/// Like [`usable_library`], but returns all of them, best first.
pub fn usable_libraries(
    sim: Simulation,
    client: NodeId,
    name: &Name,
) -> impl Iterator<Item = Name> + use<> {
    let wanted = NeededLibrary {
        client,
        dependency: &Dependency::required(name.clone()),
        edge: None,
    };
    let all = matches(sim, &wanted, &[]).into_iter();
    all.filter(Match::is_usable).map(|found| found.path)
}

/// Returns the files named `leaf` in the directories that the user gave, with `--search` or in the
/// loader's environment variables.
pub fn find_in_given_dirs(
    target: &Target,
    process: &Process,
    scope: &Scope,
    loader: &dyn Loader,
    leaf: &Name,
) -> Vec<Name> {
    let variables = loader.constants().search_variables.iter();
    let values = variables.filter_map(|variable| process.variable(variable.name));
    let dirs = values.flat_map(Name::split_at_colons);
    let roots = dirs
        .filter(Name::is_absolute)
        .map(|dir| SearchRoot::new(dir, 0, Nearness::Intended))
        .chain(roots::searched(scope));
    let stem = LibraryName::parse(leaf).stem;
    let all = roots.flat_map(|root| index::files_with_stem(target, scope, &root, &stem));
    all.filter(|path| path.leaf() == *leaf).collect()
}

/// Returns the installed libraries that a name passed to `dlopen` may mean, best first. This needs
/// no load, so it works when the program is unknown.
pub fn find_installed(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    loader: &dyn Loader,
    name: &Name,
) -> Vec<Name> {
    let (target, leaf) = (&machine.target, name.leaf());
    let wanted = LibraryName::parse(&leaf);
    let stems = [wanted.stem.clone(), Name::concat(&[b"lib", &wanted.stem])];
    let mut paths = Vec::new();
    for root in roots::of_machine(target, process, scope, loader) {
        for stem in &stems {
            paths.extend(index::files_with_stem(target, scope, &root, stem));
        }
    }
    let format = loader.runtime().format();
    paths.retain(|path| {
        let version = LibraryName::parse(&path.leaf()).version;
        version.starts_with(&wanted.version)
            && machine.subject(path).is_ok_and(|file| {
                file.binary.kind() == Kind::Library && file.binary.format() == format
            })
    });
    paths.sort_by_key(|path| path.leaf() != leaf);
    paths
}

/// Returns the files that rank equally with the best match but have different contents. If there
/// are any, the user has to choose.
pub fn tied_with_best(target: &Target, matches: &[Match]) -> Vec<Name> {
    let Some((best, rest)) = matches.split_first() else {
        return Vec::new();
    };
    rest.iter()
        .filter(|other| other.rank == best.rank && !target.same_content(&best.file, &other.file))
        .map(|other| other.path.clone())
        .collect()
}

/// Runs one pass: examines the files that `paths_in` returns for each of `roots`.
fn search(
    sim: Simulation,
    wanted: &NeededLibrary,
    roots: &[SearchRoot],
    paths_in: impl Fn(&SearchRoot) -> Vec<Name>,
) -> Vec<Match> {
    let leaf = wanted.dependency.name.leaf();
    let mut found: Vec<Match> = Vec::new();
    let mut seen = HashSet::default();
    for root in roots {
        // Skip the audited tree once a nearer copy fits. In a tree of many similar packages,
        // each client would otherwise examine every other package's copy.
        let is_audited_tree = root.depth == Depth::All && root.nearness != Nearness::Searched;
        let is_exact =
            |near: &Match| near.satisfies_client() && near.name_match == NameMatch::SameName;
        if is_audited_tree && found.iter().any(is_exact) {
            continue;
        }
        let mut paths = paths_in(root);
        paths.sort_by_key(|path| !path.ends_with(&leaf));
        paths.truncate(MAX_PER_ROOT);
        let fresh = paths.into_iter().filter(|path| seen.insert(path.clone()));
        found.extend(fresh.filter_map(|path| examine(sim, wanted, path, root.nearness)));
    }
    found
}

/// Checks and ranks the file at `path`. Returns `None` if it is not worth reporting.
fn examine(
    sim: Simulation,
    wanted: &NeededLibrary,
    path: Name,
    nearness: Nearness,
) -> Option<Match> {
    let client = sim.path(wanted.client);
    let file = sim.target().file(&path, Case::Exact)?;
    if file.path == *client || belongs_to_other_package(client, &path, nearness) {
        return None;
    }
    let image = sim.accepted_slice(wanted.dependency, &file);
    let slice = image.as_deref().ok();
    let case = sim.loader.constants().letter_case;
    let name_match = rank::name_match(case, wanted.dependency, &file.path, &path, slice);
    // Report a file that is not a library only if it has the exact name, with an extension. A
    // name without one, such as a framework's, is shared with headers and programs.
    let is_no_library = matches!(image, Err(Outcome::Unreadable(_) | Outcome::WrongKind(_)));
    if is_no_library && (name_match != NameMatch::SameName || !path.leaf().contains(&b'.')) {
        return None;
    }
    let coverage = wanted.edge.zip(slice).and_then(|(edge, slice)| {
        sim.loader
            .coverage(sim.machine, sim.graph, edge, &file, slice)
    });
    let mut found = Match {
        path,
        file,
        name_match,
        nearness,
        image,
        coverage,
        rank: Rank::default(),
    };
    found.rank = rank::rank(sim, wanted, &found);
    found.path = managers::stable_path(sim.target(), &found.path).unwrap_or(found.path);
    Some(found)
}

/// Whether the client is in one app or wheel and `library` is in another, which will not be there
/// at run time. A directory that the client or the user points to is exempt.
fn belongs_to_other_package(client: &Name, library: &Name, nearness: Nearness) -> bool {
    let (Some(_), Some(package)) = (Package::around(client), Package::around(library)) else {
        return false;
    };
    if client.is_under(package.top()) {
        return false;
    }
    match nearness {
        Nearness::Intended => false,
        // No rpath can point into an archive.
        Nearness::Searched => package.is_packed(),
        _ => true,
    }
}
