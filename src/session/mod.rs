//! From a user's options and paths to a target and a process. The program and the library both start here.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::diagnose::audit::{self, Archives, Inventory, Progress};
use crate::diagnose::{Doctor, Scope, layout};
use crate::loader::dyld::Policy;
use crate::loader::{self, Machine, Subject};
use crate::model::macho::Platform;
use crate::model::{Arch, Format, Graph, Kind, Name, Process, Report, Version};
use crate::repair::manual;
use crate::target::{Case, Target};

/// dyldoc could not do its job. A binary that would fail to load is a finding, not an error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    /// `what` reads on from the file's name.
    pub(crate) fn about(file: impl AsRef<Path>, what: impl std::fmt::Display) -> Self {
        Self(format!("{} {what}", Name::from_os(file.as_ref())))
    }
}

/// The machine and the process to simulate. Each field is the command-line option of the same name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The folder that is the target machine's `/`.
    pub root: Option<PathBuf>,
    /// Whose dyld to simulate, such as `15.4`.
    pub macos: Option<String>,
    /// Whose ld.so to simulate, such as `2.28`.
    pub glibc: Option<String>,
    /// The process's architecture, such as `arm64`.
    pub arch: Option<String>,
    /// Variables to add to the environment.
    pub env: Vec<(OsString, OsString)>,
    /// Start from no variables, rather than from this process's. A `root` implies it.
    pub clean_env: bool,
    /// The working directory, on the target.
    pub cwd: Option<PathBuf>,
    /// The program that opens a library or plug-in.
    pub host: Option<PathBuf>,
    /// What the program has opened before.
    pub preload: Vec<PathBuf>,
    /// More folders to search for a missing library.
    pub search: Vec<PathBuf>,
    /// Check the hash of every signed page, not only of the headers.
    pub deep: bool,
    /// For `check`: judge as on a clean machine, where a dependency outside the tree and the system is an error.
    pub portable: bool,
}

pub struct Session {
    pub machine: Machine,
    pub process: Process,
    pub scope: Scope,
}

/// One file's load and its diagnosis.
pub struct Examination {
    pub subject: Subject,
    pub graph: Graph,
    pub report: Report,
}

fn parse<T: std::str::FromStr<Err = String>>(
    option: &str,
    text: &Option<String>,
) -> Result<Option<T>, Error> {
    text.as_deref()
        .map(str::parse)
        .transpose()
        .map_err(|why| Error(format!("--{option}: {why}")))
}

impl Session {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let root = options.root.as_deref().unwrap_or(Path::new("/"));
        let target = Target::new(root)
            .map_err(|error| Error::about(root, format!("cannot be the root: {error}")))?;
        let macos: Option<Version> = parse("macos", &options.macos)?;
        if let Some(version) =
            macos.filter(|version| *version < Policy::OLDEST || (17..26).contains(&version.major))
        {
            return Err(Error(format!(
                "--macos: {version} is not simulated; the versions are 10.11 to 15, and 26"
            )));
        }
        let inherited =
            std::env::vars_os().filter(|_| !options.clean_env && options.root.is_none());
        let env = inherited
            .chain(options.env.iter().cloned())
            .map(|(key, value)| (Name::from_os(key), Name::from_os(value)));
        let here = std::env::current_dir()
            .ok()
            .filter(|_| options.root.is_none())
            .unwrap_or_else(|| "/".into());
        let process = Process {
            macos,
            glibc: parse("glibc", &options.glibc)?,
            arch: parse::<Arch>("arch", &options.arch)?,
            env: env.collect(),
            cwd: Name::from_os(
                options
                    .cwd
                    .as_ref()
                    .map_or(here.clone(), |cwd| here.join(cwd)),
            ),
            ..Process::default()
        };
        let mut session = Self {
            machine: Machine::new(target),
            process,
            scope: Scope::default(),
        };
        session.scope.deep = options.deep;
        if let Some(cwd) = &options.cwd {
            session.check_working_folder(cwd)?;
        }
        for folder in &options.search {
            let path = session.admit(folder)?;
            let real = session
                .machine
                .target
                .folder(&path)
                .ok_or_else(|| Error::about(folder, "is not a folder to search"))?;
            session.scope.search.push(real);
        }
        if let Some(host) = &options.host {
            let subject = session.subject(host)?;
            if subject.binary.kind() != Kind::Executable {
                return Err(Error::about(
                    host,
                    format!(
                        "is {}, and a host must be an executable",
                        subject.binary.kind()
                    ),
                ));
            }
            session.process.host = Some(subject.path);
        }
        for library in &options.preload {
            // A name that is no file here is searched for, as `dlopen` would.
            let is_file = library.is_absolute() || library.symlink_metadata().is_ok();
            let name = if is_file {
                session.subject(library)?.path
            } else {
                Name::from_os(library)
            };
            session.process.preload.push(name);
        }
        Ok(session)
    }

    fn check_working_folder(&mut self, given: &Path) -> Result<(), Error> {
        let cwd = self.process.cwd.clone();
        // Like a file that is named, it may be a folder of this machine that lies outside the root.
        if self.machine.target.folder(&cwd).is_none() && cwd.as_path().is_dir() {
            self.admit(cwd.as_path())?;
        }
        let folder = self.machine.target.folder(&cwd);
        folder.map(drop).ok_or_else(|| {
            Error::about(
                given,
                "cannot be the working directory: the target has no such folder",
            )
        })
    }

    /// Gives a report on one file the commands that repair it by hand.
    pub fn advise(&mut self, subject: &Subject, report: &mut Report) {
        if report
            .findings
            .iter()
            .flat_map(|finding| &finding.fixes)
            .any(crate::model::Fix::is_by_hand)
        {
            let process = Process {
                check_symbols: true,
                ..self.process.clone()
            };
            let loads = audit::loads(&self.machine, &process, &Inventory::of_one(subject.clone()));
            manual::advise(
                &mut self.machine,
                &self.scope,
                &process,
                &loads,
                &mut report.findings,
            );
        }
    }

    /// With `portable`, the target is a clean machine.
    pub fn audit(&mut self, inventory: &Inventory, portable: bool) -> Report {
        let audit::Audit {
            mut report,
            curable,
        } = audit::audit(
            &self.machine,
            &self.process,
            &self.scope,
            inventory,
            portable,
        );
        manual::advise(
            &mut self.machine,
            &self.scope,
            &self.process,
            &curable,
            &mut report.findings,
        );
        report
    }

    /// The path on the target of a path on this machine.
    pub fn admit(&mut self, local: &Path) -> Result<Name, Error> {
        self.machine
            .target
            .admit(local)
            .map_err(|error| Error::about(local, format!("cannot be used: {error}")))
    }

    /// The real path on the target of something that is to be written. The folders above it need not exist.
    pub fn output(&mut self, local: &Path) -> Result<Name, Error> {
        let path = self.admit(local)?;
        let target = &self.machine.target;
        let through = |step: Name| {
            Some(Name::concat(&[
                &target.lookup(&step, Case::Exact).ok()?.path,
                path.after(&step)?,
            ]))
        };
        Ok(std::iter::once(path.clone())
            .chain(path.ancestors())
            .find_map(through)
            .unwrap_or(path.clone())
            .normalized())
    }

    /// The binary that an argument names, which may be a bundle's folder.
    pub fn subject(&mut self, local: &Path) -> Result<Subject, Error> {
        let mut path = self.admit(local)?;
        if let Some(folder) = self.machine.target.folder(&path) {
            let main = layout::bundle_executable(&self.machine.target, &folder);
            path = main.ok_or_else(|| {
                Error::about(
                    local,
                    "is a folder, and no bundle with a binary; `dyldoc check` takes folders",
                )
            })?;
        }
        self.machine
            .subject(&path)
            .map_err(|why| Error::about(local, why))
    }

    /// Like [`Self::subject`], but only what a loader can load.
    pub fn loadable(&mut self, local: &Path) -> Result<Subject, Error> {
        let subject = self.subject(local)?;
        if let Kind::Other(what) = subject.binary.kind() {
            return Err(Error::about(
                local,
                format!("is {what}, which no loader loads"),
            ));
        }
        match self
            .process
            .host
            .as_ref()
            .and_then(|host| self.machine.subject(host).ok())
        {
            Some(host) if host.binary.format() != subject.binary.format() => Err(Error::about(
                local,
                format!(
                    "and its host {} are for different operating systems",
                    host.path
                ),
            )),
            _ => Ok(subject),
        }
    }

    /// The process in which a subject would be loaded, and what suggested its host.
    pub fn process_for(&self, subject: &Subject) -> (Process, Option<&'static str>) {
        let needs_host = self.process.host.is_none() && subject.binary.kind() != Kind::Executable;
        let inferred = needs_host
            .then(|| layout::infer_host(&self.machine, &subject.file.path, subject.binary.format()))
            .flatten();
        let (host, hint) = inferred.unzip();
        (
            Process {
                host: host.or(self.process.host.clone()),
                ..self.process.clone()
            },
            hint,
        )
    }

    pub fn examine(&self, subject: Subject) -> Examination {
        let (process, hint) = self.process_for(&subject);
        let graph = loader::load(&self.machine, &process, &subject);
        let mut report = Doctor {
            machine: &self.machine,
            process: &process,
            scope: &self.scope,
        }
        .report(&graph);
        let context = &graph.context;
        let system = match context.platform {
            Some(Platform::MACOS) => format!("macOS {}", context.version),
            Some(platform) => format!("{platform}, by the rules of macOS {}", context.version),
            None => format!("glibc {}", context.version),
        };
        let host = match (&process.host, hint) {
            _ if subject.binary.kind() == Kind::Executable => None,
            (Some(host), Some(hint)) => Some(format!(
                "opened by {host}, the host inferred from its {hint}"
            )),
            (Some(host), None) => Some(format!("opened by {host}")),
            (None, _) => Some("opened by an unknown host".into()),
        };
        let is_simulated = context.format == Format::MachO || context.version != Version::default();
        let setting = is_simulated.then(|| format!("{} on {system}", context.arch));
        let is_guest = self.machine.target.is_guest(&subject.file.path);
        let guest =
            is_guest.then(|| "taken from outside --root, as if it had the same path there".into());
        report
            .assumptions
            .splice(0..0, setting.into_iter().chain(host).chain(guest));
        Examination {
            subject,
            graph,
            report,
        }
    }

    /// The binaries under `paths`, and an error for each path that could not be taken.
    pub fn survey(
        &mut self,
        paths: &[PathBuf],
        archives: Archives,
        progress: Progress,
    ) -> (Inventory, Vec<Error>) {
        let mut inventory = Inventory::default();
        let mut errors = Vec::new();
        for local in paths {
            let added = self.admit(local).and_then(|path| {
                inventory
                    .add(&mut self.machine, &path, archives, progress)
                    .map_err(|why| Error::about(local, why))
            });
            errors.extend(added.err());
        }
        inventory.tidy();
        audit::drop_foreign(&self.machine, &mut inventory);
        self.scope.trees.clone_from(&inventory.trees);
        (inventory, errors)
    }
}
