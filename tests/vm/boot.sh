# The guest's first process, where systemd is not: sets the machine up, runs one script, powers off.
export PATH=/mnt:/usr/sbin:/usr/bin HOME=/root LAB_GUEST=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t securityfs securityfs /sys/kernel/security
mkdir -p /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up
echo "Linux $(uname -r), lsm=$(cat /sys/kernel/security/lsm)"
sh -e "/mnt/$SCRIPT" && echo "guest: passed"
echo o >/proc/sysrq-trigger
sleep 60
