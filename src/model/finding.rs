//! The results of a diagnosis. The serialised fields are the JSON interface: add to them, rename none.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Change, Code, Name, Origin, Remedy};

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Report {
    pub verdict: Verdict,
    /// In load order.
    pub images: Vec<ImageEntry>,
    pub findings: Vec<Finding>,
    /// What was taken for granted: the host, the system's version, the architecture.
    pub assumptions: Vec<String>,
}

impl Report {
    pub fn is_complete(&self) -> bool {
        !self.findings.iter().any(|finding| finding.is_unchecked)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Loads,
    Fails,
    Unknown,
}

impl Verdict {
    pub fn of(findings: &[Finding]) -> Self {
        let is_open = |f: &Finding| {
            matches!(f.code, Code::NotSimulated | Code::UnreadableFile)
                || f.has_cause(Code::HostUnknown)
        };
        if findings
            .iter()
            .any(|finding| finding.is_error() && !finding.is_unchecked)
        {
            Self::Fails
        } else if findings.iter().any(is_open) {
            Self::Unknown
        } else {
            Self::Loads
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct ImageEntry {
    /// The real path on the target.
    pub path: Name,
    pub source: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Finding {
    #[schemars(with = "String")]
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    /// The file that asks.
    pub image: Option<Name>,
    /// The name as that file records it.
    pub dependency: Option<Name>,
    /// The first missing symbol, as the file records it.
    pub symbol: Option<Name>,
    /// Every symbol that this image misses in this dependency.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub symbols: Vec<Name>,
    pub tried: Vec<Tried>,
    /// Where the library, or something like it, really is.
    pub found: Vec<Found>,
    /// The main one first.
    pub causes: Vec<Cause>,
    pub fixes: Vec<Fix>,
    pub notes: Vec<String>,
    /// What the loader itself would print.
    pub loader_message: Option<String>,
    /// Changes that may cure it, best first. The planner proves them.
    #[serde(skip)]
    pub remedies: Vec<Remedy>,
    /// The one file that the search takes to be the missing library.
    #[serde(skip)]
    pub library: Option<Name>,
    /// It tells of something that had to be checked and was not, so the run cannot count as a pass.
    #[serde(skip)]
    pub is_unchecked: bool,
}

/// What makes two findings the same one, whichever load met them.
pub type FindingKey = (Code, Option<Name>, Option<Name>);

impl Finding {
    pub fn new(severity: Severity, code: Code, message: String) -> Self {
        Self {
            code,
            severity,
            message,
            image: None,
            dependency: None,
            symbol: None,
            symbols: Vec::new(),
            tried: Vec::new(),
            found: Vec::new(),
            causes: Vec::new(),
            fixes: Vec::new(),
            notes: Vec::new(),
            loader_message: None,
            remedies: Vec::new(),
            library: None,
            is_unchecked: false,
        }
    }

    pub fn about(self, image: &Name, dependency: Option<&Name>) -> Self {
        Self {
            image: Some(image.clone()),
            dependency: dependency.cloned(),
            ..self
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn has_cause(&self, code: Code) -> bool {
        self.causes.iter().any(|cause| cause.code == code)
    }

    /// Takes back the fixes by hand that were given no commands. One with a summary of its own stays as advice.
    pub fn withdraw_unproved_fixes(&mut self) {
        self.fixes
            .retain(|fix| !(fix.is_by_hand() && fix.commands.is_empty() && !fix.reads_as_advice));
    }

    pub fn key(&self) -> FindingKey {
        (self.code, self.image.clone(), self.dependency.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Tried {
    pub path: Name,
    pub rule: String,
    pub outcome: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Found {
    pub path: Name,
    /// Whether it would serve: "x86_64, has all 14 symbols needed".
    pub remark: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Cause {
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
    #[serde(skip)]
    pub evidence: Option<Evidence>,
}

impl Cause {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            evidence: None,
        }
    }
}

/// A line of the binary to point at: `LC_RPATH  $ORIGIN/lib`, with a part of it underlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub label: &'static str,
    pub text: Name,
    /// Byte offsets into `text`.
    pub underline: Range<usize>,
    pub remark: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Fix {
    pub summary: String,
    /// Quoted for a shell.
    pub commands: Vec<String>,
    /// The change belongs in the build, where it cures the fault for good.
    pub at_source: bool,
    /// For a fix by hand, what it is to change. It gets its commands only once a plan has proved it.
    #[serde(skip)]
    pub changes: Vec<Change>,
    #[serde(skip)]
    reads_as_advice: bool,
}

impl Fix {
    pub fn command(summary: impl Into<String>, commands: Vec<String>) -> Self {
        Self {
            summary: summary.into(),
            commands,
            at_source: false,
            changes: Vec::new(),
            reads_as_advice: true,
        }
    }

    pub fn by_hand(changes: Vec<Change>) -> Self {
        Self {
            changes,
            reads_as_advice: false,
            ..Self::advice("make the change by hand")
        }
    }

    pub fn described_edit(summary: &str, change: Change) -> Self {
        Self {
            changes: vec![change],
            ..Self::advice(summary)
        }
    }

    pub fn is_by_hand(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn advice(summary: impl Into<String>) -> Self {
        Self::command(summary, Vec::new())
    }

    pub fn source(summary: impl Into<String>) -> Self {
        Self {
            at_source: true,
            ..Self::advice(summary)
        }
    }
}
