//! Splits a message whose lines were run together along with their log prefixes:
//!
//! ```text
//! web | Library not loaded: /a.dylib web | Referenced from: /app/tool
//! ```
//!
//! Otherwise `web |` would be read as a part of the path before it.

use bstr::ByteSlice;

use super::dyld::{NOT_LOADED, SYMBOL_NOT_FOUND};
use super::names::tail;
use super::prefix;

/// Turns the space before each repeated prefix into a newline.
pub fn split_lines(text: &[u8]) -> Vec<u8> {
    let mut divided = Vec::with_capacity(text.len());
    for line in text.lines_with_terminator() {
        let Some(repeated) = repeated_prefix(line) else {
            divided.extend(line);
            continue;
        };
        for (at, &byte) in line.iter().enumerate() {
            let rest = &line[at + 1..];
            let ends_line =
                byte == b' ' && !rest.starts_with(b" ") && prefix::starts_with(rest, repeated);
            divided.push(if ends_line { b'\n' } else { byte });
        }
    }
    divided
}

/// Finds the longest run of words that comes both directly before the second field of a message
/// and somewhere before its first.
fn repeated_prefix(line: &[u8]) -> Option<&[u8]> {
    // In the header of a crash report, the two fields are `Path:` and `Identifier:`.
    let second = line.find("Referenced from:");
    let second = second.or_else(|| line.find("Identifier:"))?;
    let first_field = pattern! {
        "(?:", NOT_LOADED.words_only(), "|", SYMBOL_NOT_FOUND.words_only(), "|Path): +[^ ]"
    };
    let first = first_field.find_iter(&line[..second]).last()?;
    // A `dlopen(PATH, MODE): ` before the first field is part of the message, not of the prefix.
    let message_start = line[..first.start()].rfind("dlopen");
    let before_first = &line[..message_start.unwrap_or(first.start())];
    let before_first = tail(before_first, 2 * prefix::MAX_BYTES);
    let between = line[first.end()..second].trim_ascii_end();
    let between = tail(between, prefix::MAX_BYTES);
    let mut endings = between.find_iter(" ").map(|space| &between[space + 1..]);
    endings.find(|ending| !ending.starts_with(b" ") && contains_words(before_first, ending))
}

fn contains_words(text: &[u8], words: &[u8]) -> bool {
    let mut starts = (0..text.len()).filter(|&at| at == 0 || !text[at - 1].is_ascii_alphanumeric());
    starts.any(|at| prefix::starts_with(&text[at..], words))
}
