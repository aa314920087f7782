//! Scans Python source for its imports, and for the shared libraries that it opens.
//!
//! This is a heuristic, not a parser. The source is split into statements with comments and strings
//! removed, and indentation gives the blocks around each statement. Those blocks (`try`, `if`,
//! `def`) decide whether the statement runs on import, and whether its failure is caught.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

/// One module that a file imports.
#[derive(Clone, Debug, PartialEq)]
pub struct PythonImport {
    /// The name as written, including the dots of a relative import. `from a import b` yields both
    /// `a` and `a.b`.
    pub module: String,
    /// Whether the name follows `from a import`, and so may be a function or variable, not a
    /// module.
    pub is_member: bool,
    pub need: ImportNeed,
}

/// How much importing a file depends on one of its statements, from most to least. In nested
/// blocks, the least dependent one decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ImportNeed {
    /// Importing the file fails if this does.
    #[default]
    Required,
    /// It runs under a condition, or its failure may or may not be caught.
    Possible,
    /// Its failure is caught.
    Caught,
    /// It is in a function, or in a block that does not run on import.
    Deferred,
}

/// A logical line, with continuation lines joined.
struct Statement {
    indent: usize,
    text: String,
}

pub fn imports(source: &[u8]) -> Vec<PythonImport> {
    let mut imports = Vec::new();
    for_each_statement(source, |text, need, _| {
        let modules = modules(text).into_iter().enumerate();
        imports.extend(modules.map(|(index, module)| PythonImport {
            module,
            is_member: index > 0 && text.starts_with("from "),
            need,
        }));
    });
    imports
}

/// The functions of ctypes and cffi that open a library, and their usual wrapper.
pub const OPENERS: [&str; 4] = ["CDLL", "LoadLibrary", "load_library", "dlopen"];

/// Whether importing a file may open a library. `wrappers` holds the functions of its package that
/// are known to open one, and those that this file defines are added to it.
pub fn opens_on_import(source: &[u8], wrappers: &mut BTreeSet<String>) -> bool {
    // For each called name: the `ImportNeed` of each call, and the function that contains the call.
    let mut callers: BTreeMap<String, Vec<(ImportNeed, Option<String>)>> = BTreeMap::new();
    for_each_statement(source, |text, need, function| {
        // `def f(` is not a call, and `windll` opens libraries only on Windows.
        if defined_by(text).is_none() && !text.to_ascii_lowercase().contains("windll") {
            for name in called_in(text) {
                let calls = callers.entry(name.into()).or_default();
                calls.push((need, function.map(Into::into)));
            }
        }
    });
    // Work outward from the openers: a function that calls one becomes an opener itself.
    let mut pending: Vec<String> = OPENERS.map(String::from).into();
    pending.extend(wrappers.iter().cloned());
    let mut opens = false;
    while let Some(name) = pending.pop() {
        for (need, function) in callers.remove(&*name).unwrap_or_default() {
            opens |= need <= ImportNeed::Possible;
            if let Some(function) = function
                && wrappers.insert(function.clone())
            {
                pending.push(function);
            }
        }
    }
    opens
}

/// Calls `visit` with each statement, its `ImportNeed`, and the name of the innermost enclosing
/// function. For `__init__`, that is the name of the class.
fn for_each_statement(source: &[u8], mut visit: impl FnMut(&str, ImportNeed, Option<&str>)) {
    let statements = statements(source);
    // Each open block: its header statement, and the `ImportNeed` of its body.
    let mut blocks: Vec<(&Statement, ImportNeed)> = Vec::new();
    for (index, statement) in statements.iter().enumerate() {
        blocks.retain(|(first, _)| first.indent < statement.indent);
        if statement.text.ends_with(':') {
            blocks.push((statement, need_of_block(&statements[index..])));
        }
        let need = blocks.iter().map(|(_, need)| *need).max();
        let mut names = blocks
            .iter()
            .rev()
            .filter_map(|(first, _)| defined_by(&first.text));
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

/// The names that a statement calls. Calls whose first argument is `None` are skipped, because
/// `CDLL(None)` opens nothing.
fn called_in(text: &str) -> impl Iterator<Item = &str> {
    let brackets = text.match_indices('(').map(|(at, _)| at);
    brackets
        .filter(|at| !text[at + 1..].trim_start().starts_with("None"))
        .filter_map(|at| text[..at].rsplit(is_outside_name).next())
}

/// The `ImportNeed` of the body of the block whose header is `from_start[0]`.
fn need_of_block(from_start: &[Statement]) -> ImportNeed {
    let text = &from_start[0].text;
    let starts = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    match text.as_str() {
        "try:" if propagates_failure(from_start) => ImportNeed::Required,
        "try:" if catches_import_error(from_start) && !handlers(from_start).any(may_raise) => {
            ImportNeed::Caught
        }
        "try:" => ImportNeed::Possible,
        _ if starts(&["with "]) && text.contains("suppress") => ImportNeed::Caught,
        _ if starts(&["with "]) => ImportNeed::Required,
        _ if starts(&["def ", "async def ", "if __name__"]) => ImportNeed::Deferred,
        _ if starts(&["if "]) && text.ends_with("TYPE_CHECKING:") && !text.contains("not ") => {
            ImportNeed::Deferred
        }
        _ => ImportNeed::Possible,
    }
}

/// The names that a file may pass to ctypes' `find_library`. If any argument is not a literal,
/// every quoted word in the file is returned.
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

/// The content of the string literal that starts `text`, if it could be a file name.
fn quoted_word(text: &[u8]) -> Option<&[u8]> {
    let (quote, rest) = text.split_first()?;
    let len = rest
        .iter()
        .position(|byte| !byte.is_ascii_alphanumeric() && !b"_-+.".contains(byte))?;
    (len > 0 && rest[len] == *quote).then_some(&rest[..len])
}

/// The `except` clauses of the `try` statement `from_try[0]`, with their bodies.
fn handlers(from_try: &[Statement]) -> impl Iterator<Item = &Statement> {
    // Limits the statements examined for each `try`, so that the scan stays linear.
    const MAX_BLOCK: usize = 500;
    let indent = from_try[0].indent;
    let later = from_try[1..].iter().take(MAX_BLOCK);
    let block = later.take_while(move |next| {
        next.indent > indent || (next.indent == indent && next.text.starts_with("except"))
    });
    block.skip_while(move |next| next.indent > indent)
}

fn is_raise(statement: &Statement) -> bool {
    statement.text.starts_with("raise")
}

/// Whether a statement may raise or exit. Any call may, except those that only log or format.
fn may_raise(statement: &Statement) -> bool {
    const HARMLESS: &str =
        "except print write warn warning debug info error exception getLogger format str repr";
    let is_harmless = |name: &str| name.is_empty() || HARMLESS.split(' ').any(|word| word == name);
    is_raise(statement)
        || (defined_by(&statement.text).is_none() && !called_in(&statement.text).all(is_harmless))
}

/// Whether a handler catches a failed load. That raises `ImportError`, so a handler for its
/// subclass `ModuleNotFoundError` does not count.
fn catches_import_error(from_try: &[Statement]) -> bool {
    let mut clauses = handlers(from_try).filter(|next| next.indent == from_try[0].indent);
    clauses.any(|clause| {
        let mut words = clause.text.split(is_outside_name);
        clause.text.starts_with("except:")
            || words.any(|word| ["ImportError", "Exception", "BaseException"].contains(&word))
    })
}

/// Whether an exception escapes a `try`: it has no handlers, or a handler raises, or a handler
/// saves the exception in a variable, presumably to raise it later.
fn propagates_failure(from_try: &[Statement]) -> bool {
    let Some(first) = handlers(from_try).next() else {
        return true;
    };
    let saving = first
        .text
        .split_once(" as ")
        .map(|(_, variable)| format!("= {}", variable.trim_end_matches(':')));
    // A `raise` that is nested deeper than the handler's body may not be reached.
    let body_indent = from_try[1].indent;
    handlers(from_try).any(|next| {
        let saves = saving.as_ref().is_some_and(|end| next.text.ends_with(end));
        saves || (is_raise(next) && next.indent <= body_indent)
    })
}

/// The names in an import list, such as `(a, b as c)`.
fn names(list: &str) -> Vec<String> {
    list.split(',')
        .filter_map(|item| item.trim_matches(['(', ')', ' ']).split(' ').next())
        .filter(|name| !["", "*"].contains(name))
        .map(String::from)
        .collect()
}

/// The modules that a statement imports. Empty if it is not an import.
fn modules(statement: &str) -> Vec<String> {
    if let Some(list) = statement.strip_prefix("import ") {
        return names(list);
    }
    let rest = statement.strip_prefix("from ").unwrap_or_default();
    let Some((from, list)) = rest.split_once(" import") else {
        return Vec::new();
    };
    let (from, dot) = (from.trim(), if from.ends_with('.') { "" } else { "." });
    let members = names(list)
        .into_iter()
        .map(|name| format!("{from}{dot}{name}"));
    std::iter::once(from.into()).chain(members).collect()
}

/// Splits source into statements, dropping comments, string literals and closing brackets.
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
    // A triple-quoted string ends with three quotes, and `rest` starts with its other two.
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
        let names = imports(source.as_bytes())
            .into_iter()
            .map(|import| match import.need {
                ImportNeed::Required => import.module,
                _ => import.module + "?",
            });
        names.collect::<Vec<_>>().join(" ")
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
            ("except:", ImportNeed::Caught),
            ("except (OSError, ImportError) as e:", ImportNeed::Caught),
            (
                "except ImportError as e:\n    log.warning(str(e))",
                ImportNeed::Caught,
            ),
            ("except ImportError:\n    sys.exit(1)", ImportNeed::Possible),
            (
                "except ImportError:\n    a = load_another_way()",
                ImportNeed::Possible,
            ),
            ("except ModuleNotFoundError:", ImportNeed::Possible),
            (
                "except ImportError:\n    if x:\n        raise",
                ImportNeed::Possible,
            ),
        ] {
            let source = format!("try:\n    import a\n{clause}\n    pass");
            assert_eq!(imports(source.as_bytes())[0].need, need);
        }
    }
}
