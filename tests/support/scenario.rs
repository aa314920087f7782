//! Scenario files: a tree, a process and the expected outcome. `tests/scenarios/README.md`
//! describes the format.
//!
//! Reading and staging know nothing of dyldoc, so another driver can put the same files before a
//! real dyld.

mod tree;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

#[allow(unused_imports)]
pub use tree::{Defaults, File, staged};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub about: String,
    /// The numbers of the loader rules that it holds to.
    #[serde(default)]
    pub rules: Vec<u32>,
    #[serde(default)]
    pub defaults: Defaults,
    #[serde(default)]
    pub files: BTreeMap<String, File>,
    #[serde(rename = "case")]
    pub cases: Vec<Case>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Case {
    /// Added to the scenario's files, replacing those of the same path.
    pub files: BTreeMap<String, File>,

    subject: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub macos: Vec<String>,
    pub arch: Option<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub host: Option<String>,
    pub preload: Vec<String>,
    pub search: Vec<String>,
    pub deep: bool,

    pub loads: Option<Vec<String>>,
    pub cached: Vec<String>,
    pub assumed: Vec<String>,
    pub quiet: bool,
    /// Without an error, the verdict is `unknown`.
    pub unchecked: bool,
    #[serde(rename = "finding")]
    pub findings: Vec<Finding>,
    #[serde(rename = "edge")]
    pub edges: Vec<Edge>,

    pub fix: Option<Fix>,
    pub fix_flags: Vec<String>,
    pub fix_changes: Option<Vec<String>>,
    pub fix_loads: Option<Vec<String>>,
    pub fix_rpaths: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Finding {
    pub code: String,
    pub severity: String,
    pub image: Option<String>,
    pub dependency: Option<String>,
    pub symbol: Option<String>,
    pub cause: Option<String>,
    pub tried: Option<Vec<String>>,
    pub candidates: Option<Vec<String>>,
    pub found: Option<String>,
    pub loader_message: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub loader_says: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub mentions: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edge {
    pub image: String,
    pub dependency: String,
    pub resolved: String,
    pub candidates: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fix {
    Cures,
    Nothing,
}

impl Default for Finding {
    fn default() -> Self {
        Self {
            code: "library-not-loaded".into(),
            severity: "error".into(),
            image: None,
            dependency: None,
            symbol: None,
            cause: None,
            tried: None,
            candidates: None,
            found: None,
            loader_message: None,
            loader_says: Vec::new(),
            mentions: Vec::new(),
        }
    }
}

impl Scenario {
    /// Every scenario file under `dir`, sorted.
    pub fn paths(dir: &Path) -> Vec<PathBuf> {
        let paths = walkdir::WalkDir::new(dir)
            .into_iter()
            .map(|entry| entry.unwrap().path().to_owned());
        let mut paths: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|end| end == "toml"))
            .collect();
        paths.sort();
        paths
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let scenario: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        let expects_nothing =
            |case: &Case| case.loads.is_none() && case.findings.is_empty() && case.edges.is_empty();
        if scenario.cases.is_empty() || scenario.cases.iter().any(expects_nothing) {
            return Err("a scenario needs cases, each with `loads`, a finding or an edge".into());
        }
        Ok(scenario)
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse(&std::fs::read_to_string(path).map_err(|error| error.to_string())?)
    }

    /// Writes the tree of one case, with `root` as its `/`.
    pub fn stage(&self, case: &Case, root: &Path) -> io::Result<()> {
        let files: BTreeMap<_, _> = self.files.iter().chain(&case.files).collect();
        let (hard_links, others): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|(_, file)| file.hard_link.is_some());
        others
            .into_iter()
            .chain(hard_links)
            .try_for_each(|(path, file)| file.stage(root, path, &self.defaults))
    }
}

impl Case {
    pub fn subject(&self) -> &str {
        self.subject.as_deref().unwrap_or("/app/main")
    }

    pub fn status(&self) -> i32 {
        if self.fails() {
            1
        } else {
            2 * i32::from(self.unchecked)
        }
    }

    pub fn fails(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.severity == "error")
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Either<T> {
        Many(Vec<T>),
        One(T),
    }
    Ok(match Either::deserialize(input)? {
        Either::Many(values) => values,
        Either::One(value) => vec![value],
    })
}
