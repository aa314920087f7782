//! Removes the markup that another program put around a message: RTF, a TeamCity service message,
//! HTML, or a box drawn with line characters.

use std::borrow::Cow;

use bstr::ByteSlice;
use regex::bytes::Captures;

use super::clean::code_point;
use super::layout::begins_line;

/// Returns `text` without any of these kinds of markup.
pub fn remove(text: &[u8], is_rtf: bool) -> Vec<u8> {
    let text = if is_rtf {
        without_rtf(text)
    } else {
        text.into()
    };
    let text = without_service_messages(&text);
    without_boxes(&without_html(&text))
}

fn without_rtf(text: &[u8]) -> Cow<'_, [u8]> {
    // A newline in an RTF file is not part of the text. `\'e9` is a Windows-1252 byte, which for
    // letters is the same as Latin-1.
    // The groups are: 1 an escaped character, 2 a byte, 3 a code point, 4 a newline, 5 a tab.
    let words = pattern!(
        r"\\(?:([\\{}])|'([[:xdigit:]]{2})|u(\d+) ?|(\n|(?:par|line)\b ?)|(tab\b ?)|[a-z]+-?\d* ?)|[{}\n]"
    );
    words.replace_all(text, |found: &Captures| {
        if let Some(literal) = found.get(1) {
            literal.as_bytes().to_vec()
        } else if let Some(hex) = found.get(2) {
            code_point(hex.as_bytes(), 16).unwrap_or_default()
        } else if let Some(decimal) = found.get(3) {
            code_point(decimal.as_bytes(), 10).unwrap_or_default()
        } else if found.get(4).is_some() {
            b"\n".to_vec()
        } else if found.get(5).is_some() {
            b"\t".to_vec()
        } else {
            Vec::new()
        }
    })
}

/// Unescapes TeamCity's service messages, and puts each quoted value on lines of its own.
fn without_service_messages(text: &[u8]) -> Cow<'_, [u8]> {
    // `##teamcity[message text='it|'s|nbroken']`, where `|` is the escape character.
    pattern!(r"##teamcity\[.*").replace_all(text, |message: &Captures| {
        let escapes = pattern!(r"\|(?:0x([[:xdigit:]]{4})|(.))|'");
        let plain = escapes.replace_all(&message[0], |found: &Captures| {
            match (found.get(1), found.get(2).map(|c| c.as_bytes())) {
                (Some(hex), _) => code_point(hex.as_bytes(), 16).unwrap_or_default(),
                (_, Some(b"r")) => Vec::new(),
                (_, Some(b"n") | None) => b"\n".to_vec(),
                (_, Some(itself)) => itself.to_vec(),
            }
        });
        plain.into_owned()
    })
}

/// Removes only known tags, because dyld prints UUIDs in angle brackets too.
fn without_html(text: &[u8]) -> Cow<'_, [u8]> {
    // Group 1 is a tag that breaks the line, such as `<br>`. Group 2 is a non-breaking space.
    let tags = pattern!(
        r"(?i)(<br */?>\n?|</?(?:p|div|pre|li|tr|td|h\d)(?: [^<>\n]*)?>\n?)",
        r"|</?(?:span|code|a|b|i|u|em|strong|font|tt|wbr)(?: [^<>\n]*)?/?>|(&nbsp;)",
    );
    tags.replace_all(text, |found: &Captures| {
        match (found.get(1), found.get(2)) {
            (Some(_), _) => "\n",
            (_, Some(_)) => " ",
            _ => "",
        }
    })
}

/// Removes the sides of a box, and joins the lines that the box wrapped. A line was wrapped if the
/// first word of the next line would not have fitted on it.
fn without_boxes(text: &[u8]) -> Vec<u8> {
    // `│`, `┃` or `║` in UTF-8. A line in a box looks like `│ Library not loaded:   │`.
    const SIDE: &str = r"(?:\xe2\x94[\x82\x83]|\xe2\x95\x91)";
    let boxed = pattern!("^.*?", SIDE, " (.*) ", SIDE, " *$");
    let mut plain = Vec::with_capacity(text.len());
    // If the previous line was in a box: its unused columns, and the length of its last word so
    // far.
    let mut previous: Option<(usize, usize)> = None;
    for line in text.split_str("\n") {
        let Some(found) = boxed.captures(line) else {
            plain.extend([line, b"\n"].concat());
            previous = None;
            continue;
        };
        let (content, width) = (found[1].trim_ascii_end(), found[1].chars().count());
        let length = |word: Option<&[u8]>| word.unwrap_or_default().chars().count();
        let first_word = length(content.split_str(" ").next());
        let mut last_word = length(content.rsplit_str(" ").next());
        if let Some((unused, previous_word)) = previous
            && first_word > 0
            && !begins_line(content)
        {
            if unused == 0 && previous_word + first_word > width {
                // A word that is wider than the box was split.
                plain.pop();
                if !content.contains(&b' ') {
                    last_word += previous_word;
                }
            } else if first_word >= unused {
                *plain.last_mut().expect("a newline") = b' ';
            }
        }
        plain.extend([content, b"\n"].concat());
        previous = Some((width - content.chars().count(), last_word));
    }
    plain.pop();
    plain
}
