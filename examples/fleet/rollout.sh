#!/usr/bin/env bash
# A whole rollout on one machine. Six hosts, each with a real service, take releases from nginx and report to MinIO.
# After a first release come three canaries, and `fleet advance` decides on each. It takes a few minutes.
#
# It needs ort-policy with the extra `fleet`, and curl, nginx and minio on PATH. Run it in an empty folder, on an idle
# machine: `publish` leaves out what was measured on a busy one. WEB and S3 choose the servers' ports.
set -eu
EXAMPLE=$(cd "$(dirname "$0")" && pwd)
WEB=${WEB:-8080} S3=${S3:-9000}
SIGN="--store releases --key ops.key"
HEALTH='test -s url && curl -fs -o /dev/null $(cat url)'
if [ -n "$(ls -A)" ]; then echo "Run this in an empty folder." >&2; exit 2; fi

step() { printf '\n== %s\n' "$1"; }

# Runs a command on all hosts at once. Each has its own folder and cache, and a label in place of its hardware.
on_hosts() (
  for n in 1 2 3 4 5 6; do (
    mkdir -p hosts/$n && cd hosts/$n
    export ORT_POLICY=policy ORT_POLICY_CACHE_DIR=cache
    export ORT_POLICY_LABELS=board=$(if ((n <= 3)); then echo rk3588; else echo n100; fi)
    "$@" 2>> log || true
  ) & done
  wait
)

pull() {
  ort-policy fleet pull --store "http://127.0.0.1:$WEB" --trust ../../ops.pub --to policy \
    --host-id "host-$n" --report-to s3://reports "$@"
}

serving() { curl -fs "$(cat url)" | sed 's/, "pid.*/}/'; }

# Writes a policy, given what the rk3588 hosts prefer, and what the others do.
policy() {
  cat > policy.yaml <<END
version: 1
defaults: {measure: {effort: rapid, rewrite: false}}
candidates:
  lean: {provider: cpu, session: {enable_mem_pattern: false}}
  raw: {provider: cpu, session: {graph_optimization_level: disable}}
rules:
  - {id: rock, match: {label.board: rk3588}, prefer: [$1]}
  - {id: rest, prefer: [$2]}
END
}

# Tunes once for each board. The releases carry these decisions, so that no host measures anything.
measure() {
  for board in rk3588 n100; do
    ort-policy tune model.onnx --inputs inputs.npz --policy policy.yaml --label board=$board --cache-dir lab &>> lab.log
  done
}

# In production, timers run `pull` on each host and `advance` in one place. Here one loop does both. It bakes for a
# second where you would give it an hour, and its tolerance is wide because these hosts disturb one another.
roll_out() {
  while true; do
    on_hosts pull --health "$HEALTH" "$@" > /dev/null
    ort-policy fleet advance $SIGN --reports s3://reports --by label.board \
      --steps 50%,100% --bake 1s --tolerance 100% > move.txt || [ $? != 2 ]
    grep -E '^Widened' move.txt || true
    if grep -E '^(Promoted|Withdrew)' move.txt; then break; fi
  done
  on_hosts pull --health "$HEALTH" "$@" > /dev/null
}

step "Start the servers, on loopback"
mkdir -p releases s3/reports
cat > nginx.conf <<END
daemon off; master_process off; pid nginx.pid; events {}
http { access_log access.log; server { listen 127.0.0.1:$WEB; root releases; }
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; }
END
nginx -e stderr -p "$PWD" -c nginx.conf & NGINX=$!
export AWS_ENDPOINT_URL=http://127.0.0.1:$S3 AWS_ACCESS_KEY_ID=example AWS_SECRET_ACCESS_KEY=example-secret
unset AWS_PROFILE AWS_SESSION_TOKEN
MINIO_ROOT_USER=example MINIO_ROOT_PASSWORD=example-secret MINIO_BROWSER=off MINIO_UPDATE=off \
  minio server --quiet --address "127.0.0.1:$S3" s3 & MINIO=$!
trap 'kill $NGINX $MINIO $(cat hosts/*/pid 2> /dev/null)' EXIT
until curl -sf "$AWS_ENDPOINT_URL/minio/health/cluster"; do kill -0 $NGINX; kill -0 $MINIO; sleep 1; done

step "Publish a first release, and start the services"
python "$EXAMPLE/make_model.py"
export ORT_POLICY_WORKERS=64    # one thread each, since they share this machine
cat > restart.sh <<END
if [ -f pid ]; then kill \$(cat pid); fi
rm -f pid url
python "$EXAMPLE/service.py" ../../model.onnx ../../inputs.npz >> log 2>&1 &
until [ -s url ]; do kill -0 \$! || exit 1; sleep 0.2; done
echo \$! > pid
END
ort-policy fleet keygen --out ops
policy cpu cpu && measure
ort-policy fleet publish policy.yaml $SIGN --decisions lab --message "Start on the CPU"
on_hosts pull --verify ../../model.onnx --inputs ../../inputs.npz | uniq -c
on_hosts sh ../../restart.sh
on_hosts serving | uniq -c

step "A good release is promoted, and the services take it up while they run"
cat hosts/*/pid > pids
policy lean lean && measure
ort-policy fleet publish policy.yaml $SIGN --decisions lab --canary 10% --message "Save memory"
roll_out
on_hosts serving | uniq -c
cat hosts/*/pid | cmp - pids && echo "No service was restarted."

# Its answers are right and the policy sets no limit on latency, so it passes its trials. The traffic shows the harm.
step "A release that slows one class is withdrawn"
policy raw lean && measure
ort-policy fleet publish policy.yaml $SIGN --decisions lab --canary 10% --canary-match label.board=rk3588 \
  --message "Start sooner"
roll_out

# It leaves the rk3588 hosts only a provider that they lack. Their health check fails, and each goes back by itself.
step "A release that stops a service is undone"
policy nnapi lean
echo 'deny: [{id: no-cpu, match: {label.board: rk3588}, providers: [cpu]}]' >> policy.yaml
ort-policy fleet publish policy.yaml $SIGN --canary-match label.board=rk3588 --message "Free the CPU"
roll_out --on-change "sh ../../restart.sh"
grep -m 1 'was undone' hosts/1/log
on_hosts serving | uniq -c

step "What happened"
ort-policy fleet history --store releases --trust ops.pub
ort-policy fleet status --store releases --trust ops.pub --reports s3://reports --by label.board --html fleet.html
