//! Classifies the reasons that loaders give, so that no later layer depends on their wording.

use bstr::ByteSlice;

use super::reasons::{LIST_FOLLOWS, NO_RPATHS};
use crate::model::log::{LogKind, LoggedError, LoggedReason};
use crate::model::{Code, LoggedRejection, Name};

/// Keywords in a reason, and the cause that they indicate. The first matching row is used.
const CAUSES: &[(&[&str], Code)] = &[
    (&["duplicate LC_RPATH"], Code::DuplicateRpath),
    (
        &[
            "incompatible architecture",
            "compatible architecture",
            "wrong architecture",
            "no matching arch",
        ],
        Code::WrongArch,
    ),
    (
        &[
            "wrong ELF class",
            "ELF file data encoding",
            "unsupported relocation",
        ],
        Code::WrongArch,
    ),
    (
        &[
            "incompatible platform",
            "not built for",
            "but built for simulator",
            "ABI invalid",
            "ABI version",
        ],
        Code::WrongPlatform,
    ),
    (&["Incompatible library version"], Code::IncompatibleVersion),
    (&["disallowed by system policy"], Code::Quarantined),
    (
        &["no cdhash", "completely unsigned"],
        Code::InvalidSignature,
    ),
    (
        &[
            "Team ID",
            "Library Validation",
            "not valid for use in process",
        ],
        Code::LibraryValidation,
    ),
    (&["code sign", "code sig"], Code::InvalidSignature),
    (&["relative path", "relative rpath"], Code::RelativePath),
    (
        &[
            "@ path expansion",
            "restricted binary",
            "sandbox",
            "protected system dylib",
        ],
        Code::RestrictedProcess,
    ),
    (
        &["errno=62", "levels of symbolic links", "Symbolic link loop"],
        Code::BrokenSymlink,
    ),
    (
        &[
            "not a mach-o",
            "not valid mach-o",
            "file too short",
            "unknown file type",
            "invalid ELF header",
        ],
        Code::NotALibrary,
    ),
    (
        &[
            "not a file",
            "wrong filetype",
            "cannot link against",
            "cannot dynamically load",
            "cannot read file data",
            "Is a directory",
            "Exec format error",
        ],
        Code::NotALibrary,
    ),
    (
        &["errno=", "Permission denied", "not permitted"],
        Code::UnreadableFile,
    ),
    (
        &[
            "which is newer than running OS",
            "which was built for",
            "unknown required load command",
            // dyld2's wording for an unknown load command.
            " is unknown)",
        ],
        Code::MinOsTooNew,
    ),
    (
        &[
            "duplicate ",
            "missing LC_",
            "segment",
            "load command",
            "LINKEDIT",
            "malformed",
            "truncated",
            "phentsize",
        ],
        Code::MalformedImage,
    ),
];

/// Fills in the fields of `error` that depend on the wording of its reasons.
pub fn interpret(error: &mut LoggedError) {
    error.meaning = match error.reason.as_deref() {
        Some(reason) if NO_RPATHS.is(reason) => LoggedReason::NoRpaths,
        Some(b"unknown") => LoggedReason::WeakLibraryAbsent,
        Some(reason) if reason.starts_with_str(LIST_FOLLOWS.bare().text()) => {
            LoggedReason::ListOfRejections
        }
        Some(reason) if reason.starts_with(b"cannot open") => LoggedReason::NotFound,
        _ => error.meaning,
    };
    for attempt in error.tried.iter().filter(|attempt| !attempt.is_absent()) {
        (error.refusals).extend(classify(Some(&attempt.path), &attempt.reason));
    }
    if let Some(reason) = &error.reason {
        let file = match error.kind {
            LogKind::Malformed => error.image.as_ref(),
            _ => None,
        };
        error.refusals.extend(classify(file, reason));
    }
    let foreign = pattern!(
        "invalid ELF header|Exec format error|not (?:a|valid) mach-o|first eight bytes: (?:0x7F 0x45|0x4D 0x5A)"
    );
    error.may_be_of_other_system = error
        .refusals
        .iter()
        .any(|(_, stated)| foreign.is_match(&stated.reason));
}

/// Returns the cause that `reason` indicates for rejecting `file`, with the details in the reason.
fn classify(file: Option<&Name>, reason: &Name) -> Option<(Code, LoggedRejection)> {
    // A reason may repeat the path, which could contain a keyword by chance.
    let words = file.map_or_else(|| reason.to_vec(), |file| reason.replace(file, ""));
    let &(_, code) = CAUSES
        .iter()
        .find(|(phrases, _)| phrases.iter().any(|phrase| words.contains_str(phrase)))?;
    let have = match code {
        Code::DuplicateRpath => quoted_after(reason, "LC_RPATH "),
        _ => quoted_after(reason, "have "),
    };
    let reason = match reason.split_once_str(": ") {
        Some((_, versions)) if code == Code::IncompatibleVersion => Name::new(versions),
        _ => reason.clone(),
    };
    Some((
        code,
        LoggedRejection {
            file: file.cloned(),
            have,
            need: quoted_after(&reason, "need "),
            reason,
        },
    ))
}

/// Returns the value after `label`, as in `have 'x86_64'` or macOS 12.5's `have (x86_64)`.
fn quoted_after(reason: &Name, label: &str) -> Option<Name> {
    let value = reason.split_once_str(label)?.1.get(1..)?;
    Some(Name::new(&value[..value.find_byteset(b"')")?]))
}
