//! The files beside a cryptographic library against which it checks itself in FIPS mode.

use crate::model::Name;
use crate::vfs::Target;

/// NSS has `libsoftokn3.chk`. OpenSSL, GnuTLS and their kin have `.libgnutls.so.30.hmac` on Red Hat and SUSE.
pub fn checksum_file(target: &Target, library: &Name) -> Option<Name> {
    let leaf = library.leaf();
    let stem = [".so", ".dylib"]
        .iter()
        .find_map(|ending| leaf.strip_suffix(ending.as_bytes()));
    let of_nss = stem.map(|stem| Name::concat(&[stem, b".chk"]));
    let names = of_nss
        .into_iter()
        .chain([Name::concat(&[b".", &leaf, b".hmac"])]);
    names
        .map(|name| library.parent().join(name))
        .find(|path| target.entry_before_plan(path).is_ok())
}
