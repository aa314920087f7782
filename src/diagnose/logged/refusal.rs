//! Causes that the loader states: it found a file and says why it would not use it.

use bstr::ByteSlice;

use super::{argument, asker, library, sign_again};
use crate::format::log::{Fault, LoggedError};
use crate::model::{Cause, Code, Finding, Fix, Name};

/// Words of a reason, and the cause that they name. The first row that matches counts.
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
        &["wrong ELF class", "ELF file data encoding"],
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
        &["errno=62", "levels of symbolic links"],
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

/// Adds a cause for each kind of refusal. The useful entry is often one among many that say "no such file".
pub fn explain(error: &LoggedError, finding: &mut Finding) {
    let refused = error
        .tried
        .iter()
        .filter(|candidate| !candidate.is_absent());
    let own = error
        .image
        .as_ref()
        .filter(|_| error.fault == Fault::Malformed);
    let reasons = refused.map(|candidate| (Some(&candidate.path), &candidate.reason));
    let mut causes: Vec<_> = reasons
        .chain(error.reason.iter().map(|reason| (own, reason)))
        .filter_map(|(file, reason)| {
            // A reason may repeat the path, whose words prove nothing.
            let words = file.map_or_else(|| reason.to_vec(), |file| reason.replace(file, ""));
            let (_, code) = CAUSES
                .iter()
                .find(|(phrases, _)| phrases.iter().any(|phrase| words.contains_str(phrase)))?;
            Some((*code, file, reason))
        })
        .collect();
    // A sandbox makes every candidate unreadable, whether or not it is there.
    causes.sort_by_key(|(code, ..)| *code == Code::UnreadableFile);
    for (code, file, reason) in causes {
        if !finding.has_cause(code) {
            let (message, fixes) = describe(code, error, file, reason);
            finding.causes.push(Cause::new(code, message));
            finding.fixes.extend(fixes);
        }
    }
}

/// The value in `have 'x86_64'`, or in macOS 12.5's `have (x86_64)`.
fn quoted_after(reason: &Name, label: &str) -> Option<Name> {
    let value = reason.split_once_str(label)?.1.get(1..)?;
    Some(Name::new(&value[..value.find_byteset(b"')")?]))
}

fn describe(
    code: Code,
    error: &LoggedError,
    file: Option<&Name>,
    reason: &Name,
) -> (String, Vec<Fix>) {
    let (asker, library) = (asker(error), library(error));
    let name = file.map_or_else(|| library.clone(), Name::to_string);
    let word = file.map_or_else(|| "FILE".into(), argument);
    match code {
        Code::DuplicateRpath => {
            let delete = quoted_after(reason, "LC_RPATH ").map(|rpath| {
                Fix::command(
                    "or delete one copy",
                    vec![format!(
                        "install_name_tool -delete_rpath {} {word}",
                        rpath.quoted()
                    )],
                )
            });
            let fix = Fix::command("drop the repeats", vec![format!("dyldoc fix {word}")]);
            (
                format!("{name} has one rpath twice, which dyld refuses from macOS 15.4 on."),
                [fix].into_iter().chain(delete).collect(),
            )
        }
        Code::WrongArch => match (quoted_after(reason, "have "), error.arch) {
            (Some(have), Some(need)) => {
                let fix =
                    format!("install {library} for {need}, or run the whole program as {have}");
                (
                    format!("{name} is built for {have}, but the process is {need}."),
                    vec![Fix::advice(fix)],
                )
            }
            _ => {
                let fix =
                    format!("install the build of {library} that has the program's architecture");
                (
                    format!(
                        "{name} is built for another architecture than the process ({reason})."
                    ),
                    vec![Fix::advice(fix)],
                )
            }
        },
        Code::WrongPlatform => {
            let message = match (quoted_after(reason, "have "), quoted_after(reason, "need ")) {
                (Some(have), Some(need)) => {
                    format!("{name} is built for {have}, but the process is for {need}.")
                }
                _ => format!("{name} is built for another platform than the process ({reason})."),
            };
            (
                message,
                vec![Fix::source(format!(
                    "embed the build of {library} for the platform that the program runs on"
                ))],
            )
        }
        Code::IncompatibleVersion => {
            let versions = reason
                .split_once_str(": ")
                .map_or(reason.clone(), |(_, versions)| Name::new(versions));
            (
                format!("{versions}."),
                vec![Fix::advice(format!(
                    "install a newer {library}, or rebuild {asker} against this one"
                ))],
            )
        }
        Code::Quarantined => {
            let fix = Fix::command(
                "clear the mark, if you trust the file",
                vec![format!("xattr -d com.apple.quarantine {word}")],
            );
            (
                format!(
                    "Gatekeeper refused {name}. Most likely it was downloaded and is not notarized."
                ),
                vec![fix],
            )
        }
        Code::InvalidSignature => (
            format!("{name} is unsigned, or was changed after it was signed."),
            vec![sign_again(&word)],
        ),
        Code::LibraryValidation => {
            let fixes = vec![
                Fix::command(
                    "sign it, if you hold the program's IDENTITY",
                    vec![format!(
                        "codesign --force --sign IDENTITY --preserve-metadata=identifier,entitlements,flags {word}"
                    )],
                ),
                Fix::source(
                    "or give the program the entitlement com.apple.security.cs.disable-library-validation",
                ),
            ];
            (
                format!(
                    "The program accepts only libraries from Apple or its own team, and {name} is from neither."
                ),
                fixes,
            )
        }
        Code::RelativePath => {
            let message = "The path is relative to the working directory, which a hardened or restricted program may not use.";
            (
                message.into(),
                vec![Fix::source(format!(
                    "name it @rpath/{library}, and give the program an rpath to its folder"
                ))],
            )
        }
        Code::RestrictedProcess => (
            format!("The process's security policy forbids this load: {reason}."),
            vec![Fix::source(
                "use an absolute path that the process may read",
            )],
        ),
        Code::BrokenSymlink => (
            format!("{name} is a symbolic link that leads in a circle."),
            vec![Fix::advice(format!("install {library} again"))],
        ),
        Code::NotALibrary => {
            let message = format!(
                "{name} is no library that this loader can use ({reason}). It may be a Git LFS pointer, a link that an archive turned into text, a cut-off download or a build for another system."
            );
            (
                message,
                vec![Fix::command("see what it is", vec![format!("file {word}")])],
            )
        }
        Code::UnreadableFile => (
            format!("The process may not read {name} ({reason})."),
            vec![Fix::advice(
                "check the permissions of the file and its folders, and any sandbox",
            )],
        ),
        Code::MinOsTooNew => {
            let fix = Fix::source(
                "build with MACOSX_DEPLOYMENT_TARGET set to the oldest macOS that must run it",
            );
            (
                format!("{name} was built for a newer macOS ({reason})."),
                vec![fix],
            )
        }
        _ => (
            format!("The loader refuses the headers of {name}: {reason}."),
            vec![Fix::source("link it again with a current linker")],
        ),
    }
}
