//! Reports the errors with which dyld halts after it has found all libraries, such as a missing
//! entry point.

use crate::diagnose::Simulation;
use crate::model::*;

pub fn finding(sim: Simulation, halt: &FatalError) -> Finding {
    let mut finding = sim.finding(Issue::Halted(halt.reason), sim.path(halt.image));
    finding.loader_message = Some(halt.loader_message.clone().into());
    finding.with_advice(match halt.reason {
        FatalErrorKind::NoSystemLibrary => Advice::LinkSystemLibrary,
        FatalErrorKind::SecondUuid | FatalErrorKind::NoEntryPoint => Advice::LinkAgain,
    })
}
