//! The story of `examples/customers` in one process: real proxies, engine and monitor, with
//! librdkafka's mock in place of Kafka. Whatever is printed was read back from it.

mod clients;
mod customer;
mod narrator;
mod refusal;
mod story;
mod world;

use std::process::ExitCode;

use narrator::Narrator;
use world::World;

/// Watch rules report, encrypt and block, and a person be erased, in one process with no cluster and no root
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    let narrator = &mut Narrator::new();
    narrator.say(
        "Three ordinary Kafka clients, each behind a Topicveil proxy, and a monitor.\n\
         The broker is librdkafka's mock; everything else is what runs in a cluster.\n\n    \
         producer -> demo.customer -> copier -> demo.transform.customer -> consumer",
    )?;
    let world = &mut World::start().await?;
    let told = story::tell(world, narrator).await;
    let stopped = world.stop().await;
    told.and(stopped)?;
    narrator.say(
        "\nEvery step held. `make demo` runs the same story on Kubernetes and Apache Kafka.",
    )?;
    Ok(ExitCode::SUCCESS)
}
