//! The long help for each code and term. The text is the manual's, so that it and the program cannot disagree.

use std::sync::LazyLock;

use regex::Regex;

use super::Style;
use crate::model::Code;

const MANUAL: &str = include_str!("../../docs/codes.md");
const TERMS: &str = include_str!("../../docs/terms.md");

/// The section of the manual under the code's heading. Its first paragraph is a summary.
pub fn explanation(code: Code) -> &'static str {
    let section = MANUAL
        .split_once(&format!("\n### {code}\n"))
        .map_or("", |(_, rest)| rest);
    section.split("\n##").next().unwrap_or_default().trim()
}

/// The paragraphs of an [`explanation`], each on one line.
pub fn paragraphs(code: Code) -> impl Iterator<Item = String> {
    explanation(code)
        .split("\n\n")
        .map(|lines| lines.replace('\n', " "))
}

/// A row of the manual's table of terms.
#[derive(Clone, Copy)]
pub struct Term {
    /// One or more, with commas between them.
    names: &'static str,
    meaning: &'static str,
}

fn terms() -> impl Iterator<Item = Term> {
    let rows = TERMS.lines().filter_map(|line| {
        let (names, meaning) = line
            .strip_prefix("| ")?
            .strip_suffix(" |")?
            .split_once(" | ")?;
        Some(Term { names, meaning })
    });
    // The first is the table's heading.
    rows.skip(1)
}

pub fn term(word: &str) -> Option<Term> {
    let plain = |name: &str| name.to_lowercase().replace('-', " ");
    terms().find(|term| {
        term.names
            .split(", ")
            .any(|name| plain(name) == plain(word))
    })
}

pub fn of_term(term: Term, style: &Style) -> String {
    format!(
        "{}\n\n{}",
        style.bold(term.names),
        style.prose(&format!("{}.", without_links(term.meaning)), 0)
    )
}

pub fn of_code(code: Code, style: &Style) -> String {
    let paragraph = |lines: &str| match lines.starts_with("```") || lines.starts_with('|') {
        true => format!("\n{lines}\n"),
        false => {
            let items = without_links(lines).replace('\n', " ");
            format!("\n{}", style.prose(&items, 0))
        }
    };
    let text: String = explanation(code).split("\n\n").map(paragraph).collect();
    format!("{}\n{text}", style.bold(code))
}

/// Every code with its summary, and the names of the terms.
pub fn index(style: &Style) -> String {
    let line = |&code: &Code| {
        let summary = paragraphs(code).next().unwrap_or_default();
        let code = style.bold(format!("{code:23}"));
        style.prose(&format!("{code} {summary}"), 24)
    };
    let codes: String = Code::ALL.iter().map(line).collect();
    let names: Vec<&str> = terms().map(|term| term.names).collect();
    let terms = format!("It also explains these terms: {}.", names.join(", "));
    format!("{codes}\n{}", style.prose(&terms, 2))
}

fn without_links(markdown: &str) -> String {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([^\]]+)\]\([^)]+\)").expect("a valid pattern"));
    LINK.replace_all(markdown, "$1").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_explained_once() {
        for &code in Code::ALL {
            assert!(
                explanation(code).contains("\n\n"),
                "{code} needs a summary and a body"
            );
        }
        assert_eq!(MANUAL.matches("\n### ").count(), Code::ALL.len());
    }
}
