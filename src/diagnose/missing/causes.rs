//! Why a library was not loaded.

use super::evidence::{Missing, link_remains};
use crate::diagnose::locate::{Likeness, Match};
use crate::diagnose::rpaths::Rpath;
use crate::diagnose::symbols::suppliers;
use crate::loader::{dyld, musl};
use crate::model::*;
use crate::package::{LibraryName, builds};

/// The main cause first.
pub fn causes(missing: &Missing) -> Vec<Cause> {
    let mut causes = of_search(missing);
    if causes.contains(&Cause::HostUnknown) {
        return causes;
    }
    let first = (missing
        .lost_keg_link()
        .map(|(link, keg)| Cause::KegUnlinked { link, keg }))
    .or_else(|| {
        missing.app_that_lacks_it().map(|app| Cause::NotEmbedded {
            app,
            is_guess: false,
        })
    });
    causes.splice(0..0, first);
    let (loader, nodes) = (missing.sim.loader, &missing.sim.graph.nodes);
    let mut owners: Vec<NodeId> = missing.rpaths.iter().map(|rpath| rpath.owner).collect();
    owners.dedup();
    if loader.runtime() == Runtime::Musl
        && let Some(entry) = owners
            .into_iter()
            .find_map(|owner| musl::voiding_entry(nodes[owner].rpaths()))
    {
        let is_wrong_way =
            |cause: &&mut Cause| [Code::RpathMisses, Code::StalePath].contains(&cause.code());
        causes
            .iter_mut()
            .filter(is_wrong_way)
            .take(1)
            .for_each(|cause| *cause = Cause::RpathMisses(RpathMisses::Voided(entry.clone())));
    }
    if missing.rpaths.iter().any(|rpath| rpath.is_list)
        && causes
            .iter()
            .any(|cause| cause.code() == Code::OriginInRpath)
    {
        causes.push(Cause::RpathMisses(RpathMisses::HoldsColon));
    }
    causes.extend(twin_in_best(missing).map(|twin| Cause::AbiMismatch(AbiMismatch::Found(twin))));
    causes
}

/// What the library that was found has in place of a symbol that it lacks.
fn twin_in_best(missing: &Missing) -> Option<Twin> {
    let best = missing.best()?;
    let slice = (best.file.clone(), best.image.clone().ok()?);
    suppliers::twin(
        missing.sim,
        &[slice],
        best.coverage.as_ref()?.missing.first()?,
    )
}

fn of_search(missing: &Missing) -> Vec<Cause> {
    let mut causes = Vec::from_iter(lost_symlink(missing));
    let has_lost_link = !causes.is_empty();
    let refused = missing
        .refusals()
        .filter(|attempt| !(has_lost_link && link_remains(attempt).is_some()));
    causes.extend(refused.map(|attempt| refusal(missing, &attempt.path, &attempt.outcome)));
    if causes.is_empty()
        && missing
            .edge
            .tried
            .iter()
            .any(|attempt| attempt.outcome == Outcome::HostUnknown)
    {
        return vec![Cause::HostUnknown];
    }
    if missing.best().is_some() && missing.lost_link().is_none() {
        causes.extend(
            [
                restriction(missing),
                ignored_variable(missing),
                removed_fallback(missing),
            ]
            .into_iter()
            .flatten(),
        );
        // A path that led to a file, though an unusable one, is not at fault.
        let met_nothing = missing.refusals().next().is_none();
        causes.extend(foreign_token(missing).or_else(|| met_nothing.then(|| wrong_way(missing))));
    } else if causes.is_empty()
        && missing
            .system_home()
            .is_some_and(|home| home.is_same_library)
    {
        causes.push(wrong_way(missing));
    } else if causes.is_empty() {
        causes = without_library(missing);
    }
    let mut seen = foldhash::HashSet::default();
    causes.retain(|cause| seen.insert(cause.code()));
    causes
}

/// The causes when no usable file was found anywhere.
fn without_library(missing: &Missing) -> Vec<Cause> {
    let nearest = missing.matches.first();
    let absence = nearest.map_or(Cause::NotInstalled(NotInstalled::NowhereNear), |nearest| {
        unfit(missing, nearest)
    });
    match foreign_token(missing).or_else(|| hopeless_way(missing).filter(|_| nearest.is_none())) {
        None => vec![absence],
        // A way that could never work is the first thing to know. Otherwise it is the file's absence.
        Some(way @ Cause::StalePath(StalePath::UnknownToken)) => vec![way, absence],
        Some(way) if nearest.is_none() && way.code() != Code::StalePath => vec![way, absence],
        Some(way) => vec![absence, way],
    }
}

fn lost_symlink(missing: &Missing) -> Option<Cause> {
    let (best, link) = missing.lost_link()?;
    let real_file = best.path.relative_to(&link.parent());
    Some(Cause::LostSymlink {
        link: missing.name().leaf(),
        real_file: if real_file.starts_with(b"../") {
            best.path.leaf()
        } else {
            real_file
        },
        remains: missing
            .refusals()
            .next()
            .map_or(Some(LinkRemains::Nothing), link_remains)?,
    })
}

fn refusal(missing: &Missing, path: &Name, outcome: &Outcome) -> Cause {
    let (graph, file) = (missing.sim.graph, path.clone());
    let context = &graph.context;
    match outcome.clone() {
        Outcome::BrokenLink {
            link,
            target,
            loops,
        } => Cause::BrokenSymlink(BrokenSymlink::Simulated {
            link,
            target,
            loops,
        }),
        Outcome::WrongArch { have, .. } => {
            let translation = missing
                .translation()
                .filter(|(native, _)| have.iter().any(|arch| arch.family() == *native));
            let translated = graph
                .executable()
                .zip(translation)
                .map(|(node, (_, is_native))| (node.path.clone(), is_native));
            Cause::WrongArch(Refused::Simulated(
                file,
                ArchMismatch {
                    have,
                    process: context.arch,
                    translated,
                },
            ))
        }
        Outcome::WrongPlatform(have) => {
            Cause::WrongPlatform(Refused::Simulated(file, (have, context.platform)))
        }
        Outcome::IncompatibleVersion(have) => {
            let wanted = missing.edge.dependency.compatibility_version;
            Cause::IncompatibleVersion(IncompatibleVersion::Compatibility { file, have, wanted })
        }
        Outcome::DuplicateRpath(rpath) => Cause::DuplicateRpath(Some(RepeatedRpath::Simulated {
            file,
            rpath,
            refused_by: context.version,
        })),
        Outcome::Malformed(reason) => {
            Cause::MalformedImage(Refused::Simulated(file, (context.runtime, reason)))
        }
        Outcome::ForeignTeam(library) => {
            let program = graph
                .executable()
                .and_then(|node| node.image.as_ref()?.signature()?.team.clone());
            Cause::LibraryValidation(Refused::Simulated(file, Teams { program, library }))
        }
        Outcome::Unreadable(Unreadable::Other(FileType::ElfForLinux)) => {
            Cause::WrongSystem(WrongSystem::Library(file, Format::Elf))
        }
        Outcome::Unreadable(Unreadable::Other(FileType::MachOForMac)) => {
            Cause::WrongSystem(WrongSystem::Library(file, Format::MachO))
        }
        other => Cause::NotALibrary(Refused::Simulated(file, other)),
    }
}

/// The nearest file is like the library, but cannot stand in for it.
fn unfit(missing: &Missing, nearest: &Match) -> Cause {
    match &nearest.image {
        Err(outcome) if nearest.likeness != Likeness::OtherVersion => {
            refusal(missing, &nearest.path, outcome)
        }
        _ => {
            let [wanted, found] = [missing.name(), &nearest.file.path]
                .map(|path| missing.sim.loader.search_tail(path));
            Cause::VersionSkew(VersionSkew::OtherRelease { wanted, found })
        }
    }
}

fn restriction(missing: &Missing) -> Option<Cause> {
    let restriction = missing.sim.graph.context.restriction?;
    let was_hindered = missing
        .edge
        .tried
        .iter()
        .any(|attempt| attempt.outcome == Outcome::Forbidden);
    was_hindered.then_some(Cause::RestrictedProcess(RestrictedProcess::Simulated(
        restriction,
    )))
}

fn ignored_variable(missing: &Missing) -> Option<Cause> {
    let loader = missing.sim.loader;
    let ignored = missing
        .ignored_dirs()
        .into_iter()
        .find(|ignored| missing.holds_best(&ignored.dir))?;
    let why = if loader
        .constants()
        .search_variables
        .iter()
        .all(|own| own.name != ignored.variable.name)
    {
        IgnoredBecause::OtherSystems {
            owner: ignored.reader.runtime(),
            reader: loader.runtime(),
        }
    } else if let Some(restriction) = missing.sim.graph.context.restriction {
        IgnoredBecause::Restricted(restriction)
    } else if ignored.variable.is_for_frameworks != loader.is_framework(missing.name()) {
        IgnoredBecause::OtherKindOfLibrary
    } else {
        return None;
    };
    Some(Cause::EnvIgnored {
        variable: ignored.variable.name,
        why,
    })
}

fn removed_fallback(missing: &Missing) -> Option<Cause> {
    let (dir, sdk) = dyld::dropped_fallback(missing.sim.graph, missing.client, missing.name())?;
    missing
        .holds_best(&dir)
        .then_some(Cause::FallbackRemoved { dir, sdk })
}

fn quote(missing: &Missing, rpath: &Rpath) -> Quoted {
    Quoted {
        tag: missing.sim.graph.nodes[rpath.owner].rpath_tag(),
        text: rpath.entry.clone(),
    }
}

/// An rpath in another loader's words. Of several, the one that was meant for this library.
fn foreign_token(missing: &Missing) -> Option<Cause> {
    let loader = missing.sim.loader;
    let stem = LibraryName::parse(&missing.name().leaf()).stem;
    let project = stem.strip_prefix(b"lib").unwrap_or(&stem);
    let misspelt = missing
        .rpaths
        .iter()
        .filter_map(|rpath| Some((rpath, rpath.foreign_token?)));
    let (rpath, len) = misspelt.min_by_key(|(rpath, _)| {
        let is_named_for_it = rpath
            .bazel_label
            .as_ref()
            .is_some_and(|label| label.ends_with(project));
        (!missing.was_meant_for_best(rpath), !is_named_for_it)
    })?;
    // To make, `$O` is an empty variable.
    let is_mangled = rpath.entry.starts_with(b"RIGIN");
    Some(Cause::OriginInRpath(Some(ForeignToken {
        rpath: quote(missing, rpath),
        len,
        is_mangled,
        runtime: loader.runtime(),
    })))
}

/// A name or rpath that is at fault wherever the library may be installed.
fn hopeless_way(missing: &Missing) -> Option<Cause> {
    let way = wrong_way(missing);
    let is_hopeless = match way {
        _ if missing.edge.purpose != Purpose::Link => false,
        Cause::NoRpath(_) => !missing.sim.loader.constants().has_default_search,
        Cause::RelativePath(_) | Cause::StalePath(StalePath::UnknownToken) => true,
        Cause::StalePath(_) => builds::looks_like_build_path(missing.name()),
        _ => false,
    };
    is_hopeless.then_some(way)
}

/// What is wrong with the way to a library that exists.
fn wrong_way(missing: &Missing) -> Cause {
    if let Some(best) = missing.best().filter(|_| missing.is_opened_by_name()) {
        Cause::RpathMisses(RpathMisses::Opened {
            library: best.path.clone(),
            is_spelt_alike: best.likeness == Likeness::SameName,
        })
    } else if missing.rpath_tail().is_some() {
        wrong_rpaths(missing)
    } else {
        wrong_name(missing)
    }
}

fn wrong_name(missing: &Missing) -> Cause {
    let (loader, name) = (missing.sim.loader, missing.name());
    let quoted = Quoted {
        tag: missing.sim.graph.context.format.dependency_tag(),
        text: name.clone(),
    };
    if let Some((len, _)) = loader.respell(name) {
        Cause::RelativePath(RelativePath::ForeignToken {
            name: quoted,
            len,
            runtime: loader.runtime(),
        })
    } else if loader.runtime() == Runtime::MacOs && dyld::has_unknown_token(name) {
        Cause::StalePath(StalePath::UnknownToken)
    } else if loader.is_relative(name) {
        relative(missing, quoted)
    } else if !name.is_absolute() {
        Cause::StalePath(StalePath::WrongWayFromFile)
    } else if builds::looks_like_build_path(name) {
        Cause::StalePath(StalePath::FromBuildMachine)
    } else {
        Cause::StalePath(StalePath::LibraryMoved)
    }
}

fn relative(missing: &Missing, path: Quoted) -> Cause {
    Cause::RelativePath(match missing.sim.graph.context.restriction {
        Some(restriction) if missing.sim.loader.constants().restricts_relative_paths => {
            RelativePath::Refused(path, restriction)
        }
        _ => RelativePath::FromWorkingDirectory(Some(path)),
    })
}

fn wrong_rpaths(missing: &Missing) -> Cause {
    let (sim, rpaths) = (missing.sim, &missing.rpaths);
    let relatives: Vec<&Rpath> = rpaths
        .iter()
        .copied()
        .filter(|rpath| rpath.is_relative)
        .collect();
    let meant = relatives
        .iter()
        .find(|rpath| missing.was_meant_for_best(rpath));
    let suspect = relatives
        .first()
        .filter(|_| relatives.len() == rpaths.len() || missing.best().is_some());
    if let Some(rpath) = meant.or(suspect) {
        return relative(missing, quote(missing, rpath));
    }
    let Some(first) = rpaths.first() else {
        let has_any = sim
            .graph
            .rpath_chain(missing.client)
            .any(|id| !sim.graph.nodes[id].rpaths().is_empty());
        return Cause::NoRpath(match (sim.loader.constants().has_default_search, has_any) {
            (false, _) => NoRpath::InProcess,
            (true, true) => NoRpath::NotInherited,
            (true, false) => NoRpath::NorDefaultDir,
        });
    };
    let leads_to = match first.dir {
        Some(_) => RpathEnd::OtherDir,
        None if first.entry.iter().any(|byte| b":;".contains(byte)) => RpathEnd::ListOfDirs,
        None => RpathEnd::Nowhere,
    };
    Cause::RpathMisses(RpathMisses::Known {
        count: rpaths.len(),
        first: quote(missing, first),
        leads_to,
    })
}
