//! The library's interface. It wraps the model rather than export it, so that the model is free to change.

mod report;

use std::path::{Path, PathBuf};

pub use report::{Attempt, Cause, Finding, Fix, Image, Report, Severity, Source, Verdict};

use crate::diagnose::audit::Archives;
use crate::session::{Error, Options, Session};

/// Works out whether a program, library, plug-in or bundle will load, and if not, why. Like `dyldoc why`.
///
/// # Errors
///
/// If an option is invalid, or `path` cannot be read or is no binary. A load that fails is a [`Report`].
pub fn why(path: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let mut session = Session::new(options)?;
    let subject = session.loadable(path.as_ref())?;
    let mut report = session.examine(subject.clone()).report;
    session.advise(&subject, &mut report);
    Ok(Report::new(report))
}

/// Audits every slice of every binary in files, folders, bundles and wheels. Like `dyldoc check`, except that it reads
/// no configuration file.
///
/// # Errors
///
/// If an option is invalid, or one of `paths` cannot be used. An unreadable file inside a folder is a finding.
///
/// # Examples
///
/// ```
/// let mut options = dyldoc::Options::default();
/// options.portable = true;
/// let report = dyldoc::check(["fixtures-macho/universal"], &options)?;
/// assert_eq!(report.verdict(), dyldoc::Verdict::Loads);
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn check(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
) -> Result<Report, Error> {
    let paths: Vec<PathBuf> = paths.into_iter().map(|path| path.as_ref().into()).collect();
    let mut session = Session::new(options)?;
    let (inventory, errors) = session.survey(&paths, Archives::All, &|_| {});
    errors.into_iter().next().map_or(Ok(()), Err)?;
    Ok(Report::new(session.audit(&inventory, options.portable)))
}
