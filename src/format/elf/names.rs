//! Applies edits to the names in an ELF file: its soname, needed libraries, RPATH or RUNPATH, and
//! interpreter. It works on copies of the dynamic section and string table, which `edit` stores.
//!
//! A new string is appended to the table. An old string is never overwritten, because linkers merge
//! strings that share a suffix. Renames and rpath changes stay *pending* until they are *flushed*
//! to the tables, so that a name which a later edit changes again never takes up space.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_STRSZ, DT_VERNEED, Dyn};
use goblin::elf::program_header::PT_INTERP;
use memchr::memmem;

use super::headers::{Dynamic, Headers};
use super::image::{LIBRARY_TAGS, split_rpath};
use super::table_reader::TableReader;
use super::versions::{self, NeedRecord};
use crate::format::{EditError, rejected, until_nul};
use crate::model::{Edit, Image, Kind, Name};

/// Every name that an edit can change, with the tag of the entry that refers to it.
pub type TaggedNames = Vec<(u64, Name)>;

pub struct Names {
    is_library: bool,
    pub dynamic: Dynamic,
    /// The content of the string table.
    pub strings: Vec<u8>,
    /// The string table's range in the original file.
    pub old_strings: Range<u64>,
    /// The records of `DT_VERNEED`, each of which names a library again.
    pub version_needs: Vec<NeedRecord>,
    pub interpreter: Option<Name>,
    /// The offsets of strings that were already looked up or added.
    interned: BTreeMap<Name, u64>,
    /// The new names of dependencies, keyed by the name in the string table.
    pending_renames: BTreeMap<Name, Name>,
    pending_rpath: Option<Vec<Name>>,
}

impl Names {
    pub fn read(headers: &Headers, image: &Image) -> Result<Self, EditError> {
        // The loader accepts a table that runs past its segment, but such a table cannot be edited.
        let as_mapped = Headers::read_as_mapped(headers.source)?;
        let dynamic = as_mapped.dynamic()?;
        let mapped_strings = as_mapped.string_table(&dynamic)?;
        let is_within_segments = headers.dynamic().is_ok()
            && (dynamic.get(DT_STRSZ).is_none()
                || headers.string_table(&dynamic).as_ref() == Ok(&mapped_strings));
        if !is_within_segments {
            let why = "its dynamic section or string table runs past the end of its segment";
            return Err(rejected(why));
        }
        let old_strings = headers.string_table(&dynamic)?;
        let strings = headers.read_range(&old_strings, "the string table")?;
        let reader = &mut TableReader::new(headers, old_strings.clone(), "the string table");
        Ok(Self {
            is_library: image.kind == Kind::Library,
            version_needs: versions::needs(headers, &dynamic, reader)?,
            dynamic,
            strings,
            old_strings,
            interpreter: image.elf().and_then(|elf| elf.interpreter.clone()),
            interned: BTreeMap::new(),
            pending_renames: BTreeMap::new(),
            pending_rpath: None,
        })
    }

    fn string_at(&self, offset: u64) -> &[u8] {
        until_nul(self.strings.get(offset as usize..).unwrap_or_default())
    }

    pub fn tagged_names(&self) -> TaggedNames {
        let mut names = TaggedNames::new();
        for entry in &self.dynamic.entries {
            if LIBRARY_TAGS.contains(&entry.d_tag) {
                names.push((entry.d_tag, Name::new(self.string_at(entry.d_val))));
            }
        }
        for tag in [DT_SONAME, DT_RPATH, DT_RUNPATH] {
            if let Some(offset) = self.dynamic.get(tag) {
                names.push((tag, Name::new(self.string_at(offset))));
            }
        }
        for need in &self.version_needs {
            names.push((DT_VERNEED, Name::new(self.string_at(need.vn_file_value))));
        }
        if let Some(path) = &self.interpreter {
            names.push((PT_INTERP.into(), path.clone()));
        }
        names
    }

    /// Returns the offset of `text` in the string table, appending it unless it is already there as
    /// a string or as the suffix of one.
    fn intern(&mut self, text: &[u8]) -> Result<u64, EditError> {
        if text.is_empty() || text.contains(&0) {
            let why = "a library name or rpath cannot be empty or contain a NUL byte";
            return Err(rejected(why));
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

    pub fn apply_all(&mut self, edits: &[Edit]) -> Result<(), EditError> {
        edits.iter().try_for_each(|edit| self.apply(edit))?;
        self.flush_renames()?;
        self.flush_rpath()?;
        if edits.contains(&Edit::ForceRpath) && self.dynamic.get(DT_RUNPATH).is_some() {
            self.dynamic.remove(&[DT_RPATH]);
            for entry in &mut self.dynamic.entries {
                if entry.d_tag == DT_RUNPATH {
                    entry.d_tag = DT_RPATH;
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, edit: &Edit) -> Result<(), EditError> {
        match edit {
            Edit::SetInstallName(name) if self.is_library => self.set(DT_SONAME, name)?,
            Edit::AddDependency(name) => self.add_dependency(name)?,
            Edit::RemoveDependency(name) => self.remove_dependency(name)?,
            Edit::ChangeDependency { old, new } => self.change_dependency(old, new),
            Edit::AddRpath(new) if new.is_empty() => {
                return Err(rejected("an rpath cannot be empty"));
            }
            Edit::AddRpath(new) => self.change_rpath(|entries| {
                for entry in split_rpath(new) {
                    if !entries.contains(&entry) {
                        entries.push(entry);
                    }
                }
            }),
            Edit::DeleteRpath(old) => self.change_rpath(|entries| {
                if let Some(index) = entries.iter().position(|entry| entry == old) {
                    entries.remove(index);
                }
            }),
            Edit::ChangeRpath { old, new } => self.change_rpath(|entries| {
                if let Some(index) = entries.iter().position(|entry| entry == old) {
                    entries[index] = new.clone();
                    // If `new` was already in the list, only its first occurrence stays.
                    let mut is_first = true;
                    entries.retain(|entry| entry != new || std::mem::take(&mut is_first));
                }
            }),
            Edit::DropRepeatedRpaths => self.change_rpath(|entries| {
                let mut seen = foldhash::HashSet::default();
                entries.retain(|entry| seen.insert(entry.clone()));
            }),
            _ => {}
        }
        Ok(())
    }

    /// Inserts an entry after the last `DT_NEEDED`. A new library is thus searched last, and cannot
    /// override a symbol of an existing one.
    fn insert(&mut self, d_tag: u64, d_val: u64) {
        let entries = &mut self.dynamic.entries;
        let last = entries.iter().rposition(|entry| entry.d_tag == DT_NEEDED);
        entries.insert(last.map_or(0, |last| last + 1), Dyn { d_tag, d_val });
    }

    /// Sets the string of the entries with `tag`, adding an entry if there is none.
    fn set(&mut self, tag: u64, text: &[u8]) -> Result<(), EditError> {
        let old = self.dynamic.get(tag);
        if old.is_some_and(|old| self.string_at(old) == text) {
            return Ok(());
        }
        let offset = self.intern(text)?;
        match old {
            Some(_) => self.dynamic.set(tag, offset),
            None => self.insert(tag, offset),
        }
        Ok(())
    }

    fn is_needed_entry(&self, entry: &Dyn, name: &[u8]) -> bool {
        entry.d_tag == DT_NEEDED && self.string_at(entry.d_val) == name
    }

    fn add_dependency(&mut self, name: &Name) -> Result<(), EditError> {
        self.flush_renames()?;
        let mut entries = self.dynamic.entries.iter();
        if !entries.any(|entry| self.is_needed_entry(entry, name)) {
            let offset = self.intern(name)?;
            self.insert(DT_NEEDED, offset);
        }
        Ok(())
    }

    fn remove_dependency(&mut self, name: &Name) -> Result<(), EditError> {
        self.flush_renames()?;
        let mut needs = self.version_needs.iter();
        if needs.any(|need| self.string_at(need.vn_file_value) == &**name) {
            return Err(rejected(format!(
                "it requires symbol versions from {name}, so that dependency cannot be removed"
            )));
        }
        let mut entries = std::mem::take(&mut self.dynamic.entries);
        entries.retain(|entry| !self.is_needed_entry(entry, name));
        self.dynamic.entries = entries;
        Ok(())
    }

    fn change_dependency(&mut self, old: &Name, new: &Name) {
        // After A was renamed to B, renaming B to C also renames A to C.
        for name in self.pending_renames.values_mut() {
            if name == old {
                *name = new.clone();
            }
        }
        let rename = self.pending_renames.entry(old.clone());
        rename.or_insert(new.clone());
    }

    /// Applies the pending renames. `DT_VERNEED` records are renamed too, because ld.so fails if
    /// one names a library that is not loaded.
    fn flush_renames(&mut self) -> Result<(), EditError> {
        let mut renames = std::mem::take(&mut self.pending_renames);
        renames.retain(|old, new| old != new);
        if let Some(new) = self.interpreter.as_ref().and_then(|old| renames.get(old)) {
            self.interpreter = Some(new.clone());
        }
        for index in 0..self.dynamic.entries.len() {
            let Dyn { d_tag, d_val } = self.dynamic.entries[index];
            if LIBRARY_TAGS.contains(&d_tag)
                && let Some(new) = renames.get(self.string_at(d_val))
            {
                self.dynamic.entries[index].d_val = self.intern(new)?;
            }
        }
        for index in 0..self.version_needs.len() {
            let file = self.string_at(self.version_needs[index].vn_file_value);
            let Some((old, new)) = renames.get_key_value(file) else {
                continue;
            };
            if new.contains(&b'$') {
                return Err(rejected(format!(
                    "it requires symbol versions from {old}, and ld.so does not expand $ tokens in a version requirement"
                )));
            }
            self.version_needs[index].vn_file_value = self.intern(new)?;
        }
        Ok(())
    }

    /// The tag under which the rpath is stored: the one in effect, if the file has any.
    fn rpath_tag(&self) -> u64 {
        if self.dynamic.get(DT_RUNPATH).is_some() {
            return DT_RUNPATH;
        }
        // Adding a DT_RUNPATH would stop a library from using the DT_RPATHs of its clients. An
        // executable has no clients.
        if self.is_library || self.dynamic.get(DT_RPATH).is_some() {
            DT_RPATH
        } else {
            DT_RUNPATH
        }
    }

    fn stored_rpath(&self) -> Vec<Name> {
        let offset = self.dynamic.get(self.rpath_tag());
        offset.map_or_else(Vec::new, |offset| split_rpath(self.string_at(offset)))
    }

    fn change_rpath(&mut self, change: impl FnOnce(&mut Vec<Name>)) {
        let pending = self.pending_rpath.take();
        let mut entries = pending.unwrap_or_else(|| self.stored_rpath());
        let had_some = !entries.is_empty();
        change(&mut entries);
        match &mut entries[..] {
            // Remove both tags, or a DT_RPATH that DT_RUNPATH was hiding would take effect.
            [] if had_some => self.dynamic.remove(&[DT_RPATH, DT_RUNPATH]),
            // An empty entry means the working directory, but alone it would read as an empty list.
            [only] if only.is_empty() => *only = ".".into(),
            _ => {}
        }
        self.pending_rpath = Some(entries);
    }

    fn flush_rpath(&mut self) -> Result<(), EditError> {
        match self.pending_rpath.take() {
            Some(entries) if entries != self.stored_rpath() => {
                self.set(self.rpath_tag(), &bstr::join(":", &entries))
            }
            _ => Ok(()),
        }
    }
}
