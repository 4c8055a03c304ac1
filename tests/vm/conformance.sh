# What each guest must enforce, and with what. A fall-back to seccomp is a failure here.
taint-agent doctor | tee /tmp/doctor
grep -q '^ok  *network  *ebpf' /tmp/doctor
grep -q '^ok  *credentials  *fanotify' /tmp/doctor
grep -q '^ok  *doors  *security_programs' /tmp/doctor

conformance --test-threads 2 $(cat /mnt/filter)
