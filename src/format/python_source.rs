//! The import statements of a Python file, and the libraries that it looks for. Nothing is run, and no expression is understood.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

/// One module that a file imports.
#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    /// As it is written, with the dots of a relative import. For `from a import b` there are `a` and `a.b`.
    pub module: String,
    /// It follows `from a import`, so it may be a function or a variable as well.
    pub is_member: bool,
    pub need: Need,
}

/// How far importing a file depends on one of its imports. The innermost block does not decide, but the weakest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Importing the file fails if this does.
    #[default]
    Required,
    /// It is under a condition.
    Possible,
    /// Its failure is caught.
    Caught,
    /// It is in a function, or in a block that no import runs.
    Deferred,
}

/// A line of code, with those that its brackets or a backslash join to it.
struct Statement {
    indent: usize,
    text: String,
}

pub fn imports(source: &[u8]) -> Vec<Import> {
    let mut imports = Vec::new();
    for_each_statement(source, |text, need, _| {
        let modules = modules(text).into_iter().enumerate();
        imports.extend(modules.map(|(index, module)| Import {
            module,
            is_member: index > 0 && text.starts_with("from "),
            need,
        }));
    });
    imports
}

/// The functions of ctypes and cffi that open a library, and their usual wrapper.
pub const OPENERS: [&str; 4] = ["CDLL", "LoadLibrary", "load_library", "dlopen"];

/// Whether importing a file may open a library. `wrappers` are the functions of its package that open one. Those that
/// this file defines are added.
pub fn opens_on_import(source: &[u8], wrappers: &mut BTreeSet<String>) -> bool {
    // By the name that is called: the need for each call, and the function that holds it.
    let mut callers: BTreeMap<String, Vec<(Need, Option<String>)>> = BTreeMap::new();
    for_each_statement(source, |text, need, function| {
        if defined_by(text).is_none() && !text.to_ascii_lowercase().contains("windll") {
            for name in called_in(text) {
                callers
                    .entry(name.into())
                    .or_default()
                    .push((need, function.map(Into::into)));
            }
        }
    });
    let mut waiting: Vec<String> = OPENERS.map(String::from).into();
    waiting.extend(wrappers.iter().cloned());
    let mut opens = false;
    while let Some(name) = waiting.pop() {
        for (need, function) in callers.remove(&*name).unwrap_or_default() {
            opens |= need <= Need::Possible;
            if let Some(function) = function
                && wrappers.insert(function.clone())
            {
                waiting.push(function);
            }
        }
    }
    opens
}

/// `visit` also gets the name by which the innermost function around the statement is called.
fn for_each_statement(source: &[u8], mut visit: impl FnMut(&str, Need, Option<&str>)) {
    let statements = statements(source);
    // Each open block: its first statement, and the need for its body.
    let mut blocks: Vec<(&Statement, Need)> = Vec::new();
    for (index, statement) in statements.iter().enumerate() {
        blocks.retain(|(first, _)| first.indent < statement.indent);
        if statement.text.ends_with(':') {
            blocks.push((statement, need_of_block(&statements[index..])));
        }
        let need = blocks.iter().map(|(_, need)| *need).max();
        let mut names = (blocks.iter().rev()).filter_map(|(first, _)| defined_by(&first.text));
        let function = names.find(|name| *name != "__init__");
        visit(&statement.text, need.unwrap_or_default(), function);
    }
}

fn is_outside_name(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

/// The function or class that a statement defines.
fn defined_by(text: &str) -> Option<&str> {
    let mut keywords = ["def ", "async def ", "class "].into_iter();
    let rest = keywords.find_map(|keyword| text.strip_prefix(keyword))?;
    rest.split(is_outside_name).next()
}

/// `CDLL(None)` opens nothing, so a call with that argument first is left out.
fn called_in(text: &str) -> impl Iterator<Item = &str> {
    let brackets = text.match_indices('(').map(|(at, _)| at);
    brackets
        .filter(|at| !text[at + 1..].trim_start().starts_with("None"))
        .filter_map(|at| text[..at].rsplit(is_outside_name).next())
}

fn need_of_block(from_start: &[Statement]) -> Need {
    let text = &from_start[0].text;
    let starts = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    match text.as_str() {
        "try:" if passes_failure_on(from_start) => Need::Required,
        "try:" if catches_import_error(from_start) && !handlers(from_start).any(may_raise) => {
            Need::Caught
        }
        "try:" => Need::Possible,
        _ if starts(&["with "]) && text.contains("suppress") => Need::Caught,
        _ if starts(&["with "]) => Need::Required,
        _ if starts(&["def ", "async def ", "if __name__"]) => Need::Deferred,
        _ if starts(&["if "]) && text.ends_with("TYPE_CHECKING:") && !text.contains("not ") => {
            Need::Deferred
        }
        _ => Need::Possible,
    }
}

/// The names that a file may give to ctypes' `find_library`. Where it passes a variable, any quoted word may be one.
pub fn sought_libraries(source: &[u8]) -> Vec<&[u8]> {
    const CALL: &str = "find_library(";
    let mut names = Vec::new();
    for call in source.find_iter(CALL) {
        let argument = source[call + CALL.len()..].trim_ascii_start();
        if !matches!(argument.first(), Some(b'\'' | b'"')) {
            return quoted_words(source).collect();
        }
        names.extend(quoted_word(argument));
    }
    names
}

/// The strings that could be a file's name.
pub fn quoted_words(source: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr2_iter(b'\'', b'"', source).filter_map(|at| quoted_word(&source[at..]))
}

/// `text` starts with a quote.
fn quoted_word(text: &[u8]) -> Option<&[u8]> {
    let (quote, rest) = text.split_first()?;
    let len = rest
        .iter()
        .position(|byte| !byte.is_ascii_alphanumeric() && !b"_-+.".contains(byte))?;
    (len > 0 && rest[len] == *quote).then_some(&rest[..len])
}

/// The `except` clauses of a `try`, with their bodies.
fn handlers(from_try: &[Statement]) -> impl Iterator<Item = &Statement> {
    const MAX_BLOCK: usize = 500;
    let indent = from_try[0].indent;
    let is_part = move |next: &&Statement| {
        next.indent > indent || next.indent == indent && next.text.starts_with("except")
    };
    let block = from_try[1..].iter().take(MAX_BLOCK).take_while(is_part);
    block.skip_while(move |next| next.indent > indent)
}

fn is_raise(statement: &Statement) -> bool {
    statement.text.starts_with("raise")
}

/// Any call may raise or exit, except one that only reports.
fn may_raise(statement: &Statement) -> bool {
    const HARMLESS: &str =
        "except print write warn warning debug info error exception getLogger format str repr";
    let is_harmless = |name: &str| name.is_empty() || HARMLESS.split(' ').any(|own| own == name);
    is_raise(statement)
        || defined_by(&statement.text).is_none() && !called_in(&statement.text).all(is_harmless)
}

/// A failed load raises `ImportError`, which its subclass `ModuleNotFoundError` does not catch.
fn catches_import_error(from_try: &[Statement]) -> bool {
    let mut clauses = handlers(from_try).filter(|next| next.indent == from_try[0].indent);
    clauses.any(|clause| {
        let mut words = clause.text.split(is_outside_name);
        clause.text.starts_with("except:")
            || words.any(|word| ["ImportError", "Exception", "BaseException"].contains(&word))
    })
}

/// Whether the handlers of a `try` raise, or keep the exception in order to raise it later. With none, nothing is caught.
fn passes_failure_on(from_try: &[Statement]) -> bool {
    let mut handlers = handlers(from_try).peekable();
    // A `raise` that is nested deeper than the body of its handler may not be reached.
    let body = from_try.get(1).map(|first| first.indent);
    let kept = handlers.peek().and_then(|first| {
        Some(format!(
            "= {}",
            first.text.split_once(" as ")?.1.trim_end_matches(':')
        ))
    });
    handlers.peek().is_none()
        || handlers.any(|next| {
            is_raise(next) && Some(next.indent) <= body
                || kept.as_ref().is_some_and(|kept| next.text.ends_with(kept))
        })
}

fn modules(statement: &str) -> Vec<String> {
    let names = |list: &str| -> Vec<String> {
        let items = list
            .split(',')
            .filter_map(|item| item.trim_matches(['(', ')', ' ']).split(' ').next());
        items
            .filter(|name| !["", "*"].contains(name))
            .map(String::from)
            .collect()
    };
    if let Some(list) = statement.strip_prefix("import ") {
        return names(list);
    }
    let Some((from, list)) = statement
        .strip_prefix("from ")
        .and_then(|rest| rest.split_once(" import"))
    else {
        return Vec::new();
    };
    let (from, dot) = (from.trim(), if from.ends_with('.') { "" } else { "." });
    let members = names(list)
        .into_iter()
        .map(|name| format!("{from}{dot}{name}"));
    std::iter::once(from.into()).chain(members).collect()
}

/// Only what is needed is kept whole: comments and the text of strings are dropped.
fn statements(source: &[u8]) -> Vec<Statement> {
    let mut statements = Vec::new();
    let (mut text, mut depth, mut at) = (Vec::new(), 0_usize, 0);
    while at <= source.len() {
        let plain = source[at..]
            .find_byteset(b"\n#'\"\\()[]{}")
            .map_or(source.len(), |len| at + len);
        text.extend(&source[at..plain]);
        at = plain + 1;
        let rest = source.get(at..).unwrap_or_default();
        match source.get(plain) {
            Some(b'#') => at += rest.find_byte(b'\n').unwrap_or(rest.len()),
            Some(b'\\') => at += rest.find_byte(b'\n').map_or(0, |end| end + 1),
            Some(&quote @ (b'\'' | b'"')) => at += string_len(quote, rest),
            Some(&bracket @ (b'(' | b'[' | b'{')) => {
                depth += 1;
                text.extend([bracket, b' ']);
            }
            Some(b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            Some(_) if depth > 0 => text.push(b' '),
            _ => {
                let code = text.trim_ascii();
                if !code.is_empty() {
                    let indent = text.len() - text.trim_ascii_start().len();
                    statements.push(Statement {
                        indent,
                        text: code.to_str_lossy().into(),
                    });
                }
                text.clear();
            }
        }
    }
    statements
}

/// How much of `rest`, which follows an opening quote, belongs to the string.
fn string_len(quote: u8, rest: &[u8]) -> usize {
    let closing = &[quote; 3][..if rest.starts_with(&[quote; 2]) { 3 } else { 1 }];
    let mut at = closing.len() - 1;
    while let Some(len) = rest
        .get(at..)
        .and_then(|text| memchr::memchr3(quote, b'\\', b'\n', text))
    {
        at += len;
        match rest[at] {
            b'\n' if closing.len() == 1 => return at,
            _ if rest[at..].starts_with(closing) => return at + closing.len(),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    rest.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> String {
        let word = |import: Import| {
            import.module
                + if import.need == Need::Required {
                    ""
                } else {
                    "?"
                }
        };
        imports(source.as_bytes())
            .into_iter()
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn every_form_of_statement_is_read() {
        assert_eq!(
            read("import a.b as c, d\r\nfrom . import e\n"),
            "a.b d . .e"
        );
        assert_eq!(
            read("from ..a import (b,  # c\n    d as e,\n)\nfrom f import *"),
            "..a ..a.b ..a.d f"
        );
        assert_eq!(read("from a import b, \\\n    c\n"), "a a.b a.c");
        assert_eq!(
            read("'''\nimport a\n'''\nx = \"it's\\\" (\"\n# import b\nimport c"),
            "c"
        );
    }

    #[test]
    fn a_library_is_sought_by_its_argument_or_else_by_any_quoted_word() {
        let sought = |source: &str| bstr::join(" ", sought_libraries(source.as_bytes()));
        assert_eq!(
            sought("x = 'a'\nfind_library(\n  'b') or find_library(\"c-1.0\")"),
            b"b c-1.0"
        );
        assert_eq!(
            sought("for n in ('a', 'x/y', 'b'):\n  _find_library(n)"),
            b"a b"
        );
        assert_eq!(sought("x = 'a'\nfind_library('"), b"");
    }

    #[test]
    fn a_library_is_opened_on_import_by_a_call_that_the_import_reaches() {
        for (source, opens) in [
            ("lib = ffi.dlopen(name)", true),
            (
                "def a():\n  return CDLL(x)\ndef b():\n  a()\nif y:\n  b()",
                true,
            ),
            (
                "class A:\n  def __init__(self):\n    CDLL(x)\na = A()",
                true,
            ),
            ("class A:\n  def start(self):\n    CDLL(x)\na = A()", false),
            ("def load_library(x):\n  CDLL(x)", false),
            ("from ctypes import CDLL\nown = CDLL(None)", false),
            ("if nt:\n  windll.LoadLibrary(x)", false),
            ("try:\n  CDLL(x)\nexcept(Exception):\n  pass", false),
        ] {
            let found = opens_on_import(source.as_bytes(), &mut BTreeSet::new());
            assert_eq!(found, opens, "{source}");
        }
    }

    #[test]
    fn an_import_is_required_unless_its_failure_is_survived() {
        assert_eq!(
            read("def f():\n    import a\nif x:\n    import b\nimport c"),
            "a? b? c"
        );
        assert_eq!(
            read("try:\n    import a\nexcept ImportError:\n    import b\nraise X"),
            "a? b?"
        );
        assert_eq!(
            read("try:\n    import a\nexcept ImportError:\n    raise X"),
            "a"
        );
        assert_eq!(
            read("try:\n    import a\nexcept Exception as e:\n    error = e"),
            "a"
        );
        assert_eq!(read("try:\n    import a\nfinally:\n    pass"), "a");
    }

    #[test]
    fn only_a_handler_of_import_error_catches_a_failed_load() {
        for (clause, need) in [
            ("except:", Need::Caught),
            ("except (OSError, ImportError) as e:", Need::Caught),
            (
                "except ImportError as e:\n    log.warning(str(e))",
                Need::Caught,
            ),
            ("except ImportError:\n    sys.exit(1)", Need::Possible),
            (
                "except ImportError:\n    a = load_another_way()",
                Need::Possible,
            ),
            ("except ModuleNotFoundError:", Need::Possible),
            (
                "except ImportError:\n    if x:\n        raise",
                Need::Possible,
            ),
        ] {
            let source = format!("try:\n    import a\n{clause}\n    pass");
            assert_eq!(imports(source.as_bytes())[0].need, need);
        }
    }
}
