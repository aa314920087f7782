//! Messages for `dyldoc edit`: its flags as typed, its warnings and its errors.

use std::fmt::{self, Display, Formatter};

use super::{optional, plural};
use crate::model::Name;
use crate::repair::install_name::{Clash, Flag, Refusal, Request, Surprise, Warning};

impl Display for Flag {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Id(name) => write!(f, "-id {}", name.quoted()),
            Self::Change { old, new } => write!(f, "-change {} {}", old.quoted(), new.quoted()),
            Self::Rpath { old, new } => write!(f, "-rpath {} {}", old.quoted(), new.quoted()),
            Self::AddRpath(rpath) => write!(f, "-add_rpath {}", rpath.quoted()),
            Self::DeleteRpath(rpath) => write!(f, "-delete_rpath {}", rpath.quoted()),
        }
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut words: Vec<String> = self.flags().iter().map(Flag::to_string).collect();
        if self.resign {
            words.push("--resign".into());
        }
        f.write_str(&words.join(" "))
    }
}

impl Display for Clash {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { earlier, later } = self;
        if earlier == later {
            write!(f, "{later} is given more than once")
        } else {
            write!(f, "{earlier} and {later} cannot be used together")
        }
    }
}

/// The text follows the file name. `slice` is the architecture of Mach-O code, or `None` for ELF.
impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Elf => write!(f, "is an ELF file, not a Mach-O file"),
            Self::RpathExists { rpath, slice } => match slice {
                Some(arch) => write!(
                    f,
                    "already has the rpath {rpath} for {arch}, and dyld rejects duplicates"
                ),
                None => write!(f, "already has {rpath} in its RUNPATH or RPATH"),
            },
            Self::NoSuchRpath {
                rpath,
                slice,
                nearest,
            } => match slice {
                Some(arch) => write!(f, "has no LC_RPATH {rpath} for {arch}{}", hint(nearest)),
                None => write!(f, "has no {rpath} in its RUNPATH or RPATH{}", hint(nearest)),
            },
            Self::Edit(error) => error.fmt(f),
        }
    }
}

fn hint(nearest: &Option<Name>) -> String {
    optional(nearest.as_ref(), |name| {
        format!("; the closest match is {name}")
    })
}

pub fn warning(warning: &Warning, file: &Name) -> String {
    match warning {
        Warning::Flag(flag, surprise) => format!("{flag} {}.", flag_effect(surprise, file)),
        Warning::CertificateVoided {
            team,
            validates_libraries,
        } => {
            let team = optional(team.as_ref(), |team| format!(" (Team ID {team})"));
            let consequence = if *validates_libraries {
                " Until it is re-signed, library validation lets the program load only Apple's \
                 libraries."
            } else {
                ""
            };
            format!(
                "{file} was signed with a certificate{team}, and the edit invalidated that \
                 signature. The file now has an ad hoc signature; re-sign it before you distribute \
                 it.{consequence}"
            )
        }
        Warning::EntitlementsDropped(keys) => format!(
            "{file} loses these entitlements, because macOS kills ad hoc signed code that has \
             them: {}.",
            super::full_list(keys)
        ),
        Warning::ConstraintsDropped(dropped) => {
            format!("{file} {}.", super::changes::loses_constraints(dropped))
        }
        Warning::StillRefused(flaw) => {
            format!("{file} {flaw}, so `codesign --verify --strict` would reject it.")
        }
        Warning::StillDamaged(arch, why) => format!(
            "The {arch} code in {file} still has an invalid code signature: {why}. Run `dyldoc \
             edit --resign` to replace the signature."
        ),
        Warning::CodeHadChanged {
            slice,
            pages,
            is_resigned,
        } => {
            let outcome = if *is_resigned {
                "The new signature makes the modified code look valid, even if it is damaged"
            } else {
                "If that was intended, run `dyldoc edit --resign` to update the signature"
            };
            let pages = plural(*pages, "page");
            format!(
                "The {slice} code in {file} was already modified after signing ({pages} of code or \
                 data). {outcome}."
            )
        }
        Warning::SealBroken(bundle) => format!(
            "The code signature of {bundle} is no longer valid; re-sign that bundle, starting with \
             any bundles nested inside. Running `dyldoc fix` on the outermost bundle signs them \
             all ad hoc."
        ),
    }
}

/// Why a flag has no effect, or an unexpected one. The text follows the flag.
fn flag_effect(surprise: &Surprise, file: &Name) -> String {
    match surprise {
        Surprise::NoInstallName(kind) => {
            format!("does nothing: {file} is {kind}, which has no install name")
        }
        Surprise::IsOwnInstallName => format!(
            "matches nothing in {file}: the old name is the file's install name, not a dependency, \
             so use -id"
        ),
        Surprise::MatchesNothing { nearest } => {
            format!("matches nothing in {file}{}", hint(nearest))
        }
        Surprise::ChangedByEarlierFlag => {
            "does nothing: an earlier -change already applies to that library".into()
        }
        Surprise::WouldRepeatRpath => format!(
            "would duplicate an rpath in {file}, which dyld rejects; only the first occurrence is \
             kept"
        ),
        Surprise::TakesFirstCopyOnly => format!(
            "affects only the first occurrence of that rpath; {file} has the rpath more than once"
        ),
    }
}
