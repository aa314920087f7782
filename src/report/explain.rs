//! The long help for each code. The text is `docs/codes.md`, so that the manual and the program cannot disagree.

use crate::model::Code;

const MANUAL: &str = include_str!("../../docs/codes.md");

/// The section of the manual under the code's heading. Its first paragraph is a summary.
pub fn explanation(code: Code) -> &'static str {
    let section = MANUAL
        .split_once(&format!("\n### {code}\n"))
        .map_or("", |(_, rest)| rest);
    section.split("\n##").next().unwrap_or_default().trim()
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
