//! Property lists, XML or binary: `Info.plist`, `SystemVersion.plist` and entitlements.

use std::io::Cursor;

use plist::{Dictionary, Value};

use crate::model::Name;

/// Real ones have a few kilobytes.
pub const MAX_SIZE: u64 = 4 << 20;
/// Values are dropped recursively, and a binary list can name one object many times over.
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 1 << 20;

#[derive(Default)]
pub struct PropertyList(Dictionary);

impl PropertyList {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        use plist::stream::Event;
        let mut depth = 0_usize;
        for (count, event) in plist::stream::Reader::new(Cursor::new(bytes)).enumerate() {
            match event.ok()? {
                Event::StartArray(_) | Event::StartDictionary(_) => depth += 1,
                Event::EndCollection => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_DEPTH || count > MAX_VALUES {
                return None;
            }
        }
        Value::from_reader(Cursor::new(bytes)).ok()?.into_dictionary().map(Self)
    }

    pub fn string(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_string()
    }

    /// Each key with its value on one line.
    pub fn entries(&self) -> Vec<(Name, Name)> {
        self.0.iter().map(|(key, value)| (Name::new(key), Name::new(render(value)))).collect()
    }
}

fn render(value: &Value) -> String {
    match value {
        Value::Boolean(flag) => flag.to_string(),
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(render).collect::<Vec<_>>().join(", ")),
        _ => "...".into(),
    }
}
