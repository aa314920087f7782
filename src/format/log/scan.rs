//! Skips noise: finds the stretches of a stream whose lines hold a loader's words.

use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind, packed};
use bstr::ByteSlice;
use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The longest passage. A list of every rpath of a large Bazel test fits.
const MOST_BYTES: usize = 512 << 10;
/// Past this size a passage ends where the next message begins.
const ENOUGH_BYTES: usize = 32 << 10;
/// How far apart the marked lines of one passage may be, and how much is kept around them.
const NEAR_LINES: usize = 16;
const NEAR_BYTES: usize = 16 << 10;
const READ_BYTES: u64 = 1 << 20;
/// No mark is longer.
const MARK_BYTES: usize = 32;

/// Words that begin a message. Many come in pairs, of which a wrapped line can break only one.
#[rustfmt::skip]
const OPENING: &[&str] = &[
    "dyld[", "dyld: ", "dlopen(", "Library not l", "Symbol not f", "flat namespace", "RPATH failed",
    "OMP: Error #15", "objc[", "is implemented in both", "h: killed", " killed  ", "Killed: 9",
    "changing install", "be redone",
    "procPath", "cpuType", "Code Type:", "CODESIGNING", "Signature Invalid", "DYLD, ", "\"DYLD", "Dyld Error",
    ": error while loading sh", ": cannot open sh", "object file: ", ": undefined s", "ymbol: ", ": version `",
    "(required by", ": wrong ELF", "ELFCLASS", ": invalid E", "F header", ": ELF ", "address/offset", "page-aligned",
    ": file to", "o short", "_dl_check_map", "needed != NULL", "=> not found", "003e not found", "&gt; not found", "ld.so: object", "relocation error",
    ": cannot enable ex", "stack as shared", ": cannot allocate memory in", "static TLS", ": failed to map", "segment from sh",
    "Could not start dyn", "linked executable:", "required file not", ": cannot execute", "interpreter: No such", ": Could not open '/lib", "rosetta error",
    "Error loading sh", "(needed by ", "Error relocating", ": symbol not f",
    "exec /", "exec ./", "exec user process", "xec format error", "ad CPU type",
    "Unable to load sh", "Unable to load lib", "Unable to load DLL", "library called", "in java.library.path", "load library '", "open library '",
];
/// Words from the middle of a message, whose beginning may be broken or lost.
const INNER: &[&str] = &[
    "Referenced from",
    "tried: ",
    "image not found",
    "suitable image",
];
/// Words that count only near others.
const TRAILING: &[&str] = &[
    "Reason: ",
    "Expected in",
    "(no such",
    "mach-o",
    "code sign",
    "RPATH succ",
];

/// Marks that have nothing of their message before them.
const SELF_CONTAINED: &[&str] = &[
    "Referenced",
    "Reason",
    "Expected",
    "dyld",
    "dlopen",
    "Library",
    "Symbol",
];

static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let marks = [OPENING, INNER, TRAILING].concat();
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(marks)
        .expect("the marks are few")
});

/// The same search with vector instructions, where there are any. `AhoCorasick` gives those up past 64 patterns.
static VECTOR_MARKS: LazyLock<Option<packed::Searcher>> = LazyLock::new(|| {
    let mut builder = packed::Config::new()
        .heuristic_pattern_limits(false)
        .builder();
    builder.extend([OPENING, INNER, TRAILING].concat()).build()
});

#[derive(Clone, Copy)]
struct Mark {
    at: usize,
    index: usize,
}

impl Mark {
    fn find(bytes: &[u8], range: Range<usize>) -> Option<Self> {
        let found = match &*VECTOR_MARKS {
            Some(marks) => marks.find_in(bytes, range.into()),
            None => MARKS.find(Input::new(bytes).span(range)),
        }?;
        Some(Self {
            at: found.start(),
            index: found.pattern().as_usize(),
        })
    }

    /// Whether it is worth a closer look by itself. Linkers and javac speak of symbols too, thousands of times.
    fn starts_passage(self, bytes: &[u8]) -> bool {
        let is_a_compilers = [&b": error"[..], b": error: undefined s", b"  s"]
            .iter()
            .any(|lead| bytes[..self.at].ends_with(lead));
        self.index < OPENING.len() + INNER.len() && !is_a_compilers
    }
}

/// Marked lines that lie close together.
pub struct Passage<'a> {
    bytes: &'a [u8],
    /// From the first mark to the end of the last marked line.
    marked: Range<usize>,
    /// What belongs to no other passage.
    free: Range<usize>,
    /// One for each message: a hash of its marked lines, less the times and process IDs in front of them.
    pub fingerprints: &'a [u64],
}

impl Passage<'_> {
    /// The marked lines, with those between and around them.
    pub fn text(&self) -> &[u8] {
        let from = self
            .free
            .start
            .max(self.marked.start.saturating_sub(NEAR_BYTES));
        let before = memrchr_iter(b'\n', &self.bytes[from..self.marked.start]).nth(NEAR_LINES);
        let after = memchr_iter(b'\n', &self.bytes[self.marked.end..self.free.end]).nth(NEAR_LINES);
        &self.bytes[before.map_or(from, |at| from + at + 1)
            ..after.map_or(self.free.end, |at| self.marked.end + at)]
    }
}

/// Shows each passage to `visit`, until it breaks off.
pub fn passages(
    input: &mut dyn Read,
    visit: &mut dyn FnMut(&Passage) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let (mut bytes, mut fingerprints) = (Vec::new(), Vec::new());
    // The search goes on from `at`; what precedes `taken` belongs to earlier passages.
    let (mut at, mut taken, mut ended) = (0, 0, false);
    loop {
        match Mark::find(&bytes, at..bytes.len()) {
            Some(mark) if !mark.starts_passage(&bytes) => at = mark.at + 1,
            Some(mark) if ended || bytes.len() - mark.at > MOST_BYTES + NEAR_BYTES => {
                let passage = gather(&bytes, taken, mark, &mut fingerprints);
                if visit(&passage).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                taken = passage.marked.end;
                at = taken.max(passage.free.end.saturating_sub(MARK_BYTES));
            }
            None if ended => return Ok(ControlFlow::Continue(())),
            waiting => {
                at = waiting.map_or(at.max(bytes.len().saturating_sub(MARK_BYTES)), |mark| {
                    mark.at
                });
                let spent = at.saturating_sub(NEAR_BYTES);
                bytes.drain(..spent);
                (at, taken) = (at - spent, taken.saturating_sub(spent));
                // A space may have been cut in two.
                let start = bytes.len().saturating_sub("&nbsp".len()).max(at);
                ended = (input.take(READ_BYTES).read_to_end(&mut bytes)? as u64) < READ_BYTES;
                super::clean::ordinary_spaces(&mut bytes, start);
            }
        }
    }
}

fn gather<'a>(
    bytes: &'a [u8],
    taken: usize,
    first: Mark,
    fingerprints: &'a mut Vec<u64>,
) -> Passage<'a> {
    let limit = bytes.len().min(first.at + MOST_BYTES);
    let line_start = |from: usize, mark: Mark| {
        memrchr(b'\n', &bytes[from..mark.at]).map_or(from, |at| from + at + 1)
    };
    fingerprints.clear();
    let (mut mark, mut end, mut last_opened) =
        (first, taken.max(first.at.saturating_sub(NEAR_BYTES)), false);
    let free_end = loop {
        let start = line_start(end, mark);
        let line_end = memchr(b'\n', &bytes[mark.at.min(limit)..limit]).map(|at| mark.at + at);
        let line_end = line_end.or((limit == bytes.len()).then_some(limit));
        let (lasting, opens) = lasting_part(
            &bytes[start..line_end.unwrap_or(limit.max(mark.at))],
            mark.at - start,
            mark,
        );
        if mark.at > first.at {
            let is_near = memchr_iter(b'\n', &bytes[end..start]).count() <= NEAR_LINES;
            let is_enough =
                mark.at - first.at > ENOUGH_BYTES && (line_end.is_none() || opens && !last_opened);
            if !is_near || is_enough {
                break start;
            }
        }
        match fingerprints.last_mut() {
            Some(fingerprint) if !opens => *fingerprint = xxh3_64_with_seed(lasting, *fingerprint),
            _ => fingerprints.push(xxh3_64_with_seed(lasting, 0)),
        }
        let Some(line_end) = line_end else {
            end = quietest_point(bytes, first.at + MOST_BYTES / 2..limit);
            break end;
        };
        (end, last_opened) = (line_end, opens);
        let horizon = bytes.len().min(end + NEAR_BYTES);
        match Mark::find(bytes, end..horizon) {
            Some(next) => mark = next,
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

/// The part of a line that a repeat of it shares, and whether it begins a message. The line's first mark is at `at`.
fn lasting_part(line: &[u8], at: usize, mark: Mark) -> (&[u8], bool) {
    let (lead, rest) = line.split_at(at);
    let (part, opens) = match rest.strip_prefix(b"dyld[") {
        Some(tagged) => {
            let message = &tagged[tagged
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count()..];
            (message, !message.starts_with(b"]:  "))
        }
        None if SELF_CONTAINED
            .iter()
            .any(|words| rest.starts_with(words.as_bytes())) =>
        {
            (rest, mark.index < OPENING.len())
        }
        None => {
            // glibc names the file before its words. A slash before a digit is a date's.
            let path = memchr_iter(b'/', lead)
                .find(|&slash| !line.get(slash + 1).is_some_and(u8::is_ascii_digit));
            let word = memrchr(b' ', &lead[..path.unwrap_or(at)]).map_or(0, |space| space + 1);
            (&line[word..], mark.index < OPENING.len())
        }
    };
    // In a log of JSON records the time may follow the message.
    let fields = part.ends_with(b"}").then(|| part.find(b"\":")).flatten();
    let fields = fields.filter(|&fields| Mark::find(part, fields..part.len()).is_none());
    let fields = fields.filter(|&fields| part.len() - fields < rest.len());
    (&part[..fields.unwrap_or(part.len())], opens)
}

/// Where to divide an endless line: between the two marks that are farthest apart, at an escaped line end if it has one.
fn quietest_point(bytes: &[u8], range: Range<usize>) -> usize {
    let marks = MARKS.find_iter(Input::new(bytes).span(range.clone()));
    let openings = marks
        .filter(|mark| mark.pattern().as_usize() < OPENING.len())
        .map(|mark| mark.start());
    let points: Vec<usize> = [range.start]
        .into_iter()
        .chain(openings)
        .chain([range.end])
        .collect();
    let gap = points
        .windows(2)
        .map(|pair| pair[0]..pair[1])
        .max_by_key(Range::len)
        .unwrap_or(range);
    let between = &bytes[gap.clone()];
    let point = between.rfind(b"\\n").or_else(|| between.rfind_byte(b' '));
    point.map_or(gap.end.saturating_sub(MARK_BYTES).max(gap.start), |at| {
        gap.start + at
    })
}
