//! What is known beyond one load: the other files of an audited tree, or the Python code that opens a library.
//!
//! A finding is built with these answers, so that nothing has to excuse it afterwards.

use super::Simulation;
use crate::loader::Subject;
use crate::model::{Advice, Cause, Edge, Finding, Issue, Name, NotInstalled};

pub trait Surroundings: Sync {
    /// The issue in place of `failure`, if the library of an edge may be in the process before its client. Also the
    /// library's path.
    fn preloaded(&self, sim: Simulation, edge: &Edge, failure: &Finding) -> Option<(Issue, Name)>;

    /// The issue in place of `fault`, if what this machine lacks for an edge comes from elsewhere.
    fn left_to_others(&self, _sim: Simulation, _edge: &Edge, _fault: &Finding) -> Option<Issue> {
        None
    }

    /// A file that has a symbol, and that is neither loaded nor another build of a loaded library.
    fn exporter(&self, _sim: Simulation, _symbol: &Name) -> Option<&Subject> {
        None
    }

    /// Whether a file may take symbols from a dependency of its package, which is not there to look at.
    fn may_get_symbols_from_dependency(&self, _sim: Simulation, _client: &Name) -> bool {
        false
    }

    /// Whether a file is installed in an environment, whose packages load their libraries in the right order.
    fn is_installed(&self, _sim: Simulation, _path: &Name) -> bool {
        false
    }
}

impl Simulation<'_> {
    /// The whole finding about an edge, if `outline` is no fault of its client.
    pub(super) fn left_to_others(&self, edge: &Edge, outline: &Finding) -> Option<Finding> {
        let issue = self.surroundings?.left_to_others(*self, edge, outline)?;
        let mut finding = Finding {
            issue,
            ..outline.clone()
        };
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
