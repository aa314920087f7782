//! From a user's options and paths to a machine, a process and the files to judge.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Error, Options, Problem};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Archives, Inventory, Progress};
use crate::loader::dyld::Policy;
use crate::loader::{Machine, Subject};
use crate::model::{IoError, Kind, Name, Process, Version};
use crate::package::{self, app, manylinux, python};
use crate::vfs::{Case, Target, is_image};

pub struct Session {
    pub machine: Machine,
    pub process: Process,
    pub scope: Scope,
}

/// The directory from which paths are shown to people. From `/` they are best left absolute.
pub fn current_dir() -> Option<Name> {
    std::env::current_dir()
        .ok()
        .map(Name::from_os)
        .filter(|here| *here != "/")
}

fn parse<T: FromStr<Err = String>>(
    option: &'static str,
    text: &Option<String>,
) -> Result<Option<T>, Error> {
    let value = text.as_deref().map(str::parse).transpose();
    value.map_err(|why| Error::new(Problem::BadOption { option, why }))
}

/// The process, without the options that name files.
fn process(options: &Options) -> Result<Process, Error> {
    let macos: Option<Version> = parse("macos", &options.macos)?;
    if let Some(version) = macos.filter(|version| !Policy::is_simulated(*version)) {
        return Problem::UnknownMacos(version).fail();
    }
    let inherited = std::env::vars_os().filter(|_| !options.clean_env && options.root.is_none());
    let env = inherited.chain(options.env.iter().cloned());
    let here = std::env::current_dir()
        .ok()
        .filter(|_| options.root.is_none())
        .unwrap_or_else(|| "/".into());
    Ok(Process {
        macos,
        glibc: parse("glibc", &options.glibc)?,
        arch: parse("arch", &options.arch)?,
        env: env
            .map(|(key, value)| (Name::from_os(key), Name::from_os(value)))
            .collect(),
        cwd: Name::from_os(
            options
                .cwd
                .as_ref()
                .map_or(here.clone(), |cwd| here.join(cwd)),
        ),
        usual_libraries: manylinux::usual_libraries(),
        ..Process::default()
    })
}

impl Session {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let root = options.root.as_deref().unwrap_or(Path::new("/"));
        let mut process = process(options)?;
        let target = match is_image(root) {
            true => Target::of_image(root, process.arch, package::PLAIN),
            false => Target::new(root),
        };
        let target =
            target.map_err(|error| Error::new(Problem::BadRoot(Name::from_os(root), error)))?;
        if let Some(launch) = target.launch() {
            let settings = launch.env.iter().flatten().filter(|_| !options.clean_env);
            let pairs = settings.filter_map(|setting| setting.split_once('='));
            process
                .env
                .splice(0..0, pairs.map(|(key, value)| (key.into(), value.into())));
            if let Some(name) = &launch.user {
                let unknown = || Error::new(Problem::UnknownUser(name.as_str().into()));
                process.user = Some(target.user(name).ok_or_else(unknown)?);
            }
            let dir = target.working_dir();
            process.cwd = options
                .cwd
                .as_ref()
                .map_or(dir.clone(), |cwd| Name::from_os(dir.as_path().join(cwd)));
        }
        let mut session = Self {
            machine: Machine::new(target),
            process,
            scope: Scope::default(),
        };
        session.scope.deep = options.deep;
        let ignores_this_mac =
            std::env::var_os("DYLDOC_IGNORE_THIS_MAC").is_some_and(|value| value == "1");
        if ignores_this_mac && session.machine.target.is_this_machine() {
            session.machine.ignore_installed_macos();
        }
        if let Some(sdk) = &options.sdk {
            let files = Target::new(sdk)
                .map_err(|error| Error::new(Problem::BadSdk(Name::from_os(sdk), error)))?;
            session.machine.use_sdk(files);
        }
        if let Some(cwd) = &options.cwd {
            session.check_working_dir(cwd)?;
        }
        for dir in &options.search {
            let path = session.admit(dir)?;
            let Some(real) = session.machine.target.dir(&path) else {
                return Problem::NoSearchDir(Name::from_os(dir)).fail();
            };
            session.scope.search.push(real);
        }
        if let Some(host) = &options.host {
            let subject = session.program(host)?;
            if subject.binary.kind() != Kind::Executable {
                return Problem::HostNotExecutable(Name::from_os(host), subject.binary.kind())
                    .fail();
            }
            session.process.host = Some(subject.path);
        }
        for library in &options.preload {
            // A name that is no binary here is searched for, as `dlopen` would.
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

    /// For the commands that write or start something, which no image allows.
    pub fn on_disk(options: &Options) -> Result<Self, Error> {
        match options.root.as_deref().filter(|root| is_image(root)) {
            Some(image) => Problem::ReadOnlyImage(Name::from_os(image)).fail(),
            None => Self::new(options),
        }
    }

    /// For the commands that only read. A repair is always proved with its symbols.
    pub fn for_diagnosis(options: &Options) -> Result<Self, Error> {
        let mut session = Self::new(options)?;
        session.process.check_symbols = !options.no_symbols;
        session.process.unfolds_system = options.unfolds_system;
        Ok(session)
    }

    fn check_working_dir(&mut self, given: &Path) -> Result<(), Error> {
        let cwd = self.process.cwd.clone();
        // Like a file that is named, it may be a directory of this machine that lies outside the root.
        if self.machine.target.dir(&cwd).is_none() && cwd.as_path().is_dir() {
            self.admit(cwd.as_path())?;
        }
        match self.machine.target.dir(&cwd) {
            Some(_) => Ok(()),
            None => Problem::NoWorkingDir(Name::from_os(given)).fail(),
        }
    }

    /// The path on the target of a path on this machine.
    pub fn admit(&mut self, local: &Path) -> Result<Name, Error> {
        let path = self.machine.target.admit(local);
        path.map_err(|error| {
            Error::new(Problem::Unusable(
                Name::from_os(local),
                IoError(error.into()),
            ))
        })
    }

    /// The binary that an argument names, which may be a bundle's directory.
    pub fn subject(&mut self, local: &Path) -> Result<Subject, Error> {
        let mut path = self.admit(local)?;
        if let Some(dir) = self.machine.target.dir(&path) {
            let main = app::main_binary(&self.machine.target, &dir);
            path = main.ok_or_else(|| Error::new(Problem::NoBundle(Name::from_os(local))))?;
        }
        let subject = self.machine.subject(&path);
        subject.map_err(|why| Error::new(Problem::Unread(Name::from_os(local), why)))
    }

    /// Like [`Self::subject`], but a bare name that is no file here is looked for as a shell would.
    fn program(&mut self, given: &Path) -> Result<Subject, Error> {
        let (as_given, name) = (self.subject(given), Name::from_os(given));
        if as_given.is_ok() || name.contains(&b'/') {
            return as_given;
        }
        let target = &self.machine.target;
        let Some(path) = python::find_interpreter(target, &self.process, Some(&name)) else {
            return as_given;
        };
        let path = python::behind_shim(target, &self.process, &path).unwrap_or(path);
        self.machine
            .subject(&path)
            .map_err(|why| Error::new(Problem::Unread(path, why)))
    }

    /// Like [`Self::subject`], but only what a loader can load.
    pub fn loadable(&mut self, local: &Path) -> Result<Subject, Error> {
        let (subject, file) = (self.subject(local)?, Name::from_os(local));
        if let Kind::Other(what) = subject.binary.kind() {
            return Problem::NotLoadable(file, what).fail();
        }
        match self
            .process
            .host
            .as_ref()
            .and_then(|host| self.machine.subject(host).ok())
        {
            Some(host) if host.binary.format() != subject.binary.format() => {
                Problem::HostForOtherSystem {
                    file,
                    host: host.path,
                }
                .fail()
            }
            _ => Ok(subject),
        }
    }

    /// The binaries under `paths`, and an error for each path that could not be taken.
    pub fn survey(
        &mut self,
        paths: &[PathBuf],
        archives: Archives,
        progress: Progress,
    ) -> (Inventory, Vec<Error>) {
        self.survey_into(Inventory::default(), paths, archives, progress)
    }

    pub fn survey_into(
        &mut self,
        mut inventory: Inventory,
        paths: &[PathBuf],
        archives: Archives,
        progress: Progress,
    ) -> (Inventory, Vec<Error>) {
        let mut errors = Vec::new();
        for local in paths {
            let added = self.admit(local).and_then(|path| {
                let added = inventory.add(&mut self.machine, &path, archives, progress);
                added.map_err(|why| Error::new(Problem::Unread(Name::from_os(local), why)))
            });
            errors.extend(added.err());
        }
        inventory.tidy();
        audit::drop_other_platforms(&self.machine, &self.process, &mut inventory);
        self.scope.trees.clone_from(&inventory.trees);
        if !self.scope.exclude.is_empty() {
            let (scope, process) = (&self.scope, self.process.without_symbols());
            audit::for_each_load(&self.machine, &process, &inventory, |loads| {
                for (_, graph) in &loads {
                    scope.exclude_by_path(graph);
                }
            });
        }
        (inventory, errors)
    }

    /// The real path at which `-o` puts a copy of the real path `from`. As with `cp`, a file goes into an existing
    /// directory.
    pub fn destination(&mut self, from: &Name, output: &Path) -> Result<Name, Error> {
        let mut to = self.real_output(output)?;
        let target = &self.machine.target;
        let is_tree = target.dir(from).is_some() && !package::is_packed(from);
        let means_dir =
            target.dir(&to).is_some() || package::is_packed(from) && !package::is_packed(&to);
        if means_dir && (!is_tree || app::is_app(from) && !app::is_app(&to)) {
            to = to.join(from.leaf());
        }
        if to.is_under(from) {
            return Problem::OutputInsideInput(Name::from_os(output)).fail();
        }
        if is_tree
            && target.entry(&to).is_ok()
            && !target.list(&to).is_ok_and(|entries| entries.is_empty())
        {
            return Problem::OutputExists(to).fail();
        }
        Ok(to)
    }

    /// The real path on the target of something that is to be written. The directories above it need not exist.
    pub fn real_output(&mut self, local: &Path) -> Result<Name, Error> {
        let path = self.admit(local)?;
        Ok(self.real_path(&path))
    }

    /// Follows the links in as much of a path on the target as exists.
    pub fn real_path(&self, path: &Name) -> Name {
        let real = path.and_ancestors().find_map(|start| {
            let found = self.machine.target.lookup(&start, Case::Exact).ok()?;
            Some(Name::concat(&[&found.path, path.after(&start)?]))
        });
        real.as_ref().unwrap_or(path).normalized()
    }
}
