//! A bundle as codesign sees it: which directory is sealed, which file signs the seal, and what the seal has to list.

use std::io;

use bstr::ByteSlice;

use crate::format::macho::{self, SignatureHashes};
use crate::format::property_list::{self, PropertyList};
use crate::format::seal::{Layout, Rule, Rules};
use crate::loader::Machine;
use crate::model::{Binary, CodeFlaw, FileRef, FileType, ForbiddenAttribute, Name, Unreadable};
use crate::vfs::{Case, Entry, EntryKind, Planned, Target};

pub const SIGNATURE_DIR: &str = "_CodeSignature";

/// Beside the seal's own directory: the ticket of a notarised app, and the App Store's receipt.
pub const NEVER_SEALED: [&str; 3] = [SIGNATURE_DIR, "CodeResources", "_MASReceipt"];
/// A code directory takes 32 bytes for each page of its file.
pub const MAX_DIRECTORY_SIZE: u64 = 64 << 20;

/// A bundle, or one version of a framework. All paths are real.
pub struct Sealable {
    /// The directory that holds `_CodeSignature`, from which the seal's paths count.
    pub home: Name,
    pub layout: Layout,
    pub info: Option<Vec<u8>>,
    pub info_path: Name,
    /// Its executable, or else its `Info.plist`.
    pub main: FileRef,
    pub identifier: Name,
}

/// Something that a seal lists.
pub struct Member {
    /// From the sealed directory.
    pub name: Name,
    pub path: Name,
    /// A directory is a nested bundle.
    pub kind: EntryKind,
    pub rule: Rule,
}

/// An app is sealed in Contents, a framework in Versions/A, and a flat bundle at its top.
pub fn bundle_of(home: &Name) -> Name {
    match home.parent() {
        parent if home.leaf() == "Contents" => parent,
        parent if parent.leaf() == "Versions" => parent.parent(),
        _ => home.clone(),
    }
}

/// Whether a sealed directory is one version of a framework.
pub fn is_version(home: &Name) -> bool {
    home.leaf() != "Contents" && home.parent().leaf() == "Versions"
}

/// A bundle's name without its extension.
pub fn stem_of(bundle: &Name) -> Name {
    let leaf = bundle.leaf();
    Name::new(
        leaf.rsplit_once_str(".")
            .map_or(&leaf[..], |(stem, _)| stem),
    )
}

/// Where a sealed directory has its `Info.plist`, or would have it.
pub fn info_path_in(target: &Target, home: &Name) -> Name {
    let in_resources = home.join("Resources/Info.plist");
    if home.leaf() != "Contents" && target.file(&in_resources, Case::Ignore).is_some() {
        in_resources
    } else {
        home.join("Info.plist")
    }
}

pub fn layout_of(target: &Target, home: &Name) -> Layout {
    if home.leaf() == "Contents" || target.dir(&home.join("Resources")).is_some() {
        Layout::ResourcesDir
    } else {
        Layout::Flat
    }
}

/// The directories of a bundle that are sealed. For a framework that is each version, the current one first.
pub fn homes_of(target: &Target, bundle: &Name) -> Vec<Name> {
    let inner = |name: &str| {
        target
            .dir(&bundle.join(name))
            .filter(|real| real.is_under(bundle))
    };
    if let Some(contents) = inner("Contents") {
        return vec![contents];
    }
    let Some(current) = inner("Versions/Current") else {
        return vec![bundle.clone()];
    };
    let mut versions = target.paths_in(&bundle.join("Versions"));
    versions.retain(|path| *path != current && target.entry(path) == Ok(Entry::Dir));
    versions.insert(0, current);
    versions
}

/// The sealed directories around a real path, innermost first, which is the order to sign them in.
///
/// A seal records the hash of all nested code, so it breaks even when that code's own signature is good.
pub fn homes_around(target: &Target, path: &Name) -> impl Iterator<Item = Name> {
    path.ancestors()
        .filter(|dir| target.dir(&dir.join(SIGNATURE_DIR)).is_some())
}

impl Sealable {
    /// Then nothing says which file is its executable.
    pub fn has_damaged_info(&self, target: &Target) -> bool {
        target.file(&self.info_path, Case::Ignore).is_some()
            && self.info.as_deref().and_then(PropertyList::parse).is_none()
    }

    /// `None` if the directory has neither an executable nor an `Info.plist` that is a plain file in its place.
    pub fn in_home(target: &Target, home: &Name) -> Option<Self> {
        let info_path = info_path_in(target, home);
        let info = target.read_small(&info_path, property_list::MAX_SIZE);
        let list = info
            .as_deref()
            .and_then(PropertyList::parse)
            .unwrap_or_default();
        let stem = stem_of(&bundle_of(home));
        let name = match list.string("CFBundleExecutable") {
            Some(name) => Some(Name::from(name)),
            // A version is opened as a bundle of its own, whose name is not the framework's.
            None if is_version(home) => None,
            None => Some(stem.clone()),
        };
        let mut places = Vec::new();
        if let Some(name) = name {
            places.extend(places_of_executable(home, &name));
        }
        places.push(info_path.clone());
        let (place, main) = (places.into_iter())
            .find_map(|place| target.file(&place, Case::Ignore).map(|file| (place, file)))?;
        let identifier = list
            .string("CFBundleIdentifier")
            .or(list.string("CFBundleName"));
        (main.path.case_folded() == place.case_folded()).then(|| Self {
            home: home.clone(),
            layout: layout_of(target, home),
            identifier: identifier
                .filter(|text| !text.is_empty())
                .map_or(stem, Name::from),
            info,
            info_path,
            main,
        })
    }

    /// One of the files in `_CodeSignature`.
    pub fn signature_file(&self, name: &str) -> Name {
        self.home.join(SIGNATURE_DIR).join(name)
    }

    pub fn seal_path(&self) -> Name {
        self.signature_file("CodeResources")
    }

    /// What `rules` take in, sorted by name.
    pub fn members(&self, target: &Target, rules: &Rules) -> io::Result<Vec<Member>> {
        let mut members = Vec::new();
        let mut walk = target.walk(&self.home);
        while let Some(entry) = walk.next() {
            let (path, kind) = (entry.path(), entry.kind);
            let name = path.inside(&self.home).expect("it was listed there");
            if path == self.main.path || NEVER_SEALED.iter().any(|never| name == *never) {
                walk.skip_dir();
                continue;
            }
            let rule = rules.find(&name).filter(|rule| match kind {
                EntryKind::Dir => rule.makes_bundle_of(&entry.name),
                EntryKind::File | EntryKind::Link => !rule.is_omitted,
                EntryKind::Special => false,
            });
            if let Some(rule) = rule {
                walk.skip_dir();
                members.push(Member {
                    name,
                    path,
                    kind,
                    rule,
                });
            }
        }
        walk.finish().map_err(|(_, error)| error)?;
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }

    /// The main file's signatures. `None` if a slice lacks one, or a detached one no longer fits.
    pub fn signatures(
        &self,
        machine: &Machine,
    ) -> Result<Option<Vec<SignatureHashes>>, Unreadable> {
        if macho_in(machine, &self.main).is_some() {
            return signatures_of(machine, &self.main);
        }
        let read = |name| {
            machine
                .target
                .read_small(&self.signature_file(name), MAX_DIRECTORY_SIZE)
        };
        // The slot of the first alternate directory is named after the wrong thing.
        let directories: Vec<_> = ["CodeDirectory", "CodeRequirements-1"]
            .into_iter()
            .map_while(read)
            .collect();
        if directories.is_empty() {
            return Ok(None);
        }
        let is_certified = read("CodeSignature").is_some_and(|cms| !cms.is_empty());
        let main = machine.target.open(&self.main)?;
        Ok(SignatureHashes::of_detached(&directories, is_certified, &*main)?.map(|one| vec![one]))
    }
}

/// The file's slices, if it is Mach-O code that can be signed.
pub fn macho_in(machine: &Machine, file: &FileRef) -> Option<std::sync::Arc<Binary>> {
    machine
        .binary(file)
        .ok()
        .filter(|binary| is_signable(binary))
}

/// The first slice decides, as it does for codesign.
pub fn is_signable(binary: &Binary) -> bool {
    binary.images[0]
        .macho()
        .is_some_and(|macho| macho.is_signable)
}

/// What strict validation refuses in a file. `None` for one that is not Mach-O code.
pub fn flaw_in(machine: &Machine, file: &FileRef) -> Result<Option<CodeFlaw>, Unreadable> {
    match macho_in(machine, file) {
        Some(binary) => macho::first_flaw(&*machine.target.open(file)?, &binary),
        None => Ok(None),
    }
}

/// As [`flaw_in`], for a file that `sealable` lists as nested code.
pub fn flaw_in_nested(
    machine: &Machine,
    sealable: &Sealable,
    file: &FileRef,
) -> Result<Option<CodeFlaw>, Unreadable> {
    if macho_in(machine, file).is_none() {
        return Ok(None);
    }
    let mut inner = homes_around(&machine.target, &file.path);
    let has_own_seal = inner
        .next()
        .is_some_and(|home| home != sealable.home && home.is_under(&sealable.home));
    let signatures = signatures_of(machine, file)
        .ok()
        .flatten()
        .unwrap_or_default();
    if !has_own_seal && signatures.iter().any(SignatureHashes::has_seal) {
        return Ok(Some(CodeFlaw::SignsAbsentSeal));
    }
    flaw_in(machine, file)
}

/// An attribute of a real path that codesign refuses. A planned copy has those of its original.
pub fn forbidden_attribute(target: &Target, path: &Name) -> Option<ForbiddenAttribute> {
    let holder = match target.planned_at(path) {
        Some(Planned::File { origin, .. }) => &origin.as_ref()?.path,
        Some(Planned::CopiedDir(origin)) => &origin.path,
        _ => path,
    };
    ForbiddenAttribute::ALL.into_iter().find(|attribute| {
        let value = target
            .attribute(holder, attribute.name())
            .unwrap_or_default();
        // macOS does not store an empty fork, or Finder information that is all zeros.
        match attribute {
            ForbiddenAttribute::FinderInfo => value.iter().any(|&byte| byte != 0),
            ForbiddenAttribute::ResourceFork => !value.is_empty(),
        }
    })
}

/// Whether a path is an archive's `._` file, which unpacking on a Mac turns back into attributes.
pub fn is_packed_attribute_file(target: &Target, path: &Name) -> bool {
    path.leaf().starts_with(b"._") && target.local_path(path).is_none()
}

/// One for each slice. `None` if one lacks a signature.
pub fn signatures_of(
    machine: &Machine,
    file: &FileRef,
) -> Result<Option<Vec<SignatureHashes>>, Unreadable> {
    let (binary, source) = (machine.binary(file)?, machine.target.open(file)?);
    let slices = binary.images.iter();
    slices
        .map(|image| SignatureHashes::of_slice(&*source, image))
        .collect()
}

fn places_of_executable(home: &Name, name: &Name) -> [Name; 2] {
    [home.join("MacOS").join(name), home.join(name)]
}

/// The executable that a bundle's `Info.plist` names, if it is gone or empty. Other bundles than apps may have no code,
/// so theirs counts only if it held the signature.
pub fn lost_executable(target: &Target, home: &Name) -> Option<(Name, Unreadable)> {
    let has = |name: &str| target.entry(&home.join(SIGNATURE_DIR).join(name)).is_ok();
    if !home.ends_with(b".app/Contents") && (!has("CodeResources") || has("CodeDirectory")) {
        return None;
    }
    let info = target.read_small(&info_path_in(target, home), property_list::MAX_SIZE)?;
    let name = Name::from(PropertyList::parse(&info)?.string("CFBundleExecutable")?);
    let places = places_of_executable(home, &name);
    match places
        .iter()
        .find_map(|place| target.file(place, Case::Ignore))
    {
        Some(file) => (file.id.len == 0).then_some((file.path, Unreadable::Empty)),
        None => {
            let place = &places[usize::from(home.leaf() != "Contents")];
            Some((place.clone(), Unreadable::Other(FileType::Gone)))
        }
    }
}
