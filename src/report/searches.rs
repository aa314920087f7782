//! The list of paths that the loader tried, and the loader's own error message.
//!
//! Both are converted to text lazily, while they are printed. For a thousand libraries and a
//! thousand rpaths, the text would otherwise take gigabytes of memory.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::words::search::logged_rule_and_outcome;
use crate::model::{self, LoaderMessage, Name, NamedRule, Outcome};

/// A path that the loader tried.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Tried")]
pub struct WordedAttempt {
    pub path: Name,
    /// The search rule that produced the path.
    pub rule: String,
    /// What the loader found there.
    pub outcome: String,
    #[serde(skip)]
    pub is_absent: bool,
}

/// Every path that the loader tried for one dependency.
#[derive(Clone, Debug)]
pub struct Search {
    steps: Vec<model::Tried>,
    cache: OnceLock<Vec<WordedAttempt>>,
}

impl Search {
    pub fn new(steps: Vec<model::Tried>) -> Self {
        Self {
            steps,
            cache: OnceLock::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = WordedAttempt> {
        self.steps.iter().flat_map(describe)
    }

    /// Like [`Self::iter`], but keeps the text in memory so that it can be borrowed.
    pub fn all(&self) -> &[WordedAttempt] {
        self.cache.get_or_init(|| self.iter().collect())
    }
}

impl WordedAttempt {
    fn simulated(path: Name, rule: &NamedRule, outcome: &Outcome) -> Self {
        Self {
            path,
            rule: rule.to_string(),
            outcome: outcome.to_string(),
            is_absent: *outcome == Outcome::Absent,
        }
    }
}

fn describe(step: &model::Tried) -> Vec<WordedAttempt> {
    match step {
        model::Tried::Simulated {
            path,
            rule,
            outcome,
        } => vec![WordedAttempt::simulated(path.clone(), rule, outcome)],
        // One step stands for a run of directories that do not have the file.
        model::Tried::Absent(missing) => Vec::from_iter(missing.dirs().iter().map(|dir| {
            WordedAttempt::simulated(missing.path_in(dir), &dir.named_rule, &Outcome::Absent)
        })),
        model::Tried::Logged(attempt) => {
            let (rule, outcome) = logged_rule_and_outcome(attempt);
            vec![WordedAttempt {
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

/// The error message that the real loader would print.
#[derive(Clone, Debug)]
pub struct Message {
    pub parts: LoaderMessage,
    cache: OnceLock<String>,
}

impl Message {
    pub fn new(parts: LoaderMessage) -> Self {
        Self {
            parts,
            cache: OnceLock::new(),
        }
    }

    /// Builds the text and keeps it in memory so that it can be borrowed.
    pub fn as_str(&self) -> &str {
        self.cache.get_or_init(|| self.parts.to_string())
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.parts)
    }
}
