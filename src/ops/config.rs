//! A project's settings: `--exclude`, `--allow`, `--deny` and `--portable`, from the options and from `dyldoc.toml`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Error, Options, Problem};
use crate::diagnose::Pattern;
use crate::model::{Code, Name};

const FILE_NAME: &str = "dyldoc.toml";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Allow,
    Deny,
}

#[derive(Default)]
pub struct Settings {
    pub exclude: Vec<Pattern>,
    /// The first that matches a finding decides. The options outrank the file, and in each a denial comes first.
    pub levels: Vec<(Code, Level)>,
    pub portable: bool,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    exclude: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
    portable: bool,
}

/// The file that the program reads when none is named: the nearest, from the current folder upwards.
pub fn nearest_config() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    here.ancestors()
        .map(|folder| folder.join(FILE_NAME))
        .find(|file| file.is_file())
}

impl Settings {
    pub fn load(options: &Options) -> Result<Self, Error> {
        let Options {
            exclude,
            allow,
            deny,
            portable,
            ..
        } = options.clone();
        let mut settings = Self::default();
        settings
            .add(&Written {
                exclude,
                allow,
                deny,
                portable,
            })
            .map_err(|(option, why)| Error::new(Problem::BadOption { option, why }))?;
        if let Some(file) = &options.config {
            settings
                .add(&read(file)?)
                .map_err(|(_, why)| unusable(file, None, &why))?;
        }
        Ok(settings)
    }

    /// The error has the name of the setting that is at fault.
    fn add(&mut self, written: &Written) -> Result<(), (&'static str, String)> {
        self.exclude
            .extend(parse_all::<Pattern>("exclude", &written.exclude)?);
        self.levels.extend(
            parse_all("deny", &written.deny)?
                .into_iter()
                .map(|code| (code, Level::Deny)),
        );
        self.levels.extend(
            parse_all("allow", &written.allow)?
                .into_iter()
                .map(|code| (code, Level::Allow)),
        );
        self.portable |= written.portable;
        Ok(())
    }
}

fn parse_all<T: FromStr<Err = String>>(
    setting: &'static str,
    words: &[String],
) -> Result<Vec<T>, (&'static str, String)> {
    words
        .iter()
        .map(|word| word.parse().map_err(|why| (setting, why)))
        .collect()
}

fn read(file: &Path) -> Result<Written, Error> {
    let text =
        std::fs::read_to_string(file).map_err(|error| unusable(file, None, &error.to_string()))?;
    toml::from_str(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count();
        unusable(file, Some(line), error.message())
    })
}

fn unusable(file: &Path, line: Option<usize>, why: &str) -> Error {
    Error::new(Problem::BadConfig {
        file: Name::from_os(file),
        line,
        why: why.into(),
    })
}
