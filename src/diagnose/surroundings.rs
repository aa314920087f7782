//! What is known beyond a single load: the other files of an audited tree, or the Python code that
//! opens a library.
//!
//! A library or symbol that is missing from one load may still be there at run time. The code that
//! builds a finding consults [`Surroundings`], so that no later pass has to correct the finding.

use super::Simulation;
use crate::loader::Subject;
use crate::model::{Advice, Cause, Edge, Finding, Issue, Name, NotInstalled};

pub trait Surroundings: Sync {
    /// If the edge's library may already be loaded before its client is, returns the issue that
    /// replaces `failure`, and the library's path.
    fn preloaded(&self, sim: Simulation, edge: &Edge, failure: &Finding) -> Option<(Issue, Name)>;

    /// If the edge's library comes from elsewhere at run time, such as from another package,
    /// returns the issue that replaces `failure`.
    fn provided_elsewhere(&self, _: Simulation, _: &Edge, _failure: &Finding) -> Option<Issue> {
        None
    }

    /// Returns a file that exports `symbol`, and is neither loaded nor another build of a loaded
    /// library.
    fn exporter(&self, _sim: Simulation, _symbol: &Name) -> Option<&Subject> {
        None
    }

    /// Whether `client` may get symbols from a dependency of its package that cannot be inspected.
    fn may_get_symbols_from_dependency(&self, _sim: Simulation, _client: &Name) -> bool {
        false
    }

    /// Whether a file is installed in an environment, whose packages load their libraries in the
    /// right order.
    fn is_installed(&self, _sim: Simulation, _path: &Name) -> bool {
        false
    }
}

impl Simulation<'_> {
    /// Returns the finding that replaces `outline`, if the edge's library comes from elsewhere at
    /// run time.
    pub(super) fn provided_elsewhere(&self, edge: &Edge, outline: &Finding) -> Option<Finding> {
        let surroundings = self.surroundings?;
        let issue = surroundings.provided_elsewhere(*self, edge, outline)?;
        let mut finding = outline.clone();
        finding.issue = issue;
        if let Issue::LeftToDependency(_, package) | Issue::MayBeInDependency(_, package) =
            &finding.issue
        {
            let cause = NotInstalled::LeftToDependency(package.clone());
            finding.causes = vec![Cause::NotInstalled(cause)];
        }
        if finding.is_unchecked() {
            finding.advice = vec![Advice::CheckInstalled];
        }
        Some(finding)
    }
}
