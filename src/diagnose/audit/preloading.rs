//! Libraries that are found only if something has loaded them first.
//!
//! Every loader reuses a loaded library that calls itself by the wanted name, and packages rely on that: torchvision's
//! module finds torch's libraries only because `import torch` came first.

use foldhash::HashMap;

use super::Inventory;
use crate::model::*;
use crate::package::{self, Package};

/// The libraries of a tree, by architecture and install name.
pub struct ByInstallName<'a>(HashMap<(Arch, &'a Name), Vec<&'a Name>>);

impl<'a> ByInstallName<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let mut all: HashMap<_, Vec<_>> = HashMap::default();
        for file in &inventory.binaries {
            for image in &file.binary.images {
                if let Some(name) = &image.install_name {
                    all.entry((image.arch.family(), name))
                        .or_default()
                        .push(&file.file.path);
                }
            }
        }
        Self(all)
    }

    pub fn has(&self, arch: Arch, name: &Name) -> bool {
        self.0.contains_key(&(arch.family(), name))
    }

    /// Turns the failure of a plug-in into a warning, if the tree has the library that it could be given beforehand.
    pub fn excuse(&self, graph: &Graph, finding: &mut Finding) {
        let (Some(image), Some(name), Code::LibraryNotLoaded) =
            (&finding.image, &finding.dependency, finding.code())
        else {
            return;
        };
        let mut namesakes = self
            .0
            .get(&(graph.context.arch.family(), name))
            .into_iter()
            .flatten();
        let Some(&library) = namesakes.find(|library| can_share(image, library, name)) else {
            return;
        };
        if package::is_installed_apart(&graph.context.subject)
            || package::is_installed_apart(library)
        {
            (finding.issue, finding.severity) = (Issue::InstalledApart, Severity::Warning);
            finding.advice.clear();
        } else if is_absent_when_opened(graph, image, name) {
            (finding.issue, finding.severity) = (Issue::NeedsPreload, Severity::Warning);
            finding.notes.clear();
            if finding.found.is_empty() {
                finding.found.push(Found {
                    path: library.clone(),
                    standing: Standing::HasInstallName,
                });
            }
        }
    }
}

/// Between packages, an absolute name is only a path of the build machine that both happen to hold.
fn can_share(client: &Name, library: &Name, name: &Name) -> bool {
    let (ours, theirs) = (Package::around(client), Package::around(library));
    ours == theirs || !name.is_absolute() && ours.iter().chain(&theirs).all(Package::meets_others)
}

/// Nothing can come before a launch, and no preloading helps if the loader met the file and refused it.
fn is_absent_when_opened(graph: &Graph, client: &Name, name: &Name) -> bool {
    let mut opened = graph
        .edges
        .iter()
        .skip_while(|edge| edge.purpose != Purpose::Open);
    opened.any(|edge| {
        edge.failed()
            && edge.dependency.name == *name
            && edge
                .client
                .is_some_and(|id| graph.nodes[id].path == *client)
            && edge.tried.iter().all(|a| {
                matches!(
                    a.outcome,
                    Outcome::Absent | Outcome::Outside(_) | Outcome::HostUnknown
                )
            })
    })
}
