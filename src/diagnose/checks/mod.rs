//! All that can be wrong besides a missing library. Each check is a plain function in a file of its own.

mod alignment;
pub mod dockerfile;
mod duplicates;
mod entitlements;
mod halts;
mod interpreter;
mod late_loading;
mod letter_case;
mod lost_entries;
mod mounts;
pub mod namesakes;
mod newer_system;
mod orphaned_needs;
pub mod other_libc;
pub mod other_system;
mod payload;
pub mod permissions;
mod quarantine;
mod rpaths;
mod shadowing;
pub mod signatures;
mod system_libraries;
mod working_directory;

use super::rpaths::RpathCache;
use super::{Simulation, symbols};
use crate::model::elf::{Objection, ObjectionKind};
use crate::model::*;

/// A dependency that found its library.
struct Link<'r, 'a> {
    rpaths: &'r RpathCache<'a>,
    /// In the graph's edges.
    index: usize,
    edge: &'a Edge,
    client: NodeId,
    winner: &'a Attempt,
    library: &'a Node,
}

const LINK_CHECKS: [fn(Simulation, &Link) -> Option<Finding>; 5] = [
    shadowing::check,
    namesakes::check,
    letter_case::check,
    system_libraries::check,
    working_directory::check,
];

type ImageCheck = fn(Simulation, &FileRef, &Image) -> Option<Finding>;

const IMAGE_CHECKS: [ImageCheck; 7] = [
    other_system::other_processor,
    payload::check,
    permissions::check,
    mounts::check,
    signatures::check,
    entitlements::check,
    quarantine::check,
];

/// These warn of a cause that has done no harm yet.
const HAZARD_CHECKS: [ImageCheck; 3] = [newer_system::check, rpaths::repeated, rpaths::foreign];

impl Link<'_, '_> {
    fn warning(&self, sim: Simulation, issue: Issue) -> Finding {
        let finding = sim
            .finding(issue, sim.path(self.client))
            .needing(&self.edge.dependency.name);
        Finding {
            tried: sim.graph.tried(&self.edge.tried),
            ..finding
        }
    }
}

pub fn of_link<'a>(sim: Simulation<'a>, rpaths: &RpathCache<'a>, index: usize) -> Vec<Finding> {
    let edge = &sim.graph.edges[index];
    let (Purpose::Link, Some(client), Some(winner), Some(library)) =
        (edge.purpose, edge.client, edge.winner(), edge.resolved)
    else {
        return Vec::new();
    };
    let link = Link {
        rpaths,
        index,
        edge,
        client,
        winner,
        library: &sim.graph.nodes[library],
    };
    LINK_CHECKS
        .iter()
        .filter_map(|check| check(sim, &link))
        .collect()
}

/// `blamed` are the causes of the errors found so far.
pub fn of_image(sim: Simulation, id: NodeId, blamed: &[Code]) -> Vec<Finding> {
    let node = &sim.graph.nodes[id];
    let (Some(file), Some(image)) = (&node.file, &node.image) else {
        return Vec::new();
    };
    let mut findings: Vec<Finding> = IMAGE_CHECKS
        .iter()
        .filter_map(|check| check(sim, file, image))
        .collect();
    let hazards = HAZARD_CHECKS
        .iter()
        .filter_map(|check| check(sim, file, image));
    findings.extend(hazards.filter(|hazard| !blamed.contains(&hazard.code())));
    let damage = sim
        .graph
        .damaged
        .iter()
        .filter(|(damaged, _)| *damaged == id);
    findings.extend(damage.map(|(_, why)| unreadable(sim.question, &node.path, why)));
    findings
}

/// `supplied` says of each image whether users supply it.
pub fn of_process(sim: Simulation, supplied: &[bool]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for objections in sim
        .graph
        .objections
        .chunk_by(|a, b| a.image == b.image)
        .filter(|all| !supplied[all[0].image])
    {
        let mut own: Vec<Finding> = objections
            .iter()
            .filter_map(|objection| of_objection(sim, objection))
            .collect();
        orphaned_needs::add_removed_dependencies(sim, objections[0].image, &mut own);
        findings.append(&mut own);
    }
    let halts = sim.graph.halts.iter().filter(|halt| !supplied[halt.image]);
    findings.extend(halts.map(|halt| halts::finding(sim, halt)));
    findings.extend(lost_entries::check(sim));
    findings.extend(symbols::check(sim, supplied));
    findings.extend(duplicates::check(sim));
    findings
}

fn of_objection(sim: Simulation, objection: &Objection) -> Option<Finding> {
    let finding = match &objection.kind {
        ObjectionKind::OrphanedNeed {
            need,
            loaded,
            search,
        } => orphaned_needs::finding(sim, objection, &need.file, loaded.as_ref(), search),
        ObjectionKind::MissingVersions(versions) if sim.scope.excludes(&versions.file) => {
            return None;
        }
        ObjectionKind::MissingVersions(versions) => {
            symbols::versions::finding(sim, objection.image, versions)
        }
        ObjectionKind::Misaligned {
            segments,
            last_strict_release,
        } => alignment::finding(sim, objection, segments, *last_strict_release),
        ObjectionKind::ExecutableStack {
            request,
            refused_from,
            allowing,
        } => late_loading::executable_stack(
            sim,
            objection,
            *request,
            *refused_from,
            allowing.as_ref(),
        ),
        ObjectionKind::StaticTls {
            total,
            reserve,
            largest,
        } => late_loading::static_tls(sim, objection, *total, *reserve, *largest),
        ObjectionKind::PackedRelocations => sim
            .finding(
                Issue::PackedRelocations(sim.graph.context.version),
                sim.path(objection.image),
            )
            .advising(Advice::Build(BuildChange::UnpackRelocations)),
        ObjectionKind::Interpreter {
            attempt,
            other_libc: Some(given),
            ..
        } => {
            return Some(interpreter::of_other_libc(
                sim,
                objection.image,
                attempt,
                *given,
            ));
        }
        ObjectionKind::Interpreter {
            attempt,
            standard,
            is_stub,
            ..
        } => interpreter::finding(sim, objection.image, attempt, standard.as_ref(), *is_stub),
    };
    let finding = Finding {
        is_tolerated: !objection.fatal,
        loader_message: objection.loader_message.clone().map(Into::into),
        ..finding
    };
    let edges = sim.graph.edges_of(objection.image);
    let edge = edges
        .iter()
        .find(|edge| Some(&edge.dependency.name) == finding.dependency.as_ref());
    match edge {
        Some(edge) if objection.fatal && finding.code() == Code::VersionNotFound => {
            let outline = Finding {
                advice: Vec::new(),
                ..finding.clone()
            };
            sim.left_to_others(edge, &outline).or(Some(finding))
        }
        _ => Some(finding),
    }
}

/// Advice to make one edit by hand, which is worth giving even where no command can be.
fn aimed_edit(aim: ManualAim, file: &Name, edit: Edit) -> Advice {
    Advice::ByHand(ByHand {
        changes: vec![Change::Edit {
            file: file.clone(),
            edit,
        }],
        steps: Vec::new(),
        aim: Some(aim),
        is_for_dockerfile: false,
    })
}

/// A file that was to be judged, and yields no image.
pub fn unreadable(question: Question, path: &Name, why: &Unreadable) -> Finding {
    let finding = Finding::new(question, Issue::Unreadable(why.clone()), path);
    if why.is_fault_of_file() {
        finding
    } else {
        finding.advising(Advice::RepairUnread)
    }
}
