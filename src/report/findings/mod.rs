//! Findings for people: verdict, cause, evidence and cure, with those that share a cause told once.
//!
//! A `Group` is the findings that are told together, and a `Block` is their text. `closing` has a report's last lines.

mod block;
mod closing;
mod cures;
mod group;
mod rows;
mod search;

use block::Block;
pub use closing::{requirements, reservation, tally, verdict, waivers};
use foldhash::HashSet;
use group::Group;

use super::Style;
use super::worded::{Finding, Report};
use crate::model::Severity;

/// Beyond this many from one log, findings with one cause are told together.
const MOST_TOLD_APART: usize = 12;
/// The start of a longer report has left the screen by its end.
const MOST_LINES_WITHOUT_SUMMARY: usize = 40;

/// With `terse`, as in an audit, a warning gets a few lines and a note none.
pub fn render(findings: &[Finding], style: &Style, terse: bool) -> String {
    let text = blocks(findings, style, terse);
    with_summary(text, findings, style)
}

/// The findings from a log may be about unrelated programs, so each is told by itself while they are few.
pub fn of_log(report: &Report, style: &Style) -> String {
    let together = |a: &Finding, b: &Finding| {
        report.findings.len() > MOST_TOLD_APART || a.image == b.image && a.notes == b.notes
    };
    let parts = report.findings.chunk_by(together);
    let text = parts.map(|same| blocks(same, style, false)).collect();
    let assumptions = report.assumptions.iter().filter(|_| !style.quiet);
    let style = &style.naming(report.images.iter().map(|image| &image.path));
    assumptions.fold(with_summary(text, &report.findings, style), |text, line| {
        text + &style.prose(line, 2)
    })
}

/// Every format for people shows the same findings. What decides the verdict is always among them.
pub fn is_shown(finding: &Finding, style: &Style, terse: bool) -> bool {
    match finding.severity {
        Severity::Error => true,
        Severity::Warning => !style.quiet || finding.is_unchecked,
        Severity::Note => !style.quiet && (style.verbose || !terse),
    }
}

fn blocks(findings: &[Finding], style: &Style, terse: bool) -> String {
    let shown = group::gravest_first(
        findings
            .iter()
            .filter(|finding| is_shown(finding, style, terse)),
    );
    let groups = match style.verbose {
        true => shown.into_iter().map(|one| Group(vec![one])).collect(),
        false => Group::by_cause(shown),
    };
    let printed = &mut HashSet::default();
    let mut text = String::new();
    for group in groups {
        let severity = group.first().severity;
        let is_brief =
            !style.verbose && (severity == Severity::Note || terse && severity != Severity::Error);
        let style = &style.naming(group.paths());
        let mut block = Block::new(style, terse, printed);
        if is_brief {
            block.tell_briefly(&group);
        } else {
            block.tell(&group);
        }
        text += &block.text;
    }
    text
}

fn with_summary(text: String, findings: &[Finding], style: &Style) -> String {
    match text.lines().count() > MOST_LINES_WITHOUT_SUMMARY && findings.len() > 1 {
        true => text + &closing::summary(findings, style),
        false => text,
    }
}
