//! Explains missing libraries that will come from a *required package*: one that the audited
//! package declares that it depends on.
//!
//! A wheel, or a Debian, conda or npm package, is often checked before it is installed. Its
//! required packages are then absent, and a library that one of them provides is not an error.

use foldhash::HashMap;

use super::Inventory;
use crate::diagnose::Simulation;
use crate::loader::Machine;
use crate::model::*;
use crate::package::declared::{self, Declared};
use crate::package::file_lists::is_lost;

/// The packages in the audited trees, by top directory.
pub struct PackageDependencies(HashMap<Name, AuditedPackage>);

struct AuditedPackage {
    declared: Declared,
    /// The names of the libraries that its binaries need, sorted.
    needed: Vec<Name>,
}

impl PackageDependencies {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let mut by_top: HashMap<Name, Vec<&Name>> = HashMap::default();
        for path in inventory.metadata_dirs.iter().chain(&inventory.manifests) {
            by_top
                .entry(declared::package_top_dir(path))
                .or_default()
                .push(path);
        }
        let mut all = HashMap::default();
        for (top, dirs) in by_top {
            // Several packages in one directory are an installed environment, in which a missing
            // library really is missing.
            if let [dir] = dirs[..]
                && let Some(declared) = Declared::read(&machine.target, dir)
            {
                let needed = Vec::new();
                all.insert(top, AuditedPackage { declared, needed });
            }
        }
        // A wheel or npm package inside a Debian or conda package counts as part of the outer one.
        let outer = all.iter().filter(|(_, it)| it.declared.is_deb_or_conda());
        let outer: Vec<Name> = outer.map(|(top, _)| top.clone()).collect();
        all.retain(|top, package| package.declared.is_deb_or_conda() || !top.is_under_any(&outer));
        if all.is_empty() {
            return Self(all);
        }
        for file in &inventory.binaries {
            let top = file.file.path.ancestors().find(|dir| all.contains_key(dir));
            if let Some(package) = top.and_then(|top| all.get_mut(&top)) {
                let names = file.binary.images[0].dependency_names();
                package.needed.extend(names.cloned());
            }
        }
        for package in all.values_mut() {
            package.needed.sort();
            package.needed.dedup();
        }
        Self(all)
    }

    /// The innermost package that contains `path`.
    fn package_of(&self, path: &Name) -> Option<&AuditedPackage> {
        if self.0.is_empty() {
            return None;
        }
        path.ancestors().find_map(|dir| self.0.get(&dir))
    }

    /// The packages required by the package that contains `path`.
    pub fn declared_for(&self, path: &Name) -> &[Name] {
        self.package_of(path)
            .map_or(&[], |package| &package.declared.packages)
    }

    /// Whether `path` is in a package that is always installed at the same location.
    pub fn has_fixed_location(&self, path: &Name) -> bool {
        self.package_of(path)
            .is_some_and(|package| package.declared.has_fixed_location())
    }

    /// Whether `library` may be loaded together with `client`. False only if they are in different
    /// packages, and the client's package does not depend on the library's.
    pub fn may_share_process(&self, client: &Name, library: &Name) -> bool {
        let (Some(ours), Some(theirs)) = (self.package_of(client), self.package_of(library)) else {
            return true;
        };
        ours.declared.top == theirs.declared.top || ours.declared.depends_on(&theirs.declared)
    }

    /// Returns the issue to report instead of `failure`, if installing the client's package will
    /// or may provide the library of `edge`.
    ///
    /// The first of these that applies decides:
    ///
    /// 1. Installation corrects the library's path: `LeftToInstaller`.
    /// 2. The package has, or should have, its own copy: `None`.
    /// 3. A required package evidently provides it: `LeftToRequiredPackage`.
    /// 4. A required package may provide it: `MayBeInRequiredPackage`. This is only a guess, so it
    ///    does not excuse a missing symbol.
    pub fn explain(&self, sim: Simulation, edge: &Edge, failure: &Finding) -> Option<Issue> {
        let client = sim.path(edge.client?);
        let AuditedPackage { declared, needed } = self.package_of(client)?;
        let issue = Box::new(failure.issue.clone());
        // conda replaces a placeholder path in the client when it installs the package.
        let path_after_install = declared.once_installed(client, &edge.dependency.name);
        let installed_file = path_after_install.and_then(|path| Some(sim.file(&path)?.path));
        if installed_file.is_some() && installed_file == failure.library {
            return Some(Issue::LeftToInstaller(issue));
        }
        if has_own_copy(sim, declared, edge, failure) {
            return None;
        }
        let tried = edge.all_tried().map(|attempt| attempt.path.clone());
        match declared.supplier(&edge.dependency.name, tried) {
            Some(package) => Some(Issue::LeftToRequiredPackage(issue, package.clone())),
            None if failure.code() == Code::SymbolNotFound => None,
            None => {
                let package = declared
                    .package_that_may_provide_any(needed)
                    .or_else(|| declared.package_that_may_pull_in(&edge.dependency.name, needed))?;
                Some(Issue::MayBeInRequiredPackage(issue, package.clone()))
            }
        }
    }
}

/// Whether a package has the library of `edge` itself, even as a broken or deleted file.
fn has_own_copy(sim: Simulation, package: &Declared, edge: &Edge, failure: &Finding) -> bool {
    use Outcome::{Malformed, Unreadable, WrongArch};
    let tried = edge.tried.iter();
    let broken =
        tried.filter(|it| matches!(it.outcome, Unreadable(_) | WrongArch { .. } | Malformed(_)));
    let mut copies = broken
        .map(|attempt| &attempt.path)
        .chain(edge.resolved.map(|node| sim.path(node)))
        .chain(&failure.library);
    let leaf = edge.dependency.name.leaf();
    copies.any(|path| path.is_under(&package.top))
        || (package.listed.iter()).any(|path| path.leaf() == leaf && is_lost(sim.target(), path))
}
