//! The action of `dyldoc_fixed_copy` and `dyldoc_cc_import`: copies a binary and its libraries into
//! an empty directory, renames what they call each other, and runs `fix --portable` on the copies.

use std::path::PathBuf;

use super::config::Settings;
use super::edit::{Flag, Request, edit};
use super::session::Session;
use super::{Error, NO_PROGRESS, Options, Problem, fix};
use crate::diagnose::bazel;
use crate::model::{Code, EditError, Name, Report, Verdict};
use crate::repair::WritePlan;
use crate::repair::flat_copy::{self, FlatCopy, NamedFile};
use crate::repair::install_name::Refusal;
use crate::write::commit;

/// A library in the rule's `deps`. It is not copied, because clients link it too.
pub struct SharedDependency {
    /// The library before any repair, which has the name that the copies ask for.
    pub original: PathBuf,
    /// The path at which it is loaded, relative to the directory from which the copies are.
    pub link: Name,
    /// False if it only goes beside such a library, and so may never be loaded.
    pub is_linked: bool,
}

pub struct CopyRequest {
    /// The main binary and then the files that go beside it, each with the name of its copy.
    pub files: Vec<(PathBuf, Name)>,
    /// Files of one name, of which only the first is copied.
    pub namesakes: Vec<(PathBuf, PathBuf)>,
    pub deps: Vec<SharedDependency>,
    /// The empty directory for the copies.
    pub dir: PathBuf,
    /// The name of one more file to write there, for clients of the main library to link.
    pub interface: Option<Name>,
}

/// Returns the report on the copies. They are repaired only if its verdict is that they load.
pub fn bazel_copy(request: &CopyRequest, options: &Options) -> Result<Report, Error> {
    let mut options = Options {
        portable: true,
        no_journal: true,
        clean_env: true,
        resign: true,
        replace_certificate: true,
        drop_build_rpaths: true,
        drop_optional_commands: true,
        ..options.clone()
    };
    let mut session = Session::new(&options)?;
    session.scope.exclude = Settings::load(&options, &[])?.exclude();
    let dir = request.dir.canonicalize().map(Name::from_os);
    let dir =
        dir.map_err(|error| Problem::CannotRead(Name::from_os(&request.dir), error.into()))?;
    let copy = read_inputs(&mut session, request, &options)?;
    let consent = session.consent(&options, &[], None);
    let plan = copy.plan(&mut session.machine, &consent, &dir);
    write(&plan.map_err(|(file, error)| Problem::EditRejected(file, error.into()))?)?;

    // With a wildcard, a pattern must match the whole name.
    let names = copy.elsewhere.iter().map(|dep| dep.file_name.to_text());
    options
        .exclude
        .extend(names.map(|name| glob::Pattern::escape(&name).replace('.', "[.]")));
    // A library may call back into its clients, whose links will check those symbols.
    if copy.is_library() {
        options.allow.push(Code::SymbolNotFound.to_string());
    }
    let proposal = fix(&[dir.as_path().into()], &options, NO_PROGRESS)?;
    let mut report = proposal.repair.report.clone();
    if report.verdict() != Verdict::Loads {
        if let Some(rule) = &options.bazel_rule {
            bazel::advise_on_libraries(rule, &mut report.findings);
        }
        return Ok(report);
    }
    proposal.commit(None)?;
    for file in &copy.files {
        add_rpaths_to_deps(&dir.join(&file.file_name), &request.deps, &options)?;
    }
    if let Some(interface) = &request.interface {
        let (mut session, main) = (
            Session::without_options()?,
            dir.join(&copy.files[0].file_name),
        );
        let library = session.read_binary(main.as_path())?;
        let plan = flat_copy::plan_interface(&mut session.machine, &library, &dir.join(interface));
        write(&plan.map_err(|error| Problem::EditRejected(main.leaf(), error.into()))?)?;
    }
    Ok(report)
}

fn write(plan: &WritePlan) -> Result<(), Error> {
    let (journal, earlier_entry) = (None, None);
    commit(plan.target(), journal, "copy", earlier_entry).map_err(Problem::Write)?;
    Ok(())
}

/// The first file must be a binary. The others may be anything that a glob has matched.
fn read_inputs(
    session: &mut Session,
    request: &CopyRequest,
    options: &Options,
) -> Result<FlatCopy, Error> {
    let mut copy = FlatCopy {
        files: Vec::new(),
        data: Vec::new(),
        elsewhere: Vec::new(),
        keeps_absolute_rpaths: !options.exclude.is_empty(),
        excluded: Default::default(),
    };
    for (first, second) in &request.namesakes {
        let (kept, dropped) = (session.read_binary(first)?, session.read_binary(second)?);
        if !session
            .machine
            .target
            .same_content(&kept.file, &dropped.file)
        {
            return Problem::SameName(Name::from_os(first), Name::from_os(second)).fail();
        }
    }
    for (path, name) in &request.files {
        match session.read_binary(path) {
            Ok(file) => copy.add(&session.machine, NamedFile::new(file, name.clone())),
            Err(error) if error.is_not_a_binary() && !copy.files.is_empty() => {
                copy.data.push(session.target_path(path)?)
            }
            Err(error) => return Err(error),
        }
    }
    let names = copy.files.iter().flat_map(NamedFile::dependencies);
    let excluded = names.filter(|name| session.scope.excludes(&name.leaf()));
    copy.excluded = excluded.cloned().collect();
    for dep in &request.deps {
        match session.read_binary(&dep.original) {
            Ok(file) if dep.is_linked && copy.is_main(&session.machine, &file) => {
                let main = copy.files[0].file_name.clone();
                return Problem::ImportedTwice(main, dep.link.leaf()).fail();
            }
            Ok(file) => copy.elsewhere.push(NamedFile::new(file, dep.link.leaf())),
            Err(error) if error.is_not_a_binary() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(copy)
}

/// Lets a copy find the `deps` that it needs. An ELF client that is linked with `--as-needed` may
/// not load them, and its RUNPATH would not apply. dyld does search the client's rpaths, so a
/// Mach-O file whose header is full can do without.
fn add_rpaths_to_deps(
    copy: &Name,
    deps: &[SharedDependency],
    options: &Options,
) -> Result<(), Error> {
    let file = Session::without_options()?.read_binary(copy.as_path())?;
    let image = &file.binary.images[0];
    let mut request = Request::default();
    for SharedDependency { link, .. } in deps {
        let rpath = Name::from(file.loader().constants().origin).join(link.parent());
        if image
            .dependency_names()
            .any(|name| name.leaf() == link.leaf())
            && !image.rpaths.contains(&rpath)
        {
            // This fails only for a directory that has already been added.
            let _ = request.add(Flag::AddRpath(rpath));
        }
    }
    if request.is_empty() {
        return Ok(());
    }
    match edit(copy, &request, options) {
        Err(error) if !is_header_full(&error) => Err(error),
        _ => Ok(()),
    }
}

fn is_header_full(error: &Error) -> bool {
    matches!(
        error.problem(),
        Problem::EditRejected(_, Refusal::Edit(EditError::HeaderPaddingTooSmall { .. }))
    )
}
