//! Read-only views of the dependency graph and of symbol bindings. An *image* is a loaded program
//! or library.

use std::ffi::OsStr;
use std::path::Path;

use serde::Serialize;

use super::{Attempt, os_str};
use crate::model::Name;
use crate::report::json::{BindingEntry, EdgeEntry};

/// A dependency of one image on a library, and how the loader resolves it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Edge<'a>(pub(super) &'a EdgeEntry);

/// One image's import of a symbol, and the definition that it is bound to.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Binding<'a>(pub(super) &'a BindingEntry);

impl<'a> Edge<'a> {
    /// The file that needs the library. `None` for the edge that loads the executable itself, and
    /// for a file that an unknown program opens.
    pub fn image(self) -> Option<&'a Path> {
        self.0.image.as_ref().map(Name::as_path)
    }

    /// The library's name as that file records it, such as `@rpath/libz.1.dylib`.
    pub fn dependency(self) -> &'a OsStr {
        os_str(&self.0.dependency)
    }

    /// The attributes of a Mach-O dependency: any of `weak`, `reexport`, `upward` and `delay-init`.
    pub fn linkage(self) -> impl Iterator<Item = &'a str> {
        self.0.linkage.iter().copied()
    }

    /// The path of the library that is loaded, with symlinks resolved. `None` if the search fails.
    pub fn resolved(self) -> Option<&'a Path> {
        self.0.resolved.as_ref().map(Name::as_path)
    }

    /// A description of the search rule that found the library.
    pub fn rule(self) -> Option<&'a str> {
        self.0.rule.as_deref()
    }

    /// Every path that the loader tried, in order.
    pub fn tried(self) -> impl ExactSizeIterator<Item = Attempt<'a>> {
        self.0.tried.all().iter().map(Attempt)
    }
}

impl<'a> Binding<'a> {
    /// The file that imports the symbol.
    pub fn image(self) -> &'a Path {
        self.0.image.as_path()
    }

    /// The symbol's name, as in the symbol table.
    pub fn symbol(self) -> &'a OsStr {
        os_str(&self.0.symbol)
    }

    /// The file whose definition is used. `None` if no file that can be inspected defines it.
    pub fn supplier(self) -> Option<&'a Path> {
        self.0.supplier.as_ref().map(Name::as_path)
    }

    /// The other loaded files that define the symbol.
    pub fn also_in(self) -> impl ExactSizeIterator<Item = &'a Path> {
        self.0.also_in.iter().map(Name::as_path)
    }
}
