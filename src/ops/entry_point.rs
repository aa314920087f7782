//! The program that a container image starts, and the one that a bare name means in it.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::session::Session;
use crate::model::Name;
use crate::vfs::Case;

/// What a container gets if its image sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// In an image, a bare name that is no file in the working directory is looked for in the image's `PATH`.
pub fn on_images_path(session: &Session, given: &Path) -> Option<PathBuf> {
    let (target, name) = (&session.machine.target, Name::from_os(given));
    target.launch()?;
    match target.file(&target.working_dir().join(&name), Case::Exact) {
        Some(_) => None,
        None => search_path(session, &name),
    }
}

/// As `execvp` does it, which passes over a file that cannot be started.
fn search_path(session: &Session, name: &Name) -> Option<PathBuf> {
    if name.contains(&b'/') {
        return None;
    }
    let Session {
        machine, process, ..
    } = session;
    let list = process
        .variable("PATH")
        .cloned()
        .unwrap_or(DEFAULT_PATH.into());
    let mut paths = list
        .split_str(":")
        .map(|directory| process.absolute(&Name::new(directory).join(name)));
    let is_program = |path: &Name| {
        machine
            .target
            .file(path, Case::Exact)
            .is_some_and(|file| file.mode & 0o111 != 0)
    };
    Some(paths.find(is_program)?.as_path().into())
}

/// The program of an image's `Entrypoint` and `Cmd`, behind those that only start it, unless one of them does not load.
pub fn entry_point(options: &super::Options) -> Result<PathBuf, super::Error> {
    use super::{Error, Problem};

    let mut session = Session::new(options)?;
    let launch = session.machine.target.launch().cloned().unwrap_or_default();
    let words = [&launch.entrypoint, &launch.cmd]
        .into_iter()
        .flatten()
        .flatten();
    let words: Vec<&str> = words.map(String::as_str).collect();
    let mut last = Err(Error::new(Problem::NoEntryPoint));
    for program in started_by(&words).unwrap_or_default() {
        let name = Name::from(program);
        let path = match search_path(&session, &name) {
            Some(path) => path,
            None if program.contains('/') => program.into(),
            None => return Problem::NotOnImagesPath(name).fail(),
        };
        if loads(&mut session, &path) != Some(true) {
            return Ok(path);
        }
        last = Ok(path);
    }
    // The program may be a wrapper that is not known here, and start one that its arguments name.
    for word in words {
        let path = search_path(&session, &word.into()).unwrap_or(word.into());
        if loads(&mut session, &path) == Some(false) {
            return Problem::NoEntryPoint.fail();
        }
    }
    last
}

/// `None` if the path is not that of a binary.
fn loads(session: &mut Session, path: &Path) -> Option<bool> {
    let file = session.loadable(path).ok()?;
    Some(file.load(&session.machine, &session.process).works())
}

/// The programs that start one another. `None` for a command line that may start several, or change their setting.
fn started_by<'a>(words: &[&'a str]) -> Option<Vec<&'a str>> {
    let (&first, rest) = words.split_first()?;
    let is_shells = |word: &str| word.contains(['&', '|', ';', '`', '(', '\n']);
    let inner = match (first.rsplit('/').next()?, rest) {
        _ if first.contains(['$', '=', '"', '\'']) || first.starts_with('-') => return None,
        ("exec", _) => return started_by(rest),
        ("sh" | "bash" | "dash" | "ash" | "zsh" | "ksh", [_, ..]) => {
            let line = command_string(rest).filter(|line| !is_shells(line))?;
            started_by(&line.split_whitespace().collect::<Vec<_>>())?
        }
        ("busybox", [_, ..]) => started_by(rest).map(|inner| inner[1..].to_vec())?,
        ("tini" | "dumb-init" | "catatonit", [_, ..]) => {
            started_by(&rest[rest.iter().position(|word| !word.starts_with('-'))?..])?
        }
        ("env" | "nohup" | "setsid", [_, ..]) => started_by(rest)?,
        ("gosu" | "su-exec" | "nice" | "timeout", [_, ..]) => return None,
        _ => Vec::new(),
    };
    Some([vec![first], inner].concat())
}

/// What a shell is given with `-c`. `None` if it reads a script or a profile.
fn command_string<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let (first, rest) = arguments.split_first()?;
    let letters = first.strip_prefix('-')?;
    if letters.contains(|letter| !"ceuxo".contains(letter)) {
        return None;
    }
    let rest = rest.get(usize::from(letters.contains('o'))..)?;
    if letters.contains('c') {
        rest.first().copied()
    } else {
        command_string(rest)
    }
}
