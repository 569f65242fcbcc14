#!/usr/bin/env bash
# Runs in the guest of scripts/test-systemd at each boot. With arguments, it runs only that function.
set -Eeuo pipefail

image=oci:/srv/busybox:1
# The emulated machine is slow, and only a failing test waits this long.
patience=120

say() {
    echo "[${SECONDS}s] $*"
}

fail() {
    echo "FAILED: $*"
    return 1
}

expect() {
    [ "$2" = "$3" ] || fail "$1 is '$2', not '$3'"
}

eventually() {
    local deadline=$((SECONDS + patience))
    until "$@" >/tmp/attempt-$UID 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "$* does not come true: $(cat /tmp/attempt-$UID)"
        sleep 0.5
    done
}

await() {
    omega wait --timeout "${patience}s" "$@" >/dev/null
}

# Prints the pod NAME, which runs SCRIPT in IMAGE or else on the host, after the jq filter EDIT.
pod() {
    jq -n --arg name "$1" --arg image "$2" --arg script "$3" '{
        apiVersion: "v1", kind: "Pod", metadata: {name: $name},
        spec: {terminationGracePeriodSeconds: 0, containers: [{name: "main", image: $image, command: ["sh", "-c", $script]}]}
    } | '"${4:-.}"
}

apply() {
    omega apply -f - >/dev/null
}

restarts_of() {
    omega get pods "$@" -o json | jq '[(.items // [.])[].status.containerStatuses[].restartCount] | add'
}

make_image() {
    mkdir -p /srv/busybox/blobs/sha256 /tmp/layer/bin
    cp /bin/busybox /tmp/layer/bin
    chroot /tmp/layer /bin/busybox --install -s /bin
    local layer config manifest
    layer=$(tar -c -C /tmp/layer . | blob layer.v1.tar)
    config=$(jq -n --argjson layer "$layer" \
        '{os: "linux", architecture: "amd64", config: {}, rootfs: {type: "layers", diff_ids: [$layer.digest]}}' |
        blob config.v1+json)
    manifest=$(echo "{\"schemaVersion\": 2, \"config\": $config, \"layers\": [$layer]}" | blob manifest.v1+json)
    jq '{schemaVersion: 2, manifests: [.annotations["org.opencontainers.image.ref.name"] = "1"]}' \
        <<<"$manifest" >/srv/busybox/index.json
    echo '{"imageLayoutVersion": "1.0.0"}' >/srv/busybox/oci-layout
}

# Stores its input in the image, and prints the descriptor.
blob() {
    local sum
    sum=$(tee /tmp/blob | sha256sum | cut -d ' ' -f 1)
    mv /tmp/blob "/srv/busybox/blobs/sha256/$sum"
    echo "{\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$sum\"," \
        "\"size\": $(stat -c %s "/srv/busybox/blobs/sha256/$sum")}"
}

# Prints every cgroup, and on v2 its type and the controllers that it hands down.
cgroups() {
    find /sys/fs/cgroup -type d | sort
    find /sys/fs/cgroup \( -name cgroup.type -o -name cgroup.subtree_control \) -exec grep -H . {} + | sort
}

cgroups_are_as_in() {
    cgroups | diff "$1" -
}

# Checks CPU and memory limits for each of the images, where an empty one stands for a host process.
check_limits() {
    local each kind limited='.spec.containers[0].resources.limits ='
    await node/guest --for=condition=LimitsEnforced
    pod bystander "$1" 'exec sleep 3600' | apply
    await pod/bystander --for=condition=Ready
    for each in "$@"; do
        kind=$([ -n "$each" ] && echo container || echo process)
        {
            pod "busy-$kind" "$each" "while :; do :; done # busy-$kind" "$limited {cpu: \"100m\"}"
            pod "hog-$kind" "$each" 'dd if=/dev/zero of=/dev/null bs=200M count=1' \
                "$limited {memory: \"48Mi\"} | .spec.restartPolicy = \"Never\""
        } | jq -s '{apiVersion: "v1", kind: "List", items: .}' | apply
        await "pod/hog-$kind" --for='jsonpath={.status.containerStatuses[0].state.terminated.reason}=OOMKilled'
        await "pod/busy-$kind" --for=condition=Ready
        check_share_of_cpu "busy-$kind"
        omega delete pod "busy-$kind" "hog-$kind" >/dev/null
    done
    await pod/bystander --for=condition=Ready
    expect "the bystander's count of restarts" "$(restarts_of bystander)" 0
}

# Without its limit, the loop would get nearly all of the guest's one core.
check_share_of_cpu() {
    local stat before percent
    stat=$(grep -l "[#] $1" /proc/[0-9]*/cmdline 2>/dev/null | sed 's/cmdline/stat/' || true)
    ticks() { echo $(($(cut -d ' ' -f 14,15 "$stat" | tr ' ' +))); }
    before=$(ticks)
    sleep 3
    percent=$((($(ticks) - before) / 3))
    say "$1, limited to 10% of a core, uses $percent%"
    ((percent > 0 && percent <= 20)) || fail "its limit does not bite"
}

# Runs `omega up` as the README starts it, in the login shell that this function is called in.
in_a_shell() {
    grep -q '/session-.*\.scope' /proc/self/cgroup || fail "this is no login session"
    cgroups >~/cgroups-before
    omega up >~/up.log 2>&1 &
    trap 'cat ~/up.log; omega get pods -o yaml' ERR
    eventually grep -q '^ready' ~/up.log
    check_limits "$@"
    kill $!
    wait $!
    # A user's own systemd keeps the slice that it made for the scope.
    [ $UID != 0 ] || eventually cgroups_are_as_in ~/cgroups-before
    eventually has_no_cgroup_of_omega
}

has_no_cgroup_of_omega() {
    ! find /sys/fs/cgroup -name 'omega-????????????????*' | grep .
}

# These are the steps of docs/operations.md.
install_units() {
    useradd --system omega
    cp /opt/omega/systemd/*.service /etc/systemd/system
    omega init --members 127.0.0.1:7411 --out /root/cell >/dev/null
    mv /root/cell/store-1 /var/lib/omega
    chown -R omega /var/lib/omega
    systemctl enable --quiet --now omega-store
    mkdir -p /etc/omega
    eventually omega credential issue controllers --role controller --allow-host --out /etc/omega/controllers.conf
    omega credential issue service --role scheduler --out /etc/omega/service.conf >/dev/null
    omega credential issue console --role viewer --out /etc/omega/console.conf >/dev/null
    omega credential issue guest --role agent --out /etc/omega/agent.conf >/dev/null
    systemctl enable --quiet --now omega-controllers omega-scheduler@service omega-console
    echo 'OMEGA_AGENT_FLAGS=--max-processes 77' >/etc/omega/agent.env
    # As on a machine with Docker.
    modprobe br_netfilter
    iptables -P FORWARD DROP
    cgroups >/root/cgroups-before
    systemctl enable --quiet --now omega-agent
}

# The pod `kept` runs as ann. It needs what its init container left in memory, and keeps asking for a name.
start_kept_pod() {
    echo '{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"a": "b"}, "ports": [{"port": 80}]}}' |
        apply
    install -d -m 777 /srv/tally
    pod kept $image 'cat /memory/prepared || exit 1; touch /dev/shm/kept
        while sleep 0.2; do nslookup -type=a web.default.svc.cluster.local >/dev/null && echo >>/tally/names; done' '
        .spec.securityContext.runAsUser = 1000
        | .spec.volumes = [{name: "memory", emptyDir: {medium: "Memory"}}, {name: "tally", hostPath: {path: "/srv/tally"}}]
        | .spec.containers[0].volumeMounts = [.spec.volumes[] | {name, mountPath: "/\(.name)"}]
        | .spec.initContainers = [.spec.containers[0] | .name = "init"
            | .command[2] = "touch /memory/prepared; echo >>/tally/inits"]' | apply
    await pod/kept --for=condition=Ready
}

names_resolve() {
    : >/srv/tally/names
    eventually test -s /srv/tally/names
}

nobody_is_logged_in() {
    ! compgen -G '/run/systemd/users/*'
}

# The exceptions are those of docs/network.md.
check_firewall() {
    eventually sh -c 'omega describe node guest | grep "in the forward chain of the table ip filter"'
    iptables -I FORWARD -i omega0 -j ACCEPT
    iptables -I FORWARD -o omega0 -j ACCEPT
    await node/guest --for=condition=PodNetworkReady
}

under_units() {
    install_units
    eventually omega get node guest
    check_firewall
    check_limits $image ''
    expect "the count of the agent's restarts" "$(systemctl show -P NRestarts omega-agent)" 0
    pod host '' 'exec sleep 3600' | apply
    start_kept_pod
    eventually test -s /srv/tally/names
    expect "the count of the console's restarts" "$(systemctl show -P NRestarts omega-console)" 0

    say "The agent stops, and starts again"
    systemctl stop omega-agent
    names_resolve
    systemctl start omega-agent
    systemctl restart omega-agent
    pod after $image 'cd /sys/fs/cgroup; cat pids.max pids/pids.max /proc/self/oom_score_adj 2>/dev/null | xargs' \
        '.spec.restartPolicy = "Never" | .spec.containers[0].resources.limits = {cpu: "500m", memory: "64Mi"}' | apply
    await pod/after --for='jsonpath={.status.phase}=Succeeded'
    expect "a new pod's limit on processes and its OOM score" "$(omega logs after)" "77 -997"
    names_resolve
    await pod/bystander pod/host pod/kept --for=condition=Ready
    expect "the count of the pods' restarts" "$(restarts_of)" 0
    expect "the OOM score of a command in a host process" "$(omega exec host -- cat /proc/self/oom_score_adj)" 1000

    say "The pod's user logs out, and systemd removes that user's shared memory"
    su -l ann -c 'touch /dev/shm/anns'
    eventually test ! -e /dev/shm/anns
    omega exec kept -- ls /dev/shm/kept /memory/prepared >/dev/null

    say "Somebody stops the pods' scope"
    systemctl stop 'omega-*.scope'
    await pod/host --for='jsonpath={.status.containerStatuses[0].restartCount}=1'
    await pod/bystander pod/host pod/kept --for=condition=Ready
    names_resolve
    expect "the count of the init container's runs" "$(wc -l </srv/tally/inits)" 1
}

after_the_reboot() {
    names_resolve
    expect "the count of the init container's runs" "$(wc -l </srv/tally/inits)" 2
    await pod/bystander pod/host pod/kept --for=condition=Ready
    omega delete pods --all >/dev/null
    systemctl stop omega-agent
    eventually cgroups_are_as_in /root/cgroups-before
    expect "what is left in /run" "$(compgen -G '/run/omega-*' || true)" ""
}

report_failure() {
    echo "FAILED in line $1"
    journalctl --boot --no-pager --output cat --lines 60 --unit 'omega-*' || true
    omega get pods -o yaml || true
    systemctl poweroff --force
}

if [ $# -gt 0 ]; then
    "$@"
    exit
fi
trap 'report_failure $LINENO' ERR
export OMEGA_CONFIG=/root/cell/admin.conf
if [ -e /var/lib/omega ]; then
    say "After the reboot"
    after_the_reboot
    echo "systemd: passed"
    exec systemctl poweroff --force
fi

say "$(systemctl --version | head -1), Linux $(uname -r), $(stat -f -c %T /sys/fs/cgroup) at /sys/fs/cgroup"
ln -s /opt/omega/bin/omega /usr/local/bin
useradd --uid 1000 --create-home ann
make_image
say "From root's shell"
su -l root -c "omega-test in_a_shell $image ''"
# On cgroup v1, systemd gives a user no cgroups.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    say "From a user's shell"
    su -l ann -c "omega-test in_a_shell ''"
fi
eventually nobody_is_logged_in
say "Under the units"
under_units
say "The machine restarts"
systemctl reboot
