//! A cause in a sentence.

use super::remote::Parties;
use super::{list, optional, symbols, terms};
use crate::model::elf::StackRequest;
use crate::model::*;

/// Only the causes that come from a log mention `parties`.
pub fn sentence(cause: &Cause, parties: &Parties) -> String {
    let asker = &parties.asker;
    match cause {
        Cause::NoRpath(how) => no_rpath(*how, parties),
        Cause::RpathMisses(how) => rpath_misses(how, parties),
        Cause::OriginInRpath(Some(token)) => foreign_token(token),
        Cause::OriginInRpath(None) if parties.is_from_log => "$ORIGIN is Linux's word. dyld takes it for a directory name.".into(),
        Cause::OriginInRpath(None) => "$ORIGIN is Linux's word. macOS spells it @loader_path.".into(),
        Cause::RelativePath(how) => relative_path(how, parties),
        Cause::StalePath(how) => stale_path(*how, parties),
        Cause::FallbackRemoved { dir, sdk } => format!(
            "It is in {dir}, where dyld looks only for files built with an SDK before 14. This one's is {sdk}."
        ),
        Cause::LostSymlink { link, real_file, remains } => {
            let fate = match remains {
                LinkRemains::Nothing => "is missing",
                LinkRemains::EmptyFile => "has become an empty file",
                LinkRemains::TextFile => "has become a text file",
            };
            format!("The link {} {fate}; the real file, {real_file}, is there. Zip files and wheels lose links.", link.leaf())
        }
        Cause::DuplicateRpath(None) => "From macOS 15.4, dyld refuses that in files built with a recent SDK.".into(),
        Cause::DuplicateRpath(Some(RepeatedRpath::Simulated { file, refused_by, .. })) => {
            format!("{} has one rpath twice, which macOS {refused_by} refuses.", file.leaf())
        }
        Cause::DuplicateRpath(Some(RepeatedRpath::Logged(stated))) => {
            format!("{} has one rpath twice, which dyld refuses from macOS 15.4 on.", parties.refused(stated))
        }
        Cause::EnvIgnored { variable, why } => format!("{variable} leads to it, but {}.", ignored_because(*why)),
        Cause::VersionSkew(how) => version_skew(how, parties),
        Cause::IncompatibleVersion(how) => incompatible_version(how),
        Cause::BrokenSymlink(BrokenSymlink::Simulated { link, target, loops }) => {
            let end = if *loops { "leads in a circle" } else { "does not exist" };
            format!("{link} is a link to {target}, which {end}.")
        }
        Cause::BrokenSymlink(BrokenSymlink::Logged(stated)) => {
            format!("{} is a symbolic link that leads in a circle.", parties.refused(stated))
        }
        Cause::NotInstalled(how) => not_installed(how, parties),
        Cause::NotALibrary(Refused::Simulated(path, outcome)) => not_a_library(path, outcome),
        Cause::NotALibrary(Refused::Logged(stated)) => format!(
            "{} is no library that this loader can use ({}). It may be a Git LFS pointer, a link that an archive \
             turned into text, a cut-off download or a build for another system.",
            parties.refused(stated),
            stated.reason
        ),
        Cause::WrongArch(Refused::Simulated(path, mismatch)) => wrong_arch(&path.leaf(), mismatch),
        Cause::WrongArch(Refused::Logged(stated)) => match (&stated.have, parties.arch) {
            (Some(have), Some(need)) => format!("{} is built for {have}, but the process is {need}.", parties.refused(stated)),
            _ => format!("{} is built for another architecture than the process ({}).", parties.refused(stated), stated.reason),
        },
        Cause::WrongPlatform(Refused::Simulated(path, (have, process))) => {
            let process = optional(*process, |platform| platform.to_string());
            format!("{} is the odd one: it is built for {have}, and the process for {process}.", path.leaf())
        }
        Cause::WrongPlatform(Refused::Logged(stated)) => match (&stated.have, &stated.need) {
            (Some(have), Some(need)) => format!("{} is built for {have}, but the process is for {need}.", parties.refused(stated)),
            _ => format!("{} is built for another platform than the process ({}).", parties.refused(stated), stated.reason),
        },
        Cause::MalformedImage(Refused::Simulated(path, (runtime, reason))) => {
            format!("{} refuses the headers of {}: {reason}.", terms(*runtime).loader, path.leaf())
        }
        Cause::MalformedImage(Refused::Logged(stated)) => {
            format!("The loader refuses the headers of {}: {}.", parties.refused(stated), stated.reason)
        }
        Cause::LibraryValidation(Refused::Simulated(path, teams)) => {
            let own = teams.program.as_ref().map_or(", having no team of its own".into(), |own| format!(" and those of team {own}"));
            let team = teams.library.as_ref().map_or("no team".into(), |team| format!("team {team}"));
            format!("The program loads only Apple's libraries{own}, and {} is signed by {team}.", path.leaf())
        }
        Cause::LibraryValidation(Refused::Logged(stated)) => format!(
            "The program accepts only libraries from Apple or its own team, and {} is from neither.",
            parties.refused(stated)
        ),
        Cause::Quarantined(Quarantined::Certified) => "It was downloaded, so Gatekeeper blocks it unless it is notarised.".into(),
        Cause::Quarantined(Quarantined::Uncertified) => {
            "It was downloaded and has no developer's signature, so Gatekeeper will block it.".into()
        }
        Cause::Quarantined(Quarantined::Logged(stated)) => {
            format!("Gatekeeper refused {}. Most likely it was downloaded and is not notarized.", parties.refused(stated))
        }
        Cause::InvalidSignature(Some(stated)) => format!("{} is unsigned, or was changed after it was signed.", parties.refused(stated)),
        Cause::InvalidSignature(None) => "Most likely the program or one of its libraries was changed after it was \
             signed, as install_name_tool, strip and copying over a file in place all do."
            .into(),
        Cause::RestrictedProcess(RestrictedProcess::Simulated(why)) => format!("The program {why}, so only absolute rpaths count in it."),
        Cause::RestrictedProcess(RestrictedProcess::Logged(stated)) => {
            format!("The process's security policy forbids this load: {}.", stated.reason)
        }
        Cause::NoPermission { user, barrier, is_directory } => {
            let what = if *is_directory { "enter" } else { "use" };
            format!("The image runs as user {user}, who has no permission to {what} {barrier}.")
        }
        Cause::UnreadableFile(stated) => format!("The process may not read {} ({}).", parties.refused(stated), stated.reason),
        Cause::MinOsTooNew(MinOsTooNew::BuiltFor(version)) => {
            format!("{asker} was built for macOS {version}, which is newer than the one that ran it.")
        }
        Cause::MinOsTooNew(MinOsTooNew::SystemSymbol) => {
            format!("The name is like one of Apple's. Most likely {asker} was built for a newer macOS than the one that ran it.")
        }
        Cause::MinOsTooNew(MinOsTooNew::Logged(stated)) => {
            format!("{} was built for a newer macOS ({}).", parties.refused(stated), stated.reason)
        }
        Cause::NotPortable(path) => format!("It loads here only because {path} is installed."),
        Cause::AbiMismatch(how) => symbols::abi_mismatch(how, parties),
        Cause::Shadowed(how) => shadowed(how, parties),
        Cause::NotLinked(library) => format!("{} has it, but {asker} does not link that library, and nothing has loaded it.", library.leaf()),
        Cause::SymbolOfOtherArch { library, have, process } => format!(
            "{library} has it only for {}, and the process is {process}. A linker skips such a library with only a warning.",
            list(have)
        ),
        Cause::LoggedLinkerSkipped => "Or the library that has it was for another architecture, so the linker skipped it with only a warning.".into(),
        Cause::LoggedProgramOfOtherArch => format!("{asker} has no code for that Mac's processor."),
        Cause::NotEmbedded { app, is_guess } => {
            let did_not = if *is_guess { "most likely did not" } else { "did not" };
            format!("{} links {}, but its build {did_not} copy that into the app's Frameworks directory.", app.leaf(), parties.library)
        }
        Cause::KegUnlinked { link, keg } => format!("It is installed in {keg}. Only Homebrew's link {link} is gone."),
        Cause::WrongSystem(how) => wrong_system(how, parties),
        Cause::ExecutableStack(Some(StackRequest::Flag)) => {
            "Its PT_GNU_STACK is marked executable, most often by an assembly file that lacks a note.".into()
        }
        Cause::ExecutableStack(Some(StackRequest::NoHeader)) => "It has no PT_GNU_STACK, which on x86 means an executable stack.".into(),
        Cause::ExecutableStack(None) => {
            "The library asks for an executable stack. From glibc 2.41 dlopen refuses that, as SELinux and WSL 1 may.".into()
        }
        Cause::StaticTls(sizes) => format!(
            "It uses initial-exec TLS, for which the room is fixed when the program starts. {}",
            sizes.map_or("The libraries opened so far have used it up.".into(), |(total, reserve)| {
                format!("The opened libraries need {total} bytes, and about {reserve} are set aside.")
            })
        ),
        Cause::NoexecMount(Some(dir)) => format!("The file is sound, but the kernel maps no code from {dir}."),
        Cause::NoexecMount(None) => "Most likely the file is sound, and its directory is on a volume that is mounted noexec. \
             A limit on memory, or SELinux, gives the same message."
            .into(),
        Cause::HostUnknown => "@executable_path is the directory of whichever program opens it.".into(),
        Cause::WeakLibraryMissing => {
            "The symbol is expected in a weak library that was not found, but is not itself a weak import.".into()
        }
        Cause::DuplicateLibrary => "Two parts of the program each bring their own copy, and both are loaded.".into(),
        Cause::HeaderFull => "The new name or rpath is longer than the room that the linker left after the load commands.".into(),
        Cause::OrphanedVersionNeed => "A file needs symbol versions from a library that it no longer lists, as after \
             `patchelf --remove-needed`, and nothing else had loaded that library."
            .into(),
        Cause::MisalignedSegment => "A segment's address and file offset disagree with its alignment, most likely \
             after patchelf 0.18.0 or strip rewrote the file. glibc up to 2.34 refuses files that later ones load."
            .into(),
    }
}

fn shadowed(how: &Shadowed, Parties { asker, library, .. }: &Parties) -> String {
    match how {
        Shadowed::Simulated {
            loaded,
            hidden,
            chosen_by,
        } => format!("{loaded} hides {hidden}, which would serve. It is chosen by {chosen_by}."),
        Shadowed::ByFallback {
            library: system,
            meant,
        } => format!(
            "No rpath leads to {}, so dyld falls back on {system}, which may have other symbols.",
            meant
                .as_ref()
                .map_or(format!("its own {library}"), Name::to_string)
        ),
        Shadowed::LoggedForSystem(Some(copy)) => {
            format!(
                "{asker} belongs to the system, and was given the private {copy}, as a search variable does."
            )
        }
        Shadowed::LoggedForSystem(None) => format!(
            "{asker} belongs to the system, whose own libraries suit it. Most likely a search variable or the program's \
             own directory gave it a private copy of one."
        ),
        Shadowed::LoggedPrivateCopy(copy) => {
            format!("{copy} is a private copy, which may hide a newer one of the system's.")
        }
    }
}

fn wrong_system(how: &WrongSystem, Parties { asker, library, .. }: &Parties) -> String {
    let systems = |format: &Format| match format {
        Format::MachO => ("a Mach-O file for macOS", "Linux"),
        Format::Elf => ("an ELF file for Linux", "macOS"),
    };
    match how {
        WrongSystem::OtherLibc { built_for, given } => format!(
            "{asker} is built for {}, and the C library here is {}.",
            terms(*built_for).runtime,
            terms(*given).runtime
        ),
        WrongSystem::InRoot(format) => format!(
            "It is {}, and the target is {}.",
            systems(format).0,
            systems(format).1
        ),
        WrongSystem::Library(path, format) => format!(
            "{} is {}, which {} cannot load.",
            path.leaf(),
            systems(format).0,
            systems(format).1
        ),
        WrongSystem::LoggedLibrary => format!(
            "Most likely {library} was built or installed on another operating system, and copied here."
        ),
        WrongSystem::LoggedProgram => format!(
            "{asker} is built for another architecture or operating system, or is a script without #!."
        ),
    }
}

fn no_rpath(how: NoRpath, Parties { asker, .. }: &Parties) -> String {
    match how {
        NoRpath::InProcess => {
            "@rpath stands for a list of directories, and this process has none.".into()
        }
        NoRpath::NotInherited => {
            "It has no run path of its own, and a DT_RUNPATH is not inherited.".into()
        }
        NoRpath::NorDefaultDir => {
            "It has no run path, and the library is in no default directory.".into()
        }
        NoRpath::LogSaysSo => {
            format!("Neither {asker} nor what loads it has an rpath, so @rpath stands for nothing.")
        }
        NoRpath::LogShowsOnlyDefaults => {
            format!(
                "Only dyld's default directories were tried, so most likely {asker} has no rpath."
            )
        }
    }
}

fn rpath_misses(how: &RpathMisses, Parties { library, .. }: &Parties) -> String {
    match how {
        RpathMisses::Known { count: 1, .. } => {
            "The only rpath does not lead to the library.".into()
        }
        RpathMisses::Known { count, .. } => {
            format!("None of the {count} rpaths leads to the library.")
        }
        RpathMisses::LogShowsSome => format!("There are rpaths, but none leads to {library}."),
        RpathMisses::LogShowsNone => format!(
            "No rpath leads to {library}, or there is none; the message does not say which."
        ),
        RpathMisses::Elsewhere(path) => format!("It is installed as {path}, in a directory that the loader did not search."),
        RpathMisses::Voided(entry) => format!("The loader knows no token but $ORIGIN, and drops the whole run path for {entry}."),
        RpathMisses::HoldsColon => "dyld does not split an rpath at a colon: each directory needs an LC_RPATH of its own.".into(),
        RpathMisses::Opened { library, is_spelt_alike: true } => {
            format!("It is installed as {library}, and dlopen of a bare name does not look in that directory.")
        }
        RpathMisses::Opened { library, .. } => format!("It is installed as {library}, under another spelling. dlopen tries only the one that it is given."),
        RpathMisses::OpenedIfInstalled(Format::MachO) => {
            "If it is installed, dlopen of a bare name misses it: that looks in neither /opt/homebrew nor MacPorts.".into()
        }
        RpathMisses::OpenedIfInstalled(Format::Elf) => "If it is installed, its directory is neither in LD_LIBRARY_PATH nor one that the system searches.".into(),
        RpathMisses::IfInstalled => {
            "If it is, its directory is in no run path, not in LD_LIBRARY_PATH, and none that the system searches.".into()
        }
    }
}

fn foreign_token(token: &ForeignToken) -> String {
    let (word, terms) = (
        Name::new(&token.rpath.text[..token.len]),
        terms(token.runtime),
    );
    if token.is_mangled {
        format!("{word} is what make leaves of Linux's $ORIGIN.")
    } else if terms.origin.starts_with('@') {
        format!(
            "{word} is Linux's word. {} takes it for a directory name.",
            terms.loader
        )
    } else {
        format!(
            "{word} means nothing to {}, which takes it for a directory name.",
            terms.loader
        )
    }
}

fn relative_path(how: &RelativePath, Parties { name, .. }: &Parties) -> String {
    match how {
        RelativePath::FromWorkingDirectory(_) => "A relative path starts at the working directory, not at the file.".into(),
        RelativePath::Refused(_, why) => format!("A relative path is refused, because the program {why}."),
        RelativePath::ForeignToken { name, len, runtime } => {
            let word = Name::new(&name.text[..*len]);
            format!("{word} is taken for a directory name; here it is spelt {}.", terms(*runtime).origin)
        }
        RelativePath::LoggedCandidate(path) => format!("An rpath is relative, so {path} depends on the working directory."),
        RelativePath::LoggedName => format!("{name} is a relative name, which depends on the working directory."),
        RelativePath::LoggedRefusal => {
            "The path is relative to the working directory, which a hardened or restricted program may not use.".into()
        }
    }
}

fn stale_path(how: StalePath, Parties { asker, library, .. }: &Parties) -> String {
    match how {
        StalePath::FromBuildMachine => "That path is from the machine that built it.".into(),
        StalePath::LibraryMoved => {
            "The library is no longer where it was when this was linked.".into()
        }
        StalePath::WrongWayFromFile => {
            "The library does not lie there, as seen from this file.".into()
        }
        StalePath::UnknownToken => {
            "The name starts with none of @rpath, @loader_path and @executable_path, so dyld does not open it.".into()
        }
        StalePath::Interpreter => "PT_INTERP names the loader of the machine that built it.".into(),
        StalePath::Rpaths => "Where such a directory exists, libraries are taken from it.".into(),
        StalePath::Logged => {
            format!(
                "{asker} names {library} by an absolute path, which may have been right only where it was built."
            )
        }
    }
}

fn ignored_because(why: IgnoredBecause) -> String {
    match why {
        IgnoredBecause::OtherSystems { owner, reader } => {
            format!(
                "that is {}'s variable, and {} ignores it",
                terms(owner).operating_system,
                terms(reader).loader
            )
        }
        IgnoredBecause::Restricted(why) => format!("the program {why}, so the variable is ignored"),
        IgnoredBecause::OtherKindOfLibrary => {
            "frameworks and libraries have separate variables".into()
        }
    }
}

fn version_skew(how: &VersionSkew, Parties { asker, library, .. }: &Parties) -> String {
    match how {
        VersionSkew::OtherRelease { wanted, found } => {
            format!("It was linked to {wanted}, and what is here is {found}.")
        }
        VersionSkew::LibraryLacksIt(library) => {
            format!("{library} is not the build that {asker} was linked against.")
        }
        VersionSkew::SystemLacksIt => {
            format!("{asker} was built for a newer system, or against another {library}.")
        }
        VersionSkew::NothingHasIt => format!(
            "No library nearby has it. Most likely {asker} was built against another version of a library, or of the program that opens it."
        ),
        VersionSkew::LoggedVersioned { library, version } => {
            format!(
                "The version {version} belongs to {library}. The copy that was loaded is not the one that {asker} was built against."
            )
        }
        VersionSkew::LoggedSoname(Some(current)) => {
            format!(
                "Systems such as Debian 12 have {current}, which cannot stand in for it: {asker} was built for another release."
            )
        }
        VersionSkew::LoggedSoname(None) => {
            "Or another version of it is installed, with another number in its name.".into()
        }
        VersionSkew::LoggedUpgrade => format!(
            "Most likely an upgrade replaced {library} with another version, after {asker} was built."
        ),
        VersionSkew::LoggedSymbolVersion => {
            format!("{asker} was built against a newer {library} than the one that was loaded.")
        }
        VersionSkew::LoggedSystemLibrary => format!(
            "The system's {library} lacks it. Most likely {asker} was built for a newer macOS, or against another \
             {library}."
        ),
        VersionSkew::LoggedLibrary => format!(
            "The {library} that was loaded is not the version that {asker} was built against."
        ),
        VersionSkew::LoggedAnyImage => format!(
            "No loaded file has it. Most likely {asker} was built against another version of a library or of the \
             program that opens it, or was linked without the library that has it."
        ),
    }
}

fn incompatible_version(how: &IncompatibleVersion) -> String {
    match how {
        IncompatibleVersion::Compatibility { file, have, wanted } => {
            let (file, have, wanted) = (file.leaf(), have.in_full(), wanted.in_full());
            format!(
                "{file} is too old: its compatibility version is {have}, and the client was linked to {wanted}."
            )
        }
        IncompatibleVersion::SymbolVersion { library, is_older } => {
            let other = if *is_older {
                "a newer"
            } else {
                "a different build of"
            };
            format!("It was linked against {other} {library} than the one that is loaded.")
        }
        IncompatibleVersion::Logged(stated) => format!("{}.", stated.reason),
    }
}

fn not_installed(
    how: &NotInstalled,
    Parties {
        asker,
        library,
        name,
        ..
    }: &Parties,
) -> String {
    match how {
        NotInstalled::NowhereNear => "No such library is nearby or in the usual places.".into(),
        NotInstalled::NotFound(name) => format!("{name} cannot be found."),
        NotInstalled::LeftToDependency(package) => format!(
            "The package depends on {package}, which may supply it once both are installed."
        ),
        NotInstalled::NoLoader(runtime, arch) => format!(
            "The target has no {} loader for {arch}.",
            terms(*runtime).runtime
        ),
        NotInstalled::LoaderIsStub => {
            "On NixOS the usual interpreter is a stub, which only prints a refusal.".into()
        }
        NotInstalled::LoggedInterpreter => format!(
            "If {asker} is there, what is missing is its interpreter: the loader that PT_INTERP names, or the program after #!."
        ),
        NotInstalled::LoggedBesideClient => {
            format!(
                "{library} is not at that place. Most likely it was not copied in, or {asker} was moved without it."
            )
        }
        NotInstalled::LoggedOpened => {
            format!("The program asked for {name}, and no such file is there.")
        }
        NotInstalled::LoggedBareName => format!("Most likely {library} is not installed."),
        NotInstalled::LoggedSystemLibrary => format!(
            "That system has no {library}: it came with a later release, or has been removed."
        ),
        NotInstalled::LoggedPackage => {
            "The package that has it may not be installed, or not under this prefix.".into()
        }
        NotInstalled::LoggedAbsolutePath => {
            format!("Or {library} belongs there, and is not installed.")
        }
    }
}

fn not_a_library(path: &Name, outcome: &Outcome) -> String {
    match outcome {
        Outcome::Unreadable(why) => format!("{} {why}.", path.leaf()),
        Outcome::WrongKind(kind) => format!("{} is {kind}, not a library.", path.leaf()),
        Outcome::NotAFile => format!("{path} is not a regular file."),
        other => format!("{path} cannot be used: {other}."),
    }
}

fn wrong_arch(library: &Name, mismatch: &ArchMismatch) -> String {
    let (have, process) = (list(&mismatch.have), mismatch.process);
    match mismatch
        .translated
        .as_ref()
        .map(|(program, is_universal)| (program.leaf(), is_universal))
    {
        Some((program, true)) => format!(
            "{library} is the odd one: it is {have}, and {program} is also built for {process}."
        ),
        Some((program, false)) => {
            format!(
                "{library} is {have}, but {program} runs as {process}. On Apple silicon, {program} is the odd one."
            )
        }
        None => format!("{library} is the odd one: it is {have}, and the process is {process}."),
    }
}
