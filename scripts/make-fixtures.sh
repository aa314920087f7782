#!/usr/bin/env bash
# Remakes fixtures-macho/ from its sources. Needs Debian's clang-19, lld-19 and llvm-19, and no SDK.
set -euo pipefail
cd "$(dirname "$0")/../fixtures-macho"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# build OUTPUT ARCH 'SOURCE [COMPILER FLAGS]' [LINKER FLAGS...]
build() {
    local output=$1 arch=$2 compile
    read -ra compile <<<"$3"
    shift 3
    mkdir -p "$(dirname "$output")"
    (cd sources && clang-19 -target "$arch-apple-macos12" -Os -fno-builtin -c "${compile[@]}" -o "$scratch/unit.o")
    # One thread, because the UUID depends on how the hashing is divided.
    ld64.lld-19 --threads=1 -arch "$arch" -platform_version macos 12.0 15.0 -headerpad 1000 -no_fixup_chains \
        -o "$output" "$scratch/unit.o" "$@" sources/libSystem.tbd
}

shapes=(-dylib -install_name @rpath/libshapes.dylib)
rm -rf bazel-tree universal no-padding symbols

solib=_solib_darwin/_U_S_Sthird_Uparty_Scuda_Ccudart
cudart=bazel-tree/bazel-bin/$solib/libcudart.7.5.dylib
build "$cudart" arm64 cudart.c -dylib -install_name @rpath/libcudart.7.5.dylib -current_version 7.5.27
build bazel-tree/bazel-bin/cc/gen_ops arm64 gen_ops.c "$cudart" -rpath "\$ORIGIN/../$solib"

for arch in x86_64 arm64; do
    build "$scratch/$arch/libshapes.dylib" $arch shapes.c "${shapes[@]}"
    build "$scratch/$arch/client" $arch client.c "$scratch/$arch/libshapes.dylib" -rpath @loader_path
done
mkdir universal
for file in client libshapes.dylib; do
    llvm-lipo-19 -create "$scratch/x86_64/$file" "$scratch/arm64/$file" -output "universal/$file"
done

build no-padding/lib/libshapes.dylib arm64 shapes.c "${shapes[@]}" -headerpad 0
build no-padding/bin/client arm64 client.c no-padding/lib/libshapes.dylib -headerpad 0

for style in opcodes:-no_fixup_chains chained:-fixup_chains; do
    directory=symbols/${style%:*} flag=${style#*:}
    build "$directory/full/libshapes.dylib" arm64 shapes.c "${shapes[@]}" "$flag"
    build "$directory/short/libshapes.dylib" arm64 'shapes.c -DSHORT' "${shapes[@]}" "$flag"
    build "$directory/client" arm64 client.c "$directory/full/libshapes.dylib" -rpath @loader_path/full "$flag"
done
