//! Advice in Bazel's terms. The next build replaces any output that is edited, so the fix that
//! lasts is a change to a BUILD file. Targets are named by their labels, such as `//app:gen`.

use crate::model::Name;

/// The target whose action or test has started dyldoc.
#[derive(Clone, Debug, PartialEq)]
pub struct BazelRule {
    pub kind: RuleKind,
    pub label: Name,
}

/// What Bazel knows about the files of a target, by their paths.
#[derive(Default)]
pub struct BazelFiles {
    /// The libraries that the target's clients would link.
    pub imports: Vec<Name>,
    /// The label of each file's rule, or of the file itself if it is a source.
    pub owners: foldhash::HashMap<Name, Name>,
    /// The files that dyldoc's rules have repaired.
    pub copies: foldhash::HashSet<Name>,
}

impl std::str::FromStr for BazelRule {
    type Err = &'static str;

    /// Parses `KIND=LABEL`, as the rules pass it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, label) = match text.split_once('=') {
            Some(("cc", label)) => (RuleKind::Cc, label),
            Some(("other", label)) => (RuleKind::Other, label),
            Some(("genrule", label)) => (RuleKind::Genrule, label),
            Some(("copy", label)) => (RuleKind::Copy, label),
            _ => return Err("use the Bazel rules of this dyldoc's release"),
        };
        let label = label.into();
        Ok(Self { kind, label })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    /// A C++ target that is being checked.
    Cc,
    /// Any other target that is being checked.
    Other,
    /// A `dyldoc_genrule`.
    Genrule,
    /// A `dyldoc_fixed_copy` or `dyldoc_cc_import`.
    Copy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BazelAdvice {
    pub change: BazelChange,
    /// The file name of the library that does not load, if the problem is about one.
    pub library: Option<Name>,
    /// The target that has that library, if it is known.
    pub provider: Option<Name>,
    /// The library is there, but is not shipped, so leaving it to users is an alternative.
    pub may_exclude: bool,
    /// C++ toolchains supply a library of that name, such as `libstdc++`.
    pub is_from_toolchain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BazelChange {
    /// Change this genrule to a `dyldoc_genrule`.
    WrapGenrule(Name),
    /// Add the library to `libraries` of this target, which is one of dyldoc's rules.
    AddToLibraries(Name),
    /// Change this import to a `dyldoc_cc_import`, which corrects the name that clients record.
    RepairImportName { import: Name, file: Name },
    /// Change this import to a `dyldoc_cc_import`, and give it the library that it needs.
    RepairImport(Name),
    /// Give the library an import of its own, for the `deps` of this import and of any other.
    ShareImport(Name),
    /// Replace one of these two imports of the same library by the other.
    KeepOneImport(Name, Name),
    /// Link this library, which Bazel builds, with its own file name as install name or soname.
    UseFileName(Name),
    /// Add an rpath to the `linkopts` of a target.
    AddRpath { target: Name, rpath: Name },
    /// Make the library a dependency of this C++ target, if it is known.
    DependOnImport(Option<Name>),
    /// Use a `dyldoc_fixed_copy` of this target.
    FixedCopy(Name),
    /// Link this target's libraries statically, if it is known.
    LinkStatically(Option<Name>),
}

impl From<BazelChange> for BazelAdvice {
    fn from(change: BazelChange) -> Self {
        Self {
            change,
            library: None,
            provider: None,
            may_exclude: false,
            is_from_toolchain: false,
        }
    }
}
