//! Finds the passages of a log that may contain an error, without parsing the rest.
//!
//! The input is read in blocks and searched for *markers*, which are rare substrings of the
//! loaders' messages. A *passage* is a run of marked lines that are close together, with a few
//! lines of context. Each message in it gets a *fingerprint*, so that the caller can skip a passage
//! that only repeats earlier messages. All offsets are into `bytes`, a sliding window on the input.

use std::io::{self, Read};
use std::ops::{ControlFlow, Range};

use bstr::ByteSlice;
use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::markers::{self, MARKER_BYTES, MarkerHit};

/// The longest passage. It fits a message that lists every rpath of a large Bazel test.
const MAX_PASSAGE_BYTES: usize = 512 << 10;
/// Once a passage is this long, it ends where the next message begins.
const LONG_PASSAGE_BYTES: usize = 32 << 10;
/// How far apart the marked lines of one passage may be, and how much context is kept around them.
const NEAR_LINES: usize = 16;
const NEAR_BYTES: usize = 16 << 10;
const READ_BYTES: u64 = 1 << 20;

pub struct Passage<'a> {
    bytes: &'a [u8],
    /// From the first marker to the end of the last marked line.
    marked: Range<usize>,
    /// The most that the context may cover without reaching into another passage.
    context: Range<usize>,
    /// For each message, a hash of its marked lines without their timestamps and process IDs.
    pub fingerprints: &'a [u64],
}

impl Passage<'_> {
    /// Returns the marked lines, with the lines between and around them.
    pub fn text(&self) -> &[u8] {
        let (bytes, marked, context) = (self.bytes, &self.marked, &self.context);
        let earliest = context.start.max(marked.start.saturating_sub(NEAR_BYTES));
        let before = memrchr_iter(b'\n', &bytes[earliest..marked.start]).nth(NEAR_LINES);
        let after = memchr_iter(b'\n', &bytes[marked.end..context.end]).nth(NEAR_LINES);
        let start = before.map_or(earliest, |newline| earliest + newline + 1);
        let end = after.map_or(context.end, |newline| marked.end + newline);
        &bytes[start..end]
    }
}

/// Calls `visit` for each passage, until it returns `Break`.
pub fn passages(
    input: &mut dyn Read,
    visit: &mut dyn FnMut(&Passage) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let (mut bytes, mut fingerprints) = (Vec::new(), Vec::new());
    // Where the search continues, and where the last passage ended.
    let (mut cursor, mut previous_end) = (0, 0);
    let mut is_eof = false;
    loop {
        match MarkerHit::find(&bytes, cursor..bytes.len()) {
            Some(hit) if !hit.starts_passage(&bytes) => cursor = hit.at + 1,
            // Even the longest passage from this marker is in the window.
            Some(hit) if is_eof || bytes.len() - hit.at > MAX_PASSAGE_BYTES + NEAR_BYTES => {
                let passage = gather(&bytes, previous_end, hit, &mut fingerprints);
                if visit(&passage).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                previous_end = passage.marked.end;
                // `gather` searched up to `context.end`, but a marker may straddle that point.
                cursor = previous_end.max(passage.context.end.saturating_sub(MARKER_BYTES));
            }
            None if is_eof => return Ok(ControlFlow::Continue(())),
            // Slide the window: there is no marker, or its passage may run past the end.
            pending => {
                cursor = match pending {
                    Some(hit) => hit.at,
                    None => cursor.max(bytes.len().saturating_sub(MARKER_BYTES)),
                };
                let discarded = cursor.saturating_sub(NEAR_BYTES);
                bytes.drain(..discarded);
                cursor -= discarded;
                previous_end = previous_end.saturating_sub(discarded);
                // Replace the new non-breaking spaces, one of which may span two reads.
                let clean_from = bytes.len().saturating_sub("&nbsp".len()).max(cursor);
                is_eof = (input.take(READ_BYTES).read_to_end(&mut bytes)? as u64) < READ_BYTES;
                super::clean::ordinary_spaces(&mut bytes, clean_from);
            }
        }
    }
}

/// Collects the passage that starts at the marker `first`, one marked line at a time.
fn gather<'a>(
    bytes: &'a [u8],
    previous_end: usize,
    first: MarkerHit,
    fingerprints: &'a mut Vec<u64>,
) -> Passage<'a> {
    let limit = bytes.len().min(first.at + MAX_PASSAGE_BYTES);
    fingerprints.clear();
    let mut hit = first;
    // The end of the last marked line so far, and whether that line began a message.
    let mut marked_end = previous_end.max(first.at.saturating_sub(NEAR_BYTES));
    let mut last_began_message = false;
    let context_end = loop {
        let (line, is_cut_off) = line_around(bytes, hit.at, marked_end..limit);
        let begins_message = hit.begins_message(&bytes[hit.at..line.end]);
        // Leave this line to the next passage if it is far away, or is a good end for a long one.
        if hit.at > first.at {
            let is_far = memchr_iter(b'\n', &bytes[marked_end..line.start]).count() > NEAR_LINES;
            let is_long = hit.at - first.at > LONG_PASSAGE_BYTES;
            // Messages that begin on consecutive marked lines may be interleaved, so stay together.
            let is_boundary = is_cut_off || (begins_message && !last_began_message);
            if is_far || (is_long && is_boundary) {
                break line.start;
            }
        }
        // A line that continues a message is hashed into that message's fingerprint.
        let stable = stable_part(&bytes[line.clone()], hit.at - line.start, hit);
        match fingerprints.last_mut() {
            Some(hash) if !begins_message => *hash = xxh3_64_with_seed(stable, *hash),
            _ => fingerprints.push(xxh3_64_with_seed(stable, 0)),
        }
        if is_cut_off {
            marked_end = split_point(bytes, first.at + MAX_PASSAGE_BYTES / 2..limit);
            break marked_end;
        }
        (marked_end, last_began_message) = (line.end, begins_message);
        let search_end = bytes.len().min(marked_end + NEAR_BYTES);
        match MarkerHit::find(bytes, marked_end..search_end) {
            Some(next) => hit = next,
            None => break search_end,
        }
    };
    Passage {
        bytes,
        marked: first.at..marked_end,
        context: previous_end..context_end,
        fingerprints,
    }
}

/// Returns the line that contains offset `at`, cut to `bounds`, and whether it runs past their end.
fn line_around(bytes: &[u8], at: usize, bounds: Range<usize>) -> (Range<usize>, bool) {
    let newline = memrchr(b'\n', &bytes[bounds.start..at]);
    let start = bounds.start + newline.map_or(0, |newline| newline + 1);
    match memchr(b'\n', &bytes[at.min(bounds.end)..bounds.end]) {
        Some(length) => (start..at + length, false),
        None => (start..bounds.end.max(at), bounds.end < bytes.len()),
    }
}

/// Returns the part of a line that is the same each time its message is repeated, which leaves out
/// timestamps and process IDs. The line's first marker is `hit`, at byte `column`.
fn stable_part(line: &[u8], column: usize, hit: MarkerHit) -> &[u8] {
    let (before, from_marker) = line.split_at(column);
    let part = if let Some(message) = markers::after_dyld_pid(from_marker) {
        message
    } else if hit.phrase.is_first_on_line {
        from_marker
    } else {
        // glibc names a file before the marker: `2024/05/01 ./tool: error while loading`. Start at
        // the first word with a slash that is not a date's, or else at the marker's own word.
        let slash = memchr_iter(b'/', before)
            .find(|&slash| !line.get(slash + 1).is_some_and(u8::is_ascii_digit));
        let space = memrchr(b' ', &before[..slash.unwrap_or(column)]);
        &line[space.map_or(0, |space| space + 1)..]
    };
    // Cut `no such file","time":"12:00"}` at its first `":`, since a JSON record may have its
    // timestamp after the message. That must not cut off this marker or a later one.
    if part.ends_with(b"}")
        && let Some(cut) = part.find(b"\":")
        && MarkerHit::find(part, cut..part.len()).is_none()
        && part.len() - cut < from_marker.len()
    {
        return &part[..cut];
    }
    part
}

/// Chooses where in `range` to split a line that is too long for one passage: in the widest gap
/// between messages, at an escaped newline or else at a space.
fn split_point(bytes: &[u8], range: Range<usize>) -> usize {
    let mut points = vec![range.start];
    points.extend(markers::message_starts(bytes, range.clone()).chain([range.end]));
    let gaps = points.windows(2).map(|pair| pair[0]..pair[1]);
    let gap = gaps.max_by_key(Range::len).unwrap_or(range);
    let between = &bytes[gap.clone()];
    match between.rfind(b"\\n").or_else(|| between.rfind_byte(b' ')) {
        Some(at) => gap.start + at,
        None => gap.end.saturating_sub(MARKER_BYTES).max(gap.start),
    }
}
