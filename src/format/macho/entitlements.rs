//! Removes restricted entitlements, which ad-hoc code may not claim, from a code signature. The
//! signature stores its entitlements twice: as XML and as DER.

use plist::{Value, XmlWriteOptions};

use super::der::{Element, encode};
use super::sign::be_words;
use super::signature::{CSSLOT_DER_ENTITLEMENTS, CSSLOT_ENTITLEMENTS};
use crate::format::{EditError, property_list, rejected};
use crate::model::macho::is_restricted_entitlement;

pub fn is_entitlements_slot(slot: u32) -> bool {
    matches!(slot, CSSLOT_ENTITLEMENTS | CSSLOT_DER_ENTITLEMENTS)
}

/// Returns `blob` without the restricted entitlements. In either form, a blob starts with a 4-byte
/// magic and a 4-byte length.
pub fn without_restricted(slot: u32, blob: &[u8]) -> Result<Vec<u8>, EditError> {
    let kept = if slot == CSSLOT_ENTITLEMENTS {
        filter_xml(&blob[8..])
    } else {
        filter_der(&blob[8..])
    };
    let kept = kept.ok_or_else(|| rejected("its entitlements are damaged"))?;
    Ok([&blob[..4], &be_words(&[8 + kept.len() as u32]), &kept].concat())
}

/// The result has no white space, so that it fits in the space of the old list.
fn filter_xml(text: &[u8]) -> Option<Vec<u8>> {
    let mut list = property_list::dictionary(text, property_list::MAX_SIZE)?;
    list.retain(|key, _| !is_restricted_entitlement(key.as_bytes()));
    let mut xml = br#"<?xml version="1.0" encoding="UTF-8"?><plist version="1.0">"#.to_vec();
    let unindented = XmlWriteOptions::default().indent(b' ', 0);
    let (list, options) = (Value::from(list), unindented.root_element(false));
    list.to_writer_xml_with_options(&mut xml, &options).ok()?;
    xml.extend(b"</plist>");
    Some(xml)
}

/// The list is a set of key-value sequences. Since macOS 12 it is wrapped, after a version number.
fn filter_der(mut bytes: &[u8]) -> Option<Vec<u8>> {
    // The DER tag `[APPLICATION 16]`.
    const WRAPPER: u8 = 0x70;
    let outer = Element::take(&mut bytes)?;
    if outer.tag != WRAPPER {
        return filter_pairs(&outer);
    }
    let mut inside = outer.content;
    let (version, pairs) = (Element::take(&mut inside)?, Element::take(&mut inside)?);
    let content = [version.whole, &filter_pairs(&pairs)?, inside].concat();
    Some(encode(WRAPPER, &content))
}

fn filter_pairs(pairs: &Element) -> Option<Vec<u8>> {
    let (mut rest, mut kept) = (pairs.content, Vec::new());
    while !rest.is_empty() {
        let pair = Element::take(&mut rest)?;
        let mut key_and_value = pair.content;
        if !is_restricted_entitlement(Element::take(&mut key_and_value)?.content) {
            kept.extend(pair.whole);
        }
    }
    Some(encode(pairs.tag, &kept))
}
