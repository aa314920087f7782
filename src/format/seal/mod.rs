//! Reads and writes a bundle's resource seal, `_CodeSignature/CodeResources`.
//!
//! The seal is a property list with a hash of each file in the bundle, and a code requirement for
//! each piece of *nested code*, such as a framework, which has its own signature. The seal has two
//! versions side by side: `files2` and `rules2`, and the legacy `files` and `rules`.

mod rules;

use std::collections::BTreeMap;
use std::io;

use plist::{Dictionary, Value};
pub use rules::{ResourceLayout, ResourceRule, ResourceRules};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::macho::CodeHash;
use super::{damaged, property_list};
use crate::model::{Name, ObsoleteSeal, Unreadable};
use crate::vfs::Source;

/// An app of 100,000 files has a seal of some 30 MB.
pub const MAX_SIZE: u64 = 256 << 20;

pub struct Seal {
    pub rules: ResourceRules,
    pub entries: SealEntries,
    /// Whether it has only version 1, from before OS X 10.9, which has no symlinks or nested code.
    pub is_legacy: bool,
}

/// Keyed by path, relative to the sealed directory.
pub type SealEntries = BTreeMap<Name, SealEntry>;

#[derive(Clone, Debug, PartialEq)]
pub struct SealEntry {
    pub content: SealedContent,
    pub is_optional: bool,
}

/// What a seal records about one path.
#[derive(Clone, Debug, PartialEq)]
pub enum SealedContent {
    Sha1(Vec<u8>),
    Sha256(Vec<u8>),
    Link(Name),
    /// Nested code. macOS checks only the requirement, so its developer can update it.
    Code {
        hash: Vec<u8>,
        requirement: String,
    },
}

impl SealedContent {
    pub fn sha1_of(source: &dyn Source) -> io::Result<Self> {
        digest::<Sha1>(source).map(Self::Sha1)
    }

    pub fn sha256_of(source: &dyn Source) -> io::Result<Self> {
        digest::<Sha256>(source).map(Self::Sha256)
    }

    /// Nested code that must match one of `hashes`, the cdhashes of all its slices. `hashes` must
    /// not be empty.
    pub fn code(hashes: &[CodeHash]) -> Self {
        let clauses: Vec<String> = hashes.iter().map(clause).collect();
        Self::Code {
            hash: hashes[0].to_vec(),
            requirement: clauses.join(" or "),
        }
    }
}

/// The clause of a code requirement that matches one cdhash.
pub fn clause(hash: &CodeHash) -> String {
    let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("cdhash H\"{hex}\"")
}

fn digest<D: Digest>(source: &dyn Source) -> io::Result<Vec<u8>> {
    let mut hasher = D::new();
    source.stream(0..source.len(), &mut |piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(hasher.finalize().to_vec())
}

impl Seal {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let top = property_list::dictionary(bytes, MAX_SIZE)
            .ok_or_else(|| damaged("it is not a property list"))?;
        let is_legacy = !top.contains_key("files2");
        let part = |name: &str| {
            let key = format!("{name}{}", if is_legacy { "" } else { "2" });
            let part = top.get(&key).and_then(Value::as_dictionary);
            part.ok_or_else(|| damaged(format!("it has no {name} key")))
        };
        let mut entries = SealEntries::new();
        for (path, value) in part("files")? {
            let path = Name::new(path);
            let Some(entry) = SealEntry::read(value) else {
                return Err(damaged(format!("its entry for {path} is malformed")));
            };
            entries.insert(path, entry);
        }
        Ok(Self {
            entries,
            rules: ResourceRules::read(part("rules")?)?,
            is_legacy,
        })
    }

    /// The paths that are sealed as nested code.
    pub fn nested_code(&self) -> impl Iterator<Item = &Name> {
        self.entries
            .iter()
            .filter(|(_, entry)| matches!(entry.content, SealedContent::Code { .. }))
            .map(|(path, _)| path)
    }

    /// Why `codesign --strict` rejects this seal as obsolete in such a bundle, if it does.
    pub fn weakness(&self, layout: ResourceLayout) -> Option<ObsoleteSeal> {
        if self.is_legacy {
            Some(ObsoleteSeal::FirstVersion)
        } else {
            self.rules.weakness(layout)
        }
    }
}

/// A minimal `Info.plist` for a framework whose library is called `name`.
pub fn minimal_info_plist(name: &str) -> Vec<u8> {
    let identifier = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    to_xml(Dictionary::from_iter([
        ("CFBundleExecutable", name),
        ("CFBundleIdentifier", &format!("local.{identifier}")),
        ("CFBundleName", name),
        ("CFBundlePackageType", "FMWK"),
    ]))
}

/// Encodes a seal with the default rules. Paths and symlink targets must be UTF-8.
pub fn write(
    layout: ResourceLayout,
    entries: &SealEntries,
    legacy_entries: &SealEntries,
) -> Vec<u8> {
    to_xml(Dictionary::from_iter([
        ("files", to_dictionary(legacy_entries)),
        ("files2", to_dictionary(entries)),
        ("rules", rules::legacy_plist(layout)),
        ("rules2", rules::standard_plist(layout)),
    ]))
}

fn to_dictionary(entries: &SealEntries) -> Dictionary {
    let pairs = entries.iter();
    Dictionary::from_iter(pairs.map(|(path, entry)| (path.to_text(), entry.to_value())))
}

fn to_xml(top: Dictionary) -> Vec<u8> {
    let mut bytes = Vec::new();
    let written = Value::from(top).to_writer_xml(&mut bytes);
    written.expect("writing to memory");
    bytes.push(b'\n');
    bytes
}

impl SealEntry {
    /// Parses an entry: a bare SHA-1 hash, or a dictionary.
    fn read(value: &Value) -> Option<Self> {
        if let Value::Data(hash) = value {
            return Some(Self {
                content: SealedContent::Sha1(hash.clone()),
                is_optional: false,
            });
        }
        let fields = value.as_dictionary()?;
        let text = |key| fields.get(key).and_then(Value::as_string);
        let data = |key| fields.get(key).and_then(Value::as_data).map(Vec::from);
        let content = if let Some(requirement) = text("requirement") {
            SealedContent::Code {
                hash: data("cdhash").unwrap_or_default(),
                requirement: requirement.into(),
            }
        } else if let Some(target) = text("symlink") {
            SealedContent::Link(target.into())
        } else if let Some(hash) = data("hash2") {
            SealedContent::Sha256(hash)
        } else {
            SealedContent::Sha1(data("hash")?)
        };
        Some(Self {
            content,
            is_optional: fields.get("optional") == Some(&Value::Boolean(true)),
        })
    }

    fn to_value(&self) -> Value {
        let data = |hash: &Vec<u8>| Value::Data(hash.clone());
        let mut fields = Dictionary::from_iter(match &self.content {
            SealedContent::Sha1(hash) if !self.is_optional => return data(hash),
            SealedContent::Sha1(hash) => vec![("hash", data(hash))],
            SealedContent::Sha256(hash) => vec![("hash2", data(hash))],
            SealedContent::Link(target) => vec![("symlink", target.to_text().into())],
            SealedContent::Code { hash, requirement } => vec![
                ("cdhash", data(hash)),
                ("requirement", requirement.as_str().into()),
            ],
        });
        if self.is_optional {
            fields.insert("optional".into(), true.into());
        }
        fields.sort_keys();
        fields.into()
    }
}
