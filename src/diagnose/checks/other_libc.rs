//! Explains the errors of a file built for glibc in a musl process, or the other way around.

use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;

/// Makes the C library mismatch the finding's only cause: the file is `built_for` one C library,
/// and is `given` another. Its other causes, remedies and advice would only address symptoms.
pub fn blame(finding: &mut Finding, built_for: Runtime, given: Runtime) {
    let mismatch = WrongSystem::OtherLibc { built_for, given };
    finding.causes = vec![Cause::WrongSystem(mismatch)];
    finding.found.clear();
    finding.remedies.clear();
    finding
        .advice
        .retain(|advice| matches!(advice, Advice::Remote(_)));
    finding.advice.extend([
        Advice::GetBuildForLibc { built_for, given },
        Advice::InstallLibcCompat(built_for),
    ]);
}

/// For each file built for the other C library, gives its errors that cause, or adds a warning if
/// it loads anyway.
pub fn explain(sim: Simulation, findings: &mut Vec<Finding>) {
    let (graph, given) = (sim.graph, sim.graph.context.runtime);
    for (id, node, image) in graph.files() {
        let Some(built_for) = loader::runtime_of(image).filter(|runtime| *runtime != given) else {
            continue;
        };
        let mut warning = sim.finding(Issue::ForOtherLibc(built_for), &node.path);
        blame(&mut warning, built_for, given);
        // An audit came across this file, and nothing shows that it is ever loaded here.
        if sim.process.is_audited && node.path == graph.context.subject {
            *findings = vec![warning];
            return;
        }
        // If the program is built for the same C library as the file, the system emulates that
        // library on purpose. In that case the mismatch explains only the errors that name a part
        // of the C library.
        let is_emulated = graph
            .executable()
            .and_then(|program| loader::runtime_of(program.image.as_ref()?))
            == Some(built_for);
        let mut has_errors = false;
        for finding in findings.iter_mut() {
            let mut names = finding.symbols.iter().chain(&finding.dependency);
            if finding.is_error()
                && finding.image.as_ref() == Some(&node.path)
                && (!is_emulated || names.any(|name| sim.loader.other_runtime_of(name).is_some()))
            {
                blame(finding, built_for, given);
                has_errors = true;
            }
        }
        if !has_errors && !is_emulated && graph.context.executable != Some(id) {
            warning.is_tolerated = true;
            findings.push(warning);
        }
    }
}
