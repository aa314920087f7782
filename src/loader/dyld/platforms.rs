//! Which platforms' images a process can load, and what dyld calls the platforms. Rn is a rule in
//! `docs/dyld-rules.md`.

use super::policy::Policy;
use crate::model::macho::{MachO, Platform};
use crate::model::{Arch, Image, Kind};

/// R26: whether a process of the platform `process` can load `image`.
pub fn accepts(policy: Policy, process: Platform, image: &Image) -> bool {
    let Some(macho) = image.macho() else {
        return false;
    };
    // From macOS 15.4, dyld ignores a platform that is incompatible with the image's first one.
    let platforms = macho.builds.iter().map(|build| build.platform);
    let platforms = platforms.filter(|&platform| {
        !policy.since_macos(15, 4) || can_share_slice(macho.builds[0].platform, platform)
    });
    let has = |wanted| platforms.clone().any(|platform| platform == wanted);
    let has_only = |wanted| platforms.clone().all(|platform| platform == wanted);
    let is_apple_silicon = image.arch.family() == Arch::Arm64;
    let knows_visionos = policy.since_macos(15, 0);
    // Besides its own platform, a process accepts those that share its system libraries.
    has(process)
        || match process {
            Platform::MACOS => {
                let is_ios_app = is_apple_silicon && has_only(Platform::IOS);
                image.kind == Kind::Executable && (has_only(Platform::CATALYST) || is_ios_app)
            }
            Platform::CATALYST => has_only(Platform::MACOS),
            Platform::IOS => {
                has(Platform::CATALYST)
                    || (is_apple_silicon && has_only(Platform::MACOS))
                    || (knows_visionos && has_only(Platform::VISIONOS))
            }
            Platform::IOS_SIMULATOR => knows_visionos && has_only(Platform::VISIONOS_SIMULATOR),
            _ => false,
        }
}

/// R28: two platforms that a slice declares, but that cannot share a slice.
pub fn incompatible_pair(macho: &MachO) -> Option<[Platform; 2]> {
    let first = macho.builds[0].platform;
    let mut platforms = macho.builds.iter().map(|build| build.platform);
    let other = platforms.find(|&other| !can_share_slice(first, other))?;
    Some([first, other])
}

/// Only macOS and Catalyst can be combined. Apple calls such an image *zippered*.
fn can_share_slice(one: Platform, other: Platform) -> bool {
    let can_zip = |platform| matches!(platform, Platform::MACOS | Platform::CATALYST);
    one == other || (can_zip(one) && can_zip(other))
}

/// R43: the name of a platform in the messages of this dyld version.
pub fn name(policy: Policy, platform: Platform) -> String {
    let has_long_names = policy.since_macos(15, 4);
    match platform {
        Platform::DRIVERKIT => "driverKit".into(),
        Platform::CATALYST if has_long_names => "macCatalyst".into(),
        Platform::IOS_SIMULATOR if has_long_names => "iOS-simulator".into(),
        Platform::TVOS_SIMULATOR if has_long_names => "tvOS-simulator".into(),
        Platform::WATCHOS_SIMULATOR if has_long_names => "watchOS-simulator".into(),
        Platform::VISIONOS_SIMULATOR if has_long_names => "visionOS-simulator".into(),
        other => other.to_string(),
    }
}
