//! A finding's notes, and a report's assumptions.

use super::symbols::readable;
use super::{optional, plural, route, terms};
use crate::model::elf::{Misalignment, PAGE_SIZE, Segment};
use crate::model::macho::Platform;
use crate::model::*;

pub fn note(note: &Note) -> String {
    use Note::*;
    match note {
        LoadedThrough(images) => format!("loaded by way of {}", route(images)),
        HostCouldSupply => {
            "the program that opens it is not known, and might supply the library (see --host and --preload)".into()
        }
        LoaderNamesOnly(name) => format!("dyld's own message names only {name}"),
        SearchedFirst(rule) => format!("{rule} comes first in the search"),
        LoadsAllTheSame => "dyld loads it all the same; it fails if it uses anything newer".into(),
        KilledSilently => "the kernel kills the process, and dyld prints nothing".into(),
        ExpectedIn(library) => format!("expected in {library}"),
        JudgedByStub => {
            "this is by the SDK's stub, which may leave out the system's private symbols".into()
        }
        SoughtByCode(source) => format!("{} looks for it with ctypes, so the import fails unless that code can do without it", source.leaf()),
        LazyImport => "it is looked up only at its first call (lazy binding): the program starts, and aborts then".into(),
        AlsoMissing(symbol) => format!("also missing: {}", readable(symbol)),
        LoadedByAnotherFirst => {
            "it loads only while something else asks for that library first, by that name".into()
        }
        LoaderAsserts => {
            "the loader stops at the assertion `needed != NULL', and names no library".into()
        }
        LoaderCrashes => {
            "this glibc is built without assertions, so the loader crashes without a word".into()
        }
        NameLeftInStringTable => {
            "the name is still in the string table, where nothing refers to it".into()
        }
        MisalignedSegment(segment, how) => format!(
            "program header {} (PT_LOAD): {}",
            segment.index,
            misalignment(segment, *how)
        ),
        AcceptedByRelease(version) => format!("the target's glibc, {version}, accepts it"),
        LooksLikeMissingProgram => {
            "a shell reports this as if the program itself were missing".into()
        }
        OnlyFor(archs) => format!("only for {}", super::list(archs)),
        AlsoDiffers(file) => super::seals::difference(file),
        AlsoMisplaced(fault) => super::seals::misplaced(fault),
        ResignRepairsLayout => "`dyldoc edit --resign` repairs the layout, and keeps a certificate whose hashes hold".into(),
        ResignDropsConstraint => "`dyldoc edit --resign` drops the constraint".into(),
        SealMattersInQuarantine => {
            "it still starts here, but macOS calls a downloaded copy damaged".into()
        }
        HostMayLoadAtStart => "the program that opens it is not known; one that loads it at its start has no such limit".into(),
        SystemWasAssumed => "the system's libraries were assumed, so its calls into them were not checked; --sdk checks them".into(),
        NotNeededByImport => "the package catches the failure of this import, so only what uses the file would fail".into(),
        MayBeNeededByImport => "the sources do not show whether the import needs this file; `python -c 'import MODULE'` settles it".into(),
        NotInApiOf(host) => format!("{host} opens it, and supplies only its own API"),
        PackageMayPreload => "the package opens libraries itself and has this one's name in its code, so it may well load it first".into(),
        NotCheckedHere(library) => format!("this could not be checked here: {library} was only assumed, and its symbols are unknown; see --sdk"),
        DependsOnTreesName => "it works only while the tree keeps its name and its place".into(),

        NotRepaired(obstacle) => format!("not repaired: {obstacle}"),
        FixWouldStop(obstacle) => format!("`dyldoc fix` would stop: {obstacle}"),
        ExcludedByConfig => "`dyldoc fix` leaves it alone, since dyldoc.toml excludes it".into(),
        CouldStartBut(obstacle) => format!("it could be started, but {obstacle}"),
        CouldStartWithPrivateFiles { dir, but } => {
            format!("it could be started with private files in {dir} (TMPDIR), but {but}")
        }

        LoadersReason(runtime, reason) => format!("{}'s reason: {reason}", terms(*runtime).runtime),
        MessageCutOff => "the message is cut off".into(),
        PairedByOrder => {
            "its lines are mixed with another process's, and were matched by their order".into()
        }
        OnlyProgramNamed => {
            "glibc names only the program; one of its libraries may be the file that asks".into()
        }
        OnlySearchShown => {
            "the log shows only the search, which does no harm if the library is optional".into()
        }
        KillHasOtherCauses => {
            "a kill has other causes too, such as a lack of memory; the crash report tells which"
                .into()
        }
        FromLogAlone(why) => format!("this is from the log alone{}", not_examined(why)),
        DoesNotReproduce(path, verdict) => {
            let outcome = match verdict {
                Verdict::Loads => "loads",
                Verdict::Fails => "fails in another way",
                Verdict::Unknown => "meets no such fault",
            };
            format!("this does not reproduce: here {path} {outcome}")
        }
        SettingMayDiffer => {
            "the files, the variables or the system may differ; see --env, --host and --macos"
                .into()
        }
        StoppedTheProgram => "the log shows that this did stop the program".into(),
    }
}

fn misalignment(
    Segment {
        offset,
        address,
        align,
        ..
    }: &Segment,
    how: Misalignment,
) -> String {
    let differ = format!("offset {offset:#x} and address {address:#x} disagree modulo");
    match how {
        Misalignment::WithinPage => format!("{differ} the page size, {PAGE_SIZE:#x}"),
        Misalignment::WithinAlign => format!("{differ} p_align, {align:#x}"),
        Misalignment::SmallAlign => {
            format!("p_align, {align:#x}, is not a multiple of the page size")
        }
    }
}

fn not_examined(why: &NotExamined) -> String {
    match why {
        NotExamined::NoUse => String::new(),
        NotExamined::TooMany(count) => format!(": only its first {count} files were examined"),
        NotExamined::Absent(name) => {
            let absent = optional(name.as_ref(), |name| format!(": {name} is not here"));
            format!("{absent}; run the first command on the machine that failed")
        }
        NotExamined::ForAnotherSystem(path) => format!(": here {path} is for another system"),
        NotExamined::NotLoadable(path, what) => format!(": here {path} is {what}"),
        NotExamined::Unreadable(path, why) => format!(": here {path} {why}"),
    }
}

pub fn assumption(what: &Assumption) -> String {
    match what {
        Assumption::System {
            arch,
            runtime,
            version,
            platform,
        } => {
            let system = format!("{} {version}", terms(*runtime).runtime);
            match platform.filter(|platform| *platform != Platform::MACOS) {
                Some(platform) => format!("{arch} on {platform}, by the rules of {system}"),
                None => format!("{arch} on {system}"),
            }
        }
        Assumption::Host(host, Some(hint)) => {
            format!("opened by {host}, the program of its {hint}")
        }
        Assumption::Host(host, None) => format!("opened by {host}"),
        Assumption::ImportedBy(python) => format!("imported by {python}"),
        Assumption::UnknownHost => "opened by an unknown program".into(),
        Assumption::OutsideRoot => {
            "taken from outside --root, as if it had the same path there".into()
        }
        Assumption::CacheOfOtherRelease(version) => {
            format!(
                "the system's libraries are those of macOS {version}, from the target's cache; --sdk takes another release's"
            )
        }
        Assumption::Sdk(dir) => format!("the system's libraries are from the SDK {dir}"),
        Assumption::Examined(path, assumed) => {
            let parts =
                std::iter::once(format!("examined {path}")).chain(assumed.iter().map(assumption));
            parts.collect::<Vec<_>>().join(", ")
        }
        Assumption::Config(file) => format!("the settings in {file} changed this result"),
        Assumption::Baseline { file, known, stale } => {
            let stale = if *stale > 0 {
                format!("; {} no longer needed", plural(*stale, "line"))
            } else {
                String::new()
            };
            format!(
                "the baseline {file} accepts {}{stale}",
                plural(*known, "finding")
            )
        }
        Assumption::OtherPlatforms(count) => {
            format!("skipped {} for other platforms", plural(*count, "file"))
        }
        Assumption::Ignored(count) => format!("ignored {}", plural(*count, "path")),
    }
}
