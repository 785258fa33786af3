//! The engine opening a table's envelopes on one thread. It builds no column of what it opens.

use std::fs::{self, File};
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_ipc::reader::FileReader;
use serde_json::Value;
use topicveil_engine::{Generation, Outcome, Schema, Table};

use crate::subject::Subject;

/// `table` is an Arrow file in which every value is an envelope of the keyring's first generation.
pub fn run(table: &Path, keyring: &Path, passes: usize) -> Result<Value> {
    let keyring: Value = serde_json::from_slice(&fs::read(keyring)?)?;
    let material = keyring["generations"][0]["material"]["plain"].clone();
    let reader = Subject::reading(&serde_json::from_value::<Generation>(material)?)?;
    let file = FileReader::try_new(File::open(table)?, None)?;
    let schema = Arc::new(Schema::of_arrow(file.schema().fields())?);
    let batches: Vec<_> = file.collect::<Result<_, _>>()?;
    let values: usize = (batches.iter().map(|it| it.num_rows() * it.num_columns())).sum();
    let mut outcome = Outcome::default();
    for _ in 0..passes {
        let mut opened = 0;
        for batch in &batches {
            let table = Table::new(schema.clone(), batch.clone())?;
            for row in 0..table.len() {
                reader.fetch(table.row(row), &mut outcome)?;
                opened += black_box(&outcome).decrypted();
            }
        }
        ensure!(opened == values, "{opened} of {values} values were opened");
    }
    Ok(values.into())
}
