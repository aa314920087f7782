//! What else is worth knowing about a finding.

use super::{Difference, Misplaced, NamedRule, Obstacle, Verdict};
use crate::model::elf::{Misalignment, Segment};
use crate::model::{Arch, Name, OtherKind, Runtime, Unreadable, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// The images that lead to the client, outermost first.
    LoadedThrough(Vec<Name>),
    HostCouldSupply,
    LoaderNamesOnly(Name),
    SearchedFirst(NamedRule),
    LoadsAllTheSame,
    KilledSilently,
    ExpectedIn(Name),
    JudgedByStub,
    LazyImport,
    AlsoMissing(Name),
    LoadedByAnotherFirst,
    LoaderAsserts,
    LoaderCrashes,
    NameLeftInStringTable,
    MisalignedSegment(Segment, Misalignment),
    AcceptedByRelease(Version),
    LooksLikeMissingProgram,
    OnlyFor(Vec<Arch>),
    DependsOnTreesName,
    AlsoDiffers((Name, Difference)),
    AlsoMisplaced((Name, Misplaced)),
    SealMattersInQuarantine,
    ResignRepairsLayout,
    ResignDropsConstraint,
    HostMayLoadAtStart,
    NotNeededByImport,
    MayBeNeededByImport,
    /// The host is this one, which has only its own API.
    NotInApiOf(&'static str),
    PackageMayPreload,
    /// This Python source looks for the library by name.
    SoughtByCode(Name),
    /// The symbols of the system's libraries were not looked up.
    SystemWasAssumed,

    // Repairs.
    NotRepaired(Obstacle),
    FixWouldStop(Obstacle),
    ExcludedByConfig,
    CouldStartBut(Obstacle),
    CouldStartWithPrivateFiles {
        dir: Name,
        but: Obstacle,
    },

    // Logs.
    LoadersReason(Runtime, Name),
    MessageCutOff,
    PairedByOrder,
    OnlyProgramNamed,
    OnlySearchShown,
    KillHasOtherCauses,
    FromLogAlone(NotExamined),
    DoesNotReproduce(Name, Verdict),
    SettingMayDiffer,
    /// The file loads here, but this library, which the log blames, was only assumed.
    NotCheckedHere(Name),
    StoppedTheProgram,
}

/// Why the files of a logged error were not examined.
#[derive(Clone, Debug, PartialEq)]
pub enum NotExamined {
    /// Loading them again would not show this kind of error.
    NoUse,
    /// This many have been examined already.
    TooMany(usize),
    Absent(Option<Name>),
    ForAnotherSystem(Name),
    NotLoadable(Name, OtherKind),
    Unreadable(Name, Unreadable),
}
