#!/usr/bin/env bash
# A Ray cluster for the length of one Slurm job. Arguments go to `graphward simulate`:
#   sbatch deploy/ray/slurm.sh --data TRIANGLES --clients 100 --malicious 20 --out runs/big
# Activate an environment that has Graphward first. A requeued job resumes its run.
#SBATCH --job-name=graphward
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# The token keeps the cluster's other users out of this Ray.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((7000 + SLURM_JOB_ID % 2000))
address="${nodes[0]}:$port"  # this script runs on the first node

start_ray() {
  local node=$1
  shift
  srun --nodes=1 --ntasks=1 --nodelist="$node" \
    ray start --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK" "$@" &
}

wait_for_nodes() {
  for _ in {1..60}; do
    python -c 'import ray, sys; ray.init(sys.argv[1]); sys.exit(len(ray.nodes()) < int(sys.argv[2]))' \
      "$address" "$1" 2>/dev/null && return
    sleep 2
  done
  echo "Ray did not start on $1 node(s)." >&2
  return 1
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$address"
done
wait_for_nodes "${#nodes[@]}"

graphward simulate --ray-address "$address" --resume "$@"
