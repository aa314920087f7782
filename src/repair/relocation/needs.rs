//! What a tree needs in order to be relocatable: the result of step 1 (`resolve.rs`), from which
//! the later steps plan the copies and edits.
//!
//! A *member* is a binary that the finished tree will contain. Every path here is a real path from
//! before anything is copied.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::RelocationRemark;
use crate::diagnose::Reach;
use crate::diagnose::audit::NonPortableLink;
use crate::model::*;
use crate::package::Supplier;
use crate::repair::intent::Replacement;

#[derive(Default)]
pub struct Needs {
    pub members: BTreeMap<Name, TreeMember>,
    /// The outside directories that are copied whole, each with the member that finds it by a
    /// relative path, if there is one.
    pub copied_dirs: BTreeMap<Name, Option<Name>>,
    /// The symbolic links that a move would break, and that are repaired.
    pub links: Vec<NonPortableLink>,
    /// The dependencies that are meant to resolve to a different file afterward.
    pub replacements: HashSet<Replacement>,
    /// The names of the dependencies that will still come from outside the tree.
    pub external_dependencies: HashSet<Name>,
    /// The file names and install names that several members share.
    pub ambiguous_names: HashSet<Name>,
    /// The file names of the libraries that someone else supplies.
    pub left_out: BTreeSet<(Supplier, Name)>,
    /// The dependencies that a wheel's user must supply, because the wheel loses its path to them.
    pub left_to_user: HashSet<Name>,
    /// The private builds of system libraries that are not copied.
    pub private_builds: BTreeSet<Name>,
    /// The missing libraries that need no fix.
    pub left_alone: Vec<FindingKey>,
    /// The programs that run with elevated privileges, such as setuid.
    pub privileged: BTreeMap<Name, Restriction>,
    pub run_time_remarks: Vec<RelocationRemark>,
    /// The errors that prevent the relocation. Nothing may be written unless this is empty.
    pub failures: Vec<Finding>,
}

#[derive(Default)]
pub struct TreeMember {
    /// The directories in the tree that its `@loader_path` or `$ORIGIN` expands to. There are
    /// several if it is opened through links.
    pub origins: BTreeSet<Name>,
    /// Where each of its rpaths leads today.
    pub rpaths: HashMap<Name, Reach>,
    /// Its rpaths that lead out of the tree, and must be kept.
    pub needed_rpaths: HashSet<Name>,
    /// Its rpaths through which a redirected dependency resolves today.
    pub superseded_rpaths: HashSet<Name>,
    /// The members that it links.
    pub libraries: BTreeSet<Name>,
    /// By name, the dependencies that would no longer resolve after a move.
    pub redirects: BTreeMap<Name, Redirect>,
    /// The members that it opens with `dlopen`, by the name that it passes.
    pub opens: BTreeMap<Name, Name>,
    pub removed_dependencies: BTreeSet<Name>,
    /// The new names of dependencies that are not shipped.
    pub renamed_dependencies: BTreeMap<Name, Name>,
}

/// The member that a dependency must be edited to lead to.
pub struct Redirect {
    pub library: Name,
    pub source: RedirectSource,
}

/// How the loader arrived at a library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RedirectSource {
    Search,
    /// It reused a library that was already loaded. The result of a search overrides this.
    AlreadyLoaded,
}

impl TreeMember {
    pub fn redirect_targets(&self) -> impl Iterator<Item = &Name> {
        self.redirects.values().map(|redirect| &redirect.library)
    }
}

impl Needs {
    /// Allows a dependency to resolve to `library` afterward, or with `None` to the system's.
    pub fn allow_replacement(&mut self, client: &Name, dependency: &Name, library: Option<&Name>) {
        let replacement = Replacement::new(client, dependency, library);
        self.replacements.insert(replacement);
    }

    /// Keeps the planner from fixing the error if `client` cannot find `dependency`.
    pub fn leave_unfixed(&mut self, client: &Name, dependency: &Name) {
        let finding = Finding::refusal(Issue::NotLoaded(Purpose::Link), client);
        self.left_alone
            .push(finding.with_dependency(dependency).key());
    }

    pub fn record_left_out(&mut self, supplier: Supplier, dependency: &Name) {
        self.left_out.insert((supplier, dependency.leaf()));
    }

    pub fn is_in_copied_dir(&self, path: &Name) -> bool {
        self.copied_dirs.keys().any(|dir| path.is_under(dir))
    }

    /// The libraries that `client` depends on, at any depth. `direct` gives a member's direct ones.
    pub fn transitive_dependencies<'a, Libraries: Iterator<Item = &'a Name>>(
        &'a self,
        client: &'a Name,
        direct: impl Fn(&'a TreeMember) -> Libraries,
    ) -> BTreeSet<&'a Name> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![client]);
        while let Some(client) = pending.pop() {
            let libraries = self.members.get(client).into_iter().flat_map(&direct);
            pending.extend(libraries.filter(|library| reached.insert(*library)));
        }
        reached
    }
}
