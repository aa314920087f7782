//! The names that musl answers itself, and those that give a file for glibc away.

use bstr::ByteSlice;

use crate::loader::elf::glibc;
use crate::model::Name;

/// musl is one file. It takes these for itself, whatever follows the dot.
pub fn is_reserved(name: &[u8]) -> bool {
    let stem = name
        .strip_prefix(b"lib")
        .and_then(|rest| rest.split_once_str("."));
    stem.is_some_and(|(stem, _)| {
        ["c", "pthread", "rt", "m", "dl", "util", "xnet"]
            .iter()
            .any(|own| stem == own.as_bytes())
    })
}

/// Up to 1.2.3 musl exports these with `64` after them. Since then its loader binds such a name to the plain one.
pub fn is_large_file_alias(symbol: &[u8]) -> bool {
    const CALLS: &str = "__fxstat __fxstatat __lxstat __xstat aio_cancel aio_error aio_fsync aio_read aio_return \
        aio_suspend aio_write alphasort creat fallocate fgetpos fopen freopen fseeko fsetpos fstat fstatat fstatfs \
        fstatvfs ftello ftruncate ftw getdents getrlimit glob globfree lio_listio lockf lseek lstat mkostemp \
        mkostemps mkstemp mkstemps mmap nftw open openat posix_fadvise posix_fallocate pread preadv prlimit pwrite \
        pwritev readdir scandir sendfile setrlimit stat statfs statvfs tmpfile truncate versionsort";
    let call = symbol.strip_suffix(b"64");
    symbol == b"readdir64_r" || CALLS.split(' ').any(|own| Some(own.as_bytes()) == call)
}

/// Whether a library or symbol is one that only a build for glibc asks for.
pub fn is_only_glibcs(name: &Name) -> bool {
    const STARTS: [&str; 9] = [
        "gnu_get_libc_",
        "__isoc23_",
        "__libc_",
        "__register_atfork",
        "backtrace",
        "mallinfo",
        "__res_",
        "_IO_",
        "__strto",
    ];
    const WHOLE: [&str; 11] = [
        "fcntl64",
        "__strdup",
        "__strndup",
        "__rawmemchr",
        "__cxa_thread_atexit_impl",
        "malloc_trim",
        "getcontext",
        "makecontext",
        "swapcontext",
        "dlvsym",
        "_dl_find_object",
    ];
    // What `_FORTIFY_SOURCE` and `-ffast-math` turn calls into.
    let is_renamed =
        name.starts_with(b"__") && (name.ends_with(b"_chk") || name.ends_with(b"_finite"));
    glibc::is_part_of_glibc(&name.leaf())
        || name.leaf() == "libcrypt.so.1"
        || is_renamed
        || STARTS
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
        || WHOLE.iter().any(|whole| name == whole)
}
