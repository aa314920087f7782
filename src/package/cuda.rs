//! NVIDIA's libraries: which come with the driver, and which PyPI package provides each of the
//! others.

use bstr::ByteSlice;

use super::LibraryName;
use crate::model::Name;

/// For each library: its stem, the NAME in its package `nvidia-NAME-cu12`, and the offset to add to
/// its soname's version to get CUDA's (`libcufft.so.11` is from CUDA 12). The offset is `None` if
/// the library is versioned independently.
const TOOLKIT: [(&str, &str, Option<u32>); 14] = [
    ("libcudart", "cuda-runtime", Some(0)),
    ("libcublas", "cublas", Some(0)),
    ("libcupti", "cuda-cupti", Some(0)),
    ("libnvrtc", "cuda-nvrtc", Some(0)),
    ("libnvjitlink", "nvjitlink", Some(0)),
    ("libnvjpeg", "nvjpeg", Some(0)),
    ("libnpp", "npp", Some(0)),
    ("libcufft", "cufft", Some(1)),
    ("libcurand", "curand", None),
    ("libcusolver", "cusolver", None),
    ("libcusparselt", "cusparselt", None),
    ("libcusparse", "cusparse", None),
    ("libcufile", "cufile", None),
    ("libnvtoolsext", "nvtx", None),
];
/// Libraries released separately from the toolkit. Their packages keep the `-cuNN` suffix that the
/// toolkit's dropped in CUDA 13.
const SEPARATE: [(&str, &str); 3] = [
    ("libcudnn", "cudnn"),
    ("libnccl", "nccl"),
    ("libnvshmem", "nvshmem"),
];
const TENSORRT: [&str; 3] = ["libnvinfer", "libnvonnxparser", "libnvparsers"];

/// The CUDA major version to assume if no soname reveals it.
const USUAL_RELEASE: u32 = 12;
const FIRST_ON_PYPI: u32 = 11;

/// Whether a library comes only with the kernel driver, whose version it has to match.
pub fn is_driver_library(library: &LibraryName) -> bool {
    let stem = &library.stem;
    *stem == "libcuda" || *stem == "libnvcuvid" || stem.starts_with(b"libnvidia-")
}

pub fn is_cuda(library: &LibraryName) -> bool {
    is_driver_library(library)
        || in_toolkit(library).is_some()
        || library
            .stem
            .starts_with_any(&SEPARATE.map(|(stem, _)| stem))
        || library.stem.starts_with_any(&TENSORRT)
}

/// The rest of the library's row in [`TOOLKIT`].
fn in_toolkit(library: &LibraryName) -> Option<(&'static str, Option<u32>)> {
    let mut rows = TOOLKIT.into_iter();
    let (_, package, version_offset) =
        rows.find(|(stem, ..)| library.stem.starts_with_str(stem))?;
    Some((package, version_offset))
}

/// The major version of CUDA that a soname belongs to.
fn release_of(library: &LibraryName) -> Option<u32> {
    let (number, version_offset) = (*library.version.first()?, in_toolkit(library)?.1?);
    // Through CUDA 10, every soname had the toolkit's version, as in `libcufft.so.10.0`. A plain
    // `libcufft.so.10` counts as cuFFT's own version, so it gets the offset.
    if number < 10 || (library.version.len() > 1 && number == 10) {
        Some(number)
    } else {
        Some(number + version_offset)
    }
}

/// Returns the CUDA major version that a library belongs to, and whether that is known or a guess.
/// `siblings` are the client's other dependencies.
pub fn release(library: &LibraryName, siblings: &[Name]) -> (u32, bool) {
    let sibling_release = |name: &Name| release_of(&LibraryName::parse(&name.leaf()));
    let known = release_of(library).or_else(|| siblings.iter().find_map(sibling_release));
    (known.unwrap_or(USUAL_RELEASE), known.is_some())
}

/// The argument for `pip install`. `None` if PyPI has no such package.
pub fn requirement(library: &LibraryName, release: u32) -> Option<String> {
    let starts = |stem: &str| library.stem.starts_with(stem.as_bytes());
    let major = library.version.first();
    let major = major.map_or(String::new(), |major| format!("=={major}.*"));
    if release < FIRST_ON_PYPI {
        None
    } else if TENSORRT.into_iter().any(starts) {
        Some(format!("tensorrt-cu{release}-libs{major}"))
    } else if let Some((_, package)) = SEPARATE.into_iter().find(|(stem, _)| starts(stem)) {
        Some(format!("nvidia-{package}-cu{release}{major}"))
    } else {
        let (package, version_offset) = in_toolkit(library)?;
        // From CUDA 13 on, most package names have no `-cuNN`, so the version selects the release.
        // That works only if the package's major version is the soname's.
        let has_soname_version = version_offset.is_some() || package == "curand";
        Some(match release {
            13.. if package != "cusparselt" => {
                format!(
                    "nvidia-{package}{}",
                    if has_soname_version { &major } else { "" }
                )
            }
            _ => format!("nvidia-{package}-cu{release}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soname_or_its_siblings_give_the_package() {
        for (soname, sibling, expected) in [
            ("libcudart.so.12", "", Some("nvidia-cuda-runtime-cu12")),
            ("libcudart.so.11.0", "", Some("nvidia-cuda-runtime-cu11")),
            ("libcublasLt.so.13", "", Some("nvidia-cublas==13.*")),
            ("libcufft.so.11", "", Some("nvidia-cufft-cu12")),
            (
                "libcurand.so.10",
                "libcublas.so.11",
                Some("nvidia-curand-cu11"),
            ),
            (
                "libcudnn.so.9",
                "libcudart.so.13",
                Some("nvidia-cudnn-cu13==9.*"),
            ),
            (
                "libcudnn_ops_infer.so.8",
                "",
                Some("nvidia-cudnn-cu12==8.*"),
            ),
            ("libcudart.so.10.1", "", None),
        ] {
            let library = LibraryName::parse(&soname.into());
            let (release, _) = release(&library, &[sibling.into()]);
            assert_eq!(requirement(&library, release).as_deref(), expected);
        }
    }
}
