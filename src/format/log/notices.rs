//! Parses one-line messages: dyld's rejection of an executable, and reports from shells, the OpenMP
//! and Objective-C runtimes, and `install_name_tool`. Only OpenMP's is also recognized for Linux.

use bstr::ByteSlice;
use regex::bytes::{Captures, Regex};

use super::{Located, LogKind, LoggedError, dyld, names};
use crate::model::Name;

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    DUPLICATE_RPATH = plain("duplicate LC_RPATH '");
    DUPLICATE_DYLIB = plain("duplicate linked dylib '");
    KILLED = opening("{Killed: 9}").scan_only();
    OPENMP = opening("{OMP: Error #15}: Initializing ").scan_only();
    IMPLEMENTED_IN_BOTH = opening(" {is implemented in both} ");
    FOR_ARCH = plain(" (for architecture ");
    // These are not used by name below. They are listed so that the scan finds their markers, or so
    // that wrapped lines are rejoined.
    [
        plain("missing LC_UUID load command in "), plain("missing symbol called"),
        // The end of `zsh: killed`, and the middle of `[1] 733 killed  ./tool`.
        opening("{h: killed}").scan_only(), opening("{ killed  }").scan_only(),
        plain(".dylib, but found "), plain(".dylib already"), plain(" already initialized"),
        opening("{objc[}").scan_only(),
        opening("{changing install} names or rpaths can't {be redone} for: "),
        plain("because larger updated load commands do not fit"),
    ]
}

/// Builds the error from a match of a regex in the text.
type Builder = fn(&[u8], &Captures) -> Option<LoggedError>;

/// Returns an error, with its offset, for each of these messages in `text`.
pub fn errors(text: &[u8]) -> Vec<Located> {
    // `dyld[7]: duplicate LC_RPATH '/opt/lib' in /app/tool`. Group 1 is the reason, and the empty
    // group 2 marks where the path starts.
    let malformed_regex = pattern! {
        dyld::TAG,
        // A duplicate, with its name in quotes.
        "((?:", DUPLICATE_RPATH, "|", DUPLICATE_DYLIB, r"|duplicate segment name ')[^'\n]*'",
        // A missing load command. `LC_LOAD_DYLIB` is followed by a remark in parentheses.
        r"|missing LC_UUID load command|missing LC_LOAD_DYLIB \([^)\n]*\)",
        // Any complaint that starts with `segment '__DATA'`, `__TEXT segment` or `load command`.
        r"|(?:segment '[^'\n]*'|__[A-Z_]+ segment|load commands?) [^/\n]*?)",
        // The path, or the end of the line.
        r"(?: in ()/|(?m:$))",
    };
    // `dyld[7]: missing symbol called`
    let symbol_regex = pattern!(dyld::TAG, "(missing (?:lazy )?symbol called)");
    // zsh prints `zsh: killed ./tool` or `[1] 733 killed ./tool`. macOS's bash prints `Killed: 9`.
    let killed_regex = pattern! {
        r"(?:zsh: |\[\d+\] +(?:[+-] +)?\d+ )killed +",
        r"|(?<compiler>execute command: )?", KILLED, r"\b( +)?"
    };
    // `OMP: Error #15: Initializing libomp.dylib, but found libiomp5.dylib already initialized.`
    let openmp_regex = pattern!(OPENMP, r"([^\s,]+)(?:, but found (\S+) already)?");
    // `objc[7]: Class A is implemented in both /a.dylib (0x10) and /b.dylib (0x20).`
    let class_regex = pattern! {
        r"Class (\S+)", IMPLEMENTED_IN_BOTH, r"(/[^\n]*?)(?: \(0x[[:xdigit:]]+\))? and ()/"
    };
    // `... can't be redone for: libz.dylib (for architecture arm64) because larger updated ...`
    let header_regex = pattern! {
        r"can't be redone for: ([^\n]+?)(?:", FOR_ARCH, r"(\w+)\)| because larger|(?m:$))"
    };
    let parsers: [(&Regex, Builder); 6] = [
        (malformed_regex, malformed_executable),
        (symbol_regex, missing_symbol_called),
        (killed_regex, killed),
        (openmp_regex, second_openmp),
        (class_regex, duplicate_class),
        (header_regex, header_full),
    ];
    let mut errors = Vec::new();
    for (regex, build) in parsers {
        for found in regex.captures_iter(text) {
            if let Some(error) = build(text, &found) {
                errors.push((found.get_match().start(), error));
            }
        }
    }
    errors
}

fn malformed_executable(text: &[u8], found: &Captures) -> Option<LoggedError> {
    let image = found
        .get(2)
        .and_then(|path| names::path_at(&text[path.start()..]));
    Some(LoggedError {
        program: image.clone(),
        image,
        reason: Some(Name::new(&found[1])),
        ..LoggedError::dyld(LogKind::Malformed)
    })
}

fn missing_symbol_called(_: &[u8], found: &Captures) -> Option<LoggedError> {
    Some(LoggedError {
        reason: Some(Name::new(&found[1])),
        ..LoggedError::dyld(LogKind::Symbol)
    })
}

fn killed(text: &[u8], found: &Captures) -> Option<LoggedError> {
    // "unable to execute command: Killed: 9" is a compiler that ran out of memory.
    if found.name("compiler").is_some() {
        return None;
    }
    let (notice, rest) = (&found[0], &text[found.get_match().end()..]);
    // zsh always names the command next. After bash's "Killed: 9" there may be unrelated text, so
    // it takes two spaces or a relative path to show that a command follows.
    let is_zsh = !notice.contains_str("Killed");
    let command_follows = rest.starts_with(b"./") || notice.ends_with(b"  ") || is_zsh;
    // `'./my tool'` or `./my\ tool`
    let first_word = pattern!(r"^'([^']+)|^((?:\\ |[^ ])+)");
    let mut program = None;
    if command_follows
        && let Some(word) = first_word.captures(names::without_wrapper_suffix(rest))
        && let Some(word) = word.get(1).or(word.get(2))
    {
        program = names::non_empty(&word.as_bytes().replace(r"\ ", " "));
    }
    Some(LoggedError {
        image: program.clone(),
        program,
        ..LoggedError::dyld(LogKind::Killed)
    })
}

fn second_openmp(_: &[u8], found: &Captures) -> Option<LoggedError> {
    // The message is the same on Linux and macOS, so the library's extension tells them apart.
    let error = if found[1].contains_str(".so") {
        LoggedError::glibc(LogKind::SecondRuntime)
    } else {
        LoggedError::dyld(LogKind::SecondRuntime)
    };
    Some(LoggedError {
        // `image` is the runtime that was already initialized, and `dependency` is the second one.
        image: names::group(found, 2),
        dependency: Some(Name::new(&found[1])),
        ..error
    })
}

fn duplicate_class(text: &[u8], found: &Captures) -> Option<LoggedError> {
    // The match ends with the first slash of the second path.
    let rest = names::without_wrapper_suffix(&text[found.get_match().end() - 1..]);
    let end = pattern!(r" \(0x|\. |\.$").find(rest);
    Some(LoggedError {
        // `symbol` is the class. `image` and `dependency` are the two files that implement it.
        symbol: Some(Name::new(&found[1])),
        image: Some(Name::new(&found[2])),
        dependency: names::non_empty(&rest[..end.map_or(rest.len(), |end| end.start())]),
        ..LoggedError::dyld(LogKind::SecondClass)
    })
}

fn header_full(_: &[u8], found: &Captures) -> Option<LoggedError> {
    Some(LoggedError {
        image: names::non_empty(&found[1]),
        arch: found
            .get(2)
            .and_then(|arch| arch.as_bytes().to_str().ok()?.parse().ok()),
        ..LoggedError::dyld(LogKind::HeaderFull)
    })
}
