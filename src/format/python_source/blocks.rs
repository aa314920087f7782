//! Works out how much importing a Python file depends on each of its statements, from the blocks
//! around it (`try`, `if`, `def`). Indentation alone gives the blocks.

use super::statements::{Statement, called_in, defined_by, is_outside_name, statements};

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

/// Calls `visit` with each statement, its `ImportNeed`, and the name of the innermost enclosing
/// function. For `__init__`, that is the name of the class.
pub fn for_each_statement(source: &[u8], mut visit: impl FnMut(&str, ImportNeed, Option<&str>)) {
    let statements = statements(source);
    // Each open block: its header statement, and the `ImportNeed` of its body.
    let mut blocks: Vec<(&Statement, ImportNeed)> = Vec::new();
    for (index, statement) in statements.iter().enumerate() {
        blocks.retain(|(header, _)| header.indent < statement.indent);
        if statement.text.ends_with(':') {
            blocks.push((statement, need_of_block(&statements[index..])));
        }
        let need = blocks.iter().map(|(_, need)| *need).max();
        let headers = blocks.iter().rev().map(|(header, _)| &header.text);
        let mut names = headers.filter_map(|header| defined_by(header));
        let function = names.find(|name| *name != "__init__");
        visit(&statement.text, need.unwrap_or_default(), function);
    }
}

/// The `ImportNeed` of the body of the block whose header is `from_header[0]`.
fn need_of_block(from_header: &[Statement]) -> ImportNeed {
    let header = &from_header[0].text;
    let is_function = header.starts_with("def ") || header.starts_with("async def ");
    let is_for_type_checker =
        header.starts_with("if ") && header.ends_with("TYPE_CHECKING:") && !header.contains("not ");
    if header == "try:" {
        need_of_try(from_header)
    } else if is_function || is_for_type_checker || header.starts_with("if __name__") {
        ImportNeed::Deferred
    } else if !header.starts_with("with ") {
        ImportNeed::Possible
    } else if header.contains("suppress") {
        // `with contextlib.suppress(ImportError):`
        ImportNeed::Caught
    } else {
        ImportNeed::Required
    }
}

fn need_of_try(from_try: &[Statement]) -> ImportNeed {
    if propagates_failure(from_try) {
        ImportNeed::Required
    } else if catches_import_error(from_try) && !handlers(from_try).any(may_raise) {
        ImportNeed::Caught
    } else {
        ImportNeed::Possible
    }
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
    // `except ImportError as e:` saves the exception with a statement that ends in `= e`.
    let variable = first.text.split_once(" as ");
    let saving = variable.map(|(_, name)| format!("= {}", name.trim_end_matches(':')));
    let handlers: Vec<&Statement> = handlers(from_try).collect();
    saving.is_some_and(|end| handlers.iter().any(|next| next.text.ends_with(&end)))
        || clauses(&handlers).any(|clause| always_raises(&clause[1..]))
}

/// Splits a block into its statements, each followed by those that are nested in it.
fn clauses<'a>(block: &'a [&'a Statement]) -> impl Iterator<Item = &'a [&'a Statement]> {
    block.chunk_by(|_, next| next.indent > block[0].indent)
}

/// Whether a block has a `raise`, or an `if` and `else` whose every branch always raises.
fn always_raises(block: &[&Statement]) -> bool {
    let mut earlier_branches_raise = false;
    for clause in clauses(block) {
        let (header, body) = (clause[0], &clause[1..]);
        match header.text.split(is_outside_name).next() {
            Some("raise") => return true,
            Some("if") => earlier_branches_raise = always_raises(body),
            Some("elif") => earlier_branches_raise &= always_raises(body),
            Some("else") if earlier_branches_raise && always_raises(body) => return true,
            _ => earlier_branches_raise = false,
        }
    }
    false
}
