//! Parses the traces of `DYLD_PRINT_SEARCHING` (dyld4) and `DYLD_PRINT_RPATHS` (dyld2).
//!
//! A healthy launch prints failed candidates too, so a search counts as an error only if the trace
//! does not show it succeeding.
//!
//! ```text
//! dyld[7]: find path "@rpath/libz.dylib"
//! dyld[7]:   possible path(@path expansion): "/app/lib/libz.dylib"
//! dyld[7]:   found: dylib-from-disk-error: "/app/lib/libz.dylib" => "not a mach-o file"
//! RPATH failed expanding     @rpath/libz.dylib to: /app/lib/libz.dylib
//! ```

use foldhash::HashMap;

use super::{Located, LogKind, LoggedAttempt, LoggedError, names};
use crate::model::Name;

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    POSSIBLE_PATH = plain("possible path(");
    RPATH_FAILED = opening("{RPATH failed} expanding");
    RPATH_SUCCEEDED = trailing("{RPATH succ}essful expansion of").scan_only();
    [plain(".dylib to: /")]
}

/// Adds the searches in `text` that fail or are cut off. Returns whether `text` has any trace.
pub fn add_errors(text: &[u8], errors: &mut Vec<Located>) -> bool {
    let lines = pattern! {
        r#"dyld\[(?<process>\d+)\]: +(?:find path "(?<wanted>[^"\n]+)""#,
        "|", POSSIBLE_PATH, r#"(?<rule>[^\n"]*)\): "(?<path>[^"\n]+)""#,
        r#"|found: dylib-from-disk-error: "[^"\n]*" => "(?<rejection>[^"\n]*)|found: )"#,
        "|(?:(?<failed>", RPATH_FAILED, ")|", RPATH_SUCCEEDED, r") +(?<name>@[^\n]+?) to: ",
    };
    // The searches in progress, by process ID for dyld4 and by library name for dyld2.
    let mut open: HashMap<&[u8], Located> = HashMap::default();
    let mut is_trace = false;
    for line in lines.captures_iter(text) {
        is_trace = true;
        let whole = line.get_match();
        let group = |name| line.name(name).map(|group| group.as_bytes());
        let key = group("process").or(group("name")).unwrap_or_default();
        if let Some(wanted) = group("wanted") {
            // If the process's previous search is still open, it failed.
            errors.extend(open.insert(key, (whole.start(), search_for(wanted))));
        } else if group("failed").is_some() {
            let (_, error) = open
                .entry(key)
                .or_insert_with(|| (whole.start(), search_for(key)));
            if let Some(path) = names::path_at(&text[whole.end()..]) {
                error.tried.push(candidate(path, b"LC_RPATH"));
            }
        } else if let Some((_, error)) = open.get_mut(key) {
            if let Some((path, rule)) = group("path").zip(group("rule")) {
                error.tried.push(candidate(Name::new(path), rule));
            } else if let Some((reason, last)) = group("rejection").zip(error.tried.last_mut()) {
                last.reason = Name::new(reason);
            } else {
                // The search succeeded.
                open.remove(key);
            }
        }
    }
    // A search that is still open failed or was cut off. Without a candidate it shows nothing.
    errors.extend(
        open.into_values()
            .filter(|(_, error)| !error.tried.is_empty()),
    );
    is_trace
}

fn search_for(name: &[u8]) -> LoggedError {
    LoggedError {
        dependency: Some(Name::new(name)),
        ..LoggedError::dyld(LogKind::Searched)
    }
}

fn candidate(path: Name, rule: &[u8]) -> LoggedAttempt {
    LoggedAttempt {
        path,
        reason: Name::default(),
        rule: Some(Name::new(rule)),
    }
}
