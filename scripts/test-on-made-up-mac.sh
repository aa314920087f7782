#!/usr/bin/env bash
# Runs the tests on Linux with a made-up Mac's /System at the root, to show that none depends on its host.
# usage: scripts/test-on-made-up-mac.sh apple-silicon|intel VERSION [arguments of cargo test]
# Needs root, for a private mount namespace. Nothing outside that namespace changes.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1-} == --inside ]]; then
    root=$2
    shift 2
    for entry in /*; do
        if [[ -L $entry ]]; then
            cp -P "$entry" "$root$entry"
        elif [[ -d $entry ]]; then
            mkdir "$root$entry"
            mount --rbind "$entry" "$root$entry"
        fi
    done
    exec unshare --root "$root" --wd "$PWD" cargo test --locked --no-fail-fast "$@"
fi

system=$(mktemp -d)
root=$(mktemp -d)
trap 'rm -r "$system"; rmdir "$root"' EXIT
cargo run --quiet --locked --example made-up-mac -- "$1" "$system" "$2"
shift 2
# The mounts lie on a tmpfs that only the namespace has, so the trap can never reach through one.
# shellcheck disable=SC2016
unshare --mount bash -c 'mount -t tmpfs -o mode=755 mac "$1" && cp -R "$0/System" "$1" && exec "$2" --inside "$1" "${@:3}"' \
    "$system" "$root" "$PWD/scripts/test-on-made-up-mac.sh" "$@"
