//! NVIDIA's libraries: which come with the driver, and which PyPI package provides each of the
//! others. A *release* is a major version of CUDA, such as 12. A *stem* is a library's name in
//! lowercase, without version or extension.

use bstr::ByteSlice;

use self::SonameVersion::{Independent, OneBelowRelease, SameAsRelease};
use super::LibraryName;
use crate::model::Name;

/// How the number in a soname relates to the CUDA release.
#[derive(PartialEq)]
enum SonameVersion {
    SameAsRelease,
    /// `libcufft.so.11` is from CUDA 12.
    OneBelowRelease,
    Independent,
}

/// The start of each library's stem, and the NAME in its package `nvidia-NAME-cu12`.
const TOOLKIT: [(&str, &str, SonameVersion); 14] = [
    ("libcudart", "cuda-runtime", SameAsRelease),
    ("libcublas", "cublas", SameAsRelease),
    ("libcupti", "cuda-cupti", SameAsRelease),
    ("libnvrtc", "cuda-nvrtc", SameAsRelease),
    ("libnvjitlink", "nvjitlink", SameAsRelease),
    ("libnvjpeg", "nvjpeg", SameAsRelease),
    ("libnpp", "npp", SameAsRelease),
    ("libcufft", "cufft", OneBelowRelease),
    ("libcurand", "curand", Independent),
    ("libcusolver", "cusolver", Independent),
    ("libcusparselt", "cusparselt", Independent),
    ("libcusparse", "cusparse", Independent),
    ("libcufile", "cufile", Independent),
    ("libnvtoolsext", "nvtx", Independent),
];
/// Libraries released separately from the toolkit. `libNAME` is in `nvidia-NAME-cuNN`, which keeps
/// the suffix that the toolkit's packages dropped in CUDA 13.
const SEPARATE: [&str; 3] = ["libcudnn", "libnccl", "libnvshmem"];
const TENSORRT: [&str; 3] = ["libnvinfer", "libnvonnxparser", "libnvparsers"];

/// The release to assume if no soname reveals it.
pub const USUAL_RELEASE: u32 = 12;
const FIRST_RELEASE_ON_PYPI: u32 = 11;

/// Whether a library comes only with the kernel driver, whose version it has to match.
pub fn is_driver_library(library: &LibraryName) -> bool {
    let stem = &library.stem;
    *stem == "libcuda" || *stem == "libnvcuvid" || stem.starts_with(b"libnvidia-")
}

pub fn is_cuda(library: &LibraryName) -> bool {
    is_driver_library(library)
        || toolkit_row(library).is_some()
        || library.stem.starts_with_any(&SEPARATE)
        || library.stem.starts_with_any(&TENSORRT)
}

fn toolkit_row(library: &LibraryName) -> Option<(&'static str, &'static str, SonameVersion)> {
    let mut rows = TOOLKIT.into_iter();
    rows.find(|(stem, ..)| library.stem.starts_with_str(stem))
}

fn release_in_soname(library: &LibraryName) -> Option<u32> {
    let (_, _, soname_version) = toolkit_row(library)?;
    match (soname_version, &library.version[..]) {
        (Independent, _) | (_, []) => None,
        (SameAsRelease, &[major, ..]) => Some(major),
        // Through CUDA 10, every soname had the toolkit's version, as in `libcufft.so.10.0`. A
        // plain `libcufft.so.10` is from CUDA 11.
        (OneBelowRelease, &[major @ ..10, ..] | &[major @ 10, _, ..]) => Some(major),
        (OneBelowRelease, &[major, ..]) => Some(major + 1),
    }
}

/// The release that a library belongs to, going by its soname or else by its `siblings`: the other
/// dependencies of the file that needs it.
pub fn known_release(library: &LibraryName, siblings: &[Name]) -> Option<u32> {
    let sibling_release = |name: &Name| release_in_soname(&LibraryName::parse(&name.leaf()));
    release_in_soname(library).or_else(|| siblings.iter().find_map(sibling_release))
}

/// The argument for `pip install`. `None` if PyPI has no such package.
pub fn requirement(library: &LibraryName, release: u32) -> Option<String> {
    if release < FIRST_RELEASE_ON_PYPI {
        return None;
    }
    let major = library.version.first();
    let pin = major.map_or(String::new(), |major| format!("=={major}.*"));
    if library.stem.starts_with_any(&TENSORRT) {
        return Some(format!("tensorrt-cu{release}-libs{pin}"));
    }
    if let Some(stem) = SEPARATE.iter().find(|s| library.stem.starts_with_str(s)) {
        let package = stem.trim_start_matches("lib");
        return Some(format!("nvidia-{package}-cu{release}{pin}"));
    }
    let (_, package, soname_version) = toolkit_row(library)?;
    // From CUDA 13 on, most package names have no `-cuNN`, so the version selects the release.
    // That works only if the package's major version is the soname's.
    Some(if release < 13 || package == "cusparselt" {
        format!("nvidia-{package}-cu{release}")
    } else if soname_version != Independent || package == "curand" {
        format!("nvidia-{package}{pin}")
    } else {
        format!("nvidia-{package}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soname_or_its_siblings_give_the_package() {
        for (soname, sibling, expected) in [
            ("libcudart.so.12", "", "nvidia-cuda-runtime-cu12"),
            ("libcudart.so.11.0", "", "nvidia-cuda-runtime-cu11"),
            ("libcublasLt.so.13", "", "nvidia-cublas==13.*"),
            ("libcufft.so.11", "", "nvidia-cufft-cu12"),
            ("libcurand.so.10", "libcublas.so.11", "nvidia-curand-cu11"),
            ("libcudnn.so.9", "libcudart.so.13", "nvidia-cudnn-cu13==9.*"),
            ("libcudnn_ops_infer.so.8", "", "nvidia-cudnn-cu12==8.*"),
            ("libcudart.so.10.1", "", "none"),
        ] {
            let library = LibraryName::parse(&soname.into());
            let release = known_release(&library, &[sibling.into()]).unwrap_or(USUAL_RELEASE);
            let requirement = requirement(&library, release);
            assert_eq!(requirement.as_deref().unwrap_or("none"), expected);
        }
    }
}
