//! Removes what terminals, editors and string literals add to a message.

use bstr::ByteSlice;
use regex::bytes::Captures;

/// Removes color codes, and normalizes newlines and typographic quotes.
pub fn plain(text: &[u8]) -> Vec<u8> {
    // Matches a color code (`ESC[31m`), a title or link (`ESC]...BEL`), a character set reset
    // (`ESC(B`), or a byte order mark. A pager or a web page may show the escape character as ^[,
    // as U+241B, or as U+FFFD.
    let controls = pattern!(
        r"(?:\x1b|\^\[|\xe2\x90\x9b|\xef\xbf\xbd)\[[0-9;:?]*[A-Za-z]",
        r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B|\xef\xbb\xbf",
    );
    let text = controls.replace_all(text, b"");
    let text = pattern!(r"\r+\n?").replace_all(&text, b"\n");
    // `‘name’` becomes `'name'`.
    pattern!(r"\xe2\x80\x98(?<quoted>[^\n]*?)\xe2\x80\x99")
        .replace_all(&text, b"'${quoted}'")
        .into_owned()
}

/// Replaces the non-breaking spaces of a web page with ordinary ones, from offset `start` on.
pub fn ordinary_spaces(text: &mut Vec<u8>, start: usize) {
    // Few logs have any, and a search for their last bytes is much quicker than the regex.
    let part = &text[start..];
    if memchr::memchr3(0xa0, 0xaf, 0x87, part).is_none() && part.find("&nbsp;").is_none() {
        return;
    }
    // U+00A0, U+2007 and U+202F in UTF-8, the HTML entity, and U+00A0 in Latin-1. That is a lone
    // byte after ASCII, since after anything else it may be part of a UTF-8 character.
    let spaces = pattern!(r"\xc2\xa0|\xe2\x80[\x87\xaf]|&nbsp;|(?<ascii>[\x00-\x7f])\xa0");
    let plain = spaces.replace_all(part, b"${ascii} ").into_owned();
    text.splice(start.., plain);
}

/// Undoes the escapes of JSON, Python's `repr`, XML and syslog. Returns `None` if there are none.
///
/// A run of backslashes counts as one, which also undoes a string that is nested in a string.
pub fn unescape(text: &[u8]) -> Option<Vec<u8>> {
    // In order: a surrogate pair (`\ud83d\ude00`), a backslash escape (`\n`, `\u003e`, `\x1b`,
    // `\033`), an entity (`&gt;`), and syslog's tab and newline (`#011`, `#012`).
    let escapes = pattern!(
        r"\\+u[dD][89abAB][[:xdigit:]]{2}\\+u[[:xdigit:]]{4}",
        r#"|\\+(?:[nrte/"'`]|u[[:xdigit:]]{4}|u\{[[:xdigit:]]+\}|x[[:xdigit:]]{2}|[0-3][0-7]{2})"#,
        r"|&(?:lt|gt|amp|quot|apos|#[0-9]+|#x[[:xdigit:]]+);|#01[12]",
    );
    if !escapes.is_match(text) {
        return None;
    }
    // Start a multi-line JSON string on a new line, so that its first line has its original width.
    // The regex matches `": "first line\n` in `"message": "first line\nsecond line"`.
    let strings = pattern!(r#"(?<key_end>": ?")(?<first_line>(?:[^"\\\n]|\\[^n\n])*\\n)"#);
    let text = strings.replace_all(text, b"${key_end}\n${first_line}");
    let unescaped = escapes.replace_all(&text, |found: &Captures| {
        decode(&found[0].to_str_lossy()).unwrap_or_else(|| found[0].to_vec())
    });
    Some(unescaped.into_owned())
}

/// Returns the UTF-8 encoding of the character whose code point is `digits`.
pub fn code_point(digits: &[u8], radix: u32) -> Option<Vec<u8>> {
    let number = u32::from_str_radix(digits.to_str().ok()?, radix).ok()?;
    Some(char::from_u32(number)?.to_string().into())
}

/// Returns the bytes that one escape sequence stands for.
fn decode(escape: &str) -> Option<Vec<u8>> {
    let escape = escape.trim_start_matches('\\').trim_end_matches([';', '}']);
    match escape.as_bytes() {
        b"n" | b"#012" => Some(b"\n".into()),
        b"t" | b"#011" => Some(b"\t".into()),
        b"r" => Some(b"\r".into()),
        b"e" => Some(b"\x1b".into()),
        b"&lt" => Some(b"<".into()),
        b"&gt" => Some(b">".into()),
        b"&amp" => Some(b"&".into()),
        b"&quot" => Some(b"\"".into()),
        b"&apos" => Some(b"'".into()),
        [b'&', b'#', b'x', hex @ ..] | [b'u', b'{', hex @ ..] => code_point(hex, 16),
        [b'&', b'#', decimal @ ..] => code_point(decimal, 10),
        // `\u003e`, or a surrogate pair.
        [b'u', ..] => {
            let parts = escape.split(['\\', 'u']);
            let units =
                Vec::from_iter(parts.filter_map(|digits| u16::from_str_radix(digits, 16).ok()));
            Some(String::from_utf16(&units).ok()?.into_bytes())
        }
        [b'x', ..] => Some(vec![u8::from_str_radix(&escape[1..], 16).ok()?]),
        [b'0'..=b'3', ..] => Some(vec![u8::from_str_radix(escape, 8).ok()?]),
        itself => Some(itself.into()),
    }
}
