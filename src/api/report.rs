//! Read-only views of a diagnosis. They follow the JSON output.

use std::ffi::OsStr;
use std::path::Path;

use crate::model::{self, Name};
use crate::report::words::shell::Shell;
use crate::report::{searches, worded};

/// A diagnosis: of one load, of a log, of a tree, or of the state that a [`Plan`](crate::Plan) leads to.
///
/// Paths are paths on the target. Codes are stable; sentences are for people, and may be reworded. Sentences are safe
/// to print, while paths and names are the bytes that a binary holds.
#[derive(Clone, Debug)]
pub struct Report(worded::Report);

/// Whether the load succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Everything was checked, and there is no error. There may be warnings.
    Loads,
    /// There is an error.
    Fails,
    /// Nothing has failed, but something could not be checked, such as the program that opens a plug-in.
    Unknown,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The load fails, or a promise of the package is broken.
    Error,
    /// It may fail later or elsewhere.
    Warning,
    /// For information.
    Note,
}

/// Where an image comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// A file.
    Disk,
    /// dyld's shared cache.
    Cache,
    /// A system library that cannot be inspected from here, and is taken to be present.
    Assumed,
    /// A system library that is known from its stub in [`Options::sdk`](crate::Options::sdk).
    Sdk,
}

/// A program or library that is loaded.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a>(&'a model::ImageEntry);

/// Something that goes wrong, for one image and dependency.
#[derive(Clone, Copy, Debug)]
pub struct Finding<'a>(&'a worded::Finding);

/// A path that the loader considers.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a>(&'a searches::Tried);

/// Why a finding arises.
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a>(&'a worded::Cause);

/// A suggested cure.
#[derive(Clone, Copy, Debug)]
pub struct Fix<'a>(&'a worded::Fix);

impl Report {
    pub(super) fn new(report: &model::Report) -> Self {
        Self(worded::Report::new(report, &Shell::default()))
    }

    /// Whether the load succeeds.
    pub fn verdict(&self) -> Verdict {
        match self.0.verdict {
            model::Verdict::Loads => Verdict::Loads,
            model::Verdict::Fails => Verdict::Fails,
            model::Verdict::Unknown => Verdict::Unknown,
        }
    }

    /// What is loaded, in load order.
    pub fn images(&self) -> impl ExactSizeIterator<Item = Image<'_>> {
        self.0.images.iter().map(Image)
    }

    /// Errors, warnings and notes.
    pub fn findings(&self) -> impl ExactSizeIterator<Item = Finding<'_>> {
        self.0.findings.iter().map(Finding)
    }

    /// What was taken for granted: the host, the system's version, the architecture.
    pub fn assumptions(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.assumptions.iter().map(String::as_str)
    }
}

impl<'a> Image<'a> {
    /// Its real path.
    pub fn path(self) -> &'a Path {
        self.0.path.as_path()
    }

    /// Where it comes from.
    pub fn source(self) -> Source {
        match self.0.source {
            model::Origin::Disk => Source::Disk,
            model::Origin::Cache => Source::Cache,
            model::Origin::Sdk => Source::Sdk,
            model::Origin::Assumed => Source::Assumed,
        }
    }
}

impl<'a> Finding<'a> {
    /// A name such as `library-not-loaded`. `dyldoc explain` lists them, and later versions add more.
    pub fn code(self) -> &'a str {
        self.0.code.as_str()
    }

    /// How much it matters.
    pub fn severity(self) -> Severity {
        match self.0.severity {
            model::Severity::Error => Severity::Error,
            model::Severity::Warning => Severity::Warning,
            model::Severity::Note => Severity::Note,
        }
    }

    /// What goes wrong, in a sentence.
    pub fn message(self) -> &'a str {
        &self.0.message
    }

    /// The file that asks.
    pub fn image(self) -> Option<&'a Path> {
        self.0.image.as_ref().map(Name::as_path)
    }

    /// The library's name, as that file records it.
    pub fn dependency(self) -> Option<&'a OsStr> {
        self.0.dependency.as_ref().map(os_str)
    }

    /// The first missing symbol, as that file records it.
    pub fn symbol(self) -> Option<&'a OsStr> {
        self.0.symbol.as_ref().map(os_str)
    }

    /// The loader's search, in order.
    pub fn tried(self) -> impl ExactSizeIterator<Item = Attempt<'a>> {
        self.0.tried.all().iter().map(Attempt)
    }

    /// The main cause comes first.
    pub fn causes(self) -> impl ExactSizeIterator<Item = Cause<'a>> {
        self.0.causes.iter().map(Cause)
    }

    /// What may cure it.
    pub fn fixes(self) -> impl ExactSizeIterator<Item = Fix<'a>> {
        self.0.fixes.iter().map(Fix)
    }

    /// What the loader itself would print.
    pub fn loader_message(self) -> Option<&'a str> {
        self.0
            .loader_message
            .as_ref()
            .map(searches::Message::as_str)
    }
}

impl<'a> Attempt<'a> {
    /// The path, as the loader spells it.
    pub fn path(self) -> &'a Path {
        self.0.path.as_path()
    }

    /// What suggested it, in words.
    pub fn rule(self) -> &'a str {
        &self.0.rule
    }

    /// What came of it, in words.
    pub fn outcome(self) -> &'a str {
        &self.0.outcome
    }
}

impl<'a> Cause<'a> {
    /// A name such as `origin-in-rpath`.
    pub fn code(self) -> &'a str {
        self.0.code.as_str()
    }

    /// The cause, in a sentence.
    pub fn message(self) -> &'a str {
        &self.0.message
    }
}

impl<'a> Fix<'a> {
    /// What to do, in a sentence.
    pub fn summary(self) -> &'a str {
        &self.0.summary
    }

    /// Commands that do it, quoted for a shell. There may be none.
    pub fn commands(self) -> impl ExactSizeIterator<Item = &'a str> {
        self.0.commands.iter().map(String::as_str)
    }
}

fn os_str(name: &Name) -> &OsStr {
    name.as_path().as_os_str()
}
