//! Plans the text files that `bundle` adds to a wheel: a launcher script for each program that has
//! moved, an SBOM that lists the copied libraries, and the licenses of those libraries.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{ChangeNote, FileChange, Name, Obstacle};
use crate::package::wheel::{self, sbom, scripts};
use crate::package::{licenses, provenance};
use crate::repair::Draft;
use crate::repair::relocation::{Relocated, make_dir};

#[derive(Default)]
pub struct WheelFiles {
    pub changes: Vec<FileChange>,
    /// The file names of the copied libraries for which no license file was found.
    pub unlicensed: Vec<Name>,
}

impl WheelFiles {
    fn add(
        &mut self,
        draft: &mut Draft,
        path: Name,
        text: Vec<u8>,
        note: ChangeNote,
    ) -> Result<(), Obstacle> {
        make_dir(draft, &path.parent())?;
        draft.write(&path, text);
        self.changes.push(FileChange {
            path,
            notes: vec![note],
            ..FileChange::default()
        });
        Ok(())
    }
}

/// `top` is the wheel's top directory. A file that has moved within the wheel is a program.
pub fn plan(draft: &mut Draft, top: &Name, relocated: &Relocated) -> Result<WheelFiles, Obstacle> {
    let (mut written, mut copies) = (WheelFiles::default(), Vec::new());
    for (old, new) in relocated.new_paths.iter().filter(|(old, new)| old != new) {
        let path_in_wheel = new.relative_to(top);
        if old.is_under(top) {
            let script = scripts::launcher_script(&path_in_wheel);
            let note = ChangeNote::StartsMovedProgram(path_in_wheel);
            written.add(draft, old.clone(), script, note)?;
        } else if let Some(plan) = draft.files().get(new)
            && plan.original.path == *old
            && let Some(sha256) = relocated.hashes.content_hash(old)
        {
            copies.push(sbom::Copied {
                source: old.clone(),
                sha256,
                place: path_in_wheel,
            });
        }
    }
    let target = draft.target();
    if copies.is_empty() {
        return Ok(written);
    }
    let Some(metadata) = wheel::sole_metadata_dir(target, top) else {
        return Ok(written);
    };
    let sources: Vec<&Name> = copies.iter().map(|copy| &copy.source).collect();
    let packages = provenance::packages_of(target, &sources);
    let (mut texts, mut licensed_packages) = (BTreeMap::new(), BTreeSet::new());
    for source in sources {
        if let Some(package) = packages.get(source) {
            if licensed_packages.contains(&package.name) {
                continue;
            }
            let files = licenses::of(target, package);
            if !files.is_empty() {
                texts.extend(files);
                licensed_packages.insert(&package.name);
                continue;
            }
        }
        if !licenses::has_framework_license(target, source) {
            written.unlicensed.push(source.leaf());
        }
    }
    let (path, list) = sbom::with_copies(target, &metadata, &copies, &packages);
    written.add(draft, path, list, ChangeNote::ListsCopies)?;
    for (name, text) in texts {
        let path = metadata.join("licenses/bundled").join(name);
        written.add(draft, path, text, ChangeNote::IsLicense)?;
    }
    Ok(written)
}
