//! The subset of ASN.1 DER that entitlements and launch constraints use.

pub struct Element<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// The element including its tag and length.
    pub whole: &'a [u8],
}

impl<'a> Element<'a> {
    /// Parses the first element of `bytes`, and advances `bytes` past it.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let ([tag, first], rest) = bytes.split_first_chunk()?;
        let (len, rest) = match first {
            // A length below 0x80 is one byte. Otherwise that byte counts the bytes of the length.
            ..=0x7f => (usize::from(*first), rest),
            0x81..=0x84 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first & 7))?;
                let digits = digits.iter().map(|&digit| usize::from(digit));
                (digits.fold(0, |len, digit| len << 8 | digit), rest)
            }
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(len)?;
        let whole = &bytes[..bytes.len() - rest.len()];
        *bytes = rest;
        Some(Self {
            tag: *tag,
            content,
            whole,
        })
    }
}

/// Builds an element: the tag, the length in its shortest form, and the content.
pub fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let len = (content.len() as u32).to_be_bytes();
    let digits = &len[len.iter().position(|&digit| digit != 0).unwrap_or(3)..];
    match content.len() {
        ..0x80 => [&[tag], digits, content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, content].concat(),
    }
}
