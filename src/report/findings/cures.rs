//! The advice of a group of findings, with what they share said once.

use foldhash::HashSet;

use super::group::{Group, distinct, grouped};
use super::rows::{Line, Row};
use crate::report::Style;
use crate::report::worded::{Fix, Kinship};

const MOST_FIXES: usize = 6;
const MOST_COMMANDS: usize = 5;

pub struct Cures<'a> {
    pub style: &'a Style,
    /// The commands by hand that have been shown. Most fail when they are run twice.
    pub printed: &'a mut HashSet<String>,
}

impl Cures<'_> {
    /// What can be done to the files as they are.
    pub fn rows(&mut self, group: &Group) -> Vec<Row> {
        let fixes = group.0.iter().flat_map(|finding| &finding.fixes);
        let fixes = grouped(fixes.filter(|fix| !fix.at_source), |fix| &fix.summary);
        let mut rows = Vec::new();
        let mut follows_our_own = false;
        for same in fixes.iter().take(MOST_FIXES) {
            let commands = distinct(same.iter().flat_map(|fix| &fix.commands));
            let label = if follows_our_own && !commands.is_empty() {
                "or"
            } else {
                "fix"
            };
            follows_our_own = same[0].runs_fix;
            rows.push(Row::new(label, self.lines(same[0], commands)));
        }
        rows
    }

    /// Only the first cure, and only if it is every finding's.
    pub fn brief_row(&mut self, group: &Group) -> Option<Row> {
        let fix = group.first().fixes.first()?;
        if group
            .0
            .iter()
            .all(|finding| finding.fixes.first() == Some(fix))
        {
            return Some(Row::new(
                "fix",
                self.lines(fix, fix.commands.iter().collect()),
            ));
        }
        let pointer = format!(
            "see `dyldoc explain {}`; -v shows the fix for each",
            group.first().code
        );
        Some(Row::new("fix", [pointer]))
    }

    fn lines(&mut self, fix: &Fix, mut commands: Vec<&String>) -> Vec<Line> {
        let style = self.style;
        // Signing a file as it is, or releasing it from quarantine, comes with a condition that must be read.
        let summary = (commands.is_empty() || fix.is_conditional).then(|| fix.summary.clone());
        let mut lines: Vec<Line> = summary.into_iter().map(Line::Prose).collect();
        if fix.is_by_hand && !commands.is_empty() {
            commands.retain(|command| !self.printed.contains(*command));
            let shown = if style.verbose {
                usize::MAX
            } else {
                MOST_COMMANDS
            };
            self.printed
                .extend(commands.iter().copied().take(shown).cloned());
            if commands.is_empty() {
                lines.push(style.dim("(the command above fixes this too)").into());
            }
        }
        // One search shows how to make the others.
        let most = if fix.kinship == Kinship::Search {
            1
        } else {
            MOST_COMMANDS
        };
        let commands = commands.into_iter().cloned().map(Line::Verbatim);
        lines.extend(style.abridge(commands.collect(), most));
        lines
    }
}

/// One command for all the packages that an installer is asked for, if there are several.
pub fn all_packages(group: &Group) -> Row {
    let first_choices = group.0.iter().filter_map(|finding| finding.fixes.first());
    let installations = first_choices.filter_map(|fix| fix.installation.as_ref());
    let mut lines = Vec::new();
    for same in grouped(installations, |each| &each.installer) {
        let packages = distinct(same.iter().map(|each| each.package.as_str()));
        if packages.len() > 1 {
            lines.push(Line::Prose(format!(
                "install all {} packages with one command",
                packages.len()
            )));
            lines.push(Line::Verbatim(format!(
                "{} {}",
                same[0].installer,
                packages.join(" ")
            )));
        }
    }
    Row::new("all", lines)
}

/// The change to the build that cures the fault for good.
pub fn at_source(group: &Group) -> Row {
    let mut fixes = group.0.iter().flat_map(|finding| &finding.fixes);
    Row::new(
        "build",
        fixes
            .find(|fix| fix.at_source)
            .map(|fix| fix.summary.clone()),
    )
}
