//! The results of a diagnosis, as values. `report` turns them into sentences.

mod advice;
mod cause;
mod issue;
mod note;
mod obstacle;
mod seal;

pub use advice::*;
pub use cause::*;
pub use issue::*;
pub use note::*;
pub use obstacle::*;
pub use seal::*;

use super::macho::Platform;
use super::{
    Absences, Arch, Code, LoaderMessage, Name, Origin, Outcome, Remedy, Rule, Runtime, Unreadable,
    Version,
};

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub verdict: Verdict,
    /// In load order.
    pub images: Vec<ImageEntry>,
    pub findings: Vec<Finding>,
    pub assumptions: Vec<Assumption>,
    /// Only an audit and `bundle` work it out.
    pub requires: Option<Vec<super::Requirement>>,
}

impl Report {
    pub fn of(findings: Vec<Finding>) -> Self {
        Self {
            verdict: Verdict::of(&findings),
            findings,
            ..Self::default()
        }
    }

    /// Whether all that had to be checked was checked.
    pub fn is_complete(&self) -> bool {
        !self.findings.iter().any(|finding| finding.is_unchecked)
            && !self
                .assumptions
                .iter()
                .any(|assumption| matches!(assumption, Assumption::LogCutShort(_)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Loads,
    Fails,
    Unknown,
}

impl Verdict {
    pub fn of(findings: &[Finding]) -> Self {
        if findings
            .iter()
            .any(|finding| finding.is_error() && !finding.is_unchecked)
        {
            Self::Fails
        } else if findings.iter().any(Finding::leaves_verdict_open) {
            Self::Unknown
        } else {
            Self::Loads
        }
    }
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, schemars::JsonSchema,
)]
pub struct ImageEntry {
    /// The real path on the target.
    pub path: Name,
    pub source: Origin,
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

/// Something that was taken for granted.
#[derive(Clone, Debug, PartialEq)]
pub enum Assumption {
    System {
        arch: Arch,
        runtime: Runtime,
        version: Version,
        platform: Option<Platform>,
    },
    Host(Name, Option<HostHint>),
    ImportedBy(Name),
    UnknownHost,
    /// The file lies outside `--root`.
    OutsideRoot,
    UnreadableCache(Name, Unreadable),
    /// The cache is of this macOS, which is not the simulated one.
    CacheOfOtherRelease(Version),
    Sdk(Name),
    SdkLacksAll(Name, Arch),
    SdkNotNeeded,
    /// A file that a log names was loaded here, with these assumptions.
    Examined(Name, Vec<Assumption>),
    /// The log was read only as far as this many errors.
    LogCutShort(usize),
}

/// What suggested a host that the user did not name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostHint {
    Bundle,
    Venv,
    CondaPrefix,
}

/// Something that goes wrong, for one image and dependency.
#[derive(Clone, Debug)]
pub struct Finding {
    pub issue: Issue,
    pub severity: Severity,
    /// The file that asks, or is at fault.
    pub image: Option<Name>,
    /// The name as that file records it.
    pub dependency: Option<Name>,
    /// Every symbol that this image misses in this dependency.
    pub symbols: Vec<Name>,
    pub tried: Vec<Tried>,
    /// Where the library, or something like it, really is.
    pub found: Vec<Found>,
    /// The main one first.
    pub causes: Vec<Cause>,
    pub advice: Vec<Advice>,
    pub notes: Vec<Note>,
    /// What the loader itself would print.
    pub loader_message: Option<LoaderMessage>,
    /// Changes that may cure it, best first. The planner proves them.
    pub remedies: Vec<Remedy>,
    /// The one file that the search takes to be the missing library.
    pub library: Option<Name>,
    /// It tells of something that had to be checked and was not, so the run cannot count as a pass.
    pub is_unchecked: bool,
    /// Only an audit, whose findings come from many loads, tells them apart by this.
    pub stops: Stops,
}

/// What an error keeps from working, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stops {
    Program,
    PythonImport,
    /// A library or plug-in, which may never be opened.
    Other,
}

/// What makes two findings the same one, whichever load met them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FindingKey {
    pub code: Code,
    pub image: Option<Name>,
    pub dependency: Option<Name>,
}

impl Finding {
    pub fn new(severity: Severity, issue: Issue) -> Self {
        Self {
            issue,
            severity,
            image: None,
            dependency: None,
            symbols: Vec::new(),
            tried: Vec::new(),
            found: Vec::new(),
            causes: Vec::new(),
            advice: Vec::new(),
            notes: Vec::new(),
            loader_message: None,
            remedies: Vec::new(),
            library: None,
            is_unchecked: false,
            stops: Stops::Other,
        }
    }

    pub fn error(issue: Issue, image: &Name) -> Self {
        Self {
            image: Some(image.clone()),
            ..Self::new(Severity::Error, issue)
        }
    }

    pub fn warning(issue: Issue, image: &Name) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(issue, image)
        }
    }

    pub fn note(issue: Issue, image: &Name) -> Self {
        Self {
            severity: Severity::Note,
            ..Self::error(issue, image)
        }
    }

    /// A file that was to be judged, and yields no image.
    pub fn unreadable(path: &Name, why: &Unreadable) -> Self {
        let finding = Self::error(Issue::Unreadable(why.clone()), path);
        Self {
            is_unchecked: finding.code() == Code::UnreadableFile,
            ..finding
        }
    }

    pub fn needing(self, dependency: &Name) -> Self {
        Self {
            dependency: Some(dependency.clone()),
            ..self
        }
    }

    pub fn because(mut self, cause: Cause) -> Self {
        self.causes.push(cause);
        self
    }

    pub fn advising(mut self, advice: Advice) -> Self {
        self.advice.push(advice);
        self
    }

    pub fn noting(mut self, note: Note) -> Self {
        self.notes.push(note);
        self
    }

    pub fn code(&self) -> Code {
        self.issue.code()
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn has_cause(&self, code: Code) -> bool {
        self.causes.iter().any(|cause| cause.code() == code)
    }

    pub fn has_remedy(&self) -> bool {
        !self.remedies.is_empty()
    }

    /// Whether the load depends on something that could not be seen.
    pub fn leaves_verdict_open(&self) -> bool {
        matches!(self.code(), Code::NotSimulated | Code::UnreadableFile)
            || self.has_cause(Code::HostUnknown)
            || self
                .notes
                .iter()
                .any(|note| matches!(note, Note::SoughtByCode(_)))
    }

    pub fn key(&self) -> FindingKey {
        FindingKey {
            code: self.code(),
            image: self.image.clone(),
            dependency: self.dependency.clone(),
        }
    }
}

/// A path that the loader considered, or many.
#[derive(Clone, Debug, PartialEq)]
pub enum Tried {
    Simulated {
        path: Name,
        rule: NamedRule,
        outcome: Outcome,
    },
    Absent(Absences),
    Logged(super::log::LoggedAttempt),
}

/// A search rule, in a form that can be explained without its graph.
#[derive(Clone, Debug, PartialEq)]
pub enum NamedRule {
    Rpath {
        tag: &'static str,
        entry: Name,
        owner: Name,
    },
    Other(Rule, Runtime),
}

/// A file that is the library, or is like it.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub path: Name,
    pub standing: Standing,
}

/// Whether, and how, a file would serve.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Unusable(Outcome),
    OtherVersion(Arch),
    Usable(Arch, Option<Coverage>),
    /// One of several copies in a process, and the images that lead to it.
    LoadedThrough(Vec<Name>),
    LoadedWithSymbol,
    HasSymbol,
    /// The loader would take it, were it not for another file.
    Hidden,
    HiddenAndAssumed,
    HasInstallName,
    LoadedByAnother,
    OnSearchPath(NamedRule),
    OffSearchPath,
    /// It has this many of the symbols that nothing else supplies.
    Supplies(usize),
    LoadedWithoutVersions(Vec<Name>),
    SystemsOwnLoader,
}

/// How far a library that the loader did not take would meet a client's imports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    pub needed: usize,
    pub missing: Vec<Name>,
}
