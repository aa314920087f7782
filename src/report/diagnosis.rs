//! Assembles the complete output of `why`, `tree` and `check` from its parts.

use super::worded::WordedReport;
use super::{Style, ci, findings, graph, tree};
use crate::model::Verdict;
use crate::ops::{Answer, Diagnosis};

/// The text for a terminal. `report` is the worded form of the diagnosis's report.
pub fn human(diagnosis: &Diagnosis, report: &WordedReport, style: &Style) -> String {
    let in_full = || findings::render(&report.findings, style, findings::Mode::Diagnosis);
    let verdict = |subject| findings::verdict(report, subject, style);
    match &diagnosis.answer {
        Answer::Load(subject) => in_full() + &verdict(subject),
        Answer::Library { subject, uses } => {
            graph::clients(uses, style) + "\n" + &in_full() + &verdict(subject)
        }
        Answer::LibraryInTree(all) => {
            let clients: String = all.iter().map(|uses| graph::clients(uses, style)).collect();
            let text = clients + "\n" + &in_full();
            format!("{}\n", text.trim_end())
        }
        Answer::Symbol(graph, bindings) => {
            let subject = &graph.context.subject;
            graph::bindings(graph, bindings, style) + "\n" + &in_full() + &verdict(subject)
        }
        Answer::Tree(graph) => {
            let mut text = tree::tree(graph, style) + "\n" + &verdict(&graph.context.subject);
            if report.verdict != Verdict::Loads {
                text += "run `dyldoc why` to see the cause\n";
            }
            text
        }
        Answer::Log => findings::render_log(report, style),
        Answer::Audit { .. } => {
            findings::render(&report.findings, style, findings::Mode::Audit)
                + &summary(diagnosis, report, style)
        }
        Answer::AfterRepair => in_full(),
    }
}

/// The text for GitHub Actions: one annotation for each finding.
pub fn github(diagnosis: &Diagnosis, report: &WordedReport, style: &Style) -> String {
    ci::github(&report.findings, style) + &summary(diagnosis, report, style)
}

/// The closing lines of `check`: the minimum OS versions and the totals. Empty for other commands.
fn summary(diagnosis: &Diagnosis, report: &WordedReport, style: &Style) -> String {
    let Answer::Audit { binaries } = diagnosis.answer else {
        return String::new();
    };
    findings::requirements(&diagnosis.report, style) + &findings::tally(report, binaries, style)
}
