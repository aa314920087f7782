//! Guesses why a logged symbol or symbol version is missing, from its name and from the paths in
//! the message. The explanations are ordered likeliest first.

use bstr::ByteSlice;

use crate::diagnose::symbols::causes::framework_mismatch;
use crate::format::near_match;
use crate::loader::{Loader, VariableRank};
use crate::model::Advice::{Build, Remote};
use crate::model::elf::split_version;
use crate::model::log::{LoggedError, LoggedReason};
use crate::model::*;
use crate::package::{hosts, managers};

/// The symbol version prefixes whose library is not simply `lib` followed by the prefix.
const LIBRARY_BY_VERSION_PREFIX: [(&str, &str); 11] = [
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

pub fn explain_symbol(loader: &dyn Loader, error: &LoggedError) -> Vec<Explanation> {
    if let Some(version) = error.built_for {
        let cause = Cause::MinOsTooNew(MinOsTooNew::BuiltFor(version));
        return vec![
            (cause.clone(), Advice::UpgradeMacos),
            (cause, Build(BuildChange::SetDeploymentTarget(None))),
        ];
    }
    let names_no_library = error.dependency.is_none() && error.symbol_version.is_none();
    if names_no_library && error.meaning == LoggedReason::WeakLibraryAbsent {
        return vec![(Cause::WeakLibraryMissing, Build(BuildChange::ImportWeakly))];
    }
    let mut all = Vec::new();
    if is_shadowing_likely(loader, error) {
        let copy = error.dependency.clone().filter(Name::is_absolute);
        let variable = overriding_variable(loader, copy.as_ref());
        let advice = Advice::RemoveDirFromEnvVar(variable, copy.as_ref().map(Name::parent));
        // If the log names the private copy, no other explanation is needed.
        let is_certain = copy.is_some();
        all.push((Cause::Shadowed(Shadowed::LoggedForSystem(copy)), advice));
        if is_certain {
            return all;
        }
    }
    if let Some(symbol) = &error.symbol {
        all.extend(abi_mismatch(error.format(), symbol));
    }
    // In Mach-O, that is a flat namespace lookup, which searches every loaded image.
    let is_flat_lookup = names_no_library && error.format() == Format::MachO;
    if is_flat_lookup && error.symbol.iter().any(hosts::looks_like_apple_symbol) {
        let cause = Cause::MinOsTooNew(MinOsTooNew::SystemSymbol);
        all.push((cause, Advice::UpgradeMacos));
    }
    all.push(version_skew(loader, error));
    if is_flat_lookup {
        let advice = Build(BuildChange::LinkDefiningLibrary(error.format()));
        all.push((Cause::LoggedLinkerSkipped, advice));
    }
    all
}

fn is_system(loader: &dyn Loader, path: &Option<Name>) -> bool {
    path.as_ref()
        .is_some_and(|path| path.is_absolute() && loader.is_system(path))
}

/// Whether a system file failed because it was given a private copy of its dependency. System files
/// match each other, so this is likely unless the log blames another system file.
fn is_shadowing_likely(loader: &dyn Loader, error: &LoggedError) -> bool {
    // What pip or npm installs under /usr/lib is not part of the system.
    let mut image = error.image.iter();
    let is_from_package =
        image.any(|it| it.contains_str("-packages/") || it.contains_str("/node_modules/"));
    is_system(loader, &error.image) && !is_from_package && !is_system(loader, &error.dependency)
}

/// The default explanation: the library is not the version that the client was built against.
fn version_skew(loader: &dyn Loader, error: &LoggedError) -> Explanation {
    let is_macos_library = error.format() == Format::MachO && is_system(loader, &error.dependency);
    let (skew, advice) = if is_macos_library {
        let advice = Build(BuildChange::RebuildForThatSystem);
        (VersionSkew::LoggedSystemLibrary, advice)
    } else if error.dependency.is_some() {
        let advice = Remote(RemoteStep::InstallMatching);
        (VersionSkew::LoggedLibrary, advice)
    } else if let Some(version) = error.symbol_version.clone() {
        let library = library_with_version(&version);
        let skew = VersionSkew::LoggedVersioned { library, version };
        (skew, Advice::MatchBuiltAgainst)
    } else {
        (VersionSkew::LoggedAnyImage, Advice::MatchBuiltAgainst)
    };
    (Cause::VersionSkew(skew), advice)
}

pub fn explain_version(loader: &dyn Loader, error: &LoggedError) -> Vec<Explanation> {
    let version = error.symbol.as_ref();
    let is_libc_version = version.is_some_and(|version| loader.release_of(version).is_some());
    let advice = if is_libc_version {
        Build(BuildChange::BuildOnOlderLibc)
    } else {
        Remote(RemoteStep::InstallNewerOrReorder)
    };
    let mut all = vec![(Cause::VersionSkew(VersionSkew::LoggedSymbolVersion), advice)];
    // A library outside the system's directories may be shadowing a newer system copy.
    if let Some(copy) = error.dependency.clone()
        && copy.contains(&b'/')
        && !loader.is_system(&copy.normalized())
        && !is_libc_version
    {
        let advice = if managers::is_in_conda(&copy) && copy.leaf().starts_with(b"libstdc++") {
            Advice::UpdateCondaRuntime
        } else {
            Advice::RenameShadowingLibrary(Some(copy.clone()))
        };
        all.push((Cause::Shadowed(Shadowed::LoggedPrivateCopy(copy)), advice));
    }
    all
}

/// Returns the environment variable that would put `library` ahead of the system's copy.
fn overriding_variable(loader: &dyn Loader, library: Option<&Name>) -> &'static str {
    let is_framework = library.is_some_and(|path| loader.is_framework(path));
    let mut variables = loader.constants().search_variables.iter();
    let overriding = variables
        .find(|it| it.rank == VariableRank::Overrides && it.is_for_frameworks == is_framework);
    overriding.map_or("", |it| it.name)
}

/// Explains a symbol whose mangled name mentions a C++ standard library or a framework such as
/// PyTorch. The standard library is no evidence of a mismatch if it is libc++ on macOS, or if the
/// symbol is itself in `std`.
fn abi_mismatch(format: Format, symbol: &Name) -> Option<Explanation> {
    let is_standard = near_match::namespace_of(symbol).is_some_and(|namespace| namespace == "std");
    let framework = framework_mismatch(symbol);
    if let Some(library) = near_match::cxx_library_of(symbol)
        && !is_standard
        && (format, library) != (Format::MachO, CxxLibrary::Llvm)
    {
        let advice = framework.map_or(Advice::BuildWithSameAbi, |(_, advice)| advice);
        return Some((
            Cause::AbiMismatch(AbiMismatch::ImpliedByName(library)),
            advice,
        ));
    }
    framework
}

/// Guesses the library that defines a symbol version, such as libz for `ZLIB_1.2.9`.
fn library_with_version(version: &Name) -> Name {
    // Some libraries use their soname as the version's name.
    if version.contains_str(".so") {
        return version.clone();
    }
    let (prefix, _) = split_version(version);
    let family = prefix.split_str("_").next().unwrap_or_default();
    let mut known = LIBRARY_BY_VERSION_PREFIX.iter();
    if let Some((_, library)) = known.find(|(start, _)| family.starts_with_str(start)) {
        return (*library).into();
    }
    let name = family.to_ascii_lowercase();
    Name::concat(&[b"lib", name.strip_prefix(b"lib").unwrap_or(&name)])
}
