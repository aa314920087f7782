//! Detects the prefix that a log puts on each line, such as a timestamp or a container's name.
//!
//! No format is built in. The prefix is whatever neighboring lines start with, where any two
//! numbers count as equal: `[ 9] web | one` and `[10] web | two` have the same prefix.

use bstr::ByteSlice;

/// The maximum length of a prefix.
pub const MAX_BYTES: usize = 256;
/// How many spaces may pad a number.
const MAX_PADDING: usize = 8;
/// How many earlier lines are compared with a line to confirm its prefix.
const LOOKBACK_LINES: usize = 5;

/// Returns the length of the number that starts `text`, including the spaces that pad it.
fn number_len(text: &[u8]) -> Option<usize> {
    let bytes = text.iter().take(MAX_PADDING);
    let padding = bytes.take_while(|&&byte| byte == b' ').count();
    let rest = text[padding..].iter().take(MAX_BYTES);
    let digits = rest.take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then_some(padding + digits)
}

/// Returns the length, in each text, of their common beginning. The two differ if their numbers do.
fn common_len(a: &[u8], b: &[u8]) -> (usize, usize) {
    let (mut i, mut j) = (0, 0);
    while i < a.len() && j < b.len().min(MAX_BYTES) {
        (i, j) = match (number_len(&a[i..]), number_len(&b[j..])) {
            (Some(in_a), Some(in_b)) => (i + in_a, j + in_b),
            _ if a[i] == b[j] => (i + 1, j + 1),
            _ => break,
        };
    }
    (i, j)
}

/// Returns the length of the prefix that `line` shares with `other`. A prefix ends with a
/// separator, never inside a word.
fn shared_prefix_len(other: &[u8], line: &[u8]) -> usize {
    let (_, common) = common_len(other, line);
    let mut chars = line[..common].char_indices();
    let separator = chars.rfind(|&(_, _, c)| " \t|]>:│┃".contains(c));
    separator.map_or(0, |(_, end, _)| end)
}

/// Returns line `index` without the prefix that it shares with the line before it.
pub fn body<'a>(lines: &[&'a [u8]], index: usize) -> &'a [u8] {
    let line = lines[index];
    let length = shared_prefix_len(lines[index - 1], line);
    if length == 0 {
        return line;
    }
    // Two lines may begin alike by chance, so a nearby line has to confirm the length.
    let nearby = index.saturating_sub(LOOKBACK_LINES)..lines.len().min(index + 2);
    let confirmed: Vec<usize> = nearby
        .filter(|&at| at != index && at != index - 1 && lines[at].len() > length)
        .map(|at| shared_prefix_len(lines[at], line).min(length))
        .collect();
    // An indented line shares one extra space with a line that was wrapped just before a space.
    if line[length - 1] == b' ' && confirmed.contains(&(length - 1)) {
        return &line[length - 1..];
    }
    &line[confirmed.into_iter().max().unwrap_or(length)..]
}

/// Whether `text` starts with `prefix` as whole words, whatever the numbers in it.
pub fn starts_with(text: &[u8], prefix: &[u8]) -> bool {
    let (matched, length) = common_len(prefix, text);
    let is_whole = text.get(length).is_none_or(u8::is_ascii_whitespace)
        || prefix.last().is_some_and(|end| b"|]>".contains(end));
    matched == prefix.len() && is_whole
}

/// Counts the words, other than timestamps, that two prefixes have in the same position. A higher
/// count suggests that the lines come from the same process.
pub fn similarity(a: &[u8], b: &[u8]) -> usize {
    let (words, time) = (pattern!(r"[\w.:-]+"), pattern!(r"\d[:.]\d"));
    words
        .find_iter(a)
        .zip(words.find_iter(b))
        .filter(|(a, b)| a.as_bytes() == b.as_bytes() && !time.is_match(a.as_bytes()))
        .count()
}
