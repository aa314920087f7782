//! Reads XML and binary property lists, such as `Info.plist`, `SystemVersion.plist` and
//! entitlements, with limits that guard against crafted files.

use std::io::{Cursor, Read};

use encoding_rs_io::DecodeReaderBytes;
use plist::stream::Event;
use plist::{Dictionary, Value};

use crate::model::Name;

/// The largest property list that is read. Real ones have a few kilobytes.
pub const MAX_SIZE: u64 = 4 << 20;
/// Limits the recursion when values are dropped.
const MAX_DEPTH: usize = 64;
/// Limits memory use, since a binary list can refer to one object many times.
const MAX_VALUES: u64 = 1 << 20;

#[derive(Default)]
pub struct PropertyList(Dictionary);

impl PropertyList {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        // Convert to UTF-8. Input without a byte order mark passes through unchanged.
        let mut decoded = Vec::new();
        let mut reader = DecodeReaderBytes::new(bytes);
        reader.read_to_end(&mut decoded).ok()?;
        dictionary(&decoded, MAX_SIZE).map(Self)
    }

    pub fn string(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_string()
    }

    /// Each key with its value on one line.
    pub fn entries(&self) -> Vec<(Name, Name)> {
        self.0
            .iter()
            .map(|(key, value)| (Name::new(key), Name::new(render(value))))
            .collect()
    }
}

/// Parses a property list whose root is a dictionary. `None` if it is invalid or exceeds the
/// limits. `max_text` bounds the total size of its strings and data, and scales the limit on
/// values.
pub(super) fn dictionary(bytes: &[u8], max_text: u64) -> Option<Dictionary> {
    // A caller that allows more text also gets more values: one for every 32 bytes.
    let max_values = MAX_VALUES.max(max_text / 32);
    let (mut depth, mut values, mut text) = (0_usize, 0, 0);
    // Measure the list in a first pass, which builds nothing.
    for event in plist::stream::Reader::new(Cursor::new(bytes)) {
        match event.ok()? {
            // The binary reader allocates all of a collection's references up front.
            Event::StartArray(len) | Event::StartDictionary(len) => {
                depth += 1;
                values += len.unwrap_or(0).min(max_values);
            }
            Event::String(string) => text += string.len() as u64,
            Event::Data(data) => text += data.len() as u64,
            Event::EndCollection => depth = depth.saturating_sub(1),
            _ => {}
        }
        values += 1;
        if depth > MAX_DEPTH || values > max_values || text > max_text {
            return None;
        }
    }
    let root = Value::from_reader(Cursor::new(bytes)).ok()?;
    root.into_dictionary()
}

fn render(value: &Value) -> String {
    match value {
        Value::Boolean(flag) => flag.to_string(),
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(render)).join(", ")),
        _ => "...".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A binary list with one key, whose array refers to one 60,000-byte string `count` times.
    fn repeating(count: u8) -> Vec<u8> {
        // Object 0 is the dictionary {1: 2}, 1 is the key "k", 2 the array, and 3 the string.
        let header = b"bplist00\xd1\x01\x02\x51k".to_vec();
        let array = [vec![0xaf, 0x10, count], vec![3; count.into()]].concat();
        let string = [&b"\x5f\x11\xea\x60"[..], &[b'x'; 60_000]].concat();
        let objects = [header, array, string].concat();
        let offsets = vec![8, 11, 13, 16 + count];
        // One-byte offsets and references, four objects, the root, and the position of `offsets`.
        let trailer = [0x0101, 4, 0, objects.len() as u64].map(u64::to_be_bytes);
        [objects, offsets, trailer.concat()].concat()
    }

    #[test]
    fn repeated_references_to_one_string_count_toward_the_limit() {
        let (_, value) = &PropertyList::parse(&repeating(2)).unwrap().entries()[0];
        assert_eq!(value.len(), 2 * 60_000 + "[, ]".len());
        assert!(PropertyList::parse(&repeating(200)).is_none());
    }
}
