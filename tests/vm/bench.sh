# ActPlane needs it.
mount -t tracefs tracefs /sys/kernel/tracing
LAB_PEERS=/mnt/peers lab-bench security-programs
