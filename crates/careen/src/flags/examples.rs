//! The examples with which each command's help begins.

/// Each is a purpose and a command line. `path` is the command's name after `careen`.
#[rustfmt::skip]
pub(crate) fn examples_of(path: &str) -> &'static [(&'static str, &'static str)] {
    match path {
        "" => &[
            ("Find the apps that would block a drain or go down", "careen check"),
            ("Reboot every worker, a quarter of a zone at a time", "careen roll --all --reboot --max-unavailable 25%"),
            ("Drain one node, as kubectl drain would but with its apps up", "careen drain node-7"),
        ],
        "drain" => &[
            ("Drain a node, and say why for careen status", "careen drain node-7 --reason 'disk swap'"),
            ("See what would happen, and change nothing", "careen drain node-7 --dry-run"),
            ("Drain a pool, give up the data in emptyDir volumes, and stop after ten minutes", "careen drain -l pool=batch --delete-emptydir-data --timeout 10m"),
        ],
        "cordon" => &[
            ("Keep new pods off a node", "careen cordon node-7"),
            ("Keep them off a whole pool", "careen cordon -l pool=old"),
        ],
        "uncordon" => &[
            ("Return a node to service, also one that failed in a roll", "careen uncordon node-7"),
            ("Return a whole pool", "careen uncordon -l pool=batch"),
        ],
        "roll" => &[
            ("Patch every worker with a script, a quarter of a zone at a time", "careen roll --all --max-unavailable 25% --exec './patch.sh \"$CAREEN_NODE\"'"),
            ("Reboot one pool with no SSH, and write a record for the change ticket", "careen roll -l pool=web --reboot --reason CHG-1234 --report roll.html"),
            ("Replace the nodes that have an old image, each new node first", "careen roll --all --replace --outdated"),
        ],
        "check" => &[
            ("Check every app in the cluster", "careen check"),
            ("Write one team's part for a ticket", "careen check --owner payments -o markdown"),
            ("Check a chart, with no cluster", "helm template ./chart | careen check -f -"),
        ],
        "plan" => &[
            ("See how a roll of every worker would go, if a node takes four minutes", "careen plan --all --max-unavailable 25% --action-time 4m"),
            ("Plan from a snapshot, and list every pod", "careen plan --all --from cluster.json --show-pods"),
        ],
        "snapshot" => &[
            ("Save the cluster for plan, check and rehearse", "careen snapshot cluster.json"),
            ("Compress it for a bug report", "careen snapshot - | gzip > cluster.json.gz"),
        ],
        "status" => &[
            ("Show all rolls and drains", "careen status"),
            ("Show one roll, for a script", "careen status patch-night -o json"),
        ],
        "history" => &[
            ("List the last ten rolls", "careen history"),
            ("Show one of them, and write its page again", "careen history patch-night --report roll.html"),
        ],
        "pause" => &[
            ("Pause the only roll", "careen pause"),
            ("Pause one of several", "careen pause patch-night"),
        ],
        "resume" => &[
            ("Let the only roll go on", "careen resume"),
            ("Let a roll take three nodes at a time from now on", "careen resume patch-night --max-unavailable 3"),
        ],
        "abort" => &[
            ("End the only roll, and uncordon its nodes", "careen abort"),
            ("End one of several", "careen abort patch-night"),
        ],
        "plugin" => &[
            ("List the plugins and gates of the config file", "careen plugin list"),
            ("Try a plugin", "careen plugin check ./my-plugin"),
        ],
        "plugin list" => &[
            ("List the plugins and gates of the config file", "careen plugin list"),
            ("List those in a folder too", "careen plugin list --plugin-dir ./plugins"),
        ],
        "plugin check" => &[
            ("Check that a program keeps to the protocol", "careen plugin check ./my-plugin"),
            ("Print the result for a script", "careen plugin check ./my-plugin -o json"),
        ],
        "plugin forget" => &[
            ("Drop the pending calls of the plugin with this ID", "careen plugin forget ceph"),
            ("Print the nodes that they were for", "careen plugin forget ceph -o json"),
        ],
        "rehearse" => &[
            ("Rehearse a roll at four times the speed, and write a page", "careen rehearse --all --action-time 4m --speed 4 --report rehearsal.html"),
            ("Rehearse on a snapshot", "careen rehearse --all --from cluster.json"),
        ],
        "cluster" => &[
            ("Create a cluster, or bring it to its spec", "careen cluster apply -f dev.yaml"),
            ("Get its kubeconfig", "careen cluster kubeconfig dev > dev.kubeconfig"),
        ],
        "cluster apply" => &[
            ("Create a cluster, or bring it to its spec", "careen cluster apply -f dev.yaml"),
            ("Do so without asking", "careen cluster apply -f dev.yaml --yes"),
        ],
        "cluster validate" => &[
            ("See what apply would change", "careen cluster validate -f dev.yaml"),
            ("Print a spec's problems for a script", "careen cluster validate -f dev.yaml -o json"),
        ],
        "cluster get" => &[
            ("List the clusters", "careen cluster get"),
            ("Show one, with its nodes", "careen cluster get dev"),
        ],
        "cluster kubeconfig" => &[
            ("Save an administrator's kubeconfig", "careen cluster kubeconfig dev > dev.kubeconfig"),
            ("Print that of a cluster in another group", "careen cluster kubeconfig dev --group team-a"),
        ],
        "cluster delete" => &[
            ("Delete a cluster and all its data", "careen cluster delete dev"),
            ("Do so although some of its hosts are gone", "careen cluster delete dev --skip-unreachable"),
        ],
        "cluster load" => &[
            ("Bring the images of an archive to every node", "careen cluster load dev app.tar"),
            ("Do so for a cluster in another group", "careen cluster load dev app.tar --group team-a"),
        ],
        "cluster rotate-certs" => &[
            ("Renew the certificates with the API up", "careen cluster rotate-certs dev"),
            ("Renew them once they have expired", "careen cluster rotate-certs dev --at-once"),
        ],
        "cluster backup" => &[
            ("Save etcd and the keys", "careen cluster backup dev dev.backup"),
            ("Print the result for a script", "careen cluster backup dev dev.backup -o json"),
        ],
        "cluster restore" => &[
            ("Put a cluster back to a backup", "careen cluster restore dev dev.backup"),
            ("Get back only its record and keys, on a new machine", "careen cluster restore dev dev.backup --keys-only"),
        ],
        "cluster schema" => &[
            ("Print the schema", "careen cluster schema"),
            ("Save it for an editor", "careen cluster schema > cluster.schema.json"),
        ],
        "agent" => &[
            ("Serve with mutual TLS", "careen agent"),
            ("Issue a client's credentials", "careen agent credentials ci --out ./ci"),
        ],
        "agent credentials" => &[
            ("Issue a client's credentials", "careen agent credentials ci --out ./ci"),
            ("Issue some that last a week", "careen agent credentials ci --out ./ci --days 7"),
        ],
        "operator" => &[
            ("Install its custom resources", "careen operator crds | kubectl apply --server-side -f -"),
            ("Run it outside the cluster", "careen operator"),
        ],
        "operator crds" => &[
            ("Install the custom resources", "careen operator crds | kubectl apply --server-side -f -"),
            ("Save them", "careen operator crds > crds.yaml"),
        ],
        "operator agent" => &[
            ("Report whether /var/run/reboot-required exists", "careen operator agent --node node-7"),
            ("Look at another file", "careen operator agent --node node-7 --sentinel /run/reboot-needed"),
        ],
        "guard" => &[
            ("Run it outside the cluster, at an address that the API server reaches", "careen guard --url https://192.0.2.7:8443"),
            ("Only report what it would hold", "careen guard --url https://192.0.2.7:8443 --observe"),
        ],
        "guard remove" => &[
            ("Remove the webhook of a guard that was killed", "careen guard remove"),
            ("Do so in another cluster", "careen guard remove --context staging"),
        ],
        "demo" => &[
            ("Plan and roll a simulated cluster", "careen demo"),
            ("Keep it running, to try other commands on it", "careen demo --keep"),
            ("Compare kubectl drain without the guard and with it", "careen demo --guard"),
        ],
        "completion" => &[
            ("Install the completions for bash", "careen completion bash > ~/.local/share/bash-completion/completions/careen"),
            ("Install those for fish", "careen completion fish > ~/.config/fish/completions/careen.fish"),
        ],
        "options" => &[
            ("List the flags", "careen options"),
            ("Use one of them", "careen status --context staging"),
        ],
        _ => &[],
    }
}
