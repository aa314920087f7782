//! Faults that stop a load after its libraries have been found.

use crate::diagnose::Simulation;
use crate::model::*;

pub fn finding(sim: Simulation, halt: &Halt) -> Finding {
    let finding = Finding {
        loader_message: Some(halt.loader_message.clone().into()),
        ..sim.finding(Issue::Halted(halt.reason), sim.path(halt.image))
    };
    finding.advising(match halt.reason {
        HaltReason::NoSystemLibrary => Advice::LinkSystemLibrary,
        HaltReason::SecondUuid | HaltReason::NoEntryPoint => Advice::LinkAgain,
    })
}
