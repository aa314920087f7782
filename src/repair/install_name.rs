//! Plans `dyldoc edit`: turns the flags of `install_name_tool` into [`Edit`]s.
//!
//! The flags are stricter than edits: for example, deleting an rpath that does not exist is an
//! error. They all apply to the names that the file had at the start, so `-change A B -change B A`
//! swaps two libraries.

use super::draft::FilePlan;
use super::edit_warnings::{self, nearest};
pub use super::edit_warnings::{Surprise, Warning};
use super::{Draft, WritePlan};
use crate::loader::Machine;
use crate::model::*;

/// One flag of `install_name_tool`: `-id`, `-change`, `-rpath`, `-add_rpath` or `-delete_rpath`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flag {
    Id(Name),
    Change { old: Name, new: Name },
    Rpath { old: Name, new: Name },
    AddRpath(Name),
    DeleteRpath(Name),
}

/// A set of flags that do not conflict.
#[derive(Default)]
pub struct Request {
    flags: Vec<Flag>,
    /// Renew every hash, and sign unsigned arm64 slices.
    pub resign: bool,
    /// Reject an ELF file, as Apple's tool does.
    pub macho_only: bool,
}

/// Two flags that cannot be used together.
pub struct Clash {
    pub earlier: Flag,
    pub later: Flag,
}

/// Why a file cannot be edited as requested.
#[derive(Debug)]
pub enum Refusal {
    Elf,
    /// `slice` is set only for Mach-O, where each slice has its own rpaths.
    RpathExists {
        rpath: Name,
        slice: Option<Arch>,
    },
    NoSuchRpath {
        rpath: Name,
        slice: Option<Arch>,
        nearest: Option<Name>,
    },
    Edit(EditError),
}

impl<E: Into<EditError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Edit(error.into())
    }
}

impl Flag {
    fn rpaths(&self) -> Vec<&Name> {
        match self {
            Self::Rpath { old, new } => vec![old, new],
            Self::AddRpath(rpath) | Self::DeleteRpath(rpath) => vec![rpath],
            Self::Id(_) | Self::Change { .. } => Vec::new(),
        }
    }

    /// As with Apple's tool, there is one `-id` at most, and no two flags name the same rpath.
    fn clashes_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.rpaths(), other.rpaths());
        matches!((self, other), (Self::Id(_), Self::Id(_)))
            || ours.iter().any(|rpath| theirs.contains(rpath))
    }
}

impl Request {
    pub fn add(&mut self, flag: Flag) -> Result<(), Box<Clash>> {
        if let Some(earlier) = self.flags.iter().find(|old| old.clashes_with(&flag)) {
            return Err(Box::new(Clash {
                earlier: earlier.clone(),
                later: flag,
            }));
        }
        self.flags.push(flag);
        Ok(())
    }

    pub fn flags(&self) -> &[Flag] {
        &self.flags
    }

    pub fn is_empty(&self) -> bool {
        self.flags.is_empty() && !self.resign
    }

    /// Plans the edited `file` at the real path `output`, which may be the path of `file`.
    pub fn plan(
        &self,
        machine: &mut Machine,
        file: &FileRef,
        output: &Name,
    ) -> Result<(WritePlan, Vec<Warning>), Refusal> {
        let binary = machine.binary(file)?;
        if self.macho_only && binary.format() != Format::MachO {
            return Err(Refusal::Elf);
        }
        for image in &binary.images {
            self.check_rpaths(image)?;
        }
        let mut draft = Draft::new(machine);
        let mut plan = FilePlan::of(file.clone());
        plan.edits = self.edits();
        draft.put(output, plan)?;
        let mut warnings = edit_warnings::about_flags(&binary, &self.flags);
        warnings.extend(edit_warnings::about_signature(&draft, output, self.resign)?);
        Ok((draft.finish_unchecked(), warnings))
    }

    /// Fails unless a slice has each rpath that is changed or deleted, and none that is added.
    fn check_rpaths(&self, image: &Image) -> Result<(), Refusal> {
        let slice = image.macho().map(|_| image.arch);
        self.flags.iter().try_for_each(|flag| match flag {
            Flag::AddRpath(rpath) if image.rpaths.contains(rpath) => Err(Refusal::RpathExists {
                rpath: rpath.clone(),
                slice,
            }),
            Flag::Rpath { old: rpath, .. } | Flag::DeleteRpath(rpath)
                if !image.rpaths.contains(rpath) =>
            {
                Err(Refusal::NoSuchRpath {
                    rpath: rpath.clone(),
                    slice,
                    nearest: nearest(rpath, &image.rpaths),
                })
            }
            _ => Ok(()),
        })
    }

    fn edits(&self) -> Vec<Edit> {
        let (mut edits, mut second_renames) = (Vec::new(), Vec::new());
        for (index, flag) in self.flags.iter().cloned().enumerate() {
            edits.push(match flag {
                Flag::Id(name) => Edit::SetInstallName(name),
                // Rename to a name that no file can contain first, so that no `-change` sees the
                // result of another.
                Flag::Change { old, new } => {
                    let placeholder = Name::new(format!("\0{index}"));
                    second_renames.push(Edit::ChangeDependency {
                        old: placeholder.clone(),
                        new,
                    });
                    Edit::ChangeDependency {
                        old,
                        new: placeholder,
                    }
                }
                Flag::Rpath { old, new } => Edit::ChangeRpath { old, new },
                Flag::AddRpath(rpath) => Edit::AddRpath(rpath),
                Flag::DeleteRpath(rpath) => Edit::DeleteRpath(rpath),
            });
        }
        edits.append(&mut second_renames);
        if self.resign {
            edits.push(Edit::Resign);
        }
        edits
    }
}
