//! The part of a dyld message that says why: dyld4's `tried:` list, dyld2's `Did find:` list, or a sentence.

use bstr::ByteSlice;

use super::{LoggedAttempt, LoggedError, names};
use crate::model::{Arch, Name};

pub const LIST_FOLLOWS: &str = "no suitable image found";
const NO_EXPANSION: &str = "security policy does not allow @ path expansion";

/// Reads a reason into `error`, and tells whether it is one that dyld is known to give.
pub fn read(text: &[u8], error: &mut LoggedError) -> bool {
    let text = text.trim_ascii_start();
    if let Some(list) = text.strip_prefix(b"tried:") {
        let rest = read_tried(list, error);
        error.reason = names::statement(rest)
            .contains_str(NO_EXPANSION)
            .then(|| NO_EXPANSION.into());
        error.arch = error
            .tried
            .iter()
            .find_map(|candidate| needed_arch(&candidate.reason));
        return true;
    }
    let known = pattern!(
        r"^(?:, )?\(?(image not found|no LC_RPATH's (?:found|used)|",
        LIST_FOLLOWS,
        "|",
        NO_EXPANSION,
        r"|Incompatible library version: [^\n]*? provides version \d+(?:\.\d+)*",
        r"|unsafe use of [^\n]*? with restricted binary)",
    );
    let sentence = known.captures(text).map(|found| Name::new(&found[1]));
    let is_known = sentence.is_some() || pattern!("^(?:", REFUSAL, ")").is_match(text);
    error.reason = sentence.or_else(|| names::non_empty(refusal(text)));
    let stump = error.reason.clone().unwrap_or_default();
    let openings = [
        "tried:",
        "image not found",
        "no LC_RPATH's found",
        LIST_FOLLOWS,
        ", (security policy does not allow @ path expansion",
    ];
    if !is_known
        && openings
            .iter()
            .any(|opening| opening.as_bytes().starts_with(&stump))
    {
        (error.reason, error.cut_off) = (None, true);
    }
    is_known
}

/// Reads `'PATH' (WHY), 'PATH' (WHY)`, and returns what follows.
fn read_tried<'a>(list: &'a [u8], error: &mut LoggedError) -> &'a [u8] {
    let mut rest = list[..list.find_byte(b'\n').unwrap_or(list.len())].trim_ascii_start();
    error.cut_off = true;
    while let Some(entry) = rest.strip_prefix(b"'") {
        error.cut_off = true;
        let Some(quote) = entry.find("' (") else {
            break;
        };
        let why = &entry[quote + 3..];
        let end = closing_bracket(why);
        let reason = Name::new(end.map_or_else(|| names::statement(why), |end| &why[..end]));
        // Half a reason may still name the fault, but half of "no such file" would read as one.
        if end.is_some() || reason.len() > "no such file".len() {
            error.tried.push(LoggedAttempt {
                path: Name::new(&entry[..quote]),
                reason,
                rule: None,
            });
        }
        let Some(end) = end else { break };
        error.cut_off = false;
        rest = why[end + 1..]
            .strip_prefix(b",")
            .map_or(&why[end + 1..], <[u8]>::trim_ascii_start);
        if !why[end + 1..].starts_with(b",") {
            break;
        }
    }
    rest
}

/// The end of a reason, which may nest brackets. A path inside it may leave one open, so the next entry ends it too.
fn closing_bracket(why: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    (0..why.len()).find(|&at| {
        depth += usize::from(why[at] == b'(');
        let closes = why[at] == b')' && (depth == 0 || why[at..].starts_with(b"), '"));
        depth = depth.saturating_sub(usize::from(why[at] == b')'));
        closes
    })
}

/// The process's architecture, from `(have 'x86_64', need 'arm64e' or 'arm64')`.
fn needed_arch(reason: &[u8]) -> Option<Arch> {
    let needed = pattern!(r"architecture \(have .*?, need ['(](\w+)['\)]").captures(reason)?;
    // dyld names the best slice that the process could load, and for an ordinary arm64 process that is arm64e.
    needed[1].to_str().ok()?.parse().ok().map(Arch::family)
}

/// dyld2's reasons that are always the same words, so that nothing after them is taken for a part.
const FIXED_REFUSAL: &str = concat!(
    r"mach-o, but (?:wrong (?:architecture|filetype)|not built for \w+ simulator|built for simulator \(not \w+\))",
    r"|no matching architecture in universal wrapper|file too short|not a file|\w+\(\) failed with errno=\d+",
    r"|file system relative paths not allowed in hardened programs|code signing blocked mmap\(\) of '[^\n']*'",
    r"|unknown file type, first eight bytes:(?: 0x[[:xdigit:]]{2})*",
);
/// How dyld2's reasons begin.
const REFUSAL: &str = concat!(
    r"mach-o, but|no matching arch|file too short|not a file|\w+\(\) (?:failed|err)|file system |code sign|unknown file type",
    r"|required code sign|malformed mach-o|truncated mach-o|cannot load|can't map|unknown required load",
);

fn refusal(text: &[u8]) -> &[u8] {
    pattern!("^(?:", FIXED_REFUSAL, ")")
        .find(text)
        .map_or_else(|| names::statement(text), |found| found.as_bytes())
}

/// The entries `PATH: WHY` of dyld2's list. Each begins with a tab, unless a paste has lost it.
pub fn found_files(text: &[u8]) -> Vec<LoggedAttempt> {
    let colons = pattern!(r"(?:\t|  )/[^\n\t:]+(: )|(: )(?:", REFUSAL, ")").captures_iter(text);
    let colons = colons
        .filter_map(|found| found.get(1).or(found.get(2)))
        .map(|colon| colon.start());
    let entries = colons.map(|colon| (names::path_before(&text[..colon]), colon));
    let entries: Vec<_> = entries.filter(|(path, _)| names::is_file(path)).collect();
    let ends = entries
        .iter()
        .skip(1)
        .map(|(path, colon)| colon - path.len())
        .chain([text.len()]);
    let candidate = |(&(path, colon), end): (&(&[u8], usize), usize)| {
        let reason = names::non_empty(refusal(text.get(colon + 2..end)?))?;
        Some(LoggedAttempt {
            path: Name::new(path),
            reason,
            rule: None,
        })
    };
    entries.iter().zip(ends).filter_map(candidate).collect()
}
