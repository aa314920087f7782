//! The options that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::output;
use crate::model::{BazelRule, Code, Name};
use crate::ops::{self, Options};
use crate::report::Style;
use crate::report::words::shell::Shell;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    #[default]
    Human,
    Json,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Simulated machine")]
pub struct TargetArgs {
    /// Simulate a machine whose / is DIR; absolute symlinks and .. stay inside DIR. If DIR is a
    /// saved container image, the other path arguments refer to files in the image
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// macOS version to simulate [default: the version of --sdk, else the one installed in
    /// --root or on this machine, else 26]
    #[arg(long, value_name = "VERSION")]
    macos: Option<String>,
    /// Read the macOS system libraries and their symbols from this SDK's .tbd stubs
    #[arg(long, value_name = "DIR")]
    sdk: Option<PathBuf>,
    /// glibc version to simulate [default: the one installed in --root or on this machine]
    #[arg(long, value_name = "VERSION")]
    glibc: Option<String>,
    /// Architecture to simulate [default: the one that the simulated machine would run]
    #[arg(long)]
    arch: Option<String>,
    /// Set an environment variable in the simulated process
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(parse_env_setting))]
    env: Vec<(OsString, OsString)>,
    /// Simulate the process without the current environment variables; implied by --root
    #[arg(long)]
    clean_env: bool,
    /// Working directory of the simulated process [default: the current directory, or / with
    /// --root]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Program that opens the library or plug-in with dlopen [default: inferred from the enclosing
    /// app, venv or conda environment]
    #[arg(long, value_name = "EXE")]
    host: Option<PathBuf>,
    /// Assume that the program has already loaded this library
    #[arg(long, value_name = "LIB")]
    preload: Vec<PathBuf>,
    /// Also search DIR, recursively, for missing libraries
    #[arg(long, value_name = "DIR")]
    search: Vec<PathBuf>,
    #[command(flatten)]
    rule: BazelRuleArgs,
}

// Only dyldoc's own Bazel rules pass these.
#[derive(Clone, clap::Args)]
pub struct BazelRuleArgs {
    /// The target to name in advice
    #[arg(long, hide = true, value_name = "KIND=LABEL")]
    pub bazel_rule: Option<BazelRule>,
    /// The architecture of the target's clients
    #[arg(long, hide = true, value_name = "ARCH")]
    pub bazel_cpu: Option<String>,
}

fn parse_env_setting(setting: OsString) -> Result<(OsString, OsString), &'static str> {
    let setting = Name::from_os(setting);
    let os_string = |bytes| Name::new(bytes).as_path().into();
    match setting.split_once_str("=") {
        Some((key, value)) if !key.is_empty() => Ok((os_string(key), os_string(value))),
        _ => Err("expected NAME=VALUE"),
    }
}

impl TargetArgs {
    pub fn into_options(self) -> Options {
        Options {
            root: self.root,
            macos: self.macos,
            sdk: self.sdk,
            glibc: self.glibc,
            arch: self.arch,
            env: self.env,
            clean_env: self.clean_env,
            cwd: self.cwd,
            host: self.host,
            preload: self.preload,
            search: self.search,
            bazel_rule: self.rule.bazel_rule,
            bazel_cpu: self.rule.bazel_cpu,
            ..Options::default()
        }
    }
}

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Assume that end users install this library; PATTERN is part of its name or path, or a glob
    /// with * and ?
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Skip files and directories whose paths end in PATTERN. The fix and bundle commands still
    /// edit such files, but do not report them as unchecked
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<String>,
    /// Hide problems that are reported with CODE in brackets, either in their first line or on
    /// their first cause. The fix and bundle commands hide only reports of unchecked files
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Code>,
    /// Configuration file [default: the nearest dyldoc.toml in the current directory or above]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    pub fn add_to(self, options: &mut Options) {
        options.exclude = self.exclude;
        options.ignore = self.ignore;
        options.allow = self.allow.iter().map(Code::to_string).collect();
        options.config = self.config.or_else(ops::nearest_config);
    }
}

/// Who reads the output. People see paths relative to the current directory, and programs get
/// absolute paths.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Person,
    Program,
}

impl From<OutputFormat> for Reader {
    fn from(format: OutputFormat) -> Self {
        match format {
            OutputFormat::Human => Self::Person,
            OutputFormat::Json => Self::Program,
        }
    }
}

/// The style for a report on standard output. `paths` are the command's arguments.
pub fn report_style(options: &Options, paths: &[PathBuf], reader: Reader, verbose: bool) -> Style {
    let (here, shortcuts) = match reader {
        Reader::Person => (ops::current_dir(), ops::bazel_links(paths, options)),
        Reader::Program => (None, Vec::new()),
    };
    // Reports show paths inside `--root`, but suggested commands use paths on this machine.
    let root = options.root.as_ref();
    let is_this_machine =
        root.is_none_or(|root| root.canonicalize().is_ok_and(|root| root == *"/"));
    Style {
        shown_from: if is_this_machine { here.clone() } else { None },
        shell: Shell {
            dir: here,
            shortcuts: if is_this_machine {
                shortcuts.clone()
            } else {
                Vec::new()
            },
        },
        shortcuts,
        verbose,
        ..output::style()
    }
}

/// The style for a report on standard error.
pub fn error_style(options: &Options, paths: &[PathBuf]) -> Style {
    let (stderr, verbose) = (output::error_style(), false);
    Style {
        color: stderr.color,
        width: stderr.width,
        ..report_style(options, paths, Reader::Person, verbose)
    }
}
