//! A file for glibc in a process of musl's, and the reverse.

use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;

/// Makes this the finding's cause. Whatever else it had would only treat a symptom.
pub fn blame(finding: &mut Finding, built_for: Runtime, given: Runtime) {
    finding.causes = vec![Cause::WrongSystem(WrongSystem::OtherLibc {
        built_for,
        given,
    })];
    finding.found.clear();
    finding.remedies.clear();
    finding
        .advice
        .retain(|advice| matches!(advice, Advice::There(_)));
    finding.advice.extend([
        Advice::GetBuildForLibc { built_for, given },
        Advice::ImitateLibc(built_for),
    ]);
}

/// Explains the errors of such files, and warns of one that happens to load.
pub fn explain(sim: Simulation, findings: &mut Vec<Finding>) {
    let (graph, given) = (sim.graph, sim.graph.context.runtime);
    for (id, node, image) in graph.files() {
        let Some(built_for) = loader::runtime_of(image).filter(|own| *own != given) else {
            continue;
        };
        let is_its_error =
            |finding: &Finding| finding.is_error() && finding.image.as_ref() == Some(&node.path);
        let mut warning = sim.finding(Issue::ForOtherLibc(built_for), &node.path);
        blame(&mut warning, built_for, given);
        // Nothing says that anything loads it.
        if sim.process.is_audited && node.path == graph.context.subject {
            *findings = vec![warning];
            return;
        }
        // Where the program is such a file too, the system imitates its C library on purpose.
        let is_imitated = graph
            .executable()
            .and_then(|program| loader::runtime_of(program.image.as_ref()?))
            == Some(built_for);
        let is_about_runtime = |finding: &Finding| {
            let mut names = finding.symbols.iter().chain(&finding.dependency);
            !is_imitated || names.any(|name| sim.loader.other_runtime_of(name).is_some())
        };
        let mut errors = findings
            .iter_mut()
            .filter(|finding| is_its_error(finding) && is_about_runtime(finding))
            .peekable();
        if errors.peek().is_some() {
            errors.for_each(|error| blame(error, built_for, given));
        } else if !is_imitated && graph.context.executable != Some(id) {
            findings.push(Finding {
                is_tolerated: true,
                ..warning
            });
        }
    }
}
