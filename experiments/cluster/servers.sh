# shellcheck shell=bash disable=SC2034,SC2154
# Read by run.slurm when SERVER_GPUS is set. It starts the vLLM servers, and leaves the other GPUs to the trainer.
tp=${SERVER_TP:-1}
port=${SERVER_PORT:-8000}

# Whole nodes serve if the count allows it, the last ones. Or else every node gives the same number of its last GPUs.
if ((SERVER_GPUS % gpus == 0)); then
  serving=$gpus
  machines=$((machines - SERVER_GPUS / gpus))
  hosts=("${nodes[@]:machines}")
else
  serving=$((SERVER_GPUS / machines))
  gpus=$((gpus - serving))
  hosts=("${nodes[@]}")
fi
if ((machines < 1 || gpus < 1 || serving * ${#hosts[@]} != SERVER_GPUS || serving % tp)); then
  echo "SERVER_GPUS=$SERVER_GPUS must leave GPUs to train, and be whole nodes or the same share of each node." \
    "SERVER_TP=$tp must divide that share." >&2
  exit 2
fi
if ! program=$(command -v "${VLLM:-vllm}"); then
  echo "${VLLM:-vllm} was not found. Set VLLM to the vllm program in vLLM's own environment." >&2
  exit 2
fi

shared=$(mktemp --directory "$(realpath "$out").servers-XXXXXX") || exit 2
trap 'kill "${servers:-}" 2>/dev/null; rm -rf "$shared"' EXIT
command=$(playground vllm "$@" --out "$shared/blank") || exit
printf -v host_list '%s,' "${hosts[@]}"
srun --overlap --kill-on-bad-exit --nodes "${#hosts[@]}" --ntasks "${#hosts[@]}" --nodelist "${host_list%,}" \
  bash experiments/cluster/serve.sh "$program" "$command ${SERVER_OPTIONS:-}" "$serving" "$tp" "$port" "${#nodes[@]}" &
servers=$!

urls=()
((${#nodes[@]} > 1)) || hosts=(127.0.0.1)
for host in "${hosts[@]}"; do
  for ((number = 0; number < serving / tp; number++)); do
    urls+=("http://$host:$((port + number))")
    until curl --silent --fail --noproxy '*' --max-time 10 --output /dev/null "${urls[-1]}/health"; do
      if ! kill -0 "$servers" 2>/dev/null; then
        echo "The vLLM server at ${urls[-1]} did not start. Its messages are above." >&2
        exit 1
      fi
      sleep 2
    done
  done
done

engine=("rl.engine=vllm(url='${urls[*]}', folder='$shared', ${ENGINE_OPTIONS:-})")
printf -v host_list '%s,' "${nodes[@]:0:machines}"
placement=(--overlap --nodes "$machines" --ntasks "$machines" --nodelist "${host_list%,}")
