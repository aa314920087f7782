//! Code signatures.

use serde::Deserialize;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::buffer::Buffer;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Signing {
    pub identifier: String,
    /// Besides the ad-hoc flag, which is set unless there is a team or `apple`.
    pub flags: u32,
    /// Signs as with a certificate. The CMS blob is a stand-in that no Mac would accept.
    pub team: Option<String>,
    /// Marks it as part of the operating system.
    pub apple: bool,
    /// The keys that are set to true.
    pub entitlements: Vec<String>,
    /// The slots, from 8 to 11, that hold a constraint which demands the team `TEAM`.
    pub constraints: Vec<u32>,
    /// The content of a bundle's `Info.plist` and `CodeResources`, by slot.
    #[serde(skip)]
    pub bundle_files: Vec<(u32, Vec<u8>)>,
    /// One code directory for each.
    pub hashes: Vec<Hash>,
    pub page_size: usize,
    pub stale: Option<Stale>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hash {
    Sha1 = 1,
    Sha256 = 2,
}

/// Where a byte was changed after signing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stale {
    Header,
    /// In the last page before `__LINKEDIT`.
    Body,
}

impl Default for Signing {
    /// As `codesign -s -` signs.
    fn default() -> Self {
        Self {
            identifier: "org.example.test".into(),
            flags: 0,
            team: None,
            apple: false,
            entitlements: Vec::new(),
            constraints: Vec::new(),
            bundle_files: Vec::new(),
            hashes: vec![Hash::Sha256],
            page_size: 4096,
            stale: None,
        }
    }
}

impl Hash {
    fn of(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha1 => Sha1::digest(bytes).to_vec(),
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
        }
    }
}

impl Signing {
    pub const AD_HOC: u32 = 0x2;
    pub const HARDENED_RUNTIME: u32 = 0x1_0000;
    pub const LINKER_SIGNED: u32 = 0x2_0000;

    pub fn ad_hoc() -> Self {
        Self::default()
    }

    pub fn by_linker() -> Self {
        Self {
            flags: Self::LINKER_SIGNED,
            ..Self::default()
        }
    }

    pub fn by_team(team: &str) -> Self {
        Self {
            team: Some(team.into()),
            ..Self::default()
        }
    }

    pub fn hardened(self) -> Self {
        Self {
            flags: self.flags | Self::HARDENED_RUNTIME,
            ..self
        }
    }

    pub fn entitled(mut self, key: &str) -> Self {
        self.entitlements.push(key.into());
        self
    }

    pub fn constrained(self, slots: &[u32]) -> Self {
        Self {
            constraints: slots.into(),
            ..self
        }
    }

    /// As a bundle's main executable.
    pub fn sealing(self, info: &[u8], seal: &[u8]) -> Self {
        Self {
            bundle_files: vec![(1, info.into()), (3, seal.into())],
            ..self
        }
    }

    pub fn with_sha1(self) -> Self {
        Self {
            hashes: vec![Hash::Sha1, Hash::Sha256],
            ..self
        }
    }

    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    pub fn stale(self, stale: Stale) -> Self {
        Self {
            stale: Some(stale),
            ..self
        }
    }

    fn is_certified(&self) -> bool {
        self.team.is_some() || self.apple
    }

    /// The signature for `code`. Its length depends only on the length of `code`.
    pub fn superblob(&self, code: &[u8], text_size: u64, is_main: bool) -> Vec<u8> {
        let special = self.special_blobs();
        let mut hashed = [&special[..], &self.bundle_files].concat();
        hashed.sort();
        let slots = [0, 0x1000, 0x1001].into_iter().zip(&self.hashes);
        let mut blobs: Vec<_> = slots
            .map(|(slot, hash)| {
                (
                    slot,
                    self.directory(*hash, code, &hashed, text_size, is_main),
                )
            })
            .collect();
        blobs.extend(special);
        if self.flags & Self::LINKER_SIGNED == 0 {
            let stand_in = Vec::new()
                .raw(&[0x30, 0x82, 0x01, 0x00])
                .raw(&[0x5a; 0x100]);
            blobs.push((
                0x1_0000,
                blob(
                    0xfade_0b01,
                    if self.is_certified() { &stand_in } else { &[] },
                ),
            ));
        }
        blobs.sort();
        let (mut index, mut contents) = (Vec::new().big_u32s(&[blobs.len() as u32]), Vec::new());
        for (slot, bytes) in &blobs {
            index = index.big_u32s(&[*slot, (12 + 8 * blobs.len() + contents.len()) as u32]);
            contents.extend_from_slice(bytes);
        }
        blob(0xfade_0cc0, &index.raw(&contents)).align(16)
    }

    /// The requirements, entitlements and constraints, by slot.
    fn special_blobs(&self) -> Vec<(u32, Vec<u8>)> {
        let mut blobs = Vec::new();
        if self.is_certified() {
            // One designated requirement: "anchor apple generic".
            let requirement = blob(0xfade_0c00, &Vec::new().big_u32s(&[1, 15]));
            blobs.push((
                2,
                blob(
                    0xfade_0c01,
                    &Vec::new().big_u32s(&[1, 3, 20]).raw(&requirement),
                ),
            ));
        } else if self.flags & Self::LINKER_SIGNED == 0 {
            blobs.push((2, blob(0xfade_0c01, &[0; 4])));
        }
        if !self.entitlements.is_empty() {
            let keys = self
                .entitlements
                .iter()
                .map(|key| format!("<key>{key}</key><true/>"))
                .collect::<Vec<_>>()
                .concat();
            let xml = format!(
                r#"<?xml version="1.0" encoding="UTF-8"?><plist version="1.0"><dict>{keys}</dict></plist>"#
            );
            blobs.push((5, blob(0xfade_7171, xml.as_bytes())));
            let pair =
                |key: &String| der(0x30, &der(0x0c, key.as_bytes()).raw(&der(0x01, &[0xff])));
            let pairs: Vec<u8> = self.entitlements.iter().flat_map(pair).collect();
            blobs.push((
                7,
                blob(
                    0xfade_7172,
                    &der(0x70, &der(0x02, &[1]).raw(&der(0xb0, &pairs))),
                ),
            ));
        }
        blobs.extend(
            self.constraints
                .iter()
                .map(|slot| (*slot, team_constraint())),
        );
        blobs
    }

    fn directory(
        &self,
        hash: Hash,
        code: &[u8],
        special: &[(u32, Vec<u8>)],
        text_size: u64,
        is_main: bool,
    ) -> Vec<u8> {
        let has_runtime = self.flags & Self::HARDENED_RUNTIME != 0;
        let (version, header_size) = if has_runtime {
            (0x2_0500, 96)
        } else {
            (0x2_0400, 88)
        };
        let hash_size = hash.of(&[]).len();
        let special_count = special.last().map_or(0, |(slot, _)| *slot);

        let mut tail = Vec::new().c_string(&self.identifier);
        let mut team_offset = 0;
        if let Some(team) = &self.team {
            team_offset = header_size + tail.len() as u32;
            tail = tail.c_string(team);
        }
        for slot in (1..=special_count).rev() {
            let found = special.iter().find(|(number, _)| *number == slot);
            tail.extend(found.map_or(vec![0; hash_size], |(_, bytes)| hash.of(bytes)));
        }
        let hashes_offset = header_size + tail.len() as u32;
        tail.extend(code.chunks(self.page_size).flat_map(|page| hash.of(page)));

        let flags = self.flags | if self.is_certified() { 0 } else { Self::AD_HOC };
        let page_count = code.len().div_ceil(self.page_size) as u32;
        let fields = Vec::new()
            .big_u32s(&[
                version,
                flags,
                hashes_offset,
                header_size,
                special_count,
                page_count,
                code.len() as u32,
            ])
            .raw(&[
                hash_size as u8,
                hash as u8,
                if self.apple { 16 } else { 0 },
                self.page_size.ilog2() as u8,
            ])
            .big_u32s(&[0, 0, team_offset, 0])
            .big_u64s(&[0, 0, text_size, is_main.into()])
            .big_u32s(if has_runtime { &[15 << 16, 0] } else { &[] });
        blob(0xfade_0c02, &fields.raw(&tail))
    }
}

fn team_constraint() -> Vec<u8> {
    let pair = |key: &str, value: Vec<u8>| der(0x30, &der(0x0c, key.as_bytes()).raw(&value));
    let facts = der(0xb0, &pair("team-identifier", der(0x0c, b"TEAM")));
    let pairs = [
        pair("ccat", der(0x02, &[0])),
        pair("comp", der(0x02, &[1])),
        pair("reqs", facts),
        pair("vers", der(0x02, &[1])),
    ];
    blob(
        0xfade_8181,
        &der(0x70, &der(0x02, &[1]).raw(&der(0xb0, &pairs.concat()))),
    )
}

fn blob(magic: u32, content: &[u8]) -> Vec<u8> {
    Vec::new()
        .big_u32s(&[magic, 8 + content.len() as u32])
        .raw(content)
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let [high, low] = (content.len() as u16).to_be_bytes();
    match content.len() {
        0..0x80 => vec![tag, low],
        0x80..0x100 => vec![tag, 0x81, low],
        _ => vec![tag, 0x82, high, low],
    }
    .raw(content)
}
