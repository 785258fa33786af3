//! Writes the records of any number of files as one stream of JSON Lines, CSV or Arrow.

mod arrow_types;
mod far_times;
mod json_types;
mod sampler;

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, StructArray};
use arrow_ipc::writer::StreamWriter;
use arrow_json::writer::LineDelimited;
use arrow_schema::{DataType, Schema, SchemaRef};
use serde_json::value::RawValue;
use topicveil_engine::connect_payload;

pub use self::sampler::SchemaSampler;
use crate::FileError;
use crate::chunk::{Output, Sink, write_all};
use crate::error::Problem;
use crate::formats::write_cell;
use crate::json_lines::non_finite_as_null;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    JsonLines,
    Csv,
    Arrow,
}

pub struct Converter {
    format: OutputFormat,
    /// Empty for all.
    pub(crate) columns: Vec<String>,
    /// Those of `columns` that no record has had.
    unmet: Vec<String>,
    header: Option<Vec<String>>,
    arrow: Option<(SchemaRef, StreamWriter<Vec<u8>>)>,
    /// Without it, the first records decide.
    schema: Option<SchemaRef>,
    /// With it, nothing is written.
    sample: Option<sampler::Sample>,
    rows: u64,
}

type Object<'a> = HashMap<String, &'a RawValue>;

fn records(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty() && *line != b"null")
}

fn object(record: &[u8]) -> Result<Object<'_>, Problem> {
    serde_json::from_slice(record)
        .map_err(|_| Problem::new("a record is not a JSON object, so it has no columns"))
}

/// Arrow's own text would quote the value.
fn uneven<E>(_: E) -> Problem {
    Problem::new(
        "a record does not have the columns or types of the first ones: choose some with --columns, or write JSON Lines",
    )
}

fn too_wide() -> Problem {
    Problem::new(format!(
        "the records have more than {} columns: choose some",
        json_types::MAX_FIELDS
    ))
}

fn unwritten(error: arrow_schema::ArrowError) -> Problem {
    Problem::Write(io::Error::other(error))
}

impl Converter {
    pub fn new(format: OutputFormat, columns: Vec<String>) -> Self {
        Self {
            format,
            unmet: columns.clone(),
            columns,
            header: None,
            arrow: None,
            schema: None,
            sample: None,
            rows: 0,
        }
    }

    /// Arrow gets exactly this schema, and CSV its columns, whatever the first records hold.
    pub fn with_schema(self, schema: SchemaRef) -> Self {
        Self {
            schema: Some(schema),
            ..self
        }
    }

    /// How many records it has written.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// For whole lines of JSON that come from no file.
    pub fn write_lines(&mut self, lines: Vec<u8>, out: &mut dyn Write) -> Result<(), FileError> {
        let written = self.write(Output::Bytes(lines), out);
        written.map_err(|problem| problem.in_file("the records"))
    }

    /// Ends the stream, and returns the columns that were asked for and never met.
    pub fn close(mut self, out: &mut dyn Write) -> Result<Vec<String>, FileError> {
        if self.format == OutputFormat::Arrow {
            let mut close = || {
                let writer = &mut self.stream(|| Ok(Arc::new(Schema::empty())))?.1;
                writer.finish().map_err(unwritten)?;
                write_all(out, &[writer.get_ref()])
            };
            close().map_err(|problem| problem.in_file("the output"))?;
        }
        Ok(self.unmet)
    }

    fn stream(
        &mut self,
        own: impl FnOnce() -> Result<SchemaRef, Problem>,
    ) -> Result<&mut (SchemaRef, StreamWriter<Vec<u8>>), Problem> {
        let stream = match self.arrow.take() {
            Some(stream) => stream,
            None => {
                let schema = self.schema.clone().map_or_else(own, Ok)?;
                let writer = StreamWriter::try_new(Vec::new(), &schema).map_err(unwritten)?;
                (schema, writer)
            }
        };
        Ok(self.arrow.insert(stream))
    }

    fn project(&mut self, output: Output) -> Result<Output, Problem> {
        match output {
            _ if self.columns.is_empty() => Ok(output),
            Output::Arrow(rows) => {
                let found: Vec<_> = self
                    .columns
                    .iter()
                    .filter_map(|name| rows.schema().index_of(name).ok())
                    .collect();
                self.unmet
                    .retain(|name| rows.column_by_name(name).is_none());
                rows.project(&found).map(Output::Arrow).map_err(uneven)
            }
            Output::Bytes(lines) => {
                let mut out = String::new();
                for record in records(&lines) {
                    // As in a rule, a row's own `payload` comes before that of Connect's wrapper.
                    let row = connect_payload(record).and_then(|it| object(it).ok());
                    let mut object = object(record)?;
                    object.extend(row.unwrap_or_default());
                    let find = |name: &String| {
                        object.get(name).or_else(|| {
                            object
                                .iter()
                                .filter(|it| {
                                    it.0.eq_ignore_ascii_case(name) && !self.columns.contains(it.0)
                                })
                                .min_by_key(|it| it.0)
                                .map(|it| it.1)
                        })
                    };
                    self.unmet.retain(|name| find(name).is_none());
                    let members = self.columns.iter().map(|name| {
                        format!(
                            "{}:{}",
                            serde_json::json!(name),
                            find(name).map_or("null", |it| it.get())
                        )
                    });
                    out += &format!("{{{}}}\n", members.collect::<Vec<_>>().join(","));
                }
                Ok(Output::Bytes(out.into()))
            }
        }
    }

    fn csv(&mut self, lines: &[u8]) -> Result<Vec<u8>, Problem> {
        let mut out = Vec::new();
        let header = match self.header.take() {
            Some(header) => header,
            None => {
                let fields = match &self.schema {
                    Some(schema) => schema.fields().clone(),
                    None => json_types::infer(records(lines)).ok_or_else(too_wide)?,
                };
                let names: Vec<_> = fields.iter().map(|it| it.name().clone()).collect();
                push_row(names.iter().cloned().map(as_text), &mut out);
                names
            }
        };
        let header = self.header.insert(header);
        for record in records(lines) {
            let mut object = object(record)?;
            let cell = |name| match object.remove(name).map_or("null", RawValue::get) {
                "null" => String::new(),
                json => serde_json::from_str(json).map_or_else(|_| json.into(), as_text),
            };
            push_row(header.iter().map(cell), &mut out);
            object.is_empty().then_some(()).ok_or_else(|| uneven(()))?;
        }
        Ok(out)
    }

    fn arrow(&mut self, output: Output) -> Result<Vec<u8>, Problem> {
        let (schema, writer) = self.stream(|| match &output {
            Output::Arrow(rows) => Ok(rows.schema()),
            Output::Bytes(lines) => {
                let fields = json_types::infer(records(lines)).ok_or_else(too_wide)?;
                Ok(Schema::new(fields).into())
            }
        })?;
        let batches = match output {
            Output::Arrow(rows) if rows.schema().fields() == schema.fields() => vec![rows],
            Output::Arrow(rows) => vec![conform(rows, schema).ok_or_else(|| uneven(()))?],
            Output::Bytes(lines) => decode(&lines, schema).ok_or_else(|| uneven(()))?,
        };
        batches
            .iter()
            .try_for_each(|rows| writer.write(rows))
            .map_err(unwritten)?;
        Ok(std::mem::take(writer.get_mut()))
    }
}

fn conform(rows: RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    let rows = arrow_types::conform(&StructArray::from(rows), schema.fields())?;
    RecordBatch::try_new_with_options(schema.clone(), rows.into_parts().1, &options).ok()
}

fn decode(lines: &[u8], schema: &SchemaRef) -> Option<Vec<RecordBatch>> {
    let row = DataType::Struct(schema.fields().clone());
    let mut conformed = String::with_capacity(lines.len());
    for record in records(lines) {
        json_types::conform(str::from_utf8(record).ok()?, &row, &mut conformed)?;
        conformed.push('\n');
    }
    let reader = arrow_json::ReaderBuilder::new(schema.clone()).build(conformed.as_bytes());
    reader.and_then(Iterator::collect).ok()
}

/// A spreadsheet would run it as a formula, unless it is only a number or a phone number.
fn as_text(text: String) -> String {
    let is_formula = text.starts_with(['=', '@', '\t', '\r'])
        || (text.starts_with(['+', '-']) && text.contains(char::is_alphabetic));
    if is_formula { format!("'{text}") } else { text }
}

fn push_row(cells: impl ExactSizeIterator<Item = String>, out: &mut Vec<u8>) {
    let is_alone = cells.len() == 1;
    for (index, cell) in cells.enumerate() {
        out.extend((index > 0).then_some(b','));
        write_cell(cell.as_bytes(), b',', is_alone && cell.is_empty(), out);
    }
    out.push(b'\n');
}

fn json_lines(output: Output) -> Result<Vec<u8>, Problem> {
    let rows = match output {
        Output::Bytes(lines) => return Ok(lines),
        Output::Arrow(rows) => rows,
    };
    let mut writer = arrow_json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(far_times::factory())
        .build::<_, LineDelimited>(Vec::new());
    writer.write(&rows).map_err(|_| Problem::new("a column's type cannot be written as text: leave it out with --columns, or write Arrow"))?;
    Ok(writer.into_inner())
}

impl Sink for Converter {
    fn write(&mut self, output: Output, out: &mut dyn Write) -> Result<(), Problem> {
        let is_parsed = self.format != OutputFormat::JsonLines || !self.columns.is_empty();
        let output = match output {
            Output::Bytes(lines) if is_parsed => Output::Bytes(non_finite_as_null(&lines).into()),
            output => output,
        };
        let output = self.project(output)?;
        if let Some(sample) = &mut self.sample {
            return sample.add(output);
        }
        self.rows += match &output {
            Output::Bytes(lines) => memchr::memchr_iter(b'\n', lines).count(),
            Output::Arrow(rows) => rows.num_rows(),
        } as u64;
        let bytes = match (output, self.format) {
            (Output::Bytes(lines), _) if lines.is_empty() => lines,
            (output, OutputFormat::Arrow) => self.arrow(output)?,
            (Output::Arrow(rows), _) if rows.num_rows() == 0 => Vec::new(),
            (output, OutputFormat::JsonLines) => json_lines(output)?,
            (output, OutputFormat::Csv) => self.csv(&json_lines(output)?)?,
        };
        write_all(out, &[&bytes])
    }

    fn finish(&mut self, _: &mut dyn Write) -> Result<(), Problem> {
        Ok(())
    }
}
