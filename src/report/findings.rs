//! Findings for people: verdict, cause, evidence and cure, with those that share a cause told once.

use std::hash::Hash;

use console::measure_text_width;
use foldhash::{HashMap, HashSet};

use super::Style;
use super::searches::Tried;
use super::worded::{Finding, Report};
use super::words::causes::Evidence;
use super::words::plural;
use super::words::requirements::runs_on;
use crate::model::{self, Code, Name, Origin, Severity, Verdict};

/// Beyond this many from one log, findings with one cause are told together.
const MOST_TOLD_APART: usize = 12;

/// With `terse`, as in an audit, a warning gets a few lines and a note none.
pub fn render(findings: &[Finding], style: &Style, terse: bool) -> String {
    let shown = findings
        .iter()
        .filter(|finding| style.verbose || !terse || finding.severity != Severity::Note);
    let groups = match style.verbose {
        true => shown.map(|finding| vec![finding]).collect(),
        false => grouped(shown, |finding| {
            (
                finding.severity,
                finding.code,
                finding.causes.first().map(|cause| cause.code),
            )
        }),
    };
    let printed = &mut HashSet::default();
    groups
        .iter()
        .map(|group| {
            Block {
                group,
                style,
                terse,
                printed,
                text: String::new(),
            }
            .render()
        })
        .collect()
}

/// The findings from a log may be about unrelated programs, so each is told by itself while they are few.
pub fn of_log(report: &Report, style: &Style) -> String {
    let together = |a: &Finding, b: &Finding| {
        report.findings.len() > MOST_TOLD_APART || a.image == b.image && a.notes == b.notes
    };
    let blocks = report
        .findings
        .chunk_by(together)
        .map(|same| render(same, style, false));
    blocks
        .chain(report.assumptions.iter().map(|line| format!("{line}\n")))
        .collect()
}

/// The closing line of `why` and `tree`.
pub fn verdict(report: &Report, subject: &Name, style: &Style) -> String {
    let leaf = subject.leaf();
    let assumed = report
        .images
        .iter()
        .filter(|image| image.source == Origin::Assumed)
        .count();
    let assumed = if assumed > 0 {
        format!(", {assumed} assumed")
    } else {
        String::new()
    };
    let head = match report.verdict {
        Verdict::Loads => {
            format!(
                "{} ({}{assumed})",
                style.good(format!("{leaf} loads")),
                plural(report.images.len(), "image")
            )
        }
        Verdict::Fails => style.severe(Severity::Error, format!("{leaf} does not load")),
        Verdict::Unknown => style.severe(
            Severity::Warning,
            format!("whether {leaf} loads is unknown"),
        ),
    };
    match report.assumptions.is_empty() {
        true => format!("{head}\n"),
        false => format!("{head}: {}\n", report.assumptions.join(", ")),
    }
}

/// A line for each architecture.
pub fn requirements(report: &model::Report) -> String {
    let lead = if report.verdict == Verdict::Fails {
        "without its errors, it "
    } else {
        ""
    };
    let line = |requirement: &model::Requirement| {
        format!(
            "{lead}{}\n",
            runs_on(requirement, &requirement.image.leaf())
        )
    };
    report.requires.iter().flatten().map(line).collect()
}

/// The closing line of an audit.
pub fn summary(report: &Report, binaries: usize, style: &Style) -> String {
    let count = |severity| {
        report
            .findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    };
    let counts = format!(
        "{}, {}",
        plural(count(Severity::Error), "error"),
        plural(count(Severity::Warning), "warning")
    );
    let counts = if count(Severity::Error) > 0 {
        style.severe(Severity::Error, counts)
    } else {
        style.good(counts)
    };
    let caveats: String = report
        .assumptions
        .iter()
        .map(|caveat| format!("note: {caveat}\n"))
        .collect();
    format!(
        "{caveats}checked {}: {counts}\n",
        plural(binaries, "binary")
    )
}

/// In the order of each group's first member.
fn grouped<T, K: Hash + Eq>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut places = HashMap::default();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

fn distinct<T: Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::default();
    items.filter(|item| seen.insert(item.clone())).collect()
}

struct Block<'a> {
    group: &'a [&'a Finding],
    style: &'a Style,
    terse: bool,
    /// The commands by hand that earlier blocks have shown. Most fail when they are run twice.
    printed: &'a mut HashSet<String>,
    text: String,
}

impl Block<'_> {
    fn render(mut self) -> String {
        let first = self.group[0];
        let is_brief = !self.style.verbose
            && (first.severity == Severity::Note
                || self.terse && first.severity != Severity::Error);
        self.headline(if is_brief { 3 } else { 8 });
        if is_brief {
            self.brief_fix();
        } else {
            self.causes();
            self.paths();
            self.fixes();
        }
        self.text + "\n"
    }

    fn headline(&mut self, most: usize) {
        let (first, style) = (self.group[0], self.style);
        let name_of = |path: &Option<Name>| {
            path.as_ref()
                .map(|path| style.path(path))
                .unwrap_or_default()
        };
        let images = distinct(self.group.iter().map(|finding| &finding.image));
        let by_library = grouped(self.group.iter(), |finding| &finding.dependency);
        let is_about_libraries = first.code == Code::LibraryNotLoaded
            && first.severity == Severity::Error
            && self
                .group
                .iter()
                .all(|finding| finding.dependency.is_some() && finding.image.is_some());
        let (message, lines) = match images[..] {
            _ if self.group.len() == 1 => (
                first.message.clone(),
                Vec::from_iter(self.terse.then(|| format!("in {}", name_of(&first.image)))),
            ),
            [image] if is_about_libraries => {
                let message = format!(
                    "{} cannot load {}",
                    name_of(image).leaf(),
                    plural(by_library.len(), "library")
                );
                (
                    message,
                    by_library
                        .iter()
                        .map(|same| name_of(&same[0].dependency).to_string())
                        .collect(),
                )
            }
            _ if is_about_libraries => {
                let line = |same: &Vec<&&Finding>| {
                    let others = if same.len() > 1 {
                        format!(" and {} more", same.len() - 1)
                    } else {
                        String::new()
                    };
                    let clients = format!("for {}{others}", name_of(&same[0].image).leaf());
                    format!("{}  {}", name_of(&same[0].dependency), style.dim(clients))
                };
                let message = format!(
                    "{} cannot load {}",
                    plural(images.len(), "file"),
                    plural(by_library.len(), "library")
                );
                (message, by_library.iter().map(line).collect())
            }
            _ => {
                let message = format!(
                    "{} in {}",
                    plural(self.group.len(), "finding"),
                    plural(images.len(), "file")
                );
                (
                    message,
                    self.group
                        .iter()
                        .map(|finding| finding.message.clone())
                        .collect(),
                )
            }
        };
        let label = style.severe(
            first.severity,
            format!("{}[{}]", first.severity, first.code),
        );
        self.text += &format!("{label}: {}\n", style.bold(message));
        // An audit's list of absent libraries is its whole result.
        for line in style.abridge(
            lines,
            if is_about_libraries && self.terse {
                40
            } else {
                most
            },
        ) {
            self.text += &format!("    {line}\n");
        }
    }

    fn causes(&mut self) {
        for same in grouped(
            self.group
                .iter()
                .flat_map(|finding| finding.distinct_causes()),
            |cause| cause.code,
        ) {
            self.text += "\n";
            for message in self
                .style
                .abridge(distinct(same.iter().map(|cause| cause.message.clone())), 2)
            {
                self.text += &format!(
                    "  {}: {message}\n",
                    self.style.bold(format!("cause[{}]", same[0].code))
                );
            }
            same[0]
                .evidence
                .iter()
                .for_each(|evidence| self.evidence(evidence));
        }
    }

    fn evidence(
        &mut self,
        Evidence {
            label,
            text,
            underline,
            remark,
        }: &Evidence,
    ) {
        let width = |bytes: &[u8]| measure_text_width(&Name::new(bytes).to_string());
        let indent = " ".repeat(label.len() + width(&text[..underline.start]));
        let marks = format!(
            "{} {remark}",
            "^".repeat(width(&text[underline.clone()]).max(1))
        );
        self.text += &format!(
            "\n    {label}  {text}\n      {indent}{}\n",
            self.style.severe(Severity::Error, marks.trim_end())
        );
    }

    /// The first finding's search stands for the group's.
    fn paths(&mut self) {
        let style = self.style;
        let mut tried: Vec<Tried> = self.group[0].tried.iter().collect();
        if !style.verbose {
            let mut seen = HashSet::default();
            // A Mac looks for every absolute path in its cryptex too.
            let is_routine = |step: &Tried| {
                step.is_absent && step.path.starts_with(b"/System/Volumes/Preboot/Cryptexes")
            };
            tried.retain(|step| seen.insert(step.path.clone()) && !is_routine(step));
            if tried.len() > 7 {
                // The one path that met a file says more than all those that did not.
                tried.sort_by_key(|step| step.is_absent);
            }
        }
        let outcome = |step: &Tried| match style.verbose && !step.rule.is_empty() {
            true => format!("{} [{}]", step.outcome, step.rule),
            false => step.outcome.clone(),
        };
        let tried: Vec<_> = tried
            .iter()
            .map(|step| (style.path(&step.path).to_string(), outcome(step)))
            .collect();
        let each = if self.group.len() > 1 { 1 } else { usize::MAX };
        let found = self
            .group
            .iter()
            .flat_map(|finding| finding.found.iter().take(each));
        let found = distinct(
            found.map(|found| (style.path(&found.path).to_string(), found.remark.clone())),
        );
        // A very long path would push every remark off the screen.
        let widths = tried
            .iter()
            .chain(&found)
            .map(|(path, _)| measure_text_width(path));
        let width = widths.filter(|&width| width <= 80).max().unwrap_or(0);
        let row = |(path, remark): &(String, String)| {
            format!(
                "{path}{}  {}",
                " ".repeat(width.saturating_sub(measure_text_width(path))),
                style.dim(remark)
            )
        };
        let tried = style.abridge(
            tried.iter().map(row).collect(),
            if tried.len() > 7 { 2 } else { 6 },
        );
        self.section(&[
            ("tried", tried),
            ("found", style.abridge(found.iter().map(row).collect(), 5)),
        ]);
    }

    fn brief_fix(&mut self) {
        if let Some(fix) = self.group[0].fixes.first() {
            let is_for_all = self
                .group
                .iter()
                .all(|finding| finding.fixes.first() == Some(fix));
            let lines = match &fix.commands[..] {
                [] => vec![fix.summary.clone()],
                commands if fix.is_by_hand && is_for_all => self.not_yet_printed(commands.to_vec()),
                commands => commands.to_vec(),
            };
            let explained = vec![format!("see `dyldoc explain {}`", self.group[0].code)];
            self.rows(&[("fix", if is_for_all { lines } else { explained })]);
        }
    }

    fn fixes(&mut self) {
        let (style, first) = (self.style, self.group[0]);
        let fixes = grouped(
            self.group.iter().flat_map(|finding| &finding.fixes),
            |fix| (fix.at_source, &fix.summary),
        );
        let mut rows: Vec<(&str, Vec<String>)> = Vec::new();
        let mut follows_our_own = false;
        for same in fixes.iter().filter(|same| !same[0].at_source).take(6) {
            let mut commands = distinct(same.iter().flat_map(|fix| fix.commands.iter().cloned()));
            if same[0].is_by_hand {
                commands = self.not_yet_printed(commands);
            }
            let commands = style.abridge(commands, 5);
            // Signing a file as it is, or releasing it from quarantine, comes with a condition that must be read.
            let summary =
                (commands.is_empty() || same[0].is_conditional).then(|| same[0].summary.clone());
            let label = if follows_our_own && !commands.is_empty() {
                "or"
            } else {
                "fix"
            };
            follows_our_own = same[0].runs_fix;
            rows.push((label, summary.into_iter().chain(commands).collect()));
        }
        rows.push((
            "source",
            fixes
                .iter()
                .filter(|same| same[0].at_source)
                .take(1)
                .map(|same| same[0].summary.clone())
                .collect(),
        ));
        rows.push(("note", first.notes.clone()));
        let said = first
            .loader_message
            .iter()
            .filter(|_| style.verbose)
            .flat_map(|message| message.as_str().lines());
        rows.push((
            "prints",
            said.map(|line| Name::new(line.replace('\t', "  ")).to_string())
                .collect(),
        ));
        self.section(&rows);
    }

    fn not_yet_printed(&mut self, mut commands: Vec<String>) -> Vec<String> {
        let had_some = !commands.is_empty();
        commands.retain(|command| !self.printed.contains(command));
        self.printed.extend(
            commands
                .iter()
                .take(if self.style.verbose { usize::MAX } else { 5 })
                .cloned(),
        );
        if had_some && commands.is_empty() {
            vec![self.style.dim("(the command above cures this too)")]
        } else {
            commands
        }
    }

    fn section(&mut self, rows: &[(&str, Vec<String>)]) {
        if rows.iter().any(|(_, lines)| !lines.is_empty()) {
            self.text += "\n";
            self.rows(rows);
        }
    }

    fn rows(&mut self, rows: &[(&str, Vec<String>)]) {
        for (label, lines) in rows {
            for (index, line) in lines.iter().enumerate() {
                let label = self
                    .style
                    .bold(format!("{:7}", if index == 0 { label } else { "" }));
                self.text += &format!("  {label} {}\n", line.trim_end());
            }
        }
    }
}
