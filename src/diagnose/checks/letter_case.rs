//! Warns about a library that is found only because the file system is case-insensitive.

use super::ResolvedLink;
use crate::diagnose::Simulation;
use crate::model::{Advice, Finding, Issue};

pub fn check(sim: Simulation, link: &ResolvedLink) -> Option<Finding> {
    if !link.winner.miscased {
        return None;
    }
    let file = link.library.path.clone();
    let finding = link.warning(sim, Issue::OtherCase { file });
    Some(finding.with_advice(Advice::MatchLetterCase))
}
