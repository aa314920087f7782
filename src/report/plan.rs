//! Formats the output of `fix` and `bundle`: the changes (a diff of load commands, or a list of
//! copied libraries), the remaining findings, and a closing line.

use super::json::{self, Document};
use super::words::changes::change_note;
use super::words::plans::remark;
use super::words::{notes, plural};
use super::{Style, findings, worded};
use crate::model::*;
use crate::ops::{CommitResult, Proposal};

/// The changes that `fix` or `bundle` proposes for one input, and the result of writing them.
pub struct PlanResult {
    /// The planned changes, and a report on the files as they will be afterward.
    pub proposal: Proposal,
    /// `None` for a dry run.
    pub committed: Option<CommitResult>,
    pub has_changes: bool,
}

/// Merges `results`, one per bundled wheel, into a single JSON document and passes it to `print`.
pub fn with_json<T>(
    results: &[PlanResult],
    style: &Style,
    print: impl FnOnce(&Document) -> T,
) -> T {
    let repairs = || results.iter().map(|result| &result.proposal.repair);
    let findings = repairs().flat_map(|repair| repair.report.findings.clone());
    let mut report = Report::of(findings.collect());
    for part in repairs().map(|repair| &repair.report) {
        report.images.extend_from_slice(&part.images);
        report.assumptions.extend_from_slice(&part.assumptions);
        if let Some(requires) = part.requires.clone() {
            report.requires.get_or_insert_default().extend(requires);
        }
    }
    let changes = repairs().flat_map(|repair| &repair.diff.changes);
    let wheels = results.iter().flat_map(|result| &result.proposal.wheel);
    let plan = json::PlanEntry {
        written: results.iter().any(PlanResult::is_written),
        changes: changes.map(json::ChangeEntry::new).collect(),
        fixed: &worded::findings(repairs().flat_map(|repair| &repair.fixed), &style.shell),
        notes: &Vec::from_iter(results.iter().flat_map(PlanResult::notes)),
        wheels: wheels.collect(),
    };
    print(&Document::new(&worded::WordedReport::new(&report, &style.shell)).with_plan(plan))
}

impl PlanResult {
    pub fn new(proposal: Proposal) -> Self {
        Self {
            committed: None,
            has_changes: !proposal.is_empty(),
            proposal,
        }
    }

    fn is_written(&self) -> bool {
        self.has_changes && self.committed.is_some()
    }

    pub fn human(&self, style: &Style) -> String {
        let repair = &self.proposal.repair;
        let remaining = repair.report.findings.iter();
        let remaining = remaining.filter(|finding| style.verbose || is_shown_by_default(finding));
        let changed = repair.diff.changes.iter().map(|change| &change.path);
        let style = &style.with_paths(changed.chain(&self.proposal.wheel));
        let remaining = worded::findings(remaining, &style.shell);
        let remaining = findings::render(&remaining, style, findings::Mode::Diagnosis);
        if style.quiet {
            return match repair.report.verdict() {
                Verdict::Loads => remaining,
                _ => remaining + &self.closing_line(style),
            };
        }
        let is_brief = self.proposal.is_from_bundle && self.committed.is_some() && !style.verbose;
        let mut text = String::new();
        if !is_brief {
            text += &self.diff(style);
        } else if self.has_changes {
            text += &self.copies(style);
        }
        text += &remaining;
        for note in self.notes() {
            let label = style.color_for(Severity::Note, "note");
            text += &style.paragraph(&format!("{label}: {note}"));
        }
        for assumption in &repair.report.assumptions {
            if matches!(assumption, Assumption::Config(_)) {
                text += &style.paragraph(&format!("note: {}", notes::assumption(assumption)));
            }
        }
        if repair.plan.is_some() && self.proposal.is_from_bundle {
            text += &findings::requirements(&repair.report, style);
        }
        text + &self.closing_line(style)
    }

    /// The path to display for `change`. A path inside a wheel is relative to the wheel's root.
    fn shown_path(&self, change: &FileChange, style: &Style) -> Name {
        let wheel = self.proposal.wheel.as_ref();
        let inside = wheel.and_then(|wheel| change.path.inside(wheel));
        inside.unwrap_or_else(|| style.path(&change.path))
    }

    /// One line for each copied binary, and for each loss, such as that of a file's certificate.
    fn copies(&self, style: &Style) -> String {
        let mut text = String::new();
        for change in &self.proposal.repair.diff.changes {
            let path = self.shown_path(change, style);
            if let Some(source) = &change.copy_of {
                text += &format!("copied {} to {}\n", style.path(source), style.bold(&path));
            }
            for note in change.notes.iter().filter(|note| note.is_lossy()) {
                text += &style.paragraph(&format!("{path}: {}", change_note(note, &path)));
            }
        }
        text
    }

    fn diff(&self, style: &Style) -> String {
        let changes = self.proposal.repair.diff.changes.iter();
        let diffs = changes.map(|change| file_diff(change, self.shown_path(change, style), style));
        let text: String = diffs.collect();
        if text.is_empty() { text } else { text + "\n" }
    }

    fn notes(&self) -> Vec<String> {
        let from_writing = self.committed.iter().flat_map(|result| &result.remarks);
        let remarks = self.proposal.remarks.iter().chain(from_writing);
        remarks.map(remark).collect()
    }

    /// What the command did or would do, such as "wrote 2 files".
    fn action(&self, style: &Style) -> String {
        let repair = &self.proposal.repair;
        let files = match &self.proposal.wheel {
            Some(wheel) => style.path(wheel).to_string(),
            // Never say "wrote 0 files" for a write that has no listed changes.
            None => plural(repair.diff.changes.len().max(1), "file"),
        };
        if self.is_written() {
            format!("wrote {files}")
        } else if self.has_changes {
            format!("would write {files}")
        } else if repair.report.findings.iter().any(Finding::is_error) {
            "changed nothing".into()
        } else if self.proposal.wheel.is_some() {
            format!("nothing to change in {files}")
        } else {
            "nothing to change".into()
        }
    }

    fn closing_line(&self, style: &Style) -> String {
        let report = &self.proposal.repair.report;
        let remaining = || report.findings.iter();
        let errors = remaining().filter(|finding| finding.is_error()).count();
        let state = match report.verdict() {
            Verdict::Fails => style.error(format!("{} left", plural(errors, "error"))),
            Verdict::Unknown => style.warning("whether everything loads is unknown"),
            Verdict::Loads if self.proposal.is_from_bundle => style
                .good("in simulation, everything loads on a machine with only the OS installed"),
            Verdict::Loads => {
                let kinds = remaining().map(|finding| (finding.code(), finding.severity()));
                style.good("loads in simulation") + &findings::missing_symbol_caveat(kinds, style)
            }
        };
        let undo = match &self.committed {
            Some(committed) if committed.entry.is_some() => " (`dyldoc undo` reverts this)",
            _ => "",
        };
        let unchecked = remaining().filter(|finding| finding.is_unchecked());
        findings::unchecked_hint(unchecked.map(Finding::code), style)
            + &style.paragraph(&format!("{}: {state}{undo}", self.action(style)))
    }
}

/// Whether `fix` and `bundle` show a remaining finding without `-v`. Most warnings are left to
/// `why` and `check`, unless something is unchecked or still missing, a possible fix was not
/// applied, a bundle's signature is broken, or a file does not match its declared platform.
fn is_shown_by_default(finding: &Finding) -> bool {
    if finding.is_error() || finding.is_unchecked() || finding.has_remedy() {
        return true;
    }
    if matches!(finding.issue, Issue::DeclaredPlatformMismatch(..)) {
        return true;
    }
    let is_missing_or_broken = matches!(
        finding.code(),
        Code::LibraryNotLoaded
            | Code::SymbolNotFound
            | Code::VersionNotFound
            | Code::UnknownSystemLibrary
            | Code::BrokenSeal
    );
    is_missing_or_broken && finding.severity() != Severity::Note
}

/// Formats the changes to one file, with `-` and `+` before removed and added load commands.
fn file_diff(change: &FileChange, path: Name, style: &Style) -> String {
    let mut text = style.bold(path);
    if let Some(target) = &change.link_to {
        text += &format!("  {}", style.dim(format!("a symlink to {target}")));
    } else if let Some(source) = &change.copy_of {
        let source = style.path(source);
        text += &format!("  {}", style.dim(format!("a copy of {source}")));
    }
    text += "\n";
    let line = |sign, Line { command, value }: &Line| format!("{sign} {command:13} {value}");
    // Sort by load command, so that a removal is next to the addition that replaces it.
    let mut lines = Vec::new();
    for old in &change.removed {
        lines.push((old.command, style.error(line('-', old))));
    }
    for new in &change.added {
        lines.push((new.command, style.good(line('+', new))));
    }
    lines.sort_by_key(|(command, _)| *command);
    text.extend(lines.iter().map(|(_, line)| format!("  {line}\n")));
    for note in &change.notes {
        let note = change_note(note, &style.path(&change.path));
        text += &style.prose(&format!("  {note}"), 4);
    }
    text
}
