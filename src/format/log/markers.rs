//! Searches a log for all the parsers' *markers* at once. A marker is a rare substring of one of
//! the fixed phrases in a loader's message, such as `Library not l`.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind, packed};

use super::phrases::{self, MarkerRole, Phrase};

/// The maximum length of a marker.
pub const MARKER_BYTES: usize = 32;

/// Every marker, with the phrase that it is part of.
static MARKERS: LazyLock<Vec<(&str, Phrase)>> = LazyLock::new(|| {
    phrases::all()
        .flat_map(|phrase| phrase.markers().map(move |marker| (marker, phrase)))
        .collect()
});

static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(MARKERS.iter().map(|(marker, _)| marker))
        .expect("the markers are few")
});

/// The same search with vector instructions, if the processor has them. `AhoCorasick` itself does
/// not use them for more than 64 patterns.
static VECTOR_SEARCHER: LazyLock<Option<packed::Searcher>> = LazyLock::new(|| {
    let mut config = packed::Config::new();
    let mut builder = config.heuristic_pattern_limits(false).builder();
    builder.extend(MARKERS.iter().map(|(text, _)| text)).build()
});

/// An occurrence of a marker.
#[derive(Clone, Copy)]
pub struct MarkerHit {
    pub at: usize,
    pub phrase: &'static Phrase,
}

impl MarkerHit {
    #[inline]
    pub fn find(bytes: &[u8], range: Range<usize>) -> Option<Self> {
        let found = match &*VECTOR_SEARCHER {
            Some(searcher) => searcher.find_in(bytes, range.into()),
            None => SEARCHER.find(Input::new(bytes).span(range)),
        }?;
        Some(Self {
            at: found.start(),
            phrase: &MARKERS[found.pattern().as_usize()].1,
        })
    }

    /// Whether this marker is enough to parse the lines around it. One in an undefined symbol error
    /// of a linker or of javac is not, because a build log may have thousands of those.
    pub fn starts_passage(self, bytes: &[u8]) -> bool {
        // Each is the text up to where a marker starts, in `ld: error: undefined symbol: f` and in
        // javac's `  symbol: class A`.
        let is_from_compiler = [&b": error"[..], b": error: undefined s", b"  s"]
            .iter()
            .any(|lead| bytes[..self.at].ends_with(lead));
        self.phrase.role != MarkerRole::Trailing && !is_from_compiler
    }

    /// Whether the marker's line is the first of a message. `rest` is the line from the marker on.
    pub fn begins_message(self, rest: &[u8]) -> bool {
        match after_dyld_pid(rest) {
            // An indented line continues a search trace.
            Some(message) => !message.starts_with(b"]:  "),
            None => self.phrase.role == MarkerRole::Opening,
        }
    }
}

/// Returns `]: message` from `dyld[733]: message`.
pub fn after_dyld_pid(text: &[u8]) -> Option<&[u8]> {
    let rest = text.strip_prefix(b"dyld[")?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
    Some(&rest[digits.count()..])
}

/// Returns the offset of each marker in `range` that belongs to the first line of a message.
pub fn message_starts(bytes: &[u8], range: Range<usize>) -> impl Iterator<Item = usize> {
    SEARCHER
        .find_iter(Input::new(bytes).span(range))
        .filter(|hit| MARKERS[hit.pattern().as_usize()].1.role == MarkerRole::Opening)
        .map(|hit| hit.start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_suit_the_vectorized_search() {
        // `packed::Searcher` is not built for more patterns than this.
        assert!(MARKERS.len() <= 128);
        for (marker, _) in MARKERS.iter() {
            assert!((4..=MARKER_BYTES).contains(&marker.len()), "{marker}");
            // Otherwise the order of the parsers would decide which one matches.
            let with_prefix = MARKERS
                .iter()
                .filter(|(other, _)| other.starts_with(marker));
            assert_eq!(with_prefix.count(), 1, "{marker}");
        }
    }
}
