//! Parses the messages of glibc's loader.
//!
//! From `dlerror` they have the form `OBJECT: REASON`. At launch they have the form
//! `PROGRAM: OCCASION: OBJECT: REASON`, where the occasion is "error while loading shared
//! libraries" or "symbol lookup error". Each parser finds the fixed words, and reads the names
//! backward from them.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedAttempt, LoggedError, names, reasons};
use crate::model::Name;

// Braces mark the substrings that a log is first scanned for. `phrases.rs` explains the notation.
phrases! {
    AT_LAUNCH = opening("{: error while loading sh}ared libraries: ");
    LOOKUP_ERROR = plain(": symbol lookup error: ");
    RELOCATION_ERROR = opening(": {relocation error}: ").scan_only();
    UNDEFINED_SYMBOL = opening("{: undefined s}{ymbol: }");
    WRONG_CLASS = opening("{: wrong ELF} class: {ELFCLASS}");
    INVALID_HEADER = opening("{: invalid E}L{F header}");
    TOO_SHORT = opening("{: file to}{o short}");
    EXECUTABLE_STACK = opening("{: cannot enable ex}ecutable {stack as shared} object requires: ");
    STATIC_TLS = opening("{: cannot allocate memory in} {static TLS} block");
    MAP_FAILED = opening("{: failed to map} {segment from sh}ared object");
    PRELOAD_OBJECT = opening("{ld.so: object} '").scan_only();
    NOT_FOUND_BY_LDD = opening(" {=> not found}").scan_only();
    [
        opening("{: cannot open sh}ared {object file: }No such file or directory"),
        opening("{: version `}"), opening("' not found {(required by} "),
        opening("{: ELF }load command {address/offset} not "),
        plain(": ELF load command alignment not "),
        plain("not properly aligned"), opening("not {page-aligned}"),
        plain("requires: Invalid argument"), plain(" cannot be preloaded ("),
        opening("{_dl_check_map}_versions: Assertion `{needed != NULL}' failed"),
        plain("unable to load shared object '"),
        // ldd's arrow, escaped for JSON and for XML.
        opening("{003e not found}").scan_only(), opening("{&gt; not found}").scan_only(),
    ]
}

/// Returns the regex for the reasons that identify the loader wherever they follow a library's
/// name.
fn known_reasons() -> String {
    regex_source! {
        r"cannot open shared object file(?:: (?:No such file or directory|Permission denied|Operation not permitted",
        r"|Too many (?:levels of symbolic links|open files)|Not a directory|Error \d+))?",
        "|", WRONG_CLASS.words_only(), r"\d*|", INVALID_HEADER.words_only(), "|", TOO_SHORT.words_only(),
        "|ELF file (?:OS ABI|ABI version) invalid",
        r"|ELF file data encoding not \w+-endian|ELF file's phentsize not the expected size",
        "|ELF load command (?:address/offset|alignment) not (?:properly aligned|page-aligned)",
        "|", EXECUTABLE_STACK.words_only(), "(?:: (?:Invalid argument|Permission denied))?",
        "|", STATIC_TLS.words_only(), "|", MAP_FAILED.words_only(), "(?:: Operation not permitted)?",
    }
}

pub fn errors(text: &[u8]) -> Vec<Located> {
    let mut errors = Vec::new();
    add_dlopen_errors(text, &mut errors);
    add_launch_errors(text, &mut errors);
    add_symbol_errors(text, &mut errors);
    add_version_errors(text, &mut errors);
    // `Inconsistency detected by ld.so: ... _dl_check_map_versions: Assertion 'needed != NULL'`
    for found in pattern!(r"_dl_check_map_versions: Assertion .?needed != NULL").find_iter(text) {
        let error = LoggedError::glibc(LogKind::OrphanedVersionNeed);
        errors.push((found.start(), error));
    }
    // Old releases ran out of TLS slots and named no file. People also leave the name out of a
    // paste.
    let nameless = pattern! {
        "cannot load any more object with static TLS|(?m:^)", STATIC_TLS.words_only()
    };
    for found in nameless.find_iter(text) {
        errors.push((found.start(), LoggedError::glibc(LogKind::StaticTls)));
    }
    // `ld.so: object 'libz.so' from LD_PRELOAD cannot be preloaded (wrong ELF class: ELFCLASS32)`
    let preloads = pattern! {
        PRELOAD_OBJECT, r"([^\n]+?)' from \S+ cannot be preloaded(?: \(([^)\n]*)\))?"
    };
    for found in preloads.captures_iter(text) {
        let error = LoggedError {
            dependency: Some(Name::new(&found[1])),
            reason: names::group(&found, 2),
            ..LoggedError::glibc(LogKind::InsertionIgnored)
        };
        errors.push((found.get_match().start(), error));
    }
    // ldd's `libz.so.1 => not found`
    for found in pattern!(r"([\w./+-]+\.so[\w.-]*)", NOT_FOUND_BY_LDD).captures_iter(text) {
        let error = LoggedError {
            dependency: Some(Name::new(&found[1])),
            ..LoggedError::glibc(LogKind::Searched)
        };
        errors.push((found.get_match().start(), error));
    }
    errors
}

/// Splits off the name that ends `text`. Returns the text before the name, and the name.
fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    let name = names::path_before(text);
    (&text[..text.len() - name.len()], name)
}

/// Returns the program, if `lead` ends with its name followed by `occasion`.
fn program(lead: &[u8], occasion: &str) -> Option<Name> {
    names::non_empty(names::path_before(lead.strip_suffix(occasion.as_bytes())?))
}

/// Returns the argument of `dlopen`, from the text before and after an error. `dlerror` does not
/// include it, but Java, R, Julia and PHP print it just before, and Ruby just after.
fn opened(lead: &[u8], rest: &[u8]) -> Option<Name> {
    let lead = names::tail(lead, 1024);
    // The text before an earlier error belongs to that error.
    let earlier = pattern!("cannot open shared|undefined symbol|not found|ELF|too short");
    let lead = names::after_last(earlier, lead);
    // R's `unable to load shared object '/a.so':`, at most three lines earlier, or Java's
    // `UnsatisfiedLinkError: /a.so: ` directly before.
    let before = pattern!(
        r#"(?:shared object|load library|dynamic library) ['"](/[^\n'"]+)['"](?:[^\n]*\n){0,3}[^\n]*$"#,
        r"|: (/[^\n:]+\.so[.\d]*): $",
    );
    if let Some(found) = before.captures(lead) {
        return names::group(&found, 1).or(names::group(&found, 2));
    }
    // Ruby's ` - /a.so`
    let after = rest.strip_prefix(b" - ");
    names::path_at(after.filter(|path| path.starts_with(b"/"))?)
}

/// Parses `libz.so.1: cannot open shared object file: No such file or directory` and the like.
fn add_dlopen_errors(text: &[u8], errors: &mut Vec<Located>) {
    for found in pattern!(": (", known_reasons().as_str(), ")").captures_iter(text) {
        let (whole, reason) = (found.get_match(), &found[1]);
        let (lead, name) = split_name(&text[..whole.start()]);
        // dyld2 prints "file too short" too, in a list whose indentation a paste may have lost.
        let near = names::tail(lead, 2048);
        let is_dyld = TOO_SHORT.words_only().is(reason)
            && (near.contains_str(reasons::DID_FIND.text())
                || (!name.contains_str(".so") && !name.ends_with(b".node")));
        let is_library_name = names::is_file(name)
            || (reason.starts_with(b"cannot open") && name.starts_with(b"lib"));
        if !is_library_name || is_dyld || lead.ends_with_str(AT_LAUNCH.text()) {
            continue;
        }
        let mut error = load_error(Name::new(name), Some(reason));
        error.opened = opened(lead, &text[whole.end()..]);
        // A path, or a name in an `OSError` from ctypes, is usually the very argument of `dlopen`.
        if error.opened.is_none() && (name.contains(&b'/') || lead.ends_with(b"OSError: ")) {
            error.opened = Some(Name::new(name));
        }
        errors.push((whole.start(), error));
    }
}

/// Parses `./tool: error while loading shared libraries: libz.so.1: REASON`. Those words identify
/// the loader, so any reason is accepted.
fn add_launch_errors(text: &[u8], errors: &mut Vec<Located>) {
    for found in pattern!(AT_LAUNCH).find_iter(text) {
        let rest = names::without_wrapper_suffix(&text[found.end()..]);
        let (name, words) = rest.split_once_str(": ").unwrap_or((rest, b""));
        let program = names::non_empty(names::path_before(&text[..found.start()]));
        let (Some(name), Some(program)) = (names::non_empty(name), program) else {
            continue;
        };
        // A placeholder such as `%s` or `<name>` comes from source code or documentation.
        if pattern!(r"^[%<{$*]").is_match(&name) {
            continue;
        }
        let known = pattern!("^(?:", known_reasons().as_str(), ")").find(words);
        let reason = known.map_or(words, |known| known.as_bytes());
        let mut error = load_error(name, (!reason.is_empty()).then_some(reason));
        error.image.get_or_insert(program.clone());
        error.program = Some(program);
        errors.push((found.start(), error));
    }
}

/// The beginnings of the reasons that concern a file which was found, and failed while loading.
const FOUND_FILE_REASONS: [(&str, LogKind); 4] = [
    ("ELF load command a", LogKind::MisalignedSegment),
    ("cannot enable executable", LogKind::ExecutableStack),
    ("cannot allocate memory in static", LogKind::StaticTls),
    ("failed to map segment", LogKind::Unmappable),
];

/// Builds the error for a library that failed to load. Without a `reason`, the message was cut off.
fn load_error(name: Name, reason: Option<&[u8]>) -> LoggedError {
    let reason = reason.map(Name::new);
    for (start, kind) in FOUND_FILE_REASONS {
        if reason.iter().any(|reason| reason.starts_with_str(start)) {
            return LoggedError {
                image: Some(name),
                reason,
                ..LoggedError::glibc(kind)
            };
        }
    }
    // A name with a slash is the path of the very file that was tried.
    let mut tried = Vec::new();
    if let Some(reason) = &reason
        && name.contains(&b'/')
    {
        tried.push(LoggedAttempt::new(name.clone(), reason.clone()));
    }
    LoggedError {
        dependency: Some(name),
        cut_off: reason.is_none(),
        reason,
        tried,
        ..LoggedError::glibc(LogKind::Library)
    }
}

fn add_symbol_errors(text: &[u8], errors: &mut Vec<Located>) {
    // `./tool: symbol lookup error: /a.so: undefined symbol: f, version V1` (groups 1 and 2), or
    // `/a.so: symbol f version V1 not defined in file libz.so.1 with link time reference` (3 to 5).
    let missing = pattern! {
        UNDEFINED_SYMBOL, r"([\w$.@]*[\w$])(?:, version ([\w.]*\w))?",
        r"|: symbol ([\w$.]+),? version (\S+) not defined in file (\S+) with link time",
    };
    for found in missing.captures_iter(text) {
        let whole = found.get_match();
        let (lead, name) = split_name(&text[..whole.start()]);
        let program =
            program(lead, &LOOKUP_ERROR.text()).or_else(|| program(lead, &RELOCATION_ERROR.text()));
        // Linkers print the same words, but after "error", an object file or their own name.
        let is_library = pattern!(r"\.(?:so\b[\w.-]*|node)$").is_match(name);
        let is_from_dlsym = lead.ends_with(b"AttributeError: ") && names::is_file(name);
        if program.is_none() && !is_library && !is_from_dlsym {
            continue;
        }
        let group = |index| names::group(&found, index);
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

fn add_version_errors(text: &[u8], errors: &mut Vec<Located>) {
    // ``./tool: /lib/libc.so.6: version `GLIBC_2.34' not found (required by ./tool)``
    let missing = pattern!(r": version [`']?([\w.+-]+)'? not found( \(required by )?");
    for found in missing.captures_iter(text) {
        let whole = found.get_match();
        let (lead, name) = split_name(&text[..whole.start()]);
        if !name.contains_str(".so") {
            continue;
        }
        let image = found
            .get(2)
            .and_then(|_| names::path_at(&text[whole.end()..]));
        // At launch the library is preceded by the program. Otherwise it is preceded by a label
        // such as "ImportError", or by the library that was opened.
        let program = program(lead, ": ").filter(|name| {
            (name.contains(&b'/') || Some(name) == image.as_ref()) && !names::is_library(name)
        });
        let opened = if program.is_none() {
            opened(lead, b"")
        } else {
            None
        };
        let error = LoggedError {
            dependency: Some(Name::new(name)),
            symbol: Some(Name::new(&found[1])),
            opened,
            cut_off: image.is_none(),
            image,
            program,
            ..LoggedError::glibc(LogKind::Version)
        };
        errors.push((whole.start(), error));
    }
}
