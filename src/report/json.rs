//! The JSON object of `why`, `tree`, `check`, `fix` and `bundle`. Add fields; rename none.

use schemars::JsonSchema;
use serde::Serialize;

use super::searches::{Search, Tried};
use super::worded::{Finding, Report};
use super::words::changes::change_note;
use crate::model::{self, Edge, Graph, Line, Name};

/// The output of dyldoc's `--format json`.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "dyldoc")]
pub struct Document<'a> {
    /// Always 1. Later versions add fields and codes, and remove none.
    schema: u32,
    #[serde(flatten)]
    report: &'a Report,
    /// From `tree`, and from `why` with a library or `--dlopen`.
    #[serde(skip_serializing_if = "Option::is_none")]
    edges: Option<Vec<EdgeEntry>>,
    /// From `why FILE --symbol NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    bindings: Option<Vec<BindingEntry>>,
    /// From `fix` and `bundle`, whose verdict, images and findings describe the state that the plan leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Plan<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Plan<'a> {
    /// False for a dry run, and when there is nothing to write.
    pub written: bool,
    pub changes: Vec<FileChange<'a>>,
    /// The findings that the changes cure.
    pub cured: &'a [Finding],
    pub notes: &'a [String],
    /// The wheels that `bundle` writes with `-w` or `-o`.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub wheels: Vec<&'a Name>,
}

/// What a plan does to one path, for the user to read.
#[derive(Serialize, JsonSchema)]
pub struct FileChange<'a> {
    path: &'a Name,
    /// The file that it is a copy of.
    copy_of: &'a Option<Name>,
    /// What it points to, if it is a symbolic link.
    link_to: &'a Option<Name>,
    removed: &'a [Line],
    added: &'a [Line],
    notes: Vec<String>,
}

impl<'a> FileChange<'a> {
    pub fn new(change: &'a model::FileChange) -> Self {
        let model::FileChange {
            path,
            copy_of,
            link_to,
            removed,
            added,
            notes,
        } = change;
        let notes = notes.iter().map(|note| change_note(note, path)).collect();
        Self {
            path,
            copy_of,
            link_to,
            removed,
            added,
            notes,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct EdgeEntry {
    /// The file that asks. Null for the executable, and for what an unknown host opens.
    image: Option<Name>,
    dependency: Name,
    /// Any of `weak`, `reexport`, `upward` and `delay-init`.
    linkage: Vec<&'static str>,
    resolved: Option<Name>,
    rule: Option<String>,
    #[schemars(with = "Vec<Tried>")]
    tried: Search,
}

#[derive(Serialize, JsonSchema)]
struct BindingEntry {
    /// The file that imports it.
    image: Name,
    symbol: Name,
    /// Null if nothing that can be inspected has it.
    supplier: Option<Name>,
    /// The other loaded files that have it.
    also_in: Vec<Name>,
}

impl<'a> Document<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self {
            schema: 1,
            report,
            edges: None,
            bindings: None,
            plan: None,
        }
    }

    pub fn with_plan(self, plan: Plan<'a>) -> Self {
        Self {
            plan: Some(plan),
            ..self
        }
    }

    pub fn with_bindings(self, graph: &Graph, bindings: &[model::Binding]) -> Self {
        let path = |node: &usize| graph.nodes[*node].path.clone();
        let entry = |binding: &model::Binding| BindingEntry {
            image: path(&binding.client),
            symbol: binding.symbol.clone(),
            supplier: binding.supplier.as_ref().map(path),
            also_in: binding.also_in.iter().map(path).collect(),
        };
        Self {
            bindings: Some(bindings.iter().map(entry).collect()),
            ..self
        }
    }

    /// Adds to the edges that it has.
    pub fn with_edges<'e>(
        mut self,
        graph: &Graph,
        edges: impl IntoIterator<Item = &'e Edge>,
    ) -> Self {
        let entry = |edge: &Edge| EdgeEntry {
            image: edge.client.map(|client| graph.nodes[client].path.clone()),
            dependency: edge.dependency.name.clone(),
            linkage: edge.dependency.linkage.labels(),
            resolved: edge
                .resolved
                .filter(|_| !edge.failed())
                .map(|node| graph.nodes[node].path.clone()),
            rule: edge
                .winner()
                .map(|winner| graph.name_rule(&winner.rule).to_string()),
            tried: Search::new(graph.tried(&edge.tried)),
        };
        self.edges
            .get_or_insert_default()
            .extend(edges.into_iter().map(entry));
        self
    }
}

pub fn render(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("keys are strings") + "\n"
}
