//! Parses the `$ld$` symbols of an SDK stub (`.tbd`), which record how a library differed in older
//! OS versions.

use std::ops::Range;

use crate::model::Version;
use crate::model::macho::Platform;

#[derive(Debug, PartialEq)]
pub enum Directive<'a> {
    /// `$ld$hide` or `$ld$weak`: the symbol is missing in this OS version.
    Absent { release: Version, symbol: &'a str },
    /// `$ld$add`: the symbol exists in this OS version, although the stub does not list it.
    Added { release: Version, symbol: &'a str },
    /// `$ld$previous`: in these OS versions the symbol was in another library.
    Previously {
        library: &'a str,
        platform: Platform,
        releases: Range<Version>,
        symbol: &'a str,
    },
    /// A directive that is not about a symbol.
    Other,
}

impl<'a> Directive<'a> {
    /// `None` for an ordinary symbol.
    pub fn parse(symbol: &'a str) -> Option<Self> {
        Some(Self::about_symbol(symbol.strip_prefix("$ld$")?).unwrap_or(Self::Other))
    }

    /// Parses the text after `$ld$`, such as `hide$os10.14$_f` or
    /// `previous$/usr/lib/libold.dylib$$1$10.14$11.0$_f$`. The symbol may itself contain `$`, as in
    /// Swift and Objective-C.
    fn about_symbol(text: &'a str) -> Option<Self> {
        let (action, rest) = text.split_once('$')?;
        if action == "previous" {
            let fields: Vec<&str> = rest.splitn(6, '$').collect();
            let [library, _compatibility, platform, start, end, symbol] = fields.try_into().ok()?;
            return Some(Self::Previously {
                library,
                platform: Platform(platform.parse().ok()?),
                releases: start.parse().ok()?..end.parse().ok()?,
                symbol: symbol.strip_suffix('$').filter(|name| !name.is_empty())?,
            });
        }
        let (release, symbol) = rest.strip_prefix("os")?.split_once('$')?;
        let release = release.parse().ok()?;
        match action {
            "hide" | "weak" => Some(Self::Absent { release, symbol }),
            "add" => Some(Self::Added { release, symbol }),
            _ => None,
        }
    }
}
