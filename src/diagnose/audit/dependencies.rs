//! Libraries that a package leaves to the packages that it depends on, which are not installed yet.

use foldhash::HashMap;

use super::Inventory;
use crate::loader::Machine;
use crate::model::*;
use crate::package::declared::{self, Declared};

/// By each package's top, with the libraries that its files name.
pub struct Dependencies(HashMap<Name, (Declared, Vec<Name>)>);

impl Dependencies {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let mut by_top: HashMap<Name, Vec<&Name>> = HashMap::default();
        for folder in inventory
            .metadata_folders
            .iter()
            .chain(&inventory.descriptions)
        {
            by_top
                .entry(declared::top_of(folder))
                .or_default()
                .push(folder);
        }
        // Several make an environment, in which what is missing is really missing.
        let single = by_top.into_iter().filter(|(_, folders)| folders.len() == 1);
        let declared = single.filter_map(|(top, folders)| {
            Some((
                top,
                (Declared::of(&machine.target, folders[0])?, Vec::new()),
            ))
        });
        let mut all: HashMap<Name, (Declared, Vec<Name>)> = declared.collect();
        if all.is_empty() {
            return Self(all);
        }
        for file in &inventory.binaries {
            let top = file
                .file
                .path
                .ancestors()
                .find(|folder| all.contains_key(folder));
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
        path.ancestors().find_map(|folder| self.0.get(&folder))
    }

    pub fn has_fixed_place(&self, path: &Name) -> bool {
        self.around(path)
            .is_some_and(|(declared, _)| declared.has_fixed_place())
    }

    /// The dependency that may bring the library of an edge, unless the package has that itself.
    fn supplier(&self, graph: &Graph, edge: &Edge) -> Option<&Name> {
        let (declared, needed) = self.around(&graph.nodes[edge.client?].path)?;
        let is_own = edge
            .resolved
            .is_some_and(|node| graph.nodes[node].path.is_under(&declared.top));
        let met_own_file = edge.tried.iter().any(|attempt| {
            attempt.path.is_under(&declared.top)
                && matches!(
                    attempt.outcome,
                    Outcome::Unreadable(_) | Outcome::WrongArch { .. } | Outcome::Malformed(_)
                )
        });
        let tried = edge.all_tried().map(|attempt| attempt.path.clone());
        (!is_own && !met_own_file)
            .then(|| declared.supplier(&edge.dependency.name, tried, needed))?
    }

    /// Makes a warning of an error that a dependency may cure. Returns whether the finding is still worth telling.
    pub fn excuse(&self, graph: &Graph, finding: &mut Finding) -> bool {
        let Some((client, (declared, _))) = finding
            .image
            .as_ref()
            .and_then(|path| Some((path, self.around(path)?)))
        else {
            return true;
        };
        let is_meant = |edge: &&Edge| {
            edge.client
                .is_some_and(|id| graph.nodes[id].path == *client)
                && match &finding.dependency {
                    Some(name) => edge.dependency.name == *name,
                    None => {
                        finding.code() == Code::SymbolNotFound
                            && !crate::loader::for_graph(graph)
                                .is_part_of_runtime(&edge.dependency.name)
                    }
                }
        };
        let is_shipped = finding
            .library
            .as_ref()
            .is_some_and(|library| library.is_under(&declared.top));
        let supplier = || {
            graph
                .edges
                .iter()
                .filter(is_meant)
                .find_map(|edge| self.supplier(graph, edge))
                .filter(|_| !is_shipped)
        };
        match finding.code() {
            Code::NotPortable => supplier().is_none(),
            Code::LibraryNotLoaded | Code::SymbolNotFound | Code::VersionNotFound
                if finding.is_error() =>
            {
                if let Some(package) = supplier().cloned() {
                    finding.severity = Severity::Warning;
                    finding.causes =
                        vec![Cause::NotInstalled(NotInstalled::LeftToDependency(package))];
                    finding.advice.clear();
                    finding.remedies.clear();
                    finding.notes.clear();
                }
                true
            }
            _ => true,
        }
    }
}
