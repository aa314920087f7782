//! Fuzzes reading a dyld shared cache. The input is the main file and the subcaches, with separators.
#![no_main]

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use bstr::ByteSlice;
use dyldoc::fuzzing::Source;
use dyldoc::fuzzing::macho::SharedCache;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let files = RefCell::new(bytes.split_str("<next file>"));
    let open = |_: &[u8]| -> io::Result<Arc<dyn Source>> {
        Ok(Arc::new(
            files
                .borrow_mut()
                .next()
                .ok_or(io::ErrorKind::NotFound)?
                .to_vec(),
        ))
    };
    let Ok(cache) = SharedCache::read(open) else {
        return;
    };
    for path in [
        "/usr/lib/liba.dylib",
        "/usr/lib/libb.dylib",
        "/usr/lib/libalias.dylib",
        "",
    ] {
        let Some(index) = cache.index_of(path.as_bytes()) else {
            continue;
        };
        assert!(cache.index_of(cache.install_name(index)).is_some());
        if let Ok(symbols) = cache.image(index).and_then(|image| cache.exports(&image)) {
            symbols.export(b"_shape_area");
        }
    }
});
