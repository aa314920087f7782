//! Edits to the names in the dynamic section. A string is never overwritten, since linkers let one string end another.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_STRSZ, DT_VERNEED, Dyn};
use goblin::elf::program_header::{PF_X, PT_GNU_STACK, PT_INTERP};
use memchr::memmem;

use super::grow::{self, Tables};
use super::headers::{Dynamic, Headers, Window, read_at};
use super::image::{self, DT_AUXILIARY, DT_FILTER, split_run_path};
use super::layout::{Layout, refused};
use super::versions;
use crate::format::{EditError, until_nul};
use crate::model::{Edit, Image, Kind, Name, Unreadable};
use crate::vfs::{Rewrite, Rewritten, Source};

pub fn edit(source: &dyn Source, image: &Image, edits: &[Edit]) -> Result<Rewrite, EditError> {
    let interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
    match image.kind {
        Kind::Other(what) => return Err(refused(format!("it is {what}"))),
        Kind::Executable if interpreter.is_none() => {
            return Err(refused("it is statically linked"));
        }
        // It finds its own tables before it can read any header.
        _ if image
            .install_name
            .as_ref()
            .is_some_and(|name| name.starts_with(b"ld-linux") || name.starts_with(b"ld64.")) =>
        {
            return Err(refused("it is the loader itself"));
        }
        _ => {}
    }
    let mut layout = Layout::read(source)?;
    let mut names = Names::read(source, &layout.headers, image)?;
    let (old_dynamic, old_len) = (names.dynamic.clone(), names.strings.len());
    for edit in edits {
        names.apply(edit)?;
    }
    names.store_renames()?;
    names.store_run_path()?;
    if edits.contains(&Edit::ForceRpath) {
        names.force_rpath();
    }
    let intended = names.listing();
    let strings_grew = names.strings.len() > old_len;
    let new_interpreter = names.interpreter.filter(|new| Some(new) != interpreter);
    if names.dynamic != old_dynamic || strings_grew || new_interpreter.is_some() {
        for (field, offset) in names.version_files {
            layout.write_word(field, offset as u32)?;
        }
        let tables = Tables {
            dynamic: names.dynamic,
            strings: strings_grew.then_some(names.strings),
            old_strings: names.strings_at,
            clears_old_tables: edits.contains(&Edit::ClearOldTables),
            interpreter: new_interpreter,
        };
        grow::store(&mut layout, tables)?;
    }
    if edits.contains(&Edit::AlignSegments) {
        layout.align_segments()?;
    }
    if edits.contains(&Edit::ClearExecutableStack) {
        let segments = layout.headers.segments.iter_mut();
        segments
            .filter(|segment| segment.p_type == PT_GNU_STACK)
            .for_each(|stack| stack.p_flags &= !PF_X);
    }
    let (rewrite, headers) = layout.finish()?;
    let new = Rewritten {
        old: source,
        rewrite,
    };
    // In a damaged file two tables can share bytes, so that writing one spoils the other.
    match read_back(&new) {
        Ok(found) if found == (image.kind, headers, intended) => Ok(new.rewrite),
        Err(error @ EditError::Unreadable(Unreadable::Io(_))) => Err(error),
        _ => Err(refused(
            "its tables overlap, so it would not read back as it was written",
        )),
    }
}

fn read_back(source: &dyn Source) -> Result<(Kind, Headers, Listing), EditError> {
    let (image, headers) = (image::read(source)?, Headers::read(source)?);
    let listing = Names::read(source, &headers, &image)?.listing();
    Ok((image.kind, headers, listing))
}

/// Each name that an edit can change, after the tag that leads to it.
type Listing = Vec<(u64, Name)>;

struct Names {
    is_library: bool,
    dynamic: Dynamic,
    strings: Vec<u8>,
    strings_at: Range<u64>,
    /// Each `vn_file` field's place in the file, and its value.
    version_files: Vec<(u64, u64)>,
    interpreter: Option<Name>,
    /// Renamed dependencies, by the name in the table. Only the last of a series of names is stored.
    renames: BTreeMap<Name, Name>,
    /// The table is searched once for a name, however many entries take it.
    interned: BTreeMap<Name, u64>,
    /// The entries of a run path that has been changed. Only the last of a series of lists is stored.
    run_path: Option<Vec<Name>>,
}

impl Names {
    fn read(source: &dyn Source, headers: &Headers, image: &Image) -> Result<Self, EditError> {
        let as_mapped = Headers::read_as_mapped(source)?;
        let dynamic = as_mapped.dynamic(source)?;
        let strings_at = as_mapped.strings(&dynamic)?;
        let lies_in_segments = headers.dynamic(source).is_ok()
            && (dynamic.get(DT_STRSZ).is_none()
                || headers.strings(&dynamic).as_ref() == Ok(&strings_at));
        if !lies_in_segments {
            return Err(refused(
                "its dynamic section or string table runs past the end of its segment",
            ));
        }
        let strings_at = headers.strings(&dynamic)?;
        let strings = read_at(
            source,
            strings_at.start,
            strings_at.end - strings_at.start,
            "the string table",
        )?;
        let window = &mut Window::new(source, strings_at.clone(), "the string table");
        let needs = versions::needs(source, headers, &dynamic, window)?;
        Ok(Self {
            is_library: image.kind == Kind::Library,
            dynamic,
            strings,
            strings_at,
            version_files: needs
                .iter()
                .map(|record| (record.file_field, record.file_offset))
                .collect(),
            interpreter: image.elf().and_then(|elf| elf.interpreter.clone()),
            renames: BTreeMap::new(),
            interned: BTreeMap::new(),
            run_path: None,
        })
    }

    fn text(&self, offset: u64) -> &[u8] {
        until_nul(self.strings.get(offset as usize..).unwrap_or_default())
    }

    fn listing(&self) -> Listing {
        let libraries = self
            .dynamic
            .entries
            .iter()
            .filter(|e| matches!(e.d_tag, DT_NEEDED | DT_FILTER | DT_AUXILIARY));
        let offsets = (libraries.map(|entry| (entry.d_tag, entry.d_val)))
            .chain(
                [DT_SONAME, DT_RPATH, DT_RUNPATH]
                    .into_iter()
                    .filter_map(|tag| Some((tag, self.dynamic.get(tag)?))),
            )
            .chain(
                self.version_files
                    .iter()
                    .map(|&(_, offset)| (DT_VERNEED, offset)),
            );
        let interpreter = self
            .interpreter
            .clone()
            .map(|path| (PT_INTERP.into(), path));
        offsets
            .map(|(tag, offset)| (tag, Name::new(self.text(offset))))
            .chain(interpreter)
            .collect()
    }

    /// The offset of `text`, which is added to the table unless it ends a string that is there.
    fn intern(&mut self, text: &[u8]) -> Result<u64, EditError> {
        if text.is_empty() || text.contains(&0) {
            return Err(refused(
                "a name or run path cannot be empty or hold a NUL byte",
            ));
        }
        if let Some(&offset) = self.interned.get(text) {
            return Ok(offset);
        }
        let terminated = [text, b"\0"].concat();
        let offset = memmem::find(&self.strings, &terminated).unwrap_or(self.strings.len());
        if offset == self.strings.len() {
            self.strings.extend(terminated);
        }
        self.interned.insert(Name::new(text), offset as u64);
        Ok(offset as u64)
    }

    fn apply(&mut self, edit: &Edit) -> Result<(), EditError> {
        match edit {
            Edit::SetInstallName(name) if self.is_library => self.set(DT_SONAME, name)?,
            Edit::AddDependency(name) => self.add_dependency(name)?,
            Edit::RemoveDependency(name) => self.remove_dependency(name)?,
            Edit::ChangeDependency { old, new } => self.change_dependency(old, new),
            Edit::AddRpath(new) if new.is_empty() => {
                return Err(refused("a run path cannot be empty"));
            }
            Edit::AddRpath(new) => self.change_run_path(|entries| {
                for entry in split_run_path(new) {
                    if !entries.contains(&entry) {
                        entries.push(entry);
                    }
                }
            }),
            Edit::DeleteRpath(old) => self.change_run_path(|entries| {
                if let Some(index) = entries.iter().position(|entry| entry == old) {
                    entries.remove(index);
                }
            }),
            Edit::ChangeRpath { old, new } => self.change_run_path(|entries| {
                if let Some(index) = entries.iter().position(|entry| entry == old) {
                    entries[index] = new.clone();
                    let mut is_first = true;
                    entries.retain(|entry| entry != new || std::mem::take(&mut is_first));
                }
            }),
            Edit::DropRepeatedRpaths => self.change_run_path(|entries| {
                let mut seen = foldhash::HashSet::default();
                entries.retain(|entry| seen.insert(entry.clone()));
            }),
            _ => {}
        }
        Ok(())
    }

    /// After the last `DT_NEEDED`, so that a new library takes no symbol away from an old one.
    fn insert(&mut self, d_tag: u64, d_val: u64) {
        let entries = &mut self.dynamic.entries;
        let at = entries
            .iter()
            .rposition(|entry| entry.d_tag == DT_NEEDED)
            .map_or(0, |last| last + 1);
        entries.insert(at, Dyn { d_tag, d_val });
    }

    fn set(&mut self, tag: u64, text: &[u8]) -> Result<(), EditError> {
        match self.dynamic.get(tag) {
            Some(old) if self.text(old) == text => {}
            Some(_) => {
                let offset = self.intern(text)?;
                self.dynamic
                    .entries
                    .iter_mut()
                    .filter(|entry| entry.d_tag == tag)
                    .for_each(|entry| entry.d_val = offset);
            }
            None => {
                let offset = self.intern(text)?;
                self.insert(tag, offset);
            }
        }
        Ok(())
    }

    fn add_dependency(&mut self, name: &Name) -> Result<(), EditError> {
        self.store_renames()?;
        if !self
            .dynamic
            .entries
            .iter()
            .any(|entry| entry.d_tag == DT_NEEDED && self.text(entry.d_val) == &**name)
        {
            let offset = self.intern(name)?;
            self.insert(DT_NEEDED, offset);
        }
        Ok(())
    }

    fn remove_dependency(&mut self, name: &Name) -> Result<(), EditError> {
        self.store_renames()?;
        if self
            .version_files
            .iter()
            .any(|&(_, file)| self.text(file) == &**name)
        {
            return Err(refused(format!(
                "it needs versions of {name}, so it cannot do without it"
            )));
        }
        let mut entries = std::mem::take(&mut self.dynamic.entries);
        entries.retain(|entry| entry.d_tag != DT_NEEDED || self.text(entry.d_val) != &**name);
        self.dynamic.entries = entries;
        Ok(())
    }

    fn change_dependency(&mut self, old: &Name, new: &Name) {
        self.renames
            .values_mut()
            .filter(|name| *name == old)
            .for_each(|name| *name = new.clone());
        self.renames
            .entry(old.clone())
            .or_insert_with(|| new.clone());
    }

    /// The version need is renamed with the entry, or it would be orphaned.
    fn store_renames(&mut self) -> Result<(), EditError> {
        let mut renames = std::mem::take(&mut self.renames);
        renames.retain(|old, new| old != new);
        if let Some(new) = self.interpreter.as_ref().and_then(|old| renames.get(old)) {
            self.interpreter = Some(new.clone());
        }
        for index in 0..self.dynamic.entries.len() {
            let Dyn { d_tag, d_val } = self.dynamic.entries[index];
            if matches!(d_tag, DT_NEEDED | DT_FILTER | DT_AUXILIARY)
                && let Some(new) = renames.get(self.text(d_val))
            {
                self.dynamic.entries[index].d_val = self.intern(new)?;
            }
        }
        for index in 0..self.version_files.len() {
            let Some((old, new)) = renames.get_key_value(self.text(self.version_files[index].1))
            else {
                continue;
            };
            if new.contains(&b'$') {
                return Err(refused(format!(
                    "it needs versions of {old}, and ld.so expands no $ token in those"
                )));
            }
            self.version_files[index].1 = self.intern(new)?;
        }
        Ok(())
    }

    fn run_path_tag(&self) -> u64 {
        // A first DT_RUNPATH would cut a library off from the DT_RPATHs that it inherits. A program inherits none.
        let existing = [DT_RUNPATH, DT_RPATH]
            .into_iter()
            .find(|&tag| self.dynamic.get(tag).is_some());
        existing.unwrap_or(if self.is_library {
            DT_RPATH
        } else {
            DT_RUNPATH
        })
    }

    fn stored_run_path(&self) -> Vec<Name> {
        let offset = self.dynamic.get(self.run_path_tag());
        offset.map_or_else(Vec::new, |offset| split_run_path(self.text(offset)))
    }

    fn change_run_path(&mut self, change: impl FnOnce(&mut Vec<Name>)) {
        let mut entries = self
            .run_path
            .take()
            .unwrap_or_else(|| self.stored_run_path());
        let had_some = !entries.is_empty();
        change(&mut entries);
        match &mut entries[..] {
            // Both tags go: a DT_RPATH that was ignored must not come into force.
            [] if had_some => self
                .dynamic
                .entries
                .retain(|entry| !matches!(entry.d_tag, DT_RPATH | DT_RUNPATH)),
            [only] if only.is_empty() => *only = ".".into(),
            _ => {}
        }
        self.run_path = Some(entries);
    }

    fn force_rpath(&mut self) {
        if self.dynamic.get(DT_RUNPATH).is_some() {
            let entries = &mut self.dynamic.entries;
            entries.retain(|entry| entry.d_tag != DT_RPATH);
            for entry in entries.iter_mut().filter(|one| one.d_tag == DT_RUNPATH) {
                entry.d_tag = DT_RPATH;
            }
        }
    }

    fn store_run_path(&mut self) -> Result<(), EditError> {
        match self.run_path.take() {
            Some(entries) if entries != self.stored_run_path() => {
                self.set(self.run_path_tag(), &bstr::join(":", &entries))
            }
            _ => Ok(()),
        }
    }
}
