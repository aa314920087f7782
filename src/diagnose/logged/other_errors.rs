//! The likely cause of each logged error that is not about finding a library.

use crate::loader::{self, Loader};
use crate::model::Advice::{Build, There};
use crate::model::log::{LogKind, LoggedError, Meaning};
use crate::model::*;

pub fn explain(error: &LoggedError, finding: &mut Finding) {
    let loader = loader::for_runtime(error.runtime);
    let (cause, advice) = match error.kind {
        LogKind::Symbol => of_symbol(loader, error),
        LogKind::Version => {
            let is_runtimes = error
                .symbol
                .as_ref()
                .is_some_and(|version| loader.release_of(version).is_some());
            let advice = if is_runtimes {
                Build(BuildChange::BuildOnOlderLibc)
            } else {
                There(RemoteStep::InstallNewerOrReorder)
            };
            (
                Cause::VersionSkew(VersionSkew::LoggedSymbolVersion),
                vec![advice],
            )
        }
        LogKind::Signature | LogKind::Killed => (
            Cause::InvalidSignature(None),
            vec![There(RemoteStep::Sign(error.image.clone()))],
        ),
        LogKind::SecondRuntime | LogKind::SecondClass => (
            Cause::DuplicateLibrary,
            vec![There(RemoteStep::UseOnePackageManager)],
        ),
        LogKind::HeaderFull => (
            Cause::HeaderFull,
            vec![
                There(RemoteStep::ShortenPaths),
                Build(BuildChange::PadHeader),
            ],
        ),
        LogKind::OrphanedVersionNeed => (Cause::OrphanedVersionNeed, Vec::new()),
        LogKind::MisalignedSegment => (
            Cause::MisalignedSegment,
            vec![There(RemoteStep::Realign(super::subject(error).cloned()))],
        ),
        LogKind::Library
        | LogKind::Inserted
        | LogKind::InsertionIgnored
        | LogKind::Searched
        | LogKind::Malformed => return,
    };
    finding.causes.push(cause);
    finding.advice.extend(advice);
}

fn of_symbol(loader: &dyn Loader, error: &LoggedError) -> (Cause, Vec<Advice>) {
    let is_systems = error.format() == Format::MachO
        && error
            .dependency
            .as_ref()
            .is_some_and(|path| loader.is_system(path));
    let (cause, advice) = if let Some(version) = error.built_for {
        (
            Cause::MinOsTooNew(MinOsTooNew::BuiltFor(version)),
            Build(BuildChange::SetDeploymentTarget(None)),
        )
    } else if is_systems {
        (
            Cause::VersionSkew(VersionSkew::LoggedSystemLibrary),
            Build(BuildChange::RebuildForThatSystem),
        )
    } else if error.dependency.is_some() {
        (
            Cause::VersionSkew(VersionSkew::LoggedLibrary),
            There(RemoteStep::InstallMatching),
        )
    } else if error.meaning == Meaning::WeakLibraryAbsent {
        (Cause::WeakLibraryMissing, Build(BuildChange::ImportWeakly))
    } else {
        (
            Cause::VersionSkew(VersionSkew::LoggedAnyImage),
            Build(BuildChange::LinkDefiner(error.format())),
        )
    };
    (cause, vec![advice])
}
