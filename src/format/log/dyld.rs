//! Parses dyld's multi-line messages, from a launch or from `dlopen`:
//!
//! ```text
//! dyld[733]: Library not loaded: @rpath/libz.dylib
//!   Referenced from: /app/bin/tool
//!   Reason: tried: '/app/lib/libz.dylib' (no such file)
//! ```
//!
//! The text is split into *parts* at dyld's keywords instead of at newlines, so line prefixes and
//! lost newlines do not matter. A first-line keyword starts a message. Each later part is added to
//! the message that it most likely belongs to, since the output of several processes may be
//! interleaved. A message is kept only if there is enough evidence that dyld wrote it.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedError, names, prefix, reasons};
use crate::model::Name;

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    NOT_LOADED = opening("{Library not l}oaded: ").first_on_line();
    SYMBOL_NOT_FOUND = opening("{Symbol not f}ound: ").first_on_line();
    FLAT_SYMBOL = opening("): symbol not found in {flat namespace} '");
    REFERENCED_FROM = inner("{Referenced from}: ").first_on_line();
    REASON = trailing("{Reason: }").first_on_line().scan_only();
    EXPECTED_IN = trailing("{Expected in}: ").first_on_line();
    EXPECTED_AS_WEAK = plain("Expected as weak-def");
    [
        opening("{dyld[}").first_on_line().scan_only(),
        opening("{dyld: }").first_on_line().scan_only(),
        opening("{dlopen(}/").first_on_line(),
        plain("dlopen_preflight("), plain(", 0x00"), plain("): Library"), plain("): Symbol"),
        plain("in: flat namespace"), plain("lazy symbol binding failed"),
        plain(" (built for macOS "), plain(" which is newer than running OS)"),
        plain(" (which was built for Mac"), plain("built for Mac OS X 1"),
        plain("terminating because inserted dylib '"), plain("' could not be loaded: "),
    ]
}

/// The regex for `dyld: ` or `dyld[PID]: `.
pub const TAG: &str = r"dyld(?:\[\d+\])?: ";
/// The regex for the start of a message from `dlerror`.
pub const DLOPEN: &str = r"dlopen(?:_preflight)?\(";

/// How many parts may separate the lines of one message, when other processes write in between.
const MAX_GAP: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keyword {
    /// `dyld[1]: `
    Launch,
    /// `dlopen(`
    Dlopen,
    /// `Library not loaded:`
    Library,
    /// `Symbol not found:`
    Symbol,
    /// `symbol not found in flat namespace`
    FlatSymbol,
    /// `could not load inserted library`, about `DYLD_INSERT_LIBRARIES`
    Inserted,
    /// `Referenced from:`
    From,
    /// `Reason:`
    Reason,
    /// `Expected in:` or `Expected as weak-def`
    Expected,
    /// Text that is not part of a message, and only ends the value before it.
    Foreign,
}

/// One keyword in the text, with what surrounds it.
struct Part<'a> {
    keyword: Keyword,
    offset: usize,
    /// What precedes the keyword on its line.
    lead: &'a [u8],
    /// What follows, up to the next keyword.
    value: &'a [u8],
}

fn split_at_keywords(text: &[u8]) -> Vec<Part<'_>> {
    let keywords = pattern! {
        TAG, "|", DLOPEN, "|", NOT_LOADED.trim_end(), "|", SYMBOL_NOT_FOUND.trim_end(),
        "|", FLAT_SYMBOL.words_only(), "|(?:because|could not load) inserted (?:dylib|library):? ",
        "|", REFERENCED_FROM.trim_end(), "|(?:Termination )?", REASON.trim_end(),
        "|", EXPECTED_IN.trim_end(), "|", EXPECTED_AS_WEAK, "|dyld config:",
    };
    let found: Vec<_> = keywords.find_iter(text).collect();
    let next_starts = found.iter().skip(1).map(|next| next.start());
    let ends = next_starts.chain([text.len()]);
    let parts = found.iter().zip(ends).map(|(found, end)| {
        // The first bytes tell the alternatives apart, which is faster than capture groups.
        let keyword = match found.as_bytes() {
            // `T` starts a crash report's "Termination Reason:".
            b"dyld config:" | [b'T', ..] => Keyword::Foreign,
            [b'R', b'e', b'f', ..] => Keyword::From,
            [b'R', ..] => Keyword::Reason,
            [b'd', b'y', ..] => Keyword::Launch,
            [b'd', b'l', ..] => Keyword::Dlopen,
            [b'L', ..] => Keyword::Library,
            [b'S', ..] => Keyword::Symbol,
            [b's', ..] => Keyword::FlatSymbol,
            [b'E', ..] => Keyword::Expected,
            _ => Keyword::Inserted,
        };
        let before = names::tail(&text[..found.start()], 2 * prefix::MAX_BYTES);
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

/// A message whose later lines may still come.
struct PartialMessage {
    error: LoggedError,
    /// The index of its first part.
    first: usize,
    /// It has its `Referenced from:` line.
    has_from: bool,
    /// It has its last line, `Reason:` or `Expected in:`.
    has_ending: bool,
    /// More than one phrase shows that dyld wrote it.
    is_certain: bool,
}

pub fn errors(text: &[u8]) -> Vec<Located> {
    let parts = split_at_keywords(text);
    let mut messages: Vec<PartialMessage> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let recent = messages.partition_point(|message| message.first + MAX_GAP < index);
        match part.keyword {
            Keyword::From | Keyword::Reason | Keyword::Expected => {
                if let Some(owner) = find_owner(&mut messages[recent..], &parts, index) {
                    messages[recent + owner].add(part);
                } else {
                    // The message's first line is lost.
                    let mut message =
                        PartialMessage::new(LoggedError::dyld(LogKind::Library), index);
                    message.add(part);
                    messages.push(message);
                }
            }
            Keyword::Launch | Keyword::Foreign => {}
            _ => messages.extend(start_message(&parts, index)),
        }
        assign_found_files(&mut messages[recent..], part.value);
    }
    messages
        .into_iter()
        .filter_map(|message| Some((parts[message.first].offset, message.finish()?)))
        .collect()
}

/// Parses the `PATH, MODE): ` that follows `dlopen(`, and returns the path and the rest of the
/// text. `dlopen_preflight` has no mode.
fn dlopen_call(value: &[u8]) -> Option<(Name, &[u8])> {
    let call = pattern!(r#"^([^\n"]+?)(?:, *(?:0x[[:xdigit:]]+|\d+))?\):[ \n]"#).captures(value)?;
    Some((Name::new(&call[1]), &value[call[0].len()..]))
}

/// Starts a message from the part at `index`, which has a first-line keyword.
fn start_message(parts: &[Part], index: usize) -> Option<PartialMessage> {
    let part = &parts[index];
    let previous = index.checked_sub(1).map(|previous| &parts[previous]);
    let mut opened = None;
    if let Some(previous) = previous
        && previous.keyword == Keyword::Dlopen
        && let Some((path, rest)) = dlopen_call(previous.value)
        && rest.trim_ascii().is_empty()
    {
        opened = Some(path);
    }
    let is_launch = previous
        .is_some_and(|part| part.keyword == Keyword::Launch && !part.value.contains(&b'\n'));
    let is_symbol = matches!(part.keyword, Keyword::Symbol | Keyword::FlatSymbol);
    let kind = if is_symbol {
        LogKind::Symbol
    } else {
        LogKind::Library
    };
    let mut message = PartialMessage::new(LoggedError::dyld(kind), index);
    message.is_certain = is_launch || opened.is_some();
    let error = &mut message.error;
    error.opened = opened;
    match part.keyword {
        Keyword::Library => {
            error.dependency = names::path_at(part.value);
            // A name with `%` or `{` comes from source code that quotes the message.
            message.is_certain |= error
                .dependency
                .as_ref()
                .is_some_and(|name| names::is_file(name) && !pattern!(r"[%{*\\]").is_match(name));
            return Some(message);
        }
        Keyword::Symbol => {
            error.symbol = names::symbol_at(part.value);
            return Some(message);
        }
        Keyword::FlatSymbol => {
            // dyld does not name the importer. It is nearly always the image that was opened.
            (error.symbol, error.image) = (names::symbol_at(part.value), error.opened.clone());
            // Mach-O symbols start with an underscore, which a word of prose does not.
            message.is_certain |= error.symbol.iter().any(|symbol| symbol.starts_with(b"_"));
        }
        Keyword::Inserted => {
            (error.kind, error.dependency) = (LogKind::Inserted, names::path_at(part.value));
            // `terminating because inserted dylib '/a.dylib' could not be loaded: REASON`, or
            // `could not load inserted library '/a.dylib' because REASON`.
            if let Some(lead) =
                pattern!(r"^[^\n]*?(?:could not be loaded:|because) ").find(part.value)
            {
                message.is_certain |= reasons::read(&part.value[lead.end()..], error);
            }
            if previous.is_some_and(|part| part.value.starts_with(b"warning")) {
                error.kind = LogKind::InsertionIgnored;
            }
        }
        // `dlopen(PATH, MODE): REASON`, where the opened file itself failed.
        _ => {
            let (path, rest) = dlopen_call(part.value)?;
            (error.dependency, error.opened) = (Some(path.clone()), Some(path));
            message.is_certain = reasons::read(rest, error);
            if !message.is_certain {
                return None;
            }
        }
    }
    // These three forms have only one line, so no later line belongs to them.
    (message.has_from, message.has_ending) = (true, true);
    Some(message)
}

/// Returns the message that the part at `index` continues. Among several that are waiting for such
/// a line, it chooses by the names in the line, then by the line's prefix, and then by order.
fn find_owner(messages: &mut [PartialMessage], parts: &[Part], index: usize) -> Option<usize> {
    let part = &parts[index];
    let waiting: Vec<usize> = (0..messages.len())
        .filter(|&at| messages[at].expects(part.keyword))
        .collect();
    if waiting.len() < 2 {
        return waiting.first().copied();
    }
    let score = |&at: &usize| messages[at].score(part, parts);
    let best = waiting.iter().map(score).max()?;
    let tied: Vec<usize> = waiting.into_iter().filter(|at| score(at) == best).collect();
    // If fewer such lines are coming than there are messages, the earliest messages were cut off.
    let spare = count_spare_lines(&parts[index..]);
    let continued = &tied[tied.len().saturating_sub(spare)..];
    if part.keyword == Keyword::From && continued.len() > 1 {
        for &at in continued {
            messages[at].error.paired_by_order = true;
        }
    }
    continued.first().copied()
}

/// Counts the upcoming parts that have the same keyword as the first one, and that are not needed
/// by messages which have yet to start.
fn count_spare_lines(parts: &[Part]) -> usize {
    let keyword = parts[0].keyword;
    let (mut spare, mut max_spare) = (0isize, 0);
    for later in parts.iter().take(MAX_GAP) {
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

/// Adds each entry of a `Did find:` list to the latest message about a file of that name.
fn assign_found_files(messages: &mut [PartialMessage], value: &[u8]) {
    let mut listing = Vec::from_iter(messages.iter_mut().filter(|message| message.has_list()));
    if listing.is_empty() {
        return;
    }
    for candidate in reasons::found_files(value) {
        let leaf = Some(candidate.path.leaf());
        let owner = listing
            .iter_mut()
            .rfind(|message| message.error.dependency.as_ref().map(Name::leaf) == leaf);
        if let Some(message) = owner {
            message.error.tried.push(candidate);
        }
    }
}

impl PartialMessage {
    fn new(error: LoggedError, first: usize) -> Self {
        Self {
            error,
            first,
            has_from: false,
            has_ending: false,
            is_certain: false,
        }
    }

    /// Whether the reason announces a `Did find:` list.
    fn has_list(&self) -> bool {
        self.error
            .reason
            .as_ref()
            .is_some_and(|reason| reasons::LIST_FOLLOWS.words_only().is(reason))
    }

    /// Whether a line with this keyword could be the next one of the message.
    fn expects(&self, keyword: Keyword) -> bool {
        let lacks_first_line = self.error.dependency.is_none() && self.error.symbol.is_none();
        !self.has_ending
            && match keyword {
                Keyword::From => !self.has_from,
                Keyword::Reason => self.error.kind == LogKind::Library,
                _ => self.error.kind == LogKind::Symbol || lacks_first_line,
            }
    }

    /// Rates how likely `part` is to belong to this message. Higher is better.
    fn score(&self, part: &Part, parts: &[Part]) -> (bool, usize, bool) {
        let line = part.value.lines().next().unwrap_or_default();
        let expected_name = match part.keyword {
            Keyword::From => self.error.opened.clone(),
            _ => self.error.dependency.as_ref().map(Name::leaf),
        };
        let is_named = expected_name.is_some_and(|name| line.contains_str(&name));
        let same_prefix = prefix::similarity(part.lead, parts[self.first].lead);
        let is_in_order = self.has_from || part.keyword == Keyword::From;
        (is_named, same_prefix, is_in_order)
    }

    /// Adds a `Referenced from:`, `Reason:` or `Expected in:` line.
    fn add(&mut self, part: &Part) {
        let error = &mut self.error;
        let has_first_line = error.dependency.is_some() || error.symbol.is_some();
        match part.keyword {
            Keyword::From => {
                error.image = names::path_at(part.value);
                // `/app/tool (built for macOS 14.0 which is newer than running OS)`
                let built_for = pattern!(r"^[^\n]*built for (?:macOS|Mac OS X) (\d+(?:\.\d+)*)")
                    .captures(part.value);
                error.built_for = built_for.and_then(|found| found[1].to_str().ok()?.parse().ok());
                self.is_certain |=
                    has_first_line && error.image.as_deref().is_some_and(names::is_file);
                self.has_from = true;
            }
            Keyword::Reason => {
                let mut read = error.clone();
                let is_known = reasons::read(part.value, &mut read);
                // Other programs print "Reason:" too, so an unknown reason counts only after the
                // other two lines.
                if is_known || (has_first_line && self.has_from) {
                    self.is_certain |= is_known && (self.has_from || !read.tried.is_empty());
                    (*error, self.has_ending) = (read, true);
                }
            }
            // `Expected in: /usr/lib/libz.1.dylib`, or `Expected in: flat namespace`.
            _ => {
                let not_a_library = pattern!(
                    r"^ *(?:<no uuid> )?(flat namespace|dynamic lookup|unknown|main executable)"
                );
                (error.reason, error.dependency) = match not_a_library.captures(part.value) {
                    Some(found) => (Some(Name::new(&found[1])), None),
                    None => (None, expected_library(part.value)),
                };
                error.kind = LogKind::Symbol;
                self.is_certain |=
                    self.has_from && error.image.as_ref().is_some_and(Name::is_absolute);
                self.has_ending = true;
            }
        }
    }

    /// Returns the error, unless it is doubtful that dyld wrote it.
    fn finish(self) -> Option<LoggedError> {
        let is_list_missing = self.has_list() && self.error.tried.is_empty();
        let mut error = self.error;
        error.cut_off |= !self.has_ending || is_list_missing;
        if error.kind == LogKind::Library && error.dependency.is_none() {
            // The first line is lost, but every candidate ends with the library's name.
            error.dependency = error.tried.first().map(|candidate| candidate.path.leaf());
            error.cut_off = true;
        }
        self.is_certain.then_some(error)
    }
}

/// Returns the library that follows `Expected in:`, if the text looks like one.
fn expected_library(value: &[u8]) -> Option<Name> {
    names::path_at(value)
        .filter(|name| name.starts_with_any(&["/", "@"]) || names::is_library(name))
}
