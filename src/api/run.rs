//! Works out how `dyldoc run` would start a tool. The library never starts it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::process::Command;

use serde::{Serialize, Serializer};

use super::{Report, in_private_thread_pool, os_str};
use crate::model::Name;
use crate::ops::run::{Decision, RunRequest, Start};
use crate::ops::{self, Error, Options};
use crate::report::launch;

/// The result of [`plan_run`] or [`prepare_run`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Run {
    /// The tool can be started this way.
    Starts(Launch),
    /// The tool cannot be made to load.
    Fails(Report),
}

/// How to start a tool so that it loads.
///
/// `Display` and `Serialize` give the output of `dyldoc run --dry-run`.
#[derive(Clone, Debug)]
pub struct Launch {
    start: Start,
    /// The tool's name as the caller gave it, and then its arguments.
    words: Vec<OsString>,
    options: Box<Options>,
}

/// Works out how to start `program` so that it finds its libraries, and writes nothing. Like
/// `dyldoc run --dry-run`.
///
/// A name without a slash is searched for in `PATH`. The result may refer to private temporary
/// files that do not exist yet; use [`prepare_run`] if you intend to start it.
///
/// # Errors
///
/// Fails if an option is invalid, or `program` is not in `PATH`.
///
/// # Examples
///
/// ```
/// let tool = "fixtures-macho/no-padding/bin/client";
/// if let dyldoc::Run::Starts(launch) = dyldoc::plan_run(tool, ["--help"], &Default::default())? {
///     for (name, value) in launch.env() {
///         println!("{name}={}", value.display());
///     }
/// }
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn plan_run(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    options: &Options,
) -> Result<Run, Error> {
    let is_dry_run = true;
    decide(program.as_ref(), args, is_dry_run, options)
}

/// Like [`plan_run`], but also writes the private temporary files that the tool needs, so that
/// [`Launch::command`] can be started. The tool's own files are never changed.
///
/// # Errors
///
/// Fails as [`plan_run`] does, and if [`Options::root`] is set.
///
/// # Examples
///
/// ```no_run
/// match dyldoc::prepare_run("bazel-bin/gen", ["out.h"], &Default::default())? {
///     dyldoc::Run::Starts(launch) => assert!(launch.command().status()?.success()),
///     other => eprintln!("cannot start: {other:?}"),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn prepare_run(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    options: &Options,
) -> Result<Run, Error> {
    let is_dry_run = false;
    decide(program.as_ref(), args, is_dry_run, options)
}

fn decide(
    program: &OsStr,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    is_dry_run: bool,
    options: &Options,
) -> Result<Run, Error> {
    let mut words = vec![program.to_owned()];
    words.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
    let request = RunRequest {
        tool: &Name::from_os(program),
        is_dry_run,
        explains_workaround: true,
    };
    match in_private_thread_pool(|| ops::run::decide(&request, options))? {
        Decision::Start(start) => Ok(Run::Starts(Launch {
            start,
            words,
            options: Box::new(options.clone()),
        })),
        Decision::Fails(diagnosis) => Ok(Run::Fails(Report::new(*diagnosis))),
    }
}

impl Launch {
    /// The file to execute: the tool itself, or a repaired private copy.
    pub fn program(&self) -> &Path {
        &self.start.program
    }

    /// The environment variables to set, besides [`Options::env`]. Empty if none is needed.
    pub fn env(&self) -> impl ExactSizeIterator<Item = (&str, &OsStr)> {
        let variables = self.start.variables.iter();
        variables.map(|(name, value)| (*name, os_str(value)))
    }

    /// A message for the user: what the workaround is, and how to fix the tool permanently.
    pub fn note(&self) -> Option<String> {
        launch::remark(&self.start)
    }

    /// A command with the arguments, environment and working directory that were simulated. It has
    /// not been started.
    pub fn command(&self) -> Command {
        self.start.command(&self.words, &self.options)
    }

    fn arguments(&self) -> Vec<Name> {
        self.words[1..].iter().map(Name::from_os).collect()
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&launch::human(&self.start, &self.arguments()))
    }
}

impl Serialize for Launch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        launch::json(&self.start, &self.arguments()).serialize(serializer)
    }
}
