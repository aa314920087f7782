//! Finds the genrule whose tool printed a loader's message, from Bazel's own lines:
//!
//! ```text
//! ERROR: BUILD:6:8: Executing genrule //app:gen failed: (Exit 127): bash failed: error executing
//! INFO: From Executing genrule //app:gen:
//! ```
//!
//! An action's output follows such a line, though with `--verbose_failures` the whole command comes
//! between them. Older releases print the output first.

use super::Located;
use crate::model::Name;

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    [opening("{failed: error exec}uting").scan_only(), plain("Executing genrule ")]
}

/// The state that carries over from one passage of a log to the next.
#[derive(Default)]
pub struct Genrules {
    /// The genrule that failed last, if its output has not been seen yet.
    pending: Option<Name>,
}

impl Genrules {
    /// Sets `genrule` in the errors of one passage.
    pub fn annotate(&mut self, text: &[u8], errors: &mut [Located]) {
        let headings = headings(text);
        for Located { offset, error } in errors.iter_mut() {
            let (before, after) = headings.split_at(headings.partition_point(|it| it.0 < *offset));
            error.genrule = match (before.last(), after.first()) {
                (Some((_, genrule)), _) => genrule.clone(),
                (None, _) if self.pending.is_some() => self.pending.clone(),
                (None, next) => next.and_then(|(_, genrule)| genrule.clone()),
            };
        }
        let last = headings.last();
        let has_output = |at: usize| errors.iter().any(|it| it.offset > at);
        let pending = last.filter(|(at, _)| !has_output(*at));
        self.pending = pending.and_then(|(_, genrule)| genrule.clone());
    }
}

/// The offset of each line that starts or ends the output of an action, and the action's label if
/// it is a genrule.
fn headings(text: &[u8]) -> Vec<(usize, Option<Name>)> {
    const LABEL: &str = r"@{0,2}[\w.+~-]*//[^\s:]*:[^\s:)]+";
    let regex = pattern! {
        "(?:INFO: From )?Executing genrule (?<genrule>", LABEL, r")(?: \[for \w+\])?(?::| failed)[^\n]*",
        // A genrule with a `message` has that instead of the words above.
        r"|failed: error executing Genrule command \(from (?:genrule rule )?target (?<target>", LABEL, r")\)",
        r"|failed: error executing|INFO: From |Test output for |INFO: Elapsed time",
    };
    let found = regex.captures_iter(text).map(|heading| {
        let label = heading.name("genrule").or(heading.name("target"));
        let at = heading.get_match().start();
        (at, label.map(|label| Name::new(label.as_bytes())))
    });
    found.collect()
}
