//! What to do about a library that was not loaded: the change by hand, the change in the build, and the way out where
//! no edit helps.

use super::evidence::Missing;
use crate::diagnose::locate::{self, Match, Nearness};
use crate::loader::glibc;
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::providers::{self, Lack};
use crate::package::{bazel, builds, managers};

pub fn advice(missing: &Missing, finding: &Finding) -> Vec<Advice> {
    if let Some(best) = missing.best().filter(|_| missing.is_opened_by_name()) {
        return for_dlopen(missing, best);
    }
    let mut advice = Vec::from_iter(
        link_restoring(missing)
            .or_else(|| cache_refresh(missing))
            .or_else(|| homebrew_upgrade(missing)),
    );
    if finding.has_cause(Code::NotEmbedded) {
        let library = missing.best().filter(|best| best.fits());
        advice.push(Advice::Embed(
            library.and_then(|best| embedding(missing, best)),
        ));
    }
    match finding.remedies.first() {
        Some(remedy) if !remedy.rivals.is_empty() => {
            advice.push(Advice::ChooseAmong(remedy.tied_libraries()))
        }
        Some(remedy) => advice.extend(for_remedy(missing, remedy)),
        None => {
            advice.extend(
                finding
                    .causes
                    .iter()
                    .flat_map(|cause| ways_out(missing, finding, cause)),
            );
            advice.extend(missing.best().map(|best| out_of_reach(missing, best)));
            advice.dedup();
            advice.extend(
                finding
                    .causes
                    .iter()
                    .find_map(|cause| prevention(missing, cause))
                    .map(Advice::Build),
            );
        }
    }
    if finding
        .causes
        .contains(&Cause::RpathMisses(RpathMisses::HoldsColon))
    {
        advice.retain(|advice| !advice.is_for_build());
        advice.push(Advice::Build(BuildChange::OneRpathForEachDir));
    }
    advice
}

/// The variable is offered only if the name is then found.
fn for_dlopen(missing: &Missing, best: &Match) -> Vec<Advice> {
    let sim = missing.sim;
    let (variable, value) =
        locate::variable_leading_to(sim.loader, Some(sim.graph), sim.process, &best.path);
    let with_variable = sim.load_again(&sim.process.with_variable(variable, Some(value.clone())));
    let is_found = |graph: Graph| {
        graph
            .edges
            .iter()
            .any(|edge| edge.dependency.name == *missing.name() && !edge.failed())
    };
    let setting = with_variable
        .is_some_and(is_found)
        .then_some(Advice::SetVariable {
            variable,
            value: Some(value),
        });
    setting
        .into_iter()
        .chain([Advice::OpenByPath(best.path.clone())])
        .collect()
}

/// Where a package manager's link is all that is gone, its own tool makes it again.
fn link_restoring(missing: &Missing) -> Option<Advice> {
    let (sim, target) = (missing.sim, missing.sim.target());
    if let Some((link, keg)) = missing.lost_keg_link() {
        let formula = keg.parent().leaf();
        return Some(if link == *missing.name() {
            Advice::LinkKeg(formula)
        } else {
            Advice::Reinstall { formula }
        });
    }
    let (best, link) = missing.lost_link()?;
    let is_soname = best
        .image
        .as_ref()
        .is_ok_and(|image| image.install_name.as_ref() == Some(missing.name()));
    (is_soname && sim.loader.runtime() == Runtime::Glibc && sim.loader.is_system(&link)).then(
        || Advice::RestoreSonameLinks((!target.is_this_machine()).then(|| target.root().clone())),
    )
}

/// The packages that have the library.
fn installs(missing: &Missing) -> Vec<Advice> {
    let (sim, context) = (missing.sim, &missing.sim.graph.context);
    let client = sim.graph.nodes.get(missing.client);
    let needs = client
        .and_then(|node| node.image.as_ref())
        .map_or(&[][..], |image| &image.dependencies);
    let lack = Lack {
        loader: sim.loader,
        format: context.format,
        name: missing.name(),
        arch: Some(context.arch),
        siblings: &needs
            .iter()
            .map(|need| need.name.clone())
            .collect::<Vec<_>>(),
        looks_in_homebrew: looks_in_homebrew(missing),
    };
    providers::advice(
        &lack,
        &Installers::of(sim.target(), context.runtime, client.map(|node| &node.path)),
    )
}

fn for_remedy(missing: &Missing, remedy: &Remedy) -> Vec<Advice> {
    let mut advice = vec![Advice::by_hand(remedy.changes.clone())];
    // Another package's copy works only for as long as that package is installed.
    let is_borrowed = missing
        .best()
        .is_some_and(|best| best.nearness == Nearness::Environment);
    if is_borrowed && looks_in_homebrew(missing) {
        let is_from_homebrew = |advice: &Advice| matches!(advice, Advice::InstallPackage(install) if install.installer == Installer::Brew);
        advice.extend(installs(missing).into_iter().filter(is_from_homebrew));
    }
    // The user does not build a package manager's library, and so cannot give it another name.
    let is_managed = remedy
        .library
        .as_ref()
        .is_some_and(|library| managers::manager_of(library).is_some());
    match remedy.changes.last() {
        Some(
            Change::Edit {
                edit: Edit::ChangeDependency { .. },
                ..
            }
            | Change::Link { .. },
        ) if is_managed => {}
        change => advice.extend(change.map(|change| Advice::Build(in_build(missing, change)))),
    }
    advice
}

/// What to do about a library that was found, though no edit can lead the loader to it.
fn out_of_reach(missing: &Missing, best: &Match) -> Advice {
    if !best.fits() {
        Advice::GetBuildWithSymbols
    } else if missing.will_be_there(&best.path) {
        Advice::RenameDir(best.path.parent())
    } else {
        Advice::Embed(embedding(missing, best))
    }
}

/// The copy that puts a library, or its whole framework, where the app already looks.
fn embedding(missing: &Missing, library: &Match) -> Option<Embedding> {
    let tail = Name::new(missing.rpath_tail()?);
    let top = tail.components().next()?;
    let source = library
        .path
        .ancestors()
        .find(|dir| *dir.leaf() == *top)
        .unwrap_or(library.file.path.clone());
    let tried = missing
        .edge
        .all_tried()
        .map(|attempt| attempt.path.normalized());
    let app = missing.app_that_lacks_it();
    let dir = tried
        .filter(|path| {
            missing.will_be_there(path) && app.as_ref().is_none_or(|app| path.is_under(app))
        })
        .find_map(|path| path.before(&tail))?;
    Some(Embedding {
        library: missing.sim.local(&source)?,
        copy: missing.sim.local(&dir.join(top))?,
    })
}

/// A library that was installed where the loader's cache is filled from needs no edit at all.
fn cache_refresh(missing: &Missing) -> Option<Advice> {
    let (sim, target) = (missing.sim, missing.sim.target());
    let best = missing
        .best()
        .filter(|best| missing.edge.failed() && missing.rpath_tail().is_some() && best.fits())?;
    let dir = sim
        .real_dir(&best.path.parent())
        .filter(|dir| !missing.tried_dirs.contains(dir))?;
    let is_listed = sim.loader.runtime() == Runtime::Glibc
        && glibc::configured_dirs(target).contains(&dir)
        && !sim.loader.is_system(&dir);
    is_listed.then(|| Advice::RefreshCache {
        dir,
        root: (!target.is_this_machine()).then(|| target.root().clone()),
    })
}

/// Homebrew rebuilds a formula when one of its dependencies changes name.
fn homebrew_upgrade(missing: &Missing) -> Option<Advice> {
    let client = missing
        .edge
        .client
        .filter(|_| missing.edge.purpose == Purpose::Link && missing.edge.failed())?;
    Some(Advice::Reinstall {
        formula: managers::formula_of(missing.sim.path(client))?,
    })
}

/// Whether the loader would find a library that Homebrew installed.
fn looks_in_homebrew(missing: &Missing) -> bool {
    let passed = missing.edge.passed_dirs().map(|dir| &dir.prefix);
    (missing
        .edge
        .tried
        .iter()
        .map(|attempt| &attempt.path)
        .chain(passed))
    .any(managers::is_in_homebrew_prefix)
}

/// The build system that made `file`. `rpath` may give away the library's label.
fn build_system(missing: &Missing, file: &Name, rpath: Option<&Name>) -> BuildSystem {
    let client = missing.sim.graph.nodes.get(missing.client);
    if client.is_some_and(|client| {
        bazel::is_from_bazel(&client.path) || client.rpaths().iter().any(bazel::is_from_bazel)
    }) {
        BuildSystem::Bazel(rpath.and_then(bazel::label_in))
    } else if builds::is_built_by_cargo(file) {
        BuildSystem::Cargo
    } else {
        BuildSystem::Unknown
    }
}

/// The change in the build that does what `change` does to its result.
fn in_build(missing: &Missing, change: &Change) -> BuildChange {
    match change {
        Change::Link { .. } => BuildChange::KeepLinks,
        Change::Edit {
            edit: Edit::AddRpath(rpath) | Edit::ChangeRpath { new: rpath, .. },
            file,
        } => BuildChange::LinkWithRpath(rpath.clone(), build_system(missing, file, Some(rpath))),
        Change::Edit {
            edit: Edit::DropRepeatedRpaths,
            ..
        } => BuildChange::PassRpathsOnce,
        Change::Edit { .. } => plain_name(missing),
    }
}

fn plain_name(missing: &Missing) -> BuildChange {
    let loader = missing.sim.loader;
    BuildChange::NameLibrary(
        missing.sim.graph.context.format,
        loader.searched_name(&loader.search_tail(missing.name())),
    )
}

/// The change in the build, when the library's place is not known.
fn prevention(missing: &Missing, cause: &Cause) -> Option<BuildChange> {
    let context = &missing.sim.graph.context;
    let system = build_system(missing, &context.subject, None);
    match cause {
        Cause::RelativePath(_) | Cause::StalePath(_) if missing.rpath_tail().is_none() => {
            Some(plain_name(missing))
        }
        Cause::OriginInRpath(_) | Cause::RelativePath(_) => {
            Some(BuildChange::StartRpathsAtOrigin(context.runtime, system))
        }
        Cause::NoRpath(_) => Some(BuildChange::LinkWithSomeRpath(system)),
        _ => None,
    }
}

fn ways_out(missing: &Missing, finding: &Finding, cause: &Cause) -> Vec<Advice> {
    match cause {
        Cause::NotInstalled(_) if finding.has_cause(Code::NotEmbedded) => Vec::new(),
        Cause::NotInstalled(_) => match missing.system_home() {
            Some(home) => vec![Advice::ShipAgainOrUseSystems { dir: home.dir }],
            None => installs(missing),
        },
        // A package of the wanted version can stand beside the installed one.
        Cause::VersionSkew(_) => {
            let is_sure = |advice: &Advice| matches!(advice, Advice::InstallPackage(Install { package: Provider::Named(_), installer, .. }) if *installer != Installer::Brew);
            installs(missing)
                .into_iter()
                .filter(is_sure)
                .chain([Advice::MatchInstalledVersion])
                .collect()
        }
        _ => Vec::from_iter(way_out(missing, cause)),
    }
}

fn way_out(missing: &Missing, cause: &Cause) -> Option<Advice> {
    let (sim, context) = (missing.sim, &missing.sim.graph.context);
    Some(match cause {
        Cause::WrongSystem(_) => Advice::GetBuildForSystem,
        Cause::AbiMismatch(AbiMismatch::Found(twin)) => Advice::BuildToMatch {
            library: twin.library.clone(),
            differs: twin.differs,
        },
        Cause::BrokenSymlink(_) => Advice::MendLink,
        Cause::NotALibrary(_) => {
            let pointer = Outcome::Unreadable(Unreadable::Other(FileType::GitLfsPointer));
            match missing
                .refusals()
                .find(|attempt| attempt.outcome == pointer)
            {
                Some(attempt) => Advice::FetchFromGitLfs {
                    dir: sim.local(&sim.real_dir(&attempt.path.parent())?),
                },
                None => Advice::GetLibraryAgain,
            }
        }
        Cause::WrongArch(_) => {
            let or_run_natively = missing
                .translation()
                .is_some_and(|(_, has_native_slice)| !has_native_slice);
            Advice::GetBuildFor {
                arch: context.arch,
                or_run_natively,
            }
        }
        Cause::WrongPlatform(_) => Advice::GetBuildForPlatform(context.platform?),
        Cause::IncompatibleVersion(_) => Advice::GetNewerLibrary,
        Cause::LibraryValidation(_) => Advice::SignWithOneCertificate,
        Cause::MalformedImage(_) => Advice::LinkAgain,
        _ => return None,
    })
}
