//! A finished, checked plan, which can be shown to the user and handed to the writer. For a wheel,
//! this file also packs the archive, or renews the `RECORD` of file hashes if it is unpacked.

use std::io;

use super::regression::{OutputCopy, moved};
use super::{Diff, Draft, RelocationRemark};
use crate::diagnose::audit::Progress;
use crate::model::{FileRef, Finding, Name, Report, Swap};
use crate::package::wheel::{pack, record};
use crate::vfs::{Case, Planned, Rewrite, Target};

/// The changes to write. Only a [`Draft`] creates a plan. It can still be packed or moved
/// afterward, but that does not change what loads.
pub struct WritePlan(Target);

/// The result of `fix` or `bundle`.
#[derive(Default)]
pub struct Repair {
    /// `None` if there is nothing that may be written.
    pub plan: Option<WritePlan>,
    pub diff: Diff,
    pub fixed: Vec<Finding>,
    /// The findings that remain.
    pub report: Report,
    /// The dependencies that are meant to resolve to a different build afterward.
    pub swaps: Vec<Swap>,
    pub remarks: Vec<RelocationRemark>,
}

impl Repair {
    pub fn without_plan(report: Report) -> Self {
        Self {
            report,
            ..Self::default()
        }
    }
}

impl WritePlan {
    pub(super) fn new(target: Target) -> Self {
        Self(target)
    }

    /// The target, with the plan as its overlay.
    pub fn target(&self) -> &Target {
        &self.0
    }

    /// The paths that the plan writes or removes.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.0.planned().map(|(path, _)| path)
    }

    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none()
    }

    fn take_all(&mut self) -> Vec<(Name, Planned)> {
        let paths: Vec<Name> = self.paths().cloned().collect();
        let take = |path: Name| Some((path.clone(), self.0.plan(&path, None)?));
        paths.into_iter().filter_map(take).collect()
    }

    /// Turns a plan for the inside of the mounted `wheel` into one for the file `output`. Also
    /// returns the entries that are dropped. `epoch` is the time to give every entry.
    pub(super) fn packed(
        mut self,
        wheel: &FileRef,
        output: &Name,
        epoch: Option<i64>,
        progress: Progress,
    ) -> io::Result<(Self, Vec<Name>)> {
        // A wheel that needs no change is not rewritten in place.
        let is_kept = *output == wheel.path && self.is_empty();
        let epoch = if is_kept { None } else { epoch };
        let pack::Packed { rewrite, dropped } = pack::pack(&self.0, wheel, epoch, progress)?;
        self.take_all();
        self.0.unmount(&wheel.path);
        let earlier = self.0.file(output, Case::Exact);
        if *output != wheel.path || rewrite != Rewrite::unchanged(wheel.id.len) {
            for dir in self.0.missing_dirs(&output.parent()) {
                self.0.plan(&dir, Some(Planned::Dir));
            }
            let file = Planned::file(Some(wheel.clone()), rewrite, wheel.mode & 0o777);
            self.0.plan(output, Some(file));
        }
        // An earlier run may have written the very same wheel.
        if let Some(earlier) = earlier
            && let Some(new) = self.0.file(output, Case::Exact)
            && self.0.same_content(&earlier, &new)
        {
            self.0.plan(output, None);
        }
        Ok((self, dropped))
    }

    /// The same plan with the directory `from` renamed to `to`, without the paths that exist there.
    pub(super) fn moved(mut self, from: &Name, to: &Name) -> Self {
        for (path, planned) in self.take_all() {
            let path = path.moved(from, to);
            if self.0.entry(&path).is_err() {
                self.0.plan(&path, Some(planned));
            }
        }
        self
    }
}

/// Plans an updated `RECORD` for each unpacked wheel whose files change. Returns the signature
/// files of the old `RECORD`s, which are removed.
pub(super) fn renew_records(draft: &mut Draft, copy: OutputCopy) -> io::Result<Vec<Name>> {
    let files = draft.files().iter();
    let changed = files.filter(|(path, file)| file.changes_content || file.original.path != **path);
    let planned = draft.target().planned().map(|(path, _)| path);
    let written = planned.filter(|path| draft.is_written(path));
    // A file that is only copied, together with its whole wheel at `top`, leaves `RECORD` valid.
    let is_copied_with = |top: &Name, path: &Name| {
        copy.is_some_and(|(_, to)| top.is_under(to))
            && draft.files().get(path).is_some_and(|file| {
                !file.changes_content && moved(&file.original.path, copy) == *path
            })
    };
    let paths = changed.map(|(path, _)| path).chain(written);
    let mut dropped = Vec::new();
    for renewal in record::record_updates(draft.target(), paths, is_copied_with)? {
        draft.write(&renewal.record, renewal.text);
        for signature in &renewal.signatures {
            draft.remove(signature);
        }
        dropped.extend(renewal.signatures);
    }
    Ok(dropped)
}
