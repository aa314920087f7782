//! The order among files that might be the missing library.

use super::{Match, Nearness, Wanted};
use crate::diagnose::Simulation;
use crate::model::{Dependency, FileRef, Image, Name};
use crate::package::{LibraryName, app};
use crate::vfs::Case;

/// Best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    #[default]
    SameName,
    /// The file that a link of the wanted name would point to.
    LinkTarget,
    OtherVersion,
}

/// Lower is better, and an earlier field counts for more than all the later ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The loader would refuse it.
    is_refused: bool,
    is_other_version: bool,
    pub lacks_symbols: bool,
    /// It would leave another slice of the client without its library.
    lacks_slices: bool,
    likeness: Likeness,
    /// Its compatibility version is below the one that the client was linked to.
    is_older: bool,
    /// Its current version is not the one that the client was linked to.
    is_other_build: bool,
    nearness: Nearness,
    distance: Distance,
}

/// How far a library lies from its client, where that says anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// It is neither beside the client nor in a directory that is named for libraries.
    is_unusual: bool,
    up: usize,
    down: usize,
}

pub fn of(sim: Simulation, wanted: &Wanted, found: &Match) -> Rank {
    let (client, dependency) = (&sim.graph.nodes[wanted.client], wanted.dependency);
    let macho = found.image.as_deref().ok().and_then(Image::macho);
    // A framework is as near as its directory, whichever link leads to its binary.
    let dir = found
        .path
        .before(&sim.loader.search_tail(&found.path))
        .unwrap_or_default();
    Rank {
        is_refused: found.image.is_err(),
        is_other_version: found.likeness == Likeness::OtherVersion,
        lacks_symbols: found
            .coverage
            .as_ref()
            .is_some_and(|coverage| !coverage.missing.is_empty()),
        lacks_slices: client
            .file
            .as_ref()
            .is_some_and(|client| lacks_slices_of(sim, &found.file, client)),
        // Where the loader already looks, the target of a lost link beats a namesake elsewhere.
        likeness: if found.nearness == Nearness::Intended {
            Likeness::SameName
        } else {
            found.likeness
        },
        is_older: macho
            .is_some_and(|macho| macho.compatibility_version < dependency.compatibility_version),
        is_other_build: macho
            .is_some_and(|macho| macho.current_version != dependency.current_version),
        nearness: found.nearness,
        distance: distance(&client.dir, &dir, found.nearness),
    }
}

fn distance(client_dir: &Name, dir: &Name, nearness: Nearness) -> Distance {
    let shared = dir.shared_depth(client_dir);
    let (up, down) = (
        client_dir.components().count() - shared,
        dir.components().count() - shared,
    );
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

fn lacks_slices_of(sim: Simulation, library: &FileRef, client: &FileRef) -> bool {
    let [library, client] = [library, client].map(|file| {
        sim.machine
            .binary(file)
            .map(|file| file.archs())
            .unwrap_or_default()
    });
    client
        .iter()
        .any(|needed| library.iter().all(|own| own.family() != needed.family()))
}

/// How like the wanted library a file is, which was found at `path` and really lies at `real`.
pub fn likeness(
    case: Case,
    dependency: &Dependency,
    real: &Name,
    path: &Name,
    image: Option<&Image>,
) -> Likeness {
    let leaf = dependency.name.leaf();
    let versions = app::framework_version(&dependency.name).zip(app::framework_version(real));
    if versions.is_some_and(|(wanted, found)| wanted != found) {
        return Likeness::OtherVersion;
    }
    if path.leaf() == leaf
        || (case == Case::Ignore && path.leaf().case_folded() == leaf.case_folded())
    {
        return Likeness::SameName;
    }
    let own_name = image
        .and_then(|image| image.install_name.as_ref())
        .unwrap_or(path)
        .leaf();
    let (own, wanted) = (LibraryName::parse(&own_name), LibraryName::parse(&leaf));
    let macho = image.and_then(Image::macho);
    let is_older =
        macho.is_some_and(|macho| macho.compatibility_version < dependency.compatibility_version);
    // libfoo.1 may be a link to libfoo.1.2, but a library that calls itself 1.2 is not 1.3.
    if own_name == leaf
        || (own.stem == wanted.stem && own.version.starts_with(&wanted.version) && !is_older)
    {
        Likeness::LinkTarget
    } else {
        Likeness::OtherVersion
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_outweighs_all_the_later_ones_together() {
        let worsenings: [fn(&mut Rank); 9] = [
            |rank| rank.is_refused = true,
            |rank| rank.is_other_version = true,
            |rank| rank.lacks_symbols = true,
            |rank| rank.lacks_slices = true,
            |rank| rank.likeness = Likeness::LinkTarget,
            |rank| rank.is_older = true,
            |rank| rank.is_other_build = true,
            |rank| rank.nearness = Nearness::Superseded,
            |rank| rank.distance.up = 9,
        ];
        for (index, worsen) in worsenings.iter().enumerate() {
            let (mut one, mut later) = (Rank::default(), Rank::default());
            worsen(&mut one);
            worsenings[index + 1..]
                .iter()
                .for_each(|worsen| worsen(&mut later));
            assert!(later < one, "{index}");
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
        assert!(
            best_first
                .map(|dir| from_bin(dir, Nearness::OwnTree))
                .is_sorted_by(|a, b| a < b)
        );
        assert_eq!(
            from_bin("/opt/a/lib", Nearness::Installed),
            from_bin("/app/b", Nearness::Installed)
        );
    }

    #[test]
    fn a_longer_version_may_be_the_target_of_a_link_and_another_one_is_not() {
        let like = |case, wanted: &str, found: &str| {
            likeness(
                case,
                &Dependency::required(wanted.into()),
                &found.into(),
                &found.into(),
                None,
            )
        };
        assert_eq!(
            like(Case::Exact, "libz.so.1", "/x/libz.so.1.2"),
            Likeness::LinkTarget
        );
        assert_eq!(
            like(Case::Exact, "libz.so.1", "/x/libz.so.12"),
            Likeness::OtherVersion
        );
        assert_eq!(
            like(Case::Ignore, "@rpath/libZ.dylib", "/x/libz.dylib"),
            Likeness::SameName
        );
        assert_eq!(
            like(
                Case::Ignore,
                "F.framework/Versions/A/F",
                "/F.framework/Versions/B/F"
            ),
            Likeness::OtherVersion
        );
    }
}
