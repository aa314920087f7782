//! Joins the lines of a loader's message that a terminal or another program has wrapped.
//!
//! A terminal wraps at a fixed width, in the middle of a word. [`unwrap`] first looks for line
//! breaks that are certainly such wraps, for example because they split a known phrase or a path.
//! That gives the *wrap widths*, and every line of such a width is then joined to the next. A mail
//! program or a browser wraps between words instead, which shows when a line stops where no message
//! can end.
//!
//! The *body* of a line is the line without its log prefix, such as a timestamp. Each test looks at
//! the break before line number `at`: `line` is the text before it, and `next` is the body after
//! it. In the examples, `⏎` is the break. `splits_phrase` tells whether `line`, a separator and
//! `next` together form one of the fixed phrases of a loader's messages across the break.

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
const TERMINAL_WIDTHS: [usize; 6] = [40, 60, 80, 100, 120, 132];
/// How much of the end of a line is examined.
const TAIL_BYTES: usize = 1200;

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
    let lines = Lines::new(text);
    let wrap_widths: HashSet<usize> = (1..lines.texts.len())
        .filter(|&at| lines.is_certain_hard_wrap(at))
        .map(|at| lines.widths[at - 1])
        .collect();

    let (mut joined, mut line_start, mut was_wrapped) = (lines.texts[0].to_vec(), 0, false);
    for at in 1..lines.texts.len() {
        let line = tail(&joined[line_start..], TAIL_BYTES);
        let line_break = lines.classify_break(line, at, &wrap_widths);
        was_wrapped |= line_break != LineBreak::Real;
        match line_break {
            LineBreak::HardWrap => joined.extend(lines.bodies[at]),
            LineBreak::WordWrap => {
                joined.truncate(joined.trim_ascii_end().len().max(line_start));
                joined.push(b' ');
                joined.extend(lines.bodies[at].trim_ascii_start());
            }
            LineBreak::Real => {
                joined.push(b'\n');
                line_start = joined.len();
                joined.extend(lines.texts[at]);
            }
        }
    }
    (joined, was_wrapped)
}

struct Lines<'a> {
    texts: Vec<&'a [u8]>,
    widths: Vec<usize>, // in characters
    bodies: Vec<&'a [u8]>,
}

impl<'a> Lines<'a> {
    fn new(text: &'a [u8]) -> Self {
        let lines: Vec<&[u8]> = text.split_str("\n").collect();
        let mut bodies = vec![lines[0]];
        bodies.extend((1..lines.len()).map(|at| prefix::body(&lines, at)));
        Self {
            widths: lines.iter().map(|line| line.chars().count()).collect(),
            texts: lines,
            bodies,
        }
    }

    /// Classifies the break before line `at`. `line` includes the lines already joined to it.
    fn classify_break(&self, line: &[u8], at: usize, wrap_widths: &HashSet<usize>) -> LineBreak {
        let (next, width) = (self.bodies[at], self.widths[at - 1]);
        let fills_wrap_width = wrap_widths.contains(&width) && self.widths[at] <= width;
        if next.is_empty() || (begins_line(next) && !splits_phrase(line, b" ", next)) {
            LineBreak::Real
        } else if fills_wrap_width || splits_phrase(line, b"", next) || splits_dlopen(line, next) {
            LineBreak::HardWrap
        } else if splits_phrase(line, b" ", next.trim_ascii_start()) || needs_next_word(line, next)
        {
            LineBreak::WordWrap
        } else if !closes_tried_path(line, next) {
            LineBreak::Real
        } else if wrap_widths.contains(&(width + 1)) {
            // The line was full, but lost its trailing space.
            LineBreak::WordWrap
        } else {
            LineBreak::HardWrap
        }
    }

    /// Whether line `at` certainly continues the line before it, which was cut at a fixed width.
    fn is_certain_hard_wrap(&self, at: usize) -> bool {
        let line = tail(self.texts[at - 1], TAIL_BYTES);
        let (next, width) = (self.bodies[at], self.widths[at - 1]);
        if width < MIN_WIDTH || self.widths[at] > width || next.is_empty() {
            return false;
        }
        if splits_phrase(line, b"", next) {
            return true;
        }
        // A wider line nearby shows that nothing wraps at this width.
        let nearby = &self.widths[at.saturating_sub(2)..self.widths.len().min(at + 2)];
        let has_wider_neighbor = nearby.iter().any(|&other| other > width);
        if has_wider_neighbor || splits_phrase(line, b" ", next) || begins_line(next) {
            return false;
        }
        if closes_tried_path(line, next) {
            return true;
        }
        if is_in_message(line) {
            return closes_bracket(line, next) || self.splits_name(line, at);
        }
        self.widths[at] == width && splits_program_path(line, next)
    }

    /// Whether the break before line `at` is inside a path or a symbol, or directly after one.
    fn splits_name(&self, line: &[u8], at: usize) -> bool {
        let next = self.bodies[at];
        // The words on either side of the break.
        let left = line.rsplit_str(" ").next().unwrap_or_default();
        let right = next.split_str(" ").next().unwrap_or_default();
        // `/app/tool⏎: undefined symbol`
        if names::is_file(left) && next.starts_with(b": ") {
            return true;
        }
        // After a complete library name, only a version number or the message's punctuation
        // follows: `libz.so⏎.1`, `libz.dylib⏎')` or `libz.dylib⏎ (built for`.
        if names::is_library(left) {
            return pattern!(r"^(?:\.\d|\d+[:.]\D|[,')]| \((?:0x|built|which))").is_match(next);
        }
        // `libz.dy⏎lib`
        let completes_library = !left.ends_with(b":")
            && names::has_library_extension(&[left, right].concat())
            && !names::has_library_extension(left);
        if !may_end_inside_name(line) {
            // A word that starts with `lib` is more likely a whole name.
            return completes_library && !right.starts_with(b"lib");
        }
        // `/opt/venv/⏎lib/python3.12/site`
        let continues_path = pattern!(r"^[\w.+-]+(?:/[\w.+-]+)+$").is_match(next);
        // `__ZN4fe⏎rn4openEi`
        let continues_mangled_name = pattern!(r"^_?_Z").is_match(left)
            && pattern!(r"^(?:\d|[a-z_]+[A-Z\d])\w*$").is_match(next);
        // `/opt/li⏎b/libz.so`, but not `./libz.so` or `libz.so:`, which start new messages.
        let completes_library_path = completes_library
            && left.contains(&b'/')
            && !pattern!(r"^(?:\./|lib[^/]*:$)").is_match(right);
        if continues_path || continues_mangled_name || completes_library_path {
            return true;
        }
        // Any lone word could be the rest of a name, so that needs a second sign of wrapping.
        may_be_rest_of_name(next)
            && (left.ends_with(b"/") || next.contains_str(": ") || self.has_shape_of_wrap(at))
    }

    /// Whether the layout suggests a wrap before line `at`: two lines of equal width, a line
    /// between two fields of a dyld message, or a usual terminal width.
    fn has_shape_of_wrap(&self, at: usize) -> bool {
        let (next, width) = (self.bodies[at], self.widths[at - 1]);
        let dyld_field =
            pattern! { REFERENCED_FROM.trim_end(), "|", REASON.trim_end(), "|Expected [ia]" };
        let after_next = self.texts.get(at + 1);
        if self.widths[at] == width || after_next.is_some_and(|line| dyld_field.is_match(line)) {
            return true;
        }
        let prefix_width = self.widths[at] - next.chars().count();
        let is_usual_width = TERMINAL_WIDTHS.contains(&width)
            || TERMINAL_WIDTHS.contains(&width.saturating_sub(prefix_width));
        // A capitalized word, such as "Aborted", is a line of its own.
        is_usual_width && !pattern!("^[A-Z][A-Za-z]{3,}$").is_match(next)
    }
}

fn may_end_inside_name(line: &[u8]) -> bool {
    let endings = pattern!(
        r"(?:^|[\s(])\\?[/@.](?:[^:]*[^:)])?$", // a path: ` /opt/li`
        r"|(?:symbol|found): \w*$",             // a symbol: `found: _ma`
        r"|: +<[^>]*$|> $",                     // the UUID before a path: `: <4C4C`
    );
    endings.is_match(line)
}

fn may_be_rest_of_name(next: &[u8]) -> bool {
    let starts = pattern!(
        // A word that ends the line, or precedes a remark such as ` (built for`.
        r"^[\w./@+\x80-\xff-]+",
        r"(?:$| \|| -| \((?:built|which)|: (?:mach-o|file |code sign|no match))",
        // The rest of a path that may have a space: `tion Support/lib`.
        r"|^ ?[^ /:]*(?: [^ /:]+)?/[^:]*$",
    );
    starts.is_match(next)
}

/// Whether a line contains a part of a message that is followed by a file or a symbol.
fn is_in_message(line: &[u8]) -> bool {
    let parts = pattern! {
        // dyld
        TAG, "|", DLOPEN, "|not (?:loaded|found):|", REFERENCED_FROM.trim_end(),
        "|", EXPECTED_IN.trim_end(), "|", REASON.trim_end(), "|", reasons::DID_FIND, r"|\t/",
        // glibc and musl
        "|Error: /|shared libraries:|lookup error:|", glibc::UNDEFINED_SYMBOL.words_only(), ":",
        "|required by|", musl::RELOCATION_ERROR.words_only(), "|Error loading",
        // Traces, runtimes, tools, shells and crash reports
        "|RPATH failed|OMP: Error|implemented in|redone for:|[Kk]illed|procPath|Path:  ",
    };
    parts.is_match(line)
}

/// glibc starts a message with the program's path, which may fill the whole first line:
/// `/long/path/to/to⏎ol: error while loading shared libraries`.
fn splits_program_path(line: &[u8], next: &[u8]) -> bool {
    pattern!(r"^[^:/.][^:]*: (?:error while|symbol look|/)").is_match(next)
        && pattern!(r"(?:^| )/[^:]*$").is_match(line)
}

/// Whether `line` leaves a path open in quotes or in `dlopen`'s parentheses, and `next` closes it.
fn closes_bracket(line: &[u8], next: &[u8]) -> bool {
    // `dlopen(/opt/li⏎bz.dylib, 2):`
    (pattern!(DLOPEN, "[^)]*$").is_match(line) && pattern!(r"^[^(:]*\)(?::|$)").is_match(next))
        // ` '/opt/li⏎bz.dylib'`
        || (pattern!(r" '[/@_][^']*$").is_match(line)
            && pattern!(r"^[^':]*'(?:\W|$)").is_match(next))
        // ` "/opt/li⏎bz.dylib"`, whose slashes may be escaped as in JSON
        || (pattern!(r#" "(?:\\?/|@)[^"]*$"#).is_match(line)
            && pattern!(r#"^[^":]*"(?:\W|$)"#).is_match(next))
}

/// Whether `line` ends at a hyphen or slash in `dlopen`'s path, where a browser or a mail program
/// would break it: `dlopen(/opt/site-⏎packages/a.so, 2): `.
fn splits_dlopen(line: &[u8], next: &[u8]) -> bool {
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

/// `tried: '/opt/li⏎bz.dylib' (no such file)`
fn closes_tried_path(line: &[u8], next: &[u8]) -> bool {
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
        "|", musl::RELOCATION_ERROR.words_only(), "|loading shared library|redone for:",
        r"|implemented in both|dlopen\([^)]*,|", trace::POSSIBLE_PATH, r".*\):|RPATH failed .* to:",
        r"|dyld\[\d+\]: (?:duplicate|missing) .* in|implemented in both .* and) ?$",
    };
    let next = next.trim_ascii_start();
    label_without_value.is_match(line)
        // `dyld[7]: duplicate LC_RPATH '/opt/lib'⏎in /app/tool`
        || (next.starts_with(b"in /") && pattern!(r"dyld\[\d+\]: duplicate .*' ?$").is_match(line))
        // `tried: '/opt/libz.dylib'⏎(no such file)`
        || (next.starts_with(b"(") && pattern!(r"(?:tried:|\),) '[^']*' ?$").is_match(line))
        || is_inside_tried_list(line, next)
}

/// `tried: '/a' (no such⏎file)`, or `tried: '/a' (no such file),⏎'/b'`
fn is_inside_tried_list(line: &[u8], next: &[u8]) -> bool {
    let Some(open) = line.rfind(b"' (") else {
        return false;
    };
    if !pattern!(r"tried: '|\), '").is_match(line) {
        return false;
    }
    let reason = &line[open..];
    let is_unclosed = reason.find_iter("(").count() > reason.find_iter(")").count();
    (is_unclosed && !next.contains_str("dlopen("))
        || (reason.trim_ascii_end().ends_with(b"),") && next.starts_with(b"'"))
}
