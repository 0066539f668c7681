#!/usr/bin/env bash
# The CronJob's command: join.sh HEAD:PORT SUITE --root DIR [OPTIONS]
#
# A driver must be on a node of its cluster. So this pod joins as a node that offers nothing to run on,
# runs `matchbench scheduled`, leaves, and exits with its status.
set -uo pipefail
address=$1
shift

stopping=0 child=
trap 'stopping=1; [[ -z $child ]] || kill "$child" 2>/dev/null' TERM INT

log=$(mktemp) || exit 3
PYTHONUNBUFFERED=1 RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 \
  python -P -m bench.cluster.ray_command start --block --address="$address" --num-cpus=0 --num-gpus=0 --object-store-memory=$((200 << 20)) \
  --dashboard-agent-listen-port=0 >"$log" 2>&1 &
node=$!
trap 'trap "" TERM INT; kill "$node" 2>/dev/null; wait "$node"; rm -f "$log"' EXIT

# If the node does not come up, matchbench is still run: it is what reports that, and calls --on-failure.
until grep -q 'Ray runtime started' "$log"; do
  ((stopping)) && exit 130
  if ((SECONDS > 180)) || ! kill -0 "$node" 2>/dev/null; then
    echo "Warning: this pod could not join the cluster at $address:" >&2
    tail -n 20 "$log" >&2
    break
  fi
  sleep 1
done
((stopping)) && exit 130

matchbench scheduled "$@" --address "$address" &
child=$!
# A trap cuts `wait` short.
while wait "$child"; status=$?; kill -0 "$child" 2>/dev/null; do :; done
case $status in
  0 | 1 | 2 | 3 | 130) exit "$status" ;;
  *) exit $((stopping ? 130 : 3)) ;;
esac
