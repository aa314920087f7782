//! Man pages, completions and the JSON Schema, each put before a program that reads them.

use std::path::Path;
use std::process::Command;

use crate::support::{Run, Sandbox, installed, project, tool};

const COMMANDS: [&str; 11] = [
    "why", "tree", "show", "check", "fix", "bundle", "run", "edit", "undo", "explain", "generate",
];

#[test]
fn the_published_schema_is_current() {
    let generated = Sandbox::new().run(["generate", "schema"]).expect(0).stdout;
    let published = std::fs::read_to_string(project("docs/schema.json")).unwrap();
    assert!(
        generated == published,
        "run `cargo run -- generate schema > docs/schema.json`, and remove no field"
    );
}

fn validate(sandbox: &Sandbox, bin: &Path, documents: &[serde_json::Value]) -> Run {
    let mut command = Command::new(bin.join("python"));
    command
        .args(["-m", "jsonschema"])
        .arg(project("docs/schema.json"));
    for (index, document) in documents.iter().enumerate() {
        command
            .arg("-i")
            .arg(sandbox.write(format!("{index}.json"), document.to_string()));
    }
    Run::of(&mut command)
}

#[test]
fn real_outputs_fit_the_schema() {
    let Some(bin) = installed("venv/bin") else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.copy(project("fixtures-macho"), "f");
    sandbox.copy(
        project("fixtures-macho/symbols/chained/client"),
        "app/client",
    );
    sandbox.write(
        "log",
        "dyld[7]: Library not loaded: @rpath/libx.dylib\n  Referenced from: /gone/main\n",
    );
    let mut documents = Vec::new();
    for (line, status, filled) in [
        (
            "why f/bazel-tree/bazel-bin/cc/gen_ops",
            1,
            "/findings/0/fixes/0",
        ),
        (
            "why f/symbols/chained/client --env DYLD_LIBRARY_PATH=f/symbols/chained/short",
            1,
            "/findings/0/symbols/0",
        ),
        ("why f/universal/client libshapes", 0, "/edges/0"),
        ("why --log log", 1, "/findings/0"),
        ("tree f/no-padding/bin/client", 1, "/edges/0"),
        ("check f", 1, "/findings/0"),
        ("fix f/bazel-tree", 0, "/plan/cured/0"),
        (
            "bundle app --search f/symbols/chained/full",
            0,
            "/plan/changes/0",
        ),
    ] {
        let document = sandbox
            .run(line.split(' ').chain(["--format", "json"]))
            .expect(status)
            .json();
        assert!(
            document.pointer(filled).is_some(),
            "`{line}` has no {filled}"
        );
        documents.push(document);
    }
    validate(&sandbox, &bin, &documents).expect(0);

    documents[0]["findings"][0]["severity"] = "fatal".into();
    documents[1].as_object_mut().unwrap().remove("verdict");
    let complaints = validate(&sandbox, &bin, &documents[..2]).expect(1).stderr;
    assert!(
        complaints.contains("'fatal'") && complaints.contains("'verdict' is a required"),
        "{complaints}"
    );
}

#[test]
fn every_command_has_a_man_page_that_groff_accepts() {
    let sandbox = Sandbox::new();
    let pages = sandbox.run(["generate", "pages"]).expect(0).stdout;
    for command in COMMANDS {
        assert!(
            pages
                .lines()
                .any(|page| page == format!("dyldoc-{command}")),
            "{command} is not in {pages}"
        );
    }
    assert!(
        sandbox
            .run(["generate", "man", "dyldoc-what"])
            .expect(2)
            .stderr
            .contains("dyldoc-what")
    );

    let Some(groff) = tool("groff") else { return };
    for page in pages.lines() {
        let source = sandbox.write(
            "page.1",
            sandbox.run(["generate", "man", page]).expect(0).stdout,
        );
        let typeset = Run::of(
            Command::new(&groff)
                .args(["-man", "-Tascii", "-ww", "-P-cbou"])
                .arg(source),
        )
        .expect(0);
        assert_eq!(typeset.stderr, "", "{page}");
        assert!(
            typeset
                .stdout
                .split_whitespace()
                .take_while(|word| *word != "SYNOPSIS")
                .any(|word| word == page)
        );
        assert_eq!(
            typeset.stdout.contains("--portable"),
            matches!(page, "dyldoc-check" | "dyldoc-fix"),
            "{}",
            typeset.stdout
        );
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::new();
    for shell in ["zsh", "fish"] {
        assert!(
            sandbox
                .run(["generate", "completions", shell])
                .expect(0)
                .stdout
                .contains("portable")
        );
    }
    let Some(bash) = tool("bash") else { return };
    let script = sandbox.write(
        "dyldoc.bash",
        sandbox
            .run(["generate", "completions", "bash"])
            .expect(0)
            .stdout,
    );
    let press_tab = r#"source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _dyldoc dyldoc "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("dyldoc bun", "bundle\n"),
        ("dyldoc check --port", "--portable\n"),
    ] {
        let run = Run::of(
            Command::new(&bash)
                .args(["-c", press_tab])
                .arg(&script)
                .args(typed.split(' ')),
        );
        assert_eq!(run.expect(0).stdout, offered);
    }
}
