//! `dyldoc.toml`, which holds a project's `--exclude`, `--allow`, `--deny` and `--portable`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::Error;
use crate::diagnose::Pattern;
use crate::model::{Code, Name};

const NAME: &str = "dyldoc.toml";

#[derive(Default, clap::Args)]
pub struct ConfigArgs {
    /// A library that users supply, even if it is absent here: a part of its name, or a pattern with * and ?
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,
    /// The settings to read [default: the nearest dyldoc.toml, from the current folder upwards]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Default)]
pub struct Config {
    pub exclude: Vec<Pattern>,
    pub allow: Vec<Code>,
    pub deny: Vec<Code>,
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

impl ConfigArgs {
    /// The file's settings, with the command line's exclusions added.
    pub fn load(&self) -> Result<Config, Error> {
        let nearest = || {
            std::env::current_dir()
                .ok()?
                .ancestors()
                .map(|folder| folder.join(NAME))
                .find(|file| file.is_file())
        };
        let mut config = match self.config.clone().or_else(nearest) {
            Some(file) => {
                read(&file).map_err(|why| Error::about(&file, format!("cannot be used: {why}")))?
            }
            None => Config::default(),
        };
        config.exclude.extend(self.exclude.iter().cloned());
        Ok(config)
    }
}

fn read(file: &Path) -> Result<Config, String> {
    fn parse<T: FromStr<Err = String>>(words: &[String]) -> Result<Vec<T>, String> {
        words.iter().map(|word| word.parse()).collect()
    }
    let text = std::fs::read_to_string(file).map_err(|error| error.to_string())?;
    let written: Written = toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| {
            1 + text
                .bytes()
                .take(span.start)
                .filter(|&byte| byte == b'\n')
                .count()
        });
        format!("line {line}: {}", Name::from(error.message()))
    })?;
    Ok(Config {
        exclude: parse(&written.exclude)?,
        allow: parse(&written.allow)?,
        deny: parse(&written.deny)?,
        portable: written.portable,
    })
}
