//! Replays the trees of `tests/recorded`, and compares dyldoc's report with what Apple's code
//! answered.
//!
//! `DYLDOC_RECORDED=all` replays every tree, and an id or a kind in its place replays those alone.

mod image;
mod tree;

use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use rayon::prelude::*;
use regex::Regex;
use serde_json::Value;

use crate::support::{Sandbox, items, project, text};
use tree::{Answer, Tree};

/// By default, one in this many of the random trees is replayed.
const SAMPLE: usize = 4;

/// The README beside the trees explains each. They must still differ, so that the list stays true.
const DIFFERENT: [&str; 2] = ["mixed-30091@13.5", "relative-30091"];

#[test]
fn minimal_and_random_trees_get_dylds_answer() {
    replay("trees", SAMPLE);
}

#[test]
fn hard_trees_get_dylds_answer() {
    replay("hard", 1);
}

fn replay(file: &str, sample: usize) {
    let file = std::fs::File::open(project(&format!("tests/recorded/{file}.jsonl.gz"))).unwrap();
    let lines = BufReader::new(flate2::read::GzDecoder::new(file)).lines();
    let wanted = std::env::var("DYLDOC_RECORDED").ok();
    let trees: Vec<Tree> = lines
        .map(|line| serde_json::from_str::<Tree>(&line.unwrap()).unwrap())
        .enumerate()
        .filter(|(index, tree)| match wanted.as_deref() {
            None => tree.kind == "minimal" || index % sample == 0,
            Some(wanted) => ["all", &tree.id, &tree.kind].contains(&wanted),
        })
        .map(|(_, tree)| tree)
        .collect();
    assert!(wanted.is_some() || !trees.is_empty());
    let faults: Vec<String> = trees
        .par_iter()
        .filter_map(|tree| {
            let fault = disagreement(&tree.answer, &report(tree));
            let fault = match DIFFERENT.contains(&&*tree.id) {
                true => fault
                    .is_none()
                    .then(|| "it agrees, but is listed as different".into())?,
                false => fault?,
            };
            Some(format!("{}: {fault}\n  dyld: {:?}", tree.id, tree.answer))
        })
        .collect();
    assert!(
        faults.is_empty(),
        "{} of {} trees disagree:\n{}",
        faults.len(),
        trees.len(),
        faults.join("\n")
    );
}

fn report(tree: &Tree) -> Value {
    let sandbox = Sandbox::new();
    let root = sandbox.path("root");
    tree.stage(&root).unwrap();
    let mut command = sandbox.command();
    command.env("RAYON_NUM_THREADS", "1");
    command
        .args(["why", "--format", "json"])
        .args(tree.arguments(&root));
    crate::support::Run::of(&mut command).json()
}

fn disagreement(answer: &Answer, report: &Value) -> Option<String> {
    let errors = items(&report["findings"]).filter(|finding| finding["severity"] == "error");
    let messages: Vec<&str> = errors.map(|error| text(&error["loader_message"])).collect();
    match (answer, text(&report["verdict"])) {
        (Answer::Loads { loaded }, "loads") => {
            let on_disk = items(&report["images"]).filter(|image| image["source"] == "disk");
            let files: Vec<&str> = on_disk.map(|image| text(&image["path"])).collect();
            (files != *loaded).then(|| format!("it loads {files:?}"))
        }
        // dyld stops at one fault and dyldoc reports all, so one of its messages has to match.
        (Answer::Fails { blame, tried }, "fails") => {
            let matches = |message: &&str| {
                blamed(message) == *blame && (tried.is_empty() || tried_paths(message) == *tried)
            };
            let is_bare = blame.is_empty() && tried.is_empty();
            (!is_bare && !messages.iter().any(matches)).then(|| format!("it says {messages:?}"))
        }
        (_, verdict) => Some(format!("its verdict is {verdict:?}, with {messages:?}")),
    }
}

/// The library or symbol that a message says is missing, and the image that wants it.
fn blamed(message: &str) -> Vec<&str> {
    static BLAME: LazyLock<Regex> = LazyLock::new(|| {
        let named =
            "(?:Library not loaded|Symbol not found): (.*)\n  Referenced from: <[^>]*> ([^ \n]+)";
        Regex::new(&format!(
            "{named}|symbol not found in flat namespace '(.*)'"
        ))
        .unwrap()
    });
    let found = BLAME.captures(message);
    let parts = found
        .iter()
        .flat_map(|found| found.iter().skip(1).flatten());
    parts.map(|part| part.as_str()).collect()
}

fn tried_paths(message: &str) -> Vec<&str> {
    static TRIED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:tried: |\), )'([^']*)' \(").unwrap());
    TRIED
        .captures_iter(message)
        .map(|found| found.extract::<1>().1[0])
        .collect()
}
