//! Formats findings for a terminal.
//!
//! Findings with the same severity, code and first cause form a `Group`, and each group is printed
//! as one `Block`: a headline, the causes, the paths tried, the fixes and the notes. With `-v`,
//! every finding gets its own block. `closing` formats the lines that follow the last block.

mod block;
mod closing;
mod fixes;
mod group;
mod rows;
mod search;

use block::Block;
pub use closing::{missing_symbol_caveat, requirements, tally, unchecked_hint, verdict};
use foldhash::HashSet;
use group::Group;

use super::Style;
use super::worded::{WordedFinding, WordedReport};
use crate::model::Severity;

/// If a log has more findings than this, they are grouped even if they are about different files.
const MAX_SEPARATE_LOG_FINDINGS: usize = 12;
/// A longer report no longer fits on one screen, so it ends with a summary.
const MAX_LINES_WITHOUT_SUMMARY: usize = 40;

/// The kind of report, which decides how much is printed about warnings and notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Warnings are printed in full, and notes are shortened.
    Diagnosis,
    /// For `dyldoc check`: warnings are shortened, and notes are hidden.
    Audit,
}

/// Formats `findings`, followed by a summary if the text is long.
pub fn render(findings: &[WordedFinding], style: &Style, mode: Mode) -> String {
    with_summary(blocks(findings, style, mode), findings, style)
}

/// Formats the findings from a log. They may be about unrelated programs, so they are normally
/// grouped only if they are about the same file.
pub fn render_log(report: &WordedReport, style: &Style) -> String {
    let findings = &report.findings;
    let has_many = findings.len() > MAX_SEPARATE_LOG_FINDINGS;
    let runs = findings.chunk_by(|a, b| has_many || (a.image == b.image && a.notes == b.notes));
    let text = String::from_iter(runs.map(|run| blocks(run, style, Mode::Diagnosis)));
    let style = &style.with_paths(report.images.iter().map(|image| &image.path));
    let mut text = with_summary(text, findings, style);
    if !style.quiet {
        for assumption in &report.assumptions {
            text += &style.paragraph(assumption);
        }
    }
    text
}

/// Whether a finding appears in terminal and CI output. Any that affects the verdict does.
pub fn is_shown(finding: &WordedFinding, style: &Style, mode: Mode) -> bool {
    match finding.severity {
        Severity::Error => true,
        Severity::Warning => !style.quiet || finding.is_unchecked,
        Severity::Note => !style.quiet && (style.verbose || mode != Mode::Audit),
    }
}

fn blocks(findings: &[WordedFinding], style: &Style, mode: Mode) -> String {
    let mut shown = group::most_severe_first(findings.iter());
    shown.retain(|finding| is_shown(finding, style, mode));
    let groups = if style.verbose {
        Vec::from_iter(shown.into_iter().map(|finding| Group::new(vec![finding])))
    } else {
        Group::by_cause(shown)
    };
    let printed = &mut HashSet::default();
    let mut text = String::new();
    for group in groups {
        let is_brief = match group.first().severity {
            Severity::Error => false,
            Severity::Warning => !style.verbose && mode == Mode::Audit,
            Severity::Note => !style.verbose,
        };
        let style = &style.with_paths(group.paths());
        let mut block = Block::new(style, mode, printed);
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
