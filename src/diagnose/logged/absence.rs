//! The likely causes when no file was found at all. Only the form of the name and of the candidates tells.

use bstr::ByteSlice;

use crate::loader::dyld;
use crate::loader::{self, Anchor, Loader};
use crate::model::log::{LoggedError, Meaning};
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::providers::{self, LibraryToInstall};
use crate::package::{app, builds, managers};

pub fn explain(error: &LoggedError, installers: &Installers, finding: &mut Finding) {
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
        let advice = advice_for(loader, error, name, &cause, installers);
        super::add_new(&mut finding.advice, advice);
        finding.causes.push(cause);
    }
}

fn likely_causes(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Vec<Cause> {
    if has_foreign_token(loader, error, name) {
        let holds_colon = error.tried.iter().any(|tried| tried.path.contains(&b':'));
        let colon = holds_colon.then_some(Cause::RpathMisses(RpathMisses::HoldsColon));
        return std::iter::once(Cause::OriginInRpath(None))
            .chain(colon)
            .collect();
    }
    let unembedded = app_that_lacks(loader, error, name).map(|app| Cause::NotEmbedded {
        app,
        is_guess: true,
    });
    unembedded
        .into_iter()
        .chain(by_form_of_name(loader, error, name))
        .collect()
}

/// The app that looked for a library in its own directory for frameworks. dyld2 lists no paths, so there the name decides.
fn app_that_lacks(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Option<Name> {
    let app = app::enclosing(error.image.as_ref()?).last()?;
    let tail = loader.search_tail(name);
    let is_place_to_embed = |path: Name| {
        app::enclosing(&path).next().is_some()
            && path
                .before(&tail)
                .is_some_and(|dir| dir.leaf() == "Frameworks")
    };
    let is_likely = match loader.anchor(name) {
        Anchor::Rpaths if error.tried.is_empty() => {
            error.meaning != Meaning::NoRpaths && loader.is_framework(name)
        }
        Anchor::Rpaths => error
            .tried
            .iter()
            .any(|tried| is_place_to_embed(tried.path.normalized())),
        Anchor::ExecutablesDir(_) | Anchor::OwnDir(_) => name.contains_str("/Frameworks/"),
        _ => false,
    };
    is_likely.then_some(app)
}

fn by_form_of_name(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Vec<Cause> {
    let rpath_tail = loader.rpath_tail(name);
    match loader.anchor(name) {
        Anchor::Rpaths if let Some(tail) = rpath_tail => vec![of_rpaths(loader, error, tail)],
        Anchor::Rpaths | Anchor::OwnDir(_) | Anchor::ExecutablesDir(_) => {
            vec![Cause::NotInstalled(NotInstalled::LoggedBesideClient)]
        }
        _ if error.is_opened_directly() && name.contains(&b'/') => {
            vec![Cause::NotInstalled(NotInstalled::LoggedOpened)]
        }
        _ if error.is_opened_directly() || rpath_tail.is_some() => of_bare_name(error, name),
        Anchor::WorkingDirectory => vec![Cause::RelativePath(RelativePath::LoggedName)],
        Anchor::Absolute => of_absolute_name(loader, name),
    }
}

/// The token may be anywhere in a candidate, since a working directory may have been put before it.
fn has_foreign_token(loader: &dyn Loader, error: &LoggedError, name: &Name) -> bool {
    let mut paths = error.tried.iter().map(|tried| &tried.path).chain([name]);
    error.format() == Format::MachO
        && paths.any(|path| {
            path.split(|byte| b"/:".contains(byte))
                .any(|part| loader.respell(&Name::new(part)).is_some())
        })
}

fn of_rpaths(loader: &dyn Loader, error: &LoggedError, tail: &[u8]) -> Cause {
    let tried = error.tried.iter().map(|tried| &tried.path);
    let from_rpaths: Vec<&Name> = tried
        .filter(|path| {
            loader.runtime() != Runtime::MacOs || !dyld::is_default_candidate(path, tail)
        })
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

fn of_bare_name(error: &LoggedError, name: &Name) -> Vec<Cause> {
    let mut causes = vec![Cause::NotInstalled(NotInstalled::LoggedBareName)];
    let current = providers::current_soname(name);
    if current.is_some() || name.contains_str(".so.") && !providers::is_known(name) {
        causes.push(Cause::VersionSkew(VersionSkew::LoggedSoname(current)));
    }
    causes.push(Cause::RpathMisses(match error.is_opened_directly() {
        true => RpathMisses::OpenedIfInstalled(error.format()),
        false => RpathMisses::IfInstalled,
    }));
    causes
}

fn of_absolute_name(loader: &dyn Loader, name: &Name) -> Vec<Cause> {
    if loader.is_system(name) {
        return vec![Cause::NotInstalled(NotInstalled::LoggedSystemLibrary)];
    }
    if providers::owner_of_dir(name).is_some() {
        return vec![Cause::NotInstalled(NotInstalled::LoggedPackage)];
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

fn advice_for(
    loader: &dyn Loader,
    error: &LoggedError,
    name: &Name,
    cause: &Cause,
    installers: &Installers,
) -> Vec<Advice> {
    let fix = Advice::There(RemoteStep::FixWithSearch(super::remote_subject(error)));
    // A package manager refreshes the cache itself, and `make install` does not.
    let refresh = (loader.runtime() == Runtime::Glibc && !providers::is_known(name))
        .then_some(Advice::There(RemoteStep::RefreshCache));
    let lack = LibraryToInstall {
        loader,
        format: error.format(),
        name,
        arch: error.arch,
        siblings: &[],
        looks_in_homebrew: error
            .tried
            .iter()
            .map(|tried| &tried.path)
            .chain([name])
            .any(managers::is_in_homebrew_prefix)
            || error.is_opened_directly(),
    };
    match cause {
        Cause::OriginInRpath(_) if error.tried.iter().any(|tried| tried.path.contains(&b':')) => {
            vec![fix]
        }
        Cause::OriginInRpath(_) => vec![fix, Advice::Build(BuildChange::ReplaceForeignToken)],
        Cause::RpathMisses(RpathMisses::HoldsColon) => {
            vec![Advice::Build(BuildChange::OneRpathForEachDir)]
        }
        Cause::RpathMisses(RpathMisses::OpenedIfInstalled(_)) => {
            let variable = loader.launch_variable(None, name).name;
            refresh
                .into_iter()
                .chain([Advice::NameDirIn(variable)])
                .collect()
        }
        Cause::RpathMisses(RpathMisses::IfInstalled) if refresh.is_some() => {
            refresh.into_iter().chain([fix]).collect()
        }
        Cause::NotEmbedded { .. } => vec![Advice::Embed(None)],
        Cause::VersionSkew(VersionSkew::LoggedSoname(None)) => Vec::new(),
        // No edit could lead a device to a file outside the app.
        _ if app_that_lacks(loader, error, name).is_some() => Vec::new(),
        Cause::VersionSkew(_) => vec![Advice::There(RemoteStep::ReinstallClient)],
        Cause::NotInstalled(NotInstalled::LoggedBesideClient) => vec![fix],
        Cause::NotInstalled(NotInstalled::LoggedSystemLibrary) => {
            vec![Advice::Build(BuildChange::RebuildForRelease)]
        }
        Cause::NotInstalled(_) => providers::advice(&lack, installers),
        _ if loader.anchor(name) == Anchor::Rpaths => {
            let known = providers::is_known(name).then(|| providers::advice(&lack, installers));
            known
                .into_iter()
                .flatten()
                .chain([fix, Advice::Build(BuildChange::ShipWithRpath)])
                .collect()
        }
        _ => vec![fix],
    }
}
