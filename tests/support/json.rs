//! Reading values out of JSON reports.

use serde_json::Value;

/// A string, or an empty one for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list, or none for any other value.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A string field of each item of a list.
pub fn strings<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a str> {
    items
        .into_iter()
        .map(|item| item[field].as_str().unwrap())
        .collect()
}
