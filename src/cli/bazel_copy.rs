//! `dyldoc bazel-copy`: the action of the Bazel rules that repair a copy. Only they call it.

use std::path::PathBuf;

use super::options::{self, BazelRuleArgs};
use super::{CliError, Status, output};
use crate::model::Name;
use crate::ops::{self, Answer, CopyRequest, Diagnosis, Options, SharedDependency};

#[derive(clap::Args)]
pub struct BazelCopyArgs {
    /// A file and the name of its copy: first the main binary, then what goes beside it
    #[arg(long, required = true, num_args = 2, value_names = ["FILE", "NAME"])]
    copy: Vec<PathBuf>,
    /// Two files that would have one copy, and so must have the same content
    #[arg(long, num_args = 2, value_names = ["FILE", "FILE"])]
    same: Vec<PathBuf>,
    /// An empty directory for the copies
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// A library that clients link too, and its path from the copies at run time
    #[arg(long, num_args = 2, value_names = ["FILE", "PATH"])]
    dep: Vec<PathBuf>,
    /// The same for a library that one of those has brought along
    #[arg(long, num_args = 2, value_names = ["FILE", "PATH"])]
    beside_dep: Vec<PathBuf>,
    /// The name of one more file to write, which clients of the main library link
    #[arg(long, value_name = "NAME")]
    interface: Option<PathBuf>,
    /// Assume that end users install this library
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    #[command(flatten)]
    rule: BazelRuleArgs,
}

pub fn run(args: BazelCopyArgs) -> Result<Status, CliError> {
    let options = Options {
        exclude: args.exclude,
        bazel_rule: args.rule.bazel_rule,
        bazel_cpu: args.rule.bazel_cpu,
        ..Options::default()
    };
    let mut deps = Vec::new();
    for (words, is_linked) in [(args.dep, true), (args.beside_dep, false)] {
        deps.extend(pairs(&words).map(|(original, link)| SharedDependency {
            original,
            link: Name::from_os(link),
            is_linked,
        }));
    }
    let request = CopyRequest {
        files: Vec::from_iter(
            pairs(&args.copy).map(|(file, name)| (file, Name::from_os(name).leaf())),
        ),
        namesakes: pairs(&args.same).collect(),
        deps,
        dir: args.into,
        interface: args.interface.map(Name::from_os),
    };
    let report = ops::bazel_copy(&request, &options)?;
    let status = Status::from(&report);
    if status != Status::Success {
        let answer = Answer::AfterRepair;
        let mut style = options::error_style(&options, &[]);
        // The directory is gone by the time that anyone reads this.
        style.shown_from = request.dir.canonicalize().ok().map(Name::from_os);
        output::eprint_diagnosis(&Diagnosis { report, answer }, &style);
    }
    Ok(status)
}

/// The values of an option that takes two at a time.
fn pairs(words: &[PathBuf]) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    words
        .chunks(2)
        .map(|pair| (pair[0].clone(), pair[1].clone()))
}
