//! Finds the passages of a log that may contain an error, without parsing the rest.
//!
//! The input is read in blocks and searched for the parsers' markers (see `phrases`) with one
//! vectorized search. A *passage* is a run of marked lines that are close together, with a few
//! lines of context. Each message in it gets a *fingerprint*, so that the caller can skip a passage
//! that only repeats earlier messages.

use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind, packed};
use bstr::ByteSlice;
use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::phrases::{self, MarkerRole, Phrase};

/// The longest passage. It fits a message that lists every rpath of a large Bazel test.
const MAX_BYTES: usize = 512 << 10;
/// Once a passage is this long, it ends where the next message begins.
const ENOUGH_BYTES: usize = 32 << 10;
/// How far apart the marked lines of one passage may be, and how much context is kept around them.
const NEAR_LINES: usize = 16;
const NEAR_BYTES: usize = 16 << 10;
const READ_BYTES: u64 = 1 << 20;
/// The maximum length of a marker.
const MARKER_BYTES: usize = 32;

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
struct MarkerHit {
    at: usize,
    phrase: &'static Phrase,
}

impl MarkerHit {
    fn find(bytes: &[u8], range: Range<usize>) -> Option<Self> {
        let found = match &*VECTOR_SEARCHER {
            Some(searcher) => searcher.find_in(bytes, range.into()),
            None => SEARCHER.find(Input::new(bytes).span(range)),
        }?;
        Some(Self {
            at: found.start(),
            phrase: &MARKERS[found.pattern().as_usize()].1,
        })
    }

    /// Whether this marker is enough to start a passage. One in an undefined symbol error of a
    /// linker or of javac is not, because a build log may have thousands of those.
    fn starts_passage(self, bytes: &[u8]) -> bool {
        // Each is the text up to where a marker starts, in `ld: error: undefined symbol: f` and in
        // javac's `  symbol: class A`.
        let is_from_compiler = [&b": error"[..], b": error: undefined s", b"  s"]
            .iter()
            .any(|lead| bytes[..self.at].ends_with(lead));
        self.phrase.role != MarkerRole::Trailing && !is_from_compiler
    }
}

pub struct Passage<'a> {
    bytes: &'a [u8],
    /// From the first marker to the end of the last marked line.
    marked: Range<usize>,
    /// The bytes that belong to no other passage, from which the context is taken.
    free: Range<usize>,
    /// For each message, a hash of its marked lines without their timestamps and process IDs.
    pub fingerprints: &'a [u64],
}

impl Passage<'_> {
    /// Returns the marked lines, with the lines between and around them.
    pub fn text(&self) -> &[u8] {
        let near = self.marked.start.saturating_sub(NEAR_BYTES);
        let from = self.free.start.max(near);
        let before = memrchr_iter(b'\n', &self.bytes[from..self.marked.start]).nth(NEAR_LINES);
        let after = memchr_iter(b'\n', &self.bytes[self.marked.end..self.free.end]).nth(NEAR_LINES);
        &self.bytes[before.map_or(from, |at| from + at + 1)
            ..after.map_or(self.free.end, |at| self.marked.end + at)]
    }
}

/// Calls `visit` for each passage, until it returns `Break`.
pub fn passages(
    input: &mut dyn Read,
    visit: &mut dyn FnMut(&Passage) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let (mut bytes, mut fingerprints) = (Vec::new(), Vec::new());
    // The search continues from `at`. The bytes before `taken` belong to earlier passages.
    let (mut at, mut taken, mut ended) = (0, 0, false);
    loop {
        match MarkerHit::find(&bytes, at..bytes.len()) {
            Some(hit) if !hit.starts_passage(&bytes) => at = hit.at + 1,
            Some(hit) if ended || bytes.len() - hit.at > MAX_BYTES + NEAR_BYTES => {
                let passage = gather(&bytes, taken, hit, &mut fingerprints);
                if visit(&passage).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                taken = passage.marked.end;
                at = taken.max(passage.free.end.saturating_sub(MARKER_BYTES));
            }
            None if ended => return Ok(ControlFlow::Continue(())),
            // Read more: there is no marker, or its passage may run past the end of the buffer.
            pending => {
                at = match pending {
                    Some(hit) => hit.at,
                    None => at.max(bytes.len().saturating_sub(MARKER_BYTES)),
                };
                let discarded = at.saturating_sub(NEAR_BYTES);
                bytes.drain(..discarded);
                (at, taken) = (at - discarded, taken.saturating_sub(discarded));
                // A non-breaking space may be split between two reads.
                let start = bytes.len().saturating_sub("&nbsp".len()).max(at);
                ended = (input.take(READ_BYTES).read_to_end(&mut bytes)? as u64) < READ_BYTES;
                super::clean::ordinary_spaces(&mut bytes, start);
            }
        }
    }
}

/// Collects the passage that starts at the marker `first`, one marked line at a time.
fn gather<'a>(
    bytes: &'a [u8],
    taken: usize,
    first: MarkerHit,
    fingerprints: &'a mut Vec<u64>,
) -> Passage<'a> {
    let limit = bytes.len().min(first.at + MAX_BYTES);
    fingerprints.clear();
    let mut hit = first;
    // The end of the previous marked line, and whether that line began a message.
    let mut end = taken.max(first.at.saturating_sub(NEAR_BYTES));
    let mut last_opened = false;
    let free_end = loop {
        let start = memrchr(b'\n', &bytes[end..hit.at]).map_or(end, |at| end + at + 1);
        let line_end = memchr(b'\n', &bytes[hit.at.min(limit)..limit]).map(|at| hit.at + at);
        // `None` means that the line runs past the limit of a passage.
        let line_end = line_end.or((limit == bytes.len()).then_some(limit));
        let line = &bytes[start..line_end.unwrap_or(limit.max(hit.at))];
        let (stable, opens) = stable_part(line, hit.at - start, hit.phrase);
        if hit.at > first.at {
            let is_near = memchr_iter(b'\n', &bytes[end..start]).count() <= NEAR_LINES;
            // A long passage ends before a line that overruns the limit, or before a new message.
            let is_enough =
                hit.at - first.at > ENOUGH_BYTES && (line_end.is_none() || (opens && !last_opened));
            if !is_near || is_enough {
                break start;
            }
        }
        // A line that continues a message is hashed into that message's fingerprint.
        match fingerprints.last_mut() {
            Some(fingerprint) if !opens => *fingerprint = xxh3_64_with_seed(stable, *fingerprint),
            _ => fingerprints.push(xxh3_64_with_seed(stable, 0)),
        }
        let Some(line_end) = line_end else {
            end = split_point(bytes, first.at + MAX_BYTES / 2..limit);
            break end;
        };
        (end, last_opened) = (line_end, opens);
        let horizon = bytes.len().min(end + NEAR_BYTES);
        match MarkerHit::find(bytes, end..horizon) {
            Some(next) => hit = next,
            None => break horizon,
        }
    };
    Passage {
        bytes,
        marked: first.at..end,
        free: taken..free_end,
        fingerprints,
    }
}

/// Returns the part of a line that is the same each time its message is repeated, and whether the
/// line begins a message. The line's first marker is at `at`, and belongs to `phrase`.
fn stable_part<'a>(line: &'a [u8], at: usize, phrase: &Phrase) -> (&'a [u8], bool) {
    let (lead, rest) = line.split_at(at);
    let mut opens = phrase.role == MarkerRole::Opening;
    let part = if let Some(tagged) = rest.strip_prefix(b"dyld[") {
        let pid = tagged.iter().take_while(|byte| byte.is_ascii_digit());
        let message = &tagged[pid.count()..];
        // An indented line continues a search trace.
        opens = !message.starts_with(b"]:  ");
        message
    } else if phrase.is_first_on_line {
        rest
    } else {
        // glibc names the file before the marker. A slash before a digit is part of a date.
        let path = memchr_iter(b'/', lead)
            .find(|&slash| !line.get(slash + 1).is_some_and(u8::is_ascii_digit));
        let word = memrchr(b' ', &lead[..path.unwrap_or(at)]).map_or(0, |space| space + 1);
        &line[word..]
    };
    // In a JSON record, a timestamp may be in a field after the message. Drop the fields there,
    // provided that they start after this marker and contain no other.
    if part.ends_with(b"}")
        && let Some(fields) = part.find(b"\":")
        && MarkerHit::find(part, fields..part.len()).is_none()
        && part.len() - fields < rest.len()
    {
        return (&part[..fields], opens);
    }
    (part, opens)
}

/// Chooses where to split a line that is too long for one passage: in the widest gap between
/// messages, at an escaped newline or else at a space.
fn split_point(bytes: &[u8], range: Range<usize>) -> usize {
    let openings = SEARCHER
        .find_iter(Input::new(bytes).span(range.clone()))
        .filter(|hit| MARKERS[hit.pattern().as_usize()].1.role == MarkerRole::Opening)
        .map(|hit| hit.start());
    let mut points = vec![range.start];
    points.extend(openings.chain([range.end]));
    let gaps = points.windows(2).map(|pair| pair[0]..pair[1]);
    let gap = gaps.max_by_key(Range::len).unwrap_or(range);
    let between = &bytes[gap.clone()];
    let point = between.rfind(b"\\n").or_else(|| between.rfind_byte(b' '));
    point.map_or(gap.end.saturating_sub(MARKER_BYTES).max(gap.start), |at| {
        gap.start + at
    })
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
