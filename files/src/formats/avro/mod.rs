//! Avro container files. The codec and all metadata stay as they are, and so does the schema, unless a
//! field has to become a string for its envelopes or gets its type back.

mod container;
mod json;
mod schemas;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use topicveil_engine::Schema;

use self::container::{Block, Header, damaged};
use self::schemas::Schemas;
use super::as_spelled;
use crate::batches::evidence::MAX_READ_AHEAD_ROWS;
use crate::chunk::{ByteSink, Chunk, Entry, Output, Records, Results, Source, State};
use crate::error::Problem;
use crate::{Input, Task};

const MAX_READ_AHEAD_BYTES: usize = 4 << 20;

struct Container {
    header: Header,
    schemas: Schemas,
}

struct AvroChunk {
    container: Arc<Container>,
    block: Block,
}

pub(super) fn open(input: Input, names: &[&str], task: Option<&Task>) -> Result<Source, Problem> {
    let Input {
        mut reader,
        partitions,
        ..
    } = input;
    let partitions = as_spelled(&partitions, names);
    let header = Header::read(&mut reader)?;
    // Envelopes name the types that their fields get back, which the header has to give first.
    let (mut ahead, mut number, mut bytes) = (VecDeque::new(), 1, 0);
    while matches!(task, Some(Task::Reveal(..)))
        && number <= MAX_READ_AHEAD_ROWS as u64
        && bytes < MAX_READ_AHEAD_BYTES
    {
        let read = header.read_block(&mut reader, number).transpose();
        let size = read
            .iter()
            .flatten()
            .map(|it| (it.numbers.end, bytes + size_of::<Block>() + it.bytes.len()))
            .next();
        ahead.extend(read);
        let Some(size) = size else { break };
        (number, bytes) = size;
    }
    let schemas = Schemas::new(&header, &partitions, task, ahead.iter().flatten())?;
    let head = header.with_schema(&schemas.text);
    let container = Arc::new(Container { header, schemas });
    let next = move || {
        let block = match ahead.pop_front() {
            Some(block) => Some(block?),
            None => container.header.read_block(&mut reader, number)?,
        };
        Ok(block.map(|block| {
            number = block.numbers.end;
            AvroChunk {
                container: container.clone(),
                block,
            }
        }))
    };
    Ok(Source::new(
        next,
        ByteSink {
            head,
            ..ByteSink::default()
        },
    ))
}

/// The datums of a block that has been decompressed.
fn split(schema: &Schema, numbers: Range<u64>, bytes: &[u8]) -> Result<Vec<Entry>, Problem> {
    let (mut entries, mut end) = (Vec::new(), 0);
    for number in numbers {
        let length = schema
            .measure(&bytes[end..])
            .map_err(|cause| Problem::at(number, cause))?;
        end += length;
        entries.push(Entry {
            number,
            range: end - length..end,
            state: State::Value,
        });
    }
    (end == bytes.len()).then_some(entries).ok_or_else(damaged)
}

impl Chunk for AvroChunk {
    fn size(&self) -> u64 {
        self.block.bytes.len() as u64
    }

    fn records(&mut self) -> Result<Records, Problem> {
        let (Container { header, schemas }, numbers) =
            (&*self.container, self.block.numbers.clone());
        let block = Block {
            numbers: numbers.clone(),
            bytes: std::mem::take(&mut self.block.bytes),
        };
        let bytes = header.decompress(block)?;
        let entries = split(&schemas.stored, numbers, &bytes)?;
        schemas.records(bytes, entries)
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let (mut count, mut datums) = (0, Vec::new());
        for record in results.kept() {
            datums.extend_from_slice(&self.container.schemas.output(&record, false)?.0);
            count += 1;
        }
        self.container
            .header
            .write_block(count, datums)
            .map(Output::Bytes)
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        let schemas = &self.container.schemas;
        let records = results.kept().map(|record| {
            let (datum, partitions) = schemas.output(&record, true)?;
            Ok((record.entry.number, datum, partitions))
        });
        json::lines(&schemas.text, &schemas.partitions, records).map(Output::Bytes)
    }
}
