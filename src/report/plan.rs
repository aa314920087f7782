//! What `fix` and `bundle` print: a diff of load commands, what is left, and a closing line.

use super::json::{self, Document};
use super::words::plans::{change_note, remark};
use super::words::plural;
use super::{Style, findings, worded};
use crate::model::{Code, FileChange, Finding, Line, Severity, Verdict};
use crate::ops::{Committed, Proposal};

/// A plan, and what became of it.
pub struct Outcome<'a> {
    pub proposal: &'a Proposal,
    /// `None` for a dry run.
    pub committed: Option<Committed>,
    /// It was proved for a Mac that has nothing else installed.
    pub is_for_clean_mac: bool,
}

impl Outcome<'_> {
    pub fn json(&self, style: &Style) -> String {
        let repair = &self.proposal.repair;
        let plan = json::Plan {
            written: self.committed.is_some() && !self.proposal.is_empty(),
            changes: repair
                .diff
                .changes
                .iter()
                .map(json::FileChange::new)
                .collect(),
            cured: &worded::findings(&repair.cured, &style.shell),
            notes: &self.notes(),
        };
        json::render(
            &Document::new(&worded::Report::new(&repair.report, &style.shell)).with_plan(plan),
        )
    }

    pub fn human(&self, style: &Style) -> String {
        let repair = &self.proposal.repair;
        let left = repair
            .report
            .findings
            .iter()
            .filter(|finding| style.verbose || is_worth_telling(finding));
        let mut text = diff(&repair.diff.changes, style);
        text += &findings::render(&worded::findings(left, &style.shell), style, false);
        for note in self.notes() {
            text += &format!("{}: {note}\n", style.severe(Severity::Note, "note"));
        }
        text + &self.closing_line(style)
    }

    fn notes(&self) -> Vec<String> {
        let from_writing = self
            .committed
            .iter()
            .flat_map(|committed| &committed.remarks);
        self.proposal
            .remarks
            .iter()
            .chain(from_writing)
            .map(remark)
            .collect()
    }

    fn closing_line(&self, style: &Style) -> String {
        let repair = &self.proposal.repair;
        let errors = repair
            .report
            .findings
            .iter()
            .filter(|finding| finding.is_error())
            .count();
        let files = plural(repair.diff.changes.len().max(1), "file");
        let action = match (self.proposal.is_empty(), &self.committed) {
            (true, _) if errors == 0 => "nothing to change".into(),
            (true, _) => "changed nothing".into(),
            (false, None) => format!("would write {files}"),
            (false, Some(_)) => format!("wrote {files}"),
        };
        let state = match repair.report.verdict {
            Verdict::Fails => {
                style.severe(Severity::Error, format!("{} left", plural(errors, "error")))
            }
            Verdict::Unknown => style.severe(Severity::Warning, "whether it loads is unknown"),
            Verdict::Loads if self.is_for_clean_mac => {
                style.good("it loads on a clean Mac, by simulation")
            }
            Verdict::Loads => style.good("it loads, by simulation"),
        };
        let can_be_undone = self
            .committed
            .as_ref()
            .is_some_and(|committed| committed.can_be_undone);
        let undo = if can_be_undone {
            " (`dyldoc undo` takes this back)"
        } else {
            ""
        };
        format!("{action}: {state}{undo}\n")
    }
}

/// Warnings are for `why` and `check` to tell, unless a repair of one was given up.
fn is_worth_telling(finding: &Finding) -> bool {
    finding.is_error()
        || matches!(
            finding.code(),
            Code::SymbolNotFound | Code::UnknownSystemLibrary | Code::BrokenSeal
        )
        || finding.has_remedy()
        || finding.leaves_verdict_open()
}

fn diff(changes: &[FileChange], style: &Style) -> String {
    let mut text = String::new();
    for change in changes {
        let origin = match (&change.link_to, &change.copy_of) {
            (Some(target), _) => format!("  {}", style.dim(format!("a link to {target}"))),
            (_, Some(source)) => format!(
                "  {}",
                style.dim(format!("a copy of {}", style.path(source)))
            ),
            _ => String::new(),
        };
        text += &format!("{}{origin}\n", style.bold(style.path(&change.path)));
        let line = |sign, Line { command, value }: &Line| format!("{sign} {command:13} {value}");
        // Each kind of command has its removals next to its additions.
        let removed = change
            .removed
            .iter()
            .map(|old| (old.command, style.severe(Severity::Error, line('-', old))));
        let mut lines: Vec<_> = removed
            .chain(
                change
                    .added
                    .iter()
                    .map(|new| (new.command, style.good(line('+', new)))),
            )
            .collect();
        lines.sort_by_key(|(command, _)| *command);
        text.extend(
            lines
                .into_iter()
                .map(|(_, line)| line)
                .chain(
                    change
                        .notes
                        .iter()
                        .map(|note| change_note(note, &style.path(&change.path))),
                )
                .map(|line| format!("  {line}\n")),
        );
    }
    if text.is_empty() { text } else { text + "\n" }
}
