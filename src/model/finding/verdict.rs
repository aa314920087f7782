//! The table that gives each finding its severity, and the function that turns findings into a
//! verdict.
//!
//! Each command checks a [`Question`]. The table maps an issue and a question to a [`State`], which
//! decides the verdict, and a [`Severity`], which is shown to the user. A finding stores neither,
//! so no later step can adjust them. Whatever was checked and is fine has no finding at all.

use super::{Finding, Issue, MismatchImpact, Obstacle, SealIssue, SealObstacle};
use crate::model::{Format, Outcome, Purpose, StrictError, Tried, Uncertainty, Unreadable};

/// What a command is checking. One issue can be an error for one question and a note for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Question {
    /// `why`: does the loader accept this, on the target?
    #[default]
    Loads,
    /// `check`: does everything that is meant for the target load in its current location?
    InPlace,
    /// `--portable` and `bundle`: will it work when moved to a machine that has only the OS?
    Portable,
    /// `why --import`, for a binary that the import may or may not need.
    PossibleImport,
    /// `why --import`, for a binary that the import is known to work without.
    OptionalImport,
    /// `why --log`, for a problem that the log shows has stopped the program.
    Logged,
}

/// How a finding affects the verdict, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Failed,
    /// Something could not be read, parsed or simulated, or exceeded a limit.
    Unchecked,
    /// The finding does not make the answer "no" or "unknown".
    Passed,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Loads,
    Fails,
    Unknown,
}

impl Verdict {
    /// The verdict follows from the worst state among the findings.
    pub fn of(findings: &[Finding]) -> Self {
        match findings.iter().map(Finding::state).min() {
            Some(State::Failed) => Self::Fails,
            Some(State::Unchecked) => Self::Unknown,
            Some(State::Passed) | None => Self::Loads,
        }
    }
}

/// A finding's state and severity. The most serious sorts first.
pub type Weight = (State, Severity);

const FAILED: Weight = (State::Failed, Severity::Error);
/// A file that the answer depends on could not be read.
const UNREAD: Weight = (State::Unchecked, Severity::Error);
/// The answer depends on something that dyldoc cannot see.
const UNSURE: Weight = (State::Unchecked, Severity::Warning);
const WARNING: Weight = (State::Passed, Severity::Warning);
const NOTE: Weight = (State::Passed, Severity::Note);

impl Finding {
    pub fn state(&self) -> State {
        self.weight().0
    }

    pub fn severity(&self) -> Severity {
        self.weight().1
    }

    /// Looks the finding up in the table. The questions about imports and logs have no column of
    /// their own, and are derived from the column for `why`.
    pub fn weight(&self) -> Weight {
        let [loads, in_place, portable] = self.row();
        let (state_for_why, _) = loads;
        let weight = match (self.question, state_for_why) {
            (Question::Loads, _) => loads,
            (Question::InPlace, _) if self.is_installed && in_place == WARNING => NOTE,
            (Question::InPlace, _) => in_place,
            (Question::Portable, _) => portable,
            (Question::PossibleImport, State::Failed | State::Unchecked) => UNSURE,
            // Mapping a truncated file kills the process, which Python's `try` cannot catch.
            (Question::OptionalImport, _)
                if matches!(self.last_read_error(), Some(Unreadable::Truncated(_))) =>
            {
                UNSURE
            }
            (Question::OptionalImport, State::Failed | State::Unchecked) => WARNING,
            (Question::PossibleImport | Question::OptionalImport, State::Passed) => NOTE,
            (Question::Logged, _) => FAILED,
        };
        match weight {
            // Even with `--deny`, an unread file is not known to fail.
            UNREAD if self.is_denied => UNREAD,
            _ if self.is_denied => FAILED,
            _ => weight,
        }
    }

    /// The table. Its columns are for `why`, `check` and `--portable`.
    #[rustfmt::skip]
    fn row(&self) -> [Weight; 3] {
        use Issue::*;
        use MismatchImpact::*;
        match &self.issue {
            _ if self.is_tolerated                                   => [WARNING; 3],

            // The loader or the kernel rejects these.
            HeadersRejected(_) | Halted(_) | EmptyInsertion | InterpreterMissing { .. }
            | Unsigned { .. } | CodeChanged { .. } | HeaderChanged | SignatureDamaged(_)
            | RestrictedEntitlements(_) | VersionMissing { .. } | VersionNeedOrphaned { .. }
            | Misaligned { .. } | WantsExecutableStack { .. } | NeedsStaticTls | OnNoexecMount
            | SymbolsMissing(_) | ForOtherPython | IsOtherModule(_) | AccessDenied(_)
            | Logged(_)                                              => [FAILED; 3],

            // Libraries.
            NotLoaded(_) if self.hit_size_limit()                    => [UNREAD; 3],
            NotLoaded(_) | MissingOnCleanMachine | ImportMisnamed    => [FAILED; 3],
            LibrarySkipped(Purpose::Insert)                          => [WARNING; 3],
            LibrarySkipped(_)                                        => [WARNING, WARNING, FAILED],
            UnknownSystemLibrary(_)                                  => [UNSURE,  UNSURE,  FAILED],
            DependsOnHost | InstalledSeparately | MayBePreloaded     => [UNSURE; 3],
            MayBeInRequiredPackage(..)                               => [UNSURE; 3],
            LeftToRequiredPackage(..) | NeedsPreload { .. }          => [WARNING; 3],
            LeftToSystem(issue)
                if matches!(**issue, VersionMissing { .. })          => [WARNING; 3],
            LeftToSystem(_) | LeftToInstaller(_)
            | PreloadedByLauncher                                    => [NOTE; 3],
            WeakLibraryMissing | DependencyRemoved                   => [NOTE; 3],
            WeakLibraryMissingOnCleanMachine                         => [WARNING; 3],

            // Symbols that no loaded file defines. With lazy binding the program starts, and it is
            // unknown whether the symbol is ever called. Mac programs often check the OS version
            // first.
            LazySymbolsMissing(_, Format::MachO)                     => [WARNING, WARNING, FAILED],
            LazySymbolsMissing(_, Format::Elf)                       => [UNSURE,  UNSURE,  FAILED],
            SymbolsLikelyMissing | SymbolsOfUnknownOrigin            => [UNSURE; 3],
            SymbolsAssumed(Uncertainty::OnlyHostCanDefine)           => [NOTE,    NOTE,    UNSURE],
            SymbolsAssumed(_)                                        => [NOTE; 3],
            SymbolsOfSibling(_)                                      => [NOTE,    NOTE,    WARNING],

            // Files for another platform, with no build for the target beside them.
            ForOtherSystem { is_in_tree: false }                     => [FAILED; 3],
            ForOtherSystem { .. } | ForOtherLibc(_)
            | ArchDiffersFromTree { .. }                             => [UNSURE; 3],
            NoBuildForTarget | NotForItsInterpreter                  => [UNSURE; 3],
            // A shipped package declares the musl version that it needs, which may not be this one.
            PackedRelocations(_)                                     => [FAILED,  FAILED,  WARNING],
            OtherBuildNotBundled                                     => [UNSURE; 3],
            MisnamedArch { is_plugin: false, .. }                    => [UNSURE; 3],
            MisnamedArch { .. } | ForOtherProcessor { .. }           => [FAILED; 3],

            // It loads, but may go wrong later or elsewhere.
            FellBackToSystem { has_symbols: false, .. }              => [WARNING, WARNING, UNSURE],
            SeveralCopies(..) | Shadowed { .. } | FellBackToSystem { .. } | OtherCase { .. }
            | FoundOnlyFromWorkingDir | BuiltForNewerSystem { .. } | RepeatedRpath(_)
            | ForeignRpaths(_) | EntriesIgnored { .. }               => [WARNING; 3],
            ImportedTwice | ImportReplaced(_)                        => [WARNING, FAILED,  FAILED],
            Quarantined { is_certified: true }                       => [NOTE; 3],
            Quarantined { is_certified: false }                      => [WARNING; 3],

            // Gatekeeper checks only downloads. Outside a bundle, only a launch constraint is sure
            // to stop a file.
            Seal(SealIssue::Rejected(StrictError::NeedsTeam(_)))     => [WARNING, WARNING, FAILED],
            Seal(SealIssue::Rejected(_))                             => [WARNING; 3],
            NotSealed(Obstacle::Seal(SealObstacle::NeedsProfile(_))) => [WARNING; 3],
            Seal(_) | NotSealed(_)                                   => [WARNING, WARNING, FAILED],

            // Things that tie a tree to this machine or location.
            NotOnEverySystem | FoundByAbsoluteRpath(_)               => [NOTE,    NOTE,    FAILED],
            LoadsFromOutside(_) | NamedByAbsolutePath | PathLeavesTree(_)
            | NonPortableLink { is_to_data: false, .. }              => [WARNING, WARNING, FAILED],
            OutsideRpaths(_) | NonPortableLink { .. }                => [WARNING; 3],
            NoQtPlatformPlugin { is_opened: true }                   => [FAILED; 3],
            NoQtPlatformPlugin { .. }                                => [WARNING; 3],

            // Platforms that a package declares.
            DeclaredPlatformMismatch(_, Import)                      => [FAILED; 3],
            DeclaredPlatformMismatch(_, NoBuildForPlatform)          => [UNSURE,  UNSURE,  FAILED],
            DeclaredPlatformMismatch(_, Tag)                         => [WARNING, WARNING, FAILED],
            DeclaredPlatformMismatch(_, Plugin)                      => [WARNING, WARNING, UNSURE],
            DeclaredPlatformMismatch(_, Partial)                     => [WARNING; 3],

            // Things that could not be checked.
            Unreadable(why) if why.is_file_invalid()                 => [FAILED; 3],
            Unreadable(_) | StubUnreadable(_) | SearchLimitReached { .. }
            | LogLimitReached(_)                                     => [UNREAD; 3],
            ArchiveNotOpened { is_required: true, .. }               => [UNREAD; 3],
            ArchiveNotOpened { .. }                                  => [UNSURE,  UNSURE,  UNREAD],
            ModuleMissing | AddonMissing | NoBuildInstalled | ProgramTruncated | OpensUnnamedLibrary
            | NotInstalledForImport(_) | NotSimulated(_) | NotRead(_) | PayloadNotRead(_) | NoBinary
            | OptionUnused(..) | ImportLimitReached | CacheNotRead(_)
            | LogShowsNoFailure                                      => [UNSURE; 3],

            // Reasons why a repair failed.
            UnreadableAfterEdit | NothingChanged(_) | NoCopyWritten(_) | CannotBeRewritten(_)
            | NoRelativePath | TwoSources(..) | EmbedsPython(_)      => [FAILED; 3],
        }
    }

    /// Whether the search ended at a file that exceeds one of dyldoc's limits. The real loader has
    /// no such limits, and may accept it.
    fn hit_size_limit(&self) -> bool {
        matches!(self.last_read_error(), Some(Unreadable::TooLarge(_)))
    }

    /// Why the file at which the search ended could not be read, if that is how it ended.
    fn last_read_error(&self) -> Option<&Unreadable> {
        match self.tried.last()? {
            Tried::Simulated {
                outcome: Outcome::Unreadable(why),
                ..
            } => Some(why),
            _ => None,
        }
    }
}
