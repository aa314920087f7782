//! Short labels for the loader's search: the rule behind each tried path, its outcome, and whether
//! a file found elsewhere would work.

use std::fmt::{self, Display, Formatter};

use super::names::name_or;
use super::{origin_token, plural, route, series};
use crate::model::*;

impl Display for NamedRule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (rule, runtime) = match self {
            Self::Rpath { tag, entry, owner } => {
                return write!(f, "{tag} {entry} of {}", owner.leaf());
            }
            Self::Other(rule, runtime) => (rule, *runtime),
        };
        f.write_str(match rule {
            Rule::AsWritten => "as written",
            Rule::OnDisk => "as written, on disk",
            Rule::LoadedName => "name of a loaded library",
            Rule::Variable(name) => name,
            Rule::Rpath { .. } => "an rpath",
            Rule::LoaderPath => origin_token(runtime),
            Rule::ExecutablePath => "@executable_path",
            Rule::Cryptex => "cryptex",
            Rule::IosSupport => "iOSSupport",
            Rule::DefaultFallback => "default fallback",
            Rule::LdCache => "ld.so.cache",
            Rule::DefaultDir => "default directory",
        })
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Loaded => f.write_str("loaded"),
            Self::AlreadyLoaded => f.write_str("already loaded"),
            Self::InCache => f.write_str("in the shared cache"),
            Self::InSdk => f.write_str("in the SDK"),
            Self::Assumed => f.write_str("assumed present"),
            Self::Absent => f.write_str("no such file"),
            Self::BrokenLink { loops: true, .. } => f.write_str("symlink loop"),
            Self::BrokenLink { target, .. } => write!(f, "broken symlink to {target}"),
            Self::NotAFile => f.write_str("not a file"),
            Self::Errno(errno) => write!(f, "{}", std::io::Error::from_raw_os_error(*errno)),
            Self::Unreadable(why) => write!(f, "it {why}"),
            Self::WrongArch { have, .. } => write!(f, "wrong architecture ({})", series(have)),
            Self::WrongPlatform(platform) => write!(f, "wrong platform ({platform})"),
            Self::WrongKind(kind) => write!(f, "{kind}, not a library"),
            Self::IncompatibleVersion(version) => {
                write!(f, "incompatible version ({})", version.to_full_string())
            }
            Self::Malformed(reason) => f.write_str(reason),
            Self::DuplicateRpath(rpath) => write!(f, "duplicate LC_RPATH '{rpath}'"),
            Self::Unsigned => f.write_str("no valid code signature"),
            Self::ForeignTeam(_) => f.write_str("rejected by library validation"),
            Self::RelativePathRejected => {
                f.write_str("relative path not allowed in hardened program")
            }
            Self::Protected => f.write_str("cannot override a protected system dylib"),
            Self::Outside(_) => f.write_str("absent on a fresh OS install"),
            Self::HostUnknown => {
                f.write_str("not tried: the executable is unknown (pass it to --host)")
            }
            Self::Skipped => f.write_str(
                "not tried: dyld cannot turn this name into a path, and skips the library",
            ),
            Self::Forbidden => f.write_str("not tried: forbidden by security policy"),
        }
    }
}

/// The search rule and the outcome for a tried path that a log lists.
pub fn logged_rule_and_outcome(attempt: &log::LoggedAttempt) -> (String, String) {
    let rule = name_or(&attempt.rule, "from the log");
    if attempt.reason.is_empty() {
        return (rule, "not used".into());
    }
    (rule, attempt.reason.to_string())
}

/// The remark next to a path in a report's `found` row, which lists other copies of a library.
pub fn status(status: &FoundStatus) -> String {
    match status {
        FoundStatus::Unusable(outcome) => outcome.to_string(),
        FoundStatus::OtherVersion(arch) => format!("{arch}, different version"),
        FoundStatus::Usable(arch, None | Some(Coverage { needed: 0, .. })) => arch.to_string(),
        FoundStatus::Usable(arch, Some(coverage)) => format!("{arch}, {}", symbols_found(coverage)),
        FoundStatus::LoadedThrough(images) => format!("loaded via {}", route(images)),
        FoundStatus::LoadedWithSymbol => "is loaded, and defines the symbol".into(),
        FoundStatus::HasSymbol => "defines the symbol, but is not loaded".into(),
        FoundStatus::Shadowed => "would work, but another copy is found first".into(),
        FoundStatus::ShadowedAndAssumed => {
            "another copy is found first; this copy's symbols were not checked".into()
        }
        FoundStatus::HasInstallName => "has the requested install name or soname".into(),
        FoundStatus::LoadedByAnother => "already loaded for another file".into(),
        FoundStatus::OnSearchPath(rule) => {
            format!("the loader would find it (search rule: {rule})")
        }
        FoundStatus::OffSearchPath => "not on the loader's search path".into(),
        FoundStatus::Supplies(count) => format!("defines {count} of the missing symbols"),
        FoundStatus::LoadedWithoutVersions(versions) => {
            format!("loaded; does not provide {}", series(versions))
        }
        FoundStatus::SystemLoader => "the dynamic loader of the system being checked".into(),
    }
}

/// How many of the needed symbols a library defines.
fn symbols_found(Coverage { needed, missing }: &Coverage) -> String {
    let total = plural(*needed, "symbol");
    match &missing[..] {
        [] if *needed == 1 => "has the 1 symbol needed".into(),
        [] if *needed == 2 => "has both symbols needed".into(),
        [] => format!("has all {total} needed"),
        [only] => format!("missing 1 of {total} needed: {only}"),
        [first, ..] => format!(
            "missing {} of {total} needed, including {first}",
            missing.len()
        ),
    }
}
