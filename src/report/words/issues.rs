//! The headline of each reported problem: the text after `error[CODE]:`.
//!
//! In the messages, `file` is the file that has the problem, and `name` is the library that it
//! needs, as its load command or `DT_NEEDED` entry spells it.

use super::requirements::feature_name;
use super::symbols::readable;
use super::{list, loader_name, logged, plural, series, system_name};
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

/// The headline of a finding that is quoted inside another message.
pub fn summary_headline(summary: &Summary) -> String {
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
    let first_symbol = || symbols.first().map(readable).unwrap_or_default();
    let more_symbols = symbols.len().saturating_sub(1);
    let inner_headline = |inner| sentence(inner, image, dependency, symbols);
    match issue {
        NotLoaded(Purpose::Link) => format!("{file} cannot load {name}"),
        NotLoaded(Purpose::Launch) => format!("{} cannot start", name.leaf()),
        NotLoaded(Purpose::Insert) => {
            format!("the preloaded (inserted) library {name} cannot be loaded")
        }
        NotLoaded(Purpose::Open) => format!("{} cannot be loaded with dlopen", name.leaf()),
        EmptyInsertion => "DYLD_INSERT_LIBRARIES has an empty entry".into(),
        LibrarySkipped(Purpose::Insert) => {
            format!("dyld silently skips {name}, which is listed in DYLD_INSERT_LIBRARIES")
        }
        LibrarySkipped(_) => format!("dyld silently skips {name}, which {file} depends on"),
        Halted(FatalErrorKind::SecondUuid) => {
            format!("{file} has more than one LC_UUID, which dyld rejects")
        }
        Halted(FatalErrorKind::NoEntryPoint) => format!("{file} has no entry point"),
        Halted(FatalErrorKind::NoSystemLibrary) => {
            format!("{file} cannot start because neither it nor its libraries link libSystem")
        }
        EntriesIgnored {
            variable,
            entries,
            reason,
        } => format!(
            "dyld ignores {} in {variable}: {}",
            list(entries),
            why_ignored(*reason)
        ),
        WeakLibraryMissing => {
            format!("{file} cannot load the optional (weakly linked) library {name}")
        }
        DependsOnHost => {
            format!("whether {file} can load {name} depends on which program loads {file}")
        }
        HeadersRejected(runtime) => {
            format!("{} rejects the headers of {file}", loader_name(*runtime))
        }
        InterpreterMissing { .. } => format!("{file} cannot start without its interpreter, {name}"),

        AccessDenied(user) => {
            format!("the container's user, {user}, has no permission to run {file}")
        }
        ForOtherSystem { .. } => format!("{file} is built for another operating system"),
        ForOtherLibc(runtime) => format!(
            "{file} is built for {}, but would run with a different C library",
            system_name(*runtime)
        ),
        ForOtherPython => format!(
            "{file} is built for a different Python version than the interpreter that imports it"
        ),
        WantsExecutableStack { rejected_from } => format!(
            "{file} requires an executable stack, which dlopen rejects since glibc {rejected_from}"
        ),
        PackedRelocations(release) => format!(
            "{file} has packed relocations (DT_RELR), and crashes under musl {release}, which \
             ignores them"
        ),
        NeedsStaticTls => format!(
            "{file} may need more static thread-local storage (TLS) than is available to dlopen"
        ),
        OnNoexecMount => format!("{file} is on a file system mounted noexec"),
        FellBackToSystem { path: library, .. } => format!(
            "{file} does not find {name} through any rpath, and falls back to the system's \
             {library}"
        ),
        SymbolsLikelyMissing => format!(
            "{file} needs symbol {}, which most likely no library defines",
            first_symbol()
        ),

        Unsigned { damage: Some(why) } => {
            format!("{file} needs a valid code signature on arm64, but {why}")
        }
        Unsigned { damage: None } => format!("{file} has no code signature, which arm64 requires"),
        CodeChanged {
            pages,
            first_offset,
        } => {
            let pages = plural(*pages, "page");
            format!(
                "{file} was modified after it was signed ({pages} changed, starting at offset \
                 {first_offset:#x})"
            )
        }
        HeaderChanged => format!("the load commands of {file} were modified after it was signed"),
        SignatureDamaged(why) => format!("{file} is signed, but {why}"),
        RestrictedEntitlements(keys) => format!(
            "{file} is signed ad hoc, but has entitlements that require a provisioning profile: {}",
            list(keys)
        ),
        Seal(issue) => super::seals::headline(issue, &file),
        Quarantined { .. } => format!("{file} has the com.apple.quarantine attribute"),

        SymbolsMissing(expected) | LazySymbolsMissing(expected, _) => {
            let others = match more_symbols {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            format!(
                "{file} needs symbol {}{others}, which {}",
                first_symbol(),
                where_expected(expected)
            )
        }
        SymbolsOfUnknownOrigin => format!(
            "{file} needs {} that no loaded file defines, such as {}; the program that loads the \
             file is unknown, and may define the symbols",
            plural(symbols.len(), "symbol"),
            first_symbol()
        ),
        SymbolsOfSibling(other) => format!(
            "{file} finds symbol {} only if {} is loaded first",
            first_symbol(),
            other.leaf()
        ),
        SymbolsAssumed(uncertainty) => {
            let supplier = if *uncertainty == Uncertainty::AssumedLibrary {
                "the system libraries"
            } else {
                "the program that loads it"
            };
            format!(
                "dyldoc assumes that {file} gets {}, such as {}, from {supplier}",
                plural(symbols.len(), "symbol"),
                first_symbol()
            )
        }
        VersionMissing { wanted, instead } => format!(
            "{file} requires version {wanted} of {name}, {}",
            versions_present(instead)
        ),
        VersionNeedOrphaned { contains_token } if *contains_token => format!(
            "{file} requires symbol versions from {name}, but the loader does not expand variables \
             such as $ORIGIN in a version requirement"
        ),
        VersionNeedOrphaned { .. } => format!(
            "{file} requires symbol versions from {name}, but has no DT_NEEDED entry for that \
             library"
        ),
        DependencyRemoved => format!("{file} appears to have lost its DT_NEEDED entry for {name}"),

        ImportReplaced(loaded) => format!(
            "{file} loads the system's {loaded}, not the library that it was linked against"
        ),
        ImportedTwice => {
            format!("{file} loads a second copy of {name}, with global state of its own")
        }
        SeveralCopies(library, count) => {
            format!("{count} different copies of {library} are loaded into one process")
        }
        Shadowed { loaded, intended } => format!("{file} loads {loaded} instead of {intended}"),
        OtherCase { file: real } => format!(
            "{file} finds {name} only because the file system ignores case: the name on disk is \
             {real}"
        ),
        UnknownSystemLibrary(version) => {
            format!("{file} needs {name}, which macOS {version} is not known to include")
        }
        FoundOnlyFromWorkingDir => {
            format!("{file} finds {name} only when run from this working directory")
        }
        BuiltForNewerSystem { built_for, target } => format!(
            "{file} is built for macOS {built_for}, but the system being checked runs macOS \
             {target}"
        ),
        RepeatedRpath(rpath) => format!("{file} has the duplicate rpath {rpath}"),
        ForeignRpaths(rpaths) => {
            format!("{file} has rpaths that dyld cannot use: {}", list(rpaths))
        }
        Misaligned {
            index,
            how,
            by_kernel,
            last_strict_release,
        } => {
            let rejected_by = match how {
                _ if *by_kernel => "the kernel rejects".into(),
                Misalignment::OffsetBreaksPageSize => "every glibc version rejects".into(),
                _ => format!("glibc {last_strict_release} and older reject"),
            };
            format!("{file} has a misaligned segment (program header {index}), which {rejected_by}")
        }
        NeedsPreload { .. } => {
            format!("{file} finds {name} only if that library is already loaded")
        }
        PreloadedByLauncher => {
            format!(
                "{file} does not find {name} by itself; dyldoc assumes that the program or \
                script that starts {file} provides that library"
            )
        }
        MayBePreloaded => format!(
            "{file} finds {name} only if that library is already loaded, and dyldoc saw nothing \
             that loads {name} first"
        ),
        LeftToRequiredPackage(issue, package) => format!(
            "{}; {package}, which the package being checked depends on, may provide what is \
             missing",
            inner_headline(issue)
        ),
        MayBeInRequiredPackage(issue, package) => format!(
            "{}; dyldoc cannot tell whether {package}, which the package being checked depends on, \
             provides what is missing",
            inner_headline(issue)
        ),
        LeftToSystem(issue) => format!(
            "{}; dyldoc assumes that the machines where the file is installed provide what is \
             missing",
            inner_headline(issue)
        ),
        LeftToInstaller(issue) => format!(
            "{}; the path that fails is a placeholder that conda replaces at install time",
            inner_headline(issue)
        ),
        InstalledSeparately => format!(
            "whether {file} finds {name} depends on where the wheel's installer puts the two files"
        ),

        MissingOnCleanMachine => {
            format!("{file} needs {name}, which is missing on a machine with only the OS installed")
        }
        WeakLibraryMissingOnCleanMachine => format!(
            "{file} will not find the optional (weakly linked) library {name} on a machine with \
             only the OS installed"
        ),
        ImportMisnamed => format!(
            "a program that links {file} will look for it as {name}, which Bazel does not provide"
        ),
        NotOnEverySystem => format!("{file} needs {name}, which not every Linux system has"),
        LoadsFromOutside(library) => {
            format!("{file} loads {library} from outside the checked directory")
        }
        NamedByAbsolutePath => format!(
            "{file} refers to {name} by absolute path, which breaks if the directory is moved"
        ),
        FoundByAbsoluteRpath(rpath) => format!(
            "{file} finds {name} only through the absolute rpath {rpath}, which breaks if the \
             directory is moved"
        ),
        PathLeavesTree(path) => format!(
            "{file} finds {name} through {path}, a path that leaves the checked directory and then \
             comes back into it"
        ),
        OutsideRpaths(rpaths) if rpaths.iter().all(Name::is_absolute) => format!(
            "{file} has an absolute rpath, most likely left over from the build machine: {}",
            list(rpaths)
        ),
        OutsideRpaths(rpaths) => format!(
            "{file} has an rpath that points outside the checked directory: {}",
            list(rpaths)
        ),
        NonPortableLink { end, is_inside, .. } if *is_inside => format!(
            "{file} is an absolute symlink to {end}, which breaks if the directory is moved"
        ),
        NonPortableLink { end, .. } => {
            format!("{file} is a symlink to {end}, outside the checked directory")
        }

        DeclaredPlatformMismatch(mismatch, _) => mismatch_headline(mismatch, &file, symbols),
        ForOtherProcessor { has, target } => {
            format!("{file} is built for {has}, but the system being checked is {target}")
        }
        MisnamedArch { has, named, .. } => format!(
            "{file} is built for {}, but its path indicates {named}",
            list(has)
        ),
        ArchDiffersFromTree { has, others } => format!(
            "{file} is built for {}, but the other binaries checked are built for {others}",
            list(has)
        ),

        Unreadable(why) => format!("{file} {why}"),
        ArchiveNotOpened { why, .. } | NotRead(why) => format!("{file} was not checked: it {why}"),
        CacheNotRead(why) => {
            format!("system libraries were not checked: the shared cache {file} {why}")
        }
        PayloadNotRead(Packer::PyInstaller) => {
            format!("the libraries that PyInstaller packed into {file} were not checked")
        }
        PayloadNotRead(Packer::AppImage) => {
            format!("the files inside the AppImage {file} were not checked")
        }
        NoQtPlatformPlugin { .. } => {
            format!("{file} cannot open a window: Qt is shipped without a platform plugin")
        }
        NoBuildForTarget => format!(
            "{file} is one of a package's prebuilt binaries, none of which is built for the system \
             being checked"
        ),
        ModuleMissing => {
            format!("{file} is listed among its package's installed files, but is missing or blank")
        }
        AddonMissing => format!("{file} is required by an npm package, but is missing"),
        NoBuildInstalled => format!(
            "the npm package {file} needs a platform-specific package for its binaries, but none \
             is installed"
        ),
        ProgramTruncated => format!(
            "{file} is truncated; the file still loads, but any data appended after its code is \
             lost"
        ),
        OpensUnnamedLibrary => format!(
            "{file} loads a library whose name is computed at run time, so that library was not \
             checked"
        ),
        NotInstalledForImport(name) => {
            format!("{file} imports {name}, which is not on Python's search path")
        }
        NotForItsInterpreter => format!(
            "{file} cannot be imported in the Python environment where it is installed, because it \
             is built for a different Python version or platform"
        ),
        IsOtherModule(name) => format!(
            "{file} has no PyInit function that matches its file name; the file was built as the \
             module {name}"
        ),
        NoBinary if file.is_empty() => "no binaries were checked".into(),
        NoBinary => format!("no binaries were checked in {file}"),
        OptionUnused(option, why) => format!("--{option} had no effect: {}", why_unused(why)),
        ImportLimitReached => {
            format!("only some Python imports of {file} were checked, because there are too many")
        }
        LogLimitReached(count) => format!(
            "only the first {} in the log were read",
            plural(*count, "error")
        ),
        LogShowsNoFailure => {
            "the log contains no fatal loader error, but that does not prove that the program \
             loads"
                .into()
        }
        NotSealed(why) => format!(
            "{file} could not be re-signed, so macOS will report a downloaded copy as damaged: \
             {why}"
        ),
        StubUnreadable(why) => {
            format!("the symbols of a system library were not checked: its SDK stub, {file}, {why}")
        }
        NotSimulated(system) => format!(
            "{file} was not checked: it is built for {system}, and only the macOS, glibc and musl \
             loaders are simulated"
        ),
        SearchLimitReached { limit } => format!(
            "{file} was only partly checked: the search for its libraries exceeds dyldoc's limit \
             of {limit} paths"
        ),

        UnreadableAfterEdit => format!("{file} would be unreadable after the edit"),
        NothingChanged(obstacle) => format!("nothing was changed: {obstacle}"),
        NoCopyWritten(obstacle) => format!("no copy was written: {obstacle}"),
        CannotBeRewritten(error) => format!("{file} {error}"),
        NoRelativePath => format!(
            "{file} and a library that it needs install to different locations (because of the \
             wheel's .data directory), so the relative path between them is unknown"
        ),
        EmbedsPython(program) => {
            let program = program.leaf();
            let through = if program == file {
                String::new()
            } else {
                format!(" (through {file})")
            };
            format!(
                "the program {program} needs {name}{through}, but dyldoc does not copy libpython \
                 into a wheel by default. Extension modules get its symbols from the Python \
                 interpreter, but a standalone program cannot"
            )
        }
        OtherBuildNotBundled => format!(
            "{file} needs {name}, which was not bundled because {file} is built for another \
             operating system or architecture"
        ),
        TwoSources(one, other) => format!(
            "{file} loads {name} from either {one} or {other}, depending on the architecture or on \
             the program that loads {file}"
        ),

        Logged(error) if more_symbols > 0 => {
            format!("{}, and {more_symbols} more", logged::headline(error))
        }
        Logged(error) => logged::headline(error),
    }
}

/// The headline for a file that does not match the platform declared for it, as by a wheel tag.
/// `by` is where the platform is declared.
fn mismatch_headline(mismatch: &PlatformMismatch, file: &Name, symbols: &[Name]) -> String {
    use PlatformMismatch::*;
    match mismatch {
        ArchMissing { has, declared, by } => format!(
            "{file} is built for {}, but {by} specifies {}",
            list(has),
            list(declared)
        ),
        Newer {
            runtime,
            needs,
            declared,
            by,
            demand,
        } => {
            let system = format!("{} {needs}", system_name(*runtime));
            match feature_name(demand, symbols) {
                None => format!("{file} is built for {system}, but {by} specifies {declared}"),
                Some(feature) => format!(
                    "{file} needs {feature}, which requires {system}, but {by} specifies \
                     {declared}"
                ),
            }
        }
        NoTagAllows(demand, runtime) => {
            let tag = if runtime.is_musl() {
                "musllinux"
            } else {
                "manylinux"
            };
            format!(
                "{file} needs {}, which no known {tag} wheel tag allows",
                feature_name(demand, symbols).unwrap_or_default()
            )
        }
        OtherLibc {
            built_for,
            declared,
            by,
        } => format!(
            "{file} is built for {}, but {by} specifies {}",
            system_name(*built_for),
            system_name(*declared)
        ),
    }
}

fn why_unused(why: &UnusedBecause) -> String {
    match why {
        UnusedBecause::NoFileFor(runtime) => format!(
            "none of the files checked is built for {}",
            system_name(*runtime)
        ),
        UnusedBecause::NothingToOpen => {
            "none of the files checked is a library or plugin that the program could load".into()
        }
        UnusedBecause::SdkHasNoStubs(arch) => {
            format!("the SDK has no {arch} stub (.tbd) for any library that the files need")
        }
        UnusedBecause::TargetHasCache => "the system being checked has a dyld shared cache, which \
            is used instead of the SDK"
            .into(),
    }
}

fn why_ignored(reason: IgnoreReason) -> &'static str {
    match reason {
        IgnoreReason::MixedList => {
            "before macOS 26, an LC_DYLD_ENVIRONMENT list cannot mix plain paths with @-prefixed \
             paths"
        }
        IgnoreReason::Forbidden => {
            "this program's security restrictions forbid paths that start with @"
        }
        IgnoreReason::UnknownToken => {
            "the path starts with an @ prefix that dyld does not recognize"
        }
        IgnoreReason::Link => "dyld skips symlinks in the directories that this variable lists",
    }
}

/// Completes "needs symbol X, which ...".
fn where_expected(expected: &ExpectedIn) -> String {
    match expected {
        ExpectedIn::Library(library) => format!("{} does not define", library.leaf()),
        ExpectedIn::AbsentWeakLibrary(name) => {
            format!("should come from the missing weakly linked library {name}")
        }
        ExpectedIn::SkippedLibrary(name) => {
            format!("should come from {name}, a library that dyld silently skips")
        }
        ExpectedIn::AnyImage => "no loaded file defines".into(),
    }
}

/// Completes "requires version X of LIBRARY, ...".
fn versions_present(present: &VersionsPresent) -> String {
    match present {
        VersionsPresent::Release(release) => {
            format!("but the system being checked has glibc {release}")
        }
        VersionsPresent::NewestOfFamily(newest) => format!("which provides only up to {newest}"),
        VersionsPresent::Others(others) if others.is_empty() => {
            "which has no symbol versions".into()
        }
        VersionsPresent::Others(others) => format!("which provides only {}", series(others)),
    }
}
