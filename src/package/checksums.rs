//! Finds the checksum file that a cryptographic library verifies itself against in FIPS mode.
//! Editing the library invalidates the checksum.

use crate::model::Name;
use crate::vfs::Target;

/// NSS uses `libsoftokn3.chk`. On Red Hat and SUSE, OpenSSL, GnuTLS and others use names like
/// `.libgnutls.so.30.hmac`.
pub fn checksum_file(target: &Target, library: &Name) -> Option<Name> {
    let leaf = library.leaf();
    let stem = leaf.strip_suffix(b".so").or(leaf.strip_suffix(b".dylib"));
    let mut names = Vec::from_iter(stem.map(|stem| Name::concat(&[stem, b".chk"])));
    names.push(Name::concat(&[b".", &leaf, b".hmac"]));
    let mut paths = names.iter().map(|name| library.parent().join(name));
    paths.find(|path| target.entry_before_plan(path).is_ok())
}
