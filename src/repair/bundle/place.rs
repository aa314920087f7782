//! Where each outside library goes, and the copying.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::resolve::Needs;
use crate::loader::{Machine, Subject};
use crate::model::{Image, Name, Obstacle};
use crate::package::{Package, app};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::repair::relocate::{Item, contents};
use crate::target::{Case, FolderOrigin, Source};

/// Plans the copies, and returns every member's new path by its old one. What one of `links` leads to takes that
/// link's place, and what an earlier run copied is used again.
pub fn copy_in(
    draft: &mut Draft,
    package: &Package,
    folder: &Name,
    needs: &Needs,
    links: &[(Name, Name)],
) -> Result<BTreeMap<Name, Name>, Obstacle> {
    let (inside, outside): (Vec<&Name>, Vec<&Name>) = needs
        .members
        .keys()
        .partition(|path| path.is_under(package.top()));
    // The loader reuses a loaded library by its name alone, so a name must be new to the whole tree, in any letter case.
    let present = draft.target().paths_in(folder);
    let taken = present
        .iter()
        .chain(inside.iter().copied())
        .map(|path| path.leaf().case_folded())
        .collect();
    let mut copier = Copier {
        draft,
        package,
        folder,
        taken,
        frameworks: BTreeMap::new(),
    };
    let mut places: BTreeMap<Name, Name> = inside
        .into_iter()
        .map(|path| (path.clone(), path.clone()))
        .collect();
    for path in outside {
        let library = copier
            .draft
            .machine()
            .subject(path)
            .map_err(|why| Obstacle::Unreadable(path.clone(), why))?;
        let link = links
            .iter()
            .find(|(_, end)| end == path)
            .map(|(link, _)| link);
        places.insert(path.clone(), copier.place(&library, link, needs)?);
    }
    Ok(places)
}

struct Copier<'a, 'm> {
    draft: &'a mut Draft<'m>,
    package: &'a Package,
    folder: &'a Name,
    /// The file names in use, case-folded.
    taken: HashSet<Name>,
    /// The copy of each framework that has one so far.
    frameworks: BTreeMap<Name, Name>,
}

impl Copier<'_, '_> {
    fn place(
        &mut self,
        library: &Subject,
        link: Option<&Name>,
        needs: &Needs,
    ) -> Result<Name, Obstacle> {
        let path = &library.file.path;
        let framework = app::enclosing_framework(path);
        if let Some(link) = link.filter(|_| framework.is_none()) {
            self.copy_file(FilePlan::of(library.file.clone()), link)?;
            return Ok(link.clone());
        }
        // The name that clients use, such as libz.1.dylib, rather than the file behind the link.
        let own_name = library
            .install_name()
            .map(Name::leaf)
            .filter(|name| name.contains(&b'.') && !name.starts_with(b"."));
        let mut leaf = own_name.unwrap_or_else(|| path.leaf());
        let usual = self.folder.join(framework.as_ref().map_or_else(
            || leaf.clone(),
            |framework| path.relative_to(&framework.parent()),
        ));
        if needs.members.contains_key(&usual) && is_same_code(self.draft.machine(), library, &usual)
        {
            return Ok(usual);
        }
        if let Some(framework) = framework {
            return Ok(path.moved(&framework, &self.place_framework(&framework, library)?));
        }
        while !self.taken.insert(leaf.case_folded()) {
            let dot = leaf.find_byte(b'.').unwrap_or(leaf.len());
            leaf = Name::concat(&[
                &leaf[..dot],
                b"-",
                self.short_hash(library)?.as_bytes(),
                &leaf[dot..],
            ]);
        }
        self.draft.folder(self.folder);
        self.copy_file(FilePlan::of(library.file.clone()), &self.folder.join(&leaf))?;
        Ok(self.folder.join(leaf))
    }

    /// A framework cannot be renamed, so a second of one name goes in a subfolder.
    fn place_framework(&mut self, framework: &Name, library: &Subject) -> Result<Name, Obstacle> {
        if let Some(copy) = self.frameworks.get(framework) {
            return Ok(copy.clone());
        }
        let is_free = self.taken.insert(framework.leaf().case_folded());
        let copy = if is_free {
            self.folder.clone()
        } else {
            self.folder.join(self.short_hash(library)?)
        }
        .join(framework.leaf());
        for (path, item) in contents(self.draft, framework)? {
            match item {
                Item::Link(text) => {
                    self.copy_framework_link(framework, &path, text, &path.moved(framework, &copy))?
                }
                other => self.copy_item(other, &path.moved(framework, &copy))?,
            }
        }
        self.frameworks.insert(framework.clone(), copy.clone());
        Ok(copy)
    }

    fn copy_framework_link(
        &mut self,
        framework: &Name,
        link: &Name,
        text: Name,
        copy: &Name,
    ) -> Result<(), Obstacle> {
        let Ok(end) = self
            .draft
            .target()
            .lookup(link, Case::Exact)
            .map(|found| found.path)
        else {
            return Ok(());
        };
        if end.is_under(framework) {
            let stays =
                !text.is_absolute() && link.parent().join(&text).normalized().is_under(framework);
            if self.package.keeps_links() {
                self.draft.link(
                    copy,
                    if stays {
                        text
                    } else {
                        end.relative_to(&link.parent())
                    },
                );
            }
        } else if !framework.is_under(&end) {
            // A link that leaves the framework would dangle on another machine.
            for (path, item) in contents(self.draft, &end)? {
                self.copy_item(item, &path.moved(&end, copy))?;
            }
        }
        Ok(())
    }

    fn copy_item(&mut self, item: Item, to: &Name) -> Result<(), Obstacle> {
        match item {
            Item::Folder(origin) => self
                .draft
                .copy_folder(origin.map(FolderOrigin::writable_by_owner), to),
            Item::File(plan) => self.copy_file(plan, to)?,
            Item::Written(content) => self.draft.write(to, content),
            Item::Link(text) => self.draft.link(to, text),
        }
        Ok(())
    }

    /// Homebrew's files are read-only, which would trip whoever signs or removes the copy.
    fn copy_file(&mut self, plan: FilePlan, to: &Name) -> Result<(), Obstacle> {
        let copy = self.draft.put(
            to,
            FilePlan {
                mode: plan.mode & 0o777 | 0o200,
                ..plan
            },
        );
        copy.map_err(|error| Obstacle::Edit {
            file: to.leaf(),
            error,
            more_room_possible: false,
        })
    }

    fn short_hash(&self, library: &Subject) -> Result<String, Obstacle> {
        let hash = self
            .draft
            .target()
            .open(&library.file)
            .and_then(|source| source.fingerprint());
        let hash =
            hash.map_err(|error| Obstacle::Unreadable(library.file.path.clone(), error.into()))?;
        Ok(format!("{:08x}", hash as u32))
    }
}

/// Whether two files differ at most in their load commands and signatures.
fn is_same_code(machine: &Machine, library: &Subject, other: &Name) -> bool {
    machine.subject(other).is_ok_and(|other| {
        code(machine, library).is_some_and(|ours| Some(ours) == code(machine, &other))
    })
}

fn code(machine: &Machine, file: &Subject) -> Option<Vec<Vec<u8>>> {
    let source = machine.target.open(&file.file).ok()?;
    file.binary
        .images
        .iter()
        .map(|image| code_of_slice(&*source, image))
        .collect()
}

fn code_of_slice(source: &dyn Source, image: &Image) -> Option<Vec<u8>> {
    let macho = image.macho()?;
    let start = 32 + u64::from(macho.commands_size) + macho.header_room;
    let end = if macho.tables.signature.is_empty() {
        image.size
    } else {
        macho.tables.signature.start
    };
    source.read(image.offset + start..image.offset + end).ok()
}
