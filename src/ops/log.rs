//! `why --log`: the findings from a log's text, replaced by a full diagnosis where its files are here.

use std::io::Read;

use bstr::ByteSlice;

use super::offer::offer;
use super::session::Session;
use super::why::Examination;
use super::{Error, Options, Problem, import, why};
use crate::diagnose::logged;
use crate::format::log::{self, Log};
use crate::loader::Subject;
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;
use crate::package::python;
use crate::vfs::Case;

/// Each takes a load and a search of the directories nearby. A log that names more is about one fault, many times over.
const MOST_EXAMINED: usize = 20;

/// `name` is what an error calls the log.
pub fn read_log(input: impl Read, name: Name) -> Result<Log, Error> {
    match log::read(input) {
        Ok(log) if log.errors.is_empty() => Problem::NoErrorInLog(name).fail(),
        Ok(log) => Ok(log),
        Err(error) => Problem::Unread(name, error).fail(),
    }
}

pub fn why_log(log: &Log, options: &Options) -> Result<Report, Error> {
    let session = Session::for_diagnosis(options)?;
    let mut inquiry = Inquiry {
        session,
        options,
        examined: Vec::new(),
        imports_followed: 0,
        report: Report::default(),
    };
    // Without a root, nothing says that the log is from this machine.
    let target = options
        .root
        .as_ref()
        .map(|_| &inquiry.session.machine.target);
    for (finding, error) in logged::findings(&log.errors, target) {
        inquiry.follow_up(finding, error);
    }
    let mut report = inquiry.report;
    report.findings.sort_by_key(Finding::severity);
    let about_log =
        |issue, advice| [Finding::without_file(Question::Loads, issue).advising(advice)];
    if log.overflowed {
        report.add(about_log(
            Issue::LogCutShort(log.errors.len()),
            Advice::ReadRestOfLog,
        ));
    }
    if report.verdict() == Verdict::Loads {
        report.add(about_log(Issue::LogShowsNoFailure, Advice::DiagnoseFile));
    }
    Ok(report)
}

#[derive(PartialEq)]
struct Setting {
    path: Name,
    arch: Option<Arch>,
    deep: bool,
}

struct Inquiry<'a> {
    session: Session,
    options: &'a Options,
    /// Each file is loaded once for each setting, however many errors name it.
    examined: Vec<(Setting, Report)>,
    imports_followed: usize,
    report: Report,
}

impl Inquiry<'_> {
    fn follow_up(&mut self, mut logged: Finding, error: &LoggedError) {
        let examined = self
            .subject(error)
            .and_then(|subject| Ok((self.report_on(&subject, error)?, subject)));
        let (here, subject) = match examined {
            Ok(examined) => examined,
            Err(_) if self.follow_import(&logged, error) => return,
            Err(why) => {
                let Session {
                    machine,
                    process,
                    scope,
                } = &self.session;
                logged::add_installed_library(machine, process, scope, error, &mut logged);
                let is_alone = logged.found.is_empty();
                logged
                    .notes
                    .extend(is_alone.then_some(Note::FromLogAlone(why)));
                return self.add(logged);
            }
        };
        // Loaded alone, a library from the middle of a chain may fail in ways that it does not in its program.
        let is_whole_load = subject.binary.kind() == Kind::Executable
            || error
                .opened
                .as_ref()
                .is_some_and(|opened| self.session.process.absolute(opened) == subject.path);
        let verdict = here.verdict();
        let (same, others): (Vec<_>, Vec<_>) = here
            .findings
            .into_iter()
            .partition(|found| logged::is_same_fault(&logged, found));
        let is_fatal = logged.is_error();
        let is_assumed = |library: &Name| {
            here.images
                .iter()
                .any(|image| image.source == Origin::Assumed && image.path.leaf() == library.leaf())
        };
        let unchecked = error
            .dependency
            .clone()
            .filter(|library| error.kind == LogKind::Symbol && is_assumed(library));
        if let (true, Some(library)) = (same.is_empty(), unchecked) {
            self.add(logged.noting(Note::NotCheckedHere(library)));
        } else if same.is_empty() {
            self.add(
                logged
                    .noting(Note::DoesNotReproduce(subject.path, verdict))
                    .noting(Note::SettingMayDiffer),
            );
        }
        for mut found in same {
            if is_fatal && !found.is_error() {
                found.question = Question::Logged;
                found.notes.push(Note::StoppedTheProgram);
            }
            self.add(found);
        }
        for other in others
            .into_iter()
            .filter(|other| is_whole_load && (is_fatal || !other.is_error()))
        {
            self.add(other);
        }
    }

    /// Whether importing the module of the error's traceback meets the same fault here. If so, that is reported.
    fn follow_import(&mut self, logged: &Finding, error: &LoggedError) -> bool {
        let Session {
            machine, process, ..
        } = &self.session;
        let Some(import) = error
            .import
            .as_ref()
            .filter(|_| self.imports_followed < MOST_EXAMINED)
        else {
            return false;
        };
        self.imports_followed += 1;
        let of_site = import.site_packages.as_ref().map(python::interpreter_for);
        let pythons =
            of_site
                .into_iter()
                .chain(python::find_interpreter(&machine.target, process, None));
        let mut reports = pythons.filter_map(|python| {
            import::examine(
                &self.session,
                &import.module.to_text(),
                &python,
                self.options,
            )
            .ok()
        });
        let is_same = |found: &Finding| logged::is_same_fault(logged, found);
        let Some(Examination { report, .. }) =
            reports.find(|here| here.report.findings.iter().any(is_same))
        else {
            return false;
        };
        for mut found in report
            .findings
            .into_iter()
            .filter(|found| found.is_error() || is_same(found))
        {
            if !found.is_error() && logged.is_error() {
                found.question = Question::Logged;
                found.notes.retain(|note| {
                    !matches!(note, Note::NotNeededByImport | Note::MayBeNeededByImport)
                });
            }
            self.add(found);
        }
        self.report.assumptions.push(Assumption::Examined(
            import.module.clone(),
            report.assumptions,
        ));
        true
    }

    fn add(&mut self, finding: Finding) {
        let findings = &mut self.report.findings;
        let is_same = |old: &&mut Finding| {
            old.key() == finding.key()
                && old.issue == finding.issue
                && old.symbols == finding.symbols
        };
        match findings.iter_mut().find(is_same) {
            Some(old) if finding.weight() < old.weight() => *old = finding,
            Some(_) => {}
            None => findings.push(finding),
        }
    }

    /// The first file of the error that is here.
    fn subject(&self, error: &LoggedError) -> Result<Subject, NotExamined> {
        if matches!(
            error.kind,
            LogKind::HeaderFull | LogKind::SecondClass | LogKind::SecondRuntime
        ) {
            return Err(NotExamined::NoUse);
        }
        let path = logged::subjects(error).find_map(|name| self.locate(name, error));
        let path =
            path.ok_or_else(|| NotExamined::Absent(logged::subjects(error).next().cloned()))?;
        match self.session.machine.subject(&path) {
            Ok(subject)
                if subject.binary.format() != error.format()
                    && error.kind != LogKind::Unexecutable =>
            {
                Err(NotExamined::ForAnotherSystem(path))
            }
            Ok(subject) => match subject.binary.kind() {
                Kind::Other(what) => Err(NotExamined::NotLoadable(path, what)),
                _ => Ok(subject),
            },
            Err(why) => Err(NotExamined::Unreadable(path, why)),
        }
    }

    /// A program that was started by its bare name came from `PATH`.
    fn locate(&self, name: &Name, error: &LoggedError) -> Option<Name> {
        let Session {
            machine, process, ..
        } = &self.session;
        let paths: Vec<Name> = if name.contains(&b'/') {
            vec![name.clone()]
        } else {
            let dirs = process
                .variable("PATH")
                .filter(|_| error.program.as_ref() == Some(name))?;
            dirs.split_str(":")
                .map(|dir| Name::new(dir).join(name))
                .collect()
        };
        let mut paths = paths.iter().map(|path| process.absolute(path));
        paths.find(|path| machine.target.file(path, Case::Ignore).is_some())
    }

    /// What `why FILE` says, in a process like the one in the log.
    fn report_on(&mut self, subject: &Subject, error: &LoggedError) -> Result<Report, NotExamined> {
        let can_run_as = |arch: &Arch| {
            subject.binary.kind() != Kind::Executable || subject.binary.archs().contains(arch)
        };
        let setting = Setting {
            path: subject.path.clone(),
            arch: self.session.process.arch.or(error.arch.filter(can_run_as)),
            deep: self.session.scope.deep || error.kind == LogKind::Signature,
        };
        if let Some((_, report)) = self.examined.iter().find(|(old, _)| *old == setting) {
            return Ok(report.clone());
        }
        if self.examined.len() == MOST_EXAMINED {
            return Err(NotExamined::TooMany(MOST_EXAMINED));
        }
        let report = self.examine(subject, &setting);
        let new_images: Vec<_> = report
            .images
            .iter()
            .filter(|image| !self.report.images.contains(image))
            .cloned()
            .collect();
        self.report.images.extend(new_images);
        self.report.assumptions.push(Assumption::Examined(
            subject.path.clone(),
            report.assumptions.clone(),
        ));
        self.examined.push((setting, report.clone()));
        Ok(report)
    }

    fn examine(&mut self, subject: &Subject, setting: &Setting) -> Report {
        let session = &mut self.session;
        let given = (session.process.arch, session.scope.deep);
        (session.process.arch, session.scope.deep) = (setting.arch, setting.deep);
        let mut report = why::examine(session, subject).report;
        if let Some(file) = session.machine.target.local_path(&subject.file.path) {
            let arch = setting.arch.map(|arch| arch.to_string());
            let options = Options {
                arch,
                deep: setting.deep,
                ..self.options.clone()
            };
            if !offer(&file, &options, &mut report).has_manual_steps {
                why::advise(session, subject, &mut report);
            }
        }
        (session.process.arch, session.scope.deep) = given;
        report
    }
}
