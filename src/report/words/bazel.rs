//! The text of advice that changes a Bazel BUILD file.

use super::optional;
use crate::model::{BazelAdvice, BazelChange, Name};

pub fn summary(advice: &BazelAdvice) -> String {
    use BazelChange::*;
    let library = optional(advice.library.as_ref(), Name::to_string);
    let provider = match &advice.provider {
        Some(label) => label.to_string(),
        None => format!("the file or target that has {library}"),
    };
    let has_library = advice.library.is_some();
    let change = match &advice.change {
        WrapGenrule(genrule) => format!(
            "change {genrule} from genrule to dyldoc_genrule, and add {provider} to its libraries \
             attribute"
        ),
        AddToLibraries(rule) if advice.is_from_toolchain => format!(
            "if {rule} is a dyldoc_cc_import, give {library} an import of its own and add that to \
             its deps, so that clients load it before the system's; otherwise add {provider} to \
             its libraries attribute"
        ),
        AddToLibraries(rule) => format!("add {provider} to the libraries attribute of {rule}"),
        RepairImportName { import, file } => format!(
            "make {import} a dyldoc_cc_import with {file} as its shared_library, which imports a \
             copy with the right name"
        ),
        RepairImport(import) if advice.provider.is_some() => {
            format!("make {import} a dyldoc_cc_import, and add {provider} to its deps")
        }
        RepairImport(import) if has_library => format!(
            "make {import} a dyldoc_cc_import, and add {provider} to its libraries attribute"
        ),
        RepairImport(import) => format!("make {import} a dyldoc_cc_import, which repairs a copy"),
        ShareImport(import) => format!(
            "import {library} only once: give it a dyldoc_cc_import of its own, and list that in \
             deps, not libraries, of {import} and of any other import that needs it"
        ),
        KeepOneImport(first, second) => {
            format!("depend on only one of {first} and {second}, which import the same library")
        }
        UseFileName(file) => format!(
            "remove -install_name or -soname from the linker flags of the target that builds \
             {file}; Bazel provides the library only under that file name"
        ),
        AddRpath { target, rpath } => {
            // `linkopts` has Make variables, in which a dollar sign is doubled.
            let flag = format!("-Wl,-rpath,{rpath}").replace('$', "$$");
            format!("add {flag:?} to the linkopts of {target}")
        }
        DependOnImport(_) if advice.is_from_toolchain && advice.provider.is_none() => format!(
            "if {library} comes with the C++ toolchain, have the toolchain link it statically, or \
             put build --linkopt=-Wl,-rpath,DIR and the same --host_linkopt in .bazelrc; otherwise \
             import it with dyldoc_cc_import"
        ),
        DependOnImport(target) => {
            let target = target
                .as_ref()
                .map_or("the program".into(), Name::to_string);
            match &advice.provider {
                Some(label) => format!("add {label} to the deps of {target}"),
                None => format!(
                    "import {library} with dyldoc_cc_import, instead of cc_import, srcs or -l \
                     in linkopts, and have that target in the deps of {target}"
                ),
            }
        }
        FixedCopy(target) if has_library => format!(
            "use a dyldoc_fixed_copy with src = \"{target}\", and add {provider} to its libraries \
             attribute"
        ),
        FixedCopy(target) => format!("use a dyldoc_fixed_copy with src = \"{target}\""),
        LinkStatically(target) => format!(
            "set linkstatic = True{}, or build with --dynamic_mode=off, so that {}",
            optional(target.as_ref(), |target| format!(" in {target}")),
            if has_library {
                "the library that Bazel builds need not be loaded"
            } else {
                "there are fewer libraries to load"
            }
        ),
    };
    if let RepairImportName { import, .. } | RepairImport(import) = &advice.change
        && import.starts_with(b"@")
    {
        return format!(
            "{change}; if you cannot edit that BUILD file, depend on a dyldoc_fixed_copy with src \
             = \"{import}\" instead"
        );
    }
    if advice.may_exclude && advice.provider.is_none() {
        return format!("{change}; or, if users install {library} themselves, add it to exclude");
    }
    change
}
