//! Formats the last lines of a report: the summary, the minimum OS version and the verdict.

use std::collections::BTreeSet;

use super::group::{Group, most_severe_first};
use crate::model::{self, Code, Name, Origin, Severity, Verdict};
use crate::report::Style;
use crate::report::worded::{WordedFinding, WordedReport};
use crate::report::words::plural;
use crate::report::words::requirements::{distributions, runs_on};

/// The closing line of `why` and `tree`.
pub fn verdict(report: &WordedReport, subject: &Name, style: &Style) -> String {
    let leaf = subject.leaf();
    let mut line = match report.verdict {
        Verdict::Loads if style.quiet => return String::new(),
        Verdict::Loads => {
            let images = report.images.iter();
            let assumed = images.filter(|image| image.source == Origin::Assumed);
            let assumed = match assumed.count() {
                0 => String::new(),
                count => format!(", {count} assumed present on the system"),
            };
            let files = plural(report.images.len(), "file");
            let loads = style.good(format!("{leaf} loads"));
            let findings = report.findings.iter();
            let kinds = findings.map(|finding| (finding.code, finding.severity));
            let caveat = missing_symbol_caveat(kinds, style);
            format!("{loads} ({files}{assumed}){caveat}")
        }
        Verdict::Fails => style.error(format!("{leaf} does not load")),
        Verdict::Unknown => {
            // A program that is missing only a lazily bound symbol does load, but may abort later.
            let mut codes = report.unchecked.iter().map(|unchecked| unchecked.code);
            let is_only_symbols = codes.all(|code| code == Code::SymbolNotFound);
            let verb = if is_only_symbols { "works" } else { "loads" };
            style.warning(format!("whether {leaf} {verb} is unknown"))
        }
    };
    if !report.assumptions.is_empty() {
        line += &format!(": {}", report.assumptions.join(", "));
    }
    let paths = report.images.iter().map(|image| &image.path);
    style.with_paths(paths.chain([subject])).paragraph(&line)
}

/// The text to append to "loads" if a symbol is missing, so that it is not read as "works".
pub fn missing_symbol_caveat(
    mut findings: impl Iterator<Item = (Code, Severity)>,
    style: &Style,
) -> String {
    if !findings.any(|kind| kind == (Code::SymbolNotFound, Severity::Warning)) {
        return String::new();
    }
    style.warning(", but fails once it needs the missing symbol")
}

/// States the oldest system that can run the checked files, for each architecture.
pub fn requirements(report: &model::Report, style: &Style) -> String {
    if style.quiet {
        return String::new();
    }
    let prefix = match report.verdict() {
        Verdict::Loads => "",
        Verdict::Fails => "once the errors are fixed, the code ",
        Verdict::Unknown => "based on the files checked, the code ",
    };
    let mut text = String::new();
    for requirement in report.requires.iter().flatten() {
        let style = style.with_paths([&requirement.image].into_iter());
        text += &style.paragraph(&format!("{prefix}{}", runs_on(requirement)));
        if requirement.platform.is_none() {
            let line = format!("  Linux distributions: {}", distributions(requirement));
            text += &style.prose(&line, 4);
        }
    }
    text
}

/// The closing lines of `check`: its assumptions, and the number of errors and warnings.
pub fn tally(report: &WordedReport, binaries: usize, style: &Style) -> String {
    let count = |severity: Severity| {
        let findings = report.findings.iter();
        let same = findings.filter(|finding| finding.severity == severity);
        plural(same.count(), &severity.to_string())
    };
    let counts = format!("{}, {}", count(Severity::Error), count(Severity::Warning));
    let unchecked = report.unchecked.len();
    let counts = match report.verdict {
        Verdict::Loads if style.quiet => return String::new(),
        Verdict::Loads => style.good(counts),
        Verdict::Fails if unchecked == 0 => style.error(counts),
        Verdict::Fails => style.error(format!("{counts}; {unchecked} unchecked")),
        Verdict::Unknown => style.warning(format!(
            "{counts}; {unchecked} unchecked, so the result is unknown"
        )),
    };
    let mut text = String::new();
    for assumption in &report.assumptions {
        text += &style.paragraph(&format!("note: {assumption}"));
    }
    text += &unchecked_hint(report.unchecked.iter().map(|entry| entry.code), style);
    text + &format!("checked {}: {counts}\n", plural(binaries, "binary"))
}

/// A note on how to accept what could not be checked. `codes` are the codes of those findings.
pub fn unchecked_hint(codes: impl Iterator<Item = Code>, style: &Style) -> String {
    let codes = BTreeSet::from_iter(codes).into_iter();
    let codes: Vec<&str> = codes.map(Code::as_str).collect();
    if codes.is_empty() {
        return String::new();
    }
    let line = format!(
        "note: to keep unchecked files from affecting the result, pass their paths to --ignore, \
         or pass --allow {}",
        codes.join(",")
    );
    style.paragraph(&line)
}

/// A line for each kind of error and warning, for the end of a long report.
pub fn summary(findings: &[WordedFinding], style: &Style) -> String {
    const MAX_LINES: usize = 8;
    /// Wrapped lines start below the code.
    const CODE_COLUMN: usize = 16;
    let shown = most_severe_first(findings.iter().filter(|finding| match finding.severity {
        Severity::Error => true,
        Severity::Warning => !style.quiet,
        Severity::Note => false,
    }));
    let groups = Group::by_cause(shown);
    if groups.is_empty() {
        return String::new();
    }
    let lines = groups.iter().map(|group| summary_line(group, style));
    let style = &style.with_paths(findings.iter().flat_map(|finding| &finding.image));
    let mut text = style.bold("summary") + "\n";
    for line in style.abridge(lines.collect(), MAX_LINES) {
        text += &style.prose(&format!("  {line}"), CODE_COLUMN);
    }
    text + "\n"
}

/// For example: `2 errors      library-not-loaded (rpath-misses) in tool`.
fn summary_line(group: &Group, style: &Style) -> String {
    let first = group.first();
    let count = plural(group.findings.len(), &first.severity.to_string());
    let count = style.color_for(first.severity, format!("{count:12}"));
    let cause = match first.causes.first() {
        Some(cause) if cause.code != first.code => format!(" ({})", cause.code),
        _ => String::new(),
    };
    let files = match group.files()[..] {
        [None] => String::new(),
        [Some(file)] => format!(" in {}", file.leaf()),
        ref files => format!(" in {}", plural(files.len(), "file")),
    };
    format!("{count}  {}{cause}{files}", first.code)
}
