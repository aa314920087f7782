//! Launches a staged program, and reads what the loader did.

use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::Failed;

use crate::recipe::relocate;
use crate::support::scenario::staged;
use crate::{Outcome, Stage, Stop};

/// macOS's "Bad CPU type in executable".
const EBADARCH: i32 = 86;

/// The outcome, and what was written to standard error.
pub fn launch(stage: &Stage) -> Result<(Outcome, String), Stop> {
    let case = &stage.recipe.case;
    if case.arch.is_some() {
        return Err(Stop::Unstaged("it forces an architecture".into()));
    }
    // No shell or wrapper may come between: macOS would strip the DYLD_* variables.
    let mut command = Command::new(staged(
        &stage.root,
        case.host.as_deref().unwrap_or(case.subject()),
    ));
    command
        .current_dir(stage.cwd())
        .env_clear()
        .envs(stage.env())
        .env("DYLD_PRINT_LIBRARIES", "1");
    let opened = case
        .preload
        .iter()
        .map(String::as_str)
        .chain(case.host.as_ref().map(|_| case.subject()));
    let output = match command
        .args(opened.map(|name| relocate(&stage.root, name)))
        .output()
    {
        Ok(output) => output,
        Err(error) if error.raw_os_error() == Some(EBADARCH) && cfg!(target_arch = "aarch64") => {
            return Err(Stop::Unstaged("it needs Rosetta".into()));
        }
        Err(error) => return Ok((Outcome::Fails, error.to_string())),
    };
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    let outcome = match (output.status.success(), stage.toolchain.is_elf()) {
        (false, _) => Outcome::Fails,
        (true, true) => stage.loads(stdout.lines().map(PathBuf::from)),
        (true, false) => stage.loads(printed_libraries(&stderr).map(PathBuf::from)),
    };
    let is_system = |line: &&str| line.contains("> /usr/lib/") || line.contains("> /System/");
    Ok((
        outcome,
        stderr
            .lines()
            .filter(|line| !is_system(line))
            .collect::<Vec<_>>()
            .join("\n"),
    ))
}

/// `DYLD_PRINT_LIBRARIES` gives `dyld[PID]: <UUID> PATH` since macOS 12, and
/// `dyld: loaded: <UUID> PATH` before.
fn printed_libraries(stderr: &str) -> impl Iterator<Item = &str> {
    stderr.lines().filter_map(|line| {
        let rest = line
            .strip_prefix("dyld: loaded: ")
            .or_else(|| Some(line.strip_prefix("dyld[")?.split_once("]: ")?.1))?;
        Some(rest.strip_prefix('<')?.split_once("> ")?.1)
    })
}

pub fn test_reading() -> Result<(), Failed> {
    let printed = "dyld[41]: <4C4C4431-5555-3144-A1E2-0123456789AB> /a b/main\n\
                   dyld[41]: move loaded to delayed: libz.1.dylib\n\
                   dyld[41]: Library not loaded: /gone.dylib\n  Referenced from: <no uuid> /a b/main\n\
                   dyld: loaded: <4C4C4431-5555-3144-A1E2-0123456789AC> /l/libx.dylib\n";
    assert_eq!(
        printed_libraries(printed).collect::<Vec<_>>(),
        ["/a b/main", "/l/libx.dylib"]
    );
    Ok(())
}
