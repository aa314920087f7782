//! Sorts findings, groups those that are printed together, and gives each group a headline.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};

use super::rows::RowLine;
use crate::model::{Code, Name, Severity};
use crate::report::Style;
use crate::report::worded::{FixGrouping, WordedFinding};
use crate::report::words::plural;

/// Findings with the same code and severity. Never empty.
pub struct Group<'a> {
    pub findings: Vec<&'a WordedFinding>,
}

/// Sorts by severity. Within a severity, findings that affect the verdict come first, and then
/// those that stop a program from running.
pub fn most_severe_first<'a>(
    findings: impl Iterator<Item = &'a WordedFinding>,
) -> Vec<&'a WordedFinding> {
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| {
        let affects_verdict = finding.is_unchecked || finding.severity == Severity::Error;
        (finding.severity, !affects_verdict, finding.impact)
    });
    findings
}

impl<'a> Group<'a> {
    pub fn new(findings: Vec<&'a WordedFinding>) -> Self {
        Self { findings }
    }

    /// Groups findings that have the same severity, code and first cause.
    pub fn by_cause(findings: Vec<&'a WordedFinding>) -> Vec<Self> {
        let groups = grouped(findings.into_iter(), |finding| {
            let cause = finding.causes.first().map(|cause| cause.code);
            (finding.severity, finding.is_unchecked, finding.code, cause)
        });
        groups.into_iter().map(Self::new).collect()
    }

    /// Splits the group by first fix. Findings with a known fix come before those whose advice is
    /// only to search for one.
    pub fn by_fix(&self) -> Vec<Self> {
        let mut groups = grouped(self.findings.iter().copied(), |finding| {
            finding.first_direct_fix().map(|fix| {
                let commands = (fix.grouping == FixGrouping::Command).then_some(&fix.commands);
                (&fix.summary, commands)
            })
        });
        groups.sort_by_key(|same| {
            let fix = same[0].first_direct_fix();
            let is_known = fix.is_some_and(|fix| fix.grouping != FixGrouping::Search);
            (same[0].impact, !is_known)
        });
        groups.into_iter().map(Self::new).collect()
    }

    pub fn first(&self) -> &'a WordedFinding {
        self.findings[0]
    }

    /// The paths that may appear in the group's messages.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.findings.iter().flat_map(|finding| {
            let found = finding.found.iter().map(|found| &found.path);
            finding.image.iter().chain(&finding.dependency).chain(found)
        })
    }

    /// Whether every finding is an error of the form "FILE cannot load LIBRARY".
    pub fn is_about_libraries(&self) -> bool {
        let has_both =
            |finding: &&WordedFinding| finding.dependency.is_some() && finding.image.is_some();
        (self.first().code, self.first().severity) == (Code::LibraryNotLoaded, Severity::Error)
            && self.findings.iter().all(has_both)
    }

    /// The distinct files that the findings are about.
    pub fn files(&self) -> Vec<&'a Option<Name>> {
        distinct(self.findings.iter().map(|finding| &finding.image))
    }

    pub fn headline(&self) -> String {
        if let [only] = self.findings[..] {
            return only.message.clone();
        }
        let files = self.files();
        if !self.is_about_libraries() {
            let findings = plural(self.findings.len(), "problem");
            return format!("{findings} in {}", plural(files.len(), "file"));
        }
        let clients = match files[..] {
            [Some(file)] => file.leaf().to_string(),
            _ => plural(files.len(), "file"),
        };
        let libraries = distinct(self.findings.iter().map(|finding| &finding.dependency));
        let libraries = plural(libraries.len(), "library");
        format!("{clients} cannot load {libraries}")
    }

    /// One line per missing library. With `show_clients`, it also names a file that needs it.
    pub fn libraries(&self, style: &Style, show_clients: bool) -> Vec<RowLine> {
        let mut lines = Vec::new();
        for same in grouped(self.findings.iter(), |finding| &finding.dependency) {
            let library = style.path(&same[0].dependency.clone().unwrap_or_default());
            let client = same[0].image.clone().unwrap_or_default().leaf();
            let remark = match same.len() - 1 {
                _ if !show_clients => String::new(),
                0 => format!("needed by {client}"),
                others => format!("needed by {client} and {others} more"),
            };
            lines.push(RowLine::Path(library.to_string(), remark));
        }
        lines
    }

    pub fn messages(&self) -> Vec<RowLine> {
        let messages = self.findings.iter().map(|finding| finding.message.clone());
        messages.map(RowLine::Prose).collect()
    }

    /// One message per library, with a count of the other findings about that library.
    pub fn messages_by_library(&self, style: &Style) -> Vec<RowLine> {
        // A finding without a library is keyed by its index, so that it gets its own line.
        let by_library = grouped(self.findings.iter().enumerate(), |(index, finding)| {
            finding.dependency.as_ref().ok_or(*index)
        });
        let mut lines = Vec::new();
        for same in by_library {
            let (_, first) = same[0];
            let mut line = first.message.clone();
            if same.len() > 1 {
                line += " ";
                line += &style.dim(format!("(and {} similar)", same.len() - 1));
            }
            lines.push(RowLine::Prose(line));
        }
        lines
    }
}

/// Groups `items` by `key`. The groups are in order of first appearance.
pub fn grouped<T, K: Hash + Eq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut indices = HashMap::default();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let index = *indices.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(index) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// Removes duplicates, keeping the order.
pub fn distinct<T: Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::default();
    items.filter(|item| seen.insert(item.clone())).collect()
}
