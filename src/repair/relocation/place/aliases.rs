//! An *alias* is another path that a copied file has to have, since a link led to it or `dlopen` asks for that name.

use super::files::is_there;
use super::{Copier, Places, way_to};
use crate::model::{Name, Obstacle};
use crate::repair::Draft;

pub(super) fn link(draft: &mut Draft, places: &Places) -> Result<(), Obstacle> {
    for (alias, place) in missing_aliases(draft, places)? {
        draft.link(&alias, way_to(&place, &alias));
    }
    Ok(())
}

/// A packed wheel cannot hold a link, and gets another copy of the file once that is edited.
pub fn copy_to_aliases(draft: &mut Draft, places: &Places) -> Result<(), Obstacle> {
    for (alias, place) in missing_aliases(draft, places)? {
        if let Some(plan) = draft.plan_of(&place) {
            let copy = draft.put(&alias, plan);
            copy.map_err(|error| Obstacle::of_edit(&alias, error))?;
        }
    }
    Ok(())
}

/// Each with the place of its file.
fn missing_aliases(draft: &Draft, places: &Places) -> Result<Vec<(Name, Name)>, Obstacle> {
    let mut missing = Vec::new();
    for (alias, old) in &places.aliases {
        let place = places.members.get(old).cloned();
        let place = place.or_else(|| places.of_dir(old)).unwrap_or(old.clone());
        if !is_there(draft.machine(), draft.plan_of(&place).as_ref(), alias)? {
            missing.push((alias.clone(), place));
        }
    }
    Ok(missing)
}

impl Copier<'_, '_> {
    /// In a wheel each link to a library becomes another copy of it. Clients ask for the soname, so the copy of that name
    /// counts as the library itself.
    pub(super) fn prefer_sonames(&mut self) -> Result<(), Obstacle> {
        if self.job.package.keeps_links() {
            return Ok(());
        }
        for index in 0..self.places.aliases.len() {
            let (alias, library) = self.places.aliases[index].clone();
            let Some(place) = self.places.members.get(&library).cloned() else {
                continue;
            };
            let file = self.draft.machine().subject(&place).ok();
            let soname = file.and_then(|file| file.install_name().map(Name::leaf));
            if alias != place
                && soname.is_some_and(|soname| place.parent().join(soname) == alias)
                && let Some(plan) = self.draft.files().get(&place).cloned()
            {
                self.copy_unless_there(plan, &alias)?;
                self.draft.remove(&place);
                self.places.aliases[index].0 = place;
                self.places.members.insert(library, alias);
            }
        }
        Ok(())
    }
}
