//! What `run` says about the way in which it starts a tool.

use std::collections::BTreeMap;

use super::words::{list, shell};
use crate::loader;
use crate::model::{Name, Runtime};
use crate::ops::run::{Cure, RunRemark, Start};

/// What is wrong, what is done about it, and the lasting cure.
pub fn remark(start: &Start) -> Option<String> {
    Some(match start.remark.as_ref()? {
        RunRemark::Helped {
            tool,
            missing,
            is_copy,
            fix,
        } => {
            let fault = if missing.is_empty() {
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
            format!(
                "{tool} {fault}; starting {started}. For a permanent fix, {}",
                lasting(fix)
            )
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
                "{script} is a script, and macOS clears {dropped} when {interpreter} starts; put `dyldoc run` before the commands inside the script"
            )
        }
    })
}

fn lasting(cure: &Cure) -> String {
    let link = |runtime: &Runtime| {
        format!(
            "link it with an rpath relative to {}",
            loader::for_runtime(*runtime).constants().origin
        )
    };
    match cure {
        Cure::InBazel(runtime) => format!("{}, or use a dyldoc_fixed_copy", link(runtime)),
        Cure::Fix(command) => format!("run: {}", shell::fix(command)),
        Cure::Link(runtime) => format!("{}; `dyldoc why` has the details", link(runtime)),
    }
}

/// The start as a line for a shell.
pub fn human(start: &Start, arguments: &[Name]) -> String {
    let assignments = start
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={}", value.quoted()));
    let words = assignments
        .chain([Name::from_os(&start.program).quoted()])
        .chain(arguments.iter().map(Name::quoted));
    words.collect::<Vec<_>>().join(" ") + "\n"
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
