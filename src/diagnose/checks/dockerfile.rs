//! Rewrites advice as Dockerfile lines when the target is a container image, since an image is
//! changed by rebuilding it.

use crate::diagnose::env_vars::{self, LibraryDir, Trial};
use crate::diagnose::{Simulation, locate};
use crate::model::*;

/// How many loads may be simulated to verify an `ENV` line.
const MAX_TRIALS: usize = 8;

pub fn adapt_advice(sim: Simulation, findings: &mut [Finding]) {
    if !sim.target().is_container_image() {
        return;
    }
    for advice in findings.iter_mut().flat_map(|finding| &mut finding.advice) {
        match advice {
            Advice::RefreshCache { .. } | Advice::RestoreSonameLinks(_) => {
                *advice = Advice::InDockerfile(DockerfileLine::RefreshCache)
            }
            Advice::SetEnvVar { variable, value } => {
                let value = value.clone().unwrap_or_default();
                *advice = Advice::InDockerfile(DockerfileLine::Variable(variable, value));
            }
            _ => {}
        }
    }
    // The libraries that are in the image, but not where the loader looks, share one `ENV` line:
    // a second line would overwrite the first.
    let misplaced = findings.iter().filter(|finding| is_misplaced(finding));
    let libraries = misplaced.filter_map(|finding| finding.library.as_ref());
    let Some((variable, value)) = env_vars::add_dirs(sim, libraries, MAX_TRIALS, evaluate) else {
        return;
    };
    for finding in findings.iter_mut().filter(|finding| is_misplaced(finding)) {
        let line = DockerfileLine::Variable(variable, value.clone());
        finding.advice.insert(0, Advice::InDockerfile(line));
    }
}

fn is_misplaced(finding: &Finding) -> bool {
    finding.is_error() && finding.code() == Code::LibraryNotLoaded && finding.library.is_some()
}

/// A load works if all libraries load and all symbols bind. If more libraries are missing, returns
/// their directories.
fn evaluate(sim: Simulation) -> Trial {
    let graph = sim.graph;
    let mut dirs = Vec::new();
    for edge in graph.edges.iter().filter(|edge| edge.is_fatal()) {
        let (client, name) = (edge.client, &edge.dependency.name);
        let Some(library) = client.and_then(|id| locate::usable_library(sim, id, name)) else {
            return Trial::Fails;
        };
        dirs.push(LibraryDir::containing(sim.loader, &library));
    }
    let lacks_symbol = graph.unbound.iter().any(|it| it.uncertainty.is_none());
    if !dirs.is_empty() {
        Trial::Needs(dirs)
    } else if lacks_symbol || graph.image_problems.iter().any(|problem| problem.fatal) {
        Trial::Fails
    } else {
        Trial::Works
    }
}
