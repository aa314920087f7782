//! What the user asked for, beyond the process to simulate.

use std::str::FromStr;

use bstr::ByteSlice;

use super::nearby::Indexes;
use crate::model::{Graph, Name, Purpose};
use crate::target::Target;

#[derive(Default)]
pub struct Scope {
    /// Folders to search, at any depth, for a missing library.
    pub search: Vec<Name>,
    /// Those hold a Bazel action's declared inputs, which outrank what merely lies near the client.
    pub in_bazel_action: bool,
    /// The real folders being audited or repaired.
    pub trees: Vec<Name>,
    /// Libraries that users supply themselves.
    pub exclude: Vec<Pattern>,
    /// Check the hash of every signed page.
    pub deep: bool,
    /// Suggested commands name files relative to this folder of this machine, where they can.
    pub shown_from: Option<Name>,
    pub(super) indexes: Indexes,
}

impl Scope {
    pub fn within(trees: Vec<Name>, exclude: Vec<Pattern>) -> Self {
        Self {
            trees,
            exclude,
            ..Self::default()
        }
    }

    /// A path of the target as a shell on this machine must be given it. `None` for a member of an archive.
    pub fn shell_word(&self, target: &Target, path: &Name) -> Option<String> {
        let path = Name::from_os(target.local_path(path)?);
        let inside = self
            .shown_from
            .as_ref()
            .and_then(|folder| path.after(folder))
            .filter(|rest| rest.len() > 1);
        // A relative path must not be taken for an option.
        Some(
            inside
                .filter(|rest| rest[1] != b'-')
                .map_or_else(|| path.quoted(), |rest| Name::new(&rest[1..]).quoted()),
        )
    }

    pub fn holds(&self, path: &Name) -> bool {
        self.trees.iter().any(|tree| path.is_under(tree))
    }

    pub fn excludes(&self, dependency: &Name) -> bool {
        self.exclude
            .iter()
            .any(|pattern| pattern.matches(dependency))
    }

    /// For each image, whether it is an excluded library or came in through one.
    pub fn supplied_nodes(&self, graph: &Graph) -> Vec<bool> {
        let mut supplied = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let edge = graph
                .edges
                .get(node.loaded_by)
                .filter(|edge| edge.purpose == Purpose::Link && !self.holds(&node.path));
            let inherited = |client| supplied.get(client) == Some(&true);
            supplied.push(edge.is_some_and(|edge| {
                self.excludes(&edge.dependency.name) || edge.client.is_some_and(inherited)
            }));
        }
        supplied
    }
}

/// With wildcards it must match a whole name or its last component. Without, any part of the name will do.
#[derive(Clone, Debug)]
pub struct Pattern(glob::Pattern);

impl Pattern {
    fn matches(&self, name: &Name) -> bool {
        name.contains_str(self.0.as_str())
            || self.0.matches(&name.to_text())
            || self.0.matches(&name.leaf().to_text())
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match glob::Pattern::new(text) {
            _ if text.is_empty() => Err("an empty pattern would exclude everything".into()),
            pattern => pattern
                .map(Self)
                .map_err(|error| format!("{text:?} is not a pattern: {}", error.msg)),
        }
    }
}
