//! The paths that the loader tried, and the files that were found instead.

use foldhash::HashSet;

use super::group::{Group, distinct};
use super::rows::{Line, Row};
use crate::loader;
use crate::report::Style;
use crate::report::searches::Tried;

/// The first finding's search stands for the group's.
pub fn tried(group: &Group, style: &Style) -> Row {
    let mut tried: Vec<Tried> = group.first().tried.iter().collect();
    if !style.verbose {
        let mut seen = HashSet::default();
        let is_routine = |step: &Tried| step.is_absent && loader::dyld::is_in_cryptex(&step.path);
        tried.retain(|step| seen.insert(step.path.clone()) && !is_routine(step));
    }
    let is_long = !style.verbose && tried.len() > 7;
    if is_long {
        // The one path that met a file says more than all those that did not.
        tried.sort_by_key(|step| step.is_absent);
    }
    let line = |step: Tried| {
        let outcome = match style.verbose && !step.rule.is_empty() {
            true => format!("{} [{}]", step.outcome, step.rule),
            false => step.outcome,
        };
        Line::Path(style.path(&step.path).to_string(), outcome)
    };
    let lines = tried.into_iter().map(line).collect();
    Row::new("tried", style.abridge(lines, if is_long { 2 } else { 6 }))
}

pub fn found(group: &Group, style: &Style) -> Row {
    let each = if group.0.len() > 1 { 1 } else { usize::MAX };
    let found = group
        .0
        .iter()
        .flat_map(|finding| finding.found.iter().take(each));
    let found = distinct(found.map(|found| (&found.path, &found.remark)));
    let lines = found
        .into_iter()
        .map(|(path, remark)| Line::Path(style.path(path).to_string(), remark.clone()));
    Row::new("found", style.abridge(lines.collect(), 5))
}
