//! Launch and library constraints, which a code signature stores as DER dictionaries in slots 8 to
//! 11.
//!
//! A constraint lists *facts* that a process or library must satisfy, for example
//! `{"reqs": {"$and": {"team-identifier": "ABCDE12345"}}}`.

use super::der::Element;
use crate::model::macho::Constraint;

pub const CSSLOT_LAUNCH_CONSTRAINT_SELF: u32 = 8;

pub fn in_slot(slot: u32) -> Option<Constraint> {
    match slot {
        CSSLOT_LAUNCH_CONSTRAINT_SELF => Some(Constraint::OwnLaunch),
        9 => Some(Constraint::Parent),
        10 => Some(Constraint::ResponsibleProcess),
        11 => Some(Constraint::Libraries),
        _ => None,
    }
}

/// Whether a constraint blob requires a team ID. A team ID that is only one alternative, under
/// `$or`, does not count.
pub fn requires_team(blob: &[u8]) -> bool {
    let mut facts = required_facts(blob);
    while let Some(dictionary) = facts {
        if value_of(dictionary, b"team-identifier").is_some() {
            return true;
        }
        facts = value_of(dictionary, b"$and");
    }
    false
}

/// Returns the `reqs` dictionary. The blob's 8-byte header is followed by a DER element that wraps
/// a version and a dictionary.
fn required_facts(blob: &[u8]) -> Option<&[u8]> {
    let mut wrapped = Element::take(&mut blob.get(8..)?)?.content;
    let _version = Element::take(&mut wrapped)?;
    value_of(Element::take(&mut wrapped)?.content, b"reqs")
}

/// Looks up `key` in a DER dictionary, which is a series of key-value pairs.
fn value_of<'a>(mut dictionary: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    loop {
        let mut pair = Element::take(&mut dictionary)?.content;
        if Element::take(&mut pair)?.content == key {
            return Some(Element::take(&mut pair)?.content);
        }
    }
}
