//! Guesses why a logged load found no file at all.
//!
//! The only evidence is the form of the dependency's name (`@rpath/...`, a bare soname, an absolute
//! path) and the paths that the loader lists as tried. The causes are ordered likeliest first.

use bstr::ByteSlice;

use crate::loader::{self, Anchor, Loader, dyld};
use crate::model::log::{LoggedError, LoggedReason};
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::providers::{self, LibraryToInstall};
use crate::package::{app, builds, managers};

/// Adds the likely causes, and the advice for each, to `finding`.
pub fn explain(error: &LoggedError, installers: &Installers, finding: &mut Finding) {
    let Some(name) = &error.dependency else {
        return;
    };
    let loader = loader::for_runtime(error.runtime);
    // Any reason other than "not found" means that glibc did open a file, so there is nothing to
    // guess.
    if let Some(reason) = error.reason.as_ref().filter(|reason| !reason.is_empty())
        && error.format() == Format::Elf
        && error.meaning != LoggedReason::NotFound
    {
        let note = Note::LoaderReason(error.runtime, reason.clone());
        finding.notes.push(note);
        return;
    }
    for cause in likely_causes(loader, error, name) {
        let advice = advice_for(loader, error, name, &cause, installers);
        super::add_new(&mut finding.advice, advice);
        finding.causes.push(cause);
    }
}

/// Returns the possible causes for the dependency `name`, likeliest first.
fn likely_causes(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Vec<Cause> {
    if has_foreign_token(loader, error, name) {
        let mut causes = vec![Cause::OriginInRpath(None)];
        if has_colon_in_path(error) {
            causes.push(Cause::RpathMisses(RpathMisses::ContainsColon));
        }
        return causes;
    }
    let mut causes = causes_from_name(loader, error, name);
    if let Some(app) = app_that_should_embed(loader, error, name) {
        let is_guess = true;
        causes.insert(0, Cause::NotEmbedded { app, is_guess });
    }
    causes
}

/// Whether a path that was tried has a colon, which suggests an rpath that is a list of
/// directories.
fn has_colon_in_path(error: &LoggedError) -> bool {
    error.tried.iter().any(|tried| tried.path.contains(&b':'))
}

/// Returns the client's app, if the library was expected in an app's `Frameworks` directory.
fn app_that_should_embed(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Option<Name> {
    let app = app::enclosing(error.image.as_ref()?).last()?;
    let tail = loader.search_tail(name);
    let is_likely = match loader.anchor(name) {
        // dyld2 (macOS 11 and earlier) does not list the paths that it tried, so only the name is
        // left to go by.
        Anchor::Rpaths if error.tried.is_empty() => {
            error.meaning != LoggedReason::NoRpaths && loader.is_framework(name)
        }
        Anchor::Rpaths => error.tried.iter().any(|tried| {
            let path = tried.path.normalized();
            app::enclosing(&path).next().is_some()
                && path
                    .before(&tail)
                    .is_some_and(|dir| dir.leaf() == "Frameworks")
        }),
        Anchor::ExecutableDir(_) | Anchor::OwnDir(_) => name.contains_str("/Frameworks/"),
        _ => false,
    };
    is_likely.then_some(app)
}

fn causes_from_name(loader: &dyn Loader, error: &LoggedError, name: &Name) -> Vec<Cause> {
    let rpath_tail = loader.rpath_tail(name);
    match loader.anchor(name) {
        Anchor::Rpaths if let Some(tail) = rpath_tail => vec![rpath_cause(loader, error, tail)],
        Anchor::Rpaths | Anchor::OwnDir(_) | Anchor::ExecutableDir(_) => {
            vec![Cause::NotInstalled(NotInstalled::LoggedBesideClient)]
        }
        _ if error.is_opened_directly() && name.contains(&b'/') => {
            vec![Cause::NotInstalled(NotInstalled::LoggedOpened)]
        }
        _ if error.is_opened_directly() || rpath_tail.is_some() => bare_name_causes(error, name),
        Anchor::WorkingDirectory => vec![Cause::RelativePath(RelativePath::LoggedName)],
        Anchor::Absolute => absolute_path_causes(loader, name),
    }
}

/// Whether a Mach-O path has a token such as `$ORIGIN`. It may be in any component, because dyld
/// may have put the working directory before it.
fn has_foreign_token(loader: &dyn Loader, error: &LoggedError, name: &Name) -> bool {
    let mut paths = error.tried.iter().map(|tried| &tried.path).chain([name]);
    error.format() == Format::MachO
        && paths.any(|path| {
            path.split(|byte| b"/:".contains(byte))
                .any(|part| loader.correct_origin_token(&Name::new(part)).is_some())
        })
}

/// Infers the client's rpaths from the paths that dyld tried for `@rpath/TAIL`.
fn rpath_cause(loader: &dyn Loader, error: &LoggedError, tail: &[u8]) -> Cause {
    let tried = error.tried.iter().map(|tried| &tried.path);
    let from_rpaths: Vec<&Name> = tried
        .filter(|path| {
            loader.runtime() != Runtime::MacOs || !dyld::is_default_candidate(path, tail)
        })
        .collect();
    if error.meaning == LoggedReason::NoRpaths {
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

/// The causes for a name without a directory, such as `libz.so.1`.
fn bare_name_causes(error: &LoggedError, name: &Name) -> Vec<Cause> {
    let mut causes = vec![Cause::NotInstalled(NotInstalled::LoggedBareName)];
    let current = providers::listed_soname(name);
    if current.is_some() || (name.contains_str(".so.") && !providers::is_known(name)) {
        causes.push(Cause::VersionSkew(VersionSkew::LoggedSoname(current)));
    }
    causes.push(Cause::RpathMisses(if error.is_opened_directly() {
        RpathMisses::OpenedIfInstalled(error.format())
    } else {
        RpathMisses::IfInstalled
    }));
    causes
}

fn absolute_path_causes(loader: &dyn Loader, name: &Name) -> Vec<Cause> {
    if loader.is_system(name) {
        return vec![Cause::NotInstalled(NotInstalled::LoggedSystemLibrary)];
    }
    if providers::owner_of_dir(name).is_some() {
        return vec![Cause::NotInstalled(NotInstalled::LoggedPackage)];
    }
    let mut causes = Vec::new();
    if managers::is_upgraded_in_place(name) {
        // An upgrade changes a name that contains a version number, as in `libssl.1.1.dylib`.
        if name
            .leaf()
            .windows(2)
            .any(|pair| matches!(pair, [b'.', b'0'..=b'9']))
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
    let fix = Advice::Remote(RemoteStep::FixWithSearch(super::remote_subject(error)));
    // A package manager runs `ldconfig` itself, but `make install` does not.
    let may_need_ldconfig = loader.runtime() == Runtime::Glibc && !providers::is_known(name);
    let ldconfig = Advice::Remote(RemoteStep::RefreshCache);
    match cause {
        Cause::OriginInRpath(_) if has_colon_in_path(error) => vec![fix],
        Cause::OriginInRpath(_) => vec![fix, Advice::Build(BuildChange::ReplaceForeignToken)],
        Cause::RpathMisses(RpathMisses::ContainsColon) => {
            vec![Advice::Build(BuildChange::OneRpathForEachDir)]
        }
        Cause::RpathMisses(RpathMisses::OpenedIfInstalled(_)) => {
            let add_to_variable = Advice::AddDirToEnvVar(loader.launch_variable(None, name).name);
            if may_need_ldconfig {
                vec![ldconfig, add_to_variable]
            } else {
                vec![add_to_variable]
            }
        }
        Cause::RpathMisses(RpathMisses::IfInstalled) if may_need_ldconfig => vec![ldconfig, fix],
        Cause::NotEmbedded { .. } => vec![Advice::Embed(None)],
        Cause::VersionSkew(VersionSkew::LoggedSoname(None)) => Vec::new(),
        // Embedding is the only advice, because a device cannot load a file from outside the app.
        _ if app_that_should_embed(loader, error, name).is_some() => Vec::new(),
        Cause::VersionSkew(_) => vec![Advice::Remote(RemoteStep::ReinstallClient)],
        Cause::NotInstalled(NotInstalled::LoggedBesideClient) => vec![fix],
        Cause::NotInstalled(NotInstalled::LoggedSystemLibrary) => {
            vec![Advice::Build(BuildChange::RebuildForRelease)]
        }
        Cause::NotInstalled(_) => install_advice(loader, error, name, installers),
        _ if loader.anchor(name) == Anchor::Rpaths => {
            let mut advice = Vec::new();
            if providers::is_known(name) {
                advice = install_advice(loader, error, name, installers);
            }
            advice.extend([fix, Advice::Build(BuildChange::ShipWithRpath)]);
            advice
        }
        _ => vec![fix],
    }
}

/// Returns advice to install the packages that provide the library.
fn install_advice(
    loader: &dyn Loader,
    error: &LoggedError,
    name: &Name,
    installers: &Installers,
) -> Vec<Advice> {
    let mut paths = error.tried.iter().map(|tried| &tried.path).chain([name]);
    let library = LibraryToInstall {
        loader,
        format: error.format(),
        name,
        arch: error.arch,
        siblings: &[],
        looks_in_homebrew: error.is_opened_directly() || paths.any(managers::is_in_homebrew_prefix),
    };
    providers::advice(&library, installers)
}
