//! Loader errors in logs, pasted messages and crash reports.
//!
//! `container` gets at the text, and `scan` skips to the passages that may hold an error. `clean`, `frames` and
//! `layout` undo what happened to the text on its way
//! here, the grammars read it, and `distinct` keeps one of each error.

/// A pattern over bytes, compiled when first used.
macro_rules! pattern {
    ($($part:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            regex::bytes::RegexBuilder::new(&[$($part),+].concat()).unicode(false).build().expect("a valid pattern")
        });
        &*PATTERN
    }};
}

mod clean;
mod container;
mod crash;
mod distinct;
mod dyld;
mod frames;
mod glibc;
mod languages;
mod launches;
mod layout;
mod meanings;
mod musl;
mod names;
mod notices;
mod phrases;
mod prefix;
mod reasons;
mod scan;
mod trace;

use std::io::{self, Read};
use std::ops::ControlFlow;

use foldhash::HashSet;

use crate::model::Unreadable;
use crate::model::log::{LogKind, LoggedAttempt, LoggedError, Meaning};

/// How many messages are remembered by their fingerprints. Forgetting one costs only the time to read it again.
const MOST_FINGERPRINTS: usize = 100_000;

/// What a log holds.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Each one once, in order of first appearance.
    pub errors: Vec<LoggedError>,
    /// The log has more distinct errors than are kept, and its rest was not examined.
    pub overflowed: bool,
}

/// Reads a log of any size in a few megabytes of memory.
pub fn read(mut input: impl Read) -> Result<Log, Unreadable> {
    let (mut errors, mut overflowed) = (distinct::Distinct::default(), false);
    container::for_each_text(&mut input, &mut |start, text| {
        overflowed =
            overflowed || read_text(text, start.starts_with(b"{\\rtf"), &mut errors)?.is_break();
        Ok(())
    })?;
    // The writer of a pipe would be killed if its reader left early.
    io::copy(&mut input, &mut io::sink())?;
    let mut errors = errors.into_vec();
    errors.iter_mut().for_each(meanings::interpret);
    Ok(Log { errors, overflowed })
}

/// Breaks when there is no room for another error.
fn read_text(
    input: &mut dyn Read,
    is_rtf: bool,
    errors: &mut distinct::Distinct,
) -> io::Result<ControlFlow<()>> {
    let mut report = crash::Report::default();
    let mut known = HashSet::<u64>::default();
    scan::passages(input, &mut |passage| {
        if passage
            .fingerprints
            .iter()
            .all(|fingerprint| known.contains(fingerprint))
        {
            return ControlFlow::Continue(());
        }
        let (text, was_wrapped) = restore(passage.text(), is_rtf);
        let mut found = dyld::errors(&text);
        found.extend(notices::errors(&text));
        found.extend(glibc::errors(&text));
        found.extend(musl::errors(&text));
        found.extend(launches::errors(&text));
        languages::join_spellings(&text, &mut found);
        languages::add_imports(&text, &mut found);
        let is_report = report.annotate(&text, &mut found);
        let is_trace = trace::errors(&text, &mut found);
        // In these three a line's meaning depends on lines that its fingerprint leaves out.
        if !(was_wrapped || is_report || is_trace) {
            if known.len() > MOST_FINGERPRINTS {
                known.clear();
            }
            known.extend(passage.fingerprints);
        }
        found.sort_by_key(|(offset, _)| *offset);
        found
            .into_iter()
            .try_for_each(|(_, error)| errors.add(error))
    })
}

/// An error, after its offset in the passage.
type Located = (usize, LoggedError);

/// The text as it was first printed, line prefixes aside, and whether it had been wrapped.
fn restore(raw: &[u8], is_rtf: bool) -> (Vec<u8>, bool) {
    let plain = clean::plain(raw);
    let unframed = frames::remove(&plain, is_rtf);
    let (mut text, mut was_wrapped) = layout::unwrap(&unframed);
    was_wrapped |= unframed != plain;
    // Text is wrapped before it is put into a string as often as after.
    if let Some(unescaped) = clean::unescape(&text) {
        let (inner, inner_was_wrapped) = layout::unwrap(&clean::plain(&unescaped));
        (text, was_wrapped) = (inner, was_wrapped || inner_was_wrapped);
    }
    (layout::unflatten(&text), was_wrapped)
}
