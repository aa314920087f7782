//! Advice for a container image, which is changed by building it again.

use crate::diagnose::Simulation;
use crate::model::*;

/// Each takes another load.
const MAX_PROVED: usize = 8;

pub fn adapt_advice(sim: Simulation, findings: &mut [Finding]) {
    if !sim.target().is_container_image() {
        return;
    }
    for advice in findings.iter_mut().flat_map(|finding| &mut finding.advice) {
        match advice {
            Advice::RefreshCache { .. } | Advice::RestoreSonameLinks(_) => {
                *advice = Advice::InDockerfile(DockerfileLine::RefreshCache)
            }
            Advice::SetVariable { variable, value } => {
                *advice = Advice::InDockerfile(DockerfileLine::Variable(
                    variable,
                    value.clone().unwrap_or_default(),
                ));
            }
            _ => {}
        }
    }
    let is_misplaced = |finding: &&mut Finding| {
        finding.is_error() && finding.code() == Code::LibraryNotLoaded && finding.library.is_some()
    };
    let mut misplaced: Vec<&mut Finding> = findings.iter_mut().filter(is_misplaced).collect();
    if let Some(line) = variable_for(sim, &misplaced) {
        misplaced
            .iter_mut()
            .for_each(|finding| finding.advice.insert(0, Advice::InDockerfile(line.clone())));
    }
}

/// One line for them all, since a second would undo the first. It also covers what those libraries need in turn.
fn variable_for(sim: Simulation, misplaced: &[&mut Finding]) -> Option<DockerfileLine> {
    let variable = sim
        .loader
        .launch_variable(Some(sim.graph), misplaced.first()?.dependency.as_ref()?)
        .name;
    let mut dirs: Vec<Name> = sim
        .process
        .variable(variable)
        .filter(|old| !old.is_empty())
        .into_iter()
        .cloned()
        .collect();
    let mut libraries: Vec<Name> = misplaced
        .iter()
        .filter_map(|finding| finding.library.clone())
        .collect();
    for _ in 0..MAX_PROVED {
        let known = dirs.len();
        for dir in libraries.iter().map(Name::parent) {
            dirs.extend((!dirs.contains(&dir)).then_some(dir));
        }
        let value = Some(Name::new(bstr::join(":", &dirs))).filter(|_| dirs.len() > known)?;
        let process = sim.process.with_variable(variable, Some(value.clone()));
        let graph = sim.load_again(&process)?;
        let failed: Vec<&Edge> = graph.edges.iter().filter(|edge| edge.is_fatal()).collect();
        if failed.is_empty() {
            let binds = graph.unbound.iter().all(|unbound| unbound.doubt.is_some())
                && graph.objections.iter().all(|fault| !fault.fatal);
            return binds.then_some(DockerfileLine::Variable(variable, value));
        }
        let next = Simulation::new(sim.machine, &process, sim.scope, &graph);
        libraries = failed
            .iter()
            .map(|edge| crate::diagnose::locate(next, edge.client?, &edge.dependency.name))
            .collect::<Option<_>>()?;
    }
    None
}
