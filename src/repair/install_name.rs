//! `install_name_tool`'s flags as edits. They are stricter than [`Edit`]s, and all act on the names that the file had
//! at the start, so that `-change A B -change B A` swaps two libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::broken_seals;
use crate::format::{self, EditError};
use crate::model::macho::{Signature, SignatureFault};
use crate::model::{Arch, Binary, Edit, FileRef, Format, Image, Kind, Name, Unreadable};
use crate::target::{Planned, Rewrite, Source, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flag {
    Id(Name),
    Change { old: Name, new: Name },
    Rpath { old: Name, new: Name },
    AddRpath(Name),
    DeleteRpath(Name),
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(name) => write!(f, "-id {}", name.quoted()),
            Self::Change { old, new } => write!(f, "-change {} {}", old.quoted(), new.quoted()),
            Self::Rpath { old, new } => write!(f, "-rpath {} {}", old.quoted(), new.quoted()),
            Self::AddRpath(rpath) => write!(f, "-add_rpath {}", rpath.quoted()),
            Self::DeleteRpath(rpath) => write!(f, "-delete_rpath {}", rpath.quoted()),
        }
    }
}

/// Flags that can go together.
#[derive(Default)]
pub struct Request {
    flags: Vec<Flag>,
    /// Renew every hash, and sign unsigned arm64 slices.
    pub resign: bool,
    /// Refuse an ELF file, as Apple's tool does.
    pub macho_only: bool,
}

/// Each reads on from the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("is an ELF file, not a Mach-O file")]
    Elf,
    #[error("already has the rpath {rpath} in its {arch} slice, and a second copy would stop dyld")]
    RpathExists { rpath: Name, arch: Arch },
    #[error("has no LC_RPATH {rpath} in its {arch} slice{hint}")]
    NoSuchRpath {
        rpath: Name,
        arch: Arch,
        hint: String,
    },
    #[error("already has {0} in its run path")]
    InRunPath(Name),
    #[error("has no {rpath} in its run path{hint}")]
    NotInRunPath { rpath: Name, hint: String },
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl Request {
    /// Fails as Apple's tool does: there is one `-id` at most, and no two flags name the same rpath.
    pub fn add(&mut self, flag: Flag) -> Result<(), String> {
        let rpaths = |flag: &Flag| match flag.clone() {
            Flag::Rpath { old, new } => [Some(old), Some(new)],
            Flag::AddRpath(rpath) | Flag::DeleteRpath(rpath) => [Some(rpath), None],
            Flag::Id(_) | Flag::Change { .. } => [None, None],
        };
        let named = rpaths(&flag);
        let clashes = |earlier: &&Flag| {
            matches!((earlier, &flag), (Flag::Id(_), Flag::Id(_)))
                || rpaths(earlier)
                    .iter()
                    .any(|rpath| rpath.is_some() && named.contains(rpath))
        };
        match self.flags.iter().find(clashes) {
            Some(earlier) if *earlier == flag => {
                return Err(format!("{flag} is given more than once"));
            }
            Some(earlier) => return Err(format!("{earlier} and {flag} cannot go together")),
            None => self.flags.push(flag),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.flags.is_empty() && !self.resign
    }

    /// Plans the edited `file` at the real path `output`, which may be its own. Returns warnings, as sentences that
    /// call the file `shown`.
    pub fn plan(
        &self,
        target: &mut Target,
        file: &FileRef,
        output: &Name,
        shown: &Name,
    ) -> Result<Vec<String>, Refusal> {
        let source = target.open(file).map_err(Unreadable::from)?;
        let binary = format::read(&*source)?;
        if self.macho_only && binary.format() != Format::MachO {
            return Err(Refusal::Elf);
        }
        binary
            .images
            .iter()
            .try_for_each(|image| self.check_rpaths(image))?;
        let edited = format::edit(&*source, &binary, &output.leaf(), &self.edits())?;
        let is_changed = edited.rewrite != Rewrite::unchanged(source.len());

        let mut warnings = self.surprises(&binary, shown);
        if edited.voids_certificate {
            warnings.push(certificate_warning(&binary, shown));
        }
        if is_changed {
            for image in &binary.images {
                warnings.extend(self.signature_warning(&*source, image, shown)?);
            }
        }
        if is_changed || *output != file.path {
            warnings.extend(broken_seals(target, output).iter().map(|bundle| {
                format!("The seal of {bundle} no longer holds; sign that bundle again, after any that it contains.")
            }));
            target.plan(
                output,
                Some(Planned::file(Some(file.clone()), edited.rewrite, file.mode)),
            );
        }
        Ok(warnings)
    }

    /// Every slice has to have the rpaths that are changed or deleted, and lack those that are added.
    fn check_rpaths(&self, image: &Image) -> Result<(), Refusal> {
        let (arch, is_elf) = (image.arch, image.elf().is_some());
        self.flags.iter().try_for_each(|flag| match flag {
            Flag::AddRpath(rpath) if image.rpaths.contains(rpath) => {
                let rpath = rpath.clone();
                Err(if is_elf {
                    Refusal::InRunPath(rpath)
                } else {
                    Refusal::RpathExists { rpath, arch }
                })
            }
            Flag::Rpath { old: rpath, .. } | Flag::DeleteRpath(rpath)
                if !image.rpaths.contains(rpath) =>
            {
                let (hint, rpath) = (nearest(rpath, &image.rpaths), rpath.clone());
                Err(if is_elf {
                    Refusal::NotInRunPath { rpath, hint }
                } else {
                    Refusal::NoSuchRpath { rpath, arch, hint }
                })
            }
            _ => Ok(()),
        })
    }

    fn edits(&self) -> Vec<Edit> {
        let (mut edits, mut afterwards) = (Vec::new(), Vec::new());
        for (index, flag) in self.flags.iter().cloned().enumerate() {
            edits.push(match flag {
                Flag::Id(name) => Edit::SetInstallName(name),
                // By way of a name that no file can hold, so that no `-change` sees the result of another.
                Flag::Change { old, new } => {
                    let meanwhile = Name::new(format!("\0{index}"));
                    afterwards.push(Edit::ChangeDependency {
                        old: meanwhile.clone(),
                        new,
                    });
                    Edit::ChangeDependency {
                        old,
                        new: meanwhile,
                    }
                }
                Flag::Rpath { old, new } => Edit::ChangeRpath { old, new },
                Flag::AddRpath(rpath) => Edit::AddRpath(rpath),
                Flag::DeleteRpath(rpath) => Edit::DeleteRpath(rpath),
            });
        }
        edits
            .into_iter()
            .chain(afterwards)
            .chain(self.resign.then_some(Edit::Resign))
            .collect()
    }

    /// The flags that do not do what they say. Apple's tool passes over these in silence.
    fn surprises(&self, binary: &Binary, shown: &Name) -> Vec<String> {
        let mut libraries = BTreeSet::new();
        for image in &binary.images {
            libraries.extend(image.dependencies.iter().map(|dependency| &dependency.name));
            libraries.extend(image.macho().iter().flat_map(|macho| &macho.lazy_libraries));
            libraries.extend(image.elf().and_then(|elf| elf.interpreter.as_ref()));
        }
        let any = |test: &dyn Fn(&Image) -> bool| binary.images.iter().any(|image| test(image));
        let mut changed = BTreeMap::new();
        let mut surprise = |flag: &Flag| match flag {
            Flag::Id(_)
                if !any(&|image| {
                    if image.elf().is_some() {
                        image.kind == Kind::Library
                    } else {
                        image.install_name.is_some()
                    }
                }) =>
            {
                Some(format!(
                    "does nothing: {shown} is {}, which has no install name",
                    binary.kind()
                ))
            }
            Flag::Change { old, .. } if !libraries.contains(old) => {
                let hint = match any(&|image| image.install_name.as_ref() == Some(old)) {
                    true => "; that is its own install name, which -id sets".into(),
                    false => nearest(old, libraries.iter().copied()),
                };
                Some(format!("matches nothing in {shown}{hint}"))
            }
            Flag::Change { old, new } => (changed.entry(old.clone()).or_insert(new.clone()) != new)
                .then(|| "does nothing: an earlier -change has the same library".into()),
            Flag::Rpath { old, new } if old != new && any(&|image| image.rpaths.contains(new)) => {
                Some(format!(
                    "would give {shown} that rpath twice, which dyld refuses; the earlier one stays"
                ))
            }
            Flag::Rpath { old: rpath, .. } | Flag::DeleteRpath(rpath) => {
                any(&|image| image.rpaths.iter().filter(|other| *other == rpath).count() > 1).then(
                    || format!("takes only the first copy of that rpath; {shown} has another"),
                )
            }
            _ => None,
        };
        self.flags
            .iter()
            .filter_map(|flag| Some(format!("{flag} {}.", surprise(flag)?)))
            .collect()
    }

    /// About a signature that was invalid before the edit. Only a stale header, or `resign`, makes it worth hashing
    /// the whole slice to find out.
    fn signature_warning(
        &self,
        source: &dyn Source,
        image: &Image,
        shown: &Name,
    ) -> Result<Option<String>, Refusal> {
        let Some(signature) = signature_of(image) else {
            return Ok(None);
        };
        let slice = format!("The {} slice of {shown}", image.arch);
        Ok(match (&signature.fault, self.resign) {
            (Some(SignatureFault::Damaged(why)), false) => Some(format!(
                "{slice} is still not validly signed: {why}. `dyldoc edit --resign` replaces it."
            )),
            (Some(SignatureFault::Damaged(_)), true) | (None, false) => None,
            (_, resign) => match format::macho::stale_pages(source, image)?.len() {
                0 => None,
                count => {
                    let pages = if count == 1 {
                        "1 page".into()
                    } else {
                        format!("{count} pages")
                    };
                    let outcome = match resign {
                        true => "The new signature vouches for that change, whatever it was",
                        false => "If that was meant, `dyldoc edit --resign` renews every hash",
                    };
                    Some(format!(
                        "{slice} had changed in {pages} of code or data since it was signed. {outcome}."
                    ))
                }
            },
        })
    }
}

/// The flags, as a shell would take them.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = self
            .flags
            .iter()
            .map(Flag::to_string)
            .chain(self.resign.then(|| "--resign".into()));
        f.write_str(&words.collect::<Vec<_>>().join(" "))
    }
}

fn signature_of(image: &Image) -> Option<&Signature> {
    image.macho()?.signature.as_ref()
}

fn certificate_warning(binary: &Binary, shown: &Name) -> String {
    let signatures = || binary.images.iter().filter_map(|image| signature_of(image));
    let team = signatures().find_map(|signature| signature.team.as_ref());
    let team = team
        .map(|team| format!(" of team {team}"))
        .unwrap_or_default();
    let validates_libraries = |signature: &Signature| {
        signature.has_flag(Signature::HARDENED_RUNTIME | Signature::LIBRARY_VALIDATION)
            && !signature.is_entitled("com.apple.security.cs.disable-library-validation")
    };
    let consequence =
        match binary.kind() == Kind::Executable && signatures().any(validates_libraries) {
            true => " Until then library validation lets it load only Apple's libraries.",
            false => "",
        };
    format!(
        "{shown} was signed with a certificate{team}, which an edit voids. It now has an ad-hoc signature; \
         sign it again before you distribute it.{consequence}"
    )
}

/// The end of a sentence that names the most similar of `names`. One with the same leaf is the most similar.
fn nearest<'a>(wanted: &Name, names: impl IntoIterator<Item = &'a Name>) -> String {
    // Edit distance takes quadratic time, and no real path is longer than this.
    let tail = |name: &Name| name[name.len().saturating_sub(256)..].to_vec();
    let distance = |name: &&Name| {
        (
            name.leaf() != wanted.leaf(),
            strsim::generic_levenshtein(&tail(name), &tail(wanted)),
        )
    };
    let best = names.into_iter().take(4096).min_by_key(distance);
    best.map(|name| format!("; the nearest is {name}"))
        .unwrap_or_default()
}
