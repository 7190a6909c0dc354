# Four nodes of 8 GPUs. Launch on each of them, adding --machine_rank and the first node's --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 4
num_processes: 32
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"
use_cpu: false
