//! The libraries that a Linux package may expect of every machine.

use crate::loader::Loader;
use crate::model::{Name, Runtime};

/// What manylinux allows besides the C library, and `libcrypt`, which glibc used to hold.
pub const LIBRARIES: &[&str] = &[
    "libgcc_s.so.1",
    "libstdc++.so.6",
    "libatomic.so.1",
    "libz.so.1",
    "libexpat.so.1",
    "libcrypt.so.1",
    "libX11.so.6",
    "libXext.so.6",
    "libXrender.so.1",
    "libICE.so.6",
    "libSM.so.6",
    "libGL.so.1",
    "libglib-2.0.so.0",
    "libgobject-2.0.so.0",
    "libgthread-2.0.so.0",
];

/// Whether every machine has a library that this one has among its system's.
pub fn is_on_every_machine(loader: &dyn Loader, name: &Name) -> bool {
    match loader.runtime() {
        Runtime::MacOs => true,
        Runtime::Musl => loader.is_part_of_runtime(name) || *name == "libz.so.1",
        Runtime::Glibc => {
            loader.is_part_of_runtime(name) || LIBRARIES.iter().any(|known| name == known)
        }
    }
}
