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
        // dyld4's lines, in the order of the example above. Any other `found:` is a success.
        r#"dyld\[(?<pid>\d+)\]: +(?:find path "(?<wanted>[^"\n]+)""#,
        "|", POSSIBLE_PATH, r#"(?<rule>[^\n"]*)\): "(?<path>[^"\n]+)""#,
        r#"|found: dylib-from-disk-error: "[^"\n]*" => "(?<rejection>[^"\n]*)|found: )"#,
        // dyld2's line, up to the path.
        "|(?:(?<failed>", RPATH_FAILED, ")|", RPATH_SUCCEEDED, r") +(?<library>@[^\n]+?) to: ",
    };
    // The searches in progress, by process ID for dyld4 and by library name for dyld2.
    let mut searches: HashMap<&[u8], Located> = HashMap::default();
    let mut is_trace = false;
    for line in lines.captures_iter(text) {
        is_trace = true;
        let span = line.get_match().range();
        let group = |name| line.name(name).map(|group| group.as_bytes());
        let key = group("pid").or(group("library")).unwrap_or_default();
        if let Some(wanted) = group("wanted") {
            // If the process's previous search is still in progress, it failed.
            errors.extend(searches.insert(key, new_search(wanted, span.start)));
        } else if group("failed").is_some() {
            let search = searches.entry(key).or_insert(new_search(key, span.start));
            if let Some(path) = names::path_at(&text[span.end..]) {
                search.error.tried.push(candidate(path, b"LC_RPATH"));
            }
        } else if let Some(Located { error, .. }) = searches.get_mut(key) {
            if let (Some(path), Some(rule)) = (group("path"), group("rule")) {
                error.tried.push(candidate(Name::new(path), rule));
            } else if let (Some(why), Some(last)) = (group("rejection"), error.tried.last_mut()) {
                last.reason = Name::new(why);
            } else {
                // The search succeeded.
                searches.remove(key);
            }
        }
    }
    // The remaining searches failed or were cut off. One without a candidate shows nothing.
    let unfinished = searches.into_values();
    errors.extend(unfinished.filter(|search| !search.error.tried.is_empty()));
    is_trace
}

fn new_search(library: &[u8], offset: usize) -> Located {
    let mut error = LoggedError::dyld(LogKind::Searched);
    error.dependency = Some(Name::new(library));
    Located { offset, error }
}

fn candidate(path: Name, rule: &[u8]) -> LoggedAttempt {
    LoggedAttempt {
        path,
        reason: Name::default(),
        rule: Some(Name::new(rule)),
    }
}
