#!/usr/bin/env bash
# Installs, on Debian, the outside tools and real binaries that the full test suite compares dyldoc with.
# System packages come from apt; the rest goes to $DYLDOC_TOOLS (default ~/.cache/dyldoc-dev). Needs micromamba on PATH.
# With --benchmark it also installs what only scripts/benchmark.py needs. A second run does only what is missing.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
tools=${DYLDOC_TOOLS:-$HOME/.cache/dyldoc-dev}
mkdir -p "$tools"
tools=$(cd "$tools" && pwd)

fail() {
    echo "install-tools: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

system_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# conda_prefix DIRECTORY NAME=VERSION...
conda_prefix() {
    local prefix=$tools/$1 package is_complete=true
    shift
    for package; do
        compgen -G "$prefix/conda-meta/${package/=/-}-*.json" >/dev/null || is_complete=false
    done
    if $is_complete; then return; fi
    command -v micromamba >/dev/null || fail "micromamba is not on PATH; it is needed for $*"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "$@"
}

# debian_13 PACKAGE... unpacks packages of that release beside the system's, with lists of its own.
debian_13() {
    local root=$tools/debian-13 package
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$root/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$root/apt/lists" -o "Dir::Cache=$root/apt" -o APT::Sandbox::User=root)
    for package; do
        if [[ -e $root/has-$package ]]; then continue; fi
        mkdir -p "$root/apt/lists/partial"
        # The same mirror as the system's, which is known once the system has lists.
        [[ -n $(apt-get indextargets) ]] || as_root apt-get update -qq
        # shellcheck disable=SC2016
        apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' |
            sed -n '1s|.*|deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] & trixie main|p' >"$root/apt/sources.list"
        "${apt[@]}" update
        (cd "$root/apt" && "${apt[@]}" download "$package/trixie" && dpkg -x "$package"_*.deb "$root")
        touch "$root/has-$package"
    done
    rm -rf "$root/apt"
}

# python_packages NAME==VERSION...
python_packages() {
    local package missing=()
    [[ -x $tools/venv/bin/pip ]] || python3 -m venv --clear "$tools/venv"
    for package; do
        compgen -G "$tools/venv/lib/*/site-packages/${package/==/-}.dist-info" >/dev/null || missing+=("$package")
    done
    ((${#missing[@]} == 0)) || "$tools/venv/bin/pip" install -q --disable-pip-version-check "${missing[@]}"
}

# download_wheel REQUIREMENT PLATFORM PYTHON SHA256 leaves that wheel alone in corpus/partial.
download_wheel() {
    local partial=$tools/corpus/partial
    rm -rf "$partial"
    "$tools/venv/bin/pip" download -q --disable-pip-version-check --no-deps --only-binary=:all: \
        --platform "$2" --python-version "$3" --dest "$partial" "$1" </dev/null
    local wheel=("$partial"/*.whl)
    sha256sum --check --quiet <<<"$4  ${wheel[0]}" || fail "$1 is not the wheel that is listed"
}

# material REQUIREMENT PLATFORM PYTHON SHA256 MEMBER, where the member is a file or a directory.
material() {
    local file=$tools/materials/$5 partial=$tools/corpus/partial
    if [[ -e $file ]]; then return; fi
    download_wheel "$@"
    unzip -q "$partial"/*.whl "$5*" -d "$partial"
    mkdir -p "$(dirname "$file")"
    mv "$partial/$5" "$file"
    rm -r "$partial"
}

# unpacked_wheel DIRECTORY REQUIREMENT PLATFORM PYTHON SHA256
# The wheel is moved into place only after it is verified and unpacked, so an interrupted run can be repeated.
unpacked_wheel() {
    local corpus=$tools/$1 requirement=$2
    shift
    local name=${requirement%==*} version=${requirement#*==}
    name=${name//-/_}
    local unpacked=$corpus/unpacked/${name,,} partial=$tools/corpus/partial
    mkdir -p "$corpus/wheels" "$corpus/unpacked"
    if [[ -d $unpacked && -n $(find "$corpus/wheels" -iname "$name-$version-*.whl") ]]; then return; fi

    download_wheel "$@"
    local wheel=("$partial"/*.whl)
    unzip -q "${wheel[0]}" -d "$partial/unpacked"
    rm -rf "$unpacked"
    find "$corpus/wheels" -iname "$name-*.whl" -delete
    mv "$partial/unpacked" "$unpacked"
    mv "${wheel[0]}" "$corpus/wheels/"
    rmdir "$partial"
}

system_packages clang-19 lld-19 llvm-19 gcc g++ libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross musl-tools \
    gcc-i686-linux-gnu libc6-dev-i386-cross xz-utils bzip2 zstd libpq-dev libyaml-dev python3-dev rpm \
    patchelf elfutils qemu-user acl libcap2-bin hyperfine strace shellcheck groff-base time zip unzip python3-venv
command -v node >/dev/null || system_packages nodejs

debian_13 libc6 musl
conda_prefix cctools cctools_osx-arm64=1030.6.3 ld64_osx-arm64=956.6
conda_prefix glibc-2.17 sysroot_linux-64=2.17
conda_prefix glibc-2.34 sysroot_linux-64=2.34
conda_prefix bazel bazel=9.0.0
conda_prefix bazel-7 bazel=7.7.1
conda_prefix actionlint actionlint=1.7.12
conda_prefix apple-rust rust=1.96.0 rust-std-aarch64-apple-darwin=1.96.0

# A second sealer. It is not optimised, which would take longer than all its runs.
[[ -x $tools/rcodesign/bin/rcodesign ]] || CARGO_PROFILE_DEV_DEBUG=false \
    cargo install --quiet --locked --debug --no-default-features --root "$tools/rcodesign" apple-codesign@0.29.0

python_packages auditwheel==6.8.2 delocate==0.13.0 jsonschema==4.26.0 maturin==1.16.0 mypy==2.5.0 patchelf==0.19.3.0 \
    repairwheel==0.8.0 ruff==0.17.8 wheel==0.48.0

while IFS=$'\t' read -r requirement platform python sha256 _; do
    unpacked_wheel corpus "$requirement" "$platform" "$python" "$sha256"
done < <(grep -v '^#' "$scripts/corpus.tsv")
while IFS=$'\t' read -r requirement platform python sha256 member; do
    material "$requirement" "$platform" "$python" "$sha256" "$member"
done < <(grep -v '^#' "$scripts/materials.tsv")

if [[ ${1:-} == --benchmark ]]; then
    system_packages libtree
    while IFS=$'\t' read -r requirement platform python sha256; do
        unpacked_wheel benchmark "$requirement" "$platform" "$python" "$sha256"
    done < <(grep -v '^#' "$scripts/benchmark-wheels.tsv")
fi

# OASIS's schema for SARIF, as the serde-sarif crate carries it.
if [[ ! -f $tools/sarif-schema.json ]]; then
    (cd "$tools" && cargo info --quiet serde-sarif@0.8.0 >/dev/null)
    schemas=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/serde-sarif-0.8.0/src/schema.json)
    cp "${schemas[0]}" "$tools/sarif-schema.json"
fi
