//! The traces of `DYLD_PRINT_SEARCHING` (dyld4) and `DYLD_PRINT_RPATHS` (dyld2).
//!
//! A healthy launch prints failed candidates too, so only a search that is not seen to succeed counts.

use foldhash::HashMap;

use super::{Located, LogKind, LoggedAttempt, LoggedError, names};
use crate::model::Name;

/// Adds the searches in `text` that failed or break off, and tells whether it holds any trace.
pub fn errors(text: &[u8], errors: &mut Vec<Located>) -> bool {
    let lines = pattern!(
        r#"dyld\[(?<process>\d+)\]: +(?:find path "(?<wanted>[^"\n]+)""#,
        r#"|possible path\((?<rule>[^\n"]*)\): "(?<path>[^"\n]+)""#,
        r#"|found: dylib-from-disk-error: "[^"\n]*" => "(?<refusal>[^"\n]*)|found: )"#,
        r"|RPATH (?:(?<failed>failed expanding)|successful expansion of) +(?<name>@[^\n]+?) to: ",
    );
    // dyld4's lines are tied together by the process, and dyld2's by the name.
    let mut open: HashMap<&[u8], Located> = HashMap::default();
    let mut is_trace = false;
    for line in lines.captures_iter(text) {
        is_trace = true;
        let whole = line.get_match();
        let group = |name| line.name(name).map(|group| group.as_bytes());
        let search = |name| {
            (
                whole.start(),
                LoggedError {
                    dependency: Some(Name::new(name)),
                    ..LoggedError::dyld(LogKind::Searched)
                },
            )
        };
        let candidate = |path, rule: &[u8]| LoggedAttempt {
            path,
            reason: Name::default(),
            rule: Some(Name::new(rule)),
        };
        let key = group("process").or(group("name")).unwrap_or_default();
        if let Some(wanted) = group("wanted") {
            errors.extend(open.insert(key, search(wanted)));
        } else if group("failed").is_some() {
            let tried =
                names::path_at(&text[whole.end()..]).map(|path| candidate(path, b"LC_RPATH"));
            open.entry(key)
                .or_insert_with(|| search(key))
                .1
                .tried
                .extend(tried);
        } else if let Some((_, error)) = open.get_mut(key) {
            match (
                group("path").zip(group("rule")),
                group("refusal"),
                error.tried.last_mut(),
            ) {
                (Some((path, rule)), ..) => error.tried.push(candidate(Name::new(path), rule)),
                (_, Some(refusal), Some(last)) => last.reason = Name::new(refusal),
                _ => drop(open.remove(key)),
            }
        }
    }
    errors.extend(
        open.into_values()
            .filter(|(_, error)| !error.tried.is_empty()),
    );
    is_trace
}
