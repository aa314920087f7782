//! Formats the output of `dyldoc undo`.

use std::time::Duration;

use super::words::plural;
use crate::model::Name;
use crate::ops::undo::{ChangeState, JournalListing};
use crate::write::Undone;

/// The number of paths listed for each change.
const MAX_PATHS: usize = 5;

/// The output of `undo --list`. Changes are numbered from 1.
pub fn list(changes: &[JournalListing]) -> String {
    if changes.is_empty() {
        return "There is nothing to undo.\n".into();
    }
    (1..).zip(changes).map(entry).collect()
}

fn entry((number, listed): (usize, &JournalListing)) -> String {
    let head = format!("{number:>3}  {} ago", format_age(listed.age));
    let change = match &listed.change {
        Ok(change) => change,
        Err(error) => return format!("{head}  {error}\n"),
    };
    let state = match listed.state {
        ChangeState::Done => String::new(),
        ChangeState::InProgress => "  (in progress)".into(),
        ChangeState::Interrupted => {
            format!("  (interrupted; `dyldoc undo {number}` reverts it)")
        }
    };
    let mut text = format!("{head}  {}{state}\n", Name::new(&change.description));
    for record in change.records.iter().take(MAX_PATHS) {
        text += &format!("       {}\n", record.path);
    }
    if change.records.len() > MAX_PATHS {
        text += &format!("       and {} more\n", change.records.len() - MAX_PATHS);
    }
    text
}

/// Formats `age` in its largest whole unit, such as "2 hours".
fn format_age(age: Duration) -> String {
    let seconds = age.as_secs() as usize;
    match seconds {
        ..60 => plural(seconds, "second"),
        60..3600 => plural(seconds / 60, "minute"),
        3600..86_400 => plural(seconds / 3600, "hour"),
        86_400.. => plural(seconds / 86_400, "day"),
    }
}

pub fn undone(undone: &Undone) -> String {
    let mut text = format!("Reverted: {}\n", Name::new(&undone.description));
    for (path, is_removed) in &undone.paths {
        let action = if *is_removed { "removed " } else { "restored" };
        text += &format!("  {action}  {path}\n");
    }
    if undone.paths.is_empty() && undone.warnings.is_empty() {
        text += "  All files were already in their original state.\n";
    }
    text
}

pub fn forgotten(number: usize) -> String {
    format!("Removed change {number} from the undo history. Its files were not modified.\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_given_in_its_largest_unit() {
        let ages =
            [1, 59, 60, 7200, 200_000].map(|seconds| format_age(Duration::from_secs(seconds)));
        assert_eq!(
            ages,
            ["1 second", "59 seconds", "1 minute", "2 hours", "2 days"]
        );
    }
}
