//! Turns the matches of a parser's regex into errors.

use regex::bytes::{Captures, Regex};

use crate::model::Name;
use crate::model::log::LoggedError;

/// An error, and the byte offset of its message in the text that was parsed.
pub struct Located {
    pub offset: usize,
    pub error: LoggedError,
}

/// One match of a regex with named groups, and all the text on either side of it.
pub struct RegexMatch<'a> {
    text: &'a [u8],
    captures: Captures<'a>,
    pub before: &'a [u8],
    pub after: &'a [u8],
}

impl RegexMatch<'_> {
    /// The text of a group, if it took part in the match.
    pub fn group(&self, name: &str) -> Option<Name> {
        Some(Name::new(self.captures.name(name)?.as_bytes()))
    }

    pub fn has(&self, group: &str) -> bool {
        self.captures.name(group).is_some()
    }

    /// All the text from the start of a group on, for a value whose end the regex cannot find.
    pub fn text_from(&self, group: &str) -> Option<&[u8]> {
        Some(&self.text[self.captures.name(group)?.start()..])
    }
}

/// Calls `parse` for each match of `regex` in `text`. It returns `None` for a false match.
pub fn parse_matches(
    regex: &Regex,
    text: &[u8],
    parse: impl Fn(RegexMatch) -> Option<LoggedError>,
) -> Vec<Located> {
    let errors = regex.captures_iter(text).filter_map(|captures| {
        let (offset, end) = (captures.get_match().start(), captures.get_match().end());
        let error = parse(RegexMatch {
            text,
            captures,
            before: &text[..offset],
            after: &text[end..],
        })?;
        Some(Located { offset, error })
    });
    errors.collect()
}
