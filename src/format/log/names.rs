//! Tells where a name begins and ends. The loaders seldom quote one, and it may hold spaces.

use bstr::ByteSlice;

use crate::model::Name;

/// Linux's `PATH_MAX`, which is the larger of the two.
const LONGEST_PATH: usize = 4096;
const LIBRARY_ENDING: &str = r"\.(?:dylib|so|node|bundle|jnilib)(?:\.\d+)*";

/// Whether the text ends as a library's file name does.
pub fn is_library(text: &[u8]) -> bool {
    pattern!(LIBRARY_ENDING, "$").is_match(text)
}

/// Whether a word is a library's path, with nothing but punctuation or an escape after it.
pub fn starts_with_library(word: &[u8]) -> bool {
    pattern!(LIBRARY_ENDING, r#"(?:$|[:,')"\\])"#).is_match(word)
}

/// Whether a name is a file's rather than a word of prose.
pub fn is_file(name: &[u8]) -> bool {
    name.contains(&b'/') || pattern!(LIBRARY_ENDING, r"\b").is_match(name)
}

pub fn non_empty(text: &[u8]) -> Option<Name> {
    Some(text.trim_ascii())
        .filter(|text| !text.is_empty())
        .map(Name::new)
}

/// What a message says on this line, without what a wrapper put after it.
pub fn statement(text: &[u8]) -> &[u8] {
    let text = &text[..text.len().min(2 * LONGEST_PATH)];
    let foreign = pattern!(
        r#"["\n]| \|(?:\s|$)|</| -(?: /|\n|$)| in Unknown on line| \(LoadError\)| \(signal: | \*\*\*| Abort trap| zsh: "#,
        r"|'(?:[\]}]|\)(?:$|[^)]))",
    );
    let mut text =
        text[..foreign.find(text).map_or(text.len(), |found| found.start())].trim_ascii_end();
    // A quote or a bracket that nothing here opened is the wrapper's too.
    let mut depth = 0usize;
    let stray = text.iter().position(|&byte| {
        depth += usize::from(byte == b'(');
        byte == b')' && depth.checked_sub(1).map(|less| depth = less).is_none()
    });
    text = &text[..stray.unwrap_or(text.len())];
    text = text.strip_suffix(b",").unwrap_or(text);
    text.strip_suffix(b"'")
        .filter(|rest| !rest.contains_str(" '"))
        .unwrap_or(text)
}

/// The path that starts `text`, after any UUID.
pub fn path_at(text: &[u8]) -> Option<Name> {
    let skipped = pattern!(r"^[ \t]*(?:<[^>\n]*>? *)?")
        .find(text)
        .map_or(0, |found| found.end());
    let text = &text[skipped..text.len().min(skipped + LONGEST_PATH)];
    if let Some(quoted) =
        pattern!(r#"^'([^\n]*?)(?:'(?:[^\w/]|$)|\n|$)|^"([^"\n]*)"#).captures(text)
    {
        return non_empty(quoted.get(1).or(quoted.get(2))?.as_bytes());
    }
    let text = statement(text);
    let ending = pattern!(
        "(",
        LIBRARY_ENDING,
        r")(?:[ ,;:']|\.? *$|\. )|() \((?:which was )?built for|() in /|()', "
    );
    let own_end = ending
        .captures(text)
        .and_then(|found| found.iter().skip(1).flatten().next())
        .map(|end| end.end());
    let text = &text[..own_end.unwrap_or(text.len())];
    // Where other text follows on the line, a space in the file's own name cannot be told from the end of the path.
    let Some(foreign) = pattern!(r"  |\t| \.{0,2}/|: |:$").find(text) else {
        return non_empty(text);
    };
    let text = &text[..foreign.start()];
    let leaf = text.rfind_byte(b'/').unwrap_or(0);
    let is_label = foreign.as_bytes() != b"  ";
    non_empty(
        &text[..text[leaf..]
            .find_byte(b' ')
            .filter(|_| is_label)
            .map_or(text.len(), |space| leaf + space)],
    )
}

/// The path or bare name that ends `text`.
pub fn path_before(text: &[u8]) -> &[u8] {
    let text = &text[text.len().saturating_sub(LONGEST_PATH)..];
    let text = &text[text.rfind_byteset(b"\n\t\"").map_or(0, |at| at + 1)..];
    let after_last = |ends: &regex::bytes::Regex, text: &[u8]| {
        ends.find_iter(text).last().map_or(0, |end| end.end())
    };
    let text = &text[after_last(pattern!(r": |[|>]|\] |[$#%] |\xe2\x94."), text)..];
    let word = &text[after_last(pattern!(r"[ '`(\[\]=:]|\xe2\x80\x9c"), text)..];
    if is_library(word) && !word.contains(&b'/') {
        return word;
    }
    let start = pattern!(r"(?:^|[ '`(\[\]=:])(\.{0,2}/[^/ ])")
        .captures_iter(text)
        .last();
    let path = start
        .and_then(|found| found.get(1))
        .map(|start| &text[start.start()..]);
    // A path with a file's ending in its middle is two things.
    path.filter(|path| !pattern!(LIBRARY_ENDING, " |' ").is_match(path))
        .unwrap_or(word)
}

/// The symbol that starts `text`. Some releases of macOS 12 put it in brackets.
pub fn symbol_at(text: &[u8]) -> Option<Name> {
    let symbol = pattern!(r"^[ \t]*['(]?([\w$.@\x80-\xff]*[\w$\x80-\xff])").captures(text)?;
    Some(Name::new(&symbol[1]))
}
