//! Finds where a path or a symbol begins and ends in a message.
//!
//! Loaders seldom quote a path, and it may contain spaces. Other text may follow on the same line,
//! from the *wrapper*: the exception, JSON record or shell that passed the message on. So these
//! functions rely on library extensions and on the punctuation that wrappers use.

use bstr::ByteSlice;
use regex::bytes::Regex;

use crate::model::Name;

/// Linux's `PATH_MAX`, which is larger than that of macOS.
const LONGEST_PATH: usize = 4096;
const LIBRARY_ENDING: &str = r"\.(?:dylib|so|node|bundle|jnilib)(?:\.\d+)*";

/// Whether `text` ends with a library's extension.
pub fn is_library(text: &[u8]) -> bool {
    pattern!(LIBRARY_ENDING, "$").is_match(text)
}

/// Whether a word is a library's path, with nothing but punctuation or an escape after it.
pub fn has_library_extension(word: &[u8]) -> bool {
    pattern!(LIBRARY_ENDING, r#"(?:$|[:,')"\\])"#).is_match(word)
}

/// Whether `name` looks like a file's name rather than a word of prose.
pub fn is_file(name: &[u8]) -> bool {
    name.contains(&b'/') || pattern!(LIBRARY_ENDING, r"\b").is_match(name)
}

/// The last `max_len` bytes of `text`.
pub fn tail(text: &[u8], max_len: usize) -> &[u8] {
    &text[text.len().saturating_sub(max_len)..]
}

/// `text` without the whitespace around it, unless nothing is left.
pub fn non_empty(text: &[u8]) -> Option<Name> {
    let text = text.trim_ascii();
    (!text.is_empty()).then(|| Name::new(text))
}

/// Returns the rest of the message on this line, without what a wrapper put after it.
pub fn without_wrapper_suffix(text: &[u8]) -> &[u8] {
    let text = &text[..text.len().min(2 * LONGEST_PATH)];
    let wrapper_text = pattern!(
        r#"["\n]"#,                  // the end of a JSON string, or of the line
        r"| \|(?:\s|$)",             // a table border
        r"|</",                      // a closing XML tag
        r"| -(?: /|\n|$)",           // Ruby's ` - /path`
        r"| in Unknown on line",     // PHP
        r"| \(LoadError\)",          // Ruby
        r"| \(signal: ",             // an exit status, as in ` (signal: 6, SIGABRT)`
        r"| \*\*\*",                 // a banner, such as that of make's errors
        r"| Abort trap",             // bash's notice that the program aborted
        r"| zsh: ",                  // a notice from zsh
        r"|'(?:[\]}]|\)(?:$|[^)]))", // the end of a Python literal: `']`, `'}` or `')`
    );
    let message = before_first(wrapper_text, text).trim_ascii_end();
    let message = before_unmatched_parenthesis(message);
    // Drop a final comma, then a final quote unless it closes one that the message opened.
    let message = message.strip_suffix(b",").unwrap_or(message);
    match message.strip_suffix(b"'") {
        Some(rest) if !rest.contains_str(" '") => rest,
        _ => message,
    }
}

fn before_unmatched_parenthesis(text: &[u8]) -> &[u8] {
    let mut depth = 0;
    for (at, byte) in text.iter().enumerate() {
        match byte {
            b'(' => depth += 1,
            b')' if depth == 0 => return &text[..at],
            b')' => depth -= 1,
            _ => {}
        }
    }
    text
}

/// Returns the path that starts `text`, after any UUID: `/app/tool` from `<4C4C44B2-...> /app/tool
/// (built for macOS 14.0)`. The path may be in single or double quotes.
pub fn path_at(text: &[u8]) -> Option<Name> {
    let spaces_and_uuid = pattern!(r"^[ \t]*(?:<[^>\n]*>? *)?").find(text);
    let start = spaces_and_uuid.map_or(0, |found| found.end());
    let text = &text[start..text.len().min(start + LONGEST_PATH)];
    // A single quote before a letter or a slash is part of the path, as in `'/Bob's app/tool'`.
    let quoted = pattern!(r#"^'(?<single>[^\n]*?)(?:'(?:[^\w/]|$)|\n|$)|^"(?<double>[^"\n]*)"#);
    match quoted.captures(text) {
        Some(found) => non_empty(found.name("single").or(found.name("double"))?.as_bytes()),
        None => non_empty(unquoted_path(without_wrapper_suffix(text))),
    }
}

/// Returns the path that starts `line`, without whatever follows it.
fn unquoted_path(mut line: &[u8]) -> &[u8] {
    let endings = pattern! {
        // A library's extension, and then a space, punctuation or the end.
        "(?<extension>", LIBRARY_ENDING, r")(?:[ ,;:']|\.? *$|\. )",
        // ` (built for macOS 14.0)`, ` in /another/path`, or the end of a quoted item in a list.
        r"| \((?:which was )?built for| in /|', ",
    };
    if let Some(found) = endings.captures(line) {
        line = match found.name("extension") {
            Some(extension) => &line[..extension.end()],
            None => &line[..found.get_match().start()],
        };
    }
    // Two spaces, a tab, another path, or a colon before a space or at the end.
    let Some(separator) = pattern!(r"  |\t| \.{0,2}/|: |:$").find(line) else {
        return line;
    };
    let path = &line[..separator.start()];
    // Except for two spaces, the separator may be in the middle of the text that follows the path,
    // as in `/app/tool make: failed`. So the last component ends at its first space.
    let last_slash = path.rfind_byte(b'/').unwrap_or(0);
    match path[last_slash..].find_byte(b' ') {
        Some(space) if separator.as_bytes() != b"  " => &path[..last_slash + space],
        _ => path,
    }
}

/// Returns the text before the first match of `delimiter`, or all of it if there is none.
pub fn before_first<'a>(delimiter: &Regex, text: &'a [u8]) -> &'a [u8] {
    let first = delimiter.find(text);
    first.map_or(text, |found| &text[..found.start()])
}

/// Returns the text after the last match of `delimiter`, or all of it if there is none.
pub fn after_last<'a>(delimiter: &Regex, text: &'a [u8]) -> &'a [u8] {
    let last = delimiter.find_iter(text).last();
    &text[last.map_or(0, |found| found.end())..]
}

/// Returns the path or file name that ends `text`: `/my app/tool` from `bash: /my app/tool`.
pub fn path_before(text: &[u8]) -> &[u8] {
    let text = tail(text, LONGEST_PATH);
    let text = &text[text.rfind_byteset(b"\n\t\"").map_or(0, |at| at + 1)..];
    // Drop any label, log prefix or shell prompt. `\xe2\x94.` is a box-drawing character in UTF-8.
    let text = after_last(pattern!(r": |[|>]|\] |[$#%] |\xe2\x94."), text);
    // The last word. `\xe2\x80\x9c` is `“`.
    let word = after_last(pattern!(r"[ '`(\[\]=:]|\xe2\x80\x9c"), text);
    if is_library(word) && !word.contains(&b'/') {
        return word;
    }
    // A path may contain spaces, so it starts at the last word that begins with `/`, `./` or `../`.
    let starts = pattern!(r"(?:^|[ '`(\[\]=:])(?<start>\.{0,2}/[^/ ])").captures_iter(text);
    let Some(start) = starts.last().and_then(|found| found.name("start")) else {
        return word;
    };
    let path = &text[start.start()..];
    // A library's extension or a closing quote in the middle shows that this is not one path.
    let is_interrupted = pattern!(LIBRARY_ENDING, " |' ").is_match(path);
    if is_interrupted { word } else { path }
}

/// Returns the symbol that starts `text`, as in `_deflate` or `'_deflate'`. Some releases of macOS
/// 12 put it in parentheses.
pub fn symbol_at(text: &[u8]) -> Option<Name> {
    let symbol = pattern!(r"^[ \t]*['(]?(?<name>[\w$.@\x80-\xff]*[\w$\x80-\xff])");
    Some(Name::new(&symbol.captures(text)?["name"]))
}
