//! Finds where a path or a symbol begins and ends in a message.
//!
//! Loaders seldom quote a path, and it may contain spaces. Other text may follow on the same line,
//! from the *wrapper*: the exception, JSON record or shell that passed the message on. So these
//! functions rely on library extensions and on the punctuation that wrappers use.

use bstr::ByteSlice;
use regex::bytes::{Captures, Regex};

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

/// The text of a regex group, if it took part in the match.
pub fn group(found: &Captures, index: usize) -> Option<Name> {
    Some(Name::new(found.get(index)?.as_bytes()))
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
    let mut text = text[..wrapper_text
        .find(text)
        .map_or(text.len(), |found| found.start())]
        .trim_ascii_end();
    // An unmatched closing parenthesis or quote belongs to the wrapper too.
    let mut depth = 0;
    for (at, byte) in text.iter().enumerate() {
        match byte {
            b'(' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b')' => {
                text = &text[..at];
                break;
            }
            _ => {}
        }
    }
    // Drop a final comma, then a final quote unless it closes one that the message opened.
    text = text.strip_suffix(b",").unwrap_or(text);
    text.strip_suffix(b"'")
        .filter(|rest| !rest.contains_str(" '"))
        .unwrap_or(text)
}

/// Returns the path that starts `text`, after any UUID: `/app/tool` from `<4C4C44B2-...> /app/tool
/// (built for macOS 14.0)`. The path may be in single or double quotes.
pub fn path_at(text: &[u8]) -> Option<Name> {
    let padding = pattern!(r"^[ \t]*(?:<[^>\n]*>? *)?").find(text);
    let skipped = padding.map_or(0, |found| found.end());
    let text = &text[skipped..text.len().min(skipped + LONGEST_PATH)];
    // Group 1 is `'...'`, up to a quote that is not inside the path. Group 2 is `"..."`.
    if let Some(quoted) =
        pattern!(r#"^'([^\n]*?)(?:'(?:[^\w/]|$)|\n|$)|^"([^"\n]*)"#).captures(text)
    {
        return non_empty(quoted.get(1).or(quoted.get(2))?.as_bytes());
    }
    let text = without_wrapper_suffix(text);
    // The path ends after a library's extension, or before a remark. Each alternative has one
    // group, which may be empty, and the end of that group is the end of the path.
    let ending = pattern!(
        "(",
        LIBRARY_ENDING,
        r")(?:[ ,;:']|\.? *$|\. )", // an extension, then a space, punctuation or the end
        r"|() \((?:which was )?built for", // dyld's ` (built for macOS 14.0)`
        r"|() in /",                // ` in /another/path`
        r"|()', ",                  // the end of a quoted item in a list
    );
    let found = ending.captures(text);
    let path_group = found.and_then(|found| found.iter().skip(1).flatten().next());
    let text = &text[..path_group.map_or(text.len(), |end| end.end())];
    // Two spaces, a tab, another path, or a colon before a space or at the end.
    let Some(following) = pattern!(r"  |\t| \.{0,2}/|: |:$").find(text) else {
        return non_empty(text);
    };
    let text = &text[..following.start()];
    // Other text follows on the line. Unless two spaces separate that text from the path, the text
    // may start before this match, so end the path at the first space in its last component.
    let leaf = text.rfind_byte(b'/').unwrap_or(0);
    if following.as_bytes() != b"  "
        && let Some(space) = text[leaf..].find_byte(b' ')
    {
        return non_empty(&text[..leaf + space]);
    }
    non_empty(text)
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
    let starts = pattern!(r"(?:^|[ '`(\[\]=:])(\.{0,2}/[^/ ])").captures_iter(text);
    let start = starts.last().and_then(|found| found.get(1));
    let path = start.map(|start| &text[start.start()..]);
    // A library's extension or a closing quote in the middle shows that this is not one path.
    path.filter(|path| !pattern!(LIBRARY_ENDING, " |' ").is_match(path))
        .unwrap_or(word)
}

/// Returns the symbol that starts `text`, as in `_deflate` or `'_deflate'`. Some releases of macOS
/// 12 put it in parentheses.
pub fn symbol_at(text: &[u8]) -> Option<Name> {
    let symbol = pattern!(r"^[ \t]*['(]?([\w$.@\x80-\xff]*[\w$\x80-\xff])").captures(text)?;
    Some(Name::new(&symbol[1]))
}
