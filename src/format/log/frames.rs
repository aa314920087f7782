//! Takes a message out of the frame that another program drew around it: a box, a service message, HTML or RTF.

use std::borrow::Cow;

use bstr::ByteSlice;
use regex::bytes::Captures;

use super::layout::begins_line;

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
    // A line end in the file means nothing. `\'e9` is a byte of Windows-1252, which for letters is Latin-1.
    let words = pattern!(
        r"\\(?:([\\{}])|'([[:xdigit:]]{2})|u(\d+) ?|(\n|(?:par|line)\b ?)|(tab\b ?)|[a-z]+-?\d* ?)|[{}\n]"
    );
    words.replace_all(text, |found: &Captures| {
        let number = |group, radix| {
            u32::from_str_radix(found.get(group)?.as_bytes().to_str().ok()?, radix).ok()
        };
        let character = number(2, 16).or(number(3, 10)).and_then(char::from_u32);
        let character = character
            .or(found.get(4).map(|_| '\n'))
            .or(found.get(5).map(|_| '\t'));
        match found.get(1) {
            Some(itself) => itself.as_bytes().to_vec(),
            None => character.map(String::from).unwrap_or_default().into_bytes(),
        }
    })
}

/// TeamCity's. Each value is set on lines of its own.
fn without_service_messages(text: &[u8]) -> Cow<'_, [u8]> {
    pattern!(r"##teamcity\[.*").replace_all(text, |message: &Captures| {
        let escapes = pattern!(r"\|(?:0x([[:xdigit:]]{4})|(.))|'");
        let plain = escapes.replace_all(&message[0], |found: &Captures| {
            match (found.get(1), found.get(2).map(|c| c.as_bytes())) {
                (Some(digits), _) => {
                    let code = u32::from_str_radix(&digits.as_bytes().to_str_lossy(), 16).ok();
                    code.and_then(char::from_u32)
                        .map(String::from)
                        .unwrap_or_default()
                        .into_bytes()
                }
                (_, Some(b"r")) => Vec::new(),
                (_, Some(b"n") | None) => b"\n".to_vec(),
                (_, Some(itself)) => itself.to_vec(),
            }
        });
        plain.into_owned()
    })
}

/// Only known tags go, since dyld puts a UUID in the same brackets.
fn without_html(text: &[u8]) -> Cow<'_, [u8]> {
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

/// A box's lines are all as wide, which tells where a line was wrapped and where it ended.
fn without_boxes(text: &[u8]) -> Vec<u8> {
    const SIDE: &str = r"(?:\xe2\x94[\x82\x83]|\xe2\x95\x91)";
    let boxed = pattern!("^.*?", SIDE, " (.*) ", SIDE, " *$");
    let mut plain = Vec::with_capacity(text.len());
    // The last line, if it was in a box: the room left in it, and how long its last word is so far.
    let mut open: Option<(usize, usize)> = None;
    for line in text.split_str("\n") {
        let Some(padded) = boxed
            .captures(line)
            .and_then(|found| found.get(1))
            .map(|inner| inner.as_bytes())
        else {
            plain.extend([line, b"\n"].concat());
            open = None;
            continue;
        };
        let (content, width) = (padded.trim_ascii_end(), padded.chars().count());
        let word = |word: Option<&[u8]>| word.unwrap_or_default().chars().count();
        let (first, mut last) = (
            word(content.split_str(" ").next()),
            word(content.rsplit_str(" ").next()),
        );
        match open.filter(|_| first > 0 && !begins_line(content)) {
            Some((0, before)) if before + first > width => {
                plain.pop();
                last += if content.contains(&b' ') { 0 } else { before };
            }
            Some((room, _)) if first >= room => *plain.last_mut().expect("a line end") = b' ',
            _ => {}
        }
        plain.extend([content, b"\n"].concat());
        open = Some((width - content.chars().count(), last));
    }
    plain.pop();
    plain
}
