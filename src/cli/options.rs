//! The options that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::output;
use crate::model::{Code, Name};
use crate::ops::{self, Options, Pattern};
use crate::report::Style;
use crate::report::words::shell::Shell;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Human,
    Json,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The target")]
pub struct TargetArgs {
    /// DIR is the target machine's /; absolute symlinks and .. stay inside it. With a saved container image, paths are
    /// those inside the image
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Whose dyld to simulate [default: the SDK's, else the target's, else 26]
    #[arg(long, value_name = "VERSION")]
    macos: Option<String>,
    /// Take macOS's libraries and symbols from this SDK's .tbd stubs
    #[arg(long, value_name = "DIR")]
    sdk: Option<PathBuf>,
    /// Whose ld.so to simulate [default: the target's]
    #[arg(long, value_name = "VERSION")]
    glibc: Option<String>,
    /// The process's architecture [default: the one that the target would run]
    #[arg(long)]
    arch: Option<String>,
    /// Add a variable to the process's environment
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(OsString, OsString)>,
    /// Start from no variables [default: dyldoc's own; none with --root]
    #[arg(long)]
    clean_env: bool,
    /// The process's working directory, on the target [default: the current one; / with --root]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// The program that opens this library or plug-in [default: inferred from its bundle, venv or conda prefix]
    #[arg(long, value_name = "EXE")]
    host: Option<PathBuf>,
    /// A library that the program has opened before
    #[arg(long, value_name = "LIB")]
    preload: Vec<PathBuf>,
    /// Also look here, recursively, for a missing library
    #[arg(long, value_name = "DIR")]
    search: Vec<PathBuf>,
}

fn variable(setting: OsString) -> Result<(OsString, OsString), &'static str> {
    let setting = Name::from_os(setting);
    let (key, value) = setting
        .split_once_str("=")
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected NAME=VALUE")?;
    Ok((
        Name::new(key).as_path().into(),
        Name::new(value).as_path().into(),
    ))
}

impl TargetArgs {
    pub fn options(self) -> Options {
        let Self {
            root,
            macos,
            sdk,
            glibc,
            arch,
            env,
            clean_env,
            cwd,
            host,
            preload,
            search,
        } = self;
        Options {
            root,
            macos,
            sdk,
            glibc,
            arch,
            env,
            clean_env,
            cwd,
            host,
            preload,
            search,
            ..Options::default()
        }
    }
}

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// A library that users supply, even if it is absent here: a part of its name or path, or a pattern with * and ?
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,
    /// Leave out the files and directories whose paths end in this pattern; fix and bundle waive only what is unchecked
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<String>,
    /// Leave out the findings with this code or main cause; fix and bundle waive only what is unchecked
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Code>,
    /// The settings to read [default: the nearest dyldoc.toml, from the current directory upwards]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    pub fn added_to(self, options: Options) -> Options {
        Options {
            exclude: self
                .exclude
                .iter()
                .map(|pattern| pattern.as_str().into())
                .collect(),
            ignore: self.ignore,
            allow: self.allow.iter().map(Code::to_string).collect(),
            config: self.config.or_else(ops::nearest_config),
            ..options
        }
    }
}

/// For people, paths are given from the current directory. For programs they stay absolute.
pub fn style(options: &Options, is_for_people: bool, verbose: bool) -> Style {
    let here = ops::current_dir().filter(|_| is_for_people);
    // Reports show the target's paths, while commands name this machine's.
    let is_this_machine = options
        .root
        .as_ref()
        .is_none_or(|root| root.canonicalize().is_ok_and(|root| root == *"/"));
    Style {
        shown_from: here.clone().filter(|_| is_this_machine),
        shell: Shell { dir: here },
        ..output::style(verbose)
    }
}
