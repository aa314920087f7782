//! Demangles symbol names for display, and explains C++ and Python ABI mismatches.

use super::names::FileNames;
use crate::format::mangling::demangled;
use crate::model::{AbiMismatch, CxxLibrary, ManglingDifference, Name, SimilarSymbol};

/// The demangled name with the mangled name in parentheses, or just the name if it is not mangled.
pub fn readable(symbol: &Name) -> String {
    demangled(symbol).map_or_else(|| symbol.to_string(), |name| format!("{name} ({symbol})"))
}

fn demangled_or_raw(symbol: &Name) -> Name {
    demangled(symbol).unwrap_or(symbol.clone())
}

fn abi_name(library: CxxLibrary) -> &'static str {
    match library {
        CxxLibrary::OldGnu => "libstdc++'s old ABI (_GLIBCXX_USE_CXX11_ABI=0)",
        CxxLibrary::NewGnu => "libstdc++'s C++11 ABI (_GLIBCXX_USE_CXX11_ABI=1)",
        CxxLibrary::Llvm => "LLVM's libc++",
    }
}

pub fn abi_mismatch(how: &AbiMismatch, FileNames { client, .. }: &FileNames) -> String {
    match how {
        AbiMismatch::Found(SimilarSymbol {
            library,
            wanted,
            found,
            differs,
        }) => {
            let library = library.leaf();
            let why = match differs {
                ManglingDifference::Library { wanted, found } => format!(
                    "{client} was built with {}, and {library} with {}.",
                    abi_name(*wanted),
                    abi_name(*found)
                ),
                ManglingDifference::Signature => format!(
                    "{client} was built against the headers of a different version of that \
                     library."
                ),
                ManglingDifference::Linkage => format!(
                    "The function is declared extern \"C\" in only one of {client} and {library}."
                ),
            };
            format!(
                "{library} defines {}, but not {}. {why}",
                demangled_or_raw(found),
                demangled_or_raw(wanted)
            )
        }
        AbiMismatch::ImpliedByName(library) => format!(
            "The symbol name shows that {client} was built with {}. Most likely the library that \
             should define it was built differently, or is a different version.",
            abi_name(*library)
        ),
        AbiMismatch::OfFramework(framework) => format!(
            "The symbol belongs to {framework}, whose ABI changes between releases and builds. \
             Most likely {client} was built for a different {framework} than the installed one."
        ),
        AbiMismatch::OtherPython {
            built_for,
            interpreter,
        } => format!(
            "The file name marks the module as built for {built_for}, but this interpreter imports \
             only modules for {interpreter}."
        ),
    }
}
