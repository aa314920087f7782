//! A plan, as a diff of load commands.

use super::Style;
use crate::model::{FileChange, Line, Severity};

pub fn render(changes: &[FileChange], style: &Style) -> String {
    let mut text = String::new();
    for change in changes {
        let origin = match (&change.link_to, &change.copy_of) {
            (Some(target), _) => format!("  {}", style.dim(format!("a link to {target}"))),
            (_, Some(source)) => format!(
                "  {}",
                style.dim(format!("a copy of {}", style.path(source)))
            ),
            _ => String::new(),
        };
        text += &format!("{}{origin}\n", style.bold(style.path(&change.path)));
        let line = |sign, Line { command, value }: &Line| format!("{sign} {command:13} {value}");
        // Each kind of command has its removals next to its additions.
        let removed = change
            .removed
            .iter()
            .map(|old| (old.command, style.severe(Severity::Error, line('-', old))));
        let mut lines: Vec<_> = removed
            .chain(
                change
                    .added
                    .iter()
                    .map(|new| (new.command, style.good(line('+', new)))),
            )
            .collect();
        lines.sort_by_key(|(command, _)| *command);
        text.extend(
            lines
                .into_iter()
                .map(|(_, line)| line)
                .chain(change.notes.iter().cloned())
                .map(|line| format!("  {line}\n")),
        );
    }
    if text.is_empty() { text } else { text + "\n" }
}
