//! Finds the checksum file that a cryptographic library verifies itself against in FIPS mode.
//! Editing the library invalidates the checksum.

use crate::model::Name;
use crate::vfs::Target;

/// NSS uses `libsoftokn3.chk`. On Red Hat and SUSE, OpenSSL, GnuTLS and others use names like
/// `.libgnutls.so.30.hmac`.
pub fn checksum_file(target: &Target, library: &Name) -> Option<Name> {
    let leaf = library.leaf();
    let stem = leaf.strip_suffix(b".so").or(leaf.strip_suffix(b".dylib"));
    let nss_checksum = stem.map(|stem| Name::concat(&[stem, b".chk"]));
    let hmac = Name::concat(&[b".", &leaf, b".hmac"]);
    nss_checksum
        .into_iter()
        .chain([hmac])
        .map(|name| library.parent().join(name))
        .find(|path| target.entry_before_plan(path).is_ok())
}
