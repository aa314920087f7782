//! Known plug-in hosts (Python, Node.js, Ruby and others), and the symbols that each provides.
//!
//! A plug-in leaves its host's API undefined. When the host is not there to look at, these tables
//! decide by name which undefined symbols are expected. The last four functions do the same for the
//! symbols that come from the system, whatever the program.

use bstr::ByteSlice;

use super::{LibraryName, app, manylinux, python};
use crate::loader::{Machine, Subject};
use crate::model::{HostHint, Kind, Name};

/// A program that opens plug-ins. Symbol lists are space-separated prefixes, without leading
/// underscores. Those that start with `Z` are mangled C++ names: `ZN2v8` is the namespace `v8`.
pub struct Host {
    pub name: &'static str,
    /// A plug-in that imports one of these symbols is meant for this host.
    marker_symbols: &'static str,
    other_symbols: &'static str,
    /// The start of the name of the library with the API, for builds that have a separate one.
    api_library: &'static str,
    /// The two lists cover everything that the host's plug-ins can rely on.
    pub has_complete_symbol_list: bool,
}

/// What glibc's libthread_db calls in the debugger that opens it (`proc_service.h`).
const PROC_SERVICE: &str = "ps_pd ps_pglobal ps_l ps_get";
pub static PYTHON: &Host = &ALL[0];
static NODE: &Host = &ALL[1];
static BARE: &Host = &ALL[4];

// `Host::new` takes the name, the API library and the marker symbols.
pub static ALL: [Host; 10] = [
    Host {
        has_complete_symbol_list: true,
        ..Host::new("Python", "libpython3.", "Py")
    },
    Host {
        name: "Node.js",
        api_library: "libnode.",
        marker_symbols: "napi_ node_api_ node_module_register ZN2v8 ZN4node",
        // Node.js exports libuv, OpenSSL and zlib on purpose.
        other_symbols: "uv_ node_ ZN2v8 ZNK2v8 ZTVN2v8 ZN4node ZNK4node ZTVN4node ZN5cppgc \
            ZNK5cppgc V8_ v8_ AES_ ASN1_ BIO_ BN_ CRYPTO_ DH_ DSA_ EC_ ECDH_ ECDSA_ ERR_ EVP_ HMAC \
            MD5 OBJ_ OPENSSL_ OSSL_ OpenSSL_ PEM_ PKCS RAND_ RSA_ SHA SSL_ TLS_ X509 d2i_ i2d_ \
            adler32 compress crc32 deflate gz inflate uncompress zError zlib",
        has_complete_symbol_list: true,
    },
    Host::new("Ruby", "libruby", "rb_ ruby_").also_exporting("st_ onig"),
    Host::new("Perl", "libperl", "Perl_ PL_").also_exporting("Perl perl"),
    Host::new("Bare", "libbare", "js_ bare_").also_exporting("uv_ utf napi_"),
    Host::new("Lua", "liblua", "lua_ luaL_"),
    Host::new("R", "libR.", "Rf_ R_"),
    Host::new("PHP", "libphp", "zend_ php_").also_exporting(
        "emalloc efree erealloc ecalloc estr safe_e zval_ std_object executor_globals convert_to_ \
        compiler_globals core_globals sapi_ object_init object_properties add_assoc_ add_index_ \
        add_next_index_ add_property_ array_init ap_php_ instanceof_function spl_ smart_str \
        try_convert_to_",
    ),
    Host::new("Erlang", "liberts", "enif_"),
    Host::new("a debugger", "libthread_db_", PROC_SERVICE),
];

/// Whether `symbol`, without its leading underscores, has one of the space-separated `prefixes`.
fn starts_with_any(symbol: &[u8], prefixes: &str) -> bool {
    let name = symbol.trim_start_with(|character| character == '_');
    let mut prefixes = prefixes.split_whitespace();
    prefixes.any(|prefix| name.starts_with_str(prefix))
}

impl Host {
    const fn new(name: &'static str, api_library: &'static str, markers: &'static str) -> Self {
        Self {
            name,
            api_library,
            marker_symbols: markers,
            other_symbols: "",
            has_complete_symbol_list: false,
        }
    }

    const fn also_exporting(mut self, symbols: &'static str) -> Self {
        self.other_symbols = symbols;
        self
    }

    pub fn is_marked_by(&self, symbol: &Name) -> bool {
        starts_with_any(symbol, self.marker_symbols)
    }

    /// Whether the host presumably exports `symbol`.
    pub fn has(&self, symbol: &Name) -> bool {
        self.is_marked_by(symbol) || starts_with_any(symbol, self.other_symbols)
    }

    pub fn is_api_library(&self, path: &Name) -> bool {
        let leaf = path.leaf();
        // libpython3.so only forwards to the real library, if there is one.
        leaf.starts_with_str(self.api_library) && leaf != "libpython3.so"
    }
}

pub fn by_file_name(plugin: &Name) -> Option<&'static Host> {
    if python::is_named_as_module(plugin) {
        Some(PYTHON)
    } else {
        plugin.ends_with(b".node").then_some(NODE)
    }
}

/// The host that a plug-in's unbound `symbols` point to.
pub fn by_symbols<'a>(
    plugin: &Name,
    symbols: impl Iterator<Item = &'a Name> + Clone,
) -> Option<&'static Host> {
    // Bare implements some of Node.js's API too.
    let bare = plugin.ends_with(b".bare").then_some(BARE);
    let mut hosts = bare.into_iter().chain(&ALL);
    hosts.find(|host| symbols.clone().any(|symbol| host.is_marked_by(symbol)))
}

pub fn is_in_any_api(symbol: &Name) -> bool {
    ALL.iter().any(|host| host.has(symbol))
}

/// Whether a library is always loaded before the libraries that link it. This is true of `libjvm`:
/// the Java launcher picks one of several virtual machines and opens it, and the VM opens the rest.
pub fn is_loaded_before_its_clients(name: &Name) -> bool {
    LibraryName::parse(&name.leaf()).stem == "libjvm"
}

/// The program that presumably opens a library or plug-in, and the evidence for it.
pub fn infer_host(machine: &Machine, subject: &Subject) -> Option<(Name, HostHint)> {
    match app::host(machine, subject) {
        Some(host) => Some((host, HostHint::Bundle)),
        None => python::host(machine, subject),
    }
}

/// Whether `program` is an executable in the same format as `subject`.
pub(super) fn can_host(machine: &Machine, program: &Name, subject: &Subject) -> bool {
    machine.subject(program).is_ok_and(|program| {
        program.binary.kind() == Kind::Executable
            && program.binary.format() == subject.binary.format()
    })
}

/// The Linux system libraries that a host has loaded before it opens any plug-in.
pub fn libraries_of(host: Option<&Host>) -> impl Iterator<Item = &'static str> {
    let c_libraries = "libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1".split(' ');
    let is_written_in_cxx = host.is_some_and(|host| std::ptr::eq(host, NODE));
    let cxx_libraries = is_written_in_cxx.then_some(manylinux::CXX_RUNTIME);
    c_libraries.chain(cxx_libraries.into_iter().flatten())
}

/// Whether the static linker defines `symbol` in every executable.
pub fn is_in_every_program(symbol: &Name) -> bool {
    const SYMBOLS: &str =
        "__mh_execute_header ___progname _environ _NXArgc _NXArgv _end _edata __bss_start";
    SYMBOLS.split(' ').any(|known| *symbol == known)
}

/// Whether a Mach-O symbol follows the naming conventions of macOS's own libraries.
pub fn looks_like_apple_symbol(symbol: &Name) -> bool {
    const FRAMEWORKS: [&str; 10] = ["Sec", "CF", "NS", "CG", "CT", "CV", "CM", "AV", "MTL", "IO"];
    const SYSTEM: &str = "vImage vDSP_ objc_ dispatch_ os_ xpc_ swift_ darwin_ chkstk_darwin";
    let name = symbol.strip_prefix(b"_OBJC_CLASS_$").unwrap_or(symbol);
    let name = name.trim_start_with(|character| character == '_');
    // Constants start with `k`, as in `kCFAllocatorDefault`.
    let without_k = name.strip_prefix(b"k").unwrap_or(name);
    let is_in_framework = FRAMEWORKS.iter().any(|prefix| {
        let rest = without_k.strip_prefix(prefix.as_bytes());
        // A capitalized word must follow, so that `CFRelease` matches and `CFLAGS` does not.
        matches!(rest, Some([b'A'..=b'Z', b'a'..=b'z', ..]))
    });
    is_in_framework || starts_with_any(name, SYSTEM)
}

/// Whether a macOS host probably has `symbol` loaded. Every process has the C++ and Objective-C
/// runtimes, and most have the common frameworks, whose symbols start with two capitals.
pub fn is_in_every_mac_process(symbol: &Name) -> bool {
    // Mangled names from `std::` and the C++ ABI, `new` (`Zn`), `delete` (`Zd`) and exceptions.
    const CXX: &str = "ZNSt ZNKSt ZSt ZTISt ZTVSt ZTVN10__cxxabi Zn Zd cxa_ gxx_ Unwind_";
    const OBJC: &str = "class_add class_copy class_get class_replace ivar_get method_exchange \
        method_get method_set object_get object_set protocol_ sel_";
    let name = symbol.strip_prefix(b"_k").or(symbol.strip_prefix(b"_"));
    matches!(name, Some([b'A'..=b'Z', b'A'..=b'Z', ..]))
        || looks_like_apple_symbol(symbol)
        || starts_with_any(symbol, CXX)
        || starts_with_any(symbol, OBJC)
}

/// Whether the target's C library may export `symbol` even if this machine's glibc does not,
/// because it is musl or is for another CPU.
pub fn may_be_libc_specific(symbol: &Name) -> bool {
    const MUSL_ONLY: &str = "strlcpy strlcat issetugid getdents fgetln posix_close posix_getdents \
        tcgetwinsize tcsetwinsize membarrier cachectl cacheflush riscv_ arm_ mq_ gethostid getwd \
        ulckpwdf crypt encrypt setkey fpurge h_errno optreset res_init";
    // glibc implements these as macros, or links them statically into each binary.
    const NOT_SHARED: &str = "atexit at_quick_exit pthread_atfork sigsetjmp";
    // A leading underscore marks a name that is reserved for the implementation. Of the mangled C++
    // names in a namespace (`_ZN`), only those in `std::` count.
    (symbol.starts_with(b"_") && !symbol.starts_with(b"_ZN"))
        || starts_with_any(symbol, "ZNSt ZNKSt")
        || starts_with_any(symbol, MUSL_ONLY)
        || starts_with_any(symbol, NOT_SHARED)
}
