//! Snapshots of the output for people. `INSTA_UPDATE=always cargo test --test program output::` renews them.

use crate::support::macho::Macho;
use crate::support::{Sandbox, project};

fn transcript(sandbox: &Sandbox, commands: &[&str]) -> String {
    let run = |command: &&str| {
        let run = sandbox.run(command.split(' '));
        format!(
            "$ dyldoc {command}\n{}{}[{}]\n\n",
            run.stdout, run.stderr, run.status
        )
    };
    commands
        .iter()
        .map(run)
        .collect::<String>()
        .replace(sandbox.dir.to_str().unwrap(), "")
}

#[test]
fn the_bazel_fixture_from_failure_to_cure() {
    let sandbox = Sandbox::new();
    sandbox.copy(project("fixtures-macho/bazel-tree/bazel-bin"), "bazel-bin");
    let commands = [
        "why",
        "why -v",
        "tree",
        "fix --dry-run",
        "fix",
        "tree",
        "tree --format dot",
        "show",
    ];
    let commands = commands.map(|command| format!("{command} bazel-bin/cc/gen_ops"));
    let mut commands: Vec<&str> = commands.iter().map(String::as_str).collect();
    commands.push("why bazel-bin/cc/gen_ops cudart");
    insta::assert_snapshot!(transcript(&sandbox, &commands));
}

#[test]
fn several_causes_in_one_tree() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable()
        .rpath("@loader_path/../lib")
        .rpath("/Users/me/build");
    let tool = [
        "@rpath/libicu.55.dylib",
        "@rpath/liba.dylib",
        "@rpath/libb.dylib",
        "@rpath/libold.dylib",
    ]
    .iter()
    .fold(tool, Macho::needs);
    sandbox.write(
        "app/bin/tool",
        tool.needs_weakly("/opt/libw.dylib")
            .imports("__ZN4fern4openEi", "@rpath/libold.dylib")
            .bytes(),
    );
    sandbox.write(
        "app/lib/libicu.56.dylib",
        Macho::dylib("@rpath/libicu.56.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/libold.dylib",
        Macho::dylib("@rpath/libold.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/x/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "app/lib/x/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").bytes(),
    );
    insta::assert_snapshot!(transcript(
        &sandbox,
        &[
            "why --root . app/bin/tool",
            "check --root . app",
            "fix --root . app"
        ]
    ));
}
