//! Restores the line breaks that the loader printed: joins wrapped lines, and splits lines that
//! were run together.
//!
//! A terminal wraps at a fixed width, in the middle of a word. [`unwrap`] first looks for line
//! breaks that are certainly such wraps, for example because they split a known phrase or a path.
//! That gives the *wrap widths*, and every line of such a width is then joined to the next. A mail
//! program or a browser wraps between words instead, which shows when a line stops where no message
//! can end.
//!
//! The *body* of a line is the line without its log prefix (see `prefix`).

use bstr::ByteSlice;
use foldhash::HashSet;

use super::dyld::{
    DLOPEN, EXPECTED_IN, NOT_LOADED, REASON, REFERENCED_FROM, SYMBOL_NOT_FOUND, TAG,
};
use super::names::tail;
use super::phrases::splits_phrase;
use super::{glibc, musl, names, prefix, reasons, trace};

/// Nothing wraps its lines at fewer columns than this.
const MIN_WIDTH: usize = 30;
/// The usual widths of terminals, in columns.
const TERMINAL_WIDTHS: [usize; 6] = [40, 60, 80, 100, 120, 132];
/// How much of the end of a line is examined.
const TAIL_BYTES: usize = 1200;

/// What a line break stands for.
#[derive(PartialEq)]
enum LineBreak {
    /// The end of a line, as it was printed.
    Real,
    /// A wrap that added only the newline.
    HardWrap,
    /// A wrap that replaced a space.
    WordWrap,
}

/// Returns the text with wrapped lines joined, and whether there were any.
pub fn unwrap(text: &[u8]) -> (Vec<u8>, bool) {
    let page = Page::new(text);
    let wrap_widths: HashSet<usize> = (1..page.lines.len())
        .filter(|&at| page.is_hard_wrap(at))
        .map(|at| page.widths[at - 1])
        .collect();

    let (mut joined, mut line_start, mut was_wrapped) = (page.lines[0].to_vec(), 0, false);
    for at in 1..page.lines.len() {
        let line = tail(&joined[line_start..], TAIL_BYTES);
        let line_break = page.classify_break(line, at, &wrap_widths);
        was_wrapped |= line_break != LineBreak::Real;
        match line_break {
            LineBreak::HardWrap => joined.extend(page.bodies[at]),
            LineBreak::WordWrap => {
                joined.truncate(joined.trim_ascii_end().len().max(line_start));
                joined.push(b' ');
                joined.extend(page.bodies[at].trim_ascii_start());
            }
            LineBreak::Real => {
                joined.push(b'\n');
                line_start = joined.len();
                joined.extend(page.lines[at]);
            }
        }
    }
    (joined, was_wrapped)
}

/// The lines of a passage, with the width in characters and the body of each.
struct Page<'a> {
    lines: Vec<&'a [u8]>,
    widths: Vec<usize>,
    bodies: Vec<&'a [u8]>,
}

impl<'a> Page<'a> {
    fn new(text: &'a [u8]) -> Self {
        let lines: Vec<&[u8]> = text.split_str("\n").collect();
        let mut bodies = vec![lines[0]];
        bodies.extend((1..lines.len()).map(|at| prefix::body(&lines, at)));
        Self {
            widths: lines.iter().map(|line| line.chars().count()).collect(),
            lines,
            bodies,
        }
    }

    /// Classifies the break before line `at`. `line` is the text before it, as joined so far.
    fn classify_break(&self, line: &[u8], at: usize, wrap_widths: &HashSet<usize>) -> LineBreak {
        let (next, width) = (self.bodies[at], self.widths[at - 1]);
        if next.is_empty() || (begins_line(next) && !splits_phrase(line, b" ", next)) {
            LineBreak::Real
        } else if splits_phrase(line, b"", next)
            || (wrap_widths.contains(&width) && self.widths[at] <= width)
            || continues_opened_path(line, next)
        {
            LineBreak::HardWrap
        } else if splits_phrase(line, b" ", next.trim_ascii_start()) || needs_next_word(line, next)
        {
            LineBreak::WordWrap
        } else if !closes_quote(line, next) {
            LineBreak::Real
        } else if wrap_widths.contains(&(width + 1)) {
            // The line was full, but lost its trailing space.
            LineBreak::WordWrap
        } else {
            LineBreak::HardWrap
        }
    }

    /// Whether line `at` certainly continues the line before it, which was cut at a fixed width.
    fn is_hard_wrap(&self, at: usize) -> bool {
        let line = tail(self.lines[at - 1], TAIL_BYTES);
        let (next, width) = (self.bodies[at], self.widths[at - 1]);
        if width < MIN_WIDTH || self.widths[at] > width || next.is_empty() {
            return false;
        }
        if splits_phrase(line, b"", next) {
            return true;
        }
        if splits_phrase(line, b" ", next) {
            return false;
        }
        // A wider line nearby shows that nothing wraps at this width.
        let nearby = &self.widths[at.saturating_sub(2)..self.widths.len().min(at + 2)];
        if nearby.iter().any(|&other| other > width) || begins_line(next) {
            return false;
        }
        if closes_quote(line, next) {
            return true;
        }
        if is_in_message(line) {
            return closes_bracket(line, next) || self.splits_name(line, at);
        }
        // glibc starts a message with the program's path, which may fill the whole first line:
        // `/long/path/to/to`, then `ol: error while loading shared libraries`.
        self.widths[at] == width
            && pattern!(r"^[^:/.][^:]*: (?:error while|symbol look|/)").is_match(next)
            && pattern!(r"(?:^| )/[^:]*$").is_match(line)
    }

    /// Whether the break between `line` and line `at` is inside a path or a symbol, or directly
    /// after one.
    fn splits_name(&self, line: &[u8], at: usize) -> bool {
        let next = self.bodies[at];
        // The words on either side of the break.
        let left = line.rsplit_str(" ").next().unwrap_or_default();
        let right = next.split_str(" ").next().unwrap_or_default();
        if names::is_file(left) && next.starts_with(b": ") {
            return true;
        }
        // After a complete library name, only a version number or the message's punctuation
        // follows: `.1`, `')` or ` (built for`.
        if names::is_library(left) {
            return pattern!(r"^(?:\.\d|\d+[:.]\D|[,')]| \((?:0x|built|which))").is_match(next);
        }
        let completes_library = !left.ends_with(b":")
            && names::has_library_extension(&[left, right].concat())
            && !names::has_library_extension(left);
        // The line ends in a path (` /opt/li`), a symbol (`found: _ma`) or a UUID (`: <4C4C`).
        let unfinished_name =
            pattern!(r"(?:^|[\s(])\\?[/@.](?:[^:]*[^:)])?$|(?:symbol|found): \w*$|: +<[^>]*$|> $");
        if !unfinished_name.is_match(line) {
            return completes_library && !right.starts_with(b"lib");
        }
        // `lib/python3.12/site`
        let is_path_fragment = pattern!(r"^[\w.+-]+(?:/[\w.+-]+)+$").is_match(next);
        // `__ZN4fe`, then `rn4openEi`
        let completes_mangled_name = pattern!(r"^_?_Z").is_match(left)
            && pattern!(r"^(?:\d|[a-z_]+[A-Z\d])\w*$").is_match(next);
        let completes_library_path = completes_library
            && left.contains(&b'/')
            && !pattern!(r"^(?:\./|lib[^/]*:$)").is_match(right);
        if is_path_fragment || completes_mangled_name || completes_library_path {
            return true;
        }
        // Any lone word could be the rest of a name, so that needs a second sign of wrapping. The
        // regex matches a word that ends the line or precedes a remark of dyld's (`bz.dylib: file
        // too short`), or the rest of a path that has a space (`tion Support/lib`).
        let rest_of_name = pattern!(
            r"^[\w./@+\x80-\xff-]+(?:$| \|| -| \((?:built|which)|: (?:mach-o|file |code sign|no match))",
            r"|^ ?[^ /:]*(?: [^ /:]+)?/[^:]*$",
        );
        rest_of_name.is_match(next)
            && (left.ends_with(b"/") || next.contains_str(": ") || self.looks_wrapped(at))
    }

    /// Whether the layout suggests a wrap before line `at`: two lines of equal width, a line
    /// between two fields of a dyld message, or a usual terminal width.
    fn looks_wrapped(&self, at: usize) -> bool {
        let (next, width) = (self.bodies[at], self.widths[at - 1]);
        let field =
            pattern! { REFERENCED_FROM.trim_end(), "|", REASON.trim_end(), "|Expected [ia]" };
        let following = self.lines.get(at + 1);
        if self.widths[at] == width || following.is_some_and(|line| field.is_match(line)) {
            return true;
        }
        let prefix_width = self.widths[at] - next.chars().count();
        let is_usual_width = TERMINAL_WIDTHS.contains(&width)
            || TERMINAL_WIDTHS.contains(&width.saturating_sub(prefix_width));
        // A capitalized word, such as "Aborted", is a line of its own.
        is_usual_width && !pattern!("^[A-Z][A-Za-z]{3,}$").is_match(next)
    }
}

/// Whether a line contains a part of a message that is followed by a file or a symbol.
fn is_in_message(line: &[u8]) -> bool {
    let parts = pattern! {
        TAG, "|", DLOPEN, "|not (?:loaded|found):|", REFERENCED_FROM.trim_end(),
        "|", EXPECTED_IN.trim_end(), "|", REASON.trim_end(), "|", reasons::DID_FIND, r"|\t/",
        "|Error: /|shared libraries:|lookup error:|", glibc::UNDEFINED_SYMBOL.words_only(), ":|required by",
        "|", musl::RELOCATION_ERROR.words_only(), "|Error loading|RPATH failed|OMP: Error|implemented in",
        "|redone for:|[Kk]illed|procPath|Path:  ",
    };
    parts.is_match(line)
}

/// Whether `line` leaves a path open in quotes or in `dlopen`'s parentheses, and `next` closes it.
fn closes_bracket(line: &[u8], next: &[u8]) -> bool {
    (pattern!(DLOPEN, "[^)]*$").is_match(line) && pattern!(r"^[^(:]*\)(?::|$)").is_match(next))
        || (pattern!(r" '[/@_][^']*$").is_match(line)
            && pattern!(r"^[^':]*'(?:\W|$)").is_match(next))
        || (pattern!(r#" "(?:\\?/|@)[^"]*$"#).is_match(line)
            && pattern!(r#"^[^":]*"(?:\W|$)"#).is_match(next))
}

/// Whether `line` ends at a hyphen or slash in `dlopen`'s path, where a browser or a mail program
/// would break it.
fn continues_opened_path(line: &[u8], next: &[u8]) -> bool {
    pattern!(r"dlopen\([^)]*[-/]$").is_match(line) && pattern!(r"^[^(:]*, \w+\): ").is_match(next)
}

/// Whether `body` starts with text that a loader or a shell prints at the start of a line.
pub fn begins_line(body: &[u8]) -> bool {
    let starts = pattern! {
        r"^\s*(?:", TAG, r"|dyld config|objc\[|", REFERENCED_FROM.trim_end(), "|", REASON.trim_end(),
        r"|Expected (?:in:|as weak)|RPATH [fs]|Identifier: )|^\t|^-?(?:ba|z|da)sh: ",
    };
    starts.is_match(body)
}

/// Whether `line` ends inside a quoted path of a `tried:` list, which `next` completes.
fn closes_quote(line: &[u8], next: &[u8]) -> bool {
    pattern!(r"(?:tried:|\),) '[^']*$").is_match(line)
        && pattern!(r"^[^':]*'(?: \(| ?$)").is_match(next)
}

/// Whether `line` stops where a message cannot end, so that it was wrapped between words.
fn needs_next_word(line: &[u8], next: &[u8]) -> bool {
    // The line ends with a label such as `Library not loaded:` or `(required by`.
    let label_without_value = pattern! {
        "(?:", NOT_LOADED.trim_end(), "|", SYMBOL_NOT_FOUND.trim_end(),
        "|(?:", REFERENCED_FROM.words_only(), "|", EXPECTED_IN.words_only(), "):(?: +<[^>]*>)?",
        "|  ", REASON.trim_end(), "|tried:|shared libraries:|lookup error:",
        "|", glibc::UNDEFINED_SYMBOL.words_only(), r":|\(required by|\(needed by",
        "|", musl::RELOCATION_ERROR.words_only(), "|loading shared library|redone for:|implemented in both",
        r"|dlopen\([^)]*,|", trace::POSSIBLE_PATH, r".*\):|RPATH failed .* to:",
        r"|dyld\[\d+\]: (?:duplicate|missing) .* in|implemented in both .* and) ?$",
    };
    let next = next.trim_ascii_start();
    label_without_value.is_match(line)
        || (next.starts_with(b"in /") && pattern!(r"dyld\[\d+\]: duplicate .*' ?$").is_match(line))
        || (next.starts_with(b"(") && pattern!(r"(?:tried:|\),) '[^']*' ?$").is_match(line))
        || is_inside_tried_list(line, next)
}

/// Whether `line` stops inside the reason of a `tried:` entry, or between two entries.
fn is_inside_tried_list(line: &[u8], next: &[u8]) -> bool {
    let Some(open) = line.rfind(b"' (") else {
        return false;
    };
    if !pattern!(r"tried: '|\), '").is_match(line) {
        return false;
    }
    let entry = &line[open..];
    let count = |byte| memchr::memchr_iter(byte, entry).count();
    (count(b'(') > count(b')') && !next.contains_str("dlopen("))
        || (entry.trim_ascii_end().ends_with(b"),") && next.starts_with(b"'"))
}

/// Splits lines that were run together with their log prefixes, by ending a line before each
/// prefix. For example, `web | Library not loaded: /a web | Referenced from: /b` becomes two lines.
pub fn unflatten(text: &[u8]) -> Vec<u8> {
    let mut divided = Vec::with_capacity(text.len());
    for line in text.lines_with_terminator() {
        let Some(prefix) = inner_prefix(line) else {
            divided.extend(line);
            continue;
        };
        for (at, &byte) in line.iter().enumerate() {
            let rest = &line[at + 1..];
            let ends_line = byte == b' '
                && !rest.starts_with(b" ")
                && prefix::match_len(prefix, rest).is_some();
            divided.push(if ends_line { b'\n' } else { byte });
        }
    }
    divided
}

/// Finds the log prefix in a flattened message: the longest run of words that comes both directly
/// before the message's second line and somewhere before its first.
fn inner_prefix(line: &[u8]) -> Option<&[u8]> {
    // "Identifier:" follows "Path:" in the header of a crash report.
    let second = line
        .find("Referenced from:")
        .or_else(|| line.find("Identifier:"))?;
    let first_line = pattern! {
        "(?:", NOT_LOADED.words_only(), "|", SYMBOL_NOT_FOUND.words_only(), "|Path): +[^ ]"
    };
    let first = first_line.find_iter(&line[..second]).last()?;
    // `lead` is the text before the first line's keyword, and `between` runs up to the second's.
    let lead = &line[..first.start()];
    let lead = &lead[..lead.rfind("dlopen").unwrap_or(lead.len())];
    let lead = tail(lead, 2 * prefix::MAX_BYTES);
    let between = line[first.end()..second].trim_ascii_end();
    let between = tail(between, prefix::MAX_BYTES);
    let starts = (0..lead.len()).filter(|&at| at == 0 || !lead[at - 1].is_ascii_alphanumeric());
    between
        .find_iter(" ")
        .map(|space| &between[space + 1..])
        .filter(|suffix| !suffix.starts_with(b" "))
        .find(|suffix| {
            starts
                .clone()
                .any(|at| prefix::match_len(suffix, &lead[at..]).is_some())
        })
}
