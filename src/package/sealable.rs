//! An Apple bundle as codesign sees it. Both verifying and writing a resource seal build on this.
//!
//! - The *seal* is the file `_CodeSignature/CodeResources`. It lists the bundle's files with their
//!   hashes. Its *rules* are patterns that say which files are omitted and which are nested code.
//! - The *sealed directory* contains `_CodeSignature`, and the seal's paths are relative to it. It
//!   is `Contents` in an app, `Versions/A` in a framework, and the top of a flat bundle.
//! - The *main file* carries the signature, which includes the seal's hash. It is the executable,
//!   or `Info.plist` in a bundle without one. If it is not Mach-O, the signature is *detached*: its
//!   parts are files in `_CodeSignature`.
//! - *Strict validation* is the extra checking of `codesign --verify --strict`.

use std::io;

use bstr::ByteSlice;

use crate::format::macho::{self, SignatureHashes};
use crate::format::property_list::{self, PropertyList};
use crate::format::seal::{ResourceLayout, ResourceRule, ResourceRules};
use crate::loader::Machine;
use crate::model::{Binary, FileRef, FileType, ForbiddenAttribute, Name, StrictError, Unreadable};
use crate::vfs::{Case, Entry, EntryKind, Planned, Target};

pub const SIGNATURE_DIR: &str = "_CodeSignature";

/// The entries of a sealed directory that no seal lists. `CodeResources` here is the stapled
/// notarization ticket, and `_MASReceipt` is the App Store's receipt.
pub const NEVER_SEALED: [&str; 3] = [SIGNATURE_DIR, "CodeResources", "_MASReceipt"];
/// The size limit for a detached code directory, which takes 32 bytes per page of its file.
pub const MAX_CODE_DIRECTORY_SIZE: u64 = 64 << 20;

/// A bundle, or one version of a framework. All paths are real.
pub struct Sealable {
    /// The sealed directory.
    pub dir: Name,
    pub layout: ResourceLayout,
    /// The contents of `Info.plist`.
    pub info: Option<Vec<u8>>,
    pub info_path: Name,
    /// The main file.
    pub main: FileRef,
    /// The signing identifier: `CFBundleIdentifier`, or else the bundle's name.
    pub identifier: Name,
}

/// A file, symlink or nested bundle that a seal has to list.
pub struct SealMember {
    /// Relative to the sealed directory.
    pub name: Name,
    pub path: Name,
    /// `Dir` means a nested bundle.
    pub kind: EntryKind,
    pub rule: ResourceRule,
}

/// The bundle that a sealed directory belongs to.
pub fn bundle_of(sealed_dir: &Name) -> Name {
    match sealed_dir.parent() {
        parent if sealed_dir.leaf() == "Contents" => parent,
        parent if parent.leaf() == "Versions" => parent.parent(),
        _ => sealed_dir.clone(),
    }
}

/// Whether a sealed directory is one version of a framework.
pub fn is_version(sealed_dir: &Name) -> bool {
    sealed_dir.leaf() != "Contents" && sealed_dir.parent().leaf() == "Versions"
}

/// A bundle's name without its extension.
pub fn stem_of(bundle: &Name) -> Name {
    let leaf = bundle.leaf();
    Name::new(&leaf[..leaf.rfind_byte(b'.').unwrap_or(leaf.len())])
}

/// The path of a sealed directory's `Info.plist`, which may not exist.
pub fn info_path_in(target: &Target, sealed_dir: &Name) -> Name {
    let in_resources = sealed_dir.join("Resources/Info.plist");
    if sealed_dir.leaf() != "Contents" && target.file(&in_resources, Case::Ignore).is_some() {
        in_resources
    } else {
        sealed_dir.join("Info.plist")
    }
}

/// Which of codesign's two sets of standard rules applies.
pub fn layout_of(target: &Target, sealed_dir: &Name) -> ResourceLayout {
    if sealed_dir.leaf() == "Contents" || target.dir(&sealed_dir.join("Resources")).is_some() {
        ResourceLayout::ResourcesDir
    } else {
        ResourceLayout::Flat
    }
}

/// The sealed directories of a bundle. A framework has one per version, and the current one is
/// first.
pub fn sealed_dirs_of(target: &Target, bundle: &Name) -> Vec<Name> {
    if let Some(contents) = dir_inside(target, bundle, "Contents") {
        return vec![contents];
    }
    let Some(current) = dir_inside(target, bundle, "Versions/Current") else {
        return vec![bundle.clone()];
    };
    let mut versions = target.paths_in(&bundle.join("Versions"));
    versions.retain(|path| *path != current && target.entry(path) == Ok(Entry::Dir));
    versions.insert(0, current);
    versions
}

/// The real path of a subdirectory, unless a symlink takes it out of the bundle.
fn dir_inside(target: &Target, bundle: &Name, name: &str) -> Option<Name> {
    let dir = target.dir(&bundle.join(name))?;
    dir.is_under(bundle).then_some(dir)
}

/// The directories with a `_CodeSignature` that contain a real path, innermost first, which is the
/// order to sign them in. Changing the file breaks all their seals, even if it is signed again.
pub fn enclosing_sealed_dirs(target: &Target, path: &Name) -> impl Iterator<Item = Name> {
    path.ancestors()
        .filter(|dir| target.dir(&dir.join(SIGNATURE_DIR)).is_some())
}

impl Sealable {
    /// Whether `Info.plist` exists but cannot be parsed, so that the executable is unknown.
    pub fn has_damaged_info(&self, target: &Target) -> bool {
        target.file(&self.info_path, Case::Ignore).is_some()
            && self.info.as_deref().and_then(PropertyList::parse).is_none()
    }

    /// Inspects a sealed directory. `None` if it has no main file, or that is reached through a
    /// symlink.
    pub fn in_sealed_dir(target: &Target, sealed_dir: &Name) -> Option<Self> {
        let info_path = info_path_in(target, sealed_dir);
        let info = target.read_small(&info_path, property_list::MAX_SIZE);
        let list = info.as_deref().and_then(PropertyList::parse);
        let list = list.unwrap_or_default();
        let stem = stem_of(&bundle_of(sealed_dir));
        let mut candidates = match list.string("CFBundleExecutable") {
            Some(name) => executable_paths(sealed_dir, &name.into()).to_vec(),
            // codesign opens a framework version as a bundle of its own, so the executable's name
            // does not default to the framework's.
            None if is_version(sealed_dir) => Vec::new(),
            None => executable_paths(sealed_dir, &stem).to_vec(),
        };
        candidates.push(info_path.clone());
        let mut paths = candidates.iter();
        let (path, main) = paths.find_map(|path| Some((path, target.file(path, Case::Ignore)?)))?;
        let is_through_symlink = main.path.case_folded() != path.case_folded();
        if is_through_symlink {
            return None;
        }
        let identifier = list.string("CFBundleIdentifier");
        Some(Self {
            dir: sealed_dir.clone(),
            layout: layout_of(target, sealed_dir),
            identifier: match identifier.or(list.string("CFBundleName")) {
                None | Some("") => stem,
                Some(identifier) => identifier.into(),
            },
            info,
            info_path,
            main,
        })
    }

    /// One of the files in `_CodeSignature`.
    pub fn signature_file(&self, name: &str) -> Name {
        signature_file(&self.dir, name)
    }

    pub fn seal_path(&self) -> Name {
        self.signature_file("CodeResources")
    }

    /// Lists what a seal with these `rules` has to cover, sorted by name.
    pub fn members(&self, target: &Target, rules: &ResourceRules) -> io::Result<Vec<SealMember>> {
        let mut members = Vec::new();
        let mut walk = target.walk(&self.dir);
        while let Some(entry) = walk.next() {
            let (path, kind) = (entry.path(), entry.kind);
            let name = path.inside(&self.dir).expect("it was listed there");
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
                members.push(SealMember {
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

    /// The main file's signatures. `None` if a slice is unsigned, or a detached signature is stale.
    pub fn signatures(
        &self,
        machine: &Machine,
    ) -> Result<Option<Vec<SignatureHashes>>, Unreadable> {
        if signable_macho(machine, &self.main).is_some() {
            return signatures_of(machine, &self.main);
        }
        let target = &machine.target;
        let read = |name| target.read_small(&self.signature_file(name), MAX_CODE_DIRECTORY_SIZE);
        // Despite its name, `CodeRequirements-1` is the first alternate code directory.
        let names = ["CodeDirectory", "CodeRequirements-1"];
        let code_directories: Vec<_> = names.into_iter().map_while(read).collect();
        if code_directories.is_empty() {
            return Ok(None);
        }
        // An ad-hoc signature leaves this file empty.
        let is_certified = read("CodeSignature").is_some_and(|cms| !cms.is_empty());
        let main = target.open(&self.main)?;
        let signature = SignatureHashes::of_detached(&code_directories, is_certified, &*main)?;
        Ok(signature.map(|signature| vec![signature]))
    }
}

/// Parses a file, if it is Mach-O code that can be signed.
pub fn signable_macho(machine: &Machine, file: &FileRef) -> Option<std::sync::Arc<Binary>> {
    let binary = machine.binary(file).ok()?;
    is_signable(&binary).then_some(binary)
}

/// Whether a binary can have an embedded signature. Only the first slice counts, as in codesign.
pub fn is_signable(binary: &Binary) -> bool {
    let macho = binary.images[0].macho();
    macho.is_some_and(|macho| macho.is_signable)
}

/// What strict validation rejects in a file. `None` if nothing, or if it is not Mach-O code.
pub fn strict_error_in(
    machine: &Machine,
    file: &FileRef,
) -> Result<Option<StrictError>, Unreadable> {
    match signable_macho(machine, file) {
        Some(binary) => macho::first_strict_error(&*machine.target.open(file)?, &binary),
        None => Ok(None),
    }
}

/// [`strict_error_in`] for nested code, which also must not be signed as part of a bundle that is not
/// there.
pub fn strict_error_in_nested(
    machine: &Machine,
    sealable: &Sealable,
    file: &FileRef,
) -> Result<Option<StrictError>, Unreadable> {
    if signable_macho(machine, file).is_none() {
        return Ok(None);
    }
    let innermost = enclosing_sealed_dirs(&machine.target, &file.path).next();
    let has_own_seal =
        innermost.is_some_and(|dir| dir != sealable.dir && dir.is_under(&sealable.dir));
    let signatures = signatures_of(machine, file).ok().flatten();
    if !has_own_seal && signatures.iter().flatten().any(SignatureHashes::has_seal) {
        return Ok(Some(StrictError::SignsAbsentSeal));
    }
    strict_error_in(machine, file)
}

/// An extended attribute of a real path that codesign rejects. A planned copy inherits its
/// original's.
pub fn forbidden_attribute(target: &Target, path: &Name) -> Option<ForbiddenAttribute> {
    let on_disk = match target.planned_at(path) {
        Some(Planned::File { origin, .. }) => &origin.as_ref()?.path,
        Some(Planned::CopiedDir(origin)) => &origin.path,
        _ => path,
    };
    ForbiddenAttribute::ALL.into_iter().find(|attribute| {
        let value = target.attribute(on_disk, attribute.name());
        let value = value.unwrap_or_default();
        // macOS does not store an empty fork, or Finder information that is all zeros.
        match attribute {
            ForbiddenAttribute::FinderInfo => value.iter().any(|&byte| byte != 0),
            ForbiddenAttribute::ResourceFork => !value.is_empty(),
        }
    })
}

/// Whether a path is an AppleDouble (`._`) file in an archive. Unpacking on a Mac turns such a file
/// back into extended attributes.
pub fn is_apple_double(target: &Target, path: &Name) -> bool {
    path.leaf().starts_with(b"._") && target.local_path(path).is_none()
}

/// The signature of each slice. `None` if any slice is unsigned.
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

pub fn signature_file(sealed_dir: &Name, name: &str) -> Name {
    sealed_dir.join(SIGNATURE_DIR).join(name)
}

fn executable_paths(sealed_dir: &Name, name: &Name) -> [Name; 2] {
    [sealed_dir.join("MacOS").join(name), sealed_dir.join(name)]
}

/// Returns the executable named in `Info.plist`, if it is missing or empty. A bundle other than an
/// app need not have code, so it is checked only if it has a seal but no detached signature.
pub fn lost_executable(target: &Target, sealed_dir: &Name) -> Option<(Name, Unreadable)> {
    let has = |name| target.entry(&signature_file(sealed_dir, name)).is_ok();
    let must_have_code =
        sealed_dir.ends_with(b".app/Contents") || (has("CodeResources") && !has("CodeDirectory"));
    if !must_have_code {
        return None;
    }
    let info = target.read_small(&info_path_in(target, sealed_dir), property_list::MAX_SIZE)?;
    let name = Name::from(PropertyList::parse(&info)?.string("CFBundleExecutable")?);
    let [in_macos, at_top] = executable_paths(sealed_dir, &name);
    let file = target.file(&in_macos, Case::Ignore);
    if let Some(file) = file.or_else(|| target.file(&at_top, Case::Ignore)) {
        return (file.id.len == 0).then_some((file.path, Unreadable::Empty));
    }
    let has_macos_dir = sealed_dir.leaf() == "Contents";
    let expected = if has_macos_dir { in_macos } else { at_top };
    Some((expected, Unreadable::Other(FileType::Gone)))
}
