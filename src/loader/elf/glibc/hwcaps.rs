//! The hardware capability (hwcaps) subdirectories, which glibc tries first in each directory.
//!
//! They depend on the processor. For an x86-64 process on an x86-64 machine, dyldoc uses that
//! machine's processor. Otherwise it assumes a baseline processor with no optional features.

use super::policy;
use crate::model::{Arch, Name, Version};

#[derive(Clone, Copy, Default)]
pub struct X86Cpu {
    /// The N of the highest `x86-64-vN` that the processor supports.
    level: u8,
    intel: bool,
}

impl X86Cpu {
    #[cfg(target_arch = "x86_64")]
    pub fn detect() -> Self {
        macro_rules! has {
            ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        // The features that v2, v3 and v4 each add.
        let levels = [
            has!("cmpxchg16b" "popcnt" "sse3" "ssse3" "sse4.1" "sse4.2"),
            has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe"),
            has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
        ];
        let level = 1 + levels.iter().take_while(|&&supported| supported).count() as u8;
        Self {
            level,
            // The vendor string, "GenuineIntel", starts in EBX.
            intel: std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu",
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn detect() -> Self {
        Self::default()
    }
}

/// The value of `$PLATFORM`. Empty if it is unknown.
pub fn platform(arch: Arch, release: Version, cpu: X86Cpu) -> &'static str {
    match arch {
        Arch::X86_64 if cpu.intel && cpu.level >= 3 && policy::refines_x86_platform(release) => {
            "haswell"
        }
        Arch::X86_64 => "x86_64",
        Arch::Arm64 => "aarch64",
        Arch::I386 => "i686",
        _ => "",
    }
}

/// The subdirectories that glibc `release` searches, best first.
pub fn subdirs(arch: Arch, release: Version, cpu: X86Cpu) -> Vec<Name> {
    let mut subdirs = Vec::new();
    if arch == Arch::X86_64 && policy::searches_glibc_hwcaps(release) {
        for level in (2..=cpu.level).rev() {
            subdirs.push(Name::new(format!("glibc-hwcaps/x86-64-v{level}")));
        }
    }
    if !policy::searches_legacy_hwcaps(release) {
        return subdirs;
    }
    let mut parts = vec!["tls", platform(arch, release, cpu)];
    match arch {
        Arch::X86_64 if policy::refines_x86_platform(release) => {
            if cpu.intel && cpu.level >= 4 {
                parts.push("avx512_1");
            }
            parts.push("x86_64");
        }
        Arch::I386 => parts.push("sse2"),
        _ => {}
    }
    parts.retain(|part| !part.is_empty());
    // Each nonempty subset of the parts is a subdirectory: `tls/x86_64`, then `tls`, then `x86_64`.
    // `selection` is a bit mask whose highest bit is the first part, and glibc counts it down.
    for selection in (1..1u32 << parts.len()).rev() {
        let bits = (0..parts.len()).rev().zip(&parts);
        let chosen = bits.filter(|(bit, _)| selection >> bit & 1 == 1);
        let subdir = Name::new(bstr::join("/", chosen.map(|(_, part)| part)));
        if !subdirs.contains(&subdir) {
            subdirs.push(subdir);
        }
    }
    subdirs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_searches_its_own_kind_of_subdir() {
        let cpu = X86Cpu {
            level: 3,
            intel: true,
        };
        let listed = |minor| {
            let names = subdirs(Arch::X86_64, Version::new(2, minor), cpu);
            String::from_utf8(bstr::join(" ", names)).unwrap()
        };
        assert_eq!(listed(17), "tls/x86_64 tls x86_64");
        assert_eq!(
            listed(28),
            "tls/haswell/x86_64 tls/haswell tls/x86_64 tls haswell/x86_64 haswell x86_64"
        );
        assert_eq!(listed(39), "glibc-hwcaps/x86-64-v3 glibc-hwcaps/x86-64-v2");
    }
}
