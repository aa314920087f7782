//! Ranks the files that might be a missing library, which a *client* image needs. The fields of
//! [`Rank`] are the criteria.

use super::{Match, Nearness, NeededLibrary};
use crate::diagnose::Simulation;
use crate::model::{Dependency, FileRef, Image, Name};
use crate::package::{LibraryName, app};
use crate::vfs::Case;

/// How well a file's name matches the needed name, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameMatch {
    #[default]
    SameName,
    /// A symlink with the needed name could point to it, as `libz.so.1` does to `libz.so.1.3`.
    LinkTarget,
    OtherVersion,
}

/// Lower is better, and each field outweighs all the later ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The loader would reject the file.
    is_rejected: bool,
    is_other_version: bool,
    pub is_missing_symbols: bool,
    /// The client is universal, and has an architecture that the file does not.
    is_missing_slices: bool,
    name_match: NameMatch,
    /// Its compatibility version is below the one that the client was linked against.
    is_older: bool,
    /// Its current version is not the one that the client was linked against.
    is_other_build: bool,
    nearness: Nearness,
    distance: Distance,
}

/// How far a library is from its client. It is zero where the distance means nothing, such as in
/// the system's directories.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// The library is neither beside the client nor in a directory with a name like `lib`.
    is_unusual: bool,
    /// The number of `..` components in the relative path, and the number of others.
    up: usize,
    down: usize,
}

pub fn rank(sim: Simulation, wanted: &NeededLibrary, found: &Match) -> Rank {
    let (client, dependency) = (&sim.graph.nodes[wanted.client], wanted.dependency);
    let image = found.image.as_deref().ok();
    let macho = image.and_then(Image::macho);
    // For a framework, measure to the `.framework` directory, whichever symlink led to the binary.
    let tail = sim.loader.leaf_or_framework_path(&found.path);
    let dir = found.path.before(&tail).unwrap_or_default();
    let (coverage, client_file) = (found.coverage.as_ref(), client.file.as_ref());
    let is_declared = found.nearness == Nearness::Searched && sim.scope.bazel_rule.is_some();
    Rank {
        is_rejected: found.image.is_err(),
        is_other_version: found.name_match == NameMatch::OtherVersion,
        is_missing_symbols: coverage.is_some_and(|coverage| !coverage.missing.is_empty()),
        is_missing_slices: client_file
            .is_some_and(|file| is_missing_slices(sim, &found.file, file)),
        // The name is not held against a file in an intended directory. The target of a lost
        // symlink there must outrank a file with the exact name somewhere else. So must a library
        // that a Bazel rule declares.
        name_match: if found.nearness == Nearness::Intended || is_declared {
            NameMatch::SameName
        } else {
            found.name_match
        },
        is_older: is_older(image, dependency),
        is_other_build: macho.is_some_and(|it| it.current_version != dependency.current_version),
        nearness: found.nearness,
        distance: distance(&client.dir, &dir, found.nearness),
    }
}

fn is_older(image: Option<&Image>, dependency: &Dependency) -> bool {
    let macho = image.and_then(Image::macho);
    macho.is_some_and(|macho| macho.compatibility_version < dependency.compatibility_version)
}

fn distance(client_dir: &Name, dir: &Name, nearness: Nearness) -> Distance {
    let shared = dir.shared_depth(client_dir);
    let up = client_dir.components().count() - shared;
    let down = dir.components().count() - shared;
    let is_for_libraries = matches!(
        dir.components().next_back(),
        Some(b"lib" | b"lib64" | b"Frameworks" | b".dylibs")
    );
    match nearness {
        Nearness::OwnTree => Distance {
            is_unusual: up + down > 0 && !is_for_libraries,
            up,
            down,
        },
        Nearness::Searched => Distance {
            up,
            ..Distance::default()
        },
        _ => Distance::default(),
    }
}

/// Whether `client` has an architecture that `library` does not.
fn is_missing_slices(sim: Simulation, library: &FileRef, client: &FileRef) -> bool {
    let library = sim.machine.binary(library);
    let has = |arch| library.as_ref().is_ok_and(|file| file.has_family_of(arch));
    let client = sim.machine.binary(client);
    client.is_ok_and(|client| !client.archs().into_iter().all(has))
}

/// Compares a dependency's name with a file that was found at `path`, and whose real path is
/// `real`.
pub fn name_match(
    case: Case,
    dependency: &Dependency,
    real: &Name,
    path: &Name,
    image: Option<&Image>,
) -> NameMatch {
    let leaf = dependency.name.leaf();
    let versions = app::framework_version(&dependency.name).zip(app::framework_version(real));
    if versions.is_some_and(|(wanted, found)| wanted != found) {
        return NameMatch::OtherVersion;
    }
    if path.leaf() == leaf
        || (case == Case::Ignore && path.leaf().case_folded() == leaf.case_folded())
    {
        return NameMatch::SameName;
    }
    let install_name = image.and_then(|image| image.install_name.as_ref());
    let candidate_name = install_name.unwrap_or(path).leaf();
    let candidate = LibraryName::parse(&candidate_name);
    let wanted = LibraryName::parse(&leaf);
    // libfoo.1 may be a link to libfoo.1.2, but a library that calls itself 1.2 is not 1.3.
    let extends_name =
        candidate.stem == wanted.stem && candidate.version.starts_with(&wanted.version);
    if candidate_name == leaf || (extends_name && !is_older(image, dependency)) {
        NameMatch::LinkTarget
    } else {
        NameMatch::OtherVersion
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_criterion_outweighs_all_the_later_ones_together() {
        let worsenings: [fn(&mut Rank); 9] = [
            |rank| rank.is_rejected = true,
            |rank| rank.is_other_version = true,
            |rank| rank.is_missing_symbols = true,
            |rank| rank.is_missing_slices = true,
            |rank| rank.name_match = NameMatch::LinkTarget,
            |rank| rank.is_older = true,
            |rank| rank.is_other_build = true,
            |rank| rank.nearness = Nearness::Superseded,
            |rank| rank.distance.up = 9,
        ];
        for (index, worsen) in worsenings.iter().enumerate() {
            let (mut first, mut later) = (Rank::default(), Rank::default());
            worsen(&mut first);
            for worsen in &worsenings[index + 1..] {
                worsen(&mut later);
            }
            assert!(later < first, "{index}");
        }
    }

    #[test]
    fn in_its_own_tree_a_dir_for_libraries_beats_a_nearer_one() {
        let from_bin = |dir: &str, nearness| distance(&"/app/bin".into(), &dir.into(), nearness);
        let best_first = [
            "/app/bin",
            "/app/lib",
            "/app/deep/lib",
            "/app/bin/tests",
            "/app/tests",
        ];
        let distances = best_first.map(|dir| from_bin(dir, Nearness::OwnTree));
        assert!(distances.is_sorted_by(|a, b| a < b));
        assert_eq!(
            from_bin("/opt/a/lib", Nearness::Installed),
            from_bin("/app/b", Nearness::Installed)
        );
    }

    #[test]
    fn a_longer_version_may_be_the_target_of_a_link_and_another_one_is_not() {
        let compare = |case, wanted: &str, found: &str| {
            let (dependency, found) = (Dependency::required(wanted.into()), found.into());
            name_match(case, &dependency, &found, &found, None)
        };
        let elf = |found| compare(Case::Exact, "libz.so.1", found);
        assert_eq!(elf("/x/libz.so.1.2"), NameMatch::LinkTarget);
        assert_eq!(elf("/x/libz.so.12"), NameMatch::OtherVersion);
        let other_case = compare(Case::Ignore, "@rpath/libZ.dylib", "/x/libz.dylib");
        assert_eq!(other_case, NameMatch::SameName);
        let (a, b) = ("F.framework/Versions/A/F", "/F.framework/Versions/B/F");
        assert_eq!(compare(Case::Ignore, a, b), NameMatch::OtherVersion);
    }
}
