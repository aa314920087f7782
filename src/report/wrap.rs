//! Wraps text to a terminal's width. Paths and commands are never split, so they can be pasted.

use std::ops::Range;

use console::measure_text_width;

/// Wraps `line`, which may contain color codes, to `width` columns. Continuation lines are indented
/// by `hang` spaces. No line break falls inside one of `names`.
pub fn wrap(line: &str, width: usize, hang: usize, names: &[String]) -> String {
    if measure_text_width(line) <= width {
        return line.into();
    }
    let mut text = String::new();
    let mut column = 0;
    for word in words(line, names) {
        let bare = word.trim_start_matches(' ');
        let (start, end) = (
            column + word.len() - bare.len(),
            column + measure_text_width(word),
        );
        // Do not break before a word that already starts at the indent: it would not move left.
        if end > width && start > hang && !text.is_empty() {
            text += &format!("\n{:hang$}{bare}", "");
            column = hang + measure_text_width(bare);
        } else {
            text += word;
            column = end;
        }
    }
    text
}

/// Splits `line` at the allowed line breaks. Each part includes its leading spaces.
fn words<'a>(line: &'a str, names: &[String]) -> Vec<&'a str> {
    let mut is_break: Vec<bool> = line.bytes().map(|byte| byte == b' ').collect();
    let named = names.iter().flat_map(|name| line.match_indices(name));
    let named = named.map(|(at, name)| at..at + name.len());
    for whole in named.chain(quotations(line)).chain(spaces_in_paths(line)) {
        is_break[whole].fill(false);
    }
    let starts = (1..line.len()).filter(|&at| is_break[at] && !is_break[at - 1]);
    let bounds: Vec<usize> = [0].into_iter().chain(starts).chain([line.len()]).collect();
    bounds.windows(2).map(|at| &line[at[0]..at[1]]).collect()
}

/// The ranges in backticks (commands) or single quotes (shell words). A single quote opens a range
/// only at the start of a word, to exclude apostrophes.
fn quotations(line: &str) -> Vec<Range<usize>> {
    let mut all: Vec<Range<usize>> = Vec::new();
    for (at, mark) in line.match_indices(['`', '\'']) {
        let is_inside = all.last().is_some_and(|last| at < last.end);
        if !is_inside
            && (mark == "`" || line[..at].ends_with([' ', '(']))
            && let Some(length) = line[at + 1..].find(mark)
        {
            let closing_mark = at + 1 + length;
            all.push(at..closing_mark + 1);
        }
    }
    all
}

/// The ranges that look like a path component with spaces, as in `/Users/me/My Old Build/lib`: text
/// between two slashes that has few spaces, where the second slash does not start a new path.
fn spaces_in_paths(line: &str) -> Vec<Range<usize>> {
    const MAX_SPACES_IN_NAME: usize = 3;
    let mut all = Vec::new();
    let slashes: Vec<usize> = line.match_indices('/').map(|(at, _)| at).collect();
    for pair in slashes.windows(2) {
        let name = &line[pair[0] + 1..pair[1]];
        let last_word = name.rsplit(' ').next().unwrap_or_default();
        if name.matches(' ').count() <= MAX_SPACES_IN_NAME
            && last_word.starts_with(char::is_alphanumeric)
        {
            all.push(pair[0]..pair[1]);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_fills_its_lines_and_hangs() {
        let wrapped = wrap("  fix   one two three four five", 20, 8, &[]);
        assert_eq!(wrapped, "  fix   one two\n        three four\n        five");
    }

    #[test]
    fn color_codes_have_no_width() {
        let line = "\x1b[1mone two\x1b[0m three four";
        assert_eq!(wrap(line, 13, 0, &[]), "\x1b[1mone two\x1b[0m three\nfour");
    }

    #[test]
    fn paths_and_commands_stay_whole() {
        let names = ["My App".to_owned()];
        for whole in [
            "`dyldoc edit -delete_rpath`",
            "'-Wl,-rpath,a b'",
            "/Users/me/My Old Build/lib",
            "My App",
        ] {
            let wrapped = wrap(&format!("it's at {whole} and /x/y"), 1, 0, &names);
            assert_eq!(wrapped, format!("it's\nat\n{whole}\nand\n/x/y"));
        }
    }

    #[test]
    fn a_long_word_stays_by_its_label() {
        assert_eq!(
            wrap("  fix   /a/long/path", 10, 8, &[]),
            "  fix   /a/long/path"
        );
    }
}
