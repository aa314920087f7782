//! Where each outside library goes, and the copying.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::identity::{Hashes, is_same_code};
use super::resolve::Needs;
use crate::loader::Subject;
use crate::model::{Format, Kind, Name, Obstacle};
use crate::package::wheel::scripts;
use crate::package::{self, Package, app};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::repair::relocate::{Item, contents};
use crate::target::{Case, FolderOrigin};

/// Plans the copies, and returns every member's new path by its old one. What one of `links` leads to takes that
/// link's place, and what an earlier run copied is used again.
pub fn copy_in(
    draft: &mut Draft,
    package: &Package,
    folder: &Name,
    needs: &Needs,
    hashes: &Hashes,
    links: &[&(Name, Name)],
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
        needs,
        hashes,
        taken,
        frameworks: BTreeMap::new(),
    };
    let mut places = BTreeMap::new();
    for path in inside {
        places.insert(path.clone(), copier.place_own(path)?);
    }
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
        places.insert(path.clone(), copier.place(&library, link)?);
    }
    Ok(places)
}

struct Copier<'a, 'm> {
    draft: &'a mut Draft<'m>,
    package: &'a Package,
    folder: &'a Name,
    needs: &'a Needs,
    hashes: &'a Hashes,
    /// The file names in use, case-folded.
    taken: HashSet<Name>,
    /// The copy of each framework that has one so far.
    frameworks: BTreeMap<Name, Name>,
}

impl Copier<'_, '_> {
    /// A file of the tree stays, unless it is a wheel's script that has to move in with its libraries.
    fn place_own(&mut self, path: &Name) -> Result<Name, Obstacle> {
        let needs_others = self.needs.members[path]
            .renames
            .values()
            .any(|library| !package::stay_together(path, library));
        let place =
            scripts::place_among_packages(self.package.top(), path).filter(|_| needs_others);
        let program = self
            .draft
            .machine()
            .subject(path)
            .ok()
            .filter(|file| file.binary.kind() == Kind::Executable);
        let Some((place, program)) = place
            .zip(program)
            .filter(|(place, _)| self.draft.target().entry(place).is_err())
        else {
            return Ok(path.clone());
        };
        super::make_folder(self.draft, &place.parent())?;
        // An installer makes a script executable whatever its mode was.
        self.copy_file(
            FilePlan {
                mode: 0o755,
                ..FilePlan::of(program.file)
            },
            &place,
        )?;
        Ok(place)
    }

    /// The tree's own copy of an ELF library, which the loader takes for the same by its name.
    fn own_twin(&self, library: &Subject) -> Option<Name> {
        let (machine, name) = (self.draft.machine(), library.install_name()?);
        let own =
            self.needs.members.keys().filter(|path| {
                path.is_under(self.package.top()) && !package::is_installed_apart(path)
            });
        let mut namesakes = own
            .filter_map(|path| machine.subject(path).ok())
            .filter(|own| own.install_name() == Some(name));
        namesakes
            .find(|own| is_same_code(machine, library, own))
            .map(|own| own.file.path)
    }

    fn place(&mut self, library: &Subject, link: Option<&Name>) -> Result<Name, Obstacle> {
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
        if library.binary.format() == Format::Elf {
            if let Some(twin) = self.own_twin(library) {
                return Ok(twin);
            }
            // Wheels meet in one process, where only one library can have a name.
            if let Some(hash) = self.hashes.for_name(self.needs, path) {
                leaf = with_hash(&leaf, &hash);
            }
        }
        let usual = self.folder.join(framework.as_ref().map_or_else(
            || leaf.clone(),
            |framework| path.relative_to(&framework.parent()),
        ));
        let machine = self.draft.machine();
        let is_placed =
            self.needs.members.contains_key(&usual) || self.draft.files().contains_key(&usual);
        if is_placed
            && machine
                .subject(&usual)
                .is_ok_and(|earlier| is_same_code(machine, library, &earlier))
        {
            return Ok(usual);
        }
        if let Some(framework) = framework {
            return Ok(path.moved(&framework, &self.place_framework(&framework, library)?));
        }
        while !self.taken.insert(leaf.case_folded()) {
            leaf = with_hash(&leaf, &self.short_hash(library)?);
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
                _ if self.is_in_unused_version(&path) => {}
                Item::Link(text) => {
                    self.copy_framework_link(framework, &path, text, &path.moved(framework, &copy))?
                }
                other => self.copy_item(other, &path.moved(framework, &copy))?,
            }
        }
        self.frameworks.insert(framework.clone(), copy.clone());
        Ok(copy)
    }

    /// A wheel takes only the versions of a framework that it loads.
    fn is_in_unused_version(&self, path: &Name) -> bool {
        let real = self
            .draft
            .target()
            .lookup(path, Case::Exact)
            .map_or(path.clone(), |found| found.path);
        let version = app::version_folder(&real).filter(|_| self.package.is_wheel());
        version.is_some_and(|version| {
            !self
                .needs
                .members
                .keys()
                .any(|member| member.is_under(&version))
        })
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

/// `libz-1a2b3c4d.so.1` for `libz.so.1`.
fn with_hash(leaf: &Name, hash: &str) -> Name {
    let dot = leaf.find_byte(b'.').unwrap_or(leaf.len());
    Name::concat(&[&leaf[..dot], b"-", hash.as_bytes(), &leaf[dot..]])
}
