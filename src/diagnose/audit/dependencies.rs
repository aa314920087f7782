//! Libraries that a package leaves to the packages that it depends on, which are not installed yet.

use foldhash::HashMap;

use super::Inventory;
use crate::diagnose::Simulation;
use crate::loader::Machine;
use crate::model::*;
use crate::package::declared::{self, Declared};

/// By each package's top, with the libraries that its files name.
pub struct Dependencies(HashMap<Name, (Declared, Vec<Name>)>);

impl Dependencies {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let mut by_top: HashMap<Name, Vec<&Name>> = HashMap::default();
        for dir in inventory
            .metadata_dirs
            .iter()
            .chain(&inventory.descriptions)
        {
            by_top.entry(declared::top_of(dir)).or_default().push(dir);
        }
        // Several make an environment, in which what is missing is really missing.
        let single = by_top.into_iter().filter(|(_, dirs)| dirs.len() == 1);
        let declared = single.filter_map(|(top, dirs)| {
            Some((top, (Declared::of(&machine.target, dirs[0])?, Vec::new())))
        });
        let mut all: HashMap<Name, (Declared, Vec<Name>)> = declared.collect();
        // A wheel's metadata inside a Debian or conda package is only a part of its files.
        let outer: Vec<Name> = all
            .iter()
            .filter(|(_, (declared, _))| declared.is_of_distribution())
            .map(|(top, _)| top.clone())
            .collect();
        all.retain(|top, (declared, _)| {
            declared.is_of_distribution() || !outer.iter().any(|outer| top.is_under(outer))
        });
        if all.is_empty() {
            return Self(all);
        }
        for file in &inventory.binaries {
            let top = file.file.path.ancestors().find(|dir| all.contains_key(dir));
            if let Some((_, needed)) = top.and_then(|top| all.get_mut(&top)) {
                needed.extend(
                    file.binary.images[0]
                        .dependencies
                        .iter()
                        .map(|need| need.name.clone()),
                );
            }
        }
        for (_, needed) in all.values_mut() {
            needed.sort();
            needed.dedup();
        }
        Self(all)
    }

    fn around(&self, path: &Name) -> Option<&(Declared, Vec<Name>)> {
        if self.0.is_empty() {
            return None;
        }
        path.ancestors().find_map(|dir| self.0.get(&dir))
    }

    /// The packages that the one around a file depends on.
    pub fn declared_for(&self, path: &Name) -> &[Name] {
        self.around(path)
            .map_or(&[], |(declared, _)| &declared.packages)
    }

    pub fn has_fixed_place(&self, path: &Name) -> bool {
        self.around(path)
            .is_some_and(|(declared, _)| declared.has_fixed_place())
    }

    /// Whether two files can be in one process. Those of two packages can if the first depends on the second.
    pub fn may_meet(&self, client: &Name, library: &Name) -> bool {
        match (self.around(client), self.around(library)) {
            (Some((ours, _)), Some((theirs, _))) => {
                ours.top == theirs.top || ours.depends_on(theirs)
            }
            _ => true,
        }
    }

    /// The issue in place of `fault`, if a dependency brings the library of an edge and the package has none itself.
    pub fn supplying(&self, sim: Simulation, edge: &Edge, fault: &Finding) -> Option<Issue> {
        let graph = sim.graph;
        let client = &graph.nodes[edge.client?].path;
        let (declared, needed) = self.around(client)?;
        let issue = Box::new(fault.issue.clone());
        let installed = declared.once_installed(client, &edge.dependency.name);
        let installed = installed.and_then(|path| Some(sim.file(&path)?.path));
        if installed.is_some() && installed == fault.library {
            return Some(Issue::LeftToInstaller(issue));
        }
        let is_own = |path: &Name| path.is_under(&declared.top);
        let met_own_file = edge.tried.iter().any(|attempt| {
            is_own(&attempt.path)
                && matches!(
                    attempt.outcome,
                    Outcome::Unreadable(_) | Outcome::WrongArch { .. } | Outcome::Malformed(_)
                )
        });
        let resolved = edge.resolved.map(|node| &graph.nodes[node].path);
        let was_own = (declared.lost.iter()).any(|path| path.leaf() == edge.dependency.name.leaf());
        if met_own_file || was_own || resolved.into_iter().chain(&fault.library).any(is_own) {
            return None;
        }
        let tried = edge.all_tried().map(|attempt| attempt.path.clone());
        match declared.supplier(&edge.dependency.name, tried) {
            Some(package) => Some(Issue::LeftToDependency(issue, package.clone())),
            None if fault.code() == Code::SymbolNotFound => None,
            None => {
                let package = (declared.unexplained(needed))
                    .or_else(|| declared.indirect_supplier(&edge.dependency.name, needed))?;
                Some(Issue::MayBeInDependency(issue, package.clone()))
            }
        }
    }
}
