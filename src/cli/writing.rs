//! What `fix` and `bundle` share: their options for writing, and carrying a plan out and telling of it.

use std::path::{Path, PathBuf};

use super::options::Format;
use super::{Error, Status, output};
use crate::diagnose::{Scope, layout, plural, signing_command};
use crate::model::{Code, FileChange, Finding, Name, Report, Severity, Verdict};
use crate::repair::{Approval, Draft, Journal};
use crate::report::json::{self, Document, Plan};
use crate::report::{Style, findings, plan};
use crate::session::Session;

#[derive(clap::Args)]
pub struct WriteArgs {
    /// Print the plan, and write nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Write a copy here, with paths that are right for this place, and leave the input alone
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Keep no record for `dyldoc undo`
    #[arg(long)]
    no_journal: bool,
    /// Tell each remaining finding in full
    #[arg(short, long)]
    pub verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// A plan, described while it can still be compared with the files.
pub struct Outcome {
    pub command: &'static str,
    pub changes: Vec<FileChange>,
    /// The signed bundles that change, innermost first.
    pub seals: Vec<Name>,
    /// What the user had, and the result lacks.
    pub losses: Vec<String>,
    /// `None` if the plan was dropped.
    pub approval: Option<Approval>,
    pub cured: Vec<Finding>,
    pub report: Report,
}

impl Outcome {
    pub fn of(
        command: &'static str,
        draft: &Draft,
        approval: Option<Approval>,
        cured: Vec<Finding>,
        report: Report,
    ) -> Self {
        Self {
            command,
            changes: draft.changes(),
            seals: draft.broken_seals(),
            losses: Vec::new(),
            approval,
            cured,
            report,
        }
    }

    /// For a plan that was made in `from`, and is written to `to`.
    pub fn move_paths(&mut self, from: &Name, to: &Name) {
        let changed = self.changes.iter_mut().map(|change| &mut change.path);
        let images = self.report.images.iter_mut().map(|image| &mut image.path);
        for path in changed.chain(images).chain(&mut self.seals).chain(
            self.report
                .findings
                .iter_mut()
                .filter_map(|finding| finding.image.as_mut()),
        ) {
            *path = path.moved(from, to);
        }
    }
}

impl WriteArgs {
    pub fn finish(
        &self,
        draft: &Draft,
        scope: &Scope,
        mut outcome: Outcome,
        paths: &[PathBuf],
        style: &Style,
    ) -> Result<Status, Error> {
        let written = !self.dry_run && !draft.is_empty();
        let reseal =
            |bundle: &Name| match scope.shell_word(&draft.machine.target, bundle).filter(|_| {
                layout::package_of(bundle).is_none_or(|package| !layout::is_wheel(&package))
            }) {
                Some(word) => format!(
                    "the bundle's seal no longer matches; sign it again: {}",
                    signing_command(&word)
                ),
                None => format!("the seal of {bundle} no longer matches; sign that bundle again"),
            };
        let mut notes: Vec<String> = outcome.seals.iter().map(reseal).collect();
        notes.append(&mut outcome.losses);
        let mut can_undo = false;
        if let Some(approval) = outcome.approval.take().filter(|_| !self.dry_run) {
            let journal = (!self.no_journal).then(Journal::in_state_folder).flatten();
            let words: Vec<String> = paths
                .iter()
                .map(|path| Name::from_os(path).quoted())
                .collect();
            let description = format!("{} {}", outcome.command, words.join(" "));
            let receipt = draft
                .commit(approval, journal.as_ref(), &description)
                .map_err(|error| Error(error.to_string()))?;
            notes.extend(receipt.notes);
            notes.extend((written && !self.no_journal && journal.is_none()).then(|| {
                "there is no state folder, so `dyldoc undo` cannot take this back".into()
            }));
            can_undo = receipt.journaled;
        }
        let Outcome {
            changes,
            cured,
            report,
            ..
        } = &outcome;
        output::print(&match self.format {
            Format::Json => json::render(&Document::new(report).with_plan(Plan {
                written,
                changes,
                cured,
                notes: &notes,
            })),
            Format::Human => {
                let shown: Vec<Finding> = report
                    .findings
                    .iter()
                    .filter(|finding| style.verbose || is_news(finding))
                    .cloned()
                    .collect();
                let notes: String = notes
                    .iter()
                    .map(|note| format!("{}: {note}\n", style.severe(Severity::Note, "note")))
                    .collect();
                let summary = self.summary(&outcome, draft.is_empty(), can_undo, style);
                [
                    plan::render(changes, style),
                    findings::render(&shown, style, false),
                    notes,
                    summary,
                ]
                .concat()
            }
        })?;
        Ok(report.into())
    }

    fn summary(&self, outcome: &Outcome, is_empty: bool, can_undo: bool, style: &Style) -> String {
        let errors = outcome
            .report
            .findings
            .iter()
            .filter(|finding| finding.is_error())
            .count();
        let files = plural(outcome.changes.len().max(1), "file");
        let deed = match (is_empty, self.dry_run) {
            (true, _) if errors == 0 => "nothing to change".into(),
            (true, _) => "changed nothing".into(),
            (false, true) => format!("would write {files}"),
            (false, false) => format!("wrote {files}"),
        };
        let state = match outcome.report.verdict {
            Verdict::Fails => {
                style.severe(Severity::Error, format!("{} left", plural(errors, "error")))
            }
            Verdict::Unknown => style.severe(Severity::Warning, "whether it loads is unknown"),
            Verdict::Loads if outcome.command == "bundle" => {
                style.good("it loads on a clean Mac, by simulation")
            }
            Verdict::Loads => style.good("it loads, by simulation"),
        };
        format!(
            "{deed}: {state}{}\n",
            if can_undo {
                " (`dyldoc undo` takes this back)"
            } else {
                ""
            }
        )
    }
}

/// Warnings are `why`'s and `check`'s to tell, unless a repair of one was given up.
fn is_news(finding: &Finding) -> bool {
    finding.is_error()
        || matches!(
            finding.code,
            Code::SymbolNotFound | Code::UnknownSystemLibrary
        )
        || !finding.remedies.is_empty()
        || Verdict::of(std::slice::from_ref(finding)) == Verdict::Unknown
}

/// Where `-o` puts a copy of the real path `from`. As with `cp`, a file goes into an existing folder.
pub fn destination(session: &mut Session, from: &Name, output: &Path) -> Result<Name, Error> {
    let mut to = session.output(output)?;
    let target = &session.machine.target;
    let is_tree = target.folder(from).is_some() && !layout::is_wheel(from);
    let means_folder =
        target.folder(&to).is_some() || layout::is_wheel(from) && !layout::is_wheel(&to);
    if means_folder && (!is_tree || from.ends_with(b".app") && !to.ends_with(b".app")) {
        to = to.join(from.leaf());
    }
    if to.is_under(from) {
        return Err(Error::about(
            output,
            "is the input, or lies inside it; leave -o out to change it in place",
        ));
    }
    if is_tree
        && target.entry(&to).is_ok()
        && !target.list(&to).is_ok_and(|entries| entries.is_empty())
    {
        return Err(Error::about(
            to.as_path(),
            "already exists; a copy of a folder needs a new or empty one",
        ));
    }
    Ok(to)
}
