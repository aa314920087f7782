//! Formats the output of `dyldoc run`: how the tool is started, and why.

use std::collections::BTreeMap;

use super::words::shell::Shell;
use super::words::{bazel, list};
use crate::loader;
use crate::model::Name;
use crate::ops::run::{PermanentFix, RunRemark, Start};

/// Explains why the tool does not load as it is, the workaround in use, and the permanent fix.
pub fn remark(start: &Start) -> Option<String> {
    Some(match start.remark.as_ref()? {
        RunRemark::WorkedAround {
            tool,
            missing,
            is_copy,
            fix,
        } => {
            let problem = if missing.is_empty() {
                "does not load".into()
            } else {
                format!("cannot load {}", list(missing))
            };
            let names: Vec<&str> = start.variables.iter().map(|(name, _)| *name).collect();
            let started = if *is_copy {
                "a fixed copy".into()
            } else {
                format!("it with {} set", list(&names))
            };
            let fix = permanent_fix(fix);
            format!("{tool} {problem}; starting {started}. For a permanent fix, {fix}")
        }
        RunRemark::ScriptLosesVariables {
            script,
            interpreter,
            variables,
        } => {
            let dropped = if variables.is_empty() {
                "DYLD_* environment variables".into()
            } else {
                list(variables)
            };
            format!(
                "{script} is a script, and macOS clears {dropped} when {interpreter} starts; put \
                 `dyldoc run` before the commands inside the script"
            )
        }
    })
}

fn permanent_fix(fix: &PermanentFix) -> String {
    match fix {
        PermanentFix::InBazel(advice) => bazel::summary(advice),
        PermanentFix::Fix(command) => format!("run: {}", Shell::default().fix(command)),
        PermanentFix::Link(runtime) => format!(
            "link the program with an rpath relative to {}; `dyldoc why` has the details",
            loader::for_runtime(*runtime).constants().origin
        ),
    }
}

/// The command as one shell line, with its environment variables in front.
pub fn human(start: &Start, arguments: &[Name]) -> String {
    let mut words = Vec::new();
    for (name, value) in &start.variables {
        words.push(format!("{name}={}", value.quoted()));
    }
    words.push(Name::from_os(&start.program).quoted());
    words.extend(arguments.iter().map(Name::quoted));
    words.join(" ") + "\n"
}

pub fn json(start: &Start, arguments: &[Name]) -> serde_json::Value {
    let env: BTreeMap<_, _> = start.variables.iter().cloned().collect();
    serde_json::json!({
        "schema": 1,
        "program": Name::from_os(&start.program),
        "arguments": arguments,
        "env": env,
        "note": remark(start),
    })
}
