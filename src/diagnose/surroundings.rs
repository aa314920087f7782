//! What is known beyond a single load: the other files of an audited tree, or the Python code that
//! opens a library.
//!
//! A library or symbol that is missing from one load may still be there at run time. The code that
//! builds a finding consults [`Surroundings`], so that no later pass has to correct the finding.

use super::Simulation;
use crate::loader::Subject;
use crate::model::{Advice, Cause, Edge, Finding, Issue, Name, NotInstalled};

/// Implemented by `AuditedTree` for `check`, and by `Imported` for `why --import`. A plain `why`
/// has no surroundings.
pub trait Surroundings: Sync {
    /// For a library that is present, but not where the loader looks. If other code may load it
    /// before its client, so that the loader reuses it, returns the issue that replaces `failure`,
    /// and the library's path.
    fn loaded_earlier(
        &self,
        sim: Simulation,
        edge: &Edge,
        failure: &Finding,
    ) -> Option<(Issue, Name)>;

    /// For a library that the tree does not provide. If another package or the destination machine
    /// may provide it after installation, returns the issue that replaces `failure`.
    fn provided_elsewhere(&self, _: Simulation, _: &Edge, _failure: &Finding) -> Option<Issue> {
        None
    }

    /// Returns a binary in the tree that exports `symbol` and could be loaded into this process
    /// too. That excludes another build of a loaded library, which would replace that library.
    fn exporter(&self, _sim: Simulation, _symbol: &Name) -> Option<&Subject> {
        None
    }

    /// Whether `client` may get symbols from a package that its own package depends on, and that is
    /// not here to inspect.
    fn may_get_symbols_from_dependency(&self, _sim: Simulation, _client: &Name) -> bool {
        false
    }

    /// Whether a file is installed in a venv or conda prefix. Packages there are assumed to load
    /// their libraries in the right order.
    fn is_installed(&self, _sim: Simulation, _path: &Name) -> bool {
        false
    }
}

impl Simulation<'_> {
    /// Returns the finding that replaces `failure`, if the edge's library comes from elsewhere at
    /// run time.
    pub(super) fn provided_elsewhere(&self, edge: &Edge, failure: &Finding) -> Option<Finding> {
        let surroundings = self.surroundings?;
        let issue = surroundings.provided_elsewhere(*self, edge, failure)?;
        let mut finding = failure.clone();
        finding.issue = issue;
        if let Issue::LeftToRequiredPackage(_, package)
        | Issue::MayBeInRequiredPackage(_, package) = &finding.issue
        {
            let cause = NotInstalled::LeftToRequiredPackage(package.clone());
            finding.causes = vec![Cause::NotInstalled(cause)];
        }
        if finding.is_unchecked() {
            finding.advice = vec![Advice::CheckAfterInstalling];
        }
        Some(finding)
    }
}
