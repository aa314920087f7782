//! Collects an audit's findings into a report, without duplicates.
//!
//! The same library appears in many loads. Its *context* in a load is everything that its findings
//! depend on: its path, the architecture, where its dependencies resolved, and whether it is loaded
//! at launch or by `dlopen`. An image is diagnosed once per context. Findings that still coincide
//! are merged by their [`FindingKey`].

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::{Audit, Inventory, Load, PendingLoad};
use crate::model::*;

#[derive(Default)]
pub struct AuditResults {
    report: Report,
    hasher: foldhash::quality::FixedState,
    /// The hashes of the contexts seen so far.
    contexts: HashSet<u64>,
    /// The paths in `report.images`.
    images: HashSet<Name>,
    findings: HashMap<FindingKey, Occurrences>,
    loads: Vec<Load>,
    /// The paths of the loads that have a finding with a remedy.
    fixable: HashSet<Name>,
}

struct Occurrences {
    /// The finding's index in the report.
    index: usize,
    /// The architectures in which it occurred. Empty for a finding that did not come from a load.
    archs: Vec<Arch>,
}

impl AuditResults {
    /// Marks the images whose context has not been seen before, and lists them in the report.
    pub fn mark_new_images(&mut self, loads: Vec<(Load, Graph)>) -> Vec<PendingLoad> {
        let hashes: Vec<Vec<u64>> = loads
            .par_iter()
            .map(|(_, graph)| self.context_hashes(graph))
            .collect();
        let mut pending = Vec::with_capacity(loads.len());
        for ((load, graph), hashes) in loads.into_iter().zip(hashes) {
            let is_new = Vec::from_iter(hashes.into_iter().map(|hash| self.contexts.insert(hash)));
            for (id, node) in graph.nodes.iter().enumerate() {
                if is_new[id] {
                    self.list_image(&node.path, node.origin);
                }
            }
            // The graph has no nodes for the libraries that the shared cache loads in turn.
            let cached = graph.folded.iter().filter(|(node, _)| is_new[*node]);
            for path in cached.flat_map(|(_, paths)| paths.iter()) {
                self.list_image(path, Origin::Cache);
            }
            pending.push(PendingLoad {
                load,
                graph,
                is_new,
            });
        }
        pending
    }

    /// Returns a hash of each node's context.
    fn context_hashes(&self, graph: &Graph) -> Vec<u64> {
        // Edges are in load order, so the launch ends at the first `dlopen`.
        let edges = graph.edges.iter();
        let launch_edges = edges.take_while(|it| it.purpose != Purpose::Open).count();
        let loader = crate::loader::for_graph(graph);
        let hashes = graph.nodes.iter().enumerate().map(|(id, node)| {
            let mut resolved = Vec::with_capacity(node.edges.len());
            for edge in graph.edges_of(id) {
                let path = edge.resolved.map(|library| &graph.nodes[library].path);
                resolved.push((path, loader.is_anchored(edge)));
            }
            let is_at_launch = node.loaded_by < launch_edges;
            let context = (&node.path, graph.context.arch, is_at_launch, resolved);
            self.hasher.hash_one(context)
        });
        hashes.collect()
    }

    fn list_image(&mut self, path: &Name, source: Origin) {
        if self.images.insert(path.clone()) {
            let path = path.clone();
            self.report.images.push(ImageEntry { path, source });
        }
    }

    pub fn add_assumptions(&mut self, assumptions: Vec<Assumption>) {
        for assumption in assumptions {
            if !self.report.assumptions.contains(&assumption) {
                self.report.assumptions.push(assumption);
            }
        }
    }

    pub fn add_load(&mut self, load: Load, arch: Arch, findings: Vec<Finding>) {
        if findings.iter().any(Finding::has_remedy) {
            self.fixable.insert(load.path.clone());
        }
        self.loads.push(load);
        for finding in findings {
            self.add(finding, Some(arch));
        }
    }

    /// Adds a finding. Of two with the same key, the more serious one is kept.
    pub fn add(&mut self, finding: Finding, arch: Option<Arch>) {
        let findings = &mut self.report.findings;
        let seen = self.findings.entry(finding.key()).or_insert(Occurrences {
            index: findings.len(),
            archs: Vec::new(),
        });
        if let Some(arch) = arch
            && !seen.archs.contains(&arch)
        {
            seen.archs.push(arch);
        }
        match findings.get_mut(seen.index) {
            None => findings.push(finding),
            // Lower is more serious, for both weight and impact.
            Some(earlier) if finding.weight() < earlier.weight() => *earlier = finding,
            Some(earlier) => earlier.impact = earlier.impact.min(finding.impact),
        }
    }

    /// Completes and sorts the report.
    pub fn finish(mut self, inventory: &Inventory) -> Audit {
        for path in inventory.paths() {
            self.list_image(path, Origin::Disk);
        }
        self.note_affected_slices(inventory);
        let mut report = self.report;
        // If a library is missing in one load, drop the note that it is preloaded in another.
        report.findings.retain(|finding| {
            finding.code() != Code::NeedsPreload
                || !self.findings.contains_key(&FindingKey {
                    code: Code::LibraryNotLoaded,
                    ..finding.key()
                })
        });
        report
            .findings
            .sort_by(|a, b| (a.severity(), &a.image).cmp(&(b.severity(), &b.image)));
        let mut fixable = self.loads;
        fixable.retain(|load| self.fixable.contains(&load.path));
        fixable.sort_by(|a, b| a.path.cmp(&b.path));
        Audit { report, fixable }
    }

    /// Adds a note to each finding that affects only some slices of a universal file.
    fn note_affected_slices(&mut self, inventory: &Inventory) {
        let mut slice_counts = HashMap::default();
        for file in &inventory.binaries {
            slice_counts.insert(&file.file.path, file.binary.images.len());
        }
        for (key, Occurrences { index, archs }) in &self.findings {
            let count = key.image.as_ref().and_then(|image| slice_counts.get(image));
            if !archs.is_empty() && count.is_some_and(|&count| archs.len() < count) {
                let note = Note::OnlyFor(archs.clone());
                self.report.findings[*index].notes.push(note);
            }
        }
    }
}
