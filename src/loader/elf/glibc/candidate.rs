//! The files that glibc refuses as libraries, and whether its search goes on after one.

use super::policy;
use crate::model::{Image, Kind, Outcome, Version};

/// Why an image of the right architecture cannot serve as a library.
pub fn refusal(image: &Image, release: Version, by_dlopen: bool) -> Option<Outcome> {
    let elf = image.elf()?;
    if !policy::accepts_os_abi(elf.os_abi) {
        Some(Outcome::Malformed("ELF file OS ABI invalid".into()))
    } else if matches!(image.kind, Kind::Other(_))
        || elf.fixed_address
        || (elf.flags.pie && policy::refuses_pie_as_library(release))
    {
        Some(Outcome::WrongKind(image.kind))
    } else {
        (by_dlopen && elf.flags.no_dlopen)
            .then(|| Outcome::Malformed("shared object cannot be dlopen()ed".into()))
    }
}

/// Whether the search ends at a candidate. A file that is there but is no library is an error, not a miss.
pub fn ends_search(outcome: &Outcome) -> bool {
    outcome.is_accepted()
        || matches!(
            outcome,
            Outcome::NotAFile
                | Outcome::Unreadable(_)
                | Outcome::WrongKind(_)
                | Outcome::Malformed(_)
        )
}
