//! Finds programs in a container image: the one that the image starts, and the one that a bare
//! command name refers to.

use std::path::{Path, PathBuf};

use super::session::Session;
use super::{Error, Options, Problem};
use crate::model::Name;
use crate::vfs::Case;

/// The `PATH` of a container whose image does not set one.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Looks up a bare command name in the `PATH` of a container image. `None` if the target is not an
/// image, or if `given` is a file in its working directory.
pub fn find_in_image_path(session: &Session, given: &Path) -> Option<PathBuf> {
    let (target, name) = (&session.machine.target, Name::from_os(given));
    if !target.is_container_image() {
        return None;
    }
    let in_working_dir = target.working_dir().join(&name);
    if target.file(&in_working_dir, Case::Exact).is_some() {
        return None;
    }
    search_path(session, &name)
}

/// Searches `PATH` as `execvp` does, skipping files that are not executable.
fn search_path(session: &Session, name: &Name) -> Option<PathBuf> {
    if name.contains(&b'/') {
        return None;
    }
    let (machine, process) = (&session.machine, &session.process);
    let dirs = process.variable("PATH").cloned();
    for dir in dirs.unwrap_or(DEFAULT_PATH.into()).split_at_colons() {
        let path = process.absolute(&dir.join(name));
        if let Some(file) = machine.target.file(&path, Case::Exact)
            // The execute bit for owner, group or others.
            && file.mode & 0o111 != 0
        {
            return Some(path.as_path().into());
        }
    }
    None
}

/// The program that the image's `Entrypoint` and `Cmd` start.
///
/// Wrappers such as `tini`, `env` and `sh -c` are followed to the program that they start. If a
/// wrapper itself does not load, the wrapper is returned.
pub fn entry_point(options: &Options) -> Result<PathBuf, Error> {
    let mut session = Session::new(options)?;
    let container = session.machine.target.container();
    let container = container.cloned().unwrap_or_default();
    let words = container.entrypoint.iter().chain(&container.cmd).flatten();
    let words: Vec<&str> = words.map(String::as_str).collect();
    let mut innermost = None;
    for program in program_chain(&words).unwrap_or_default() {
        let name = Name::from(program);
        let path = match search_path(&session, &name) {
            Some(path) => path,
            None if program.contains('/') => program.into(),
            None => return Problem::NotInImagePath(name).fail(),
        };
        // A script, or a binary that fails, is the file to report on.
        if loads(&mut session, &path) != Some(true) {
            return Ok(path);
        }
        innermost = Some(path);
    }
    // The innermost program may be an unknown wrapper that starts one of its arguments. If an
    // argument is a binary that fails to load, do not report that the image is fine.
    for word in words {
        let path = search_path(&session, &word.into()).unwrap_or(word.into());
        if loads(&mut session, &path) == Some(false) {
            return Problem::NoEntryPoint.fail();
        }
    }
    Ok(innermost.ok_or(Problem::NoEntryPoint)?)
}

/// Whether the binary at `path` loads. `None` if it is not a binary.
fn loads(session: &mut Session, path: &Path) -> Option<bool> {
    let file = session.read_loadable(path).ok()?;
    Some(file.load(&session.machine, &session.process).works())
}

/// The programs that a command line starts, outermost wrapper first. `None` if that cannot be
/// determined: the command may run several programs, or change their environment or user.
///
/// For example, `tini -- sh -c "exec app --port 80"` gives `tini`, `sh` and `app`.
fn program_chain<'a>(words: &[&'a str]) -> Option<Vec<&'a str>> {
    const SHELL_OPERATORS: [char; 6] = ['&', '|', ';', '`', '(', '\n'];
    let (&first, rest) = words.split_first()?;
    let inner = match (first.rsplit('/').next()?, rest) {
        // A variable, an assignment, quoting or an option: the word is not simply a program's name.
        _ if first.contains(['$', '=', '"', '\'']) || first.starts_with('-') => return None,
        ("exec", _) => return program_chain(rest),
        ("sh" | "bash" | "dash" | "ash" | "zsh" | "ksh", [_, ..]) => {
            let line = command_string(rest).filter(|line| !line.contains(SHELL_OPERATORS))?;
            program_chain(&line.split_whitespace().collect::<Vec<_>>())?
        }
        // The first argument names an applet of busybox, not a file.
        ("busybox", [_, ..]) => program_chain(rest)?[1..].to_vec(),
        ("tini" | "dumb-init" | "catatonit", [_, ..]) => {
            let after_options = rest.iter().position(|word| !word.starts_with('-'))?;
            program_chain(&rest[after_options..])?
        }
        ("env" | "nohup" | "setsid", [_, ..]) => program_chain(rest)?,
        // These take arguments of their own before the program, and some change the user.
        ("gosu" | "su-exec" | "nice" | "timeout", [_, ..]) => return None,
        _ => Vec::new(),
    };
    Some([vec![first], inner].concat())
}

/// The argument of a shell's `-c` option. `None` if the shell runs a script or reads a profile.
fn command_string<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let (first, rest) = arguments.split_first()?;
    let letters = first.strip_prefix('-')?;
    // Only `-c`, `-e`, `-u`, `-x` and `-o` are understood, as in `-euo pipefail -c LINE`.
    if letters.contains(|letter| !"ceuxo".contains(letter)) {
        return None;
    }
    // `-o` takes the next word as its value.
    let values = if letters.contains('o') { 1 } else { 0 };
    let rest = rest.get(values..)?;
    if letters.contains('c') {
        rest.first().copied()
    } else {
        command_string(rest)
    }
}
