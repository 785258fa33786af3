//! Each command prints its measurements as JSON. `tests/bench` turns them into ratios.

mod baselines;
mod engine;
mod load;
mod orders;
mod reveal;
mod subject;

use std::io::Write;
use std::path::PathBuf;

use clap::Parser;

use orders::{Codecs, Format};

#[derive(Parser)]
enum Command {
    /// Nanoseconds for each record, of the engine and of its baselines
    Engine {
        repeats: usize,
    },
    /// Writes records to stdout, each after its length in four bytes
    Records {
        format: Format,
        size: usize,
    },
    /// Opens the envelopes of an Arrow file this many times, and prints how many it has
    Reveal {
        table: PathBuf,
        keyring: PathBuf,
        passes: usize,
    },
    Produce(load::Produce),
    Consume(load::Consume),
}

fn main() -> anyhow::Result<()> {
    let measured = match Command::parse() {
        Command::Engine { repeats } => engine::measure(repeats)?,
        Command::Reveal {
            table,
            keyring,
            passes,
        } => reveal::run(&table, &keyring, passes)?,
        Command::Produce(job) => job.run()?,
        Command::Consume(job) => job.run()?,
        Command::Records { format, size } => {
            let mut out = std::io::stdout().lock();
            for record in Codecs::new()?.orders(format, size)? {
                out.write_all(&[&(record.len() as u32).to_be_bytes(), &record[..]].concat())?;
            }
            return Ok(out.flush()?);
        }
    };
    println!("{measured}");
    Ok(())
}
