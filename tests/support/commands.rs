//! Runs the commands that a report prints, from the user's directory and with the real tools.

use std::process::Command;

use serde_json::Value;

use super::{Run, Sandbox, apple_tool, dyldoc_path, items, tool};

/// The two alternatives that a report offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Dyldoc,
    ByHand,
}

const BY_HAND: [&str; 8] = [
    "dyldoc edit ",
    "install_name_tool ",
    "patchelf ",
    "ln ",
    "chmod ",
    "mkdir ",
    "codesign ",
    "xattr ",
];
/// These need a network, or change the system. The last three are no repair of a file, and
/// `program/failures` runs them.
const NOT_RUN: [&str; 6] = ["brew ", "git ", "sudo ", "export ", "unset ", "mv "];

/// Linux has neither of these two. The stand-ins insist on the flags that matter.
const CODESIGN: &str = r#"#!/bin/bash
[[ $* == *--preserve-metadata=*entitlements*flags* ]] && exec dyldoc edit --no-journal --resign "${@: -1}"
"#;
const XATTR: &str = r#"#!/bin/bash
[[ $1 == -d ]] && exec python3 -c 'import os, sys; os.removexattr(sys.argv[2], "user." + sys.argv[1])' "$2" "$3"
"#;

fn has_command(finding: &Value, way: Way) -> bool {
    let commands = items(&finding["fixes"]).flat_map(|fix| items(&fix["commands"]));
    let mut commands = commands
        .map(|command| command.as_str().unwrap())
        .inspect(|command| {
            let is_known = Way::of(command).is_some()
                || NOT_RUN.iter().any(|start| command.starts_with(start));
            assert!(is_known, "no test runs {command}");
        });
    commands.any(|command| Way::of(command) == Some(way))
}

impl Way {
    fn of(command: &str) -> Option<Self> {
        if command.starts_with("dyldoc fix ") {
            Some(Self::Dyldoc)
        } else {
            BY_HAND
                .iter()
                .any(|start| command.starts_with(start))
                .then_some(Self::ByHand)
        }
    }

    /// The findings of a JSON report that have a command of this way.
    pub fn findings_in(self, report: &Value) -> Vec<&Value> {
        items(&report["findings"])
            .filter(|finding| has_command(finding, self))
            .collect()
    }

    /// Runs this way's commands in the order in which they are printed. `None` if a tool is
    /// lacking.
    pub fn follow(self, sandbox: &Sandbox, printed: &str) -> Option<Result<(), String>> {
        let tools = Sandbox::new();
        tools.link("dyldoc", dyldoc_path());
        if self == Self::ByHand {
            tools.link("patchelf", tool("patchelf")?);
            tools.link("python3", tool("python3")?);
            let apples = apple_tool("install_name_tool")?;
            // It looks for a signing tool of its own beside itself.
            let real = format!(
                "#!/bin/bash\nPATH={}:$PATH exec {} \"$@\"\n",
                apples.parent()?.display(),
                apples.display()
            );
            for (name, script) in [
                ("codesign", CODESIGN),
                ("xattr", XATTR),
                ("install_name_tool", &real),
            ] {
                tools.write_script(name, script);
            }
        }
        // A command stands after a label column of ten characters.
        let lines = printed.lines().filter_map(|line| line.get(10..));
        let commands: Vec<&str> = lines.filter(|line| Self::of(line) == Some(self)).collect();
        let mut shell = Command::new(tool("bash")?);
        shell
            .current_dir(&sandbox.dir)
            .envs(sandbox.variables())
            .env_remove("LD_LIBRARY_PATH");
        shell.env(
            "PATH",
            format!("{}:{}", tools.dir.display(), std::env::var("PATH").unwrap()),
        );
        // `dyldoc fix` exits with 1 while a fault remains that it was not offered for.
        let check = if self == Self::Dyldoc {
            " || (($? == 1))"
        } else {
            ""
        };
        let script: String = commands
            .iter()
            .map(|command| format!("{{ {command}; }}{check} || exit\n"))
            .collect();
        let run = Run::of(shell.arg("-c").arg(&script));
        let has_run = run.status == 0 && !commands.is_empty();
        Some(if has_run {
            Ok(())
        } else {
            Err(format!(
                "{script}exits {}: {}\n{printed}",
                run.status, run.stderr
            ))
        })
    }

    /// The findings that had a command must be gone, and no new error may have come.
    pub fn judge(self, before: &Value, after: &Value) -> Result<(), String> {
        let key =
            |finding: &Value| ["code", "image", "dependency"].map(|field| finding[field].clone());
        let cured: Vec<_> = self.findings_in(before).into_iter().map(key).collect();
        let known: Vec<_> = items(&before["findings"]).map(key).collect();
        let is_fault = |finding: &&Value| {
            cured.contains(&key(finding))
                || finding["severity"] == "error" && !known.contains(&key(finding))
        };
        match items(&after["findings"]).find(is_fault) {
            Some(finding) => Err(format!(
                "after the commands ({self:?}): {}",
                finding["message"]
            )),
            None => Ok(()),
        }
    }
}
