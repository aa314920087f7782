//! Turns the user's options and paths into a simulated machine, a process and files to check.
//!
//! The *target* is the file system of that machine: this one's, or the directory or container image
//! of `--root`. A *local* path is one on this machine, as the user typed it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Error, Options, Problem, bazel_inputs};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Archives, Inventory, Progress};
use crate::loader::dyld::Policy;
use crate::loader::{Machine, Subject};
use crate::model::{IoError, Kind, Name, Process, Question, Report, Version};
use crate::package::{self, app, bazel, manylinux, python};
use crate::repair::{Consent, manual};
use crate::vfs::{Case, Target, is_image};

/// The state that one command works on.
pub(super) struct Session {
    /// The target, and a cache of its parsed files.
    pub machine: Machine,
    pub process: Process,
    /// Which directories the diagnosis covers, and where it looks for missing libraries.
    pub scope: Scope,
}

fn parse_option<T: FromStr<Err = String>>(
    option: &'static str,
    text: &Option<String>,
) -> Result<Option<T>, Error> {
    let value = text.as_deref().map(str::parse).transpose();
    value.map_err(|why| Problem::BadOption { option, why }.into())
}

/// Builds the process from the options that need no access to the target's files.
fn new_process(options: &Options) -> Result<Process, Error> {
    let macos: Option<Version> = parse_option("macos", &options.macos)?;
    if let Some(version) = macos
        && !Policy::is_simulated(version)
    {
        return Problem::UnknownMacos(version).fail();
    }
    let mut variables = Vec::new();
    let mut cwd = PathBuf::from("/");
    // With `--root`, nothing is inherited from this process.
    if options.root.is_none() {
        if !options.clean_env {
            variables.extend(std::env::vars_os());
        }
        cwd = std::env::current_dir().unwrap_or(cwd);
    }
    variables.extend(options.env.iter().cloned());
    let variables = variables.into_iter();
    let env = variables.map(|(key, value)| (Name::from_os(key), Name::from_os(value)));
    if let Some(dir) = &options.cwd {
        cwd.push(dir);
    }
    let client_archs = Vec::from_iter(parse_option("bazel-cpu", &options.bazel_cpu)?);
    Ok(Process {
        macos,
        glibc: parse_option("glibc", &options.glibc)?,
        arch: parse_option("arch", &options.arch)?,
        env: env.collect(),
        cwd: Name::from_os(cwd),
        client_archs: options.bazel_rule.is_some().then_some(client_archs),
        usual_libraries: manylinux::usual_libraries(),
        ..Process::default()
    })
}

/// Gives the process the `Env`, `User` and `WorkingDir` of a container image, if the target is one.
fn apply_image_config(
    process: &mut Process,
    target: &Target,
    options: &Options,
) -> Result<(), Error> {
    let Some(container) = target.container() else {
        return Ok(());
    };
    if !options.clean_env {
        let settings = container.env.iter().flatten();
        let pairs = settings.filter_map(|setting| setting.split_once('='));
        // They go first, so that `--env` overrides them.
        let pairs = pairs.map(|(key, value)| (key.into(), value.into()));
        process.env.splice(0..0, pairs);
    }
    if let Some(name) = &container.user {
        let Some(user) = target.user(name) else {
            return Problem::UnknownUser(name.as_str().into()).fail();
        };
        process.user = Some(user);
    }
    process.cwd = target.working_dir();
    if let Some(dir) = &options.cwd {
        process.cwd = Name::from_os(process.cwd.as_path().join(dir));
    }
    Ok(())
}

fn new_machine(target: Target, options: &Options) -> Result<Machine, Error> {
    let mut machine = Machine::new(target);
    // With this variable, a Mac gives the same results as a machine without macOS's libraries.
    let ignores_this_mac = std::env::var_os("DYLDOC_IGNORE_THIS_MAC") == Some("1".into());
    if ignores_this_mac && machine.target.is_this_machine() {
        machine.ignore_installed_macos();
    }
    if let Some(sdk) = &options.sdk {
        let files = Target::new(sdk).map_err(|error| Problem::BadSdk(Name::from_os(sdk), error))?;
        machine.use_sdk(files);
    }
    Ok(machine)
}

impl Session {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let root = options.root.as_deref().unwrap_or(Path::new("/"));
        let mut process = new_process(options)?;
        let target = if is_image(root) {
            Target::of_image(root, process.arch, package::PLAIN)
        } else {
            Target::new(root)
        };
        let mut target = target.map_err(|error| Problem::BadRoot(Name::from_os(root), error))?;
        let mut scope = Scope::default();
        scope.bazel_rule = options.bazel_rule.clone();
        if let Some(manifest) = &options.bazel_inputs {
            bazel_inputs::mount(&mut target, &mut scope.bazel_files, manifest)?;
        }
        apply_image_config(&mut process, &target, options)?;
        let mut session = Self {
            machine: new_machine(target, options)?,
            process,
            scope,
        };
        session.scope.deep = options.deep;
        session.resolve_path_options(options)?;
        Ok(session)
    }

    /// Checks and applies `--cwd`, `--search`, `--host` and `--preload`.
    fn resolve_path_options(&mut self, options: &Options) -> Result<(), Error> {
        if let Some(cwd) = &options.cwd {
            self.check_working_dir(cwd)?;
        }
        for dir in &options.search {
            let path = self.target_path(dir)?;
            let Some(real) = self.machine.target.dir(&path) else {
                return Problem::NoSearchDir(Name::from_os(dir)).fail();
            };
            self.scope.search.push(real);
        }
        if let Some(given) = &options.host {
            let host = self.find_program(given)?;
            if host.binary.kind() != Kind::Executable {
                return Problem::HostNotExecutable(Name::from_os(given), host.binary.kind()).fail();
            }
            self.process.host = Some(host.path);
        }
        for library in &options.preload {
            // A name that is not a file is left for the loader to search for, as in `dlopen`.
            let name = if library.is_absolute() || library.symlink_metadata().is_ok() {
                self.read_binary(library)?.path
            } else {
                Name::from_os(library)
            };
            self.process.preload.push(name);
        }
        Ok(())
    }

    /// A session on this machine, for commands that simulate no load.
    pub fn without_options() -> Result<Self, Error> {
        Self::new(&Options {
            clean_env: true,
            ..Options::default()
        })
    }

    /// A session for commands that write or start something. Fails for a container image.
    pub fn for_writing(options: &Options) -> Result<Self, Error> {
        match options.root.as_deref().filter(|root| is_image(root)) {
            Some(image) => Problem::ReadOnlyImage(Name::from_os(image)).fail(),
            None => Self::new(options),
        }
    }

    /// A session for read-only commands. Only these honor `no_symbols`: a repair is always verified
    /// with symbols.
    pub fn for_diagnosis(options: &Options) -> Result<Self, Error> {
        let mut session = Self::new(options)?;
        session.process.check_symbols = !options.no_symbols;
        session.process.records_system_edges = options.system_dependencies;
        Ok(session)
    }

    /// The changes that the user allows in a command on `paths`. With `-o`, `copied` is the real
    /// path of the input, and nothing outside it may be changed.
    pub fn consent(
        &mut self,
        options: &Options,
        paths: &[PathBuf],
        copied: Option<&Name>,
    ) -> Consent {
        let (mut names_bazel_output, mut others) = (false, Vec::new());
        for path in Vec::from_iter(paths.iter().filter_map(|path| self.target_path(path).ok())) {
            let target = &self.machine.target;
            let mut dirs = path.self_and_ancestors().filter_map(|dir| target.dir(&dir));
            if dirs.any(|real| bazel::is_output(&real)) {
                names_bazel_output = true;
            } else if let Ok(real) = target.lookup(&path, Case::Ignore) {
                others.push(real.path);
            }
        }
        Consent {
            resign: options.resign,
            seal_any_resources: false,
            clear_execstack: options.clear_execstack,
            replace_certificate: options.replace_certificate,
            edit_managed: options.edit_managed,
            besides_bazel_output: names_bazel_output.then_some(others),
            drop_build_rpaths: options.drop_build_rpaths,
            drop_optional_commands: options.drop_optional_commands,
            only_within: copied.cloned(),
        }
    }

    /// The fields, for the functions of `diagnose` and `repair` that take them separately.
    pub fn parts(&mut self) -> (&mut Machine, &Process, &Scope) {
        (&mut self.machine, &self.process, &self.scope)
    }

    /// Checks every binary of `inventory`, and adds the commands that repair the problems by hand.
    pub fn audit_with_advice(&mut self, inventory: &Inventory, question: Question) -> Report {
        let (machine, process, scope) = self.parts();
        let audit = audit::audit(machine, process, scope, inventory, question);
        let (mut report, loads) = (audit.report, audit.fixable);
        manual::advise(machine, scope, process, &loads, &mut report.findings);
        report
    }

    fn check_working_dir(&mut self, given: &Path) -> Result<(), Error> {
        let cwd = self.process.cwd.clone();
        // It may be on this machine but outside `--root`. `target_path` then makes it visible.
        if self.machine.target.dir(&cwd).is_none() && cwd.as_path().is_dir() {
            self.target_path(cwd.as_path())?;
        }
        match self.machine.target.dir(&cwd) {
            Some(_) => Ok(()),
            None => Problem::NoWorkingDir(Name::from_os(given)).fail(),
        }
    }

    /// Translates a path on this machine to its path on the target. A path outside `--root` is made
    /// visible on the target as a side effect.
    pub fn target_path(&mut self, local: &Path) -> Result<Name, Error> {
        let path = self.machine.target.import_local_path(local);
        Ok(path.map_err(|error| {
            Problem::CannotMapToRoot(Name::from_os(local), IoError(error.into()))
        })?)
    }

    /// Reads the binary that an argument names. A bundle's directory stands for its main binary.
    pub fn read_binary(&mut self, local: &Path) -> Result<Subject, Error> {
        let mut path = self.target_path(local)?;
        if let Some(dir) = self.machine.target.dir(&path) {
            let main = app::main_binary(&self.machine.target, &dir);
            path = main.ok_or_else(|| Problem::DirIsNotABundle(Name::from_os(local)))?;
        }
        let subject = self.machine.subject(&path);
        Ok(subject.map_err(|why| Problem::CannotRead(Name::from_os(local), why))?)
    }

    /// Like [`Self::read_binary`], but falls back to searching `PATH` for a bare name.
    fn find_program(&mut self, given: &Path) -> Result<Subject, Error> {
        let (as_given, name) = (self.read_binary(given), Name::from_os(given));
        if as_given.is_ok() || name.contains(&b'/') {
            return as_given;
        }
        let target = &self.machine.target;
        let Some(path) = python::find_interpreter(target, &self.process, Some(&name)) else {
            return as_given;
        };
        let path = python::resolve_pyenv_shim(target, &self.process, &path).unwrap_or(path);
        let subject = self.machine.subject(&path);
        Ok(subject.map_err(|why| Problem::CannotRead(path, why))?)
    }

    /// Like [`Self::read_binary`], but fails for a file that no loader loads, such as an object
    /// file, and for one whose format differs from that of `--host`.
    pub fn read_loadable(&mut self, local: &Path) -> Result<Subject, Error> {
        let (subject, file) = (self.read_binary(local)?, Name::from_os(local));
        if let Kind::Other(what) = subject.binary.kind() {
            return Problem::NotLoadable(file, what).fail();
        }
        if let Some(host) = self.host()
            && host.binary.format() != subject.binary.format()
        {
            let host = host.path;
            return Problem::HostForOtherSystem { file, host }.fail();
        }
        Ok(subject)
    }

    /// The binary of `--host`, if that option was given.
    pub fn host(&self) -> Option<Subject> {
        self.machine.subject(self.process.host.as_ref()?).ok()
    }

    /// Collects the binaries under `paths`. Fails if one of the paths is unusable.
    pub fn collect_binaries(
        &mut self,
        paths: &[PathBuf],
        archives: Archives,
        progress: Progress,
    ) -> Result<Inventory, Error> {
        let mut inventory = Inventory::default();
        let errors = self.add_binaries(&mut inventory, paths, archives, progress);
        errors.into_iter().next().map_or(Ok(inventory), Err)
    }

    /// Adds the binaries under `paths` to `inventory`. Returns an error for each unusable path.
    pub fn add_binaries(
        &mut self,
        inventory: &mut Inventory,
        paths: &[PathBuf],
        archives: Archives,
        progress: Progress,
    ) -> Vec<Error> {
        let mut errors = Vec::new();
        for local in paths {
            let added = self.target_path(local).and_then(|path| {
                let added = inventory.add(&mut self.machine, &path, archives, progress);
                added.map_err(|why| Problem::CannotRead(Name::from_os(local), why).into())
            });
            errors.extend(added.err());
        }
        inventory.sort_and_dedup();
        audit::drop_other_platforms(&self.machine, &self.process, inventory);
        self.scope.trees.clone_from(&inventory.trees);
        if !self.scope.exclude.is_empty() {
            // `--exclude` also matches a library's resolved path, which only a load reveals.
            let (scope, process) = (&self.scope, self.process.without_symbols());
            audit::for_each_load(&self.machine, &process, inventory, |loads| {
                for (_, graph) in &loads {
                    scope.exclude_by_path(graph);
                }
            });
        }
        errors
    }
}
