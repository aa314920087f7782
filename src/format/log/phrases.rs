//! The loaders' fixed words, by which a line end that they did not write is known.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// None is longer than 64 bytes.
#[rustfmt::skip]
const PHRASES: &[&str] = &[
    "Library not loaded: ", "Symbol not found: ", "Referenced from: ", "Expected in: ", "Reason: tried: ", "): tried: ",
    "dlopen(/", "dlopen_preflight(", ", 0x00", "): Library", "): Symbol", "): image not found", "Reason: image not found",
    ": no suitable image found.", "Did find:", "no LC_RPATH's found", "no LC_RPATH's used", "' (no such file)",
    "' (no such file, not in dyld cache)", "file), '", "): symbol not found in flat namespace '", "in: flat namespace",
    "lazy symbol binding failed", " (built for macOS ", " which is newer than running OS)", " (which was built for Mac",
    "Incompatible library version: ", " requires version ", " or later, but ", " provides version ",
    "mach-o file, but is an incompatible architecture (have '", "but missing compatible architecture (have '",
    "but incompatible platform (have '", "', need '", ": mach-o, but wrong architecture", ": mach-o, but wrong filetype",
    ": no matching architecture in universal wrapper", "code signature in", " not valid for use in process",
    "have different Team IDs", "library load disallowed by system policy", "duplicate LC_RPATH '",
    "duplicate linked dylib '", "missing LC_UUID load command in ", "missing symbol called",
    ": mach-o, but not built for iOS simulator", ": code signing blocked mmap() of '", ": stat() failed with errno=",
    ": file system relative paths not allowed in hardened programs", " with restricted binary", "code signature in (",
    "in process using Library Validation: mapped file has no ", "no Team ID and is not a platform binary (signed with",
    "(signed with custom identity or adhoc?)", "no cdhash, completely unsigned? Code has to be at least ad-hoc signed",
    "built for Mac OS X 1", "Expected as weak-def", ".dylib already", ".dylib to: /",
    "(relative path not allowed in hardened program)", "(not a mach-o file)", "(slice is not valid mach-o file)",
    "(mis-aligned LINKEDIT string pool", "(mach-o file", "(fat file, but", "mapping process and mapped file (non-platform) have",
    "terminating because inserted dylib '", "' could not be loaded: ", " already initialized", ".dylib, but found ",
    " is implemented in both ", "changing install names or rpaths can't be redone for: ", " (for architecture ",
    "because larger updated load commands do not fit", "possible path(", "RPATH failed expanding", "Library missing",
    "Code Signature Invalid", "Taskgated Invalid Signature", "Namespace CODESIGNING",
    ": error while loading shared libraries: ", ": cannot open shared object file: No such file or directory",
    ": symbol lookup error: ", ": undefined symbol: ", ": version `", "' not found (required by ",
    ": wrong ELF class: ELFCLASS", ": invalid ELF header", ": file too short", "not properly aligned", "not page-aligned",
    ": ELF load command address/offset not ", ": ELF load command alignment not ", " cannot be preloaded (",
    "_dl_check_map_versions: Assertion `needed != NULL' failed", "unable to load shared object '",
    ": cannot enable executable stack as shared object requires: ", "requires: Invalid argument",
    ": cannot allocate memory in static TLS block", ": failed to map segment from shared object",
    "Could not start dynamically linked executable: ", ": cannot execute: required file not found",
    ": cannot execute binary file: Exec format error", ": Bad CPU type in executable", "Unable to load shared library '",
    "Unable to load library '", "Error loading shared library ", ": No such file or directory (needed by ", "Error relocating ",
    ": symbol not found", ": unsupported relocation type", ": initial-exec TLS resolves to", ": Exec format error (needed by ",
];

static PHRASE_FINDER: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(PHRASES).expect("the phrases are few"));

/// Whether a phrase runs across the seam when `glue` joins the two.
pub fn splits_phrase(line: &[u8], glue: &[u8], next: &[u8]) -> bool {
    let left = &line[line.len().saturating_sub(64)..];
    let joined = [left, glue, &next[..next.len().min(64)]].concat();
    // Words around a number or a name that holds no space.
    let forms = pattern!(
        r"<[[:xdigit:]-]{36}> .|<no uuid> .|version `[\w.]+' not found|namespace '[\w$.]+'|symbol: \w+, version \w",
        r"|. \(0x[[:xdigit:]]+\)(?: and /)?|\(for architecture \w+\)|' in /|be loaded: tried: |fileOffset=0x\w+",
        r"|\w \(built for macOS \d+\.\d+ w|need '\w+'(?: or '[\w.]+')*\)|.\)\)?, '[/@]|' \(\w|\\n  Re",
    );
    let spans = PHRASE_FINDER
        .find_overlapping_iter(&joined)
        .map(|found| found.range());
    // A space at either end of a phrase is no proof: any line may be indented.
    spans
        .chain(forms.find_iter(&joined).map(|found| found.range()))
        .any(|found| {
            let phrase = &joined[found.clone()];
            let (start, end) = (
                found.end - phrase.trim_ascii_start().len(),
                found.start + phrase.trim_ascii_end().len(),
            );
            start < left.len() && end > left.len() + glue.len()
        })
}
