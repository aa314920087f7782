//! glibc's dynamic string tokens: `$ORIGIN`, `$LIB` and `$PLATFORM`. Any other word after a `$` is
//! an ordinary part of the path.

use crate::model::Name;
use crate::model::elf::LoadInfo;

/// dyld's counterparts of `$ORIGIN`, and the forms in which `make` and shells misquote it.
pub const FOREIGN_ORIGINS: &[&str] = &[
    "@loader_path",
    "@executable_path",
    "$$ORIGIN",
    "\\$ORIGIN",
    // What `make` leaves of `$ORIGIN`, after expanding `$O` to nothing.
    "RIGIN",
];

/// If `text`, which follows a `$`, starts with the token `word` or `{word}`, returns the rest.
fn after_token<'a>(text: &'a [u8], word: &str) -> Option<&'a [u8]> {
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.strip_prefix(word.as_bytes())?.strip_prefix(b"}");
    }
    let rest = text.strip_prefix(word.as_bytes())?;
    match rest.first() {
        Some(&next) if next.is_ascii_alphanumeric() || next == b'_' => None,
        _ => Some(rest),
    }
}

/// Replaces the tokens in `text`. Returns `None` if the value of one is unknown.
pub fn expand(text: &Name, origin: Option<&Name>, load_info: &LoadInfo) -> Option<Name> {
    let mut parts = text.split(|&byte| byte == b'$');
    let mut expanded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let tokens = [
            ("ORIGIN", origin),
            ("LIB", Some(&load_info.lib)),
            ("PLATFORM", Some(&load_info.platform)),
        ];
        let mut tokens = tokens.into_iter();
        match tokens.find_map(|(word, value)| Some((value, after_token(part, word)?))) {
            // The path is already too long to open, so there is no need to make it longer.
            Some(_) if expanded.len() >= super::PATH_MAX => break,
            Some((value, rest)) => {
                expanded.extend([value.filter(|value| !value.is_empty())?, rest].concat())
            }
            None => expanded.extend([b"$", part].concat()),
        }
    }
    Some(Name::new(expanded))
}

pub fn uses_origin(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'$')
        .skip(1)
        .any(|part| after_token(part, "ORIGIN").is_some())
}

/// Whether `$ORIGIN` is the whole first component and occurs nowhere else. Secure-execution mode
/// allows no other use of it.
pub fn only_starts_with_origin(text: &[u8]) -> bool {
    match text {
        [b'$', token @ ..] if let Some(rest) = after_token(token, "ORIGIN") => {
            matches!(rest, [] | [b'/', ..]) && !uses_origin(rest)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_whole_word() {
        let setting = LoadInfo {
            lib: "lib64".into(),
            ..LoadInfo::default()
        };
        let expanded = |text: &str| {
            expand(&text.into(), Some(&"/o".into()), &setting).map(|name| name.to_string())
        };
        assert_eq!(expanded("$ORIGIN/../$LIB").unwrap(), "/o/../lib64");
        assert_eq!(
            expanded("${ORIGIN}x/$ORIGINAL/$HOME/$").unwrap(),
            "/ox/$ORIGINAL/$HOME/$"
        );
        assert_eq!(expanded("/opt/$PLATFORM"), None);
    }
}
