//! An audit's results so far, with what several loads have in common told once.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::{Inventory, Load};
use crate::model::*;

#[derive(Default)]
pub struct Tally {
    report: Report,
    hasher: foldhash::quality::FixedState,
    /// The settings that have been judged.
    settings: HashSet<u64>,
    images: HashSet<Name>,
    /// Each finding's place in the report, and the architectures in which it arose.
    findings: HashMap<FindingKey, (usize, Vec<Arch>)>,
    loads: Vec<Load>,
    /// The files in whose loads something has a remedy.
    curable: HashSet<Name>,
}

impl Tally {
    /// For each load, which of its images are in a setting that has not been judged yet.
    pub fn admit(&mut self, loads: &[(Load, Graph)]) -> Vec<Vec<bool>> {
        let settings: Vec<Vec<u64>> = loads
            .par_iter()
            .map(|(_, graph)| self.settings_in(graph))
            .collect();
        let mut all = Vec::new();
        for ((_, graph), settings) in loads.iter().zip(settings) {
            let unjudged: Vec<bool> = settings
                .into_iter()
                .map(|setting| self.settings.insert(setting))
                .collect();
            for (node, _) in graph
                .nodes
                .iter()
                .zip(&unjudged)
                .filter(|(_, unjudged)| **unjudged)
            {
                self.list(&node.path, node.origin);
            }
            for (_, below) in graph.folded.iter().filter(|(node, _)| unjudged[*node]) {
                below.iter().for_each(|path| self.list(path, Origin::Cache));
            }
            all.push(unjudged);
        }
        all
    }

    /// For each image, a hash of what its findings depend on: itself, how its dependencies resolved, and whether a
    /// failure would stop a launch.
    fn settings_in(&self, graph: &Graph) -> Vec<u64> {
        let launch = graph
            .edges
            .iter()
            .take_while(|edge| edge.purpose != Purpose::Open)
            .count();
        let loader = crate::loader::for_graph(graph);
        let settings = graph.nodes.iter().enumerate().map(|(id, node)| {
            let resolved: Vec<_> = graph
                .edges_of(id)
                .iter()
                .map(|edge| {
                    (
                        edge.resolved.map(|library| &graph.nodes[library].path),
                        loader.is_anchored(edge),
                    )
                })
                .collect();
            self.hasher.hash_one((
                &node.path,
                graph.context.arch,
                node.loaded_by < launch,
                resolved,
            ))
        });
        settings.collect()
    }

    fn list(&mut self, path: &Name, source: Origin) {
        if self.images.insert(path.clone()) {
            self.report.images.push(ImageEntry {
                path: path.clone(),
                source,
            });
        }
    }

    pub fn assume(&mut self, assumptions: Vec<Assumption>) {
        for assumption in assumptions {
            if !self.report.assumptions.contains(&assumption) {
                self.report.assumptions.push(assumption);
            }
        }
    }

    pub fn add_load(&mut self, load: Load, arch: Arch, findings: Vec<Finding>) {
        if findings.iter().any(Finding::has_remedy) {
            self.curable.insert(load.path.clone());
        }
        self.loads.push(load);
        for finding in findings {
            self.add(finding, Some(arch));
        }
    }

    pub fn add(&mut self, finding: Finding, arch: Option<Arch>) {
        let findings = &mut self.report.findings;
        let (place, archs) = self
            .findings
            .entry(finding.key())
            .or_insert((findings.len(), Vec::new()));
        archs.extend(arch.filter(|arch| !archs.contains(arch)));
        match findings.get_mut(*place) {
            None => findings.push(finding),
            Some(earlier) if finding.weight() < earlier.weight() => *earlier = finding,
            Some(earlier) => earlier.stops = earlier.stops.min(finding.stops),
        }
    }

    /// Also returns the loads that a repair might help.
    pub fn finish(mut self, inventory: &Inventory) -> (Report, Vec<Load>) {
        inventory
            .binaries
            .iter()
            .for_each(|subject| self.list(&subject.file.path, Origin::Disk));
        let slices: HashMap<&Name, usize> = inventory
            .binaries
            .iter()
            .map(|s| (&s.file.path, s.binary.images.len()))
            .collect();
        let mut report = self.report;
        for (key, (place, archs)) in &self.findings {
            let count = key.image.as_ref().and_then(|image| slices.get(image));
            if count.is_some_and(|&count| (1..count).contains(&archs.len())) {
                report.findings[*place]
                    .notes
                    .push(Note::OnlyFor(archs.clone()));
            }
        }
        // Where a launch fails for a library, it does not matter that a plug-in could get by with preloading.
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
        self.loads.retain(|load| self.curable.contains(&load.path));
        self.loads.sort_by(|a, b| a.path.cmp(&b.path));
        (report, self.loads)
    }
}
