//! The reader and writer of each kind of file.

mod avro;
mod csv;
mod csv_dialect;
mod json;
mod lines;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod pushdown;

pub(crate) use csv::write_cell;
pub use csv_dialect::Dialect;
pub(crate) use pushdown::Pushdown;

use crate::chunk::Source;
use crate::error::Problem;
use crate::partitions::{Partition, spelled};
use crate::{Format, Input};

fn as_spelled(partitions: &[Partition], names: &[&str]) -> Vec<Partition> {
    let respell = |(column, value): &Partition| (spelled(column, names), value.clone());
    partitions.iter().map(respell).collect()
}

impl Format {
    /// `names` are the fields that rules and conditions spell.
    pub(crate) fn open(
        self,
        mut input: Input,
        dialect: Dialect,
        names: &[&str],
        pushdown: &Pushdown,
    ) -> Result<Source, Problem> {
        if let Self::JsonLines | Self::Json = self {
            input.partitions = as_spelled(&input.partitions, names);
        }
        match self {
            Self::JsonLines => Ok(lines::open_json(input)),
            Self::Text => lines::open_text(input),
            Self::Json => json::open(input),
            Self::Csv => csv::open(input, dialect, names),
            Self::Avro => avro::open(input, names, pushdown.task),
            #[cfg(feature = "parquet")]
            Self::Parquet => parquet::open(input, names, pushdown),
            #[cfg(not(feature = "parquet"))]
            Self::Parquet => Err(Problem::new(
                "it is Parquet, which this build cannot read: read it as Arrow first",
            )),
        }
    }
}
