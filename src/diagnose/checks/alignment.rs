//! Reports ELF segments whose address and file offset do not agree with their alignment, which
//! some glibc versions reject. The usual cause is a faulty patchelf.

use crate::diagnose::Simulation;
use crate::model::elf::{ImageProblem, LoadSegment, Misalignment};
use crate::model::*;

/// How many misaligned segments a finding lists.
const MAX_LISTED: usize = 8;

/// `last_strict_release` is the last glibc version that rejects the file.
pub fn finding(
    sim: Simulation,
    problem: &ImageProblem,
    segments: &[(LoadSegment, Misalignment)],
    last_strict_release: Version,
) -> Finding {
    let (path, context) = (sim.path(problem.image), &sim.graph.context);
    let (LoadSegment { index, .. }, how) = segments[0];
    let by_kernel = context.executable == Some(problem.image);
    let issue = Issue::Misaligned {
        index,
        how,
        by_kernel,
        last_strict_release,
    };
    let mut finding = sim.finding(issue, path);
    for &(segment, how) in segments.iter().take(MAX_LISTED) {
        finding.notes.push(Note::MisalignedSegment(segment, how));
    }
    if !problem.fatal {
        finding.notes.push(Note::AcceptedByRelease(context.version));
    }
    finding.add_remedy(path, Edit::AlignSegments);
    finding.with_advice(Advice::Build(BuildChange::AvoidFaultyPatchelf))
}
