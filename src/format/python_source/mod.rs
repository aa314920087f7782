//! Scans Python source for its imports, and for the shared libraries that it opens.
//!
//! This is a heuristic, not a parser. `statements` splits the source into logical lines, and
//! `blocks` gives each one its [`ImportNeed`]: whether it runs when the file is imported, and
//! whether its failure is caught.

mod blocks;
mod statements;

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

pub use self::blocks::ImportNeed;
use self::blocks::for_each_statement;
use self::statements::{called_in, defined_by};

/// One module that a file imports.
#[derive(Clone, Debug, PartialEq)]
pub struct PythonImport {
    /// The name as written, with any leading dots. `from a import b` yields both `a` and `a.b`.
    pub module: String,
    /// The name follows `from a import`, so it may be a function or variable instead of a module.
    pub is_member: bool,
    pub need: ImportNeed,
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
    // For each called name: the need of each call, and the function that contains the call.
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
            opens |= matches!(need, ImportNeed::Required | ImportNeed::Possible);
            if let Some(function) = function
                && wrappers.insert(function.clone())
            {
                pending.push(function);
            }
        }
    }
    opens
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

/// The names in an import list, such as `(a, b as c)`.
fn names(list: &str) -> Vec<String> {
    list.split(',')
        .filter_map(|item| item.trim_matches(['(', ')', ' ']).split(' ').next())
        .filter(|name| !["", "*"].contains(name))
        .map(String::from)
        .collect()
}

/// The modules that a statement imports: `a`, `a.b` and `a.c` for `from a import b, c`.
fn modules(statement: &str) -> Vec<String> {
    if let Some(list) = statement.strip_prefix("import ") {
        return names(list);
    }
    let rest = statement.strip_prefix("from ").unwrap_or_default();
    let Some((from, list)) = rest.split_once(" import") else {
        return Vec::new();
    };
    // Python allows spaces around the dots.
    let from: String = from.split_whitespace().collect();
    let dot = if from.ends_with('.') { "" } else { "." };
    let mut modules = vec![from.clone()];
    modules.extend(names(list).iter().map(|name| format!("{from}{dot}{name}")));
    modules
}

#[cfg(test)]
mod tests {
    use super::ImportNeed::{Caught, Possible, Required};
    use super::*;

    /// Asserts the modules that `source` imports. Those that it does not require have a `?`.
    fn assert_imports(source: &str, expected: &str) {
        let mut names = Vec::new();
        for PythonImport { module, need, .. } in imports(source.as_bytes()) {
            names.push(module + if need == Required { "" } else { "?" });
        }
        assert_eq!(names.join(" "), expected, "{source}");
    }

    #[test]
    fn every_form_of_statement_is_read() {
        assert_imports("import a.b as c, d\r\nfrom . import e\n", "a.b d . .e");
        let bracketed = "from ..a import (b,  # c\n    d as e,\n)\nfrom f import *";
        assert_imports(bracketed, "..a ..a.b ..a.d f");
        assert_imports("from a import b, \\\n    c\n", "a a.b a.c");
        let quoted = "'''\nimport a\n'''\nx = \"it's\\\" (\"\n# import b\nimport c";
        assert_imports(quoted, "c");
    }

    #[test]
    fn a_library_is_sought_by_its_argument_or_else_by_any_quoted_word() {
        let sought = |source: &str| bstr::join(" ", sought_libraries(source.as_bytes()));
        let literals = "x = 'a'\nfind_library(\n  'b') or find_library(\"c-1.0\")";
        assert_eq!(sought(literals), b"b c-1.0");
        let variable = "for n in ('a', 'x/y', 'b'):\n  _find_library(n)";
        assert_eq!(sought(variable), b"a b");
        assert_eq!(sought("x = 'a'\nfind_library('"), b"");
    }

    #[test]
    fn a_library_is_opened_on_import_by_a_call_that_the_import_reaches() {
        let opens = |source: &str| opens_on_import(source.as_bytes(), &mut BTreeSet::new());
        for source in [
            "lib = ffi.dlopen(name)",
            "def a():\n  return CDLL(x)\ndef b():\n  a()\nif y:\n  b()",
            "class A:\n  def __init__(self):\n    CDLL(x)\na = A()",
        ] {
            assert!(opens(source), "{source}");
        }
        for source in [
            "class A:\n  def start(self):\n    CDLL(x)\na = A()",
            "def load_library(x):\n  CDLL(x)",
            "from ctypes import CDLL\nown = CDLL(None)",
            "if nt:\n  windll.LoadLibrary(x)",
            "try:\n  CDLL(x)\nexcept(Exception):\n  pass",
        ] {
            assert!(!opens(source), "{source}");
        }
    }

    #[test]
    fn an_import_is_required_unless_its_failure_is_survived() {
        let nested = "def f():\n    import a\nif x:\n    import b\nimport c";
        assert_imports(nested, "a? b? c");
        for (clause, expected) in [
            ("except ImportError:\n    import b\nraise X", "a? b?"),
            ("except ImportError:\n    raise X", "a"),
            ("except Exception as e:\n    error = e", "a"),
            ("finally:\n    pass", "a"),
        ] {
            assert_imports(&format!("try:\n    import a\n{clause}"), expected);
        }
    }

    #[test]
    fn a_dotted_name_may_have_spaces() {
        assert_eq!(imports(b"from a. b import c")[0].module, "a.b");
    }

    #[test]
    fn only_a_handler_of_import_error_catches_a_failed_load() {
        for (clause, need) in [
            ("except:", Caught),
            ("except (OSError, ImportError) as e:", Caught),
            ("except ImportError as e:\n    log.warning(str(e))", Caught),
            ("except ImportError:\n    sys.exit(1)", Possible),
            ("except ImportError:\n    a = load_another_way()", Possible),
            ("except ModuleNotFoundError:", Possible),
            ("except ImportError:\n    if x:\n        raise", Possible),
            (
                "except:\n  if x:\n    raise A\n  else:\n    raise",
                Required,
            ),
            ("except:\n  if x:\n    pass\n  else:\n    raise", Possible),
            (
                "except:\n  if x:\n    raise\n  elif y:\n    pass\n  else:\n    raise",
                Possible,
            ),
        ] {
            let source = format!("try:\n    import a\n{clause}\n    pass");
            assert_eq!(imports(source.as_bytes())[0].need, need);
        }
    }
}
