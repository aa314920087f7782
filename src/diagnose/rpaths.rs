//! Where each rpath of a load leads, worked out once however many libraries are looked for through it.

use std::cell::OnceCell;

use super::Simulation;
use crate::model::{Name, NodeId};
use crate::package::{app, bazel, builds, managers};
use crate::vfs::DirIndex;

/// With fewer rpaths than this, asking each directory for a name is quicker than listing them.
const FEWEST_TO_INDEX: usize = 32;

pub struct Rpath<'a> {
    pub owner: NodeId,
    pub entry: &'a Name,
    /// Where it leads, as an absolute path. `None` if a token's value is not known.
    pub place: Option<Name>,
    /// The real directory there.
    pub dir: Option<Name>,
    /// The real directory that it was meant to name, if it is misspelt or relative.
    pub meant: Option<Name>,
    /// It leads nowhere, and looks like several directories in one entry.
    pub is_list: bool,
    pub is_relative: bool,
    /// The length of the token of another loader that it starts with.
    pub foreign_token: Option<usize>,
    pub bazel_label: Option<Name>,
    pub purpose: Option<RpathPurpose>,
}

/// Why an rpath may be right although nothing is there yet.
pub enum RpathPurpose {
    EmbeddedIn(Name),
    PackageManager,
}

pub struct Rpaths<'a> {
    pub sim: Simulation<'a>,
    by_owner: Vec<OnceCell<Own<'a>>>,
}

struct Own<'a> {
    rpaths: Vec<Rpath<'a>>,
    /// Of the directories that they lead to, and of those that they were meant to.
    indexes: Option<[DirIndex; 2]>,
}

impl<'a> Rpaths<'a> {
    pub fn new(sim: Simulation<'a>) -> Self {
        Self {
            sim,
            by_owner: sim.graph.nodes.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    fn own(&self, owner: NodeId) -> &Own<'a> {
        self.by_owner[owner].get_or_init(|| {
            let entries = self.sim.graph.nodes[owner].rpaths();
            let rpaths: Vec<Rpath> = entries
                .iter()
                .map(|entry| follow(self.sim, owner, entry))
                .collect();
            let index = |of: for<'r> fn(&'r Rpath) -> &'r Option<Name>| {
                let mut index = DirIndex::default();
                for rpath in &rpaths {
                    match of(rpath) {
                        _ if rpath.is_list => index.push_unlisted(),
                        Some(dir) => {
                            index.push(self.sim.target(), &self.sim.process.absolute(dir));
                        }
                        None => index.push_empty(),
                    }
                }
                index
            };
            let indexes = (rpaths.len() >= FEWEST_TO_INDEX)
                .then(|| [index(|rpath| &rpath.place), index(|rpath| &rpath.meant)]);
            Own { rpaths, indexes }
        })
    }

    pub fn owners_for(&self, client: NodeId) -> impl Iterator<Item = NodeId> {
        self.sim.loader.rpath_owners(self.sim.graph, client)
    }

    /// The client's rpaths and those that it inherits.
    pub fn of_client(&self, client: NodeId) -> impl Iterator<Item = &Rpath<'a>> {
        self.owners_for(client)
            .flat_map(|owner| &self.own(owner).rpaths)
    }

    /// Those of an image's rpaths in whose directories `tail` may be, each with its place among them.
    pub fn that_may_lead_to(&self, owner: NodeId, tail: &[u8]) -> Vec<(usize, &Rpath<'a>)> {
        self.narrowed(owner, tail, 0)
    }

    /// The same for the directories that they were meant to name.
    pub fn that_may_be_meant_for(&self, owner: NodeId, tail: &[u8]) -> Vec<(usize, &Rpath<'a>)> {
        self.narrowed(owner, tail, 1)
    }

    fn narrowed(&self, owner: NodeId, tail: &[u8], index: usize) -> Vec<(usize, &Rpath<'a>)> {
        let Own { rpaths, indexes } = self.own(owner);
        match indexes {
            Some(indexes) => indexes[index]
                .may_hold(tail)
                .into_iter()
                .map(|at| (at, &rpaths[at]))
                .collect(),
            None => rpaths.iter().enumerate().collect(),
        }
    }
}

fn follow<'a>(sim: Simulation, owner: NodeId, entry: &'a Name) -> Rpath<'a> {
    let place = sim.place_of(owner, entry);
    let dir = place.as_ref().and_then(|place| sim.target().dir(place));
    let is_relative = sim.loader.is_relative(entry);
    let meant = match sim.loader.respell(entry) {
        Some((_, respelt)) => sim
            .place_of(owner, &respelt)
            .and_then(|place| sim.target().dir(&place)),
        None if is_relative => sim.real_dir(&sim.graph.nodes[owner].dir.join(entry)),
        None => None,
    };
    let first = Name::new(entry.split(|byte| *byte == b':').next().unwrap_or_default());
    let app = place
        .as_ref()
        .and_then(|place| app::embedding_in(sim.path(owner), &place.normalized()));
    let is_managers = managers::is_shared_prefix(entry) && !builds::looks_like_build_path(entry);
    let is_list = entry.contains(&b':') && dir.is_none();
    Rpath {
        owner,
        entry,
        place,
        dir,
        meant: meant.filter(|_| !is_list),
        is_list,
        is_relative,
        foreign_token: sim.loader.respell(&first).map(|(len, _)| len),
        bazel_label: bazel::label_in(entry),
        purpose: app
            .map(RpathPurpose::EmbeddedIn)
            .or(is_managers.then_some(RpathPurpose::PackageManager)),
    }
}
