//! Gives the usual cause and advice for each kind of logged error that is not about finding a
//! library.

use super::symbols;
use crate::loader::{self, glibc};
use crate::model::Advice::{Build, Remote};
use crate::model::log::{LogKind, LoggedError, LoggedReason};
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::providers;

pub fn explain(error: &LoggedError, installers: &Installers, finding: &mut Finding) {
    let loader = loader::for_runtime(error.runtime);
    let (cause, advice) = match error.kind {
        LogKind::Symbol => return add(finding, symbols::explain_symbol(loader, error)),
        LogKind::Version => return add(finding, symbols::explain_version(loader, error)),
        LogKind::ExecutableStack => {
            let file = error.image.clone().filter(|path| path.contains(&b'/'));
            let mut advice = vec![Advice::ClearExecutableStack(file)];
            if loader.runtime() == Runtime::Glibc {
                let value = glibc::tunables_for_executable_stack(None);
                advice.push(Advice::AllowExecutableStack(glibc::TUNABLES, value));
            }
            advice.push(Build(BuildChange::NoExecutableStack));
            (Cause::ExecutableStack(None), advice)
        }
        LogKind::StaticTls => (
            Cause::StaticTls(None),
            vec![
                Advice::LoadAtStart(error.image.clone()),
                Build(BuildChange::DynamicTls),
            ],
        ),
        LogKind::Unmappable => {
            let file = error.image.as_ref().filter(|path| path.is_absolute());
            let advice = Advice::MoveOffMount(file.map(Name::parent));
            (Cause::NoexecMount(None), vec![advice])
        }
        LogKind::Interpreter if error.meaning == LoggedReason::StubLoader => (
            Cause::NotInstalled(NotInstalled::LoaderIsStub),
            vec![Advice::EnableNixLd],
        ),
        LogKind::Interpreter => {
            let paths = error.dependency.iter();
            let packages =
                paths.flat_map(|path| providers::interpreter_advice(loader, path, installers));
            let advice = packages.chain([Advice::ProvideInterpreter, Advice::EnableNixLd]);
            let cause = Cause::NotInstalled(NotInstalled::LoggedInterpreter);
            (cause, advice.collect())
        }
        LogKind::Unexecutable if error.format() == Format::MachO => (
            Cause::LoggedProgramOfOtherArch,
            vec![Advice::GetProgramForMachine],
        ),
        LogKind::Unexecutable => (
            Cause::WrongSystem(WrongSystem::LoggedProgram),
            vec![Advice::GetProgramForMachine],
        ),
        LogKind::Signature | LogKind::Killed => (
            Cause::InvalidSignature(None),
            vec![Remote(RemoteStep::Sign(error.image.clone()))],
        ),
        LogKind::DuplicateOpenMp | LogKind::DuplicateClass => (
            Cause::DuplicateLibrary,
            vec![Remote(RemoteStep::UseOnePackageManager)],
        ),
        LogKind::HeaderFull => (
            Cause::HeaderFull,
            vec![
                Remote(RemoteStep::ShortenPaths),
                Build(BuildChange::PadHeader),
            ],
        ),
        LogKind::OrphanedVersionNeed => (Cause::OrphanedVersionNeed, Vec::new()),
        LogKind::MisalignedSegment => (
            Cause::MisalignedSegment,
            vec![Remote(RemoteStep::Realign(super::remote_subject(error)))],
        ),
        // `rejection` and `absence` explain these.
        LogKind::Library
        | LogKind::Inserted
        | LogKind::InsertionIgnored
        | LogKind::Searched
        | LogKind::Malformed => return,
    };
    finding.causes.push(cause);
    finding.advice.extend(advice);
}

fn add(finding: &mut Finding, explanations: Vec<(Cause, Advice)>) {
    for (cause, advice) in explanations {
        finding.causes.push(cause);
        finding.advice.push(advice);
    }
    // A cause is repeated for each piece of its advice.
    finding.causes.dedup();
}
