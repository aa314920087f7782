//! What `fix` and `bundle` print: a diff of load commands or a list of copies, what is left, and a closing line.

use super::json::{self, Document};
use super::words::changes::change_note;
use super::words::plans::remark;
use super::words::{notes, plural};
use super::{Style, findings, worded};
use crate::model::{
    Assumption, Code, FileChange, Finding, Issue, Line, Name, Report, Severity, Verdict,
};
use crate::ops::{CommitResult, Proposal};

/// A plan, and what became of it.
pub struct Outcome {
    pub proposal: Proposal,
    /// `None` for a dry run.
    pub committed: Option<CommitResult>,
    pub has_changes: bool,
    /// It was proved for a machine that has nothing else installed.
    pub is_for_clean_machine: bool,
}

/// One object, however many wheels were bundled.
pub fn with_json<T>(outcomes: &[Outcome], style: &Style, print: impl FnOnce(&Document) -> T) -> T {
    let repairs = || outcomes.iter().map(|outcome| &outcome.proposal.repair);
    let mut report = Report::of(
        repairs()
            .flat_map(|repair| repair.report.findings.clone())
            .collect(),
    );
    for part in repairs().map(|repair| &repair.report) {
        report.images.extend_from_slice(&part.images);
        report.assumptions.extend_from_slice(&part.assumptions);
        if let Some(requires) = &part.requires {
            report
                .requires
                .get_or_insert_default()
                .extend_from_slice(requires);
        }
    }
    let plan = json::Plan {
        written: outcomes
            .iter()
            .any(|outcome| outcome.committed.is_some() && outcome.has_changes),
        changes: repairs()
            .flat_map(|repair| &repair.diff.changes)
            .map(json::FileChange::new)
            .collect(),
        cured: &worded::findings(repairs().flat_map(|repair| &repair.cured), &style.shell),
        notes: &outcomes.iter().flat_map(Outcome::notes).collect::<Vec<_>>(),
        wheels: outcomes
            .iter()
            .filter_map(|outcome| outcome.proposal.wheel.as_ref())
            .collect(),
    };
    print(&Document::new(&worded::Report::new(&report, &style.shell)).with_plan(plan))
}

impl Outcome {
    /// The outcome of a plan that has not been written.
    pub fn new(proposal: Proposal) -> Self {
        Self {
            committed: None,
            has_changes: !proposal.is_empty(),
            is_for_clean_machine: proposal.copies_in,
            proposal,
        }
    }

    pub fn human(&self, style: &Style) -> String {
        let repair = &self.proposal.repair;
        let left = repair
            .report
            .findings
            .iter()
            .filter(|finding| style.verbose || is_worth_telling(finding));
        let changed = repair.diff.changes.iter().map(|change| &change.path);
        let style = &style.naming(changed.chain(&self.proposal.wheel));
        let left = findings::render(&worded::findings(left, &style.shell), style, false);
        if style.quiet {
            return match repair.report.verdict() {
                Verdict::Loads => left,
                _ => left + &self.closing_line(style),
            };
        }
        let is_brief = self.proposal.copies_in && self.committed.is_some() && !style.verbose;
        let mut text = if is_brief {
            self.copies(style)
        } else {
            self.diff(style)
        } + &left;
        for note in self.notes() {
            text += &style.prose(
                &format!("{}: {note}", style.severe(Severity::Note, "note")),
                2,
            );
        }
        for assumption in &repair.report.assumptions {
            if matches!(assumption, Assumption::Config(_)) {
                text += &style.prose(&format!("note: {}", notes::assumption(assumption)), 2);
            }
        }
        if repair.plan.is_some() && self.is_for_clean_machine {
            text += &findings::requirements(&repair.report, style);
        }
        text + &self.closing_line(style)
    }

    /// A path inside a wheel counts from its top.
    fn place(&self, change: &FileChange, style: &Style) -> Name {
        let wheel = self.proposal.wheel.as_ref();
        let inside = wheel.and_then(|wheel| change.path.inside(wheel));
        inside.unwrap_or_else(|| style.path(&change.path))
    }

    /// A line for each copied binary, and for each thing that a file loses.
    fn copies(&self, style: &Style) -> String {
        let mut text = String::new();
        if !self.has_changes {
            return text;
        }
        for change in &self.proposal.repair.diff.changes {
            let place = self.place(change, style);
            if let Some(source) = &change.copy_of {
                text += &format!("copied {} to {}\n", style.path(source), style.bold(&place));
            }
            for note in change.notes.iter().filter(|note| note.is_a_cost()) {
                text += &style.prose(&format!("{place}: {}", change_note(note, &place)), 2);
            }
        }
        text
    }

    fn diff(&self, style: &Style) -> String {
        let changes = self.proposal.repair.diff.changes.iter();
        let text: String = changes
            .map(|change| diff(change, self.place(change, style), style))
            .collect();
        if text.is_empty() { text } else { text + "\n" }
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
        let files = match &self.proposal.wheel {
            Some(wheel) => style.path(wheel).to_string(),
            None => plural(repair.diff.changes.len().max(1), "file"),
        };
        let action = match (!self.has_changes, &self.committed) {
            (true, _) if errors == 0 && self.proposal.wheel.is_some() => {
                format!("nothing to change in {files}")
            }
            (true, _) if errors == 0 => "nothing to change".into(),
            (true, _) => "changed nothing".into(),
            (false, None) => format!("would write {files}"),
            (false, Some(_)) => format!("wrote {files}"),
        };
        let state = match repair.report.verdict() {
            Verdict::Fails => {
                style.severe(Severity::Error, format!("{} left", plural(errors, "error")))
            }
            Verdict::Unknown => style.severe(
                Severity::Warning,
                "could not determine whether everything loads",
            ),
            Verdict::Loads if self.is_for_clean_machine => {
                style.good("loads on a clean machine in simulation")
            }
            Verdict::Loads => {
                let left = repair
                    .report
                    .findings
                    .iter()
                    .map(|finding| (finding.code(), finding.severity()));
                style.good("loads in simulation") + &findings::reservation(left, style)
            }
        };
        let can_be_undone = self
            .committed
            .as_ref()
            .is_some_and(|committed| committed.entry.is_some());
        let undo = if can_be_undone {
            " (`dyldoc undo` reverts this)"
        } else {
            ""
        };
        let unchecked = repair
            .report
            .findings
            .iter()
            .filter(|finding| finding.is_unchecked());
        findings::waivers(unchecked.map(Finding::code), style)
            + &style.prose(&format!("{action}: {state}{undo}"), 2)
    }
}

/// Warnings are for `why` and `check` to tell, unless something is still missing or a repair of one was given up.
fn is_worth_telling(finding: &Finding) -> bool {
    finding.is_error()
        || finding.severity() != Severity::Note
            && matches!(
                finding.code(),
                Code::LibraryNotLoaded
                    | Code::SymbolNotFound
                    | Code::VersionNotFound
                    | Code::UnknownSystemLibrary
                    | Code::BrokenSeal
            )
        || matches!(finding.issue, Issue::BrokenPromise(..))
        || finding.has_remedy()
        || finding.is_unchecked()
}

fn diff(change: &FileChange, place: Name, style: &Style) -> String {
    let origin = match (&change.link_to, &change.copy_of) {
        (Some(target), _) => format!("  {}", style.dim(format!("a symlink to {target}"))),
        (_, Some(source)) => format!(
            "  {}",
            style.dim(format!("a copy of {}", style.path(source)))
        ),
        _ => String::new(),
    };
    let mut text = format!("{}{origin}\n", style.bold(place));
    let line = |sign, Line { command, value }: &Line| format!("{sign} {command:13} {value}");
    // Each kind of command has its removals next to its additions.
    let removed = change
        .removed
        .iter()
        .map(|old| (old.command, style.severe(Severity::Error, line('-', old))));
    let added = change
        .added
        .iter()
        .map(|new| (new.command, style.good(line('+', new))));
    let mut lines: Vec<_> = removed.chain(added).collect();
    lines.sort_by_key(|(command, _)| *command);
    text.extend(lines.iter().map(|(_, line)| format!("  {line}\n")));
    for note in &change.notes {
        let note = change_note(note, &style.path(&change.path));
        text += &style.prose(&format!("  {note}"), 4);
    }
    text
}
