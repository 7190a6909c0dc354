# One node of 8 GPUs. The experiment's own `precision` and `parallel` keys choose the types and the sharding.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
mixed_precision: "no"
use_cpu: false
