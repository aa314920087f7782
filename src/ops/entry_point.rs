//! The program that a container image starts, and the one that a bare name means in it.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::session::Session;
use crate::model::Name;
use crate::target::Case;

/// What a container gets if its image sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// In an image, a bare name that is no file in the working directory is looked for in the image's `PATH`.
pub fn on_images_path(session: &Session, given: &Path) -> Option<PathBuf> {
    let (target, name) = (&session.machine.target, Name::from_os(given));
    target.launch()?;
    match target.file(&target.working_folder().join(&name), Case::Exact) {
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
#[cfg(feature = "cli")]
pub fn entry_point(options: &super::Options) -> Result<PathBuf, super::Error> {
    use super::{Error, Problem};

    let mut session = Session::new(options)?;
    let launch = session.machine.target.launch().cloned().unwrap_or_default();
    let words = [&launch.entrypoint, &launch.cmd]
        .into_iter()
        .flatten()
        .flatten();
    let programs = started_by(&words.map(String::as_str).collect::<Vec<_>>());
    let mut last = Err(Error::new(Problem::NoEntryPoint));
    for program in programs.unwrap_or_default() {
        let name = Name::from(program);
        let path = match search_path(&session, &name) {
            Some(path) => path,
            None if program.contains('/') => program.into(),
            None => return Problem::NotOnImagesPath(name).fail(),
        };
        if !session
            .loadable(&path)
            .is_ok_and(|file| file.load(&session.machine, &session.process).works())
        {
            return Ok(path);
        }
        last = Ok(path);
    }
    last
}

/// The programs that start one another. `None` for a command line that may start several, or change their setting.
#[cfg(feature = "cli")]
fn started_by<'a>(words: &[&'a str]) -> Option<Vec<&'a str>> {
    let (&first, rest) = words.split_first()?;
    let is_shells = |word: &str| word.contains(['&', '|', ';', '`', '(', '\n']);
    let inner = match (first.rsplit('/').next()?, rest) {
        _ if first.contains(['$', '=', '"', '\'']) || first.starts_with('-') => return None,
        ("exec", _) => return started_by(rest),
        ("sh" | "bash" | "dash" | "ash", ["-c", line, ..]) if is_shells(line) => return None,
        ("sh" | "bash" | "dash" | "ash", ["-c", line, ..]) => {
            started_by(&line.split_whitespace().collect::<Vec<_>>())?
        }
        ("tini" | "dumb-init" | "catatonit", [_, ..]) => {
            started_by(&rest[rest.iter().position(|word| !word.starts_with('-'))?..])?
        }
        ("env" | "nohup" | "setsid", [_, ..]) => started_by(rest)?,
        ("gosu" | "su-exec" | "nice" | "timeout", [_, ..]) => return None,
        _ => Vec::new(),
    };
    Some([vec![first], inner].concat())
}
