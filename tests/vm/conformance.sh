# What each guest must enforce, and with what. A fall-back to seccomp is a failure here.
taint-agent doctor | tee /tmp/doctor
grep -q '^ok  *network  *ebpf' /tmp/doctor
grep -q '^ok  *credentials  *fanotify' /tmp/doctor
grep -q '^ok  *doors  *security_programs' /tmp/doctor

# While one daemon stays attached, the kernel need not rewrite its own code for each test's.
taint-agent run -- sleep infinity &

conformance --test-threads 3 $(cat /mnt/filter)
