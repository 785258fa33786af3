//! Guesses how the planner will have each batch of a request inspected, so that several can be at once.
//! A wrong guess costs only the work.

use std::time::Instant;

use super::executor::{MAX_HELD_BYTES, input};
use super::planner::{Planner, Step};
use crate::cluster::TopicSettings;
use crate::inspect::{Ahead, Job, Task, Topics};
use crate::memory::Reservation;
use crate::session::Session;
use crate::wire::batch::Batch;
use crate::wire::produce::Request;

pub async fn inspect_ahead(
    Session {
        server, cluster, ..
    }: &Session,
    request: &Request<'_>,
    size: usize,
    reservation: &mut Reservation,
) -> Ahead {
    let mut partitions = request.topics.iter().flat_map(|it| &it.partitions);
    if !Ahead::may_help(&server.workers, size) || partitions.nth(1).is_none() {
        return Ahead::default();
    }
    let (mut topics, mut tasks, now) = (Topics::default(), Vec::new(), Instant::now());
    for topic in &request.topics {
        let Some(name) = cluster.topics.name(topic.topic) else {
            continue;
        };
        // Quarantine depends on the topic's cleanup policy, which the planner looks up.
        let policy = || {
            Some(cluster.policy(&name))
                .filter(|it| it.inspects_produce() && !it.rules().quarantines())
        };
        let Some(place) = topics.place(&name, policy) else {
            continue;
        };
        let policy = topics.policy(place);
        for partition in topic.partitions.iter().take(Ahead::MAX_TASKS - tasks.len()) {
            let input = input(
                cluster,
                request,
                (topic.topic, &name),
                Some(policy),
                partition,
            );
            let mut planner = Planner::new(input, &cluster.refused, &cluster.producers);
            let settings = match policy.enforces_produce() {
                true => cluster.settings.get(&name, false, input.records.len(), now),
                false => Some(TopicSettings::default()),
            };
            if let Some(Step::Inspect { resize, .. }) = settings.map(|it| planner.on_settings(it))
                && let Ok(batch) = Batch::parse(partition.records.value)
            {
                tasks.push(Task {
                    topic: place,
                    batch,
                    job: Job::Produce(resize),
                });
            }
        }
    }
    Ahead::inspect(
        &server.workers,
        (topics, &tasks),
        MAX_HELD_BYTES,
        &server.memory,
        reservation,
    )
    .await
}
