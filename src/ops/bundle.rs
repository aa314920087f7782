//! `bundle`.

use std::path::Path;

use super::config::Settings;
use super::session::Session;
use super::{Error, Options, Problem, Proposal};
use crate::diagnose::audit::{Archives, Progress};
use crate::model::{Name, Obstacle};
use crate::package::{self, Package};
use crate::repair::{self, Job};
use crate::target::Case;

pub fn bundle(path: &Path, options: &Options, progress: Progress) -> Result<Proposal, Error> {
    let refusal = |obstacle| Error::new(Problem::CannotBundle(Name::from_os(path), obstacle));
    let mut session = Session::on_disk(options)?;
    session.scope.exclude = Settings::load(options)?.exclude;
    let admitted = session.admit(path)?;
    let archive = session.machine.target.file(&admitted, Case::Exact);
    if archive
        .as_ref()
        .is_some_and(|file| !package::is_packed(&file.path))
    {
        return Err(refusal(Obstacle::SingleFile));
    }
    let paths = [path.to_owned()];
    let archives = if archive.is_some() {
        Archives::Named
    } else {
        Archives::None
    };
    let (inventory, errors) = session.survey(&paths, archives, progress);
    if let Some(error) = errors.into_iter().next() {
        return Err(error);
    }
    if let Some((file, why)) = inventory.unreadable.first() {
        return Err(refusal(Obstacle::Unreadable(file.clone(), why.clone())));
    }
    let can_bundle =
        inventory.binaries.is_empty() || inventory.binaries.iter().any(repair::can_bundle);
    let top = inventory
        .trees
        .first()
        .filter(|_| can_bundle)
        .ok_or_else(|| refusal(Obstacle::NothingToBundle))?;
    let job = Job {
        package: Package::at(&session.machine.target, top),
        inventory: &inventory,
        output: options
            .output
            .as_ref()
            .map(|output| session.destination(top, output))
            .transpose()?,
        epoch: if archive.is_some() {
            source_date_epoch()?
        } else {
            None
        },
        archive,
    };
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    // Edits reach every slice, so every slice has to be resolved.
    process.arch = None;
    let repair = repair::bundle(machine, scope, process, &job).map_err(refusal)?;
    Ok(Proposal::new("bundle", &paths, repair, options))
}

fn source_date_epoch() -> Result<Option<i64>, Error> {
    let Some(text) = std::env::var("SOURCE_DATE_EPOCH")
        .ok()
        .filter(|text| !text.is_empty())
    else {
        return Ok(None);
    };
    text.trim()
        .parse()
        .map(Some)
        .map_err(|_| Error::new(Problem::BadEpoch(text.clone())))
}
