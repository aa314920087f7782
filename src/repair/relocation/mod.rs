//! Makes a directory tree relocatable: its binaries find their libraries wherever the tree is
//! moved. `bundle` and `fix --portable` both use this. They differ only in that `bundle` copies
//! outside libraries in, while `fix` can only switch to a copy that the tree already has.
//!
//! A *member* is a binary that the finished tree will contain. It is identified by its real path
//! before anything is copied. A *redirect* records that a dependency must be edited to lead to a
//! certain member, because the way it resolves today would not survive a move.
//!
//! 1. `resolve` loads every binary where it is, and records in `needs` the members, their
//!    redirects, and where their rpaths lead. It changes nothing. `linked`, `missing`, `external`
//!    and `stand_ins` decide on dependencies; `links`, `added` and `dlopen` find the files that no
//!    load command names.
//! 2. `place` chooses a path in the tree for each member, and plans the copies.
//! 3. `rewrite` edits each member so that it finds the same libraries by relative paths.
//!
//! `copy_tree` is a separate, last step for `--output`: it moves a plan into a copy of the tree.

mod added;
mod contents;
mod copy_tree;
mod dlopen;
mod external;
mod hashes;
mod linked;
mod links;
mod missing;
mod needs;
mod place;
mod queue;
mod resolve;
mod rewrite;
mod stand_ins;
mod strip;
mod tree_libraries;

use std::collections::BTreeMap;
use std::ffi::OsStr;

pub use added::Addition;
pub use copy_tree::{TreeCopy, copy_to};
pub use hashes::Hashes;
use needs::Needs;
use place::Placement;
pub use place::make_dir;

use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::Inventory;
use crate::model::*;
use crate::package::{Package, Supplier, app};

#[derive(Clone, Copy)]
pub struct Relocation<'a> {
    /// `scope.trees` are the directories to relocate.
    pub scope: &'a Scope,
    pub process: &'a Process,
    pub consent: &'a Consent,
    pub inventory: &'a Inventory,
    /// The kind of package that the first tree is.
    pub package: &'a Package,
    /// Whether outside libraries are copied in. If not, only the trees' own copies replace them.
    pub copies_libraries: bool,
    /// What `--add` names.
    pub additions: &'a [Addition],
    /// The program that strips the copies.
    pub strip: Option<&'a OsStr>,
}

impl Relocation<'_> {
    fn bundles_wheel(&self) -> bool {
        self.copies_libraries && self.package.is_wheel()
    }
}

/// The result of a relocation, apart from the changes in the draft.
#[derive(Default)]
pub struct Relocated {
    /// Every member's new path, by its old one.
    pub new_paths: BTreeMap<Name, Name>,
    pub hashes: Hashes,
    pub remarks: Vec<RelocationRemark>,
    /// The missing libraries that need no fix: they are already loaded when their client is, or
    /// they belong to the user's graphics driver.
    pub left_alone: Vec<FindingKey>,
    /// The programs that run with elevated privileges, such as setuid. They are not edited.
    pub privileged: BTreeMap<Name, Restriction>,
    /// The files with too little header padding for a new rpath. They may still load through an
    /// inherited rpath, so the caller decides whether these are errors.
    pub header_full_files: Vec<Finding>,
}

impl Relocated {
    pub fn new_path<'a>(&'a self, old: &'a Name) -> &'a Name {
        self.new_paths.get(old).unwrap_or(old)
    }
}

/// Something that the user should know about a relocation, and that its diff does not show.
#[derive(Clone)]
pub enum RelocationRemark {
    /// Libraries that are not copied, because someone else supplies them.
    LeftOut(Supplier, Vec<Name>),
    /// Copied libraries for which no license file was found.
    NoLicense(Vec<Name>),
    /// A private build of a system library is not copied, so the system's build will be used.
    PrivateBuildLeftOut(Name),
    DirCopied {
        from: Name,
        /// Relative to the top of the tree.
        to: Name,
    },
    /// Paths outside the tree that `client` may open at run time.
    NotShipped { client: Name, paths: Vec<Name> },
    /// Added libraries that no rpath leads to, relative to the top of the tree.
    OpenByPath(Vec<Name>),
    /// Paths that were copied in, but that `client` may still open in their original location.
    OpensOriginal { client: Name, paths: Vec<Name> },
    /// Absolute paths into the tree that are strings in `client`, and so cannot be edited.
    CompiledIn { client: Name, paths: Vec<Name> },
    /// An rpath that leads out of the tree is kept, because `dlopen` may need it.
    RpathKept { client: Name, dir: Name },
}

pub enum RelocationError {
    /// Errors in the binaries.
    Findings(Vec<Finding>),
    /// Why the job cannot be done at all.
    Obstacle(Obstacle),
}

impl From<Obstacle> for RelocationError {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

/// Plans the copies and the edits in `draft`, which must be empty.
pub fn relocate(draft: &mut Draft, job: Relocation) -> Result<Relocated, RelocationError> {
    added::check(job)?;
    let needs = resolve::resolve(draft.machine(), job);
    if !needs.failures.is_empty() {
        return Err(RelocationError::Findings(needs.failures));
    }
    let hashes = Hashes::of(draft.machine(), job, &needs)?;
    let placement = place::place(draft, job, &needs, &hashes)?;
    for mut replacement in needs.replacements.iter().cloned() {
        if let Some(library) = &mut replacement.library {
            *library = placement.new_path(library).clone();
        }
        draft.intent.replacements.insert(replacement);
    }
    draft.intent.left_to_user.extend(needs.left_to_user.clone());
    let header_full_files = rewrite::rewrite_members(draft, job, &needs, &placement)?;
    if !job.package.keeps_links() {
        place::copy_to_aliases(draft, &placement)?;
    }
    Ok(Relocated {
        privileged: needs.privileged.clone(),
        remarks: remarks(&needs, &placement, job),
        new_paths: placement.new_paths,
        hashes,
        left_alone: needs.left_alone,
        header_full_files,
    })
}

fn remarks(needs: &Needs, placement: &Placement, job: Relocation) -> Vec<RelocationRemark> {
    let mut remarks = Vec::new();
    for (from, to) in &placement.plugin_dirs {
        let (from, to) = (from.clone(), to.relative_to(job.package.top()));
        remarks.push(RelocationRemark::DirCopied { from, to });
    }
    if job.copies_libraries {
        let left_out = Vec::from_iter(&needs.left_out);
        for group in left_out.chunk_by(|(a, _), (b, _)| a == b) {
            let (supplier, _) = group[0];
            let names = group.iter().map(|(_, name)| name.clone()).collect();
            remarks.push(RelocationRemark::LeftOut(*supplier, names));
        }
    }
    let unreached = added::unreached(job, needs).map(|library| placement.new_path(library));
    let unreached = Vec::from_iter(unreached.map(|path| path.relative_to(job.package.top())));
    if !unreached.is_empty() {
        remarks.push(RelocationRemark::OpenByPath(unreached));
    }
    for (link, link_target) in &placement.dropped_links {
        let framework = app::enclosing_framework(link);
        remarks.push(RelocationRemark::NotShipped {
            client: framework.unwrap_or_else(|| link.clone()),
            paths: vec![link_target.clone()],
        });
    }
    let private_builds = needs.private_builds.iter().cloned();
    remarks.extend(private_builds.map(RelocationRemark::PrivateBuildLeftOut));
    remarks.extend(needs.run_time_remarks.iter().cloned());
    remarks
}
