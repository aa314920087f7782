//! Checks that glibc can map the `PT_LOAD` segments of an image, and records a problem if not.
//!
//! A segment's address and file offset must agree modulo the page size. A *strict* release of glibc
//! also requires them to agree modulo `p_align`, which must be a multiple of the page size.

use super::walk::GlibcWalk;
use super::{message, policy};
use crate::loader::elf::files::elf_of;
use crate::model::NodeId;
use crate::model::elf::{ImageProblemKind, Misalignment};

pub fn check(walk: &mut GlibcWalk, node: NodeId) {
    let Some(elf) = elf_of(&walk.graph, node) else {
        return;
    };
    // The executable is mapped by the kernel, which requires only page alignment.
    let by_kernel = walk.graph.context.executable == Some(node);
    let mut segments = Vec::new();
    for segment in &elf.segments {
        if let Some(problem) = Misalignment::of(segment)
            && (!by_kernel || problem == Misalignment::OffsetBreaksPageSize)
        {
            segments.push((*segment, problem));
        }
    }
    // The worst misalignment sorts first.
    segments.sort_by_key(|(_, problem)| *problem);
    let Some(&(_, worst)) = segments.first() else {
        return;
    };
    let is_strict = walk.state.glibc.checks_p_align;
    let fatal = is_strict || worst == Misalignment::OffsetBreaksPageSize;
    // If this glibc accepts the file, show what a strict one would print.
    let message = (!by_kernel)
        .then(|| message::misaligned(&walk.graph, node, &segments, is_strict || !fatal));
    let kind = ImageProblemKind::Misaligned {
        segments,
        last_strict_release: policy::LAST_TO_CHECK_P_ALIGN,
    };
    walk.add_problem(node, kind, fatal, message);
}
