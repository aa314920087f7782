//! A search and the loader's message about it, which are put into words only as they are printed. For a thousand
//! libraries behind a thousand rpaths they would take gigabytes.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::words::search::logged_rule_and_outcome;
use crate::model::{self, LoaderMessage, Name, NamedRule, Outcome};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Tried {
    pub path: Name,
    pub rule: String,
    pub outcome: String,
    #[serde(skip)]
    pub is_absent: bool,
}

#[derive(Clone, Debug)]
pub struct Search {
    steps: Vec<model::Tried>,
    kept: OnceLock<Vec<Tried>>,
}

impl Search {
    pub fn new(steps: Vec<model::Tried>) -> Self {
        Self {
            steps,
            kept: OnceLock::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Tried> {
        self.steps.iter().flat_map(in_words)
    }

    /// For a caller that wants references.
    pub fn all(&self) -> &[Tried] {
        self.kept.get_or_init(|| self.iter().collect())
    }
}

fn in_words(step: &model::Tried) -> Vec<Tried> {
    let simulated = |path, rule: &NamedRule, outcome: &Outcome| Tried {
        path,
        rule: rule.to_string(),
        outcome: outcome.to_string(),
        is_absent: *outcome == Outcome::Absent,
    };
    match step {
        model::Tried::Simulated {
            path,
            rule,
            outcome,
        } => vec![simulated(path.clone(), rule, outcome)],
        model::Tried::Absent(absences) => (absences.dirs().iter())
            .map(|dir| simulated(absences.path_in(dir), &dir.named_rule, &Outcome::Absent))
            .collect(),
        model::Tried::Logged(attempt) => {
            let (rule, outcome) = logged_rule_and_outcome(attempt);
            vec![Tried {
                path: attempt.path.clone(),
                rule,
                outcome,
                is_absent: attempt.is_absent(),
            }]
        }
    }
}

impl Serialize for Search {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub parts: LoaderMessage,
    kept: OnceLock<String>,
}

impl Message {
    pub fn new(parts: LoaderMessage) -> Self {
        Self {
            parts,
            kept: OnceLock::new(),
        }
    }

    /// For a caller that wants a reference.
    pub fn as_str(&self) -> &str {
        self.kept.get_or_init(|| self.parts.to_string())
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.parts)
    }
}
