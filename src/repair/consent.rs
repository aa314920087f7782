//! What the user has agreed to, and the changes that need it.

use super::Draft;
use crate::loader::Loader;
use crate::model::{Change, Edit, Name, Obstacle};
use crate::package::owner_of;
use crate::target::Target;

#[derive(Clone, Default)]
pub struct Consent {
    pub resign: bool,
    /// Sealing resources that differ from their old seal. `resign` includes this.
    pub seal_any_resources: bool,
    pub clear_execstack: bool,
    pub replace_certificate: bool,
    pub edit_managed: bool,
    pub drop_build_rpaths: bool,
    pub drop_optional_commands: bool,
    /// The changes go into a copy of this file or folder, and nothing else may change.
    pub only_within: Option<Name>,
    /// The files are to be shipped. So their own libraries win over the system's, and no link is made, since not every
    /// way of packing keeps links.
    pub portable: bool,
}

impl Consent {
    /// Whether this kind of change is allowed, to whichever file.
    pub(super) fn allows(&self, change: &Change) -> Result<(), Obstacle> {
        match change {
            Change::Edit {
                edit: Edit::Resign, ..
            } if !self.resign => Err(Obstacle::NeedsResign),
            Change::Edit {
                edit: Edit::ClearExecutableStack,
                ..
            } if !self.clear_execstack => Err(Obstacle::NeedsStackConsent),
            Change::Link { path, .. } if self.portable => Err(Obstacle::NeedsLink(path.clone())),
            _ => Ok(()),
        }
    }

    pub(super) fn allows_changing(
        &self,
        target: &Target,
        loader: &dyn Loader,
        path: &Name,
    ) -> Result<(), Obstacle> {
        match &self.only_within {
            Some(copied) if path.is_under(copied) => Ok(()),
            Some(_) => Err(Obstacle::OutsideCopy(path.clone())),
            None if loader.is_system(path) => Err(Obstacle::BelongsToSystem {
                path: path.clone(),
                can_be_copied: !self.portable,
            }),
            None if self.edit_managed => Ok(()),
            None => owner_of(target, path)
                .map_or(Ok(()), |owner| Err(Obstacle::OwnedBy(path.clone(), owner))),
        }
    }

    pub(super) fn allows_signatures(&self, draft: &Draft) -> Result<(), Obstacle> {
        draft
            .files()
            .keys()
            .try_for_each(|path| self.allows_signature(draft, path))
    }

    /// Whether an edit voids a certificate shows only once it has been made.
    pub(super) fn allows_signature(&self, draft: &Draft, path: &Name) -> Result<(), Obstacle> {
        match draft.files().get(path) {
            Some(plan) if plan.voids_certificate && !self.replace_certificate => {
                Err(Obstacle::NeedsCertificateConsent(path.clone()))
            }
            _ => Ok(()),
        }
    }
}
