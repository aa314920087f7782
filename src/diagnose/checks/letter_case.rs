//! A library that is found only because the volume ignores letter case.

use super::Link;
use crate::diagnose::Simulation;
use crate::model::{Advice, Finding, Issue};

pub fn check(sim: Simulation, link: &Link) -> Option<Finding> {
    let file = link.winner.miscased.then(|| link.library.path.clone())?;
    Some(
        link.warning(sim, Issue::Miscased { file })
            .advising(Advice::SpellAlike),
    )
}
