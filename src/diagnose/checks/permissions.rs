//! Reports a program or library that a container image's user has no permission to run or read.

use crate::diagnose::Simulation;
use crate::model::*;
use crate::vfs::Access;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    if file.path != sim.graph.context.subject {
        return None;
    }
    let user = sim.process.user.as_ref()?;
    // Check the path as written, since it may go through symlinks, and a program's interpreter too.
    let edge = sim.graph.edge_to(sim.graph.node_at(&file.path)?);
    let mut paths = vec![sim.process.absolute(&edge.dependency.name)];
    if image.kind == Kind::Executable {
        paths.extend(image.elf()?.interpreter.clone());
    }
    let access = access_to(image.kind);
    paths.iter().find_map(|path| {
        let barrier = sim.target().access_denied_by(user, path, access)?;
        let finding = sim.finding(Issue::AccessDenied(user.name.clone()), &file.path);
        Some(explain(finding, user, &sim.file(path)?.path, barrier))
    })
}

/// Whether a file is a program in a `bin` or `sbin` directory. An executable elsewhere may be a
/// template, or be meant for another machine.
pub fn is_command(path: &Name, kind: Kind) -> bool {
    kind == Kind::Executable && path.parent().ends_in(&["/bin", "/sbin"])
}

/// The permission needed to load a file of this kind.
pub fn access_to(kind: Kind) -> Access {
    if kind == Kind::Executable {
        Access::Execute
    } else {
        Access::Read
    }
}

/// If the search for `edge` came across a library that the user cannot read, returns `failure` with
/// that as its cause.
pub fn denied_library(sim: Simulation, edge: &Edge, failure: &Finding) -> Option<Finding> {
    let user = sim.process.user.as_ref()?;
    let tried = edge.tried.iter();
    let mut rejected = tried.filter(|attempt| matches!(attempt.outcome, Outcome::Errno(_)));
    rejected.find_map(|attempt| {
        let file = sim.file(&attempt.path)?;
        let path = sim.process.absolute(&attempt.path);
        let barrier = sim.target().access_denied_by(user, &path, Access::Read)?;
        Some(explain(failure.clone(), user, &file.path, barrier))
    })
}

/// Adds the cause and advice. `barrier` is `file` itself, or the directory above it that denies
/// access.
fn explain(finding: Finding, user: &User, file: &Name, barrier: Name) -> Finding {
    let line = DockerfileLine::Permit(barrier.clone());
    let is_directory = barrier != *file;
    let finding = finding.because(Cause::NoPermission {
        user: user.name.clone(),
        barrier,
        is_directory,
    });
    finding.with_advice(Advice::InDockerfile(line))
}
