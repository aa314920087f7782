//! Decides which dyld message a line continues, when several processes write to one log:
//!
//! ```text
//! web | dyld[7]: Library not loaded: @rpath/liba.dylib
//! db  | dyld[8]: Library not loaded: @rpath/libb.dylib
//! web |   Referenced from: /app/web
//! ```
//!
//! A [`Part`] is one of dyld's keywords, such as `Referenced from:`, with the text around it.

use bstr::ByteSlice;

use super::dyld::{Keyword, Part, PartialMessage};
use super::prefix;
use crate::model::Name;

/// How many parts may separate the lines of one message.
pub const MAX_GAP: usize = 48;

/// The evidence that a line continues a message. An earlier field outweighs the later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    mentions_file: bool,
    shared_prefix_words: usize,
    /// The message would not skip its `Referenced from:` line.
    is_in_order: bool,
}

/// Returns the index of the message that `parts[index]` continues. If the evidence is equal for
/// several, the lines are taken to come in the order of their messages.
pub fn find_owner(messages: &mut [PartialMessage], parts: &[Part], index: usize) -> Option<usize> {
    let part = &parts[index];
    let mut waiting = Vec::from_iter(0..messages.len());
    waiting.retain(|&at| messages[at].expects(part.keyword));
    if waiting.len() < 2 {
        return waiting.first().copied();
    }
    let weigh = |&at: &usize| evidence(&messages[at], part, parts);
    let strongest = waiting.iter().map(weigh).max()?;
    waiting.retain(|at| weigh(at) == strongest);
    // If fewer such lines are coming than there are messages, the earliest messages were cut off.
    let spare = count_spare_lines(&parts[index..]);
    let continued = &waiting[waiting.len().saturating_sub(spare)..];
    if part.keyword == Keyword::ReferencedFrom && continued.len() > 1 {
        for &at in continued {
            messages[at].error.paired_by_order = true;
        }
    }
    continued.first().copied()
}

fn evidence(message: &PartialMessage, part: &Part, parts: &[Part]) -> Evidence {
    let line = part.value.lines().next().unwrap_or_default();
    // `Referenced from:` often names the argument of `dlopen`, and `Reason:` the missing library.
    let file = match part.keyword {
        Keyword::ReferencedFrom => message.error.opened.clone(),
        _ => message.error.dependency.as_ref().map(Name::leaf),
    };
    let first_prefix = parts[message.first_part].line_prefix;
    Evidence {
        mentions_file: file.is_some_and(|file| line.contains_str(&file)),
        shared_prefix_words: prefix::similarity(part.line_prefix, first_prefix),
        is_in_order: message.has_referenced_from || part.keyword == Keyword::ReferencedFrom,
    }
}

/// Counts the upcoming parts that have the same keyword as the first one, and that are not needed
/// by messages which have yet to start.
fn count_spare_lines(parts: &[Part]) -> usize {
    let keyword = parts[0].keyword;
    let (mut spare, mut max_spare) = (0isize, 0);
    for later in parts.iter().take(MAX_GAP) {
        // A library's message ends with `Reason:`, and a symbol's with `Expected in:`.
        let needs_one = match later.keyword {
            Keyword::Library => keyword != Keyword::Expected,
            Keyword::Symbol => keyword != Keyword::Reason,
            _ => false,
        };
        spare += isize::from(later.keyword == keyword) - isize::from(needs_one);
        max_spare = max_spare.max(spare);
    }
    max_spare.unsigned_abs()
}
