//! Guesses why a logged load found no file at all.
//!
//! The only evidence is the form of the dependency's name (`@rpath/...`, a bare soname, an absolute
//! path) and the paths that the loader lists as tried. The causes are ordered likeliest first. A
//! name's [`Anchor`] is what it is relative to. `Remote` is a step to take on the machine
//! that the log came from.

use bstr::ByteSlice;

use crate::loader::{self, Anchor, Loader, dyld};
use crate::model::Advice::{Build, Remote};
use crate::model::log::{LoggedError, LoggedReason};
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::providers::{self, LibraryToInstall};
use crate::package::{app, builds, managers};

/// A logged error about the library `name`.
struct Absence<'a> {
    error: &'a LoggedError,
    name: &'a Name,
    loader: &'static dyn Loader,
}

/// Adds the likely causes, and the advice for each, to `finding`.
pub fn explain(error: &LoggedError, installers: &Installers, finding: &mut Finding) {
    let Some(name) = &error.dependency else {
        return;
    };
    // Any reason but "not found" means that glibc did open a file, so there is nothing to guess.
    if let Some(reason) = error.reason.as_ref().filter(|reason| !reason.is_empty())
        && error.format() == Format::Elf
        && error.meaning != LoggedReason::NotFound
    {
        let note = Note::LoaderReason(error.runtime, reason.clone());
        finding.notes.push(note);
        return;
    }
    let loader = loader::for_runtime(error.runtime);
    let absence = Absence {
        error,
        name,
        loader,
    };
    for cause in absence.likely_causes() {
        super::add_new(&mut finding.advice, absence.advice_for(&cause, installers));
        finding.causes.push(cause);
    }
}

impl Absence<'_> {
    fn likely_causes(&self) -> Vec<Cause> {
        if self.has_foreign_token() {
            let mut causes = vec![Cause::OriginInRpath(None)];
            if self.has_list_in_rpath() {
                causes.push(Cause::RpathMisses(RpathMisses::ContainsColon));
            }
            return causes;
        }
        let mut causes = self.causes_from_name();
        if let Some(app) = self.app_that_should_embed() {
            let is_guess = true;
            causes.insert(0, Cause::NotEmbedded { app, is_guess });
        }
        causes
    }

    fn tried_paths(&self) -> impl Iterator<Item = &Name> {
        self.error.tried.iter().map(|tried| &tried.path)
    }

    /// A colon in a path that was tried suggests an rpath that is a list of directories.
    fn has_list_in_rpath(&self) -> bool {
        self.tried_paths().any(|path| path.contains(&b':'))
    }

    /// Whether a Mach-O path has a token such as `$ORIGIN`. It may be in any component, because
    /// dyld may have put the working directory before it.
    fn has_foreign_token(&self) -> bool {
        let paths = self.tried_paths().chain([self.name]);
        let mut parts = paths.flat_map(|path| path.split(|byte| b"/:".contains(byte)));
        self.error.format() == Format::MachO
            && parts.any(|part| self.loader.correct_origin_token(&Name::new(part)).is_some())
    }

    /// Returns the client's app, if the library was expected in an app's `Frameworks` directory.
    fn app_that_should_embed(&self) -> Option<Name> {
        let app = app::enclosing(self.error.image.as_ref()?).last()?;
        let tail = self.loader.leaf_or_framework_path(self.name);
        let is_likely = match self.loader.anchor(self.name) {
            // dyld2 (macOS 11 and earlier) does not list the paths that it tried.
            Anchor::Rpaths if self.error.tried.is_empty() => {
                self.error.meaning != LoggedReason::NoRpaths && self.loader.is_framework(self.name)
            }
            Anchor::Rpaths => self.tried_paths().map(Name::normalized).any(|path| {
                let dir = path.before(&tail).unwrap_or_default();
                app::enclosing(&path).next().is_some() && dir.leaf() == "Frameworks"
            }),
            Anchor::ExecutableDir(_) | Anchor::OwnDir(_) => self.name.contains_str("/Frameworks/"),
            _ => false,
        };
        is_likely.then_some(app)
    }

    fn causes_from_name(&self) -> Vec<Cause> {
        let (name, is_dlopen) = (self.name, self.error.is_opened_directly());
        let rpath_relative_path = self.loader.rpath_relative_path(name);
        match self.loader.anchor(name) {
            Anchor::Rpaths if let Some(tail) = rpath_relative_path => vec![self.rpath_cause(tail)],
            Anchor::Rpaths | Anchor::OwnDir(_) | Anchor::ExecutableDir(_) => {
                vec![Cause::NotInstalled(NotInstalled::LoggedBesideClient)]
            }
            _ if is_dlopen && name.contains(&b'/') => {
                vec![Cause::NotInstalled(NotInstalled::LoggedOpened)]
            }
            _ if is_dlopen || rpath_relative_path.is_some() => self.bare_name_causes(),
            Anchor::WorkingDirectory => vec![Cause::RelativePath(RelativePath::LoggedName)],
            Anchor::Absolute => self.absolute_path_causes(),
        }
    }

    /// Infers the client's rpaths from the paths that dyld tried for `@rpath/TAIL`.
    fn rpath_cause(&self, tail: &[u8]) -> Cause {
        let (error, loader) = (self.error, self.loader);
        let mut from_rpaths = Vec::from_iter(self.tried_paths());
        if loader.runtime() == Runtime::MacOs {
            from_rpaths.retain(|path| !dyld::is_default_candidate(path, tail));
        }
        if error.meaning == LoggedReason::NoRpaths {
            Cause::NoRpath(NoRpath::LogSaysSo)
        } else if from_rpaths.is_empty() && !error.tried.is_empty() && !error.cut_off {
            Cause::NoRpath(NoRpath::LogShowsOnlyDefaults)
        } else if let Some(path) = from_rpaths.iter().find(|path| loader.is_relative(path)) {
            Cause::RelativePath(RelativePath::LoggedCandidate((*path).clone()))
        } else if from_rpaths.is_empty() {
            Cause::RpathMisses(RpathMisses::LogIsInconclusive)
        } else {
            Cause::RpathMisses(RpathMisses::LogShowsRpaths)
        }
    }

    /// The causes for a name without a directory, such as `libz.so.1`.
    fn bare_name_causes(&self) -> Vec<Cause> {
        let (error, name) = (self.error, self.name);
        let mut causes = vec![Cause::NotInstalled(NotInstalled::LoggedBareName)];
        // A versioned soname may belong to another release of the library than the distribution's.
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

    fn absolute_path_causes(&self) -> Vec<Cause> {
        let (name, leaf) = (self.name, self.name.leaf());
        let mut causes = Vec::new();
        if self.loader.is_system(name) {
            causes.push(Cause::NotInstalled(NotInstalled::LoggedSystemLibrary));
        } else if providers::product_that_installs(name).is_some() {
            causes.push(Cause::NotInstalled(NotInstalled::LoggedPackage));
        } else if managers::is_upgraded_in_place(name) {
            // An upgrade changes a name that contains a version number, as in `libssl.1.1.dylib`.
            if leaf.windows(2).any(|it| matches!(it, [b'.', b'0'..=b'9'])) {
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

    fn advice_for(&self, cause: &Cause, installers: &Installers) -> Vec<Advice> {
        let (loader, name) = (self.loader, self.name);
        let fix = Remote(RemoteStep::FixWithSearch(super::remote_subject(self.error)));
        // A package manager runs `ldconfig` itself, but `make install` does not.
        let may_need_ldconfig = loader.runtime() == Runtime::Glibc && !providers::is_known(name);
        match cause {
            Cause::OriginInRpath(_) if self.has_list_in_rpath() => vec![fix],
            Cause::OriginInRpath(_) => vec![fix, Build(BuildChange::ReplaceForeignToken)],
            Cause::RpathMisses(RpathMisses::ContainsColon) => {
                vec![Build(BuildChange::OneRpathForEachDir)]
            }
            Cause::RpathMisses(RpathMisses::OpenedIfInstalled(_)) => {
                let set_variable = Advice::AddDirToEnvVar(loader.suggest_env_var(None, name).name);
                if may_need_ldconfig {
                    vec![Remote(RemoteStep::RefreshCache), set_variable]
                } else {
                    vec![set_variable]
                }
            }
            Cause::RpathMisses(RpathMisses::IfInstalled) if may_need_ldconfig => {
                vec![Remote(RemoteStep::RefreshCache), fix]
            }
            Cause::NotEmbedded { .. } => vec![Advice::Embed(None)],
            Cause::VersionSkew(VersionSkew::LoggedSoname(None)) => Vec::new(),
            // Embedding is the only advice, because a device cannot load a file outside the app.
            _ if self.app_that_should_embed().is_some() => Vec::new(),
            Cause::VersionSkew(_) => vec![Remote(RemoteStep::ReinstallClient)],
            Cause::NotInstalled(NotInstalled::LoggedBesideClient) => vec![fix],
            Cause::NotInstalled(NotInstalled::LoggedSystemLibrary) => {
                vec![Build(BuildChange::RebuildForRelease)]
            }
            Cause::NotInstalled(_) => self.install_advice(installers),
            _ if loader.anchor(name) == Anchor::Rpaths => {
                let mut advice = Vec::new();
                if providers::is_known(name) {
                    advice = self.install_advice(installers);
                }
                advice.extend([fix, Build(BuildChange::ShipWithRpath)]);
                advice
            }
            _ => vec![fix],
        }
    }

    /// Returns advice to install the packages that provide the library.
    fn install_advice(&self, installers: &Installers) -> Vec<Advice> {
        let mut paths = self.tried_paths().chain([self.name]);
        let library = LibraryToInstall {
            loader: self.loader,
            format: self.error.format(),
            name: self.name,
            arch: self.error.arch,
            siblings: &[],
            looks_in_homebrew: self.error.is_opened_directly()
                || paths.any(managers::is_in_homebrew_prefix),
        };
        providers::advice(&library, installers)
    }
}
