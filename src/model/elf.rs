//! The facts that only an ELF image has.

use super::Name;

#[derive(Debug, Default)]
pub struct Elf {
    /// `PT_INTERP`.
    pub interpreter: Option<Name>,
    /// The image's `rpaths` come from `DT_RUNPATH`, which is not inherited, rather than from `DT_RPATH`.
    pub has_runpath: bool,
}

/// What glibc's loader objects to once the files are found.
#[derive(Clone, Debug)]
pub enum Fault {}
