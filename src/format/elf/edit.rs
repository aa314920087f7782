//! Edits the names in an ELF file: its soname, needed libraries, RPATH or RUNPATH, and interpreter.
//!
//! The edits are first applied to in-memory copies of the dynamic section and its string table
//! ([`Names`]). A new string is appended to the table. An old string is never overwritten, because
//! linkers merge strings that share a suffix. `grow` then stores the tables, moving them if they no
//! longer fit. Finally the result is parsed again, to verify that it has the intended names.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_STRSZ, DT_VERNEED, Dyn};
use goblin::elf::program_header::{PF_X, PT_GNU_STACK, PT_INTERP};
use memchr::memmem;

use super::editor::ElfEditor;
use super::grow::{self, EditedTables};
use super::headers::{Dynamic, Headers, TableReader, read_range};
use super::image::{self, LIBRARY_TAGS, split_rpath};
use super::versions;
use crate::format::{EditError, rejected, until_nul};
use crate::model::{Edit, Image, Kind, Name, Unreadable};
use crate::vfs::{Rewrite, Rewritten, Source};

pub fn edit(source: &dyn Source, image: &Image, edits: &[Edit]) -> Result<Rewrite, EditError> {
    let interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
    if let Kind::Other(what) = image.kind {
        return Err(rejected(format!("it is {what}")));
    }
    if image.kind == Kind::Executable && interpreter.is_none() {
        return Err(rejected("it is statically linked"));
    }
    // ld.so locates its own tables before it can read any header, so they must not move.
    if let Some(soname) = &image.install_name
        && (soname.starts_with(b"ld-linux") || soname.starts_with(b"ld64."))
    {
        return Err(rejected("it is the dynamic loader itself"));
    }
    let mut editor = ElfEditor::read(source)?;
    let mut names = Names::read(source, &editor.headers, image)?;
    let (old_dynamic, old_len) = (names.dynamic.clone(), names.strings.len());
    for edit in edits {
        names.apply(edit)?;
    }
    names.store_renames()?;
    names.store_rpath()?;
    if edits.contains(&Edit::ForceRpath) {
        names.force_rpath();
    }
    let intended = names.tagged_names();
    let strings_grew = names.strings.len() > old_len;
    let new_interpreter = names.interpreter.filter(|new| Some(new) != interpreter);
    if names.dynamic != old_dynamic || strings_grew || new_interpreter.is_some() {
        for (field, offset) in names.version_files {
            editor.write_word(field, offset as u32)?;
        }
        let tables = EditedTables {
            dynamic: names.dynamic,
            strings: strings_grew.then_some(names.strings),
            old_strings: names.strings_at,
            clears_old_tables: edits.contains(&Edit::ClearOldTables),
            interpreter: new_interpreter,
        };
        grow::store(&mut editor, tables)?;
    }
    if edits.contains(&Edit::AlignSegments) {
        editor.align_segments()?;
    }
    if edits.contains(&Edit::ClearExecutableStack) {
        for segment in &mut editor.headers.segments {
            if segment.p_type == PT_GNU_STACK {
                segment.p_flags &= !PF_X;
            }
        }
    }
    let (rewrite, headers) = editor.finish()?;
    let new = Rewritten {
        old: source,
        rewrite,
    };
    // In a damaged file two tables can overlap, so that writing one corrupts the other.
    match read_back(&new) {
        Ok(found) if found == (image.kind, headers, intended) => Ok(new.rewrite),
        Err(error @ EditError::Unreadable(Unreadable::Io(_))) => Err(error),
        _ => Err(rejected(
            "its tables overlap, so the edited file would be corrupt",
        )),
    }
}

fn read_back(source: &dyn Source) -> Result<(Kind, Headers, TaggedNames), EditError> {
    let (image, headers) = (image::read(source)?, Headers::read(source)?);
    let tagged_names = Names::read(source, &headers, &image)?.tagged_names();
    Ok((image.kind, headers, tagged_names))
}

/// Every name that an edit can change, with the tag of the entry that refers to it.
type TaggedNames = Vec<(u64, Name)>;

/// The dynamic section and its strings, in memory, with the edits made so far.
struct Names {
    is_library: bool,
    dynamic: Dynamic,
    /// The content of the string table.
    strings: Vec<u8>,
    /// The string table's range in the original file.
    strings_at: Range<u64>,
    /// The file offset and value of each `vn_file` field, which names a library in `DT_VERNEED`.
    version_files: Vec<(u64, u64)>,
    interpreter: Option<Name>,
    /// Pending dependency renames, keyed by the name in the string table. They are stored late so
    /// that a name which is changed again never enters the table.
    renames: BTreeMap<Name, Name>,
    /// The offsets of strings that were already looked up or added.
    interned: BTreeMap<Name, u64>,
    /// The pending rpath entries, if changed. Like renames, only the final list is stored.
    rpath: Option<Vec<Name>>,
}

impl Names {
    fn read(source: &dyn Source, headers: &Headers, image: &Image) -> Result<Self, EditError> {
        let as_mapped = Headers::read_as_mapped(source)?;
        let dynamic = as_mapped.dynamic(source)?;
        let strings_at = as_mapped.strings(&dynamic)?;
        let is_within_segments = headers.dynamic(source).is_ok()
            && (dynamic.get(DT_STRSZ).is_none()
                || headers.strings(&dynamic).as_ref() == Ok(&strings_at));
        if !is_within_segments {
            return Err(rejected(
                "its dynamic section or string table runs past the end of its segment",
            ));
        }
        let strings_at = headers.strings(&dynamic)?;
        let strings = read_range(source, &strings_at, "the string table")?;
        let reader = &mut TableReader::new(source, strings_at.clone(), "the string table");
        let needs = versions::needs(source, headers, &dynamic, reader)?;
        let version_files = needs
            .iter()
            .map(|record| (record.vn_file_position, record.vn_file_value));
        Ok(Self {
            is_library: image.kind == Kind::Library,
            dynamic,
            strings,
            strings_at,
            version_files: version_files.collect(),
            interpreter: image.elf().and_then(|elf| elf.interpreter.clone()),
            renames: BTreeMap::new(),
            interned: BTreeMap::new(),
            rpath: None,
        })
    }

    /// The string at `offset` in the string table.
    fn text(&self, offset: u64) -> &[u8] {
        until_nul(self.strings.get(offset as usize..).unwrap_or_default())
    }

    fn tagged_names(&self) -> TaggedNames {
        let mut names = TaggedNames::new();
        for entry in &self.dynamic.entries {
            if LIBRARY_TAGS.contains(&entry.d_tag) {
                names.push((entry.d_tag, Name::new(self.text(entry.d_val))));
            }
        }
        for tag in [DT_SONAME, DT_RPATH, DT_RUNPATH] {
            if let Some(offset) = self.dynamic.get(tag) {
                names.push((tag, Name::new(self.text(offset))));
            }
        }
        for &(_, offset) in &self.version_files {
            names.push((DT_VERNEED, Name::new(self.text(offset))));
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
            return Err(rejected(
                "a library name or rpath cannot be empty or contain a NUL byte",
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
        match self.dynamic.get(tag) {
            Some(old) if self.text(old) == text => {}
            Some(_) => {
                let offset = self.intern(text)?;
                self.dynamic.set(tag, offset);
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
        let mut entries = self.dynamic.entries.iter();
        if !entries.any(|entry| entry.d_tag == DT_NEEDED && self.text(entry.d_val) == &**name) {
            let offset = self.intern(name)?;
            self.insert(DT_NEEDED, offset);
        }
        Ok(())
    }

    fn remove_dependency(&mut self, name: &Name) -> Result<(), EditError> {
        self.store_renames()?;
        let mut files = self.version_files.iter();
        if files.any(|&(_, file)| self.text(file) == &**name) {
            return Err(rejected(format!(
                "it requires symbol versions from {name}, so that dependency cannot be removed"
            )));
        }
        let mut entries = std::mem::take(&mut self.dynamic.entries);
        entries.retain(|entry| entry.d_tag != DT_NEEDED || self.text(entry.d_val) != &**name);
        self.dynamic.entries = entries;
        Ok(())
    }

    fn change_dependency(&mut self, old: &Name, new: &Name) {
        for name in self.renames.values_mut() {
            if name == old {
                *name = new.clone();
            }
        }
        self.renames.entry(old.clone()).or_insert(new.clone());
    }

    /// Applies the pending renames. `DT_VERNEED` records are renamed too, because ld.so fails if
    /// one names a library that is not loaded.
    fn store_renames(&mut self) -> Result<(), EditError> {
        let mut renames = std::mem::take(&mut self.renames);
        renames.retain(|old, new| old != new);
        if let Some(new) = self.interpreter.as_ref().and_then(|old| renames.get(old)) {
            self.interpreter = Some(new.clone());
        }
        for index in 0..self.dynamic.entries.len() {
            let Dyn { d_tag, d_val } = self.dynamic.entries[index];
            if LIBRARY_TAGS.contains(&d_tag)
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
                return Err(rejected(format!(
                    "it requires symbol versions from {old}, and ld.so does not expand $ tokens in a version requirement"
                )));
            }
            self.version_files[index].1 = self.intern(new)?;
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
        offset.map_or_else(Vec::new, |offset| split_rpath(self.text(offset)))
    }

    fn change_rpath(&mut self, change: impl FnOnce(&mut Vec<Name>)) {
        let mut entries = self.rpath.take().unwrap_or_else(|| self.stored_rpath());
        let had_some = !entries.is_empty();
        change(&mut entries);
        match &mut entries[..] {
            // Remove both tags, so that a DT_RPATH which DT_RUNPATH was hiding does not take
            // effect.
            [] if had_some => self.dynamic.remove(&[DT_RPATH, DT_RUNPATH]),
            // An empty entry means the working directory, but alone it would read as an empty list.
            [only] if only.is_empty() => *only = ".".into(),
            _ => {}
        }
        self.rpath = Some(entries);
    }

    /// Converts `DT_RUNPATH` to `DT_RPATH`.
    fn force_rpath(&mut self) {
        if self.dynamic.get(DT_RUNPATH).is_some() {
            self.dynamic.remove(&[DT_RPATH]);
            for entry in &mut self.dynamic.entries {
                if entry.d_tag == DT_RUNPATH {
                    entry.d_tag = DT_RPATH;
                }
            }
        }
    }

    fn store_rpath(&mut self) -> Result<(), EditError> {
        match self.rpath.take() {
            Some(entries) if entries != self.stored_rpath() => {
                self.set(self.rpath_tag(), &bstr::join(":", &entries))
            }
            _ => Ok(()),
        }
    }
}
