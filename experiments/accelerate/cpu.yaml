# Several ranks on one machine's CPUs, over gloo. MULTI_GPU is the one type that really starts them all.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
mixed_precision: "no"
use_cpu: false
