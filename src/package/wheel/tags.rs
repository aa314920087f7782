//! Platform tags, such as `macosx_11_0_arm64`, and what they promise.

use bstr::ByteSlice;

use crate::model::{Arch, Promiser, Runtime, Version};
use crate::package::Promise;

/// Each item may be several tags, joined by dots. Together they promise the oldest system and every architecture.
pub fn promise<'a>(tags: impl Iterator<Item = &'a [u8]>) -> Option<Promise> {
    let mut promises = tags
        .flat_map(|tags| tags.split_str("."))
        .filter_map(|tag| parse(tag.to_str().ok()?));
    let mut all = promises.next()?;
    for next in promises {
        all.oldest_system = all.oldest_system.min(next.oldest_system);
        for arch in next.archs {
            if !all.archs.contains(&arch) {
                all.archs.push(arch);
            }
        }
    }
    Some(all)
}

fn parse(tag: &str) -> Option<Promise> {
    let (runtime, oldest_system, arch) = match tag.splitn(4, '_').collect::<Vec<_>>()[..] {
        ["macosx", major, minor, arch] => (
            Runtime::MacOs,
            format!("{major}.{minor}").parse().ok(),
            arch,
        ),
        _ if tag.contains("linux") => {
            let arch = ["x86_64", "aarch64", "i686"]
                .into_iter()
                .find(|arch| tag.ends_with(arch))?;
            let runtime = if tag.starts_with("musl") {
                Runtime::Musl
            } else {
                Runtime::Glibc
            };
            (runtime, glibc_of(tag), arch)
        }
        _ => return None,
    };
    let archs = if arch == "universal2" {
        vec![Arch::Arm64, Arch::X86_64]
    } else {
        arch.parse().into_iter().collect()
    };
    Some(Promise {
        by: Promiser::WheelTag,
        runtime,
        oldest_system,
        archs,
    })
}

fn glibc_of(tag: &str) -> Option<Version> {
    match tag
        .strip_prefix("manylinux")?
        .split('_')
        .collect::<Vec<_>>()[..]
    {
        ["1", ..] => Some(Version::new(2, 5)),
        ["2010", ..] => Some(Version::new(2, 12)),
        ["2014", ..] => Some(Version::new(2, 17)),
        ["", major, minor, ..] => format!("{major}.{minor}").parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn promised(tags: &str) -> Option<(Option<Version>, Vec<Arch>)> {
        promise([tags.as_bytes()].into_iter()).map(|promise| (promise.oldest_system, promise.archs))
    }

    #[test]
    fn several_tags_promise_the_oldest_system_and_every_architecture() {
        let both = vec![Arch::X86_64, Arch::Arm64];
        assert_eq!(
            promised("macosx_10_9_x86_64.macosx_11_0_universal2.whl"),
            Some((Some(Version::new(10, 9)), both))
        );
        let glibc = Some(Version::new(2, 17));
        assert_eq!(
            promised("manylinux_2_28_aarch64.manylinux2014_aarch64"),
            Some((glibc, vec![Arch::Arm64]))
        );
        assert_eq!(promised("any"), None);
    }
}
