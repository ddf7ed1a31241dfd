# One process on the best device there is. docs/hardware.md shows the overrides for more.
# There is no mixed_precision here on purpose: setting it would override netlib's own choice.
compute_environment: LOCAL_MACHINE
distributed_type: 'NO'
num_machines: 1
num_processes: 1
