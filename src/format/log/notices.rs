//! The one-line messages of a Mac: dyld's refusals, and what shells, runtimes and `install_name_tool` report.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedError, names};
use crate::model::Name;

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    let mut add = |offset, error| errors.push((offset, error));

    let refusals = pattern!(
        r"dyld(?:\[\d+\])?: (duplicate (?:LC_RPATH|linked dylib|segment name) '[^'\n]*'|missing LC_UUID load command",
        r"|missing LC_LOAD_DYLIB \([^)\n]*\)|(?:segment '[^'\n]*'|__[A-Z_]+ segment|load commands?) [^/\n]*?)(?: in ()/|(?m:$))",
    );
    for found in refusals.captures_iter(text) {
        let image = found
            .get(2)
            .and_then(|path| names::path_at(&text[path.start()..]));
        let reason = Some(Name::new(&found[1]));
        let error = LoggedError {
            program: image.clone(),
            image,
            reason,
            ..LoggedError::dyld(LogKind::Malformed)
        };
        add(found.get_match().start(), error);
    }

    for found in
        pattern!(r"dyld(?:\[\d+\])?: (missing (?:lazy )?symbol called)").captures_iter(text)
    {
        let error = LoggedError {
            reason: Some(Name::new(&found[1])),
            ..LoggedError::dyld(LogKind::Symbol)
        };
        add(found.get_match().start(), error);
    }

    // zsh has two forms, and macOS's bash prints the signal's number. A compiler that is killed has run out of memory.
    for found in
        pattern!(r"(?:zsh: |\[\d+\] +(?:[+-] +)?\d+ )killed +|(execute command: )?Killed: 9\b( +)?")
            .captures_iter(text)
    {
        let whole = found.get_match();
        let names_command = text[whole.end()..].starts_with(b"./")
            || whole.as_bytes().ends_with(b"  ")
            || !whole.as_bytes().contains_str("Killed");
        let command = names::statement(&text[whole.end()..]);
        let program = pattern!(r"^'([^']+)|^((?:\\ |[^ ])+)")
            .captures(command)
            .filter(|_| names_command);
        let program = program.and_then(|word| {
            names::non_empty(&word.get(1).or(word.get(2))?.as_bytes().replace(r"\ ", " "))
        });
        if found.get(1).is_none() {
            add(
                whole.start(),
                LoggedError {
                    image: program.clone(),
                    program,
                    ..LoggedError::dyld(LogKind::Killed)
                },
            );
        }
    }

    for found in pattern!(r"OMP: Error #15: Initializing ([^\s,]+)(?:, but found (\S+) already)?")
        .captures_iter(text)
    {
        let is_elf = found[1].contains_str(".so");
        let error = if is_elf {
            LoggedError::glibc
        } else {
            LoggedError::dyld
        }(LogKind::SecondRuntime);
        let image = found.get(2).map(|first| Name::new(first.as_bytes()));
        add(
            found.get_match().start(),
            LoggedError {
                image,
                dependency: Some(Name::new(&found[1])),
                ..error
            },
        );
    }

    let classes =
        pattern!(r"Class (\S+) is implemented in both (/[^\n]*?)(?: \(0x[[:xdigit:]]+\))? and ()/");
    for found in classes.captures_iter(text) {
        let rest = names::statement(&text[found.get_match().end() - 1..]);
        let end = pattern!(r" \(0x|\. |\.$")
            .find(rest)
            .map_or(rest.len(), |end| end.start());
        let error = LoggedError {
            symbol: Some(Name::new(&found[1])),
            image: Some(Name::new(&found[2])),
            dependency: names::non_empty(&rest[..end]),
            ..LoggedError::dyld(LogKind::SecondClass)
        };
        add(found.get_match().start(), error);
    }

    let no_room = pattern!(
        r"can't be redone for: ([^\n]+?)(?: \(for architecture (\w+)\)| because larger|(?m:$))"
    );
    for found in no_room.captures_iter(text) {
        let arch = found
            .get(2)
            .and_then(|arch| arch.as_bytes().to_str().ok()?.parse().ok());
        let error = LoggedError {
            image: names::non_empty(&found[1]),
            arch,
            ..LoggedError::dyld(LogKind::HeaderFull)
        };
        add(found.get_match().start(), error);
    }
    errors
}
