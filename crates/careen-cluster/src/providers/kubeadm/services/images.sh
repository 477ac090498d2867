#!/bin/sh
# Gives containerd those of careen's images that it lacks. No registry has them, and the kubelet collects them when
# the disk fills up: an older containerd ignores the pin.
set -eu
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

exec 9>/run/careen-images.lock
flock 9
present=$(ctr --namespace k8s.io images list --quiet 'name~="^localhost/careen/"')

restore() {
    # A new image may have the tags of an earlier one.
    [ -e "$1/imported" ] && ! grep -qvxF "$present" "$1/references" && return
    tar -c --dereference -C "$1" manifest.json config.json layer.tar | ctr --namespace k8s.io images import - >/dev/null
    while read -r reference; do
        ctr --namespace k8s.io images label "$reference" io.cri-containerd.pinned=pinned >/dev/null
    done <"$1/references"
    touch "$1/imported"
}

jobs=
for references in /var/lib/careen/images/*/references; do
    [ -e "$references" ] || continue
    restore "${references%/*}" &
    jobs="$jobs $!"
done
for job in $jobs; do wait "$job"; done
