#!/usr/bin/env bash
# Runs the fuzz targets, one on each core: fuzz.sh [SECONDS [TARGET...]]. Needs nightly Rust, cargo-fuzz and gcc.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
[[ ${#targets[@]} -gt 0 ]] || mapfile -t targets < <(cargo +nightly fuzz list)

elf_seeds() {
    local out=fuzz/corpus/elf sources=fixtures-macho/sources versions=fuzz/corpus/versions.map
    # Without padding between segments, more mutations hit something.
    local small=(-Os -s '-Wl,-z,noseparate-code,-z,norelro')
    local library=("${small[@]}" -shared -fPIC "$sources/shapes.c")
    mkdir -p $out
    echo 'SHAPES_1 { global: shape_*; local: *; };' >$versions
    gcc "${library[@]}" -Wl,-soname,libshapes.so.1,--version-script,$versions -o $out/seed-versioned
    gcc "${library[@]}" -nostdlib -Wl,--hash-style=sysv,--disable-new-dtags,-rpath,/a:/b:/a -o $out/seed-sysv
    gcc "${library[@]}" -nostdlib -m32 -Wl,--filter,libreal.so -o $out/seed-32-bit || echo "no 32-bit seed" >&2
    gcc "${small[@]}" $sources/client.c $out/seed-versioned -Wl,-rpath,\$ORIGIN -o $out/seed-pie
    gcc "${small[@]}" $sources/client.c $out/seed-versioned -no-pie -Wl,--spare-dynamic-tags=0 -o $out/seed-fixed
}

archive_seeds() {
    local out=$PWD/fuzz/corpus/archive tree=fuzz/corpus/tree
    mkdir -p "$out" $tree/lib fuzz/corpus/python
    cp scripts/*.py fuzz/corpus/python
    echo text >$tree/lib/a
    truncate -s 64K $tree/lib/a
    ln -f $tree/lib/a $tree/b
    ln -sfn lib/../lib $tree/c
    for format in gnu posix; do tar -cSb1 --format=$format -f "$out/seed-$format" -C $tree .; done
    for tool in gzip xz bzip2 zstd; do $tool <"$out/seed-gnu" >"$out/seed-$tool"; done
    (cd $tree && zip -qry - . >"$out/seed-zip")
    echo 2.0 >fuzz/corpus/debian-binary
    cp "$out/seed-gnu" fuzz/corpus/data.tar
    ar rc "$out/seed-deb" fuzz/corpus/{debian-binary,data.tar}
}

cargo run --quiet --example fuzz-seeds fuzz/corpus
elf_seeds
archive_seeds

# The crate has no unsafe code, so overflow checks and debug assertions find more than a sanitizer would.
cargo +nightly fuzz build --sanitizer none --debug-assertions -O --codegen-units 16
built=fuzz/target/$(rustc +nightly --print host-tuple)/release

fuzz() {
    local log=fuzz/artifacts/$1.log
    mkdir -p "fuzz/artifacts/$1"
    if "$built/$1" "fuzz/corpus/$1" -artifact_prefix="fuzz/artifacts/$1/" -max_total_time="$seconds" \
        -timeout=20 -rss_limit_mb=2048 >"$log" 2>&1; then
        echo "$1: $(tail -n 1 "$log")"
    else
        echo "$1: FAILED, see $log"
        return 1
    fi
}
export -f fuzz
export built seconds

# Targets that shared a core would each get only a part of their time.
printf '%s\n' "${targets[@]}" | xargs -P "$(getconf _NPROCESSORS_ONLN)" -I TARGET bash -c 'fuzz TARGET'
