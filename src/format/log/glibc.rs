//! glibc's messages. Each is `OBJECT: WORDS`; at launch the program's name and the occasion come first.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedAttempt, LoggedError, names};
use crate::model::Name;

const AT_LAUNCH: &str = ": error while loading shared libraries: ";

/// Words that are the loader's wherever they follow a library's name.
const REFUSALS: &str = concat!(
    r"cannot open shared object file(?:: (?:No such file or directory|Permission denied|Operation not permitted",
    r"|Too many (?:levels of symbolic links|open files)|Not a directory|Error \d+))?",
    r"|wrong ELF class: ELFCLASS\d*|invalid ELF header|file too short|ELF file (?:OS ABI|ABI version) invalid",
    r"|ELF file data encoding not \w+-endian|ELF file's phentsize not the expected size",
    r"|ELF load command (?:address/offset|alignment) not (?:properly aligned|page-aligned)",
    r"|cannot enable executable stack as shared object requires(?:: (?:Invalid argument|Permission denied))?",
    r"|cannot allocate memory in static TLS block|failed to map segment from shared object(?:: Operation not permitted)?",
);

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    refusals(text, &mut errors);
    symbols(text, &mut errors);
    versions(text, &mut errors);
    for found in pattern!(r"_dl_check_map_versions: Assertion .?needed != NULL").find_iter(text) {
        errors.push((
            found.start(),
            LoggedError::glibc(LogKind::OrphanedVersionNeed),
        ));
    }
    // In old releases it was the slots for TLS that ran out, and no file was named. People leave the name out too.
    let nameless = pattern!(
        "cannot load any more object with static TLS|(?m:^)cannot allocate memory in static TLS block"
    );
    for found in nameless.find_iter(text) {
        errors.push((found.start(), LoggedError::glibc(LogKind::StaticTls)));
    }
    let preloads =
        pattern!(r"ld\.so: object '([^\n]+?)' from \S+ cannot be preloaded(?: \(([^)\n]*)\))?");
    for found in preloads.captures_iter(text) {
        let (dependency, reason) = (
            Some(Name::new(&found[1])),
            found.get(2).map(|why| Name::new(why.as_bytes())),
        );
        let error = LoggedError {
            dependency,
            reason,
            ..LoggedError::glibc(LogKind::InsertionIgnored)
        };
        errors.push((found.get_match().start(), error));
    }
    // ldd's line for a library that it cannot find.
    for found in pattern!(r"([\w./+-]+\.so[\w.-]*) => not found").captures_iter(text) {
        let error = LoggedError {
            dependency: Some(Name::new(&found[1])),
            ..LoggedError::glibc(LogKind::Searched)
        };
        errors.push((found.get_match().start(), error));
    }
    errors
}

/// The name that ends `text`, and what precedes it.
fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    let name = names::path_before(text);
    (&text[..text.len() - name.len()], name)
}

/// The program, if `lead` ends with its name and then `occasion`.
fn program(lead: &[u8], occasion: &str) -> Option<Name> {
    names::non_empty(names::path_before(lead.strip_suffix(occasion.as_bytes())?))
}

/// `dlerror` does not say what was opened, but Java, R, Julia and PHP say so just before it, and Ruby just after.
fn opened(lead: &[u8], rest: &[u8]) -> Option<Name> {
    let lead = &lead[lead.len().saturating_sub(1024)..];
    // What stands before an earlier error is about that one.
    let earlier = pattern!("cannot open shared|undefined symbol|not found|ELF|too short")
        .find_iter(lead)
        .last();
    let lead = &lead[earlier.map_or(0, |earlier| earlier.end())..];
    let before = pattern!(
        r#"(?:shared object|load library|dynamic library) ['"](/[^\n'"]+)['"](?:[^\n]*\n){0,3}[^\n]*$"#,
        r"|: (/[^\n:]+\.so[.\d]*): $",
    );
    let path = before
        .captures(lead)
        .and_then(|found| found.get(1).or(found.get(2)));
    path.map(|path| Name::new(path.as_bytes())).or_else(|| {
        rest.strip_prefix(b" - ")
            .filter(|path| path.starts_with(b"/"))
            .and_then(names::path_at)
    })
}

fn refusals(text: &[u8], errors: &mut Vec<Located>) {
    for found in pattern!(": (", REFUSALS, ")").captures_iter(text) {
        let whole = found.get_match();
        let (lead, name) = split_name(&text[..whole.start()]);
        // dyld2 says "file too short" too, in a list that a paste may have left as little as a space before.
        let near = &lead[lead.len().saturating_sub(2048)..];
        let is_dyld = found[1] == *b"file too short"
            && (near.contains_str("Did find:")
                || !name.contains_str(".so") && !name.ends_with(b".node"));
        let is_named = names::is_file(name)
            || found[1].starts_with(b"cannot open") && name.starts_with(b"lib");
        if is_named && !is_dyld && !lead.ends_with(AT_LAUNCH.as_bytes()) {
            let opened = opened(lead, &text[whole.end()..])
                .or_else(|| name.contains(&b'/').then(|| Name::new(name)))
                // ctypes does not say what it opened either, but mostly that is the very name.
                .or_else(|| lead.ends_with(b"OSError: ").then(|| Name::new(name)));
            errors.push((
                whole.start(),
                LoggedError {
                    opened,
                    ..refused(Name::new(name), Some(&found[1]))
                },
            ));
        }
    }
    // At launch any words at all are the loader's.
    for found in pattern!(AT_LAUNCH).find_iter(text) {
        let rest = names::statement(&text[found.end()..]);
        let (name, words) = rest.split_once_str(": ").unwrap_or((rest, b""));
        let known = pattern!("^(?:", REFUSALS, ")")
            .find(words)
            .map(|known| known.as_bytes());
        let (Some(name), Some(program)) = (
            names::non_empty(name),
            program(&text[..found.end()], AT_LAUNCH),
        ) else {
            continue;
        };
        if !pattern!(r"^[%<{$*]").is_match(&name) {
            let error = refused(
                name,
                known.or(Some(words).filter(|words| !words.is_empty())),
            );
            let image = error.image.clone().or(Some(program.clone()));
            errors.push((
                found.start(),
                LoggedError {
                    image,
                    program: Some(program),
                    ..error
                },
            ));
        }
    }
}

fn refused(name: Name, words: Option<&[u8]>) -> LoggedError {
    let reason = words.map(Name::new);
    const OF_A_FOUND_FILE: [(&str, LogKind); 4] = [
        ("ELF load command a", LogKind::MisalignedSegment),
        ("cannot enable executable", LogKind::ExecutableStack),
        ("cannot allocate memory in static", LogKind::StaticTls),
        ("failed to map segment", LogKind::Unmappable),
    ];
    let mut kinds = OF_A_FOUND_FILE.into_iter();
    if let Some((_, kind)) =
        kinds.find(|(start, _)| words.is_some_and(|words| words.starts_with(start.as_bytes())))
    {
        return LoggedError {
            image: Some(name),
            reason,
            ..LoggedError::glibc(kind)
        };
    }
    // With a slash, the name is that of the very file that was refused.
    let tried = reason
        .clone()
        .filter(|_| name.contains(&b'/'))
        .map(|reason| LoggedAttempt {
            path: name.clone(),
            reason,
            rule: None,
        });
    let error = LoggedError::glibc(LogKind::Library);
    LoggedError {
        dependency: Some(name),
        cut_off: reason.is_none(),
        reason,
        tried: Vec::from_iter(tried),
        ..error
    }
}

fn symbols(text: &[u8], errors: &mut Vec<Located>) {
    let missing = pattern!(
        r": undefined symbol: ([\w$.@]*[\w$])(?:, version ([\w.]*\w))?",
        r"|: symbol ([\w$.]+),? version (\S+) not defined in file (\S+) with link time",
    );
    for found in missing.captures_iter(text) {
        let whole = found.get_match();
        let (lead, name) = split_name(&text[..whole.start()]);
        let program = program(lead, ": symbol lookup error: ")
            .or_else(|| program(lead, ": relocation error: "));
        // Linkers say the same, after "error" or after the name of an object file or of their own.
        let is_library = pattern!(r"\.(?:so\b[\w.-]*|node)$").is_match(name);
        let is_from_dlsym = lead.ends_with(b"AttributeError: ") && names::is_file(name);
        if program.is_none() && !is_library && !is_from_dlsym {
            continue;
        }
        let group = |index| found.get(index).map(|group| Name::new(group.as_bytes()));
        let opened = opened(lead, &text[whole.end()..]).unwrap_or_else(|| Name::new(name));
        let error = LoggedError {
            image: names::non_empty(name),
            dependency: group(5),
            symbol: group(1).or(group(3)),
            symbol_version: group(2).or(group(4)),
            opened: program.is_none().then_some(opened),
            program,
            ..LoggedError::glibc(LogKind::Symbol)
        };
        errors.push((whole.start(), error));
    }
}

fn versions(text: &[u8], errors: &mut Vec<Located>) {
    for found in
        pattern!(r": version [`']?([\w.+-]+)'? not found( \(required by )?").captures_iter(text)
    {
        let whole = found.get_match();
        let (lead, name) = split_name(&text[..whole.start()]);
        if !name.contains_str(".so") {
            continue;
        }
        let image = found
            .get(2)
            .and_then(|_| names::path_at(&text[whole.end()..]));
        // What precedes the library is the program at launch, and some label such as "ImportError" otherwise.
        let program =
            program(lead, ": ").filter(|name| name.contains(&b'/') || Some(name) == image.as_ref());
        let program = program.filter(|name| !names::is_library(name));
        let error = LoggedError {
            dependency: Some(Name::new(name)),
            symbol: Some(Name::new(&found[1])),
            opened: opened(lead, b"").filter(|_| program.is_none()),
            cut_off: image.is_none(),
            image,
            program,
            ..LoggedError::glibc(LogKind::Version)
        };
        errors.push((whole.start(), error));
    }
}
