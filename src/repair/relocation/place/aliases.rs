//! Creates aliases. An *alias* is a further path that a copied file must have, because a link led
//! to the original or because `dlopen` uses that name.

use super::files::already_exists;
use super::{Alias, Copier, Placement, link_text};
use crate::model::{Name, Obstacle};
use crate::repair::Draft;

/// Creates each alias as a symbolic link.
pub(super) fn link(draft: &mut Draft, placement: &Placement) -> Result<(), Obstacle> {
    for (alias, new_path) in missing_aliases(draft, placement)? {
        draft.link(&alias, link_text(&new_path, &alias));
    }
    Ok(())
}

/// Creates each alias as another copy, because a packed wheel cannot hold links. Call this after
/// the files are edited.
pub fn copy_to_aliases(draft: &mut Draft, placement: &Placement) -> Result<(), Obstacle> {
    for (alias, new_path) in missing_aliases(draft, placement)? {
        if let Some(plan) = draft.plan_of(&new_path) {
            let copy = draft.put(&alias, plan);
            copy.map_err(|error| Obstacle::of_edit(&alias, error))?;
        }
    }
    Ok(())
}

/// The aliases that do not exist yet, each with the new path of its file.
fn missing_aliases(draft: &Draft, placement: &Placement) -> Result<Vec<(Name, Name)>, Obstacle> {
    let mut missing = Vec::new();
    for Alias { path, file } in &placement.aliases {
        let new_path = match placement.new_paths.get(file) {
            Some(new_path) => new_path.clone(),
            None => placement.in_copied_dir(file).unwrap_or(file.clone()),
        };
        if !already_exists(draft.machine(), draft.plan_of(&new_path).as_ref(), path)? {
            missing.push((path.clone(), new_path));
        }
    }
    Ok(missing)
}

impl Copier<'_, '_> {
    /// In a wheel, each link to a library becomes another copy of it. Clients load the soname, so
    /// this makes the copy with that name the one that is edited, and the other an alias of it.
    pub(super) fn prefer_sonames(&mut self) -> Result<(), Obstacle> {
        if self.job.package.keeps_links() {
            return Ok(());
        }
        for index in 0..self.placement.aliases.len() {
            let alias = self.placement.aliases[index].clone();
            let Some(new_path) = self.placement.new_paths.get(&alias.file).cloned() else {
                continue;
            };
            let file = self.draft.machine().subject(&new_path).ok();
            let soname = file.and_then(|file| file.install_name().map(Name::leaf));
            if alias.path != new_path
                && soname.is_some_and(|soname| new_path.parent().join(soname) == alias.path)
                && let Some(plan) = self.draft.files().get(&new_path).cloned()
            {
                self.copy_if_missing(plan, &alias.path)?;
                self.draft.remove(&new_path);
                self.placement.aliases[index].path = new_path;
                self.placement.new_paths.insert(alias.file, alias.path);
            }
        }
        Ok(())
    }
}
