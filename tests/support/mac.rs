//! The system files of a made-up Mac: its version, and a shared cache with the size and shape of a
//! real process's.

use std::fs;
use std::path::Path;

use super::macho::{Arch, Macho, SharedCache};

pub const LIBSYSTEM: &str = "/usr/lib/libSystem.B.dylib";
pub const FOUNDATION: &str =
    "/System/Library/Frameworks/Foundation.framework/Versions/C/Foundation";
/// How many libraries the cache has. A program that links any of them loads them all.
pub const CACHED: usize = 600;

const PARTS: usize = 40;
const LINKS: usize = 20;
const NAMED: [&str; 5] = [
    FOUNDATION,
    "/usr/lib/libobjc.A.dylib",
    "/usr/lib/libc++.1.dylib",
    "/usr/lib/libz.1.dylib",
    "/usr/lib/libiconv.2.dylib",
];
const PRIVATE: usize = CACHED - 1 - PARTS - NAMED.len();

/// It exports `_private` and its number.
pub fn private_framework(number: usize) -> String {
    let name = format!("Private{}", number % PRIVATE);
    format!("/System/Library/PrivateFrameworks/{name}.framework/Versions/A/{name}")
}

fn libraries() -> Vec<Macho> {
    let part = |number| format!("/usr/lib/system/libsystem_{number}.dylib");
    let mut libraries = vec![(0..PARTS).map(part).fold(
        Macho::dylib(LIBSYSTEM).without_libsystem(),
        Macho::reexports,
    )];
    for number in 0..PARTS {
        let library = Macho::dylib(part(number)).without_libsystem();
        libraries.push(match number {
            0 => library.needs("/usr/lib/libobjc.A.dylib"),
            1 => library.exports("_printf").exports("dyld_stub_binder"),
            _ => library.exports(&format!("_call{number}")),
        });
    }
    libraries.extend(NAMED.map(|name| {
        let others = NAMED.iter().filter(|other| **other != name);
        others
            .fold(Macho::dylib(name), Macho::needs)
            .needs(private_framework(0))
            .needs_weakly("/usr/lib/libobjc-env.dylib")
    }));
    libraries.extend((0..PRIVATE).map(|number| {
        let library = Macho::dylib(private_framework(number)).exports(&format!("_private{number}"));
        (1..=LINKS)
            .map(|step| private_framework(number + step))
            .fold(library, Macho::needs)
    }));
    libraries
}

/// `arch` is the cache's: arm64e for Apple silicon, x86_64h for Intel. `version` is 13 or later.
pub fn install(root: &Path, arch: Arch, version: &str) {
    let services = root.join("System/Library/CoreServices");
    let caches = root.join("System/Volumes/Preboot/Cryptexes/OS/System/Library/dyld");
    for dir in [&services, &caches] {
        fs::create_dir_all(dir).unwrap();
    }
    let list = format!(
        "<plist version=\"1.0\"><dict><key>ProductVersion</key><string>{version}</string></dict></plist>"
    );
    fs::write(services.join("SystemVersion.plist"), list).unwrap();
    let cache = SharedCache {
        libraries: libraries(),
        ..SharedCache::new(arch).os_version(version)
    };
    for (name, bytes) in cache.files() {
        fs::write(caches.join(name), bytes).unwrap();
    }
}

/// Like a Python extension, it binds to libSystem by name and leaves the rest to a flat lookup.
pub fn plug_in(number: usize) -> Macho {
    let plug_in = (2..PARTS).fold(Macho::bundle().needs(FOUNDATION), |plug_in, call| {
        plug_in.imports(&format!("_call{call}"), LIBSYSTEM)
    });
    plug_in.imports(&format!("_private{}", number % PRIVATE), "flat")
}
