//! The action of `dyldoc_fixed_copy` and `dyldoc_cc_import`: copies a binary and its libraries into
//! an empty directory, renames what they call each other, and runs `fix --portable` on the copies.

use std::path::{Path, PathBuf};

use super::edit::{Flag, Request, edit};
use super::proposal::Committer;
use super::session::Session;
use super::{Error, NO_PROGRESS, Options, Problem, fix};
use crate::diagnose::bazel;
use crate::model::{Format, Name, Report, Unreadable, Verdict};
use crate::repair::flat_copy::{self, NamedFile};

/// A library in the rule's `deps`. It is not copied, because clients link it too.
pub struct SharedDependency {
    /// The library before any repair, which has the name that the copies ask for.
    pub original: PathBuf,
    /// The path at which it is loaded, relative to the directory from which the copies are.
    pub link: Name,
}

/// Returns the report on the copies. They are repaired only if its verdict is that they load.
pub fn bazel_copy(
    paths: &[PathBuf],
    deps: &[SharedDependency],
    dir: &Path,
    options: &Options,
) -> Result<Report, Error> {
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
    let real_dir = dir.canonicalize().map(Name::from_os);
    let dir = real_dir.map_err(|error| Problem::CannotRead(Name::from_os(dir), error.into()))?;
    let (files, data) = read_inputs(&mut session, paths)?;
    let mut elsewhere = Vec::new();
    for dep in deps {
        let (original, file_name) = (session.read_loadable(&dep.original)?, dep.link.leaf());
        // With a wildcard, a pattern must match the whole name.
        let pattern = glob::Pattern::escape(&file_name.to_text()).replace('.', "[.]");
        options.exclude.push(pattern);
        elsewhere.push(NamedFile {
            original,
            file_name,
        });
    }

    let consent = session.consent(&options, &[], None);
    let plan = flat_copy::plan(
        &mut session.machine,
        &consent,
        &dir,
        &files,
        &data,
        &elsewhere,
    );
    let plan = plan.map_err(|(file, error)| Problem::EditRejected(file, error.into()))?;
    let committed = Committer::new(&options).commit(&plan, "copy", None);
    committed.map_err(Problem::Write)?;

    let proposal = fix(&[dir.as_path().into()], &options, NO_PROGRESS)?;
    let mut report = proposal.repair.report.clone();
    if report.verdict() == Verdict::Loads {
        proposal.commit(None)?;
        for file in &files {
            add_rpaths_to_deps(&dir.join(&file.file_name), deps, &options)?;
        }
    } else if let Some(rule) = &options.bazel_rule {
        bazel::advise_on_libraries(rule, &mut report.findings);
    }
    Ok(report)
}

/// Reads the binaries among `paths`, and lists the other files, such as linker scripts and licenses
/// that a glob has matched. The first path must be a binary.
fn read_inputs(
    session: &mut Session,
    paths: &[PathBuf],
) -> Result<(Vec<NamedFile>, Vec<Name>), Error> {
    let (mut files, mut data) = (Vec::new(), Vec::new());
    for path in paths {
        match session.read_binary(path) {
            Ok(original) => files.push(NamedFile {
                original,
                file_name: Name::from_os(path).leaf(),
            }),
            Err(error) => match error.problem() {
                Problem::CannotRead(_, Unreadable::Other(_) | Unreadable::Empty)
                    if !files.is_empty() =>
                {
                    data.push(session.target_path(path)?)
                }
                _ => return Err(error),
            },
        }
    }
    Ok((files, data))
}

/// Lets an ELF copy find the `deps` that it needs. A client that is linked with `--as-needed` may
/// not load them, and its RUNPATH would not apply. dyld does search the client's rpaths.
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
        if file.binary.format() == Format::Elf
            && image.dependency_names().any(|name| *name == link.leaf())
            && !image.rpaths.contains(&rpath)
        {
            // This fails only for a directory that has already been added.
            let _ = request.add(Flag::AddRpath(rpath));
        }
    }
    if !request.is_empty() {
        edit(copy, &request, options)?;
    }
    Ok(())
}
