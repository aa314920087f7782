//! The JSON output of `why`, `tree`, `check`, `fix` and `bundle`.
//!
//! This is a stable interface: fields may be added, but not renamed or removed. The doc comments of
//! serialized fields become the descriptions in `docs/schema.json`.

use schemars::JsonSchema;
use serde::Serialize;

use super::searches::{Search, WordedAttempt};
use super::worded::{WordedFinding, WordedReport};
use super::words::changes::change_note;
use crate::model::{self, Binding, Edge, Graph, Line, Name};
use crate::ops::{Answer, LibraryUses};

/// The output of dyldoc's `--format json`.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "dyldoc")]
pub struct Document<'a> {
    /// Always 1. Later versions add fields and codes, but do not remove any.
    schema: u32,
    #[serde(flatten)]
    report: &'a WordedReport,
    /// Dependencies and how they resolve. Present for `tree`, and for `why` with a library or
    /// `--dlopen`.
    #[serde(skip_serializing_if = "Option::is_none")]
    edges: Option<&'a [EdgeEntry]>,
    /// The imports of a symbol. Present for `why FILE --symbol NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    bindings: Option<&'a [BindingEntry]>,
    /// Present for `fix` and `bundle`. The verdict, images and findings then describe the state
    /// after the changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<PlanEntry<'a>>,
}

impl<'a> Document<'a> {
    pub fn new(report: &'a WordedReport) -> Self {
        Self {
            schema: 1,
            report,
            edges: None,
            bindings: None,
            plan: None,
        }
    }

    pub fn with_plan(mut self, plan: PlanEntry<'a>) -> Self {
        self.plan = Some(plan);
        self
    }

    pub fn with_graph(mut self, entries: &'a GraphEntries) -> Self {
        self.edges = entries.edges.as_deref();
        self.bindings = entries.bindings.as_deref();
        self
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Plan")]
pub struct PlanEntry<'a> {
    /// False for a dry run, and when there is nothing to write.
    pub written: bool,
    pub changes: Vec<ChangeEntry>,
    /// The findings that the changes fix.
    #[serde(rename = "cured")]
    pub fixed: &'a [WordedFinding],
    pub notes: &'a [String],
    /// The wheels that `bundle` writes with `-w` or `-o`.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub wheels: Vec<&'a Name>,
}

/// What a plan does to one path.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "FileChange")]
pub struct ChangeEntry {
    pub path: Name,
    /// The source file, if this is a copy.
    pub copy_of: Option<Name>,
    /// The link's target, if this is a symbolic link.
    pub link_to: Option<Name>,
    pub removed: Vec<Line>,
    pub added: Vec<Line>,
    pub notes: Vec<String>,
}

impl ChangeEntry {
    pub fn new(change: &model::FileChange) -> Self {
        let notes = change.notes.iter();
        Self {
            path: change.path.clone(),
            copy_of: change.copy_of.clone(),
            link_to: change.link_to.clone(),
            removed: change.removed.clone(),
            added: change.added.clone(),
            notes: notes.map(|note| change_note(note, &change.path)).collect(),
        }
    }
}

/// The parts of the dependency graph that a command reports.
#[derive(Debug, Default)]
pub struct GraphEntries {
    pub edges: Option<Vec<EdgeEntry>>,
    pub bindings: Option<Vec<BindingEntry>>,
}

impl GraphEntries {
    pub fn new(answer: &Answer) -> Self {
        let mut entries = Self::default();
        match answer {
            Answer::Tree(graph) => {
                let edges = graph.edges.iter().map(|edge| EdgeEntry::new(graph, edge));
                entries.edges = Some(edges.collect());
            }
            Answer::Library { uses, .. } => entries.edges = Some(edge_entries(uses).collect()),
            Answer::LibraryInTree(all) => {
                entries.edges = Some(all.iter().flat_map(edge_entries).collect());
            }
            Answer::Symbol(graph, bindings) => {
                let entry = |binding| BindingEntry::new(graph, binding);
                entries.bindings = Some(bindings.iter().map(entry).collect());
            }
            Answer::Load(_) | Answer::Log | Answer::Audit { .. } | Answer::AfterRepair => {}
        }
        entries
    }
}

fn edge_entries(LibraryUses { graph, edges }: &LibraryUses) -> impl Iterator<Item = EdgeEntry> {
    let edges = edges.iter().map(|&index| &graph.edges[index]);
    edges.map(|edge| EdgeEntry::new(graph, edge))
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct EdgeEntry {
    /// The file that needs the library. Null for the executable itself, and for a file that an
    /// unknown program opens.
    pub image: Option<Name>,
    /// The library's name, as that file records it.
    pub dependency: Name,
    /// Any of `weak`, `reexport`, `upward` and `delay-init`.
    pub linkage: Vec<&'static str>,
    /// The real path of the library that is loaded. Null if none is.
    pub resolved: Option<Name>,
    /// The search rule that found it.
    pub rule: Option<String>,
    #[schemars(with = "Vec<WordedAttempt>")]
    pub tried: Search,
}

impl EdgeEntry {
    fn new(graph: &Graph, edge: &Edge) -> Self {
        let rule = edge.winner().map(|winner| &winner.rule);
        Self {
            image: edge.client.map(|client| graph.nodes[client].path.clone()),
            dependency: edge.dependency.name.clone(),
            linkage: edge.dependency.linkage.labels(),
            resolved: edge.library().map(|node| graph.nodes[node].path.clone()),
            rule: rule.map(|rule| graph.to_named_rule(rule).to_string()),
            tried: Search::new(graph.tried(&edge.tried)),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct BindingEntry {
    /// The file that imports the symbol.
    pub image: Name,
    pub symbol: Name,
    /// The file whose definition is used. Null if no file that can be inspected defines it.
    pub supplier: Option<Name>,
    /// The other loaded files that define it.
    pub also_in: Vec<Name>,
}

impl BindingEntry {
    fn new(graph: &Graph, binding: &Binding) -> Self {
        let path = |node: &usize| graph.nodes[*node].path.clone();
        Self {
            image: path(&binding.client),
            symbol: binding.symbol.clone(),
            supplier: binding.supplier.as_ref().map(path),
            also_in: binding.also_in.iter().map(path).collect(),
        }
    }
}

/// The JSON output of `show`, given the object for each file.
pub fn shown_files(files: &[serde_json::Value]) -> serde_json::Value {
    serde_json::json!({ "schema": 1, "files": files })
}

/// Pretty-prints a value, with a final newline.
pub fn render(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("keys are strings") + "\n"
}
