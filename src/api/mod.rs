//! The library's interface. It wraps the model rather than export it, so that the model is free to change.

mod plan;
mod report;

use std::io::Read;
use std::path::{Path, PathBuf};

pub use plan::{Plan, Receipt};
pub use report::{Attempt, Cause, Finding, Fix, Image, Report, Severity, Source, Verdict};

use crate::ops::{self, Error, NO_PROGRESS, Options, Problem};

/// Works out whether a program, library, plug-in or bundle will load, and if not, why. Like `dyldoc why`.
///
/// # Errors
///
/// If an option is invalid, or `path` cannot be read or is no binary. A load that fails is a [`Report`].
pub fn why(path: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let path = path.as_ref();
    on_own_threads(|| Ok(Report::new(&ops::why(path, options)?.report)))
}

/// Diagnoses the loader's errors in a message, a build log or a crash report. Where the files that they name are here,
/// those are examined too. Like `dyldoc why --log`.
///
/// # Errors
///
/// If an option is invalid, or `log` cannot be read or holds no loader's error.
///
/// # Examples
///
/// ```
/// let log = "dyld[71]: Library not loaded: @rpath/libfern.dylib\n  \
///            Referenced from: /Users/ana/tool\n  \
///            Reason: no LC_RPATH's found\n";
/// let report = dyldoc::why_log(log.as_bytes(), &dyldoc::Options::default())?;
/// let finding = report.findings().next().unwrap();
/// assert_eq!(finding.causes().next().unwrap().code(), "no-rpath");
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn why_log(log: impl Read, options: &Options) -> Result<Report, Error> {
    let log = ops::read_log(log, "the log".into())?;
    on_own_threads(|| Ok(Report::new(&ops::why_log(&log, options)?)))
}

/// Audits every slice of every binary in files, directories, bundles and wheels. Like `dyldoc check`, except that it reads
/// only the configuration file that [`Options::config`] names.
///
/// # Errors
///
/// If an option is invalid, or one of `paths` cannot be used. An unreadable file inside a directory is a finding.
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
    let paths = owned(paths);
    on_own_threads(|| {
        let checked = ops::check(&paths, options, NO_PROGRESS)?;
        match checked.errors.into_iter().next() {
            Some(error) => Err(error),
            None => Ok(Report::new(&checked.report)),
        }
    })
}

/// Plans the smallest repairs for files and directories, and proves them by loading again. Nothing is written until
/// [`Plan::commit`]. Like `dyldoc fix`.
///
/// # Errors
///
/// If an option is invalid, or one of `paths` cannot be used. A fault that cannot be repaired is in [`Plan::report`].
///
/// # Examples
///
/// ```
/// let plan = dyldoc::fix(["fixtures-macho/bazel-tree/bazel-bin/cc/gen_ops"], &dyldoc::Options::default())?;
/// assert_eq!(plan.report().verdict(), dyldoc::Verdict::Loads);
/// assert!(plan.paths().any(|path| path.ends_with("gen_ops")));
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn fix(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
) -> Result<Plan, Error> {
    let paths = owned(paths);
    on_own_threads(|| ops::fix(&paths, options, NO_PROGRESS).map(Plan::new))
}

/// Plans to copy outside libraries into an app, wheel or directory, and to make it relocatable. Nothing is written until
/// [`Plan::commit`]. Like `dyldoc bundle`.
///
/// # Errors
///
/// If an option is invalid, or `path` cannot be bundled at all. A library that is missing is in [`Plan::report`].
///
/// # Examples
///
/// ```no_run
/// let mut options = dyldoc::Options::default();
/// options.output = Some("wheelhouse".into());
/// let plan = dyldoc::bundle("dist/fern-1.0-cp313-cp313-macosx_11_0_arm64.whl", &options)?;
/// if plan.report().verdict() == dyldoc::Verdict::Loads {
///     plan.commit()?;
/// }
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn bundle(path: impl AsRef<Path>, options: &Options) -> Result<Plan, Error> {
    let path = path.as_ref();
    on_own_threads(|| ops::bundle(path, options, NO_PROGRESS).map(Plan::new))
}

/// Takes back a change, whether the library or the program made it. Like `dyldoc undo`, that is the last one made from
/// the current directory or to a file in it. With [`Options::state_dir`] it is the last one in that journal.
///
/// # Errors
///
/// If there is no change, if one of its files has changed since, or if a file cannot be written.
///
/// # Examples
///
/// ```
/// let mut options = dyldoc::Options::default();
/// options.state_dir = Some("a-directory-with-no-journal".into());
/// let error = dyldoc::undo(&options).unwrap_err();
/// assert_eq!(error.kind(), dyldoc::ErrorKind::NothingToUndo);
/// ```
pub fn undo(options: &Options) -> Result<Receipt, Error> {
    on_own_threads(|| {
        ops::undo::choose(None, options)?
            .undo()
            .map(Receipt::of_undo)
    })
}

fn owned(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    paths.into_iter().map(|path| path.as_ref().into()).collect()
}

/// The first use of rayon's global pool fixes its settings, which are the calling program's to choose.
fn on_own_threads<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    let pool = rayon::ThreadPoolBuilder::new().build();
    pool.map_err(|error| Error::new(Problem::NoThreads(error)))?
        .install(work)
}
