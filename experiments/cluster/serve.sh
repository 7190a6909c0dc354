#!/usr/bin/env bash
# One node's vLLM servers, on its last GPUs. servers.sh starts it.
set -uo pipefail
program=$1 command=$2 serving=$3 tp=$4 port=$5 nodes=$6
PATH="$(dirname "$program"):$PATH"
host=127.0.0.1
((nodes == 1)) || host=$SLURMD_NODENAME
IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES:-$(seq --separator , 0 $((SLURM_GPUS_ON_NODE - 1)))}"
devices=("${devices[@]: -serving}")

# A server that dies is started again, and the run then sends it the weights. A third death ends the step.
serve() {
  local IFS=,
  export CUDA_VISIBLE_DEVICES="${devices[*]:$1*tp:tp}"
  for _ in 1 2 3; do
    eval "$command --host $host --port $((port + $1)) --tensor-parallel-size $tp"
  done
}
for ((number = 0; number < serving / tp; number++)); do
  serve "$number" &
done
wait -n
exit 1
