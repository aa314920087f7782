//! Splits Python source into statements, and finds the names that a statement defines or calls.

use bstr::ByteSlice;

/// A logical line, with continuation lines joined.
pub struct Statement {
    pub indent: usize,
    pub text: String,
}

/// Comments, string literals and closing brackets are dropped, and a space follows each opening
/// bracket: `f(x, "y")  # z` becomes `f( x,`.
pub fn statements(source: &[u8]) -> Vec<Statement> {
    let mut statements = Vec::new();
    let (mut text, mut depth, mut at) = (Vec::new(), 0_usize, 0);
    while at <= source.len() {
        let plain_len = source[at..].find_byteset(b"\n#'\"\\()[]{}");
        let special = plain_len.map_or(source.len(), |len| at + len);
        text.extend(&source[at..special]);
        at = special + 1;
        let rest = source.get(at..).unwrap_or_default();
        match source.get(special) {
            Some(b'#') => at += rest.find_byte(b'\n').unwrap_or(rest.len()),
            Some(b'\\') => at += rest.find_byte(b'\n').map_or(0, |end| end + 1),
            Some(&quote @ (b'\'' | b'"')) => at += string_len(quote, rest),
            Some(&bracket @ (b'(' | b'[' | b'{')) => {
                depth += 1;
                text.extend([bracket, b' ']);
            }
            Some(b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            Some(b'\n') if depth > 0 => text.push(b' '),
            // The end of the line, or of the source.
            _ => {
                let code = text.trim_ascii();
                if !code.is_empty() {
                    let indent = text.len() - text.trim_ascii_start().len();
                    let text = code.to_str_lossy().into();
                    statements.push(Statement { indent, text });
                }
                text.clear();
            }
        }
    }
    statements
}

/// How much of `rest`, which follows an opening quote, belongs to the string.
fn string_len(quote: u8, rest: &[u8]) -> usize {
    // `rest` starts with the other two opening quotes of a triple-quoted string.
    let is_triple = rest.starts_with(&[quote; 2]);
    let closing: &[u8] = if is_triple { &[quote; 3] } else { &[quote] };
    let mut at = closing.len() - 1;
    while let Some(text) = rest.get(at..)
        && let Some(len) = memchr::memchr3(quote, b'\\', b'\n', text)
    {
        at += len;
        match rest[at] {
            b'\n' if !is_triple => return at,
            _ if rest[at..].starts_with(closing) => return at + closing.len(),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    rest.len()
}

pub fn is_outside_name(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

/// The function or class that a statement defines.
pub fn defined_by(text: &str) -> Option<&str> {
    let mut keywords = ["def ", "async def ", "class "].into_iter();
    let rest = keywords.find_map(|keyword| text.strip_prefix(keyword))?;
    rest.split(is_outside_name).next()
}

/// The names that a statement calls. `f(None)` is skipped, because `CDLL(None)` opens nothing.
pub fn called_in(text: &str) -> impl Iterator<Item = &str> {
    let brackets = text.match_indices('(').map(|(at, _)| at);
    brackets
        .filter(|at| !text[at + 1..].trim_start().starts_with("None"))
        .filter_map(|at| text[..at].rsplit(is_outside_name).next())
}
