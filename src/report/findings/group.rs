//! Which findings are told together, in which order, and under which headline.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};

use super::rows::Line;
use crate::model::{Code, Name, Severity};
use crate::report::Style;
use crate::report::worded::{Finding, Fix, Kinship};
use crate::report::words::plural;

/// Findings of one code and severity. It is never empty.
pub struct Group<'a>(pub Vec<&'a Finding>);

/// Errors come first, and among them those that stop a program.
pub fn gravest_first<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<&'a Finding> {
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| {
        (
            finding.severity,
            !finding.is_unchecked && finding.severity != Severity::Error,
            finding.stops,
        )
    });
    findings
}

impl<'a> Group<'a> {
    pub fn by_cause(findings: Vec<&'a Finding>) -> Vec<Self> {
        let groups = grouped(findings.into_iter(), |finding| {
            let cause = finding.causes.first().map(|cause| cause.code);
            (finding.severity, finding.is_unchecked, finding.code, cause)
        });
        groups.into_iter().map(Self).collect()
    }

    /// Those with a cure come before those with a way to look for one.
    pub fn by_cure(&self) -> Vec<Self> {
        let mut groups = grouped(self.0.iter().copied(), |finding| {
            finding.first_cure().map(|fix| {
                let commands = (fix.kinship == Kinship::Command).then_some(&fix.commands);
                (&fix.summary, commands)
            })
        });
        groups.sort_by_key(|same| {
            let is_cured = |fix: &Fix| fix.kinship != Kinship::Search;
            (same[0].stops, !same[0].first_cure().is_some_and(is_cured))
        });
        groups.into_iter().map(Self).collect()
    }

    pub fn first(&self) -> &'a Finding {
        self.0[0]
    }

    /// The paths that its sentences may hold.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().flat_map(|finding| {
            let found = finding.found.iter().map(|found| &found.path);
            finding.image.iter().chain(&finding.dependency).chain(found)
        })
    }

    pub fn is_about_libraries(&self) -> bool {
        let has_both = |one: &&Finding| one.dependency.is_some() && one.image.is_some();
        (self.first().code, self.first().severity) == (Code::LibraryNotLoaded, Severity::Error)
            && self.0.iter().all(has_both)
    }

    pub fn files(&self) -> Vec<&'a Option<Name>> {
        distinct(self.0.iter().map(|finding| &finding.image))
    }

    pub fn headline(&self) -> String {
        if let [only] = self.0[..] {
            return only.message.clone();
        }
        let files = self.files();
        if !self.is_about_libraries() {
            let findings = plural(self.0.len(), "finding");
            return format!("{findings} in {}", plural(files.len(), "file"));
        }
        let clients = match files[..] {
            [Some(file)] => file.leaf().to_string(),
            _ => plural(files.len(), "file"),
        };
        let libraries = distinct(self.0.iter().map(|finding| &finding.dependency));
        format!(
            "{clients} cannot load {}",
            plural(libraries.len(), "library")
        )
    }

    /// A line for each library that is not loaded.
    pub fn libraries(&self, style: &Style, names_clients: bool) -> Vec<Line> {
        let line = |same: Vec<&&Finding>| {
            let library = style.path(&same[0].dependency.clone().unwrap_or_default());
            let client = same[0].image.clone().unwrap_or_default().leaf();
            let remark = match same.len() - 1 {
                _ if !names_clients => String::new(),
                0 => format!("needed by {client}"),
                others => format!("needed by {client} and {others} more"),
            };
            Line::Path(library.to_string(), remark)
        };
        let by_library = grouped(self.0.iter(), |finding| &finding.dependency);
        by_library.into_iter().map(line).collect()
    }

    pub fn messages(&self) -> Vec<Line> {
        let messages = self.0.iter().map(|finding| finding.message.clone());
        messages.map(Line::Prose).collect()
    }

    /// One message for each library, so that a few lines show what there is to know.
    pub fn messages_by_library(&self, style: &Style) -> Vec<Line> {
        let alike = grouped(self.0.iter().enumerate(), |(place, finding)| {
            finding.dependency.as_ref().ok_or(*place)
        });
        let line = |same: Vec<(usize, &&Finding)>| match same.len() - 1 {
            0 => same[0].1.message.clone(),
            others => {
                let rest = style.dim(format!("(and {others} similar)"));
                format!("{} {rest}", same[0].1.message)
            }
        };
        alike.into_iter().map(line).map(Line::Prose).collect()
    }
}

/// In the order of each group's first member.
pub fn grouped<T, K: Hash + Eq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut places = HashMap::default();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

pub fn distinct<T: Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::default();
    items.filter(|item| seen.insert(item.clone())).collect()
}
