//! Plans `dyldoc edit`: turns the flags of `install_name_tool` into [`Edit`]s, and collects
//! warnings.
//!
//! The flags are stricter than edits: for example, deleting an rpath that does not exist is an
//! error. They all apply to the names that the file had at the start, so `-change A B -change B A`
//! swaps two libraries.

use std::collections::BTreeSet;

use super::draft::FilePlan;
use super::{Draft, WritePlan};
use crate::format;
use crate::loader::Machine;
use crate::model::macho::{Constraint, SignatureProblem};
use crate::model::*;
use crate::package::sealable;
use crate::vfs::Case;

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

/// Something that the user should know about an edit. Apple's tool reports few of these.
pub enum Warning {
    Flag(Flag, Surprise),
    CertificateVoided {
        team: Option<Name>,
        validates_libraries: bool,
    },
    EntitlementsDropped(Vec<Name>),
    ConstraintsDropped(Vec<Constraint>),
    /// The file was signed again, but strict validation still rejects it.
    StillRefused(StrictError),
    StillDamaged(Arch, String),
    /// The slice's code had changed before the edit. `is_resigned` says whether the new signature
    /// covers that.
    CodeHadChanged {
        slice: Arch,
        pages: usize,
        is_resigned: bool,
    },
    SealBroken(Name),
}

/// Why a flag has no effect, or not the expected one.
pub enum Surprise {
    /// `-id` on a file that cannot have an install name, such as a program.
    NoInstallName(Kind),
    /// `-change` names the file's own install name, and not a dependency.
    IsOwnInstallName,
    MatchesNothing {
        nearest: Option<Name>,
    },
    ChangedByEarlierFlag,
    WouldRepeatRpath,
    /// The file has the rpath several times, and only the first is changed or deleted.
    TakesFirstCopyOnly,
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
        let mut warnings = Vec::new();
        for (index, flag) in self.flags.iter().enumerate() {
            if let Some(surprise) = surprise(&binary, &self.flags[..index], flag) {
                warnings.push(Warning::Flag(flag.clone(), surprise));
            }
        }
        let mut draft = Draft::new(machine);
        let mut plan = FilePlan::of(file.clone());
        plan.edits = self.edits();
        draft.put(output, plan)?;
        let plan = draft.files().get(output);
        if let Some(plan) = plan {
            if plan.voids_certificate {
                warnings.push(certificate_warning(&binary));
            }
            let dropped = super::diff::dropped_entitlements(&draft, output);
            if !dropped.is_empty() {
                warnings.push(Warning::EntitlementsDropped(dropped));
            }
            let constraints = super::diff::dropped_constraints(&draft, output);
            if !constraints.is_empty() {
                warnings.push(Warning::ConstraintsDropped(constraints));
            }
            if plan.changes_content {
                for image in &binary.images {
                    warnings.extend(self.signature_warning(draft.machine(), file, image)?);
                }
            }
            for sealed_dir in sealable::enclosing_sealed_dirs(draft.target(), output) {
                warnings.push(Warning::SealBroken(sealable::bundle_of(&sealed_dir)));
            }
        }
        if self.resign || plan.is_some_and(|plan| plan.voids_certificate) {
            warnings.extend(
                strict_validation_error(draft.machine(), output).map(Warning::StillRefused),
            );
        }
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

    /// A warning if the slice's signature was invalid before the edit. Hashing the whole slice is
    /// slow, so it is done only if the header's hash is stale or `resign` is set.
    fn signature_warning(
        &self,
        machine: &Machine,
        file: &FileRef,
        image: &Image,
    ) -> Result<Option<Warning>, Refusal> {
        let Some(signature) = image.signature() else {
            return Ok(None);
        };
        Ok(match (&signature.fault, self.resign) {
            (Some(SignatureProblem::Damaged(why)), false) => {
                Some(Warning::StillDamaged(image.arch, why.clone()))
            }
            (Some(SignatureProblem::Damaged(_)), true) | (None, false) => None,
            (_, is_resigned) => {
                let source = machine.target.open_before_plan(file)?;
                let pages = format::macho::stale_pages(&*source, image)?.len();
                (pages > 0).then_some(Warning::CodeHadChanged {
                    slice: image.arch,
                    pages,
                    is_resigned,
                })
            }
        })
    }
}

/// What strict validation would reject in the edited file. An unsigned slice and a fat64 table do
/// not count, since `edit` keeps them on purpose.
fn strict_validation_error(machine: &Machine, path: &Name) -> Option<StrictError> {
    use StrictError::{Fat64Header, UnsignedSlice};
    let flaw = sealable::flaw_in(machine, &machine.target.file(path, Case::Exact)?).ok()?;
    flaw.filter(|flaw| !matches!(flaw, UnsignedSlice(_) | Fat64Header))
}

/// Why `flag` will not do what the user expects, given the `earlier` flags.
fn surprise(binary: &Binary, earlier: &[Flag], flag: &Flag) -> Option<Surprise> {
    let mut images = binary.images.iter();
    match flag {
        Flag::Id(_) => {
            let takes_name = images.any(|image| {
                if image.elf().is_some() {
                    image.kind == Kind::Library
                } else {
                    image.install_name.is_some()
                }
            });
            (!takes_name).then_some(Surprise::NoInstallName(binary.kind()))
        }
        Flag::Change { old, new } => {
            let libraries = changeable_names(binary);
            if libraries.contains(old) {
                let first = earlier
                    .iter()
                    .find(|flag| matches!(flag, Flag::Change { old: same, .. } if same == old))?;
                matches!(first, Flag::Change { new: other, .. } if other != new)
                    .then_some(Surprise::ChangedByEarlierFlag)
            } else if images.any(|image| image.install_name.as_ref() == Some(old)) {
                Some(Surprise::IsOwnInstallName)
            } else {
                Some(Surprise::MatchesNothing {
                    nearest: nearest(old, libraries),
                })
            }
        }
        Flag::Rpath { old, new }
            if old != new && binary.images.iter().any(|image| image.rpaths.contains(new)) =>
        {
            Some(Surprise::WouldRepeatRpath)
        }
        Flag::Rpath { old: rpath, .. } | Flag::DeleteRpath(rpath) => images
            .any(|image| image.rpaths.iter().filter(|other| *other == rpath).count() > 1)
            .then_some(Surprise::TakesFirstCopyOnly),
        Flag::AddRpath(_) => None,
    }
}

/// What `-change` can match.
fn changeable_names(binary: &Binary) -> BTreeSet<&Name> {
    let mut names = BTreeSet::new();
    for image in &binary.images {
        names.extend(image.dependencies.iter().map(|dependency| &dependency.name));
        names.extend(image.macho().iter().flat_map(|macho| &macho.lazy_libraries));
        names.extend(image.elf().and_then(|elf| elf.interpreter.as_ref()));
    }
    names
}

fn certificate_warning(binary: &Binary) -> Warning {
    let signatures = || binary.images.iter().filter_map(|image| image.signature());
    Warning::CertificateVoided {
        team: signatures().find_map(|signature| signature.team.clone()),
        validates_libraries: binary.kind() == Kind::Executable
            && signatures().any(|signature| signature.validates_libraries()),
    }
}

/// The one of `names` that is most similar to `wanted`, preferring those with the same file name.
fn nearest<'a>(wanted: &Name, names: impl IntoIterator<Item = &'a Name>) -> Option<Name> {
    const MAX_CANDIDATES: usize = 4096;
    let nearest = names.into_iter().take(MAX_CANDIDATES).min_by_key(|name| {
        let distance = strsim::generic_levenshtein(&tail(name), &tail(wanted));
        (name.leaf() != wanted.leaf(), distance)
    });
    nearest.cloned()
}

/// The last 256 bytes of a name. Edit distance takes quadratic time, and real paths are shorter.
fn tail(name: &Name) -> Vec<u8> {
    name[name.len().saturating_sub(256)..].to_vec()
}
