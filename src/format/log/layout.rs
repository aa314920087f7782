//! Puts line ends back where the loader had them: joins wrapped lines, and divides flattened ones.

use bstr::ByteSlice;

use super::phrases::splits_phrase;
use super::{names, prefix};

/// Nothing wraps its lines at fewer columns.
const NARROWEST: usize = 30;
const TERMINAL_WIDTHS: [usize; 6] = [40, 60, 80, 100, 120, 132];
/// How much of a line's end is looked at.
const TAIL_BYTES: usize = 1200;

fn tail(text: &[u8], most: usize) -> &[u8] {
    &text[text.len().saturating_sub(most)..]
}

/// The text with wrapped lines joined, and whether there were any.
///
/// One line end that is surely a wrap gives the width, and then every line of that width is taken to go on.
pub fn unwrap(text: &[u8]) -> (Vec<u8>, bool) {
    let lines: Vec<&[u8]> = text.split_str("\n").collect();
    let widths: Vec<usize> = lines.iter().map(|line| line.chars().count()).collect();
    let bodies: Vec<&[u8]> = (0..lines.len())
        .map(|at| {
            if at == 0 {
                lines[0]
            } else {
                prefix::body(&lines, at)
            }
        })
        .collect();
    let page = Page {
        lines: &lines,
        widths: &widths,
        bodies: &bodies,
    };
    let full: foldhash::HashSet<usize> = (1..lines.len())
        .filter(|&at| page.is_wrap(at))
        .map(|at| widths[at - 1])
        .collect();

    let (mut joined, mut start, mut was_wrapped) = (lines[0].to_vec(), 0, false);
    for at in 1..lines.len() {
        let (line, next, width) = (
            tail(&joined[start..], TAIL_BYTES),
            bodies[at],
            widths[at - 1],
        );
        let glue = if next.is_empty() || begins_line(next) && !splits_phrase(line, b" ", next) {
            None
        } else if splits_phrase(line, b"", next)
            || full.contains(&width) && widths[at] <= width
            || continues_opened_path(line, next)
        {
            Some("")
        } else if splits_phrase(line, b" ", next.trim_ascii_start()) || awaits_word(line, next) {
            Some(" ")
        } else {
            closes_quote(line, next).then_some(if full.contains(&(width + 1)) { " " } else { "" })
        };
        match glue {
            Some("") => joined.extend(next),
            Some(_) => {
                joined.truncate(joined.trim_ascii_end().len().max(start));
                joined.extend([b" ", next.trim_ascii_start()].concat());
            }
            None => {
                joined.push(b'\n');
                start = joined.len();
                joined.extend(lines[at]);
            }
        }
        was_wrapped |= glue.is_some();
    }
    (joined, was_wrapped)
}

struct Page<'a> {
    lines: &'a [&'a [u8]],
    widths: &'a [usize],
    bodies: &'a [&'a [u8]],
}

impl Page<'_> {
    /// Whether line `at` surely goes on from the one before, which was cut at a fixed width.
    fn is_wrap(&self, at: usize) -> bool {
        let (line, next, width) = (
            tail(self.lines[at - 1], TAIL_BYTES),
            self.bodies[at],
            self.widths[at - 1],
        );
        if width < NARROWEST || self.widths[at] > width || next.is_empty() {
            return false;
        }
        if splits_phrase(line, b"", next) {
            return true;
        }
        if splits_phrase(line, b" ", next) {
            return false;
        }
        let around = &self.widths[at.saturating_sub(2)..self.widths.len().min(at + 2)];
        if around.iter().any(|&other| other > width) || begins_line(next) {
            return false;
        }
        let is_as_wide = self.widths[at] == width;
        if !is_in_message(line) {
            // A long path that begins its line, as the program's does in glibc's messages.
            let goes_on = pattern!(r"^[^:/.][^:]*: (?:error while|symbol look|/)").is_match(next);
            return closes_quote(line, next)
                || is_as_wide && goes_on && pattern!(r"(?:^| )/[^:]*$").is_match(line);
        }
        if closes_quote(line, next) || closes_bracket(line, next) {
            return true;
        }
        let left = line.rsplit_str(" ").next().unwrap_or_default();
        let right = next.split_str(" ").next().unwrap_or_default();
        if names::is_file(left) && next.starts_with(b": ") {
            return true;
        }
        if names::is_library(left) {
            return pattern!(r"^(?:\.\d|\d+[:.]\D|[,')]| \((?:0x|built|which))").is_match(next);
        }
        let ends_library = !left.ends_with(b":")
            && names::starts_with_library(&[left, right].concat())
            && !names::starts_with_library(left);
        let ends_in_name =
            pattern!(r"(?:^|[\s(])\\?[/@.](?:[^:]*[^:)])?$|(?:symbol|found): \w*$|: +<[^>]*$|> $")
                .is_match(line);
        if !ends_in_name {
            return ends_library && !right.starts_with(b"lib");
        }
        let goes_on = pattern!(
            r"^[\w./@+\x80-\xff-]+(?:$| \|| -| \((?:built|which)|: (?:mach-o|file |code sign|no match))|^ ?[^ /:]*(?: [^ /:]+)?/[^:]*$"
        );
        let precedes_field = self
            .lines
            .get(at + 1)
            .is_some_and(|line| pattern!("Referenced from:|Reason:|Expected [ia]").is_match(line));
        let prefix = self.widths[at] - next.chars().count();
        let is_usual = [width, width.saturating_sub(prefix)]
            .iter()
            .any(|width| TERMINAL_WIDTHS.contains(width))
            && !pattern!("^[A-Z][A-Za-z]{3,}$").is_match(next);
        let is_surely_a_rest = pattern!(r"^[\w.+-]+(?:/[\w.+-]+)+$").is_match(next)
            || left.ends_with(b"/") && goes_on.is_match(next)
            || pattern!(r"^_?_Z").is_match(left)
                && pattern!(r"^(?:\d|[a-z_]+[A-Z\d])\w*$").is_match(next);
        is_surely_a_rest
            || ends_library
                && left.contains(&b'/')
                && !pattern!(r"^(?:\./|lib[^/]*:$)").is_match(right)
            || goes_on.is_match(next)
                && (is_as_wide || precedes_field || is_usual || next.contains_str(": "))
    }
}

/// Whether a line holds a part of a message that names a file or a symbol.
fn is_in_message(line: &[u8]) -> bool {
    pattern!(
        r"dyld(?:\[\d+\])?: |dlopen(?:_preflight)?\(|not (?:loaded|found):|Referenced from:|Expected in:|Reason:|Did find:|\t/",
        r"|Error: /|shared libraries:|lookup error:|undefined symbol:|required by|Error relocating|Error loading|RPATH failed|OMP: Error|implemented in",
        r"|redone for:|[Kk]illed|procPath|Path:  ",
    )
    .is_match(line)
}

/// Whether `line` leaves a path open in quotes or in `dlopen`'s brackets, and `next` closes it.
fn closes_bracket(line: &[u8], next: &[u8]) -> bool {
    pattern!(r"dlopen(?:_preflight)?\([^)]*$").is_match(line)
        && pattern!(r"^[^(:]*\)(?::|$)").is_match(next)
        || pattern!(r" '[/@_][^']*$").is_match(line) && pattern!(r"^[^':]*'(?:\W|$)").is_match(next)
        || pattern!(r#" "(?:\\?/|@)[^"]*$"#).is_match(line)
            && pattern!(r#"^[^":]*"(?:\W|$)"#).is_match(next)
}

/// Whether `line` ends at a hyphen or slash in `dlopen`'s path, where a browser or a mail program would break it.
fn continues_opened_path(line: &[u8], next: &[u8]) -> bool {
    pattern!(r"dlopen\([^)]*[-/]$").is_match(line) && pattern!(r"^[^(:]*, \w+\): ").is_match(next)
}

/// Whether the loader or a shell begins a line so.
pub fn begins_line(body: &[u8]) -> bool {
    pattern!(r"^\s*(?:dyld(?:\[\d+\])?: |dyld config|objc\[|Referenced from:|Reason:|Expected (?:in:|as weak)|RPATH [fs]|Identifier: )|^\t|^-?(?:ba|z|da)sh: ").is_match(body)
}

/// Whether `line` ends inside a quoted candidate, which `next` completes.
fn closes_quote(line: &[u8], next: &[u8]) -> bool {
    pattern!(r"(?:tried:|\),) '[^']*$").is_match(line)
        && pattern!(r"^[^':]*'(?: \(| ?$)").is_match(next)
}

/// Whether a line that was wrapped between words stops where a message cannot.
fn awaits_word(line: &[u8], next: &[u8]) -> bool {
    let field = pattern!(
        r"(?:Library not loaded:|Symbol not found:|(?:Referenced from|Expected in):(?: +<[^>]*>)?|  Reason:|tried:",
        r"|shared libraries:|lookup error:|undefined symbol:|\(required by|\(needed by|Error relocating|loading shared library|redone for:|implemented in both",
        r"|dlopen\([^)]*,|possible path\(.*\):|RPATH failed .* to:) ?$",
    );
    let entry = line
        .rfind(b"' (")
        .map(|open| &line[open..])
        .filter(|_| pattern!(r"tried: '|\), '").is_match(line));
    let is_unfinished = |entry: &[u8]| {
        let count = |bracket| memchr::memchr_iter(bracket, entry).count();
        count(b'(') > count(b')') && !next.contains_str("dlopen(")
            || entry.trim_ascii_end().ends_with(b"),") && next.trim_ascii_start().starts_with(b"'")
    };
    field.is_match(line)
        || pattern!(r"(?:dyld\[\d+\]: (?:duplicate|missing) .* in|implemented in both .* and) ?$")
            .is_match(line)
        || pattern!(r"dyld\[\d+\]: duplicate .*' ?$").is_match(line)
            && next.trim_ascii_start().starts_with(b"in /")
        || entry.is_some_and(is_unfinished)
        || pattern!(r"(?:tried:|\),) '[^']*' ?$").is_match(line)
            && next.trim_ascii_start().starts_with(b"(")
}

/// Where lines were run together with their prefixes, ends a line before each prefix again.
pub fn unflatten(text: &[u8]) -> Vec<u8> {
    let mut divided = Vec::with_capacity(text.len());
    for line in text.lines_with_terminator() {
        let Some(prefix) = inner_prefix(line) else {
            divided.extend(line);
            continue;
        };
        for (at, &byte) in line.iter().enumerate() {
            let rest = &line[at + 1..];
            let ends_line =
                byte == b' ' && !rest.starts_with(b" ") && prefix::recurs(prefix, rest).is_some();
            divided.push(if ends_line { b'\n' } else { byte });
        }
    }
    divided
}

/// The words that stand both before a message's second line and somewhere before its first.
fn inner_prefix(line: &[u8]) -> Option<&[u8]> {
    let second = line
        .find("Referenced from:")
        .or_else(|| line.find("Identifier:"))?;
    let first = pattern!("(?:Library not loaded|Symbol not found|Path): +[^ ]")
        .find_iter(&line[..second])
        .last()?;
    let lead = &line[..first.start()];
    let lead = tail(
        &lead[..lead.rfind("dlopen").unwrap_or(lead.len())],
        2 * prefix::MOST_BYTES,
    );
    let between = tail(
        line[first.end()..second].trim_ascii_end(),
        prefix::MOST_BYTES,
    );
    let starts = (0..lead.len()).filter(|&at| at == 0 || !lead[at - 1].is_ascii_alphanumeric());
    let suffixes = between
        .find_iter(" ")
        .map(|space| &between[space + 1..])
        .filter(|suffix| !suffix.starts_with(b" "));
    { suffixes }.find(|suffix| {
        starts
            .clone()
            .any(|at| prefix::recurs(suffix, &lead[at..]).is_some())
    })
}
