//! The last lines of a report.

use std::collections::BTreeSet;

use super::group::{Group, gravest_first};
use crate::model::{self, Code, Name, Origin, Severity, Verdict};
use crate::report::Style;
use crate::report::worded::{Finding, Report};
use crate::report::words::plural;
use crate::report::words::requirements::runs_on;

/// The closing line of `why` and `tree`.
pub fn verdict(report: &Report, subject: &Name, style: &Style) -> String {
    let leaf = subject.leaf();
    let head = match report.verdict {
        Verdict::Loads if style.quiet => return String::new(),
        Verdict::Loads => {
            let images = report.images.iter();
            let assumed = match images
                .filter(|image| image.source == Origin::Assumed)
                .count()
            {
                0 => String::new(),
                count => format!(", {count} assumed present"),
            };
            let files = plural(report.images.len(), "file");
            let loads = style.good(format!("{leaf} loads"));
            let kinds = (report.findings.iter()).map(|finding| (finding.code, finding.severity));
            format!("{loads} ({files}{assumed}){}", reservation(kinds, style))
        }
        Verdict::Fails => style.severe(Severity::Error, format!("{leaf} does not load")),
        Verdict::Unknown => style.severe(
            Severity::Warning,
            format!("whether {leaf} {} is unknown", what_is_open(report)),
        ),
    };
    let line = match report.assumptions.is_empty() {
        true => head,
        false => format!("{head}: {}", report.assumptions.join(", ")),
    };
    let paths = report.images.iter().map(|image| &image.path);
    style.naming(paths.chain([subject])).prose(&line, 2)
}

/// What must follow "it loads", so that it is not taken for "it works".
pub fn reservation(mut findings: impl Iterator<Item = (Code, Severity)>, style: &Style) -> String {
    match findings.any(|kind| kind == (Code::SymbolNotFound, Severity::Warning)) {
        true => style.severe(
            Severity::Warning,
            ", but fails once it needs the missing symbol",
        ),
        false => String::new(),
    }
}

/// A program that lacks only a lazily bound symbol does load.
fn what_is_open(report: &Report) -> &'static str {
    if report
        .unchecked
        .iter()
        .all(|one| one.code == Code::SymbolNotFound)
    {
        "works"
    } else {
        "loads"
    }
}

/// A line for each architecture.
pub fn requirements(report: &model::Report, style: &Style) -> String {
    let lead = match report.verdict() {
        Verdict::Loads => "",
        Verdict::Fails => "once the errors are fixed, it ",
        Verdict::Unknown => "based on the files checked, it ",
    };
    let line = |requirement: &model::Requirement| {
        let sentence = runs_on(requirement, &requirement.image.leaf());
        let style = style.naming([&requirement.image].into_iter());
        style.prose(&format!("{lead}{sentence}"), 2)
    };
    let all = report.requires.iter().flatten();
    all.filter(|_| !style.quiet).map(line).collect()
}

/// The closing line of an audit.
pub fn tally(report: &Report, binaries: usize, style: &Style) -> String {
    let count = |severity| {
        let findings = report.findings.iter();
        findings
            .filter(|finding| finding.severity == severity)
            .count()
    };
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let counts = format!(
        "{}, {}",
        plural(errors, "error"),
        plural(warnings, "warning")
    );
    let unchecked = report.unchecked.len();
    let counts = match report.verdict {
        Verdict::Loads if style.quiet => return String::new(),
        Verdict::Loads => style.good(counts),
        Verdict::Fails if unchecked == 0 => style.severe(Severity::Error, counts),
        Verdict::Fails => style.severe(Severity::Error, format!("{counts}; {unchecked} unchecked")),
        Verdict::Unknown => style.severe(
            Severity::Warning,
            format!("{counts}; {unchecked} unchecked, so the result is unknown"),
        ),
    };
    let waivers = waivers(report.unchecked.iter().map(|one| one.code), style);
    let caveats = report.assumptions.iter();
    let caveats: String = caveats
        .map(|caveat| style.prose(&format!("note: {caveat}"), 2))
        .collect();
    format!(
        "{caveats}{waivers}checked {}: {counts}\n",
        plural(binaries, "binary")
    )
}

/// How to do without an answer, given the codes of what is unchecked.
pub fn waivers(codes: impl Iterator<Item = Code>, style: &Style) -> String {
    let codes: Vec<&str> = BTreeSet::from_iter(codes)
        .into_iter()
        .map(Code::as_str)
        .collect();
    if codes.is_empty() {
        return String::new();
    }
    let line = format!(
        "note: to accept unchecked files, pass their paths to --ignore, or pass --allow {}",
        codes.join(",")
    );
    style.prose(&line, 2)
}

/// A line for each kind of error and warning, for the end of a long report.
pub fn summary(findings: &[Finding], style: &Style) -> String {
    const MOST_KINDS: usize = 8;
    let least = if style.quiet {
        Severity::Error
    } else {
        Severity::Warning
    };
    let told = gravest_first(findings.iter().filter(|finding| finding.severity <= least));
    let line = |group: Group| {
        let first = group.first();
        let count = plural(group.0.len(), &first.severity.to_string());
        let cause = first.causes.first().map(|cause| cause.code);
        let cause = cause.filter(|cause| *cause != first.code);
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let files = match group.files()[..] {
            [None] => String::new(),
            [Some(file)] => format!(" in {}", file.leaf()),
            ref files => format!(" in {}", plural(files.len(), "file")),
        };
        let count = style.severe(first.severity, format!("{count:12}"));
        format!("{count}  {}{cause}{files}", first.code)
    };
    let lines: Vec<String> = Group::by_cause(told).into_iter().map(line).collect();
    if lines.is_empty() {
        return String::new();
    }
    let style = &style.naming(findings.iter().flat_map(|finding| &finding.image));
    let lines = style.abridge(lines, MOST_KINDS).into_iter();
    let lines: String = lines
        .map(|line| style.prose(&format!("  {line}"), 16))
        .collect();
    format!("{}\n{lines}\n", style.bold("summary"))
}
