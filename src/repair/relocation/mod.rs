//! The one way in which a tree is made independent of where it lies.
//!
//! 1. `resolve` loads every binary where it is, and records what each dependency and rpath leads to. `missing` settles
//!    the libraries that those loads do not find, `stand_ins` those that they find only by accident, and `run_time`,
//!    `searched` and `held_paths` those that only `dlopen` would. `links` takes the links that leave the tree,
//!    and `added` what the user names.
//! 2. `place` copies in what lies outside, if that is asked for, through `strip` if that is. Otherwise `shipped` picks the
//!    tree's own copy.
//! 3. `rewrite` gives each binary the fewest edits that lead it to the same libraries by relative paths.
//!
//! `destination` then puts the result elsewhere, if that is asked for. A *member* is a binary of the finished tree, and
//! is known by its real path before any copying. To *pin* a dependency is to give it a new way to its library.

mod added;
mod contents;
mod destination;
mod hashes;
mod held_paths;
mod hints;
mod left_out;
mod links;
mod missing;
mod place;
mod queue;
mod resolve;
mod rewrite;
mod run_time;
mod searched;
mod shipped;
mod stand_ins;
mod strip;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

pub use added::Addition;
pub use destination::{Move, copy_to};
pub use hashes::Hashes;
pub use place::make_dir;
use rewrite::Rewriter;

use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::Inventory;
use crate::model::*;
use crate::package::{Package, Supplier, app};

#[derive(Clone, Copy)]
pub struct Relocation<'a> {
    /// Its trees are what is relocated.
    pub scope: &'a Scope,
    pub process: &'a Process,
    pub consent: &'a Consent,
    pub inventory: &'a Inventory,
    /// What the first of the trees is.
    pub package: &'a Package,
    /// Libraries are copied in from outside. Otherwise the trees' own copies take their places.
    pub copies_in: bool,
    pub additions: &'a [Addition],
    /// The program that strips the copies.
    pub strip: Option<&'a OsStr>,
}

impl Relocation<'_> {
    /// Whether libraries are copied into a wheel.
    fn bundles_wheel(&self) -> bool {
        self.copies_in && self.package.is_wheel()
    }
}

#[derive(Default)]
pub struct Relocated {
    /// Every member's new path, by its old one.
    pub places: BTreeMap<Name, Name>,
    pub hashes: Hashes,
    pub remarks: Vec<RelocationRemark>,
    /// The libraries that are not found, and are not meant to be: they are loaded first, or are the user's driver.
    pub left_alone: Vec<FindingKey>,
    /// The programs that run with more rights than their user. They are not edited.
    pub privileged: BTreeMap<Name, Restriction>,
    /// The files that had no room for a new rpath. Another file's rpath may yet serve them.
    pub without_room: Vec<Finding>,
}

/// What a relocation does, or leaves undone, that its diff does not show.
#[derive(Clone)]
pub enum RelocationRemark {
    LeftOut(Supplier, Vec<Name>),
    /// Copied libraries for which no license file was found.
    NoLicense(Vec<Name>),
    /// A private build of a library, for which the system's will stand in.
    PrivateBuildLeftOut(Name),
    DirCopied {
        from: Name,
        /// From the top of the tree.
        to: Name,
    },
    /// What a binary may open at run time, outside the tree.
    NotShipped {
        client: Name,
        paths: Vec<Name>,
    },
    /// The places, from the top of the tree, of the added libraries that no rpath leads to.
    OpenByPath(Vec<Name>),
    /// What has been copied, and a binary may look for in its old place.
    OpensOriginal {
        client: Name,
        paths: Vec<Name>,
    },
    /// The absolute paths into the tree that a binary holds as data, where no edit reaches.
    CompiledIn {
        client: Name,
        paths: Vec<Name>,
    },
    RpathKept {
        client: Name,
        dir: Name,
    },
}

pub enum Refusal {
    /// What is wrong with the binaries.
    Findings(Vec<Finding>),
    /// Why the job cannot be done at all.
    Obstacle(Obstacle),
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

/// Leaves the copies and the edits in `draft`, which must be empty.
pub fn relocate(draft: &mut Draft, job: Relocation) -> Result<Relocated, Refusal> {
    added::check(job)?;
    let needs = resolve::needs(draft.machine(), job);
    if !needs.failures.is_empty() {
        return Err(Refusal::Findings(needs.failures));
    }
    let hashes = Hashes::of(draft.machine(), job, &needs)?;
    let places = place::place(draft, job, &needs, &hashes)?;
    for (client, dependency, library) in &needs.replacements {
        let library = library.as_ref().map(|path| places.of_member(path));
        draft.intent.replace(client, dependency, library);
    }
    for dependency in &needs.left_to_user {
        draft.intent.give_up(dependency);
    }
    let (mut failures, mut without_room) = (Vec::new(), Vec::new());
    let mut rewritten = BTreeSet::new();
    // A library that the tree has already is rewritten as the member that it is.
    let (own, copies): (Vec<_>, Vec<_>) =
        (needs.members.iter()).partition(|(old, _)| places.of_member(old) == *old);
    for (old, member) in own.into_iter().chain(copies) {
        let new = places.of_member(old);
        // The loader would ignore a relative path in a privileged program, which may work as it is once it is installed.
        if !rewritten.insert(new) || needs.privileged.contains_key(old) {
            continue;
        }
        let rewriter = Rewriter {
            job,
            needs: &needs,
            places: &places,
            old,
            new,
            member,
        };
        match rewriter.rewrite(draft) {
            Ok(lack_of_room) => without_room.extend(lack_of_room.map(|why| refusal(job, why, old))),
            Err(issue) => failures.push(refusal(job, issue, old)),
        }
    }
    if !failures.is_empty() {
        return Err(Refusal::Findings(failures));
    }
    if !job.package.keeps_links() {
        place::copy_to_aliases(draft, &places)?;
    }
    Ok(Relocated {
        privileged: needs.privileged.clone(),
        remarks: remarks(&needs, &places, job),
        places: places.members,
        hashes,
        left_alone: needs.left_alone,
        without_room,
    })
}

fn refusal(job: Relocation, issue: Issue, file: &Name) -> Finding {
    let mut finding = Finding::refusal(issue, file);
    if finding.code() == Code::HeaderFull && !job.consent.drop_optional_commands {
        finding.advice.push(Advice::DropOptionalCommands);
    }
    finding
}

fn remarks(
    needs: &resolve::Needs,
    places: &place::Places,
    job: Relocation,
) -> Vec<RelocationRemark> {
    let mut remarks = Vec::new();
    for (from, to) in &places.plugin_dirs {
        let (from, to) = (from.clone(), to.relative_to(job.package.top()));
        remarks.push(RelocationRemark::DirCopied { from, to });
    }
    if job.copies_in {
        for same in Vec::from_iter(&needs.left_out).chunk_by(|one, other| one.0 == other.0) {
            let names = same.iter().map(|(_, name)| name.clone()).collect();
            remarks.push(RelocationRemark::LeftOut(same[0].0, names));
        }
    }
    let unreached = added::unreached(job, needs)
        .map(|library| places.of_member(library).relative_to(job.package.top()));
    let unreached: Vec<Name> = unreached.collect();
    if !unreached.is_empty() {
        remarks.push(RelocationRemark::OpenByPath(unreached));
    }
    for (link, end) in &places.dropped_links {
        let framework = app::enclosing_framework(link);
        remarks.push(RelocationRemark::NotShipped {
            client: framework.unwrap_or_else(|| link.clone()),
            paths: vec![end.clone()],
        });
    }
    let private_builds = needs.private_builds.iter().cloned();
    remarks.extend(private_builds.map(RelocationRemark::PrivateBuildLeftOut));
    remarks.extend(needs.run_time_remarks.iter().cloned());
    remarks
}
