# shellcheck shell=bash
# Installs what ./run and CI lack. Sourced from the repository's root.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# Later releases renamed the package. Two alternatives, as apt-get satisfy takes them.
msgpack_package() {
    echo "libmsgpack-c-dev|libmsgpack-dev"
}

need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming that the like of these are installed: $*" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        is_installed "${package%|*}" || is_installed "${package#*|}" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get satisfy -y -qq --no-install-recommends "${missing[@]}"
}

# Sets KILN_PYTHON to an interpreter with the packages of these requirement files.
need_python() {
    [ -z "${KILN_PYTHON:-}" ] || return 0
    local environment=$PWD/build/venv file
    if [ ! -x "$environment/bin/pip" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv
        python3 -m venv --clear "$environment"
    fi
    for file in "$@"; do
        "$environment/bin/pip" install --quiet --disable-pip-version-check -r "$file"
    done
    export KILN_PYTHON=$environment/bin/python
}
