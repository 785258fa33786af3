# What the tests do with each command in the manual's `sh` and `console` blocks. An entry is for the
# commands that begin with its text, and the longest wins. A page can also excuse one block itself,
# with `<!-- not run: the reason -->` on the line before it.

# Run as written, in order, in the folder and namespace that tests/cluster/test_manual.py prepares.
#   exits    the statuses that are right [0]
#   output   `varies`, if a `console` block shows only an example of it
#   prints   texts that must be in the output
#   types    the answer to its question
#   lasts    it is a server, and is stopped once it has printed this
#   fills    placeholders, and what goes in their place
run:
  topicveil:
  topicveil validate -f policies/: {exits: [2]}
  topicveil protect: {exits: [1]}
  topicveil cat -f policy.yaml: {exits: [1], prints: [07700 900001]}
  topicveil cat --keyring backup.json: {prints: ['"4111111111111111"']}
  topicveil scan: {exits: [1]}
  topicveil status: {exits: [0, 1], output: varies, prints: [topicveil-system]}
  topicveil report: {exits: [0, 1]}
  topicveil verify: {exits: [1], output: varies, prints: [plaintext]}
  topicveil verify --topic orders --discover:
  topicveil migrate: {output: varies, types: orders}
  # The signal can come just before it listens for one.
  topicveil migrate --topic orders --to orders-v2 --follow: {lasts: following the writers, exits: [0, -15]}
  topicveil proxy: {lasts: the proxy is listening}
  topicveil monitor: {lasts: subscribed}
  topicveil subjects export: {prints: [exported 1 records]}
  topicveil subjects erase: {types: people, prints: [erased 1 person]}
  topicveil subjects replay: {prints: [0 were back]}
  topicveil inject -f: {prints: [initContainers]}
  echo:
  export TOPICVEIL_PASSPHRASE: {fills: {"...": twelve-characters}}
  helm upgrade topicveil charts/topicveil --namespace:
  kubectl annotate deployment shop:
  kubectl apply -f examples/:
  kubectl apply -f rule:
  kubectl label namespace shop:
  kubectl -n shop create secret:
  # The Enforce preview, in a namespace that has one of our monitors.
  kubectl get namespaces,kafkaconnections,deployments:
  # Each replica has logged an event about a topic of its own.
  kubectl -n topicveil-system logs: {exits: [1], prints: [logged-by-0, logged-by-1]}

not run:
  cargo run -- demo: it builds; cli/tests runs `topicveil demo`
  make: it builds, or starts or stops the lab that this test runs in
  LAB_KEEP=1: it starts the lab that this test runs in
  lab/cluster run: it needs the cluster that the command before it leaves
  docker load: the lab has no Docker and no image registry
  helm install: the release is installed already, with the lab's image
  helm upgrade topicveil charts/topicveil -n: it needs the Prometheus operator's resources
  kubectl apply -f manifests/: it would install over the release that other tests share
  sed 's|topicveil: it would install over the release that other tests share
  kubectl delete: it would remove part of the release that other tests share
  curl -X PUT: it needs Connect with Debezium, which only tests/ecosystem starts
  ln -s: it writes outside the lab
  topicveil keys declare-lost: its generation is an example; tests/cluster/test_keys.py declares a real one
  topicveil keys destroy: its generation is an example; tests/cluster/test_key_lifecycle.py destroys a real one
