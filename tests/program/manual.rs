//! Checks the Markdown pages against the program, so that they cannot contradict it.
//!
//! With `DYLDOC_UPDATE_DOCS=1`, the output in each `console` block is rewritten instead of
//! compared.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Run, Sandbox, dyldoc_path, items, project, strings};

/// Stands for the scratch directory in the output that the pages show.
const SHOWN_DIR: &str = "/home/me/dyldoc";

struct Page {
    path: PathBuf,
    text: String,
}

/// A fenced code block, or the prose between two of them.
struct Block<'a> {
    /// `None` for prose.
    language: Option<&'a str>,
    text: &'a str,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = std::fs::read_to_string(&path).unwrap();
        Self { path, text }
    }

    fn blocks(&self) -> Vec<Block<'_>> {
        let mut blocks = Vec::new();
        for (index, part) in self.text.split("\n```").enumerate() {
            let (language, text) = if index % 2 == 0 {
                (None, part)
            } else {
                let (language, text) = part.split_once('\n').unwrap();
                (Some(language), text)
            };
            blocks.push(Block { language, text });
        }
        blocks
    }

    fn prose(&self) -> String {
        let blocks = self.blocks().into_iter();
        let prose = blocks.filter(|block| block.language.is_none());
        prose.map(|block| block.text).collect()
    }

    /// The anchors that GitHub gives the headings.
    fn anchors(&self) -> Vec<String> {
        let prose = self.prose();
        let headings = prose.lines().filter(|line| line.starts_with('#'));
        let anchors = headings.map(|line| {
            let title = line.trim_start_matches('#').trim().to_lowercase();
            let title = title.replace(' ', "-");
            title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        });
        anchors.collect()
    }
}

fn pages() -> Vec<Page> {
    let top = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"];
    let mut paths = Vec::from(top.map(project));
    for dir in ["docs", "bazel", "fixtures-macho", "tests"] {
        for entry in walkdir::WalkDir::new(project(dir)).sort_by_file_name() {
            let path = entry.unwrap().into_path();
            if path.extension().is_some_and(|extension| extension == "md") {
                paths.push(path);
            }
        }
    }
    paths.into_iter().map(Page::read).collect()
}

/// Runs the `$ ` lines of a console block, and returns the block as it should read.
fn transcript(sandbox: &Sandbox, block: &str) -> String {
    let bin = Path::new(dyldoc_path()).parent().unwrap();
    let mut text = String::new();
    for line in block.lines().filter_map(|line| line.strip_prefix("$ ")) {
        let run = Run::of(
            Command::new("/bin/sh")
                .args(["-c", &format!("exec 2>&1; {line}")])
                .current_dir(&sandbox.dir)
                .env_clear()
                .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
                .envs(sandbox.variables()),
        );
        text += &format!("$ {line}\n");
        text += &run.stdout.replace(sandbox.dir.to_str().unwrap(), SHOWN_DIR);
        if run.status != 0 {
            text += &format!("[exit status {}]\n", run.status);
        }
    }
    text.trim_end().to_owned()
}

#[test]
fn console_blocks_show_the_real_output() {
    let update = std::env::var_os("DYLDOC_UPDATE_DOCS").is_some();
    let mut problems = String::new();
    for page in pages() {
        if !page.text.contains("\n```console\n") {
            continue;
        }
        let sandbox = Sandbox::new();
        sandbox.copy(project("fixtures-macho"), "fixtures-macho");
        let mut parts = Vec::new();
        for Block { language, text } in page.blocks() {
            parts.push(match language {
                None => text.to_owned(),
                Some("console") => {
                    let actual = transcript(&sandbox, text);
                    if actual != text {
                        let path = page.path.display();
                        problems += &format!("\n{path} shows:\n{text}\n\nbut it is:\n{actual}\n");
                    }
                    format!("console\n{actual}")
                }
                Some(language) => format!("{language}\n{text}"),
            });
        }
        let updated = parts.join("\n```");
        if update && updated != page.text {
            // Other tests are reading the page, so it is replaced in one step.
            let temporary = page.path.with_extension("new");
            std::fs::write(&temporary, updated).unwrap();
            std::fs::rename(temporary, &page.path).unwrap();
        }
    }
    assert!(
        update || problems.is_empty(),
        "{problems}\nRun with DYLDOC_UPDATE_DOCS=1 to update the pages."
    );
}

/// The arguments of the dyldoc command in a line of shell, YAML or TOML, if it has one.
fn arguments_in(line: &str) -> Option<&str> {
    let (before, mut arguments) = line.split_once("dyldoc ")?;
    let starts_command = ["| ", "&& ", "$(", "run: ", "= \""]
        .iter()
        .any(|prefix| before.ends_with(prefix));
    if !starts_command && !before.trim().is_empty() {
        return None;
    }
    for end in [" #", " >", " |", ")"] {
        arguments = arguments.split(end).next().unwrap();
    }
    Some(arguments)
}

/// Runs dyldoc where none of the files exist, and returns the argument parser's complaint, if any.
fn usage_error(sandbox: &Sandbox, arguments: &str) -> Option<String> {
    let arguments = arguments
        .replace('"', "")
        .replace("$page", "dyldoc-why")
        .replace("{delocate_archs}", "arm64")
        // An absolute path becomes relative, so that no example can touch a real file.
        .replace(" /", " ./");
    let stderr = sandbox.run(arguments.split_whitespace()).stderr;
    // clap starts its errors with "error:". `edit` parses its own flags, and prints its usage.
    let is_usage_error = stderr.starts_with("error:") || stderr.contains("Usage:");
    is_usage_error.then_some(stderr)
}

#[test]
fn every_command_line_is_accepted() {
    let sandbox = Sandbox::new();
    assert!(usage_error(&sandbox, "why --portable app").is_some());
    assert!(usage_error(&sandbox, "edit -add-rpath lib app").is_some());

    let mut lines = Vec::new();
    for page in pages() {
        for block in page.blocks() {
            if let Some("sh" | "yaml" | "toml") = block.language {
                let commands = block.text.lines().filter_map(arguments_in);
                lines.extend(
                    commands
                        .filter(|line| !line.starts_with('='))
                        .map(String::from),
                );
            }
        }
        // Prose may mention a command without its required arguments, which `--help` excuses.
        for span in page.prose().replace('\n', " ").split("`dyldoc ").skip(1) {
            let arguments = span.split('`').next().unwrap();
            if arguments.starts_with("edit -") {
                lines.push(arguments.to_owned());
            } else {
                lines.push(format!("{arguments} --help"));
            }
        }
    }
    lines.sort();
    lines.dedup();
    assert!(lines.len() > 50, "{lines:#?}");
    let mut problems = String::new();
    for line in lines {
        if let Some(error) = usage_error(&sandbox, &line) {
            problems += &format!("\ndyldoc {line}\n{error}");
        }
    }
    assert!(problems.is_empty(), "{problems}");
}

#[test]
fn toml_examples_parse() {
    let sandbox = Sandbox::new();
    let program = project("fixtures-macho/universal");
    sandbox.copy(program, "dist");
    let mut configs = 0;
    for page in pages() {
        for block in page.blocks() {
            if block.language != Some("toml") {
                continue;
            }
            let table: toml::Table = block.text.parse().unwrap();
            // The examples for other programs have tables, and `dyldoc.toml` has none.
            if !table.values().any(toml::Value::is_table) {
                sandbox.write("dyldoc.toml", block.text);
                sandbox.run(["check", "dist"]).expect(0);
                configs += 1;
            }
        }
    }
    assert!(configs > 0);
}

/// The targets of the links in some Markdown.
fn links(markdown: &str) -> impl Iterator<Item = &str> {
    let rests = markdown.split("](").skip(1);
    rests.map(|rest| rest.split(')').next().unwrap())
}

#[test]
fn links_resolve() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page.prose()).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() {
                page.path.clone()
            } else {
                page.path.parent().unwrap().join(file)
            };
            let resolves = path.exists()
                && (anchor.is_empty() || Page::read(path).anchors().contains(&anchor.to_owned()));
            if !resolves {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn troubleshooting_messages_give_the_codes_that_their_entries_name() {
    let sandbox = Sandbox::new();
    // With an empty root, the files in the messages cannot exist.
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    let page = Page::read(project("docs/troubleshooting.md"));
    for entry in page.text.split("\n### ").skip(1) {
        let named: Vec<&str> = links(entry)
            .filter_map(|link| link.strip_prefix("codes.md#"))
            .collect();
        let mut reported = Vec::new();
        for block in entry.split("```text\n").skip(1) {
            let message = block.split("```").next().unwrap();
            sandbox.write("log", message);
            let report = sandbox.run_json("why --log log --root empty").expect(1);
            let finding = &report.findings("error")[0];
            let mut codes = strings(items(&finding["causes"]), "code");
            codes.push(finding["code"].as_str().unwrap());
            assert!(
                codes.iter().any(|code| named.contains(code)),
                "{message} gives {codes:?}, not one of {named:?}"
            );
            reported.extend(codes.into_iter().map(String::from));
        }
        assert!(
            !named.is_empty() && named.iter().all(|code| reported.iter().any(|r| r == code)),
            "the messages give only {reported:?} in:\n{entry}"
        );
    }
}

/// The words that may be flags or commands.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c))
}

#[test]
fn every_command_and_flag_is_documented() {
    let sandbox = Sandbox::new();
    let mut manual = Page::read(project("README.md")).text;
    for page in pages() {
        if page.path.starts_with(project("docs")) {
            manual += &page.text;
        }
    }
    let documented: Vec<&str> = words(&manual).collect();
    let man_pages = sandbox.run(["generate", "pages"]).expect(0).stdout;
    let mut missing = Vec::new();
    for name in man_pages.lines() {
        let command: Vec<&str> = name.split('-').skip(1).collect();
        if !manual.contains(&format!("dyldoc {}", command.join(" "))) {
            missing.push(name.to_owned());
        }
        let help = sandbox.run(command.into_iter().chain(["--help"]));
        for flag in words(&help.expect(0).stdout) {
            if flag.starts_with("--") && !documented.contains(&flag) {
                missing.push(format!("{name} {flag}"));
            }
        }
    }
    assert!(missing.is_empty(), "{missing:#?}");
}
