# Under emulation only the ratios mean anything.
lab-bench $(cat /mnt/filter)
