//! What is known about an ELF process before any library is loaded: its program, its ABI and its
//! privileges. The *subject* is the file that the user asked about. If it is a library, the program
//! that opens it is its *host*.

use std::borrow::Cow;

use super::files::Abi;
use super::libc;
use crate::loader::{Machine, Subject};
use crate::model::*;

const SETUID: u32 = 0o4000;
/// The setgid bit has no effect unless the group may also execute the file.
const SETGID: u32 = 0o2010;

pub struct Startup<'a> {
    pub machine: &'a Machine,
    /// The process with its effective user: a setuid program opens libraries as its owner.
    pub process: Cow<'a, Process>,
    pub subject: &'a Subject,
    /// The subject if it is a program, or else its host. `None` if the host is unknown.
    pub program: Option<Subject>,
    pub abi: Abi,
    /// Why the process is in secure-execution mode, if it is.
    pub restriction: Option<Restriction>,
}

impl<'a> Startup<'a> {
    pub fn new(machine: &'a Machine, process: &'a Process, subject: &'a Subject) -> Self {
        let program = libc::program_of(machine, process, subject);
        let main = &program.as_ref().unwrap_or(subject).binary.images[0];
        let abi = Abi {
            arch: process.arch.map_or(main.arch, Arch::family),
            big_endian: main.elf().is_some_and(|elf| elf.big_endian),
        };
        let file = program.as_ref().map(|program| &program.file);
        let restriction = file.and_then(|file| secure_execution(machine, process, file));
        let mut process = Cow::Borrowed(process);
        if let Some(file) = file
            && file.mode & SETUID != 0
            && let Some(owner) = machine.target.owner(&file.path)
            && let Some(user) = &mut process.to_mut().user
        {
            user.id = owner;
        }
        Self {
            machine,
            process,
            subject,
            program,
            abi,
            restriction,
        }
    }

    /// The program's `PT_INTERP`. `None` if the program is static or unknown.
    pub fn interpreter(&self) -> Option<&Name> {
        let elf = self.program.as_ref()?.binary.images[0].elf()?;
        elf.interpreter.as_ref()
    }
}

/// Why the kernel would set `AT_SECURE` for a program. An unknown user is assumed not to own it.
fn secure_execution(
    machine: &Machine,
    process: &Process,
    program: &FileRef,
) -> Option<Restriction> {
    let is_owner = |user: &User| machine.target.owner(&program.path) == Some(user.id);
    if program.mode & SETUID != 0 && !process.user.as_ref().is_some_and(is_owner) {
        Some(Restriction::Setuid)
    } else if program.mode & SETGID == SETGID {
        Some(Restriction::Setgid)
    } else if machine.target.has_capabilities(&program.path) {
        Some(Restriction::Capabilities)
    } else {
        None
    }
}
