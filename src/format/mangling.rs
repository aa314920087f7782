//! Demangles C++ and Rust symbols, with limits on time and output size.

use std::fmt::{self, Write};

use bstr::ByteSlice;

use crate::model::Name;

/// Longer names are shown as they are: demangling can multiply their size.
const MAX_MANGLED: usize = 1024;
/// The C++ parser backtracks, so its time doubles with every few levels of a malformed name.
/// Real names stay below this.
const MAX_NESTING: u32 = 48;
/// Each back-reference can double the output, so even a short name needs a limit on the result.
const MAX_DEMANGLED: usize = 16 << 10;

/// A string that fails once it exceeds `MAX_DEMANGLED`.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        Ok(())
    }
}

/// The demangled symbol, or `None` if it is not a valid C++ or Rust symbol.
pub fn demangled(symbol: &Name) -> Option<Name> {
    demangle(symbol, &Default::default())
}

/// Like [`demangled`], but without the parameters and return type.
pub fn demangled_name(symbol: &Name) -> Option<Name> {
    let style = cpp_demangle::DemangleOptions::new();
    demangle(symbol, &style.no_params().no_return_type())
}

fn demangle(symbol: &Name, style: &cpp_demangle::DemangleOptions) -> Option<Name> {
    if symbol.len() > MAX_MANGLED {
        return None;
    }
    let mut text = symbol.to_str().ok()?;
    // Mach-O puts an underscore before every name.
    if text.starts_with("__") {
        text = &text[1..];
    }
    let mut plain = Bounded::default();
    let written = match rustc_demangle::try_demangle(text) {
        Ok(rust) => write!(plain, "{rust:#}"),
        Err(_) if text.starts_with("_Z") => {
            let options = cpp_demangle::ParseOptions::default().recursion_limit(MAX_NESTING);
            cpp_demangle::Symbol::new_with_options(text, &options)
                .ok()?
                .structured_demangle(&mut plain, style)
        }
        Err(_) => return None,
    };
    written.ok().map(|()| Name::new(plain.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_with_or_without_the_underscore() {
        let plain = |symbol: &str| demangled(&symbol.into()).map(|name| name.to_string());
        for (symbol, expected) in [
            ("__ZN4fern4openEi", "fern::open(int)"),
            ("_ZN4fern4open17h0123456789abcdefE", "fern::open"),
            ("__RNvCs1234_4fern4open", "fern::open"),
        ] {
            assert_eq!(plain(symbol).unwrap(), expected);
        }
        assert_eq!(plain("_i"), None);
        let nested = "__Z1fNSt3__16vectorINS0_INS_12basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEEENS4_IS6_EEEENS4_IS8_EEEE";
        let start = "f(std::__1::vector<std::__1::vector<";
        assert!(plain(nested).unwrap().starts_with(start));
        assert_eq!(plain(&format!("_{}", "_ZdaIL4_4_1IaL4".repeat(60))), None);
    }

    #[test]
    fn a_name_that_doubles_with_each_reference_stays_mangled() {
        // Each parameter is p<T, T>, where T is the previous one. S_ is the template, and S0_, S1_
        // and so on are the parameters.
        let doubling = |count| {
            let indexes = ('0'..='9').chain('A'..='Z').take(count);
            let arguments: String = indexes.map(|n| format!("S_IS{n}_S{n}_E")).collect();
            Name::new(format!("_Z1f1pIiiE{arguments}"))
        };
        let once = "f(p<int, int>, p<p<int, int>, p<int, int> >)";
        assert_eq!(demangled(&doubling(1)).unwrap(), once);
        assert_eq!(demangled(&doubling(20)).map(|name| name.len()), None);
    }
}
