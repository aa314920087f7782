//! The one table that says what each finding counts for, and the one function that turns findings into a verdict.
//!
//! A command asks a [`Question`]. Each thing that the question covers ends in a [`State`]; what was read and found
//! good has no finding at all. A finding stores neither its state nor its severity, so no later step can adjust them.

use super::{Breach, Finding, Issue, Obstacle, SealIssue, SealObstacle};
use crate::model::{CodeFlaw, Doubt, Format, Outcome, Purpose, Tried, Unreadable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Question {
    /// `why`: does the loader accept this, on the target?
    #[default]
    Loads,
    /// `check`: does everything that is meant for the target load, where it is now?
    InPlace,
    /// `check --portable`, `fix --portable` and `bundle`: will it work on a clean machine, after it is moved?
    Portable,
    /// `why --import`, of a binary that the import may or may not need.
    PossibleImport,
    /// `why --import`, of a binary that the import is shown to do without.
    OptionalImport,
    /// `why --log`, of a fault that the log shows to have stopped the program.
    Logged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Failed,
    /// Not read, not parsed, not simulated, or past a limit.
    Unchecked,
    /// Checked or assumed. The finding is about something that does not make the answer "no".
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
    pub fn of(findings: &[Finding]) -> Self {
        match findings.iter().map(Finding::state).min() {
            Some(State::Failed) => Self::Fails,
            Some(State::Unchecked) => Self::Unknown,
            Some(State::Passed) | None => Self::Loads,
        }
    }
}

/// The gravest sorts first.
pub type Weight = (State, Severity);

const FAILED: Weight = (State::Failed, Severity::Error);
/// Something that had to be read was not.
const UNREAD: Weight = (State::Unchecked, Severity::Error);
/// The answer depends on something that cannot be seen.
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

    pub fn weight(&self) -> Weight {
        let [loads, in_place, portable] = self.row();
        let weight = match (self.question, loads.0) {
            (Question::Loads, _) => loads,
            (Question::InPlace, _) if self.is_installed && in_place == WARNING => NOTE,
            (Question::InPlace, _) => in_place,
            (Question::Portable, _) => portable,
            (Question::PossibleImport, State::Failed | State::Unchecked) => UNSURE,
            // A file that is cut short kills the process as it is mapped, which no `try` catches.
            (Question::OptionalImport, _)
                if matches!(self.last_file_met(), Some(Unreadable::Truncated(_))) =>
            {
                UNSURE
            }
            (Question::OptionalImport, State::Failed | State::Unchecked) => WARNING,
            (Question::PossibleImport | Question::OptionalImport, State::Passed) => NOTE,
            (Question::Logged, _) => FAILED,
        };
        match weight {
            // What was not read has not been shown to fail.
            UNREAD if self.is_denied => UNREAD,
            _ if self.is_denied => FAILED,
            _ => weight,
        }
    }

    /// The table. Its columns are `why`, `check` and `--portable`.
    #[rustfmt::skip]
    fn row(&self) -> [Weight; 3] {
        use Issue::*;
        match &self.issue {
            _ if self.is_tolerated                            => [WARNING; 3],

            // The loader or the kernel stops at these.
            HeadersRefused(_) | Halted(_) | EmptyInsertion | InterpreterMissing { .. }
            | Unsigned { .. } | CodeChanged { .. } | HeaderChanged | SignatureDamaged(_)
            | RestrictedEntitlements(_) | VersionMissing { .. } | VersionNeedOrphaned { .. }
            | Misaligned { .. } | WantsExecutableStack { .. } | NeedsStaticTls | OnNoexecMount
            | SymbolsMissing(_) | ForOtherPython | IsOtherModule(_) | AccessDenied(_)
            | Logged(_)                                       => [FAILED; 3],

            // Libraries.
            NotLoaded(_) if self.met_file_past_limit()        => [UNREAD; 3],
            NotLoaded(_) | MissingOnCleanMachine              => [FAILED; 3],
            LibrarySkipped(Purpose::Insert)                   => [WARNING; 3],
            LibrarySkipped(_)                                 => [WARNING, WARNING, FAILED],
            UnknownSystemLibrary(_)                           => [UNSURE,  UNSURE,  FAILED],
            DependsOnHost | InstalledApart | MayBePreloaded   => [UNSURE; 3],
            MayBeInDependency(..)                             => [UNSURE; 3],
            LeftToDependency(..) | NeedsPreload { .. }        => [WARNING; 3],
            LeftToSystem(issue) if matches!(**issue, VersionMissing { .. }) => [WARNING; 3],
            PreloadedByLauncher | LeftToSystem(_) | LeftToInstaller(_) => [NOTE; 3],
            WeakLibraryMissing | DependencyRemoved            => [NOTE; 3],
            WeakLibraryMissingOnCleanMachine                  => [WARNING; 3],

            // Symbols that no loaded file has. One that is bound at its first call lets the program start, and nothing
            // shows whether it is called. A Mac program may well test the system's version first.
            LazySymbolsMissing(_, Format::MachO)              => [WARNING, WARNING, FAILED],
            LazySymbolsMissing(_, Format::Elf)                => [UNSURE,  UNSURE,  FAILED],
            SymbolsLikelyMissing | SymbolsOfUnknownOrigin     => [UNSURE; 3],
            SymbolsAssumed(Doubt::OnlyHostIsLeft)             => [NOTE,    NOTE,    UNSURE],
            SymbolsAssumed(_)                                 => [NOTE; 3],
            SymbolsOfSibling(_)                               => [NOTE,    NOTE,    WARNING],

            // Files for another platform, with no build for the target beside them.
            ForOtherSystem { is_in_tree: false }              => [FAILED; 3],
            ForOtherSystem { .. } | ForOtherLibc(_) | OddArch { .. } => [UNSURE; 3],
            NoBuildForTarget | NotForItsInterpreter           => [UNSURE; 3],
            // What is shipped states the release that it needs, which need not be this machine's.
            PackedRelocations(_)                              => [FAILED,  FAILED,  WARNING],
            OtherBuildNotBundled                              => [UNSURE; 3],
            MisnamedArch { is_plugin: false, .. }             => [UNSURE; 3],
            MisnamedArch { .. } | ForOtherProcessor { .. }    => [FAILED; 3],

            // It loads, and may go wrong later or elsewhere.
            FellBackToSystem { has_symbols: false, .. }       => [WARNING, WARNING, UNSURE],
            SeveralCopies(..) | Shadowed { .. } | FellBackToSystem { .. } | Miscased { .. }
            | FoundFromHereOnly | BuiltForNewerSystem { .. } | RepeatedRpath(_) | ForeignRpaths(_)
            | EntriesLost { .. }                              => [WARNING; 3],
            Quarantined { is_certified: true }                => [NOTE; 3],
            Quarantined { is_certified: false }               => [WARNING; 3],

            // Gatekeeper judges a download. Outside a bundle, only a launch constraint is sure to stop a file.
            Seal(SealIssue::Refused(CodeFlaw::NeedsTeam(_)))  => [WARNING, WARNING, FAILED],
            Seal(SealIssue::Refused(_))                       => [WARNING; 3],
            NotSealed(Obstacle::Seal(SealObstacle::NeedsProfile(_))) => [WARNING; 3],
            Seal(_) | NotSealed(_)                            => [WARNING, WARNING, FAILED],

            // What ties a tree to this machine.
            NotOnEverySystem | FoundByAbsoluteRpath(_)        => [NOTE,    NOTE,    FAILED],
            LoadsFromOutside(_) | NamedByAbsolutePath | Detour(_)
            | LooseLink { is_to_data: false, .. }             => [WARNING, WARNING, FAILED],
            OutsideRpaths(_) | LooseLink { .. }               => [WARNING; 3],
            NoQtPlatformPlugin { is_opened: true }            => [FAILED; 3],
            NoQtPlatformPlugin { .. }                         => [WARNING; 3],

            // What a package promises.
            BrokenPromise(_, Breach::Import)                  => [FAILED; 3],
            BrokenPromise(_, Breach::Unserved)                => [UNSURE,  UNSURE,  FAILED],
            BrokenPromise(_, Breach::Tag)                     => [WARNING, WARNING, FAILED],
            BrokenPromise(_, Breach::Plugin)                  => [WARNING, WARNING, UNSURE],
            BrokenPromise(_, Breach::Partial)                 => [WARNING; 3],

            // What was not checked.
            Unreadable(why) if why.is_fault_of_file()         => [FAILED; 3],
            Unreadable(_) | StubUnreadable(_) | SearchCutShort { .. } | LogCutShort(_) => [UNREAD; 3],
            ArchiveNotOpened { is_required: true, .. }        => [UNREAD; 3],
            ArchiveNotOpened { .. }                           => [UNSURE,  UNSURE,  UNREAD],
            ModuleLost | AddonLost | NoBuildInstalled | ProgramCutShort | OpensUnnamedLibrary
            | NotInstalledForImport(_) | NotSimulated(_) | NotRead(_) | PayloadNotRead(_) | NoBinary
            | OptionUnused(..) | ImportsCutShort | CacheNotRead(_) | LogShowsNoFailure => [UNSURE; 3],

            // What stops a repair.
            UnreadableAfterEdit | NothingChanged(_) | NoCopyWritten(_) | CannotBeRewritten(_)
            | NoRelativePath | TwoSources(..) | EmbedsPython(_) => [FAILED; 3],
        }
    }

    /// The loader has no such limits, and may well take the file.
    fn met_file_past_limit(&self) -> bool {
        matches!(self.last_file_met(), Some(Unreadable::TooLarge(_)))
    }

    /// What is wrong with the file at which a search ended.
    fn last_file_met(&self) -> Option<&Unreadable> {
        match self.tried.last()? {
            Tried::Simulated {
                outcome: Outcome::Unreadable(why),
                ..
            } => Some(why),
            _ => None,
        }
    }
}
