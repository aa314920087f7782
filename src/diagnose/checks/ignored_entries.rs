//! Reports the entries of a search path environment variable that the loader silently ignores.

use crate::diagnose::Simulation;
use crate::model::*;

/// Returns one finding for each environment variable and reason.
pub fn check(sim: Simulation) -> impl Iterator<Item = Finding> {
    let graph = sim.graph;
    let program = graph.executable().map(|node| &node.path);
    let image = program.unwrap_or(&graph.context.subject);
    let groups = graph
        .ignored_env_entries
        .chunk_by(|a, b| (a.variable, a.reason) == (b.variable, b.reason));
    groups.map(move |group| {
        let (variable, reason) = (group[0].variable, group[0].reason);
        let entries = group.iter().map(|it| it.entry.clone()).collect();
        let issue = Issue::EntriesIgnored {
            variable,
            entries,
            reason,
        };
        sim.finding(issue, image)
            .with_advice(Advice::RewriteEntries(reason))
    })
}
