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

mod dirs;

use std::io;

use crate::format::macho::{self, SignatureHashes};
use crate::format::property_list::{self, PropertyList};
use crate::format::seal::{ResourceLayout, ResourceRule, ResourceRules};
use crate::loader::Machine;
use crate::model::{Binary, FileRef, FileType, ForbiddenAttribute, Name, StrictError, Unreadable};
use crate::vfs::{Case, EntryKind, Planned, Target};
pub use dirs::*;

pub const SIGNATURE_DIR: &str = "_CodeSignature";

/// The entries of a sealed directory that no seal lists. `CodeResources` here is the stapled
/// notarization ticket, and `_MASReceipt` is the App Store's receipt.
pub const NEVER_SEALED: [&str; 3] = [SIGNATURE_DIR, "CodeResources", "_MASReceipt"];
/// The size limit for a detached code directory, which takes 32 bytes per page of its file.
pub const MAX_CODE_DIRECTORY_SIZE: u64 = 64 << 20;

/// The signature of each slice of a file. `None` if any slice is unsigned.
type Signatures = Option<Vec<SignatureHashes>>;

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
        let plist = info.as_deref().and_then(PropertyList::parse);
        let plist = plist.unwrap_or_default();
        let stem = stem_of(&bundle_of(sealed_dir));
        let mut candidates = match plist.string("CFBundleExecutable") {
            Some(name) => executable_paths(sealed_dir, &name.into()).to_vec(),
            // codesign opens a framework version as a bundle of its own, so the executable's name
            // does not default to the framework's.
            None if is_version(sealed_dir) => Vec::new(),
            None => executable_paths(sealed_dir, &stem).to_vec(),
        };
        candidates.push(info_path.clone());
        // The main file is the first candidate that exists.
        let mut paths = candidates.iter();
        let (path, main) = paths.find_map(|path| Some((path, target.file(path, Case::Ignore)?)))?;
        let is_through_symlink = main.path.case_folded() != path.case_folded();
        if is_through_symlink {
            return None;
        }
        let identifier = plist.string("CFBundleIdentifier");
        Some(Self {
            dir: sealed_dir.clone(),
            layout: layout_of(target, sealed_dir),
            identifier: match identifier.or(plist.string("CFBundleName")) {
                None | Some("") => stem,
                Some(identifier) => identifier.into(),
            },
            info,
            info_path,
            main,
        })
    }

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
                // A nested bundle is one member, since it has a seal of its own.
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

    /// The main file's signatures. A stale detached signature counts as unsigned.
    pub fn signatures(&self, machine: &Machine) -> Result<Signatures, Unreadable> {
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

pub fn signable_macho(machine: &Machine, file: &FileRef) -> Option<std::sync::Arc<Binary>> {
    let binary = machine.binary(file).ok()?;
    is_signable(&binary).then_some(binary)
}

/// Whether a binary can have an embedded signature. Only the first slice counts, as in codesign.
pub fn is_signable(binary: &Binary) -> bool {
    let macho = binary.images[0].macho();
    macho.is_some_and(|macho| macho.is_signable)
}

pub fn signatures_of(machine: &Machine, file: &FileRef) -> Result<Signatures, Unreadable> {
    let (binary, source) = (machine.binary(file)?, machine.target.open(file)?);
    let slices = binary.images.iter();
    let signatures = slices.map(|image| SignatureHashes::of_slice(&*source, image));
    signatures.collect()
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

/// [`strict_error_in`] for code inside `sealable`. It also rejects an executable that was copied
/// out of another bundle, and whose signature still has the hash of that bundle's seal.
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

/// An extended attribute of a real path that codesign rejects. A copy that is planned but not yet
/// written inherits its original's.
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
