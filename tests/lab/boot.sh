# shellcheck shell=bash
# PID 1 of a test host: boot.sh NAME FOLDER. It ends when the test run closes its stdin.
set -e
umask 022
name=$1 folder=$2
hostname "$name"
for place in /tmp /run /dev/shm /var/tmp; do mount -t tmpfs -o mode=1777 tmpfs "$place"; done
chmod 755 /run
mkdir /run/sshd /run/etc /run/etc-work
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
rm -f /etc/resolv.conf
cp -R "$folder/etc/." /etc
mount --bind "$folder/home" /home
ip link set lo up
echo booted
read -r _
