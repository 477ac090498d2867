# shellcheck shell=sh
# Packages, binaries and images.

# missing_files FILE...: those that the cache lacks.
missing_files() {
    for file; do [ -e "$CACHE/$file" ] || echo "$file"; done
}

# upload FILE SIZE: into the cache, whole or not at all.
upload() {
    mkdir -p "$(dirname "$CACHE/$1")"
    partial=$(mktemp "$CACHE/$1.XXXXXX")
    cat >"$partial"
    [ "$(wc -c <"$partial")" -eq "$2" ] || { rm "$partial" && fail "the upload was cut off"; }
    chmod 755 "$partial"
    mv "$partial" "$CACHE/$1"
}

# missing_packages PACKAGE...: those that are not installed.
missing_packages() {
    for package; do
        [ "$package" != containerd ] || ! command -v containerd >/dev/null || continue
        dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed || echo "$package"
    done
}

# Runs apt-get or dpkg once no other has the lock. On a new server, unattended upgrades hold it for minutes.
when_unlocked() {
    tries=0
    until "$@" 2>/run/careen-packages.log; do
        if ! grep -qE 'Could not get lock|locked by another process' /run/careen-packages.log || [ $((tries += 1)) -gt 300 ]; then
            fail "$(cat /run/careen-packages.log)"
        fi
        sleep 2
    done
}

# install_packages PACKAGE...: from the files that were uploaded, and then from the distribution.
install_packages() {
    when_unlocked dpkg --configure -a
    if [ -d "$CACHE/packages" ]; then
        when_unlocked dpkg --install --skip-same-version --refuse-downgrade --recursive "$CACHE/packages"
    fi
    # shellcheck disable=SC2046
    set -- $(missing_packages "$@")
    [ $# -gt 0 ] || return 0
    when_unlocked apt-get -q update
    when_unlocked apt-get -q -y install --no-install-recommends "$@"
}

# Copies a program into the layer, with the libraries that it needs. Kubernetes' own need the loader though ldd says not.
add_program() {
    install -D "$1" "layer$2"
    add_libraries "$1" /bin/sh
}

add_libraries() {
    for library in $(ldd "$@" 2>/dev/null | grep -o '[[:space:]]/[^ ]* (' | tr -d ' \t(' | sort -u); do
        install -D "$library" "layer$library"
    done
}

add_iptables() {
    multi=$(readlink -f "$(command -v iptables)")
    add_program "$multi" /usr/sbin/xtables-multi
    for name in iptables ip6tables; do
        for suffix in '' -save -restore; do ln -s xtables-multi "layer/usr/sbin/$name$suffix"; done
    done
    cp -r --parents /usr/lib/*/xtables layer
    add_libraries /usr/lib/*/xtables/*.so
    add_program "$(command -v conntrack)" /usr/sbin/conntrack
}

add_busybox() {
    install -D "$(command -v busybox)" layer/bin/busybox
    for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "layer/bin/$applet"; done
    mkdir -m 1777 layer/tmp
}

# build_layer PROGRAM: the one layer of its image, from what this host has.
build_layer() (
    program=$CACHE/$1 name=${1##*/}
    mkdir -p "${program%/*}"
    exec 8>"$program.lock"
    flock 8
    [ ! -e "$program.$LAYER" ] || [ ! -e "$program.$LAYER.sha256" ] || exit 0
    cd "$(mktemp -d "$CACHE/.build.XXXXXX")" || exit
    trap 'rm -rf "$PWD"' EXIT
    mkdir layer
    case $name in
    pause)
        add_busybox
        # shellcheck disable=SC2016
        printf '#!/bin/sh\n[ "$1" = -v ] && exit\ntrap exit TERM INT\nwhile :; do sleep 2147483647 & wait; done\n' >layer/pause
        chmod 755 layer/pause
        ;;
    coredns) add_program "$program" /coredns ;;
    *) add_program "$program" "/usr/local/bin/$name" ;;
    esac
    [ "$name" != kube-proxy ] || add_iptables
    tar -c -f layer.tar -C layer .
    sha256sum layer.tar | cut -d' ' -f1 >digest
    rm -f "$program.$LAYER.sha256"
    mv layer.tar "$program.$LAYER"
    mv digest "$program.$LAYER.sha256"
)

# build_layers PROGRAM...: those that the cache lacks. Prints the digest of each.
build_layers() {
    jobs=
    for program; do
        build_layer "$program" &
        jobs="$jobs $!"
    done
    for job in $jobs; do wait "$job"; done
    for program; do cat "$CACHE/$program.$LAYER.sha256"; done
}

# The machines of `local` have one cache between them, which outlives them.
is_cache_shared() {
    is_in_container && mountpoint -q "$CACHE"
}

# store CACHED_FILE TARGET: whole or not at all, and in no further space if both are on one file system.
store() {
    mkdir -p "${2%/*}"
    rm -f "$2.new"
    if is_cache_shared; then
        ln -s "$CACHE/$1" "$2.new"
    else
        ln "$CACHE/$1" "$2.new" 2>/dev/null || cp "$CACHE/$1" "$2.new"
    fi
    mv "$2.new" "$2"
}

# add_images NAME PROGRAM...: with a tar of their JSON and of images.sh, which then imports them. The layers come first.
add_images() {
    while [ $# -gt 0 ]; do
        [ -e "$STORE/images/$1/layer.tar" ] || store "$2.$LAYER" "$STORE/images/$1/layer.tar"
        shift 2
    done
    (flock 8 && unpack >/dev/null) 8>/run/careen-images.lock
    sh "$OURS/images.sh"
}

# load_images: an archive on standard input.
load_images() {
    ctr --namespace k8s.io images import - >/dev/null
}

is_our_link() {
    case $(readlink "$1") in "$STORE"/* | "$CACHE"/*) ;; *) return 1 ;; esac
}

# install_binaries CACHED_FILE...: puts them on the path. Any program that was there is kept for reset.
install_binaries() {
    for program; do
        link=/usr/local/bin/${program##*/}
        [ -e "$STORE/programs/$program" ] || store "$program" "$STORE/programs/$program"
        [ ! -e "$link" ] || is_our_link "$link" || mv "$link" "$link.before-careen"
        ln -sf "$STORE/programs/$program" "$link"
    done
}

# keep_only FOLDER...: removes the binaries and images of every other version, unless something still uses them.
keep_only() {
    exec 8>/run/careen-images.lock
    flock 8
    # A step that was cut off can leave a host ahead of careen's record, or behind it.
    containers=$(ctr --namespace k8s.io containers list)
    used=$({ echo "$containers" && cat "$MANIFESTS"/* "$OURS"/stopped/* 2>/dev/null; } |
        grep -oE 'localhost/careen/[^[:space:]]+' | sort -u)
    kept=$(for name; do names_of "$STORE/images/$name"; done)
    for folder in "$STORE"/images/*; do
        case " $* " in *" ${folder##*/} "*) continue ;; esac
        own=$(names_of "$folder" | grep -vxF "$kept" || true)
        if [ -n "$own" ] && echo "$own" | grep -qxF "$used"; then continue; fi
        echo "$own" | xargs -r ctr --namespace k8s.io images remove >/dev/null
        rm -rf "$folder"
    done
    for folder in "$STORE"/programs/* "$CACHE"/*; do
        case " $* " in *" ${folder##*/} "*) continue ;; esac
        if [ "${folder%/*}" = "$CACHE" ] && is_cache_shared; then continue; fi
        if readlink /usr/local/bin/* | grep -qF "$folder/"; then continue; fi
        rm -rf "$folder"
    done
}

# names_of IMAGE_FOLDER: its tags, and the ID under which containerd keeps it too.
names_of() {
    [ -e "$1/references" ] && [ -e "$1/config.json" ] || return 0
    cat "$1/references"
    echo "sha256:$(sha256sum "$1/config.json" | cut -d' ' -f1)"
}
