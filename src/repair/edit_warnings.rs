//! Collects the warnings of `dyldoc edit`: flags of `install_name_tool` that will not do what the
//! user expects, and what an edit does to a file's signature. Apple's tool reports few of these.

use std::collections::BTreeSet;

use super::install_name::{Flag, Refusal};
use super::{Draft, diff};
use crate::format;
use crate::loader::Machine;
use crate::model::macho::{Constraint, SignatureProblem};
use crate::model::*;
use crate::package::sealable;
use crate::vfs::Case;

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
    /// The slice's code had changed before the edit. If `is_resigned`, the new signature hides it.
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

pub fn about_flags(binary: &Binary, flags: &[Flag]) -> Vec<Warning> {
    let warnings = flags.iter().enumerate().filter_map(|(index, flag)| {
        let surprise = surprise(binary, &flags[..index], flag)?;
        Some(Warning::Flag(flag.clone(), surprise))
    });
    warnings.collect()
}

/// The warnings about the signature of the file that `draft` plans at `output`. `resign` says that
/// the user has asked for a new signature.
pub fn about_signature(
    draft: &Draft,
    output: &Name,
    resign: bool,
) -> Result<Vec<Warning>, Refusal> {
    let (machine, plan) = (draft.machine(), draft.files().get(output));
    let mut warnings = Vec::new();
    if let Some(plan) = plan {
        let binary = machine.binary(&plan.original)?;
        if plan.voids_certificate {
            warnings.push(certificate_warning(&binary));
        }
        let entitlements = diff::dropped_entitlements(draft, output);
        if !entitlements.is_empty() {
            warnings.push(Warning::EntitlementsDropped(entitlements));
        }
        let constraints = diff::dropped_constraints(draft, output);
        if !constraints.is_empty() {
            warnings.push(Warning::ConstraintsDropped(constraints));
        }
        if plan.changes_content {
            for image in &binary.images {
                warnings.extend(earlier_damage(machine, &plan.original, image, resign)?);
            }
        }
        for sealed_dir in sealable::enclosing_sealed_dirs(draft.target(), output) {
            warnings.push(Warning::SealBroken(sealable::bundle_of(&sealed_dir)));
        }
    }
    if resign || plan.is_some_and(|plan| plan.voids_certificate) {
        warnings.extend(strict_validation_error(machine, output).map(Warning::StillRefused));
    }
    Ok(warnings)
}

/// A warning if the slice's signature was invalid before the edit. Hashing the whole slice is slow,
/// so it is done only if the header's hash is stale or `resign` is set.
fn earlier_damage(
    machine: &Machine,
    file: &FileRef,
    image: &Image,
    resign: bool,
) -> Result<Option<Warning>, Refusal> {
    let Some(signature) = image.signature() else {
        return Ok(None);
    };
    Ok(match &signature.fault {
        Some(SignatureProblem::Damaged(_)) if resign => None,
        Some(SignatureProblem::Damaged(why)) => {
            Some(Warning::StillDamaged(image.arch, why.clone()))
        }
        None if !resign => None,
        _ => {
            let source = machine.target.open_before_plan(file)?;
            let pages = format::macho::stale_pages(&*source, image)?.len();
            (pages > 0).then_some(Warning::CodeHadChanged {
                slice: image.arch,
                pages,
                is_resigned: resign,
            })
        }
    })
}

/// What strict validation would reject in the edited file. An unsigned slice and a fat64 table do
/// not count, since `edit` keeps them on purpose.
fn strict_validation_error(machine: &Machine, path: &Name) -> Option<StrictError> {
    use StrictError::{Fat64Header, UnsignedSlice};
    let flaw = sealable::strict_error_in(machine, &machine.target.file(path, Case::Exact)?).ok()?;
    flaw.filter(|flaw| !matches!(flaw, UnsignedSlice(_) | Fat64Header))
}

/// Why `flag` will not do what the user expects, given the `earlier` flags.
fn surprise(binary: &Binary, earlier: &[Flag], flag: &Flag) -> Option<Surprise> {
    let mut images = binary.images.iter();
    match flag {
        Flag::Id(_) => {
            let takes_name = images.any(|image| match image.format() {
                Format::Elf => image.kind == Kind::Library,
                Format::MachO => image.install_name.is_some(),
            });
            (!takes_name).then_some(Surprise::NoInstallName(binary.kind()))
        }
        Flag::Change { old, new } => {
            let libraries = changeable_names(binary);
            if libraries.contains(old) {
                let earlier_new = earlier.iter().find_map(|flag| match flag {
                    Flag::Change { old: same, new } if same == old => Some(new),
                    _ => None,
                })?;
                (earlier_new != new).then_some(Surprise::ChangedByEarlierFlag)
            } else if images.any(|image| image.install_name.as_ref() == Some(old)) {
                Some(Surprise::IsOwnInstallName)
            } else {
                let nearest = nearest(old, libraries);
                Some(Surprise::MatchesNothing { nearest })
            }
        }
        Flag::Rpath { old, new } if old != new && most_copies(binary, new) > 0 => {
            Some(Surprise::WouldRepeatRpath)
        }
        Flag::Rpath { old: rpath, .. } | Flag::DeleteRpath(rpath) => {
            (most_copies(binary, rpath) > 1).then_some(Surprise::TakesFirstCopyOnly)
        }
        Flag::AddRpath(_) => None,
    }
}

/// The most times that any one slice has `rpath`.
fn most_copies(binary: &Binary, rpath: &Name) -> usize {
    let images = binary.images.iter();
    let counts = images.map(|image| image.rpaths.iter().filter(|other| *other == rpath).count());
    counts.max().unwrap_or(0)
}

/// What `-change` can match.
fn changeable_names(binary: &Binary) -> BTreeSet<&Name> {
    let mut names = BTreeSet::new();
    for image in &binary.images {
        names.extend(image.dependency_names());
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
pub fn nearest<'a>(wanted: &Name, names: impl IntoIterator<Item = &'a Name>) -> Option<Name> {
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
