//! Converts the loader's stated reasons for rejecting a file into causes and advice.
//! `format::log` has already classified each reason by its wording.

use crate::model::Advice::{Build, Remote};
use crate::model::log::{LoggedError, LoggedReason};
use crate::model::*;

/// Adds one cause for each kind of rejection. Such an entry is often the only useful one among many
/// that say "no such file".
pub fn explain(error: &LoggedError, finding: &mut Finding) {
    let mut rejections: Vec<_> = error.rejections.iter().collect();
    // Put unreadable files last: a sandbox makes every candidate unreadable, even one that does not
    // exist.
    rejections.sort_by_key(|(code, _)| *code == Code::UnreadableFile);
    for (code, stated) in rejections {
        if !finding.has_cause(*code) {
            let (cause, advice) = cause_and_advice(error, *code, stated.clone());
            finding.causes.push(cause);
            finding.advice.extend(advice);
        }
    }
    if error.may_be_for_other_os {
        let cause = Cause::WrongSystem(WrongSystem::LoggedLibrary);
        finding.causes.push(cause);
        finding.advice.push(Advice::GetBuildForSystem);
    }
}

fn cause_and_advice(
    error: &LoggedError,
    code: Code,
    stated: LoggedRejection,
) -> (Cause, Vec<Advice>) {
    // `have` is what the loader says the file has: its architecture, or its duplicate rpath.
    let (file, have) = (stated.file.clone(), stated.have.clone());
    match code {
        Code::DuplicateRpath => {
            let mut advice = vec![Remote(RemoteStep::DropRepeatedRpaths(file.clone()))];
            advice.extend(have.map(|rpath| Remote(RemoteStep::DeleteRpath { file, rpath })));
            let cause = Cause::DuplicateRpath(Some(RepeatedRpath::Logged(stated)));
            (cause, advice)
        }
        Code::WrongArch => (
            Cause::WrongArch(Rejected::Logged(stated)),
            vec![Remote(RemoteStep::InstallForArch(have.zip(error.arch)))],
        ),
        Code::WrongPlatform => (
            Cause::WrongPlatform(Rejected::Logged(stated)),
            vec![Build(BuildChange::EmbedForPlatform)],
        ),
        Code::IncompatibleVersion => (
            Cause::IncompatibleVersion(IncompatibleVersion::Logged(stated)),
            vec![Remote(RemoteStep::InstallNewer)],
        ),
        Code::Quarantined => (
            Cause::Quarantined(Quarantined::Logged(stated)),
            vec![Remote(RemoteStep::Unquarantine(file))],
        ),
        Code::InvalidSignature => (
            Cause::InvalidSignature(Some(stated)),
            vec![Remote(RemoteStep::Sign(file))],
        ),
        Code::LibraryValidation => {
            let advice = vec![
                Remote(RemoteStep::SignWithIdentity(file)),
                Build(BuildChange::DisableLibraryValidation),
            ];
            (Cause::LibraryValidation(Rejected::Logged(stated)), advice)
        }
        Code::RelativePath => (
            Cause::RelativePath(RelativePath::RejectedInLog),
            vec![Build(BuildChange::UseRpathName)],
        ),
        Code::RestrictedProcess => (
            Cause::RestrictedProcess(RestrictedProcess::Logged(stated)),
            vec![Build(BuildChange::UseAbsolutePath)],
        ),
        Code::BrokenSymlink => (
            Cause::BrokenSymlink(BrokenSymlink::Logged(stated)),
            vec![Remote(RemoteStep::InstallAgain)],
        ),
        Code::NotALibrary => (
            Cause::NotALibrary(Rejected::Logged(stated)),
            vec![Remote(RemoteStep::Identify(file))],
        ),
        Code::UnreadableFile => (
            Cause::UnreadableFile(stated),
            vec![Remote(RemoteStep::CheckPermissions)],
        ),
        Code::MinOsTooNew => (
            Cause::MinOsTooNew(MinOsTooNew::Logged(stated)),
            vec![
                Advice::UpgradeMacos,
                Build(BuildChange::SetDeploymentTarget(None)),
            ],
        ),
        _ if error.meaning == LoggedReason::TooManyCommands => {
            (Cause::TooManyCommands, vec![Advice::LinkStatically])
        }
        _ => (
            Cause::MalformedImage(Rejected::Logged(stated)),
            vec![Build(BuildChange::UseCurrentLinker)],
        ),
    }
}
