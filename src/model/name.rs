//! [`Name`], the string type for paths, install names and symbols.
//!
//! These come from untrusted files and need not be UTF-8, so they are stored as bytes and escaped
//! whenever they are shown.

use std::borrow::{Borrow, Cow};
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use unicode_normalization::UnicodeNormalization;

/// A byte string that is cheap to clone.
///
/// `Display` escapes control characters and invalid UTF-8, so a message built with `format!` is
/// safe on a terminal. The path methods are textual, as the loaders' are: they never consult a file
/// system.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<[u8]>);

impl Name {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    pub fn from_os(text: impl AsRef<OsStr>) -> Self {
        Self::new(text.as_ref().as_bytes())
    }

    pub fn concat(parts: &[&[u8]]) -> Self {
        // Filling the `Arc` in place saves the copy from a `Vec`.
        let len = parts.iter().map(|part| part.len()).sum();
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, len).collect();
        let mut rest = Arc::get_mut(&mut bytes).expect("just made");
        for part in parts {
            let slot = rest.split_off_mut(..part.len()).expect("sized above");
            slot.copy_from_slice(part);
        }
        Self(bytes)
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self))
    }

    pub fn is_absolute(&self) -> bool {
        self.starts_with(b"/")
    }

    /// The last path component: everything after the last slash.
    pub fn leaf(&self) -> Name {
        self.rfind_byte(b'/')
            .map_or_else(|| self.clone(), |slash| Name::new(&self[slash + 1..]))
    }

    /// Everything before the last slash. It is `/` for a top-level path, and empty for a bare name.
    pub fn parent(&self) -> Name {
        Name::new(self.parent_and_leaf().0)
    }

    pub fn parent_and_leaf(&self) -> (&[u8], &[u8]) {
        match self.rfind_byte(b'/') {
            Some(slash) => (&self[..slash.max(1)], &self[slash + 1..]),
            None => (b"", self),
        }
    }

    /// The directories that contain this absolute path, nearest first and `/` last.
    pub fn ancestors(&self) -> impl Iterator<Item = Name> + use<> {
        self.self_and_ancestors().skip(1)
    }

    pub fn self_and_ancestors(&self) -> impl Iterator<Item = Name> + use<> {
        let parent = |path: &Name| (path.len() > 1).then(|| path.parent());
        std::iter::successors(Some(self.clone()), parent)
    }

    /// The [`Self::ancestors`] whose names end in one of `endings`, ignoring ASCII case.
    pub fn ancestors_ending_in(
        &self,
        endings: &'static [&str],
    ) -> impl Iterator<Item = Name> + use<> {
        let (path, mut end) = (self.clone(), self.len());
        std::iter::from_fn(move || {
            loop {
                end = path[..end].rfind_byte(b'/')?;
                if ends_in(&path[..end], endings) {
                    return Some(Name::new(&path[..end]));
                }
            }
        })
    }

    /// Whether it ends in one of `endings`, ignoring ASCII case.
    pub fn ends_in(&self, endings: &[&str]) -> bool {
        ends_in(self, endings)
    }

    pub fn starts_with_any(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.starts_with_str(prefix))
    }

    /// Splits a search path at its colons. Empty entries are kept.
    pub fn split_at_colons(&self) -> impl Iterator<Item = Name> {
        self.split_str(":").map(Name::new)
    }

    /// Removes `/tail` from the end. `None` if the path does not end that way.
    pub fn before(&self, tail: &[u8]) -> Option<Name> {
        let dir = self.strip_suffix(tail)?.strip_suffix(b"/")?;
        Some(Name::new(if dir.is_empty() { b"/" } else { dir }))
    }

    pub fn first_duplicate<'a>(names: impl IntoIterator<Item = &'a Name>) -> Option<&'a Name> {
        let mut names = names.into_iter();
        let count = names.size_hint().0;
        let mut seen = foldhash::HashSet::with_capacity_and_hasher(count, Default::default());
        names.find(|name| !seen.insert(*name))
    }

    pub fn join(&self, tail: impl AsRef<[u8]>) -> Name {
        let tail = tail.as_ref();
        let needs_slash = !self.ends_with(b"/") && !tail.is_empty();
        Name::concat(&[self, if needs_slash { b"/" } else { b"" }, tail])
    }

    pub fn components(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.split(|&byte| byte == b'/')
            .filter(|part| !part.is_empty())
    }

    /// Removes whole leading components: `/a/b` after `/a` is `/b`, and `/a` after `/a` is empty.
    pub fn after(&self, prefix: impl AsRef<[u8]>) -> Option<&[u8]> {
        let prefix = prefix.as_ref();
        let rest = self.strip_prefix(prefix.strip_suffix(b"/").unwrap_or(prefix))?;
        (rest.is_empty() || rest[0] == b'/').then_some(rest)
    }

    /// Whether this path is `dir` or is inside it.
    pub fn is_under(&self, dir: impl AsRef<[u8]>) -> bool {
        self.after(dir).is_some()
    }

    pub fn is_under_any(&self, dirs: &[impl AsRef<[u8]>]) -> bool {
        dirs.iter().any(|dir| self.is_under(dir))
    }

    /// This path after `from` has been moved to `to`. A path outside `from` is unchanged.
    pub fn moved(&self, from: &Name, to: &Name) -> Name {
        self.after(from)
            .map_or_else(|| self.clone(), |rest| Name::concat(&[to, rest]))
    }

    /// The relative path from `dir`, if this path is strictly inside it.
    pub fn inside(&self, dir: &Name) -> Option<Name> {
        let rest = self.after(dir)?.strip_prefix(b"/")?;
        (!rest.is_empty()).then(|| Name::new(rest))
    }

    /// The relative path from `dir` to this path, using `..` as needed. Both must be real paths.
    /// Empty if they are equal.
    pub fn relative_to(&self, dir: &Name) -> Name {
        let shared = self.shared_depth(dir);
        let up = dir.components().skip(shared).map(|_| &b".."[..]);
        Name::new(bstr::join("/", up.chain(self.components().skip(shared))))
    }

    /// How many leading components the two paths have in common.
    pub fn shared_depth(&self, other: &Name) -> usize {
        let pairs = self.components().zip(other.components());
        pairs.take_while(|(a, b)| a == b).count()
    }

    /// Removes `.` and `..` from this absolute path, without regard to symlinks.
    pub fn normalized(&self) -> Name {
        let mut path = Vec::with_capacity(self.len() + 1);
        for part in self.components() {
            match part {
                b"." => {}
                b".." => path.truncate(path.rfind_byte(b'/').unwrap_or(0)),
                _ => {
                    path.push(b'/');
                    path.extend_from_slice(part);
                }
            }
        }
        Name::new(if path.is_empty() { &b"/"[..] } else { &path })
    }

    /// A key that is equal for names that a case-insensitive Mac volume treats as the same.
    pub fn case_folded(&self) -> Name {
        if !self.is_ascii()
            && let Ok(text) = self.to_str()
        {
            return Name::new(text.to_lowercase()).decomposed();
        }
        Self(self.iter().map(u8::to_ascii_lowercase).collect())
    }

    /// The name in Unicode NFD. Every Mac volume, even a case-sensitive one, treats the composed
    /// and decomposed forms of `é` as the same.
    pub fn decomposed(&self) -> Name {
        match self.to_str() {
            Ok(text) => Name::new(text.nfd().collect::<String>()),
            Err(_) => self.clone(),
        }
    }

    /// Quotes the name as one shell word. Unprintable bytes use the `$'…'` form, so that a pasted
    /// command stays on one line.
    pub fn quoted(&self) -> String {
        if let Ok(text) = self.to_str() {
            if is_plain_shell_word(text) {
                return text.to_owned();
            } else if !text.chars().any(is_unprintable) {
                return format!("'{}'", text.replace('\'', r"'\''"));
            }
        }
        let mut word = String::from("$'");
        for &byte in self.iter() {
            if matches!(byte, b' '..=b'~') && !b"'\\!".contains(&byte) {
                word.push(char::from(byte));
            } else {
                word += &format!("\\{byte:03o}");
            }
        }
        word + "'"
    }

    /// Encodes the name for a URL. Unreserved characters and the bytes in `kept` stay as they are.
    pub fn percent_encoded(&self, kept: &[u8]) -> String {
        let mut text = String::new();
        for &byte in self.iter() {
            if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || kept.contains(&byte) {
                text.push(char::from(byte));
            } else {
                text += &format!("%{byte:02X}");
            }
        }
        text
    }

    /// The name for a data format that has its own escapes, such as JSON. Only invalid UTF-8 is
    /// escaped, as `\xNN`.
    pub fn to_text(&self) -> String {
        self.utf8_chunks()
            .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
            .collect()
    }
}

/// zsh would expand a leading `=` to the path of a command.
fn is_plain_shell_word(text: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "@%+=:,./_-".contains(c);
    !text.is_empty() && !text.starts_with('=') && text.chars().all(is_plain)
}

/// Control characters, and the invisible marks that reorder or break a line.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.iter().all(|byte| matches!(byte, b' '..=b'~')) {
            return f.pad(&self.to_str_lossy());
        }
        let mut text = String::with_capacity(self.len());
        for c in self.to_text().chars() {
            match c {
                '\0'..='\x1f' | '\x7f' => write!(text, "{}", (c as u8).escape_ascii())?,
                _ if is_unprintable(c) => write!(text, "{}", c.escape_unicode())?,
                _ => text.push(c),
            }
        }
        f.pad(&text)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

fn ends_in(path: &[u8], endings: &[&str]) -> bool {
    endings.iter().any(|ending| {
        let start = path.len().checked_sub(ending.len());
        start.is_some_and(|start| path[start..].eq_ignore_ascii_case(ending.as_bytes()))
    })
}

impl Deref for Name {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Name {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        &**self == other.as_bytes()
    }
}

impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_text())
    }
}

impl schemars::JsonSchema for Name {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_compared_by_component() {
        let path = Name::from("/opt/app/lib/x.dylib");
        assert!(path.is_under("/opt/app") && path.is_under("/") && !path.is_under("/opt/ap"));
        assert_eq!(path.relative_to(&"/opt/app/bin".into()), "../lib/x.dylib");
        let ancestors = Vec::from_iter(path.ancestors());
        assert_eq!(ancestors, ["/opt/app/lib", "/opt/app", "/opt", "/"]);
        assert_eq!(Name::from("/a/./b/../../../c").normalized(), "/c");
    }

    #[test]
    fn display_lets_no_control_character_through() {
        let name = Name::new(b"a\x1b[0m\n\xff\xc3\xa9\xe2\x80\xae");
        assert_eq!(name.to_string(), r"a\x1b[0m\n\xffé\u{202e}");
    }

    #[test]
    fn a_shell_reads_a_quoted_name_back() {
        let names: [&[u8]; 6] = [
            b"",
            b"a b",
            b"$(echo x)`y`",
            b"it's \"x\" \\",
            b"a\n1\x1b[31m\xff'!",
            b"~*",
        ];
        for name in names {
            let script = format!("printf '[%s]' {}", Name::new(name).quoted());
            let mut bash = std::process::Command::new("bash");
            let output = bash.args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, [b"[", name, b"]"].concat());
        }
    }
}
