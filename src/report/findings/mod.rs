//! Formats findings for a terminal.
//!
//! Findings with the same severity, code and main cause form a `Group`, and each group is printed
//! as one `Block`: a headline, the causes, the paths tried, the fixes and the notes. With `-v`,
//! every finding gets its own block. `closing` formats the lines that follow the last block.

mod block;
mod closing;
mod fixes;
mod group;
mod rows;
mod search;

use block::Block;
pub use closing::{requirements, reservation, tally, verdict, waivers};
use foldhash::HashSet;
use group::Group;

use super::Style;
use super::worded::{WordedFinding, WordedReport};
use crate::model::Severity;

/// If a log has more findings than this, they are grouped even if they are about different files.
const MAX_SEPARATE_LOG_FINDINGS: usize = 12;
/// A longer report no longer fits on one screen, so it ends with a summary.
const MAX_LINES_WITHOUT_SUMMARY: usize = 40;

/// Formats `findings`. In an audit (`dyldoc check`), warnings are shortened and notes are hidden.
pub fn render(findings: &[WordedFinding], style: &Style, is_audit: bool) -> String {
    let text = blocks(findings, style, is_audit);
    with_summary(text, findings, style)
}

/// Formats the findings from a log. They may be about unrelated programs, so they are normally
/// grouped only if they are about the same file.
pub fn render_log(report: &WordedReport, style: &Style) -> String {
    let has_many = report.findings.len() > MAX_SEPARATE_LOG_FINDINGS;
    let runs = report
        .findings
        .chunk_by(|a, b| has_many || a.image == b.image && a.notes == b.notes);
    let text = runs.map(|run| blocks(run, style, false)).collect();
    let style = &style.with_paths(report.images.iter().map(|image| &image.path));
    let mut text = with_summary(text, &report.findings, style);
    if !style.quiet {
        for assumption in &report.assumptions {
            text += &style.prose(assumption, 2);
        }
    }
    text
}

/// Whether a finding appears in terminal and CI output. A finding that affects the verdict always
/// does.
pub fn is_shown(finding: &WordedFinding, style: &Style, is_audit: bool) -> bool {
    match finding.severity {
        Severity::Error => true,
        Severity::Warning => !style.quiet || finding.is_unchecked,
        Severity::Note => !style.quiet && (style.verbose || !is_audit),
    }
}

fn blocks(findings: &[WordedFinding], style: &Style, is_audit: bool) -> String {
    let shown = findings.iter().filter(|one| is_shown(one, style, is_audit));
    let shown = group::most_severe_first(shown);
    let groups = if style.verbose {
        shown.into_iter().map(|one| Group(vec![one])).collect()
    } else {
        Group::by_cause(shown)
    };
    let printed = &mut HashSet::default();
    let mut text = String::new();
    for group in groups {
        let severity = group.first().severity;
        let is_brief = !style.verbose
            && (severity == Severity::Note || is_audit && severity != Severity::Error);
        let style = &style.with_paths(group.paths());
        let mut block = Block::new(style, is_audit, printed);
        if is_brief {
            block.write_brief(&group);
        } else {
            block.write_full(&group);
        }
        text += &block.text;
    }
    text
}

fn with_summary(text: String, findings: &[WordedFinding], style: &Style) -> String {
    if text.lines().count() > MAX_LINES_WITHOUT_SUMMARY && findings.len() > 1 {
        return text + &closing::summary(findings, style);
    }
    text
}
