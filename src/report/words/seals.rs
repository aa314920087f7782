//! Messages about invalid code signatures on bundles, and about bundles that cannot be signed.
//!
//! A bundle's *seal* is `_CodeSignature/CodeResources`, which lists the hash of each file in it.

use std::fmt::{self, Display, Formatter};

use crate::model::*;

pub fn headline(issue: &SealIssue, file: &Name) -> String {
    match issue {
        SealIssue::Malformed(problems) => {
            format!(
                "the bundle layout of {file} is invalid for code signing: {}",
                first_problem(problems)
            )
        }
        SealIssue::Broken(damage) => {
            format!(
                "the code signature of {file} is invalid: {}",
                seal_damage(damage)
            )
        }
        SealIssue::Rejected(flaw) => {
            format!("macOS rejects the code signature of {file}: the file {flaw}")
        }
    }
}

fn first_problem(problems: &[(Name, LayoutProblem)]) -> String {
    match problems.len() - 1 {
        0 => misplaced(&problems[0]),
        more => format!("{}, and {more} more", misplaced(&problems[0])),
    }
}

pub fn misplaced((path, how): &(Name, LayoutProblem)) -> String {
    let how = match how {
        LayoutProblem::OutsideSeal => "is in a location that the signature cannot cover",
        LayoutProblem::NotALink => "should be a symlink",
        LayoutProblem::NotADirectory => "should be a directory",
        LayoutProblem::NotAPlainFile => "should be a regular file",
        LayoutProblem::NotToCurrentVersion => {
            return format!("{path} should be a symlink to Versions/Current/{path}");
        }
        LayoutProblem::NoCurrentVersion => "should be a symlink to a version directory next to it",
        LayoutProblem::LinkLeadsOut => "is a symlink that is broken or points outside the bundle",
        LayoutProblem::LinkToUnsealed => "is a symlink to a file that the signature does not cover",
        LayoutProblem::NoMainFile => {
            "needs both an Info.plist and an executable that are regular files"
        }
        LayoutProblem::DamagedInfo => {
            "is not a valid property list, so the bundle's executable is unknown"
        }
        LayoutProblem::NoInfo => "is missing, and a framework requires one",
        LayoutProblem::Attribute(attribute) => {
            return format!("{path} {}", StrictError::Attribute(*attribute));
        }
    };
    format!("{path} {how}")
}

/// The text follows the file name.
impl Display for StrictError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use StrictError::*;
        match self {
            Fat64Header => write!(f, "has a fat64 header, which codesign does not support"),
            GapBefore(arch) => write!(
                f,
                "is a universal binary with a gap before its {arch} slice that the slice's \
                 alignment does not allow"
            ),
            DataBefore(arch) => write!(
                f,
                "is a universal binary with data in the padding before its {arch} slice"
            ),
            DataAfterSlices => write!(f, "is a universal binary with data after its last slice"),
            DataAfterLinkEdit(arch) => write!(
                f,
                "has data after the __LINKEDIT segment of its {arch} code"
            ),
            UnsignedSlice(arch) => write!(f, "is not signed for {arch}"),
            TeamsDiffer => write!(
                f,
                "has architectures that are signed with different Team IDs"
            ),
            StaleBlob(arch) => write!(
                f,
                "has entitlements, requirements or constraints for {arch} that changed after \
                 signing"
            ),
            NeedsTeam(arch) => write!(
                f,
                "is signed ad hoc for {arch}, but its launch constraint requires a Team ID"
            ),
            SignsAbsentSeal => write!(f, "was signed as the main executable of another bundle"),
            Attribute(attribute) => write!(
                f,
                "has the extended attribute {} (`xattr -d` removes it)",
                attribute.name()
            ),
        }
    }
}

fn seal_damage(damage: &SealDamage) -> String {
    match damage {
        SealDamage::Gone => "_CodeSignature/CodeResources is missing".into(),
        SealDamage::Unreadable(why @ crate::model::Unreadable::Io(_)) => {
            format!("one of its files {why}")
        }
        SealDamage::Unreadable(why) => format!("_CodeSignature/CodeResources {why}"),
        SealDamage::NotSignedBy(main) => {
            format!("{main} has no signature that covers the bundle's resources")
        }
        SealDamage::Obsolete(ObsoleteSeal::FirstVersion) => {
            "the signature uses the obsolete version 1 resource envelope".into()
        }
        SealDamage::Obsolete(ObsoleteSeal::Omits(pattern)) => {
            format!("the signature omits {pattern} with a custom resource rule, which is obsolete")
        }
        SealDamage::Obsolete(ObsoleteSeal::NoRuleForAll) => {
            "its custom resource rules do not cover every file, which is obsolete".into()
        }
        SealDamage::Code(path, flaw) => format!("{path} {flaw}"),
        SealDamage::Files(files) => match files.len() - 1 {
            0 => difference(&files[0]),
            more => format!("{}, and {} more", difference(&files[0]), more),
        },
    }
}

pub fn difference((path, difference): &(Name, Difference)) -> String {
    let how = match difference {
        Difference::Changed => "was modified",
        Difference::OtherCode => "is unsigned or was re-signed after the bundle was signed",
        Difference::Added => "was added",
        Difference::Missing => "is missing",
    };
    format!("{path} {how}")
}

impl Display for SealObstacle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use SealObstacle::*;
        match self {
            NotABundle(dir) => write!(
                f,
                "codesign would treat {dir} as a bundle, but it does not have a bundle's layout; \
                 move the directory into the app's Resources directory"
            ),
            Malformed(bundle, problems) => {
                write!(f, "in {}, {}", bundle.leaf(), first_problem(problems))
            }
            Rejected(path, flaw) => write!(f, "{path} {flaw}"),
            NameNotText(path) => write!(
                f,
                "the file name {path} cannot be stored in a code signature"
            ),
            DamagedCode(path) => write!(
                f,
                "{path} was modified after it was signed; run `dyldoc fix --resign` to accept the \
                 change"
            ),
            NeedsProfile(platform) => write!(f, "{platform} does not run ad hoc signed code"),
            WithoutCertificate(regression) => {
                write!(
                    f,
                    "an ad hoc signature would replace the developer certificate, and \
                     then {regression}"
                )
            }
        }
    }
}
