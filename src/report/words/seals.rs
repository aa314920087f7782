//! What is wrong with a seal, and why none can be made.

use std::fmt::{self, Display, Formatter};

use crate::model::*;

pub fn headline(issue: &SealIssue, file: &Name) -> String {
    match issue {
        SealIssue::Malformed(faults) => {
            format!("no seal of {file} can hold: {}", first_fault(faults))
        }
        SealIssue::Broken(damage) => {
            format!("the seal of {file} is broken: {}", seal_damage(damage))
        }
        SealIssue::Refused(flaw) => format!("macOS refuses the signature of {file}: it {flaw}"),
    }
}

fn first_fault(faults: &[(Name, Misplaced)]) -> String {
    match faults.len() - 1 {
        0 => misplaced(&faults[0]),
        more => format!("{}, and {more} more", misplaced(&faults[0])),
    }
}

pub fn misplaced((path, how): &(Name, Misplaced)) -> String {
    let how = match how {
        Misplaced::OutsideSeal => "lies where no seal covers it",
        Misplaced::NotALink => "should be a symbolic link",
        Misplaced::NotADirectory => "should be a directory",
        Misplaced::NotAPlainFile => "should be a regular file",
        Misplaced::NotToCurrentVersion => {
            return format!("{path} should be a link to Versions/Current/{path}");
        }
        Misplaced::NoCurrentVersion => "should be a link that holds only the name of a version",
        Misplaced::LinkLeadsOut => "is a link that leads nowhere, or out of the bundle",
        Misplaced::LinkToUnsealed => "is a link to a file that the seal leaves out",
        Misplaced::NoMainFile => "lacks its Info.plist or its executable, as a plain file",
        Misplaced::DamagedInfo => "is no property list, so nothing names the bundle's executable",
        Misplaced::NoInfo => "is missing, and without it a framework is not a bundle",
        Misplaced::Attribute(attribute) => {
            return format!("{path} {}", CodeFlaw::Attribute(*attribute));
        }
    };
    format!("{path} {how}")
}

/// It reads on from the file's name.
impl Display for CodeFlaw {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use CodeFlaw::*;
        match self {
            WideTable => write!(f, "has a fat64 header, which codesign does not read"),
            GapBefore(arch) => write!(
                f,
                "has a gap before its {arch} slice that the slice's alignment does not allow"
            ),
            DataBefore(arch) => write!(f, "has data in the padding before its {arch} slice"),
            DataAfterSlices => write!(f, "has data after its last slice"),
            DataAfterLinkEdit(arch) => write!(f, "does not end with __LINKEDIT for {arch}"),
            UnsignedSlice(arch) => write!(f, "is not signed for {arch}"),
            TeamsDiffer => write!(f, "has slices that are not signed by the same team"),
            StaleBlob(arch) => write!(
                f,
                "has entitlements, requirements or constraints for {arch} that changed after signing"
            ),
            NeedsTeam(arch) => write!(
                f,
                "is signed ad hoc for {arch}, but its launch constraint demands a team"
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
        SealDamage::NotSignedBy(main) => format!("{main} has no signature that covers it"),
        SealDamage::Obsolete(Weakness::FirstVersion) => {
            "it is of version 1, which is obsolete".into()
        }
        SealDamage::Obsolete(Weakness::Omits(pattern)) => {
            format!("it omits {pattern} by a custom rule, which is obsolete")
        }
        SealDamage::Obsolete(Weakness::NoRuleForAll) => {
            "its custom rules do not cover every file, which is obsolete".into()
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
        Difference::Changed => "has changed",
        Difference::OtherCode => "is not the signed code that was sealed",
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
                "codesign would take {dir} for a bundle, and it is not laid out as one; move it to Resources"
            ),
            Malformed(bundle, faults) => write!(f, "in {}, {}", bundle.leaf(), first_fault(faults)),
            Refused(path, flaw) => write!(f, "{path} {flaw}"),
            NameNotText(path) => write!(f, "a seal cannot hold the name of {path}"),
            DamagedCode(path) => write!(
                f,
                "{path} was changed after it was signed; `dyldoc fix --resign` approves that"
            ),
            NeedsProfile(platform) => write!(f, "{platform} runs nothing that is signed ad hoc"),
            WithoutCertificate(harm) => write!(f, "without its certificate, {harm}"),
        }
    }
}
