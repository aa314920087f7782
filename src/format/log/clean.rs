//! Removes what terminals, editors and string literals add to a message.

use bstr::ByteSlice;
use regex::bytes::Captures;

/// The text without colour codes or typographic quotes, and with one kind of line end.
pub fn plain(text: &[u8]) -> Vec<u8> {
    // A pager or a web page may spell the escape character as ^[, as its picture, or as the replacement character.
    let controls = pattern!(
        r"(?:\x1b|\^\[|\xe2\x90\x9b|\xef\xbf\xbd)\[[0-9;:?]*[A-Za-z]",
        r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B|\xef\xbb\xbf",
    );
    let text = controls.replace_all(text, b"");
    let text = pattern!(r"\r+\n?").replace_all(&text, b"\n");
    pattern!(r"\xe2\x80\x98([^\n]*?)\xe2\x80\x99")
        .replace_all(&text, b"'$1'")
        .into_owned()
}

/// Turns the non-breaking spaces of a web page into ordinary ones, from `start` on.
pub fn ordinary_spaces(text: &mut Vec<u8>, start: usize) {
    // Nearly every log has none, and a search for these bytes is much quicker than one for the pattern.
    let part = &text[start..];
    if memchr::memchr3(0xa0, 0xaf, 0x87, part).is_none() && part.find("&nbsp;").is_none() {
        return;
    }
    // In UTF-8, as an entity, and in Latin-1.
    let spaces = pattern!(r"\xc2\xa0|\xe2\x80[\x87\xaf]|&nbsp;|([\x00-\x7f])\xa0");
    let plain = spaces.replace_all(part, b"${1} ").into_owned();
    text.splice(start.., plain);
}

/// The text with the escapes of JSON, a repr, XML and syslog undone. `None` if it has none.
///
/// A run of backslashes counts as one, which undoes a string within a string too.
pub fn unescape(text: &[u8]) -> Option<Vec<u8>> {
    let escapes = pattern!(
        r"\\+u[dD][89abAB][[:xdigit:]]{2}\\+u[[:xdigit:]]{4}",
        r#"|\\+(?:[nrte/"'`]|u[[:xdigit:]]{4}|u\{[[:xdigit:]]+\}|x[[:xdigit:]]{2}|[0-3][0-7]{2})"#,
        r"|&(?:lt|gt|amp|quot|apos|#[0-9]+|#x[[:xdigit:]]+);|#01[12]",
    );
    let decode =
        |found: &Captures| decode(&found[0].to_str_lossy()).unwrap_or_else(|| found[0].to_vec());
    // A JSON string of several lines is set on lines of its own, so that its first is no wider than it was.
    let strings = pattern!(r#"(": ?")((?:[^"\\\n]|\\[^n\n])*\\n)"#);
    escapes.is_match(text).then(|| {
        escapes
            .replace_all(&strings.replace_all(text, b"$1\n$2"), decode)
            .into_owned()
    })
}

fn decode(escape: &str) -> Option<Vec<u8>> {
    let character = |digits, radix| {
        Some(
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)?
                .to_string()
                .into(),
        )
    };
    let byte = |digits, radix| Some(vec![u8::from_str_radix(digits, radix).ok()?]);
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
        [b'&', b'#', b'x', ..] => character(&escape[3..], 16),
        [b'&', b'#', ..] => character(&escape[2..], 10),
        [b'u', b'{', ..] => character(&escape[2..], 16),
        [b'u', ..] => {
            let units = escape
                .split(['\\', 'u'])
                .filter_map(|digits| u16::from_str_radix(digits, 16).ok());
            char::decode_utf16(units)
                .collect::<Result<String, _>>()
                .ok()
                .map(String::into_bytes)
        }
        [b'x', ..] => byte(&escape[1..], 16),
        [b'0'..=b'3', ..] => byte(escape, 8),
        itself => Some(itself.into()),
    }
}
