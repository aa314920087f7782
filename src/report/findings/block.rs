//! The text of one group of findings: headline, causes, search, cures and notes.

use console::measure_text_width;
use foldhash::HashSet;

use super::cures::{self, Cures};
use super::group::{Group, distinct, grouped};
use super::rows::{self, Line, Row};
use super::search;
use crate::model::{Name, Severity};
use crate::report::Style;
use crate::report::words::evidence::Evidence;

/// The findings of further cures are only listed.
const MOST_CURES: usize = 12;
/// Warnings with more cures than this are told as one.
const MOST_BRIEF_CURES: usize = 4;

pub struct Block<'a> {
    style: &'a Style,
    is_audit: bool,
    cures: Cures<'a>,
    pub text: String,
}

impl<'a> Block<'a> {
    /// `printed` has the commands by hand that earlier blocks have shown.
    pub fn new(style: &'a Style, is_audit: bool, printed: &'a mut HashSet<String>) -> Self {
        Self {
            style,
            is_audit,
            cures: Cures { style, printed },
            text: String::new(),
        }
    }

    pub fn tell_briefly(&mut self, group: &Group) {
        let by_cure = group.by_cure();
        let parts = match by_cure.len() <= MOST_BRIEF_CURES {
            true => &by_cure[..],
            false => std::slice::from_ref(group),
        };
        for part in parts {
            self.headline(part);
            if part.0.len() > 1 {
                let messages = self.style.abridge(part.messages_by_library(self.style), 3);
                self.text += &rows::list(&messages, self.style);
            }
            self.text += &rows::labelled(self.cures.brief_row(part).as_slice(), self.style);
            self.text += "\n";
        }
    }

    /// Where findings have different cures, each cure stands under those that it is for.
    pub fn tell(&mut self, group: &Group) {
        let style = self.style;
        let mut by_cure = group.by_cure();
        self.headline(group);
        if group.0.len() > 1 && by_cure.len() == 1 {
            self.text += &rows::list(&self.members(group, group).lines, style);
        }
        self.causes(group);
        self.section(&[search::tried(group, style), search::found(group, style)]);

        let mut last = Vec::new();
        if by_cure.len() == 1 {
            last = self.cures.rows(group);
        } else {
            let rest = by_cure.split_off(by_cure.len().min(MOST_CURES));
            for part in &by_cure {
                let mut rows = vec![self.members(part, group)];
                rows.extend(self.cures.rows(part));
                self.section(&rows);
            }
            if !rest.is_empty() {
                let rest = Group(rest.into_iter().flat_map(|part| part.0).collect());
                let pointer = Row::new("fix", ["-v shows the fix for each".to_owned()]);
                self.section(&[self.members(&rest, group), pointer]);
            }
            last.push(cures::all_packages(group));
        }
        last.extend([cures::at_source(group), notes(group), self.prints(group)]);
        self.section(&last);
        self.text += "\n";
    }

    fn headline(&mut self, group: &Group) {
        let (first, style) = (group.first(), self.style);
        let label = style.severe(
            first.severity,
            format!("{}[{}]", first.severity, first.code),
        );
        self.text += &style.prose(&format!("{label}: {}", style.bold(group.headline())), 2);
        if let (true, [Some(file)]) = (self.is_audit, &group.files()[..]) {
            self.text += &format!("    in {}\n", style.path(file));
        }
    }

    /// The findings of a `part` of a `group`, a line for each.
    fn members(&self, part: &Group, group: &Group) -> Row {
        let style = self.style;
        if !group.is_about_libraries() {
            return Row::new("problem", style.abridge(part.messages(), 8));
        }
        // An audit's list of absent libraries is its whole result.
        let most = if self.is_audit { 40 } else { 8 };
        let libraries = part.libraries(style, group.files().len() > 1);
        Row::new("missing", style.abridge(libraries, most))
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

    fn evidence(&mut self, evidence: &Evidence) {
        let Evidence {
            label,
            text,
            underline,
            remark,
        } = evidence;
        let width = |bytes: &[u8]| measure_text_width(&Name::new(bytes).to_string());
        let column = 4 + label.len() + 2 + width(&text[..underline.start]);
        let marks = "^".repeat(width(&text[underline.clone()]).max(1));
        let marks = self
            .style
            .severe(Severity::Error, format!("{marks} {remark}").trim_end());
        self.text += &format!("\n    {label}  {text}\n");
        let line = format!("{:column$}{marks}", "");
        self.text += &self.style.prose(&line, 4 + label.len() + 2);
    }

    fn prints(&self, group: &Group) -> Row {
        let said = group
            .first()
            .loader_message
            .iter()
            .filter(|_| self.style.verbose);
        let lines = said.flat_map(|message| message.as_str().lines());
        let line = |line: &str| Line::Verbatim(Name::new(line.replace('\t', "  ")).to_string());
        Row::new("loader", lines.map(line))
    }

    fn section(&mut self, rows: &[Row]) {
        self.text += &rows::section(rows, self.style);
    }
}

/// Those of the first finding. One that is not true of the whole group says what it is about.
fn notes(group: &Group) -> Row {
    let first = group.first();
    let subject = first.dependency.as_ref().or(first.image.as_ref());
    let line = |note: &String| match subject {
        Some(subject) if !group.0.iter().all(|other| other.notes.contains(note)) => {
            format!("for {}: {note}", subject.leaf())
        }
        _ => note.clone(),
    };
    Row::new("note", first.notes.iter().map(line))
}
