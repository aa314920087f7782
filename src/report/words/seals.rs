//! What is wrong with a seal, and why none can be made.

use std::fmt::{self, Display, Formatter};

use super::optional;
use crate::model::*;

pub fn headline(issue: &SealIssue, file: &Name) -> String {
    match issue {
        SealIssue::Malformed(faults) => {
            let more = optional(Some(faults.len() - 1).filter(|more| *more > 0), |more| {
                format!(", and {more} more")
            });
            format!(
                "no seal of {file} can hold: {}{more}",
                misplaced(&faults[0])
            )
        }
        SealIssue::Broken(damage) => {
            format!("the seal of {file} is broken: {}", seal_damage(damage))
        }
    }
}

fn misplaced((path, how): &(Name, Misplaced)) -> String {
    let how = match how {
        Misplaced::OutsideSeal => "lies where no seal covers it",
        Misplaced::NotALink => "should be a symbolic link",
        Misplaced::LinkLeadsOut => "is a link that leads nowhere, or out of the bundle",
        Misplaced::NoMainFile => "lacks its Info.plist or its executable, as a plain file",
    };
    format!("{path} {how}")
}

fn seal_damage(damage: &SealDamage) -> String {
    match damage {
        SealDamage::Gone => "_CodeSignature/CodeResources is missing".into(),
        SealDamage::Unreadable(why @ crate::model::Unreadable::Io(_)) => {
            format!("one of its files {why}")
        }
        SealDamage::Unreadable(why) => format!("_CodeSignature/CodeResources {why}"),
        SealDamage::NotSignedBy(main) => format!("{main} has no signature that covers it"),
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
            NotABundle(folder) => write!(
                f,
                "codesign would take {folder} for a bundle, and it is not laid out as one; move it to Resources"
            ),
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
