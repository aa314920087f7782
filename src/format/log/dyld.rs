//! dyld's messages of several lines, at launch and from `dlopen`.
//!
//! The text is divided at dyld's keywords, not at line ends, so a line's prefix and a lost line end do not matter.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedError, names, prefix, reasons};
use crate::model::Name;

/// How many keywords away a message's next line may be, when other processes write in between.
const REACH: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keyword {
    /// `dyld[1]: `
    Launch,
    Dlopen,
    Library,
    Symbol,
    FlatSymbol,
    Inserted,
    From,
    Reason,
    Expected,
    /// Someone else's words, which only end the value before them.
    Foreign,
}

struct Part<'a> {
    keyword: Keyword,
    offset: usize,
    /// What precedes the keyword on its line.
    lead: &'a [u8],
    /// What follows, up to the next keyword.
    value: &'a [u8],
}

fn divide(text: &[u8]) -> Vec<Part<'_>> {
    let keywords = pattern!(
        r"dyld(?:\[\d+\])?: |dlopen(?:_preflight)?\(|Library not loaded:|Symbol not found:",
        r"|symbol not found in flat namespace|(?:because|could not load) inserted (?:dylib|library):? ",
        r"|Referenced from:|(?:Termination )?Reason:|Expected (?:in:|as weak-def)|dyld config:",
    );
    let found: Vec<_> = keywords.find_iter(text).collect();
    let ends = found
        .iter()
        .skip(1)
        .map(|next| next.start())
        .chain([text.len()]);
    let parts = found.iter().zip(ends).map(|(found, end)| {
        let keyword = match found.as_bytes() {
            b"dyld config:" | b"Termination Reason:" => Keyword::Foreign,
            b"Referenced from:" => Keyword::From,
            b"Reason:" => Keyword::Reason,
            [b'd', b'y', ..] => Keyword::Launch,
            [b'd', b'l', ..] => Keyword::Dlopen,
            [b'L', ..] => Keyword::Library,
            [b'S', ..] => Keyword::Symbol,
            [b's', ..] => Keyword::FlatSymbol,
            [b'E', ..] => Keyword::Expected,
            _ => Keyword::Inserted,
        };
        let before = &text[found.start().saturating_sub(2 * prefix::MOST_BYTES)..found.start()];
        let lead = &before[before.rfind_byte(b'\n').map_or(0, |at| at + 1)..];
        Part {
            keyword,
            offset: found.start(),
            lead,
            value: &text[found.end()..end],
        }
    });
    parts.collect()
}

/// A message whose later lines may be still to come.
struct Draft {
    error: LoggedError,
    /// The index of its first part.
    first: usize,
    has_from: bool,
    has_ending: bool,
    /// More than one phrase shows that dyld wrote it.
    is_certain: bool,
}

pub fn errors(text: &[u8]) -> Vec<Located> {
    let parts = divide(text);
    let mut drafts: Vec<Draft> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let recent = drafts.partition_point(|draft| draft.first + REACH < index);
        match part.keyword {
            Keyword::From | Keyword::Reason | Keyword::Expected => {
                let owner = owner(&mut drafts[recent..], &parts, index)
                    .map(|owner| recent + owner)
                    .unwrap_or_else(|| {
                        drafts.push(Draft::new(LoggedError::dyld(LogKind::Library), index));
                        drafts.len() - 1
                    });
                drafts[owner].continue_with(part);
            }
            Keyword::Launch | Keyword::Foreign => {}
            _ => drafts.extend(begin(&parts, index)),
        }
        share_found_files(&mut drafts[recent..], part.value);
    }
    drafts
        .into_iter()
        .filter_map(|draft| Some((parts[draft.first].offset, draft.finish()?)))
        .collect()
}

/// The argument of `dlopen(PATH, MODE): `, and what follows. `dlopen_preflight` has no mode.
fn dlopen_call(value: &[u8]) -> Option<(Name, &[u8])> {
    let call = pattern!(r#"^([^\n"]+?)(?:, *(?:0x[[:xdigit:]]+|\d+))?\):[ \n]"#).captures(value)?;
    Some((Name::new(&call[1]), &value[call[0].len()..]))
}

fn begin(parts: &[Part], index: usize) -> Option<Draft> {
    let part = &parts[index];
    let previous = index.checked_sub(1).map(|previous| &parts[previous]);
    let call = previous
        .filter(|part| part.keyword == Keyword::Dlopen)
        .and_then(|part| dlopen_call(part.value));
    let opened = call
        .filter(|(_, rest)| rest.trim_ascii().is_empty())
        .map(|(path, _)| path);
    let is_launch = previous
        .is_some_and(|part| part.keyword == Keyword::Launch && !part.value.contains(&b'\n'));
    let is_symbol = matches!(part.keyword, Keyword::Symbol | Keyword::FlatSymbol);
    let fault = if is_symbol {
        LogKind::Symbol
    } else {
        LogKind::Library
    };
    let mut draft = Draft {
        is_certain: is_launch || opened.is_some(),
        ..Draft::new(LoggedError::dyld(fault), index)
    };
    let error = &mut draft.error;
    error.opened = opened;
    match part.keyword {
        Keyword::Library => {
            error.dependency = names::path_at(part.value);
            let is_path =
                |name: &Name| names::is_file(name) && !pattern!(r"[%{*\\]").is_match(name);
            draft.is_certain |= error.dependency.as_ref().is_some_and(is_path);
            return Some(draft);
        }
        Keyword::Symbol => {
            error.symbol = names::symbol_at(part.value);
            return Some(draft);
        }
        Keyword::FlatSymbol => {
            // dyld does not say which image asks. It is nearly always the one that was opened.
            (error.symbol, error.image) = (names::symbol_at(part.value), error.opened.clone());
            draft.is_certain |= error
                .symbol
                .as_ref()
                .is_some_and(|symbol| symbol.starts_with(b"_"));
        }
        Keyword::Inserted => {
            (error.kind, error.dependency) = (LogKind::Inserted, names::path_at(part.value));
            if let Some(lead) =
                pattern!(r"^[^\n]*?(?:could not be loaded:|because) ").find(part.value)
            {
                draft.is_certain |= reasons::read(&part.value[lead.end()..], error);
            }
            if previous.is_some_and(|part| part.value.starts_with(b"warning")) {
                error.kind = LogKind::InsertionIgnored;
            }
        }
        _ => {
            let (path, rest) = dlopen_call(part.value)?;
            (error.dependency, error.opened) = (Some(path.clone()), Some(path));
            draft.is_certain = reasons::read(rest, error);
            if !draft.is_certain {
                return None;
            }
        }
    }
    Some(Draft {
        has_from: true,
        has_ending: true,
        ..draft
    })
}

/// Which message a later line belongs to: by what it says, then by its prefix, then by order.
fn owner(drafts: &mut [Draft], parts: &[Part], index: usize) -> Option<usize> {
    let part = &parts[index];
    let waiting: Vec<usize> = (0..drafts.len())
        .filter(|&at| drafts[at].awaits(part.keyword))
        .collect();
    if waiting.len() < 2 {
        return waiting.first().copied();
    }
    let fit = |&at: &usize| {
        let draft = &drafts[at];
        let is_in_turn = draft.has_from || part.keyword == Keyword::From;
        (
            draft.is_named_by(part),
            prefix::likeness(part.lead, parts[draft.first].lead),
            is_in_turn,
        )
    };
    let best = waiting.iter().map(fit).max()?;
    let rivals: Vec<usize> = waiting.into_iter().filter(|at| fit(at) == best).collect();
    // If fewer such lines are coming than messages wait for, the earliest messages were cut off.
    let surplus = parts[index..]
        .iter()
        .take(REACH)
        .scan(0isize, |surplus, later| {
            let needs_one = match later.keyword {
                Keyword::Library => part.keyword != Keyword::Expected,
                Keyword::Symbol => part.keyword != Keyword::Reason,
                _ => false,
            };
            *surplus += isize::from(later.keyword == part.keyword) - isize::from(needs_one);
            Some(*surplus)
        });
    let served = &rivals[rivals.len().saturating_sub(surplus.max()?.unsigned_abs())..];
    if part.keyword == Keyword::From && served.len() > 1 {
        served
            .iter()
            .for_each(|&at| drafts[at].error.paired_by_order = true);
    }
    served.first().copied()
}

/// Gives each entry of a `Did find:` list to the message about a file of that name.
fn share_found_files(drafts: &mut [Draft], value: &[u8]) {
    let has_list = |draft: &&mut Draft| {
        draft
            .error
            .reason
            .as_ref()
            .is_some_and(|why| *why == reasons::LIST_FOLLOWS)
    };
    let mut listing: Vec<&mut Draft> = drafts.iter_mut().filter(has_list).collect();
    if listing.is_empty() {
        return;
    }
    for candidate in reasons::found_files(value) {
        let leaf = Some(candidate.path.leaf());
        let namesakes = listing
            .iter_mut()
            .filter(|draft| draft.error.dependency.as_ref().map(Name::leaf) == leaf);
        if let Some(draft) = namesakes.max_by_key(|draft| draft.first) {
            draft.error.tried.push(candidate);
        }
    }
}

impl Draft {
    fn new(error: LoggedError, first: usize) -> Self {
        Self {
            error,
            first,
            has_from: false,
            has_ending: false,
            is_certain: false,
        }
    }

    fn awaits(&self, keyword: Keyword) -> bool {
        let is_headless = self.error.dependency.is_none() && self.error.symbol.is_none();
        !self.has_ending
            && match keyword {
                Keyword::From => !self.has_from,
                Keyword::Reason => self.error.kind == LogKind::Library,
                _ => self.error.kind == LogKind::Symbol || is_headless,
            }
    }

    fn is_named_by(&self, part: &Part) -> bool {
        let line = part.value.lines().next().unwrap_or_default();
        match part.keyword {
            Keyword::From => self
                .error
                .opened
                .as_ref()
                .is_some_and(|opened| line.contains_str(opened)),
            _ => self
                .error
                .dependency
                .as_ref()
                .is_some_and(|name| line.contains_str(name.leaf())),
        }
    }

    fn continue_with(&mut self, part: &Part) {
        let error = &mut self.error;
        let has_head = error.dependency.is_some() || error.symbol.is_some();
        match part.keyword {
            Keyword::From => {
                error.image = names::path_at(part.value);
                let built_for = pattern!(r"^[^\n]*built for (?:macOS|Mac OS X) (\d+(?:\.\d+)*)")
                    .captures(part.value);
                error.built_for = built_for.and_then(|found| found[1].to_str().ok()?.parse().ok());
                self.is_certain |= has_head
                    && error
                        .image
                        .as_ref()
                        .is_some_and(|image| names::is_file(image));
                self.has_from = true;
            }
            Keyword::Reason => {
                let mut read = error.clone();
                let is_known = reasons::read(part.value, &mut read);
                // Other programs give reasons too. An unknown one counts only in its place, after the other two lines.
                if is_known || has_head && self.has_from {
                    self.is_certain |= is_known && (self.has_from || !read.tried.is_empty());
                    (*error, self.has_ending) = (read, true);
                }
            }
            _ => {
                let library = names::path_at(part.value)
                    .filter(|name| name.starts_with(b"/") || names::is_library(name));
                let library = library
                    .or_else(|| names::path_at(part.value).filter(|name| name.starts_with(b"@")));
                let place = pattern!(
                    r"^ *(?:<no uuid> )?(flat namespace|dynamic lookup|unknown|main executable)"
                );
                error.reason = place.captures(part.value).map(|found| Name::new(&found[1]));
                error.dependency = library.filter(|_| error.reason.is_none());
                error.kind = LogKind::Symbol;
                self.is_certain |= self.has_from
                    && error
                        .image
                        .as_ref()
                        .is_some_and(|image| image.is_absolute());
                self.has_ending = true;
            }
        }
    }

    fn finish(self) -> Option<LoggedError> {
        let mut error = self.error;
        let lacks_list = error.tried.is_empty()
            && error
                .reason
                .as_ref()
                .is_some_and(|why| *why == reasons::LIST_FOLLOWS);
        error.cut_off |= !self.has_ending || lacks_list;
        if error.kind == LogKind::Library && error.dependency.is_none() {
            // The first line is lost, but every candidate ends with the library's name.
            error.dependency = error.tried.first().map(|candidate| candidate.path.leaf());
            error.cut_off = true;
        }
        self.is_certain.then_some(error)
    }
}
