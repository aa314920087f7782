//! A project's settings, from the options and from `dyldoc.toml`. They are all that changes a finding once it is built.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Error, Options, Problem};
use crate::diagnose::{PathPattern, Pattern};
use crate::model::{Assumption, Cause, Code, Finding, Issue, Name, Question, Report, State};

const FILE_NAME: &str = "dyldoc.toml";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Allow,
    Deny,
}

/// What one source says.
#[derive(Default)]
struct Layer {
    exclude: Vec<Pattern>,
    ignore: Vec<PathPattern>,
    /// The first that matches a finding decides, so the denials come first.
    levels: Vec<(Code, Level)>,
    portable: bool,
}

/// The options outrank the file.
pub struct Settings {
    options: Layer,
    file: Layer,
    path: Option<Name>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    exclude: Vec<String>,
    ignore: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
    portable: bool,
}

/// The file that the program reads when none is named: the nearest, from the current directory upwards.
pub fn nearest_config() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    here.ancestors()
        .map(|dir| dir.join(FILE_NAME))
        .find(|file| file.is_file())
}

impl Settings {
    /// `paths` are those that the command is about.
    pub fn load(options: &Options, paths: &[PathBuf]) -> Result<Self, Error> {
        let bases = project_directories(options, paths);
        let Options {
            exclude,
            ignore,
            allow,
            deny,
            portable,
            ..
        } = options.clone();
        let given = Layer::of(
            &Written {
                exclude,
                ignore,
                allow,
                deny,
                portable,
            },
            &bases,
        );
        let of_file = |file: &Path| {
            Layer::of(&read(file)?, &bases).map_err(|(_, why)| unusable(file, None, &why))
        };
        Ok(Self {
            options: given
                .map_err(|(option, why)| Error::new(Problem::BadOption { option, why }))?,
            file: options
                .config
                .as_deref()
                .map(of_file)
                .transpose()?
                .unwrap_or_default(),
            path: options.config.as_ref().map(Name::from_os),
        })
    }

    pub fn exclude(&self) -> Vec<Pattern> {
        [&self.options.exclude[..], &self.file.exclude].concat()
    }

    pub fn ignore(&self) -> Vec<PathPattern> {
        [&self.options.ignore[..], &self.file.ignore].concat()
    }

    pub fn question(&self) -> Question {
        if self.options.portable || self.file.portable {
            Question::Portable
        } else {
            Question::InPlace
        }
    }

    /// For `check`. The ignored files were not loaded for their own sake, so one of their errors stops another file.
    pub fn apply(&self, report: &mut Report) {
        let is_portable_by_file = self.file.portable && !self.options.portable;
        let is_changed_by_file = self.apply_to(report, |_| true);
        self.name_file(report, is_changed_by_file || is_portable_by_file);
    }

    /// For `fix` and `bundle`, which never take an error for a success.
    pub fn waive_unchecked(&self, report: &mut Report) {
        let is_changed_by_file = self.apply_to(report, Finding::is_unchecked);
        self.name_file(report, is_changed_by_file);
    }

    /// Returns whether the file's levels have changed anything.
    fn apply_to(&self, report: &mut Report, is_meant: fn(&Finding) -> bool) -> bool {
        let (ignore, mut is_changed_by_file) = (self.ignore(), false);
        let is_ignored = |path: Name| ignore.iter().any(|pattern| pattern.matches(&path));
        report.findings.retain_mut(|finding| {
            if !is_meant(finding) {
                return true;
            }
            if finding.state() != State::Failed && finding.image.clone().is_some_and(is_ignored) {
                return false;
            }
            let (own, of_file) = (self.options.level_of(finding), self.file.level_of(finding));
            let weight = finding.weight();
            finding.is_denied = own.or(of_file) == Some(Level::Deny);
            let stays = own.or(of_file) != Some(Level::Allow);
            is_changed_by_file |= own.is_none() && (!stays || finding.weight() != weight);
            stays
        });
        report.findings.sort_by_key(Finding::severity);
        is_changed_by_file
    }

    fn name_file(&self, report: &mut Report, has_changed_result: bool) {
        let ignored = self.file.ignore.iter().map(|ignored| &ignored.pattern);
        let mut patterns = self.file.exclude.iter().chain(ignored);
        if has_changed_result || patterns.any(Pattern::has_matched) {
            report
                .assumptions
                .extend(self.path.clone().map(Assumption::Config));
        }
    }
}

impl Layer {
    /// The error has the name of the setting that is at fault.
    fn of(written: &Written, bases: &[Name]) -> Result<Self, (&'static str, String)> {
        let denied = parse_all("deny", &written.deny)?
            .into_iter()
            .map(|code| (code, Level::Deny));
        let allowed = parse_all("allow", &written.allow)?
            .into_iter()
            .map(|code| (code, Level::Allow));
        Ok(Self {
            exclude: parse_all("exclude", &written.exclude)?,
            ignore: (written.ignore.iter())
                .map(|text| PathPattern::new(text, bases).map_err(|why| ("ignore", why)))
                .collect::<Result<_, _>>()?,
            levels: denied.chain(allowed).collect(),
            portable: written.portable,
        })
    }

    fn level_of(&self, finding: &Finding) -> Option<Level> {
        // Allowing the files of other systems must not let a search pass that was cut short.
        if matches!(finding.issue, Issue::SearchCutShort { .. }) {
            return None;
        }
        let main_cause = finding.causes.first().map(Cause::code);
        self.levels
            .iter()
            .find(|(code, _)| *code == finding.code() || Some(*code) == main_cause)
            .map(|(_, level)| *level)
    }
}

/// The working directory, and those that hold the settings and the named paths. Under `--root`, its top.
fn project_directories(options: &Options, paths: &[PathBuf]) -> Vec<Name> {
    if options.root.is_some() {
        return vec!["/".into()];
    }
    let files = paths
        .iter()
        .chain(&options.config)
        .filter_map(|path| path.canonicalize().ok());
    let parents = files.map(|path| Name::from_os(path).parent());
    let here = std::env::current_dir().ok().map(Name::from_os);
    parents.chain(here).collect()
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
