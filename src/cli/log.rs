//! `dyldoc why --log`: the findings from a log's text, replaced by a full diagnosis where its files are here.

use std::fs::File;
use std::path::Path;

use bstr::ByteSlice;

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, output};
use crate::diagnose::{logged, plural};
use crate::format::log::{self, Fault, Log, LoggedError};
use crate::loader::Subject;
use crate::model::{Arch, Finding, Kind, Name, Report, Severity, Verdict};
use crate::report::findings;
use crate::report::json::{self, Document};
use crate::session::Session;
use crate::target::Case;

/// Each takes a load and a search of the folders nearby. A log that names more is about one fault, many times over.
const MOST_EXAMINED: usize = 20;
/// Beyond this many, findings with one cause are told together.
const MOST_TOLD_APART: usize = 12;

pub fn run(
    path: &Path,
    session: Session,
    target: &TargetArgs,
    format: Format,
    verbose: bool,
) -> Result<Status, Error> {
    let log = read(path)?;
    let style = options::style(&session, verbose);
    let mut inquiry = Inquiry {
        session,
        target,
        examined: Vec::new(),
        report: Report::default(),
    };
    for (finding, error) in logged::findings(&log.errors) {
        inquiry.follow_up(finding, error);
    }
    let mut report = inquiry.report;
    report.findings.sort_by_key(|finding| finding.severity);
    report.verdict = if report.findings.iter().any(Finding::is_error) {
        Verdict::Fails
    } else {
        Verdict::Unknown
    };
    if log.overflowed {
        report.assumptions.push(format!(
            "the log was read only as far as its first {}",
            plural(log.errors.len(), "error")
        ));
    }
    output::print(&match format {
        Format::Json => json::render(&Document::new(&report)),
        Format::Human => {
            let together = |a: &Finding, b: &Finding| {
                report.findings.len() > MOST_TOLD_APART || a.image == b.image && a.notes == b.notes
            };
            let blocks = report
                .findings
                .chunk_by(together)
                .map(|same| findings::render(same, &style, false));
            blocks
                .chain(report.assumptions.iter().map(|line| format!("{line}\n")))
                .collect()
        }
    })?;
    Ok(if log.overflowed && report.verdict != Verdict::Fails {
        Status::Trouble
    } else {
        (&report).into()
    })
}

fn read(path: &Path) -> Result<Log, Error> {
    let (name, log) = match path == "-" {
        true => (
            Path::new("standard input"),
            log::read(std::io::stdin().lock()),
        ),
        false => (path, File::open(path).and_then(log::read)),
    };
    let log = log.map_err(|error| Error::about(name, format!("cannot be read: {error}")))?;
    if log.errors.is_empty() {
        let sought = "holds no loader error. Looked for, in UTF-8 text:\n  \
            from dyld:  \"Library not loaded\", \"Symbol not found\", \"dlopen(...): \" and refusals after \"dyld[PID]: \"\n  \
            from glibc: \"cannot open shared object file\", \"undefined symbol\", \"version ... not found\" and bad ELF files\n  \
            in a crash report: termination by DYLD or CODESIGNING\n\
            If you have the file that fails, run `dyldoc why FILE`.";
        return Err(Error::about(name, sought));
    }
    Ok(log)
}

/// A path, the architecture, and whether every signed page is checked.
type Load = (Name, Option<Arch>, bool);

struct Inquiry<'a> {
    session: Session,
    target: &'a TargetArgs,
    /// Each file is loaded once for each architecture, however many errors name it.
    examined: Vec<(Load, Report)>,
    report: Report,
}

impl Inquiry<'_> {
    fn follow_up(&mut self, mut told: Finding, error: &LoggedError) {
        let subject = match self.subject(error) {
            Ok(subject) => subject,
            Err(why) => {
                told.notes.push(format!("this is from the log alone{why}"));
                return self.add(told);
            }
        };
        let Some(here) = self.examine(&subject, error) else {
            told.notes.push(format!(
                "this is from the log alone: only its first {MOST_EXAMINED} files were examined"
            ));
            return self.add(told);
        };
        // Loaded alone, a library from the middle of a chain may fail in ways that it does not in its program.
        let is_whole_load = subject.binary.kind() == Kind::Executable
            || error
                .opened
                .as_ref()
                .is_some_and(|opened| self.session.process.absolute(opened) == subject.path);
        let (same, others): (Vec<_>, Vec<_>) = here
            .findings
            .into_iter()
            .partition(|found| logged::is_same_fault(&told, found));
        if same.is_empty() {
            let outcome = match here.verdict {
                Verdict::Loads => "loads",
                Verdict::Fails => "fails in another way",
                Verdict::Unknown => "meets no such fault",
            };
            told.notes.push(format!(
                "this does not reproduce: here {} {outcome}",
                subject.path
            ));
            told.notes.push(
                "the files, the variables or the system may differ; see --env, --host and --macos"
                    .into(),
            );
            self.add(told.clone());
        }
        for mut found in same {
            if told.is_error() && !found.is_error() {
                found.severity = Severity::Error;
                found
                    .notes
                    .push("the log shows that this did stop the program".into());
            }
            self.add(found);
        }
        let others = others
            .into_iter()
            .filter(|other| is_whole_load && (told.is_error() || !other.is_error()));
        others.for_each(|other| self.add(other));
    }

    fn add(&mut self, finding: Finding) {
        let findings = &mut self.report.findings;
        match findings
            .iter_mut()
            .find(|old| old.key() == finding.key() && old.message == finding.message)
        {
            Some(old) if finding.severity < old.severity => *old = finding,
            Some(_) => {}
            None => findings.push(finding),
        }
    }

    /// The first file of the error that is here. Otherwise the end of a sentence that says why none is.
    fn subject(&self, error: &LoggedError) -> Result<Subject, String> {
        let Session {
            machine, process, ..
        } = &self.session;
        if matches!(
            error.fault,
            Fault::HeaderFull | Fault::SecondClass | Fault::SecondRuntime
        ) {
            return Err(String::new());
        }
        let locate = |name: &Name| {
            let folders = process
                .variable("PATH")
                .filter(|_| error.program.as_ref() == Some(name));
            let paths: Vec<Name> = match name.contains(&b'/') {
                true => vec![name.clone()],
                false => folders
                    .iter()
                    .flat_map(|list| list.split_str(":"))
                    .map(|folder| Name::new(folder).join(name))
                    .collect(),
            };
            paths
                .iter()
                .map(|path| process.absolute(path))
                .find(|path| machine.target.file(path, Case::Ignore).is_some())
        };
        let Some(path) = logged::subjects(error).find_map(locate) else {
            let absent = logged::subjects(error)
                .next()
                .map(|name| format!(": {name} is not here"))
                .unwrap_or_default();
            return Err(format!(
                "{absent}; run the first command on the machine that failed"
            ));
        };
        match machine.subject(&path) {
            Ok(subject) if subject.binary.format() != error.format => {
                Err(format!(": here {path} is for another system"))
            }
            Ok(subject) => match subject.binary.kind() {
                Kind::Other(what) => Err(format!(": here {path} is {what}")),
                _ => Ok(subject),
            },
            Err(why) => Err(format!(": here {path} {why}")),
        }
    }

    /// What `why FILE` says, in a process like the one in the log. `None` once enough files have been examined.
    fn examine(&mut self, subject: &Subject, error: &LoggedError) -> Option<Report> {
        let can_run_as = |arch: &Arch| {
            subject.binary.kind() != Kind::Executable
                || subject
                    .binary
                    .images
                    .iter()
                    .any(|image| image.arch == *arch)
        };
        let Session { process, scope, .. } = &mut self.session;
        let given = (process.arch, scope.deep);
        let (arch, deep) = (
            given.0.or(error.arch.filter(can_run_as)),
            given.1 || error.fault == Fault::Signature,
        );
        let key = (subject.path.clone(), arch, deep);
        if let Some((_, report)) = self.examined.iter().find(|(old, _)| *old == key) {
            return Some(report.clone());
        }
        if self.examined.len() == MOST_EXAMINED {
            return None;
        }
        (process.arch, scope.deep) = (arch, deep);
        let mut report = self.session.examine(subject.clone()).report;
        if let Some(local) = self.session.machine.target.local_path(&subject.file.path) {
            let mut target = self.target.clone();
            target.arch = arch.map(|arch| arch.to_string());
            super::fix::offer(&mut self.session, subject, &local, &target, &mut report);
        }
        (self.session.process.arch, self.session.scope.deep) = given;

        let new_images: Vec<_> = report
            .images
            .iter()
            .filter(|image| !self.report.images.contains(image))
            .cloned()
            .collect();
        self.report.images.extend(new_images);
        let setting = [format!("examined {}", subject.path)]
            .into_iter()
            .chain(report.assumptions.iter().cloned());
        self.report
            .assumptions
            .push(setting.collect::<Vec<_>>().join(", "));
        self.examined.push((key, report.clone()));
        Some(report)
    }
}
