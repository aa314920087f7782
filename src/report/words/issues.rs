//! A finding's headline.

use super::symbols::readable;
use super::{list, plural, remote, requirements, series, terms};
use crate::model::elf::Misalignment;
use crate::model::*;

pub fn headline(finding: &Finding) -> String {
    sentence(
        &finding.issue,
        &finding.image,
        &finding.dependency,
        &finding.symbols,
    )
}

pub fn of_summary(summary: &Summary) -> String {
    sentence(
        &summary.issue,
        &summary.image,
        &summary.dependency,
        &summary.symbols,
    )
}

fn sentence(
    issue: &Issue,
    image: &Option<Name>,
    dependency: &Option<Name>,
    symbols: &[Name],
) -> String {
    use Issue::*;
    let file = image.as_ref().map(Name::leaf).unwrap_or_default();
    let name = dependency.clone().unwrap_or_default();
    let symbol = || symbols.first().map(readable).unwrap_or_default();
    let more_symbols = symbols.len().saturating_sub(1);
    let of = |inner| sentence(inner, image, dependency, symbols);
    match issue {
        NotLoaded(Purpose::Link) => format!("{file} cannot load {name}"),
        NotLoaded(Purpose::Launch) => format!("{} cannot start", name.leaf()),
        NotLoaded(Purpose::Insert) => format!("the inserted library {name} cannot be loaded"),
        NotLoaded(Purpose::Open) => format!("{} cannot be opened", name.leaf()),
        EmptyInsertion => "the list of inserted libraries has an empty entry".into(),
        LibrarySkipped(Purpose::Insert) => {
            format!("dyld silently skips the inserted library {name}")
        }
        LibrarySkipped(_) => format!("dyld silently skips {name}, which {file} links"),
        Halted(HaltReason::SecondUuid) => {
            format!("{file} has more than one UUID, which stops dyld")
        }
        Halted(HaltReason::NoEntryPoint) => format!("{file} has no entry point"),
        Halted(HaltReason::NoSystemLibrary) => {
            format!("{file} cannot start, because nothing in it loads libSystem")
        }
        EntriesLost {
            variable,
            entries,
            reason,
        } => {
            format!(
                "dyld leaves {} out of {variable}: {}",
                super::list(entries),
                why_lost(*reason)
            )
        }
        WeakLibraryMissing => format!("{file} does without its weak library {name}"),
        DependsOnHost => {
            format!("whether {file} can load {name} depends on the program that opens it")
        }
        HeadersRefused(runtime) => format!("{} refuses {file}", terms(*runtime).loader),
        InterpreterMissing { .. } => format!("{file} cannot start without its interpreter, {name}"),

        AccessDenied(user) => format!("the image's user, {user}, may not use {file}"),
        ForOtherSystem { .. } => format!("{file} is built for another operating system"),
        ForOtherLibc(runtime) => format!(
            "{file} is built for {}, and would not get it",
            terms(*runtime).runtime
        ),
        ForOtherPython => format!("{file} is built for another version of Python"),
        WantsExecutableStack { refused_from } => format!(
            "{file} asks for an executable stack, which dlopen refuses from glibc {refused_from}"
        ),
        PackedRelocations(release) => format!(
            "{file} has packed relocations (DT_RELR), and crashes under musl {release}, which ignores them"
        ),
        NeedsStaticTls => {
            format!("{file} needs more static TLS than dlopen is sure to have room for")
        }
        OnNoexecMount => format!("{file} lies on a volume that is mounted noexec"),
        FellBackToSystem { path: library, .. } => {
            format!("{file} gets the system's {library} for {name}")
        }
        SymbolsLikelyMissing => format!(
            "{file} needs {}, which most likely nothing supplies",
            symbol()
        ),

        Unsigned { damage: Some(why) } => format!("{file} is arm64 code, and {why}"),
        Unsigned { damage: None } => format!("{file} is arm64 code without a signature"),
        CodeChanged {
            pages,
            first_offset,
        } => {
            let pages = plural(*pages, "page");
            format!(
                "{file} was changed after it was signed, in {pages} from offset {first_offset:#x}"
            )
        }
        HeaderChanged => format!("the load commands of {file} were changed after it was signed"),
        SignatureDamaged(why) => format!("{file} is signed, but {why}"),
        RestrictedEntitlements(keys) => {
            format!(
                "{file} is signed ad hoc, but claims {}, which only a provisioning profile grants",
                list(keys)
            )
        }
        Seal(issue) => super::seals::headline(issue, &file),
        Quarantined { .. } => format!("{file} is in quarantine"),

        SymbolsMissing(expected) | LazySymbolsMissing(expected, _) => {
            let others = if more_symbols > 0 {
                format!(" and {more_symbols} more")
            } else {
                String::new()
            };
            format!(
                "{file} needs {}{others}, which {}",
                symbol(),
                lack_of(expected)
            )
        }
        SymbolsOfUnknownOrigin => format!(
            "{file} needs {} that no loaded file has, such as {}; the program that opens it may or may not",
            plural(symbols.len(), "symbol"),
            symbol()
        ),
        SymbolsOfSibling(other) => format!(
            "{file} finds {} only if {} is loaded first",
            symbol(),
            other.leaf()
        ),
        SymbolsAssumed(doubt) => {
            let supplier = if *doubt == Doubt::AssumedLibrary {
                "the system's libraries"
            } else {
                "the program that opens it"
            };
            format!(
                "{file} leaves {} to {supplier}, such as {}",
                plural(symbols.len(), "symbol"),
                symbol()
            )
        }
        VersionMissing { wanted, instead } => format!(
            "{file} needs {wanted} of {name}, {}",
            versions_present(instead)
        ),
        VersionNeedOrphaned { holds_token: true } => {
            format!("{file} needs versions of {name}, but a version need cannot hold a $ token")
        }
        VersionNeedOrphaned { holds_token: false } => {
            format!("{file} needs versions of {name}, but has no DT_NEEDED entry for it")
        }
        DependencyRemoved => {
            format!("{file} seems to have had its DT_NEEDED entry for {name} removed too")
        }

        SeveralCopies(runtime, count) => {
            format!("{count} different copies of {runtime} are loaded into one process")
        }
        Shadowed { loaded, intended } => format!("{file} gets {loaded} in place of {intended}"),
        Miscased { file: real } => {
            format!("{file} finds {name} only because letter case is ignored: the file is {real}")
        }
        UnknownSystemLibrary(version) => {
            format!("{file} needs {name}, which macOS {version} is not known to have")
        }
        FoundFromHereOnly => format!("{file} finds {name} only from this working directory"),
        BuiltForNewerSystem { built_for, target } => {
            format!("{file} is built for macOS {built_for}, and the target runs {target}")
        }
        RepeatedRpath(rpath) => format!("{file} has the rpath {rpath} twice"),
        ForeignRpaths(rpaths) => {
            format!("{file} has rpaths that dyld cannot use: {}", list(rpaths))
        }
        Misaligned {
            index,
            how,
            by_kernel,
            last_strict_release,
        } => {
            let refusers = match how {
                _ if *by_kernel => "the kernel refuses".into(),
                Misalignment::WithinPage => "every glibc refuses".into(),
                _ => format!("glibc {last_strict_release} and older refuse"),
            };
            format!("{file} has a misaligned segment, number {index}, which {refusers}")
        }
        NeedsPreload { .. } => format!("{file} finds {name} only if that is loaded first"),
        PreloadedByLauncher => format!("{file} gets {name} from its launcher"),
        MayBePreloaded => format!(
            "{file} finds {name} only if that is loaded first, and nothing is seen to load it"
        ),
        LeftToDependency(issue, package) => {
            format!("{}; the dependency {package} may supply it", of(issue))
        }
        MayBeInDependency(issue, package) => format!(
            "{}; whether the dependency {package} has it is not known",
            of(issue)
        ),
        LeftToSystem(issue) => format!("{}; the user's system is taken to have it", of(issue)),
        LeftToInstaller(issue) => format!(
            "{}; conda corrects that path when it installs the file",
            of(issue)
        ),
        InstalledApart => {
            format!("whether {file} finds {name} depends on where the installer puts the two")
        }

        MissingOnCleanMachine => format!("{file} needs {name}, which a clean machine lacks"),
        WeakLibraryMissingOnCleanMachine => {
            format!("on a clean machine, {file} does without its weak library {name}")
        }
        NotOnEverySystem => format!("{file} needs {name}, which not every Linux system has"),
        LoadsFromOutside(library) => format!("{file} loads {library}, from outside the tree"),
        NamedByAbsolutePath => {
            format!("{file} names {name} by its absolute path, which a move would break")
        }
        FoundByAbsoluteRpath(rpath) => format!(
            "{file} finds {name} only through the absolute rpath {rpath}, which a move would break"
        ),
        Detour(way) => {
            format!("{file} finds {name} through {way}, which leaves the tree and comes back")
        }
        OutsideRpaths(rpaths) if rpaths.iter().all(Name::is_absolute) => {
            format!(
                "{file} keeps an rpath of the machine that built it: {}",
                list(rpaths)
            )
        }
        OutsideRpaths(rpaths) => format!(
            "{file} keeps an rpath that leads out of the tree: {}",
            list(rpaths)
        ),
        LooseLink {
            end,
            is_inside: true,
            ..
        } => {
            format!("{file} is a link to {end}, by an absolute path, which a move would break")
        }
        LooseLink {
            end,
            is_inside: false,
            ..
        } => format!("{file} is a link to {end}, outside the tree"),

        BrokenPromise(misfit, _) => of_misfit(misfit, &file, symbols),
        ForOtherProcessor { has, target } => format!("{file} is {has}, and the target is {target}"),
        MisnamedArch { has, named, .. } => {
            format!("{file} is {}, but its path says {named}", list(has))
        }
        OddArch { has, others } => format!(
            "{file} is {}, and the rest of its tree is {others}",
            list(has)
        ),

        Unreadable(why) => format!("{file} {why}"),
        ArchiveNotOpened { why, .. } | NotRead(why) => format!("{file} was not checked: it {why}"),
        CacheNotRead(why) => {
            format!("the system's libraries were not checked: the shared cache {file} {why}")
        }
        PayloadNotRead(Packer::PyInstaller) => {
            format!("the libraries that PyInstaller has packed into {file} were not checked")
        }
        PayloadNotRead(Packer::AppImage) => {
            format!("the files inside the AppImage {file} were not checked")
        }
        NoQtPlatformPlugin { .. } => {
            format!("{file} cannot open a window: Qt is shipped without a platform plug-in")
        }
        NoBuildForTarget => {
            format!("{file} is one of a package's builds, and none of them is for the target")
        }
        ModuleLost => format!("{file} is listed among its package's files, and is gone or blank"),
        AddonLost => format!("{file} is required by an npm package, and is not there"),
        NoBuildInstalled => format!(
            "the npm package {file} has its binaries in a package for each platform, and none of those is installed"
        ),
        ProgramCutShort => format!(
            "{file} is cut short; the loader takes it, but any data that was packed at its end is lost"
        ),
        OpensUnnamedLibrary => format!(
            "{file} opens a library by a name that it computes, and that library was not checked"
        ),
        NotInstalledForImport(name) => {
            format!("{file} imports {name}, which is not on Python's search path")
        }
        NotForItsInterpreter => format!(
            "{file} is built for another Python or system, so the interpreter of its environment cannot import it"
        ),
        IsOtherModule(name) => format!(
            "{file} has no PyInit function for its own name; it was built as the module {name}"
        ),
        NoBinary if file.is_empty() => "no binary was checked".into(),
        NoBinary => format!("no binary was checked in {file}"),
        OptionUnused(option, why) => format!("--{option} had no effect: {}", why_unused(why)),
        ImportsCutShort => {
            format!("the imports of {file} were followed only in part, since they pass a limit")
        }
        LogCutShort(count) => format!(
            "the log was read only as far as its first {}",
            plural(*count, "error")
        ),
        LogShowsNoFailure => {
            "the log shows no error that stops a program, and cannot show that one loads".into()
        }
        NotSealed(why) => format!(
            "{file} is left without a good seal, so macOS calls a download of it damaged: {why}"
        ),
        StubUnreadable(why) => {
            format!("the symbols of a system library were not checked: its stub, {file}, {why}")
        }
        NotSimulated(system) => {
            format!(
                "{file} was not simulated: it is built for {system}, and only the loaders of macOS, glibc and musl are simulated"
            )
        }
        SearchCutShort { limit } => {
            format!(
                "{file} was checked only in part: its search passes the limit of {limit} candidates"
            )
        }

        UnreadableAfterEdit => format!("{file} can no longer be read"),
        NothingChanged(obstacle) => format!("nothing was changed: {obstacle}"),
        NoCopyWritten(obstacle) => format!("no copy is written: {obstacle}"),
        CannotBeRewritten(error) => format!("{file} {error}"),
        NoRelativePath => {
            format!(
                "{file} and its library are installed apart, under .data, so no relative path between them is known"
            )
        }
        EmbedsPython(program) => format!(
            "{file} needs {name}, which is not copied into a wheel, and the program {} runs without an interpreter",
            program.leaf()
        ),
        OtherBuildNotBundled => format!(
            "{file} needs {name}, which is not copied, since the file is for another platform than the target"
        ),
        TwoSources(one, other) => {
            format!("{file} gets {name} from {one} in one process and from {other} in another")
        }

        Logged(error) if more_symbols > 0 => {
            format!("{}, and {more_symbols} more", remote::headline(error))
        }
        Logged(error) => remote::headline(error),
    }
}

fn of_misfit(misfit: &Misfit, file: &Name, symbols: &[Name]) -> String {
    use Misfit::*;
    match misfit {
        ArchLacking { has, promised, by } => format!(
            "{file} is {}, but {by} promises {}",
            list(has),
            list(promised)
        ),
        Newer {
            runtime,
            needs,
            promised,
            by,
            demand,
        } => {
            let system = format!("{} {needs}", terms(*runtime).runtime);
            match requirements::demand(demand, symbols) {
                None => format!("{file} is built for {system}, but {by} promises {promised}"),
                Some(demand) => format!(
                    "{file} needs {demand}, which takes a system with {system}, but {by} promises {promised}"
                ),
            }
        }
        UnfitForAnyTag(demand, runtime) => {
            let tag = if runtime.is_alpines() {
                "musllinux"
            } else {
                "manylinux"
            };
            format!(
                "{file} needs {}, which no known {tag} tag allows",
                requirements::demand(demand, symbols).unwrap_or_default()
            )
        }
        OtherLibc {
            built_for,
            promised,
            by,
        } => {
            format!(
                "{file} is built for {}, but {by} promises {}",
                terms(*built_for).runtime,
                terms(*promised).runtime
            )
        }
    }
}

fn why_unused(why: &UnusedBecause) -> String {
    match why {
        UnusedBecause::NoFileFor(runtime) => format!("no file is for {}", terms(*runtime).runtime),
        UnusedBecause::NothingToOpen => {
            "no file is a library or plug-in that this program could open".into()
        }
        UnusedBecause::SdkLacksAll(arch) => {
            format!("the SDK has no {arch} stub of a library that is needed")
        }
        UnusedBecause::TargetHasCache => {
            "the target's own shared cache is used, and not the SDK".into()
        }
    }
}

fn why_lost(reason: LossReason) -> &'static str {
    match reason {
        LossReason::MixedList => {
            "before macOS 26, a plain entry spoils an LC_DYLD_ENVIRONMENT list that has a token"
        }
        LossReason::Forbidden => "a restricted program may not use tokens there",
        LossReason::UnknownToken => "it does not know the token",
        LossReason::Link => "it ignores symbolic links there",
    }
}

fn lack_of(expected: &ExpectedIn) -> String {
    match expected {
        ExpectedIn::Library(library) => format!("{} lacks", library.leaf()),
        ExpectedIn::AbsentWeakLibrary(name) => {
            format!("was to come from the absent weak library {name}")
        }
        ExpectedIn::SkippedLibrary(name) => format!("was to come from the skipped library {name}"),
        ExpectedIn::AnyImage => "no loaded file has".into(),
    }
}

fn versions_present(present: &VersionsPresent) -> String {
    match present {
        VersionsPresent::Release(release) => format!("but the target is glibc {release}"),
        VersionsPresent::NewestOfFamily(newest) => format!("whose newest is {newest}"),
        VersionsPresent::Others(others) if others.is_empty() => {
            "which has no symbol versions".into()
        }
        VersionsPresent::Others(others) => format!("which has only {}", series(others)),
    }
}
