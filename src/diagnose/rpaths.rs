//! Resolves the rpaths of a load to directories, once, however many libraries are searched in them.
//!
//! A Bazel binary may have thousands of rpaths and as many libraries. For an image with many
//! rpaths, the directories are therefore listed into an index, which gives the few that may contain
//! a given *tail*: the part of a dependency's name that is appended to each rpath.

use std::cell::OnceCell;

use super::Simulation;
use crate::model::{Name, NodeId};
use crate::package::{app, bazel, builds, managers};
use crate::vfs::DirIndex;

/// With fewer rpaths than this, looking a name up in each directory is faster than indexing them.
const FEWEST_TO_INDEX: usize = 32;

/// An rpath, with the directory that it leads to and the one that was probably intended.
pub struct ResolvedRpath<'a> {
    /// The image that contains the rpath.
    pub owner: NodeId,
    /// Its index among the rpaths of `owner`.
    pub position: usize,
    /// The rpath as it is written.
    pub entry: &'a Name,
    /// The absolute path that it expands to. `None` if the value of a token is unknown.
    pub expanded: Option<Name>,
    /// The real path of that directory, if it exists.
    pub dir: Option<Name>,
    /// The existing directory that its author meant: with the right token if it has another
    /// loader's, or relative to its owner if it is relative to the working directory.
    pub intended_dir: Option<Name>,
    /// It does not resolve, and looks like a colon-separated list of directories.
    pub is_list: bool,
    /// It is relative to the working directory.
    pub is_relative: bool,
    /// If it starts with another loader's token, such as `$ORIGIN` in a Mach-O file, its length.
    pub foreign_token_len: Option<usize>,
    /// The Bazel target whose library the directory is named after.
    pub bazel_label: Option<Name>,
    pub purpose: Option<RpathPurpose>,
}

/// Why an rpath may be correct although its directory is still empty.
pub enum RpathPurpose {
    /// This app embeds its libraries there.
    EmbeddedIn(Name),
    /// A package manager installs libraries there.
    PackageManager,
}

/// The rpaths of each image of a load, resolved when they are first needed.
pub struct RpathCache<'a> {
    pub sim: Simulation<'a>,
    by_owner: Vec<OnceCell<ImageRpaths<'a>>>,
}

struct ImageRpaths<'a> {
    rpaths: Vec<ResolvedRpath<'a>>,
    /// Both indexes are `None` if there are only a few rpaths.
    expanded_dirs: Option<DirIndex>,
    intended_dirs: Option<DirIndex>,
}

impl<'a> RpathCache<'a> {
    pub fn new(sim: Simulation<'a>) -> Self {
        Self {
            sim,
            by_owner: sim.graph.nodes.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    fn of_image(&self, owner: NodeId) -> &ImageRpaths<'a> {
        self.by_owner[owner].get_or_init(|| {
            let sim = self.sim;
            let entries = sim.graph.nodes[owner].rpaths().iter().enumerate();
            let rpaths = Vec::from_iter(entries.map(|(at, entry)| resolve(sim, owner, at, entry)));
            ImageRpaths {
                expanded_dirs: index(sim, &rpaths, |rpath| rpath.expanded.as_ref()),
                intended_dirs: index(sim, &rpaths, |rpath| rpath.intended_dir.as_ref()),
                rpaths,
            }
        })
    }

    /// Returns the images whose rpaths apply to `client`, in the loader's order.
    pub fn owners_for(&self, client: NodeId) -> impl Iterator<Item = NodeId> {
        self.sim.loader.rpath_owners(self.sim.graph, client)
    }

    /// Returns the client's own rpaths and those that it inherits.
    pub fn of_client(&self, client: NodeId) -> impl Iterator<Item = &ResolvedRpath<'a>> {
        self.owners_for(client)
            .flat_map(|owner| &self.of_image(owner).rpaths)
    }

    /// Returns the rpaths of `owner` whose directory may contain `tail`.
    pub fn may_lead_to(&self, owner: NodeId, tail: &[u8]) -> Vec<&ResolvedRpath<'a>> {
        let image = self.of_image(owner);
        image.select(image.expanded_dirs.as_ref(), tail)
    }

    /// Returns the rpaths of `owner` whose intended directory may contain `tail`.
    pub fn may_be_meant_for(&self, owner: NodeId, tail: &[u8]) -> Vec<&ResolvedRpath<'a>> {
        let image = self.of_image(owner);
        image.select(image.intended_dirs.as_ref(), tail)
    }
}

impl<'a> ImageRpaths<'a> {
    fn select(&self, index: Option<&DirIndex>, tail: &[u8]) -> Vec<&ResolvedRpath<'a>> {
        let Some(index) = index else {
            return self.rpaths.iter().collect();
        };
        let positions = index.may_contain(tail).into_iter();
        positions.map(|at| &self.rpaths[at]).collect()
    }
}

/// Indexes the directory that `dir_of` gives for each rpath, if there are enough rpaths.
fn index(
    sim: Simulation,
    rpaths: &[ResolvedRpath],
    dir_of: for<'r> fn(&'r ResolvedRpath) -> Option<&'r Name>,
) -> Option<DirIndex> {
    if rpaths.len() < FEWEST_TO_INDEX {
        return None;
    }
    let mut index = DirIndex::default();
    for rpath in rpaths {
        if rpath.is_list {
            index.push_unlisted();
        } else if let Some(dir) = dir_of(rpath) {
            index.push(sim.target(), &sim.process.absolute(dir));
        } else {
            index.push_empty();
        }
    }
    Some(index)
}

fn resolve<'a>(
    sim: Simulation,
    owner: NodeId,
    position: usize,
    entry: &'a Name,
) -> ResolvedRpath<'a> {
    let expanded = sim.expand_absolute(owner, entry);
    let dir = expanded.as_ref().and_then(|path| sim.target().dir(path));
    let is_relative = sim.loader.is_relative(entry);
    let is_list = entry.contains(&b':') && dir.is_none();
    let intended_dir = if is_list {
        None
    } else if let Some((_, corrected)) = sim.loader.correct_origin_token(entry) {
        sim.expand_absolute(owner, &corrected)
            .and_then(|path| sim.target().dir(&path))
    } else if is_relative {
        sim.real_dir(&sim.graph.nodes[owner].dir.join(entry))
    } else {
        None
    };
    let purpose = if let Some(path) = &expanded
        && let Some(app) = app::app_with_frameworks_dir(sim.path(owner), &path.normalized())
    {
        Some(RpathPurpose::EmbeddedIn(app))
    } else if managers::is_shared_prefix(entry) && !builds::looks_like_build_path(entry) {
        Some(RpathPurpose::PackageManager)
    } else {
        None
    };
    let first_part = entry.split_at_colons().next().unwrap_or_default();
    let foreign_token = sim.loader.correct_origin_token(&first_part);
    ResolvedRpath {
        owner,
        position,
        entry,
        expanded,
        dir,
        intended_dir,
        is_list,
        is_relative,
        foreign_token_len: foreign_token.map(|(len, _)| len),
        bazel_label: bazel::label_in(entry),
        purpose,
    }
}
