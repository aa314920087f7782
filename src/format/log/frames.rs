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
    let markup = pattern!(
        r"\\(?<escaped>[\\{}])",             // `\{`
        r"|\\'(?<byte>[[:xdigit:]]{2})",     // `\'e9` in Windows-1252, whose letters are Latin-1's
        r"|\\u(?<decimal>\d+) ?",            // `\u233`
        r"|\\(?<break>\n|(?:par|line)\b ?)", // `\par`
        r"|\\(?<tab>tab\b ?)",               // `\tab`
        r"|\\[a-z]+-?\d* ?",                 // any other control word, such as `\fs24`
        r"|[{}\n]",                          // braces and the file's own newlines are not text
    );
    markup.replace_all(text, |found: &Captures| {
        if let Some(escaped) = found.name("escaped") {
            escaped.as_bytes().to_vec()
        } else if let Some(hex) = found.name("byte") {
            code_point(hex.as_bytes(), 16).unwrap_or_default()
        } else if let Some(decimal) = found.name("decimal") {
            code_point(decimal.as_bytes(), 10).unwrap_or_default()
        } else if found.name("break").is_some() {
            b"\n".to_vec()
        } else if found.name("tab").is_some() {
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
        let escapes = pattern!(r"\|0x(?<hex>[[:xdigit:]]{4})|\|.|'");
        let plain = escapes.replace_all(message.get_match().as_bytes(), |found: &Captures| {
            if let Some(hex) = found.name("hex") {
                return code_point(hex.as_bytes(), 16).unwrap_or_default();
            }
            match found.get_match().as_bytes() {
                b"|r" => Vec::new(),
                b"|n" | b"'" => b"\n".to_vec(),
                escape => escape[1..].to_vec(),
            }
        });
        plain.into_owned()
    })
}

/// Removes only known tags, because dyld prints UUIDs in angle brackets too.
fn without_html(text: &[u8]) -> Cow<'_, [u8]> {
    let tags = pattern!(
        r"(?i)(?<break><br */?>\n?|</?(?:p|div|pre|li|tr|td|h\d)(?: [^<>\n]*)?>\n?)",
        r"|</?(?:span|code|a|b|i|u|em|strong|font|tt|wbr)(?: [^<>\n]*)?/?>|(?<space>&nbsp;)",
    );
    tags.replace_all(text, |found: &Captures| {
        match (found.name("break"), found.name("space")) {
            (Some(_), _) => "\n",
            (_, Some(_)) => " ",
            _ => "",
        }
    })
}

/// The end of a line in a box, measured in columns.
struct LineEnd {
    unused: usize,
    /// Includes any part of the word that is on earlier lines.
    last_word: usize,
}

/// Removes the sides of a box, and joins the lines that the box wrapped.
fn without_boxes(text: &[u8]) -> Vec<u8> {
    // `│`, `┃` or `║` in UTF-8. A line in a box looks like `│ Library not loaded:   │`.
    const SIDE: &str = r"(?:\xe2\x94[\x82\x83]|\xe2\x95\x91)";
    let boxed = pattern!("^.*?", SIDE, " (?<inside>.*) ", SIDE, " *$");
    let mut plain = Vec::with_capacity(text.len());
    let mut previous_line: Option<LineEnd> = None;
    for line in text.split_str("\n") {
        let Some(found) = boxed.captures(line) else {
            plain.extend([line, b"\n"].concat());
            previous_line = None;
            continue;
        };
        let width = found["inside"].chars().count();
        let content = found["inside"].trim_ascii_end();
        let words = content.split_str(" ").map(|word| word.chars().count());
        let words: Vec<usize> = words.collect();
        let (first_word, mut last_word) = (words[0], words[words.len() - 1]);
        if let Some(previous) = previous_line
            && first_word > 0
            && !begins_line(content)
        {
            if previous.unused == 0 && previous.last_word + first_word > width {
                // A word that is wider than the box was split, so remove the newline.
                plain.pop();
                if words.len() == 1 {
                    last_word += previous.last_word;
                }
            } else if first_word >= previous.unused {
                // The first word would not have fitted on the previous line.
                *plain.last_mut().expect("a newline") = b' ';
            }
        }
        plain.extend([content, b"\n"].concat());
        let unused = width - content.chars().count();
        previous_line = Some(LineEnd { unused, last_word });
    }
    plain.pop();
    plain
}
