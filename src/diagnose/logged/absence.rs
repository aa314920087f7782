//! The likely causes when no file was found at all. Only the form of the name and of the candidates tells.

use bstr::ByteSlice;

use crate::diagnose::locate;
use crate::loader::{self, Anchor, Loader};
use crate::model::log::{LoggedError, Meaning};
use crate::model::*;
use crate::package::{builds, managers};

pub fn explain(error: &LoggedError, finding: &mut Finding) {
    let Some(name) = &error.dependency else {
        return;
    };
    let loader = loader::for_runtime(error.runtime);
    // glibc gives a reason of its own only for a file that it has opened.
    if let Some(reason) = error.reason.as_ref().filter(|reason| !reason.is_empty())
        && error.format() == Format::Elf
        && error.meaning != Meaning::NotFound
    {
        finding
            .notes
            .push(Note::LoadersReason(error.runtime, reason.clone()));
        return;
    }
    for cause in likely_causes(loader, error, name) {
        finding
            .advice
            .extend(advice_for(loader, error, name, &cause));
        finding.causes.push(cause);
    }
}

fn likely_causes(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Vec<Cause> {
    let rpath_tail = loader.rpath_tail(name);
    if has_foreign_token(loader, error, name) {
        return vec![Cause::OriginInRpath(None)];
    }
    match loader.anchor(name) {
        Anchor::Rpaths if let Some(tail) = rpath_tail => vec![of_rpaths(loader, error, tail)],
        Anchor::Rpaths | Anchor::OwnFolder(_) | Anchor::ExecutablesFolder(_) => {
            vec![Cause::NotInstalled(NotInstalled::LoggedBesideClient)]
        }
        _ if error.is_opened_directly() => vec![Cause::NotInstalled(NotInstalled::LoggedOpened)],
        _ if rpath_tail.is_some() => vec![
            Cause::NotInstalled(NotInstalled::LoggedBareName),
            Cause::RpathMisses(RpathMisses::IfInstalled),
        ],
        Anchor::WorkingDirectory => vec![Cause::RelativePath(RelativePath::LoggedName)],
        Anchor::Absolute => of_absolute_name(loader, name),
    }
}

/// The token may be anywhere in a candidate, since a working directory may have been put before it.
fn has_foreign_token(loader: &dyn Loader, error: &LoggedError, name: &Name) -> bool {
    let mut paths = error.tried.iter().map(|tried| &tried.path).chain([name]);
    error.format() == Format::MachO
        && paths.any(|path| {
            path.components()
                .any(|part| loader.respell(&Name::new(part)).is_some())
        })
}

fn of_rpaths(loader: &dyn Loader, error: &LoggedError, tail: &[u8]) -> Cause {
    let tried = error.tried.iter().map(|tried| &tried.path);
    let from_rpaths: Vec<&Name> = tried
        .filter(|path| !loader.is_default_candidate(path, tail))
        .collect();
    if error.meaning == Meaning::NoRpaths {
        Cause::NoRpath(NoRpath::LogSaysSo)
    } else if from_rpaths.is_empty() && !error.tried.is_empty() && !error.cut_off {
        Cause::NoRpath(NoRpath::LogShowsOnlyDefaults)
    } else if let Some(path) = from_rpaths.iter().find(|path| loader.is_relative(path)) {
        Cause::RelativePath(RelativePath::LoggedCandidate((*path).clone()))
    } else if from_rpaths.is_empty() {
        Cause::RpathMisses(RpathMisses::LogShowsNone)
    } else {
        Cause::RpathMisses(RpathMisses::LogShowsSome)
    }
}

fn of_absolute_name(loader: &dyn Loader, name: &Name) -> Vec<Cause> {
    if loader.is_system(name) {
        return vec![Cause::NotInstalled(NotInstalled::LoggedSystemLibrary)];
    }
    let mut causes = Vec::new();
    if managers::is_upgraded_in_place(name) {
        if name
            .leaf()
            .split_str(".")
            .skip(1)
            .any(|part| part.first().is_some_and(u8::is_ascii_digit))
        {
            causes.push(Cause::VersionSkew(VersionSkew::LoggedUpgrade));
        }
        causes.push(Cause::NotInstalled(NotInstalled::LoggedPackage));
    } else {
        causes.push(Cause::StalePath(StalePath::Logged));
        if !builds::is_surely_build_path(name) {
            causes.push(Cause::NotInstalled(NotInstalled::LoggedAbsolutePath));
        }
    }
    causes
}

fn advice_for(loader: &dyn Loader, error: &LoggedError, name: &Name, cause: &Cause) -> Vec<Advice> {
    let fix = Advice::There(RemoteStep::FixWithSearch(super::subject(error).cloned()));
    match cause {
        Cause::OriginInRpath(_) => vec![fix, Advice::Build(BuildChange::ReplaceForeignToken)],
        Cause::VersionSkew(_) => vec![Advice::There(RemoteStep::ReinstallClient)],
        Cause::NotInstalled(NotInstalled::LoggedBesideClient) => vec![fix],
        Cause::NotInstalled(NotInstalled::LoggedSystemLibrary) => {
            vec![Advice::Build(BuildChange::RebuildForRelease)]
        }
        Cause::NotInstalled(_) => vec![Advice::Install {
            source: locate::source_of(loader, name),
            then_fix: false,
        }],
        _ if loader.anchor(name) == Anchor::Rpaths => {
            vec![fix, Advice::Build(BuildChange::ShipWithRpath)]
        }
        _ => vec![fix],
    }
}
