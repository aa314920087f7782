//! Holds the crate to its shape: imports go one way, and each kind of knowledge stays in its layer.

use std::path::Path;

use regex::bytes::RegexBuilder;

/// Each layer may name only itself and those before it.
const LAYERS: [&str; 12] = [
    "model", "vfs", "format", "loader", "package", "diagnose", "repair", "write", "ops", "report",
    "api", "cli",
];

struct Module {
    path: String,
    layer: usize,
    /// How many `super::` lead to the crate's root.
    depth: usize,
    /// Without comments and unit tests.
    code: String,
}

fn modules() -> Vec<Module> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&src)
        .into_iter()
        .map(|entry| entry.unwrap().path().to_owned());
    let modules = files
        .filter(|file| file.extension().is_some_and(|extension| extension == "rs"))
        .filter_map(|file| {
            let path = file
                .strip_prefix(&src)
                .unwrap()
                .to_str()
                .unwrap()
                .to_owned();
            let parts: Vec<_> = path
                .trim_end_matches(".rs")
                .split('/')
                .filter(|part| *part != "mod")
                .collect();
            if matches!(parts[..], ["lib" | "main" | "fuzzing"]) || parts.contains(&"tests") {
                return None;
            }
            let layer = LAYERS
                .iter()
                .position(|layer| *layer == parts[0])
                .unwrap_or_else(|| panic!("{path} is in no layer"));
            let text = std::fs::read_to_string(&file).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect::<Vec<_>>()
                .join("\n");
            Some(Module {
                layer,
                depth: parts.len(),
                code,
                path,
            })
        });
    modules.collect()
}

/// The first name of each path that starts at the crate's root, also within `crate::{a::b, c}`.
fn named_from_root(code: &str, depth: usize) -> Vec<&str> {
    let mut starts = Vec::new();
    for root in ["crate::".to_owned(), "super::".repeat(depth)] {
        for rest in code.split(&root).skip(1) {
            starts.push(rest);
            let mut nesting = 0;
            for (index, character) in rest.char_indices() {
                nesting += i32::from(character == '{') - i32::from(character == '}');
                match (nesting, character) {
                    (..=0, _) => break,
                    (1, '{' | ',') => starts.push(rest[index + 1..].trim_start()),
                    _ => {}
                }
            }
        }
    }
    let names = starts.into_iter().filter_map(|rest| {
        rest.split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::a::x; use crate::{b::{y, z}, c}; super::w(); super::super::d::f();";
    assert_eq!(named_from_root(code, 2), ["a", "b", "c", "d"]);
}

#[test]
fn imports_go_one_way() {
    let mut faults = Vec::new();
    for module in modules() {
        let names = named_from_root(&module.code, module.depth);
        let later = LAYERS[module.layer + 1..]
            .iter()
            .filter(|layer| names.contains(layer));
        faults.extend(later.map(|layer| format!("{} imports {layer}", module.path)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Fails if code in one of `layers` matches `pattern`, outside the files that are `excepted`.
#[track_caller]
fn forbid(pattern: &str, layers: &[&str], excepted: &[&str]) {
    let pattern = RegexBuilder::new(pattern).unicode(false).build().unwrap();
    let mut faults = Vec::new();
    for module in modules() {
        if layers.contains(&LAYERS[module.layer]) && !excepted.contains(&&*module.path) {
            faults.extend(
                pattern
                    .find_iter(module.code.as_bytes())
                    .map(|found| format!("{}: {}", module.path, &module.code[found.range()])),
            );
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn all_but(layer: &str) -> Vec<&'static str> {
    LAYERS.into_iter().filter(|other| *other != layer).collect()
}

#[test]
fn only_cli_prints() {
    forbid(r"print(ln)?!|dbg!|io::std(out|err)", &all_but("cli"), &[]);
}

#[test]
fn only_cli_changes_the_process() {
    forbid(
        r"setrlimit\(|build_global|set_current_dir|set_var\(|umask\(|\.exec\(\)",
        &all_but("cli"),
        &[],
    );
}

#[test]
fn the_shells_reach_the_work_only_through_ops() {
    for module in modules()
        .iter()
        .filter(|module| ["api", "cli"].contains(&LAYERS[module.layer]))
    {
        let names = named_from_root(&module.code, module.depth);
        for layer in ["vfs", "format", "loader", "package", "diagnose", "repair"] {
            assert!(!names.contains(&layer), "{} imports {layer}", module.path);
        }
    }
}

#[test]
fn no_code_inspects_a_message() {
    let text = r"(?:\.message|\.summary|\.remark|\.outcome|\.to_string\(\)|\.0)";
    let test = r"(?:contains|starts_with|ends_with|strip_prefix|strip_suffix|split_once)(?:_str)?";
    forbid(
        &format!(r#"{text}\s*(?:\.{test}\(\s*b?"|[=!]= ")"#),
        &LAYERS,
        &[],
    );
}

#[test]
fn only_a_draft_plans_and_only_edit_skips_the_guard() {
    forbid(
        r"(?:target|\.0)\s*\.plan\(",
        &LAYERS,
        &["repair/draft.rs", "repair/plan.rs"],
    );
    forbid(
        "finish_unchecked",
        &LAYERS,
        &[
            "repair/draft.rs",
            "repair/flat_copy.rs",
            "repair/install_name.rs",
        ],
    );
}

#[test]
fn only_write_changes_the_disk() {
    let calls = r"File::create|OpenOptions|DirBuilder|fs::(?:write|copy|rename|remove_|create_|hard_link|set_)|\bsymlink\(";
    forbid(calls, &all_but("write"), &[]);
}

#[test]
fn every_rule_that_the_code_cites_is_in_the_manual() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(top.join("docs/dyld-rules.md")).unwrap();
    let mut cited: Vec<String> = (1..=47).map(|number| format!("R{number}")).collect();
    let citation = regex::Regex::new(r"(?-u)\bR[0-9]{1,2}\b").unwrap();
    for module in modules() {
        let text = std::fs::read_to_string(top.join("src").join(&module.path)).unwrap();
        cited.extend(
            citation
                .find_iter(&text)
                .map(|rule| rule.as_str().to_owned()),
        );
    }
    cited.retain(|rule| !manual.contains(&format!("\n{rule}. ")));
    assert!(cited.is_empty(), "{cited:?}");
}
