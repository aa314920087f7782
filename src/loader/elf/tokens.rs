//! `$ORIGIN`, `$LIB` and `$PLATFORM`. Any other word after a `$` is part of the path.

use crate::loader::Anchor;
use crate::model::Name;
use crate::model::elf::Setting;

/// dyld's words for `$ORIGIN`, and what make and shells leave of it.
pub const FOREIGN_ORIGINS: &[&str] = &[
    "@loader_path",
    "@executable_path",
    "$$ORIGIN",
    "\\$ORIGIN",
    "RIGIN",
];

pub fn anchor(path: &Name) -> Anchor<'_> {
    match path.after("$ORIGIN").or(path.after("${ORIGIN}")) {
        Some(rest) => Anchor::OwnDir(rest),
        None if path.is_absolute() => Anchor::Absolute,
        None => Anchor::WorkingDirectory,
    }
}

/// What follows the token `word` at the start of `text`, which is just past a `$`.
fn after_token<'a>(text: &'a [u8], word: &str) -> Option<&'a [u8]> {
    match text.strip_prefix(b"{") {
        Some(braced) => braced.strip_prefix(word.as_bytes())?.strip_prefix(b"}"),
        None => {
            let ends = |rest: &&[u8]| {
                !rest
                    .first()
                    .is_some_and(|&next| next.is_ascii_alphanumeric() || next == b'_')
            };
            text.strip_prefix(word.as_bytes()).filter(ends)
        }
    }
}

/// `None` if a token's value is not known.
pub fn expand(text: &Name, origin: Option<&Name>, setting: &Setting) -> Option<Name> {
    let mut parts = text.split(|&byte| byte == b'$');
    let mut expanded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let tokens = [
            ("ORIGIN", origin),
            ("LIB", Some(&setting.lib)),
            ("PLATFORM", Some(&setting.platform)),
        ];
        match tokens
            .into_iter()
            .find_map(|(word, value)| Some((value, after_token(part, word)?)))
        {
            // Nothing can open a path this long, so it need not grow any further.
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

/// The only use of `$ORIGIN` that a setuid process allows: as the whole first component.
pub fn only_starts_with_origin(text: &[u8]) -> bool {
    let rest = text
        .strip_prefix(b"$")
        .and_then(|text| after_token(text, "ORIGIN"));
    rest.is_some_and(|rest| rest.first().is_none_or(|&next| next == b'/') && !uses_origin(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_whole_word() {
        let setting = Setting {
            lib: "lib64".into(),
            ..Setting::default()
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
