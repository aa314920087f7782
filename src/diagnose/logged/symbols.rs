//! The likely causes of a missing symbol or version, from what its name and the paths in the message give away.

use bstr::ByteSlice;

use crate::diagnose::symbols::causes::framework_mismatch;
use crate::format::twins;
use crate::loader::{Loader, VariableRank};
use crate::model::Advice::{Build, There};
use crate::model::elf::split_version;
use crate::model::log::{LoggedError, Meaning};
use crate::model::*;
use crate::package::hosts;
use crate::package::managers;

/// The families of symbol versions whose library is not simply `lib` and their name.
const FAMILIES: [(&str, &str); 11] = [
    ("GLIBCXX", "libstdc++"),
    ("CXXABI", "libstdc++"),
    ("GLIBC", "glibc"),
    ("GCC", "libgcc_s"),
    ("OMP", "libgomp"),
    ("OPENSSL", "OpenSSL's libssl and libcrypto"),
    ("ZLIB", "libz"),
    ("XZ", "liblzma"),
    ("NCURSES", "libncurses and libtinfo"),
    ("Qt", "Qt"),
    ("LIBFFI", "libffi"),
];

type Explanation = (Cause, Advice);

pub fn of_symbol(loader: &dyn Loader, error: &LoggedError) -> Vec<Explanation> {
    if let Some(version) = error.built_for {
        let cause = Cause::MinOsTooNew(MinOsTooNew::BuiltFor(version));
        let ways = [
            Advice::UpgradeMacos,
            Build(BuildChange::SetDeploymentTarget(None)),
        ];
        return ways.map(|advice| (cause.clone(), advice)).into();
    }
    let is_systems = |path: &Option<Name>| {
        path.as_ref()
            .is_some_and(|path| path.is_absolute() && loader.is_system(path))
    };
    let skew = if is_systems(&error.dependency) && error.format() == Format::MachO {
        (
            VersionSkew::LoggedSystemLibrary,
            Build(BuildChange::RebuildForThatSystem),
        )
    } else if error.dependency.is_some() {
        (
            VersionSkew::LoggedLibrary,
            There(RemoteStep::InstallMatching),
        )
    } else if let Some(version) = error.symbol_version.clone() {
        (
            VersionSkew::LoggedVersioned {
                library: library_of(&version),
                version,
            },
            Advice::MatchBuiltAgainst,
        )
    } else if error.meaning == Meaning::WeakLibraryAbsent {
        return vec![(Cause::WeakLibraryMissing, Build(BuildChange::ImportWeakly))];
    } else {
        (VersionSkew::LoggedAnyImage, Advice::MatchBuiltAgainst)
    };
    let mut all = Vec::new();
    // What pip and the like install under /usr/lib is not the system's own.
    let is_from_package = error
        .image
        .as_ref()
        .is_some_and(|path| path.contains_str("-packages/") || path.contains_str("/node_modules/"));
    if is_systems(&error.image) && !is_from_package && !is_systems(&error.dependency) {
        let copy = error.dependency.clone().filter(Name::is_absolute);
        let advice = Advice::TakeDirOutOf(
            overriding_variable(loader, copy.as_ref()),
            copy.as_ref().map(Name::parent),
        );
        let is_certain = copy.is_some();
        all.push((Cause::Shadowed(Shadowed::LoggedForSystem(copy)), advice));
        if is_certain {
            return all;
        }
    }
    all.extend(
        error
            .symbol
            .as_ref()
            .and_then(|symbol| of_abi(error.format(), symbol)),
    );
    let is_in_any_library = skew.0 == VersionSkew::LoggedAnyImage;
    if is_in_any_library
        && error.format() == Format::MachO
        && error.symbol.as_ref().is_some_and(hosts::looks_like_apples)
    {
        all.push((
            Cause::MinOsTooNew(MinOsTooNew::SystemSymbol),
            Advice::UpgradeMacos,
        ));
    }
    all.push((Cause::VersionSkew(skew.0), skew.1));
    if is_in_any_library && error.format() == Format::MachO {
        all.push((
            Cause::LoggedLinkerSkipped,
            Build(BuildChange::LinkDefiner(error.format())),
        ));
    }
    all
}

pub fn of_version(loader: &dyn Loader, error: &LoggedError) -> Vec<Explanation> {
    let is_runtimes = error
        .symbol
        .as_ref()
        .is_some_and(|version| loader.release_of(version).is_some());
    let advice = if is_runtimes {
        Build(BuildChange::BuildOnOlderLibc)
    } else {
        There(RemoteStep::InstallNewerOrReorder)
    };
    let mut all = vec![(Cause::VersionSkew(VersionSkew::LoggedSymbolVersion), advice)];
    let is_private =
        |path: &Name| path.contains(&b'/') && !loader.is_system(&path.normalized()) && !is_runtimes;
    if let Some(copy) = error.dependency.clone().filter(is_private) {
        let advice = match managers::is_in_conda(&copy) && copy.leaf().starts_with(b"libstdc++") {
            true => Advice::UpdateCondasRuntime,
            false => Advice::SetAside(Some(copy.clone())),
        };
        all.push((Cause::Shadowed(Shadowed::LoggedPrivateCopy(copy)), advice));
    }
    all
}

fn overriding_variable(loader: &dyn Loader, library: Option<&Name>) -> &'static str {
    let is_framework = library.is_some_and(|path| loader.is_framework(path));
    let mut variables = loader.constants().search_variables.iter();
    let own = variables
        .find(|own| own.rank == VariableRank::Overrides && own.is_for_frameworks == is_framework);
    own.map_or("", |own| own.name)
}

/// Each system's usual library is no news, and neither is a symbol of the standard library itself.
fn of_abi(format: Format, symbol: &Name) -> Option<Explanation> {
    let is_standard = twins::namespace_of(symbol).is_some_and(|namespace| namespace == "std");
    let marked = twins::library_of(symbol)
        .filter(|library| !is_standard && (format, *library) != (Format::MachO, CxxLibrary::Llvm));
    match (marked, framework_mismatch(symbol)) {
        (Some(library), framework) => {
            let advice = framework.map_or(Advice::BuildWithSameAbi, |(_, advice)| advice);
            Some((Cause::AbiMismatch(AbiMismatch::Marked(library)), advice))
        }
        (None, framework) => framework,
    }
}

fn library_of(version: &Name) -> Name {
    if version.contains_str(".so") {
        return version.clone();
    }
    let family = split_version(version)
        .0
        .split_str("_")
        .next()
        .unwrap_or_default();
    let listed = FAMILIES
        .iter()
        .find(|(own, _)| family.starts_with(own.as_bytes()));
    let name = family.to_ascii_lowercase();
    listed.map_or_else(
        || Name::concat(&[b"lib", name.strip_prefix(b"lib").unwrap_or(&name)]),
        |(_, library)| (*library).into(),
    )
}
