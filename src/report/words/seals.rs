//! Messages about invalid code signatures on bundles, and about bundles that cannot be signed.
//!
//! A bundle's *seal* is `_CodeSignature/CodeResources`, which lists the hash of each file in it. A
//! `StrictError` is a flaw in one Mach-O file that `codesign --verify --strict` rejects.

use std::fmt::{self, Display, Formatter};

use crate::model::*;

pub fn headline(issue: &SealIssue, file: &Name) -> String {
    match issue {
        SealIssue::Malformed(problems) => format!(
            "the bundle layout of {file} is invalid for code signing: {}",
            first_and_count(problems, layout_problem)
        ),
        SealIssue::Broken(damage) => format!(
            "the code signature of {file} is invalid: {}",
            seal_damage(damage)
        ),
        SealIssue::Rejected(flaw) => {
            format!("macOS rejects the code signature of {file}: the file {flaw}")
        }
    }
}

/// Describes the first of `items`, and counts the rest.
fn first_and_count<T>(items: &[T], describe: fn(&T) -> String) -> String {
    let first = describe(&items[0]);
    match items.len() - 1 {
        0 => first,
        more => format!("{first}, and {more} more"),
    }
}

pub fn layout_problem((path, how): &(Name, LayoutProblem)) -> String {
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
        f.write_str(&match self {
            Fat64Header => "has a fat64 header, which codesign does not support".into(),
            GapBefore(arch) => format!(
                "is a universal binary with more padding before its {arch} slice than the slice's \
                 alignment requires"
            ),
            DataBefore(arch) => {
                format!("is a universal binary with data in the padding before its {arch} slice")
            }
            DataAfterSlices => "is a universal binary with data after its last slice".into(),
            DataAfterLinkEdit(arch) => {
                format!("has data after the __LINKEDIT segment of its {arch} code")
            }
            UnsignedSlice(arch) => format!("is not signed for {arch}"),
            TeamsDiffer => "has architectures that are signed with different Team IDs".into(),
            StaleBlob(arch) => format!(
                "has entitlements, requirements or constraints for {arch} that changed after \
                 signing"
            ),
            NeedsTeam(arch) => {
                format!("is signed ad hoc for {arch}, but its launch constraint requires a Team ID")
            }
            SignsAbsentSeal => "was signed as the main executable of a bundle, but is no longer \
                that bundle's executable"
                .into(),
            Attribute(attribute) => format!(
                "has the extended attribute {} (`xattr -d` removes it)",
                attribute.name()
            ),
        })
    }
}

fn seal_damage(damage: &SealDamage) -> String {
    match damage {
        SealDamage::Gone => "_CodeSignature/CodeResources is missing".into(),
        SealDamage::Unreadable(why @ Unreadable::Io(_)) => {
            format!("one of the bundle's files {why}")
        }
        SealDamage::Unreadable(why) => format!("_CodeSignature/CodeResources {why}"),
        SealDamage::NotSignedBy(main) => {
            format!("{main} has no signature that covers the bundle's resources")
        }
        SealDamage::Obsolete(ObsoleteSeal::FirstVersion) => "the signature lists the bundle's \
            files in an obsolete format (version 1 resource envelope)"
            .into(),
        SealDamage::Obsolete(ObsoleteSeal::Omits(pattern)) => format!(
            "the signature omits {pattern} with a custom resource rule, which macOS no longer \
             accepts"
        ),
        SealDamage::Obsolete(ObsoleteSeal::NoRuleForAll) => {
            "the signature's custom resource rules do not cover every file, which macOS no longer \
             accepts"
                .into()
        }
        SealDamage::Code(path, flaw) => format!("{path} {flaw}"),
        SealDamage::Files(files) => first_and_count(files, difference),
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
        f.write_str(&match self {
            NotABundle(dir) => format!(
                "codesign would treat {dir} as a bundle, but it does not have a bundle's layout; \
                 move the directory into the app's Resources directory"
            ),
            Malformed(bundle, problems) => format!(
                "in {}, {}",
                bundle.leaf(),
                first_and_count(problems, layout_problem)
            ),
            Rejected(path, flaw) => format!("{path} {flaw}"),
            NameNotText(path) => {
                format!("the file name {path} cannot be stored in a code signature")
            }
            DamagedCode(path) => format!(
                "{path} was modified after it was signed; run `dyldoc fix --resign` to accept the \
                 change"
            ),
            NeedsProfile(platform) => format!("{platform} does not run ad hoc signed code"),
            WithoutCertificate(regression) => format!(
                "an ad hoc signature would replace the developer certificate, and then \
                 {regression}"
            ),
        })
    }
}
