//! `check`: every binary of a tree, judged in the setting in which it would be loaded.

mod portability;
mod promises;
mod roots;
mod survey;

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
pub use portability::{is_anchored, stays_inside};
use promises::Promises;
use rayon::prelude::*;
pub use roots::{Load, for_each_load, loads};
pub use survey::{Archives, Inventory, Progress, binaries_beside, binaries_in};

use super::{Doctor, Scope, damaged, layout, list};
use crate::loader::{self, Machine};
use crate::model::*;

/// Leaves out the binaries for another system that a package carries along, such as a Linux helper in an app.
pub fn drop_foreign(machine: &Machine, inventory: &mut Inventory) {
    let promises = Promises::gather(machine, inventory);
    let is_native = |path: &Name, format| {
        promises
            .covering(path)
            .is_none_or(|promise| promise.format == format)
    };
    inventory
        .binaries
        .retain(|subject| is_native(&subject.file.path, subject.binary.format()));
}

pub struct Audit {
    pub report: Report,
    /// The loads of the files that a repair might help, with those of one file next to each other.
    pub curable: Vec<Load>,
}

/// With `portable`, the target is a clean machine that has only the system and what is audited.
pub fn audit(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    inventory: &Inventory,
    portable: bool,
) -> Audit {
    let shipped = std::sync::Arc::new(portability::shipped(machine, process, inventory));
    let is_shipped = |path: &Name| scope.holds(path) || shipped.contains(path);
    let process = match portable {
        true => Process {
            env: Vec::new(),
            cwd: "/".into(),
            confined_to: Some(shipped.clone()),
            ..process.clone()
        },
        false => process.clone(),
    };
    let mut by_install_name = ByInstallName::default();
    for (subject, image) in inventory
        .binaries
        .iter()
        .flat_map(|s| s.binary.images.iter().map(move |image| (s, image)))
    {
        if let Some(name) = &image.install_name {
            by_install_name
                .entry((image.arch.family(), name))
                .or_default()
                .push(&subject.file.path);
        }
    }
    let mut tally = Tally::default();
    let (mut curable, mut curable_paths) = (Vec::new(), HashSet::default());
    for_each_load(machine, &process, inventory, |loads| {
        let settings: Vec<Vec<u64>> = loads
            .par_iter()
            .map(|(_, graph)| tally.settings(graph))
            .collect();
        let fresh: Vec<Vec<bool>> = loads
            .iter()
            .zip(settings)
            .map(|((_, graph), settings)| tally.admit(graph, settings))
            .collect();
        let judge = |((load, graph), fresh): ((Load, Graph), Vec<bool>)| {
            let mut findings = Doctor {
                machine,
                process: &load.process,
                scope,
            }
            .findings_about(&graph, &fresh);
            findings
                .iter_mut()
                .for_each(|finding| excuse_if_preloadable(&graph, &by_install_name, finding));
            // What merely might go wrong in somebody else's library is not this tree's business.
            findings.retain(|finding| {
                finding.is_error() || finding.image.as_ref().is_none_or(is_shipped)
            });
            let own = graph
                .files()
                .filter(|(id, node, _)| fresh[*id] && is_shipped(&node.path));
            findings.extend(own.flat_map(|(id, _, _)| {
                portability::ties(&graph, id, scope, &is_shipped, portable)
            }));
            (load, graph.context.arch, findings, graph.caveats)
        };
        for (load, arch, findings, caveats) in loads
            .into_par_iter()
            .zip(fresh)
            .map(judge)
            .collect::<Vec<_>>()
        {
            if findings.iter().any(|finding| !finding.remedies.is_empty()) {
                curable_paths.insert(load.path.clone());
            }
            curable.push(load);
            findings
                .into_iter()
                .for_each(|finding| tally.add(finding, Some(arch)));
            tally.report.assumptions.extend(caveats);
        }
    });
    let promises = Promises::gather(machine, inventory);
    let breaches = inventory.binaries.iter().flat_map(|s| {
        promises
            .covering(&s.file.path)
            .map(|promise| promise.breaches(s))
    });
    let unreadable = inventory
        .unreadable
        .iter()
        .map(|(path, why)| damaged(path, why));
    let links = inventory
        .loose_links
        .iter()
        .filter(|(link, _)| !scope.excludes(link));
    let links = links.filter(|(link, _)| {
        ![Format::MachO, Format::Elf]
            .into_iter()
            .any(|format| loader::is_system(format, link))
    });
    let links =
        links.map(|(link, end)| portability::loose_link(link, end, is_shipped(end), portable));
    let unopened = inventory
        .unopened
        .iter()
        .map(|archive| not_opened(archive, portable));
    breaches
        .flatten()
        .chain(links)
        .chain(unreadable)
        .chain(unopened)
        .for_each(|finding| tally.add(finding, None));
    curable.retain(|load| curable_paths.contains(&load.path));
    curable.sort_by(|a, b| a.path.cmp(&b.path));
    Audit {
        report: tally.finish(inventory),
        curable,
    }
}

/// An archive that merely lies in a folder may be anything. One that is asked about, or is to be shipped, counts.
fn not_opened(archive: &survey::Unopened, portable: bool) -> Finding {
    let is_unchecked = archive.is_named || portable;
    let severity = if is_unchecked {
        Severity::Error
    } else {
        Severity::Warning
    };
    let message = format!(
        "{} was not checked: it {}",
        archive.path.leaf(),
        archive.why
    );
    let finding = Finding::new(severity, Code::UnreadableFile, message).about(&archive.path, None);
    Finding {
        is_unchecked,
        ..finding
    }
}

type ByInstallName<'a> = HashMap<(Arch, &'a Name), Vec<&'a Name>>;

/// dyld and ld.so both reuse a loaded library that calls itself by the wanted name, and packages rely on that:
/// torchvision's module finds torch's libraries only because `import torch` came first.
fn excuse_if_preloadable(graph: &Graph, by_install_name: &ByInstallName, finding: &mut Finding) {
    let (Some(image), Some(name), Code::LibraryNotLoaded) =
        (&finding.image, &finding.dependency, finding.code)
    else {
        return;
    };
    // Wheels meet in one interpreter, but apps do not meet at all, and a path of the build machine is no agreement.
    let can_share =
        |library: &&&Name| match (layout::package_of(image), layout::package_of(library)) {
            (ours, theirs) if ours == theirs => true,
            (ours, theirs) => {
                !name.is_absolute() && ours.iter().chain(&theirs).all(layout::is_wheel)
            }
        };
    let Some(library) = by_install_name
        .get(&(graph.context.arch.family(), name))
        .and_then(|all| all.iter().find(can_share))
    else {
        return;
    };
    if layout::is_installed_apart(&graph.context.subject) || layout::is_installed_apart(library) {
        finding.message = format!(
            "whether {} finds {name} depends on where the installer puts the two",
            image.leaf()
        );
        (finding.severity, finding.fixes) = (Severity::Warning, Vec::new());
        return;
    }
    let opened = graph
        .edges
        .iter()
        .skip_while(|edge| edge.purpose != Purpose::Open);
    let mut failed = opened.filter(|edge| edge.failed() && edge.dependency.name == *name);
    // If the loader met the file and refused it, no preloading helps.
    let met_nothing = |edge: &Edge| {
        edge.tried.iter().all(|a| {
            matches!(
                a.outcome,
                Outcome::Absent | Outcome::Outside(_) | Outcome::HostUnknown
            )
        })
    };
    if failed.any(|edge| {
        met_nothing(edge)
            && edge
                .client
                .is_some_and(|client| graph.nodes[client].path == *image)
    }) {
        finding.message = format!("{} finds {name} only if that is loaded first", image.leaf());
        (finding.code, finding.severity) = (Code::NeedsPreload, Severity::Warning);
        finding.notes.clear();
        if finding.found.is_empty() {
            finding.found.push(Found {
                path: (*library).clone(),
                remark: "has that name".into(),
            });
        }
    }
}

/// The results so far, with what several loads have in common told once.
#[derive(Default)]
struct Tally {
    report: Report,
    hasher: foldhash::quality::FixedState,
    settings: HashSet<u64>,
    images: HashSet<Name>,
    /// Each finding's place in the report, and the architectures in which it arose.
    findings: HashMap<FindingKey, (usize, Vec<Arch>)>,
}

impl Tally {
    /// For each image, a hash of what its findings depend on: itself, how its dependencies resolved, and whether a
    /// failure would stop a launch.
    fn settings(&self, graph: &Graph) -> Vec<u64> {
        let launch = graph
            .edges
            .iter()
            .take_while(|edge| edge.purpose != Purpose::Open)
            .count();
        let setting = |(id, node): (NodeId, &Node)| {
            let resolved: Vec<_> = graph
                .edges_of(id)
                .iter()
                .map(|edge| edge.resolved.map(|library| &graph.nodes[library].path))
                .collect();
            self.hasher.hash_one((
                &node.path,
                graph.context.arch,
                node.loaded_by < launch,
                resolved,
            ))
        };
        graph.nodes.iter().enumerate().map(setting).collect()
    }

    /// Which of a graph's images are in a setting that has not been judged yet.
    fn admit(&mut self, graph: &Graph, settings: Vec<u64>) -> Vec<bool> {
        let fresh: Vec<bool> = settings
            .into_iter()
            .map(|setting| self.settings.insert(setting))
            .collect();
        for (node, _) in graph.nodes.iter().zip(&fresh).filter(|(_, fresh)| **fresh) {
            self.list(&node.path, node.origin);
        }
        fresh
    }

    fn list(&mut self, path: &Name, source: Origin) {
        if self.images.insert(path.clone()) {
            self.report.images.push(ImageEntry {
                path: path.clone(),
                source,
            });
        }
    }

    fn add(&mut self, finding: Finding, arch: Option<Arch>) {
        let findings = &mut self.report.findings;
        let (place, archs) = self
            .findings
            .entry(finding.key())
            .or_insert((findings.len(), Vec::new()));
        archs.extend(arch.filter(|arch| !archs.contains(arch)));
        match findings.get_mut(*place) {
            None => findings.push(finding),
            Some(earlier) if finding.severity < earlier.severity => *earlier = finding,
            Some(_) => {}
        }
    }

    fn finish(mut self, inventory: &Inventory) -> Report {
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
        for ((_, image, _), (place, archs)) in &self.findings {
            if image
                .as_ref()
                .and_then(|image| slices.get(image))
                .is_some_and(|&count| (1..count).contains(&archs.len()))
            {
                report.findings[*place]
                    .notes
                    .push(format!("only for {}", list(archs)));
            }
        }
        // Where a launch fails for it, that a plug-in could get by with preloading is beside the point.
        let fails = |finding: &Finding| {
            self.findings.contains_key(&(
                Code::LibraryNotLoaded,
                finding.image.clone(),
                finding.dependency.clone(),
            ))
        };
        report
            .findings
            .retain(|finding| finding.code != Code::NeedsPreload || !fails(finding));
        report
            .findings
            .sort_by(|a, b| (a.severity, &a.image).cmp(&(b.severity, &b.image)));
        report.assumptions.sort();
        report.assumptions.dedup();
        report.verdict = Verdict::of(&report.findings);
        report
    }
}
