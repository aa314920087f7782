//! A segment whose address and file offset disagree with its alignment.

use crate::diagnose::Simulation;
use crate::model::elf::{Misalignment, Objection, Segment};
use crate::model::*;

const MAX_LISTED: usize = 8;

pub fn finding(
    sim: Simulation,
    objection: &Objection,
    segments: &[(Segment, Misalignment)],
    last_strict_release: Version,
) -> Finding {
    let (path, context) = (sim.path(objection.image), &sim.graph.context);
    let (Segment { index, .. }, how) = segments[0];
    let by_kernel = context.executable == Some(objection.image);
    let mut finding = sim.finding(
        Issue::Misaligned {
            index,
            how,
            by_kernel,
            last_strict_release,
        },
        path,
    );
    finding.notes.extend(
        segments
            .iter()
            .take(MAX_LISTED)
            .map(|&(segment, how)| Note::MisalignedSegment(segment, how)),
    );
    if !objection.fatal {
        finding.notes.push(Note::AcceptedByRelease(context.version));
    }
    finding
        .remedies
        .push(Remedy::edit(path, Edit::AlignSegments));
    finding.advising(Advice::Build(BuildChange::OtherPatchelf))
}
