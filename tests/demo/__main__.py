from harness import Cluster, Release
from harness.settings import KEEP

from .narrator import Narrator
from .story import Story


def main() -> None:
    tell = Narrator()
    tell.chapter("Starting Kubernetes, Apache Kafka and a schema registry")
    with Cluster.running() as cluster:
        tell.chapter("Installing Topicveil")
        tell.command("helm install topicveil charts/topicveil -n topicveil-system")
        tell.command("kubectl apply -f connection.yaml")
        Release(cluster).install()

        story = Story(cluster, tell)
        story.start_the_applications()
        story.inject_the_sidecars()
        story.report_violations()
        story.switch_to_encryption()
        story.decrypt_only_for_the_grant()
        story.block_a_send()
        story.catch_a_writer_with_no_sidecar()
        story.discover_undeclared_fields()
        story.clean_the_history()
        story.erase_a_customer()

    tell.chapter("Done")
    if KEEP:
        tell.say(
            "It is still running: try `lab/cluster run kubectl get pods -A`, then `make down`."
        )
    else:
        tell.say("The cluster is gone. To look around it next time: LAB_KEEP=1 make demo")


main()
