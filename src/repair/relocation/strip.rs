//! Implements `--strip`: runs the toolchain's `strip` on a temporary copy of a library.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use bstr::ByteSlice;

use super::Relocation;
use crate::loader::{Machine, Subject};
use crate::model::{Edit, Format, Name, Obstacle};
use crate::repair::draft::FilePlan;
use crate::repair::identity::is_undamaged;
use crate::vfs::{FileSource, Rewrite, Rewritten, Source, Target};

/// Removes the debug information and the local symbols from a planned copy, if `--strip` is given.
pub fn apply(machine: &Machine, job: Relocation, plan: &mut FilePlan) -> Result<(), Obstacle> {
    let (Some(program), None) = (job.strip, &plan.stripped) else {
        return Ok(());
    };
    let path = &plan.original.path;
    let library = machine.subject(path);
    let library = library.map_err(|why| Obstacle::Unreadable(path.clone(), why))?;
    if library.binary.format() == Format::MachO {
        // Stripping needs a new signature, which would hide a missing or damaged one. So the file
        // is left as it is, and the final audit reports it.
        let mut images = library.binary.images.iter();
        let is_sound = images.all(|image| image.signature().is_some() || !image.arch.is_arm64())
            && is_undamaged(machine, path) == Ok(true);
        if !is_sound && !job.consent.resign {
            return Ok(());
        }
        plan.edits.push(Edit::Resign);
    }
    let stripped = run(&machine.target, &library, program).map_err(|error| Obstacle::StripFailed {
        program: Name::from_os(program),
        file: library.file.path.clone(),
        why: Name::new(error.to_string()),
    });
    plan.stripped = Some(stripped?);
    Ok(())
}

/// Runs `program` on a copy of `library`, and returns the stripped content.
fn run(target: &Target, library: &Subject, program: &OsStr) -> io::Result<Arc<dyn Source>> {
    let flags: &[&str] = match library.binary.format() {
        Format::Elf => &["--strip-unneeded"],
        // Apple's `strip`: `-S` removes debug symbols, and `-x` local ones.
        Format::MachO => &["-S", "-x"],
    };
    // The copy keeps the file name, which `strip` may use as the identifier of a new signature.
    let (directory, leaf) = (tempfile::tempdir()?, library.file.path.leaf());
    let mut copy = tempfile::Builder::new()
        .prefix(leaf.as_path())
        .rand_bytes(0)
        .tempfile_in(&directory)?;
    let original = target.open(&library.file)?;
    original.stream(0..original.len(), &mut |bytes| copy.write_all(bytes))?;
    let path = copy.into_temp_path();

    let mut command = Command::new(program);
    command.args(flags).arg(&path).stdin(Stdio::null());
    let output = command.output()?;
    if !output.status.success() {
        let message = output.stderr.replace(Name::from_os(&path), &leaf);
        let first_line = message.lines().next().unwrap_or_default().to_str_lossy();
        return Err(io::Error::other(format!("{}: {first_line}", output.status)));
    }
    // `strip` may have replaced the file, so it is opened again.
    let file = File::open(&path)?;
    let len = file.metadata()?.len();
    // The file is about to be deleted, so its bytes are kept as a rewrite of an empty file.
    let mut rewrite = Rewrite::default();
    FileSource { file, len }.stream(0..len, &mut |bytes| {
        rewrite.push(target.hold(bytes)?);
        Ok(())
    })?;
    let old = Arc::new(Vec::new());
    Ok(Arc::new(Rewritten { old, rewrite }))
}
