//! Holds the crate to its shape: imports go one way, and only `cli` prints.

use std::path::Path;

/// Each layer may name only itself and those before it.
const LAYERS: [&str; 11] = [
    "model", "target", "format", "loader", "diagnose", "write", "repair", "session", "api",
    "report", "cli",
];

const PRINTING: [&str; 7] = [
    "print!",
    "println!",
    "eprint!",
    "eprintln!",
    "dbg!",
    "io::stdout",
    "io::stderr",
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
            if matches!(parts[..], ["lib" | "main" | "fuzzing"] | [.., "tests"]) {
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

#[test]
fn only_cli_prints() {
    let mut faults = Vec::new();
    for module in modules()
        .iter()
        .filter(|module| LAYERS[module.layer] != "cli")
    {
        let used = PRINTING.iter().filter(|word| module.code.contains(*word));
        faults.extend(used.map(|word| format!("{} uses {word}", module.path)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
