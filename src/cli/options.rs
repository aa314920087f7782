//! The options of every command that simulates a load.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::{Error, output};
use crate::model::Name;
use crate::report::Style;
use crate::session::{Options, Session};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Human,
    Json,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The target")]
pub struct TargetArgs {
    /// DIR is the target machine's /; absolute symlinks and .. stay inside it
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Whose dyld to simulate [default: the target's, else 26]
    #[arg(long, value_name = "VERSION")]
    macos: Option<String>,
    /// Whose ld.so to simulate [default: the target's]
    #[arg(long, value_name = "VERSION")]
    glibc: Option<String>,
    /// The process's architecture [default: the slice that the target would run]
    #[arg(long)]
    pub arch: Option<String>,
    /// Add a variable to the process's environment
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(OsString, OsString)>,
    /// Start from no variables [default: dyldoc's own; none with --root]
    #[arg(long)]
    clean_env: bool,
    /// The process's working directory, on the target [default: the current one; / with --root]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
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
    /// For people, paths are given from the current folder. For programs they stay absolute.
    pub fn session(&self, for_people: bool) -> Result<Session, Error> {
        let Self {
            root,
            macos,
            glibc,
            arch,
            env,
            clean_env,
            cwd,
            host,
            preload,
            search,
        } = self.clone();
        let rest = Options::default();
        let mut session = Session::new(&Options {
            root,
            macos,
            glibc,
            arch,
            env,
            clean_env,
            cwd,
            host,
            preload,
            search,
            ..rest
        })?;
        let here = std::env::current_dir()
            .ok()
            .map(Name::from_os)
            .filter(|here| *here != "/");
        session.scope.shown_from = here.filter(|_| for_people);
        Ok(session)
    }

    /// For `run`, which must not fail a build because a folder to search is absent on this machine.
    pub fn without_absent_folders(&self) -> Self {
        Self {
            search: self
                .search
                .iter()
                .filter(|folder| folder.is_dir())
                .cloned()
                .collect(),
            ..self.clone()
        }
    }

    /// Gives a real process the environment and working directory that were simulated.
    pub fn apply_to(&self, command: &mut std::process::Command) {
        if self.clean_env {
            command.env_clear();
        }
        command.envs(self.env.iter().cloned());
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
    }

    /// These options again, as shell words, for a suggested command.
    pub fn words(&self) -> Vec<String> {
        let paths = [
            ("root", self.root.as_slice()),
            ("cwd", self.cwd.as_slice()),
            ("host", self.host.as_slice()),
        ];
        let paths = paths
            .into_iter()
            .chain([("preload", &self.preload[..]), ("search", &self.search[..])]);
        let paths = paths.flat_map(|(option, paths)| {
            paths.iter().map(move |path| (option, Name::from_os(path)))
        });
        let texts = [
            ("macos", &self.macos),
            ("glibc", &self.glibc),
            ("arch", &self.arch),
        ];
        let texts = texts
            .into_iter()
            .filter_map(|(option, text)| Some((option, Name::new(text.as_ref()?))));
        let env = self.env.iter().map(|(key, value)| {
            (
                "env",
                Name::concat(&[&Name::from_os(key), b"=", &Name::from_os(value)]),
            )
        });
        let word = |(option, value): (&str, Name)| {
            format!(
                "--{option}{}{}",
                if value.starts_with(b"-") { '=' } else { ' ' },
                value.quoted()
            )
        };
        paths
            .chain(texts)
            .chain(env)
            .map(word)
            .chain(self.clean_env.then(|| "--clean-env".into()))
            .collect()
    }
}

pub fn style(session: &Session, verbose: bool) -> Style {
    // Reports show the target's paths, while commands name this machine's.
    let shown_from = session
        .scope
        .shown_from
        .clone()
        .filter(|_| session.machine.target.is_this_machine());
    Style {
        shown_from,
        ..output::style(verbose)
    }
}
