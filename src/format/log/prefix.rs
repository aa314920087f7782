//! Learns a log's line prefix from its own lines. Two prefixes are the same if they differ only in their numbers.

use bstr::ByteSlice;

/// No prefix is longer.
pub const MOST_BYTES: usize = 256;

/// The length of the number that starts `text`, with the spaces that pad it.
fn number(text: &[u8]) -> Option<usize> {
    let padding = text
        .iter()
        .take(8)
        .take_while(|&&byte| byte == b' ')
        .count();
    let digits = text[padding..]
        .iter()
        .take(MOST_BYTES)
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    (digits > 0).then_some(padding + digits)
}

/// How far the two texts agree: a length for each.
fn agreement(a: &[u8], b: &[u8]) -> (usize, usize) {
    let (mut i, mut j) = (0, 0);
    while i < a.len() && j < b.len().min(MOST_BYTES) {
        (i, j) = match (number(&a[i..]), number(&b[j..])) {
            (Some(in_a), Some(in_b)) => (i + in_a, j + in_b),
            _ if a[i] == b[j] => (i + 1, j + 1),
            _ => break,
        };
    }
    (i, j)
}

/// The length of the prefix that `line` shares with `other`. It ends with a separator, never inside a word.
fn shared(other: &[u8], line: &[u8]) -> usize {
    let common = &line[..agreement(other, line).1];
    let ends = common
        .char_indices()
        .filter(|(_, _, c)| " \t|]>:│┃".contains(*c));
    ends.map(|(_, end, _)| end).next_back().unwrap_or(0)
}

/// Line `index` without the prefix that it shares with the line before.
pub fn body<'a>(lines: &[&'a [u8]], index: usize) -> &'a [u8] {
    let line = lines[index];
    let length = shared(lines[index - 1], line);
    if length == 0 {
        return line;
    }
    let witnesses = (index.saturating_sub(5)..lines.len().min(index + 2))
        .filter(|&at| at != index && at != index - 1);
    let witnesses = witnesses.filter(|&at| lines[at].len() > length);
    let lengths: Vec<usize> = witnesses
        .map(|at| shared(lines[at], line).min(length))
        .collect();
    // Two lines may begin alike by chance: an indented one, say, and one that was wrapped just before a space.
    let by_chance = line[length - 1] == b' ' && lengths.contains(&(length - 1));
    &line[if by_chance {
        length - 1
    } else {
        lengths.into_iter().max().unwrap_or(length)
    }..]
}

/// The length of `prefix` as it recurs at the start of `text`, if it does so as whole words.
pub fn recurs(prefix: &[u8], text: &[u8]) -> Option<usize> {
    let (matched, length) = agreement(prefix, text);
    let is_whole = text.get(length).is_none_or(u8::is_ascii_whitespace)
        || prefix.last().is_some_and(|end| b"|]>".contains(end));
    (matched == prefix.len() && is_whole).then_some(length)
}

/// How many words of `prefix` stand at the same place in `lead`, times left out. It tells whose line this is.
pub fn likeness(prefix: &[u8], lead: &[u8]) -> usize {
    let words = |text| {
        pattern!(r"[\w.:-]+")
            .find_iter(text)
            .map(|word| word.as_bytes())
    };
    words(prefix)
        .zip(words(lead))
        .filter(|(word, other)| word == other && !pattern!(r"\d[:.]\d").is_match(word))
        .count()
}
