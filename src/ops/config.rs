//! A project's settings (`exclude`, `ignore`, `allow`, `deny`, `portable`), which come from the
//! options and from `dyldoc.toml`.
//!
//! These settings and a baseline are the only things that drop a *finding* (a reported problem) or
//! change its severity after it has been built.

use std::path::{Path, PathBuf};

use super::{Error, Options, Problem};
use crate::diagnose::{PathPattern, Pattern};
use crate::model::{Assumption, Cause, Code, Finding, Issue, Name, Question, Report, State};

/// The settings from both sources. Where they disagree about a finding, the options win.
pub(super) struct Settings {
    from_options: ParsedSettings,
    from_file: ParsedSettings,
    /// The path of the configuration file, if one was read.
    path: Option<Name>,
}

/// The settings from one source, as the user wrote them.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawSettings {
    exclude: Vec<String>,
    ignore: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
    portable: bool,
}

/// The settings from one source.
#[derive(Default)]
struct ParsedSettings {
    exclude: Vec<Pattern>,
    ignore: Vec<PathPattern>,
    allow: Vec<Code>,
    deny: Vec<Code>,
    portable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LintLevel {
    Allow,
    Deny,
}

/// A setting with an invalid value.
struct Invalid {
    option: &'static str,
    why: String,
}

/// Finds the nearest `dyldoc.toml`, searching from the current directory upward.
pub fn nearest_config() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    let mut candidates = here.ancestors().map(|dir| dir.join("dyldoc.toml"));
    candidates.find(|file| file.is_file())
}

impl Settings {
    /// Reads `options.config` if it is set. `paths` are the command's arguments.
    pub fn load(options: &Options, paths: &[PathBuf]) -> Result<Self, Error> {
        let bases = project_directories(options, paths);
        let given = RawSettings {
            exclude: options.exclude.clone(),
            ignore: options.ignore.clone(),
            allow: options.allow.clone(),
            deny: options.deny.clone(),
            portable: options.portable,
        };
        let parsed = given.parse(&bases);
        let from_options =
            parsed.map_err(|Invalid { option, why }| Problem::BadOption { option, why })?;
        let mut from_file = ParsedSettings::default();
        if let Some(file) = &options.config {
            let parsed = RawSettings::read(file)?.parse(&bases);
            from_file = parsed.map_err(|invalid| invalid_file(file, None, &invalid.why))?;
        }
        Ok(Self {
            from_options,
            from_file,
            path: options.config.as_ref().map(Name::from_os),
        })
    }

    pub fn exclude(&self) -> Vec<Pattern> {
        [&self.from_options.exclude[..], &self.from_file.exclude].concat()
    }

    pub fn ignore(&self) -> Vec<PathPattern> {
        [&self.from_options.ignore[..], &self.from_file.ignore].concat()
    }

    pub fn question(&self) -> Question {
        if self.from_options.portable || self.from_file.portable {
            Question::Portable
        } else {
            Question::InPlace
        }
    }

    /// Applies `ignore`, `allow` and `deny` to the report of `check`.
    pub fn apply(&self, report: &mut Report) {
        let is_portable_by_file = self.from_file.portable && !self.from_options.portable;
        let is_changed_by_file = self.apply_to(report, |_| true);
        self.mention_file(report, is_changed_by_file || is_portable_by_file);
    }

    /// Applies them to the report of `fix` or `bundle`, but only to findings about things that
    /// could not be checked, so that a repair that failed never counts as a success.
    pub fn apply_to_unchecked(&self, report: &mut Report) {
        let is_changed_by_file = self.apply_to(report, Finding::is_unchecked);
        self.mention_file(report, is_changed_by_file);
    }

    /// Applies the settings to the findings that `applies_to` selects. Returns whether the file's
    /// `allow` or `deny` changed anything.
    fn apply_to(&self, report: &mut Report, applies_to: fn(&Finding) -> bool) -> bool {
        let ignore = self.ignore();
        let mut is_changed_by_file = false;
        report.findings.retain_mut(|finding| {
            if !applies_to(finding) {
                return true;
            }
            // An ignored file is loaded only as a dependency. A failure in it stays in the report,
            // because it stops a file that is not ignored.
            if finding.state() != State::Failed
                && let Some(image) = &finding.image
                && ignore.iter().any(|pattern| pattern.matches(image))
            {
                return false;
            }
            let option_level = self.from_options.level_of(finding);
            let level = option_level.or(self.from_file.level_of(finding));
            let old_weight = finding.weight();
            finding.is_denied = level == Some(LintLevel::Deny);
            let is_allowed = level == Some(LintLevel::Allow);
            let is_changed = is_allowed || finding.weight() != old_weight;
            is_changed_by_file |= is_changed && option_level.is_none();
            !is_allowed
        });
        report.findings.sort_by_key(Finding::severity);
        is_changed_by_file
    }

    /// Names the configuration file in the report if it had any effect.
    fn mention_file(&self, report: &mut Report, has_changed_result: bool) {
        let ignored = self.from_file.ignore.iter().map(|ignored| &ignored.pattern);
        let mut patterns = self.from_file.exclude.iter().chain(ignored);
        if let Some(path) = &self.path
            && (has_changed_result || patterns.any(Pattern::has_matched))
        {
            report.assumptions.push(Assumption::Config(path.clone()));
        }
    }
}

impl RawSettings {
    fn read(file: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(file).map_err(|error| Error::config_io(file, error))?;
        toml::from_str(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let newlines = text.bytes().take(offset).filter(|&byte| byte == b'\n');
            invalid_file(file, Some(1 + newlines.count()), error.message())
        })
    }

    fn parse(&self, bases: &[Name]) -> Result<ParsedSettings, Invalid> {
        Ok(ParsedSettings {
            deny: parse_all("deny", &self.deny, str::parse)?,
            allow: parse_all("allow", &self.allow, str::parse)?,
            exclude: parse_all("exclude", &self.exclude, str::parse)?,
            ignore: parse_all("ignore", &self.ignore, |text| PathPattern::new(text, bases))?,
            portable: self.portable,
        })
    }
}

impl ParsedSettings {
    /// Looks up the finding's code and its main cause. `deny` wins over `allow`.
    fn level_of(&self, finding: &Finding) -> Option<LintLevel> {
        // This issue shares the code `not-simulated` with files for other operating systems.
        // Allowing those must not hide a search that hit its limit.
        if matches!(finding.issue, Issue::SearchLimitReached { .. }) {
            return None;
        }
        let cause = finding.causes.first().map(Cause::code);
        let is_match = |code: &Code| *code == finding.code() || Some(*code) == cause;
        if self.deny.iter().any(is_match) {
            Some(LintLevel::Deny)
        } else if self.allow.iter().any(is_match) {
            Some(LintLevel::Allow)
        } else {
            None
        }
    }
}

/// The directories that `ignore` patterns are relative to: the working directory and the parents
/// of `paths` and of the configuration file. With `--root`, only `/`.
fn project_directories(options: &Options, paths: &[PathBuf]) -> Vec<Name> {
    if options.root.is_some() {
        return vec!["/".into()];
    }
    let files = paths.iter().chain(&options.config);
    let files = files.filter_map(|path| path.canonicalize().ok());
    let parents = files.map(|path| Name::from_os(path).parent());
    let here = std::env::current_dir().ok().map(Name::from_os);
    parents.chain(here).collect()
}

fn parse_all<T>(
    option: &'static str,
    values: &[String],
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Invalid> {
    let parsed: Result<_, _> = values.iter().map(|value| parse(value)).collect();
    parsed.map_err(|why| Invalid { option, why })
}

/// The error for a configuration file or baseline with invalid content.
pub(super) fn invalid_file(file: &Path, line: Option<usize>, why: &str) -> Error {
    let (file, why) = (Name::from_os(file), why.into());
    Problem::BadConfig { file, line, why }.into()
}
