//! Formats one group of findings: its headline, causes, tried paths, fixes and notes.

use console::measure_text_width;
use foldhash::HashSet;

use super::fixes::{self, FixPrinter};
use super::group::{Group, distinct, grouped};
use super::rows::{self, LabeledRow, RowLine};
use super::search;
use crate::model::Name;
use crate::report::Style;
use crate::report::words::evidence::Evidence;

/// A block shows this many different fixes. The remaining findings are listed without theirs.
const MAX_FIX_SECTIONS: usize = 12;
/// A brief block is split by fix, unless that would give more parts than this.
const MAX_BRIEF_PARTS: usize = 4;

/// Builds the text for one group of findings.
pub struct Block<'a> {
    style: &'a Style,
    is_audit: bool,
    fixes: FixPrinter<'a>,
    pub text: String,
}

impl<'a> Block<'a> {
    /// `printed` holds the manual commands that earlier blocks have already shown.
    pub fn new(style: &'a Style, is_audit: bool, printed: &'a mut HashSet<String>) -> Self {
        Self {
            style,
            is_audit,
            fixes: FixPrinter { style, printed },
            text: String::new(),
        }
    }

    /// Writes the short form, used for notes and for warnings in an audit: a headline and one fix.
    pub fn write_brief(&mut self, group: &Group) {
        let by_fix = group.by_fix();
        let parts = if by_fix.len() <= MAX_BRIEF_PARTS {
            &by_fix[..]
        } else {
            std::slice::from_ref(group)
        };
        for part in parts {
            self.headline(part);
            if part.0.len() > 1 {
                let messages = self.style.abridge(part.messages_by_library(self.style), 3);
                self.text += &rows::list(&messages, self.style);
            }
            self.text += &rows::labeled(self.fixes.brief_row(part).as_slice(), self.style);
            self.text += "\n";
        }
    }

    /// Writes the long form. If the findings have different fixes, each fix follows the findings
    /// that it applies to.
    pub fn write_full(&mut self, group: &Group) {
        let style = self.style;
        let mut by_fix = group.by_fix();
        self.headline(group);
        if group.0.len() > 1 && by_fix.len() == 1 {
            self.text += &rows::list(&self.members(group, group).lines, style);
        }
        self.causes(group);
        self.section(&[search::tried(group, style), search::found(group, style)]);

        let mut last = Vec::new();
        if by_fix.len() == 1 {
            last = self.fixes.rows(group);
        } else {
            let rest = by_fix.split_off(by_fix.len().min(MAX_FIX_SECTIONS));
            for part in &by_fix {
                let mut rows = vec![self.members(part, group)];
                rows.extend(self.fixes.rows(part));
                self.section(&rows);
            }
            if !rest.is_empty() {
                let rest = Group(rest.into_iter().flat_map(|part| part.0).collect());
                let hint = LabeledRow::new("fix", ["-v shows the fix for each".to_owned()]);
                self.section(&[self.members(&rest, group), hint]);
            }
            last.push(fixes::all_packages(group));
        }
        last.extend([fixes::build_change(group), notes(group)]);
        last.push(self.loader_message(group));
        self.section(&last);
        self.text += "\n";
    }

    fn headline(&mut self, group: &Group) {
        let (first, style) = (group.first(), self.style);
        let label = format!("{}[{}]", first.severity, first.code);
        let label = style.severe(first.severity, label);
        self.text += &style.prose(&format!("{label}: {}", style.bold(group.headline())), 2);
        if self.is_audit
            && let [Some(file)] = group.files()[..]
        {
            self.text += &format!("    in {}\n", style.path(file));
        }
    }

    /// Lists the findings in `part`, a subset of `group`, one per line.
    fn members(&self, part: &Group, group: &Group) -> LabeledRow {
        let style = self.style;
        if !group.is_about_libraries() {
            return LabeledRow::new("problem", style.abridge(part.messages(), 8));
        }
        // The list of missing libraries is the main result of an audit, so show more of it.
        let limit = if self.is_audit { 40 } else { 8 };
        let libraries = part.libraries(style, group.files().len() > 1);
        LabeledRow::new("missing", style.abridge(libraries, limit))
    }

    fn causes(&mut self, group: &Group) {
        let style = self.style;
        let causes = group.0.iter().flat_map(|finding| &finding.causes);
        for same in grouped(causes, |cause| cause.code) {
            self.text += "\n";
            let label = style.bold(format!("cause[{}]", same[0].code));
            let messages = distinct(same.iter().map(|cause| &cause.message));
            let lines = messages.iter().map(|message| format!("{label}: {message}"));
            for line in style.abridge(lines.collect(), 2) {
                self.text += &style.prose(&format!("  {line}"), 4);
            }
            if let Some(evidence) = &same[0].evidence {
                self.evidence(evidence);
            }
        }
    }

    /// Writes a load command or dynamic entry, with `^^^` under the part that causes the error.
    fn evidence(&mut self, evidence: &Evidence) {
        let (label, text, underline) = (evidence.label, &evidence.text, &evidence.underline);
        let width = |bytes: &[u8]| measure_text_width(&Name::new(bytes).to_string());
        let column = 4 + label.len() + 2 + width(&text[..underline.start]);
        let marks = "^".repeat(width(&text[underline.clone()]).max(1));
        let marks = format!("{marks} {}", evidence.remark);
        let marks = self.style.error(marks.trim_end());
        self.text += &format!("\n    {label}  {text}\n");
        let line = format!("{:column$}{marks}", "");
        self.text += &self.style.prose(&line, 4 + label.len() + 2);
    }

    /// The error that the real loader would print. Shown only with `-v`.
    fn loader_message(&self, group: &Group) -> LabeledRow {
        let mut lines = Vec::new();
        if self.style.verbose
            && let Some(message) = &group.first().loader_message
        {
            for line in message.as_str().lines() {
                let escaped = Name::new(line.replace('\t', "  ")).to_string();
                lines.push(RowLine::Verbatim(escaped));
            }
        }
        LabeledRow::new("loader", lines)
    }

    fn section(&mut self, rows: &[LabeledRow]) {
        self.text += &rows::section(rows, self.style);
    }
}

/// The notes of the first finding. A note that does not apply to the whole group is prefixed with
/// the file that it is about.
fn notes(group: &Group) -> LabeledRow {
    let first = group.first();
    let subject = first.dependency.as_ref().or(first.image.as_ref());
    let lines = first.notes.iter().map(|note| match subject {
        Some(subject) if !group.0.iter().all(|other| other.notes.contains(note)) => {
            format!("for {}: {note}", subject.leaf())
        }
        _ => note.clone(),
    });
    LabeledRow::new("note", lines)
}
