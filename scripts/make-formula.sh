#!/usr/bin/env bash
# Prints the Homebrew formula for a source archive that is, or will be, published at URL.
set -euo pipefail

if (($# != 3)); then
    echo "usage: make-formula.sh HOMEPAGE URL ARCHIVE" >&2
    exit 2
fi
for address in "$1" "$2"; do
    if [[ ! $address =~ ^[[:alnum:]:/._~%+-]+$ ]]; then
        echo "make-formula: $address is not a plain URL" >&2
        exit 2
    fi
done
sum=$(shasum -a 256 <"$3")
sed -e "s|@HOMEPAGE@|$1|" -e "s|@URL@|$2|" -e "s|@SHA256@|${sum%% *}|" "$(dirname "$0")/dyldoc.rb.in"
