//! The library and symbol names that musl treats specially, and the names that only glibc has.

use bstr::ByteSlice;

use crate::loader::elf::glibc;
use crate::model::Name;

/// Whether musl resolves a library name to itself. Its one file stands in for libm, libpthread and
/// others, whatever follows the dot in the name.
pub fn is_reserved(name: &[u8]) -> bool {
    const STEMS: [&str; 7] = ["c.", "pthread.", "rt.", "m.", "dl.", "util.", "xnet."];
    let rest = name.strip_prefix(b"lib").unwrap_or_default();
    STEMS.iter().any(|stem| rest.starts_with_str(stem))
}

/// Whether `symbol` is a large-file function such as `open64`, which always resolves. musl exports
/// these up to 1.2.3, and its later loaders bind them to the name without the `64`.
pub fn is_large_file_alias(symbol: &[u8]) -> bool {
    const CALLS: &str = "__fxstat __fxstatat __lxstat __xstat aio_cancel aio_error aio_fsync aio_read aio_return \
        aio_suspend aio_write alphasort creat fallocate fgetpos fopen freopen fseeko fsetpos fstat fstatat fstatfs \
        fstatvfs ftello ftruncate ftw getdents getrlimit glob globfree lio_listio lockf lseek lstat mkostemp \
        mkostemps mkstemp mkstemps mmap nftw open openat posix_fadvise posix_fallocate pread preadv prlimit pwrite \
        pwritev readdir scandir sendfile setrlimit stat statfs statvfs tmpfile truncate versionsort";
    let call = symbol.strip_suffix(b"64");
    symbol == b"readdir64_r" || CALLS.split(' ').any(|known| Some(known.as_bytes()) == call)
}

/// Whether a library or symbol name is needed only by files that were built for glibc.
pub fn is_glibc_only(name: &Name) -> bool {
    const PREFIXES: &str = "gnu_get_libc_ __isoc23_ __libc_ __register_atfork backtrace mallinfo \
        __res_ _IO_ __strto";
    const SYMBOLS: &str = "fcntl64 __strdup __strndup __rawmemchr __cxa_thread_atexit_impl \
        malloc_trim getcontext makecontext swapcontext dlvsym _dl_find_object";
    // `_FORTIFY_SOURCE` and `-ffast-math` turn ordinary calls into these.
    let is_renamed =
        name.starts_with(b"__") && (name.ends_with(b"_chk") || name.ends_with(b"_finite"));
    glibc::is_part_of_glibc(&name.leaf())
        || name.leaf() == "libcrypt.so.1"
        || is_renamed
        || PREFIXES.split(' ').any(|start| name.starts_with_str(start))
        || SYMBOLS.split(' ').any(|symbol| *name == symbol)
}
