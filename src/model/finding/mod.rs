//! The results of a diagnosis, as values. `report` turns them into sentences.

mod advice;
mod cause;
mod issue;
mod note;
mod obstacle;
mod seal;
mod verdict;

pub use advice::*;
pub use cause::*;
pub use issue::*;
pub use note::*;
pub use obstacle::*;
pub use seal::*;
pub use verdict::*;

use super::macho::Platform;
use super::{
    Absences, Arch, Code, LoaderMessage, Name, Origin, Outcome, Remedy, Rule, Runtime, Version,
};

#[derive(Clone, Debug, Default)]
pub struct Report {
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
            findings,
            ..Self::default()
        }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.findings)
    }

    /// Keeps the gravest findings first.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        self.findings.sort_by_key(Finding::severity);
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
    /// The cache is of this macOS, which is not the simulated one.
    CacheOfOtherRelease(Version),
    Sdk(Name),
    /// A file that a log names was loaded here, with these assumptions.
    Examined(Name, Vec<Assumption>),
    /// The settings in this `dyldoc.toml` changed the result.
    Config(Name),
    /// So many findings are in the baseline, and so many of its lines match none.
    Baseline {
        file: Name,
        known: usize,
        stale: usize,
    },
    /// So many files are for other platforms, and were left out.
    OtherPlatforms(usize),
    /// So many paths match `--ignore`.
    Ignored(usize),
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
    pub question: Question,
    /// The loader goes on in spite of it, or may never meet it.
    pub is_tolerated: bool,
    /// It is about where a file lies, and the file is installed in an environment that stays where it is.
    pub is_installed: bool,
    /// By the user's `--deny`.
    pub is_denied: bool,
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
    pub fn new(question: Question, issue: Issue, image: &Name) -> Self {
        Self {
            image: Some(image.clone()),
            ..Self::without_file(question, issue)
        }
    }

    pub fn without_file(question: Question, issue: Issue) -> Self {
        Self {
            issue,
            question,
            is_tolerated: false,
            is_installed: false,
            is_denied: false,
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
            stops: Stops::Other,
        }
    }

    /// What keeps a repair from being made.
    pub fn refusal(issue: Issue, image: &Name) -> Self {
        Self::new(Question::Portable, issue, image)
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
        self.severity() == Severity::Error
    }

    pub fn has_cause(&self, code: Code) -> bool {
        self.causes.iter().any(|cause| cause.code() == code)
    }

    pub fn has_remedy(&self) -> bool {
        !self.remedies.is_empty()
    }

    pub fn is_unchecked(&self) -> bool {
        self.state() == State::Unchecked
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
