#!/bin/sh
# cgroup_v2.sh TREE KERNELS CAREEN KUBELET TESTS TEST: makes `vmlinuz`, `initrd` and `disk` in the current folder.
# They boot Debian 12, run that one test of the program TESTS, and power off. KERNELS caches Debian's kernel.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
tree=$1 kernels=$2 careen=$3 kubelet=$4 tests=$5 test=$6

# With their dependencies. The tree has no modprobe, so the initrd also loads those that machines need.
MODULES='virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk'
MODULES="$MODULES crc16 crc32c_generic mbcache jbd2 ext4 overlay veth llc stp bridge"

# The package is only unpacked, because installing it would change how this machine boots.
fetch_kernel() {
    package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
    kernel=$kernels/${package:?apt knows no kernel: run apt-get update}
    [ ! -d "$kernel" ] || return 0
    apt-get download -qq "$package"
    dpkg-deb --extract "$package"_*.deb unpacked
    mkdir -p "$kernels"
    mv unpacked "$kernel"
}

make_initrd() {
    modules=early/lib/modules/$(ls "$kernel/lib/modules")
    mkdir -p early/dev early/root "$modules"
    cp "$tree/bin/busybox" early/
    for module in $MODULES; do cp "$(find "$kernel" -name "$module.ko")" "$modules/"; done
    cat >early/init <<END
#!/busybox sh
set -e
/busybox depmod
/busybox modprobe -a $MODULES
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /lib/systemd/systemd
END
    chmod +x early/init
    (cd early && find . | ./busybox cpio -o -H newc) >initrd
}

# The guest is the machines' own tree, and has a second one at /tree for them.
make_disk() {
    cp -a "$tree" root
    cp -a --link root tree
    mv tree root/
    cp "$careen" root/usr/local/bin/careen
    install -D "$kubelet" root/shared/kubelet
    cp "$tests" root/usr/local/bin/tests
    cat >root/run-test <<END
#!/bin/sh
IS_QEMU_GUEST=1 exec /usr/local/bin/tests --ignored --nocapture --exact $test >/dev/console 2>&1
END
    chmod +x root/run-test
    mkfs.ext4 -q -O ^has_journal -d root disk 3G
    rm -r root
}

fetch_kernel
cp "$kernel"/boot/vmlinuz-* vmlinuz
make_initrd
make_disk
