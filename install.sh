#!/usr/bin/env bash
# Install shapehd and its test tools into .venv, at the tested versions, and LLVM if it is needed.
set -euo pipefail
cd "$(dirname "$0")"

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "shapehd needs Python 3.11 or later: name one in PYTHON" >&2
    exit 1
fi

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root apt-get update -qq && as_root apt-get install -y -qq "$@"
}

install_llvm() {
    if command -v apt-get >/dev/null; then apt_install libllvm19 || apt_install libllvm20
    elif command -v dnf >/dev/null; then as_root dnf install -y llvm-libs
    elif command -v pacman >/dev/null; then as_root pacman -S --needed --noconfirm llvm-libs
    elif command -v brew >/dev/null; then brew install llvm
    else false
    fi
}

has_llvm() {
    .venv/bin/python -c 'from shapehd.render.variant import *; exit(best_variant() != FAST)'
}

# Debian and Ubuntu ship Python without the part that makes environments.
if ! "$python" -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
    apt_install python3-venv
fi
"$python" -m venv .venv
echo "Installing the Python packages, which takes a few minutes" >&2
.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[${SHAPEHD_EXTRAS:-test}]"
.venv/bin/pip install --quiet --constraint constraints.txt meshoptimizer \
    || echo "Without a C++ compiler, glTF files with meshopt compression cannot be read" >&2

if ! has_llvm; then
    echo "Installing LLVM, which Mitsuba's fast renderer needs" >&2
    install_llvm && has_llvm || echo "No working LLVM: rendering will work, but slowly" >&2
fi
