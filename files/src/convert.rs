//! Writes the records of any number of files as one stream of JSON Lines, CSV or Arrow.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_json::writer::LineDelimited;
use arrow_schema::{DataType, Schema, SchemaRef};
use serde_json::value::RawValue;
use topicveil_engine::connect_payload;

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
        }
    }

    /// Ends the stream, and returns the columns that were asked for and never met.
    pub fn close(mut self, out: &mut dyn Write) -> Result<Vec<String>, FileError> {
        if self.format == OutputFormat::Arrow {
            let mut close = || {
                let writer = &mut self.stream(Arc::new(Schema::empty()))?.1;
                writer.finish().map_err(unwritten)?;
                write_all(out, &[writer.get_ref()])
            };
            close().map_err(|problem| problem.in_file("the output"))?;
        }
        Ok(self.unmet)
    }

    fn stream(
        &mut self,
        schema: SchemaRef,
    ) -> Result<&mut (SchemaRef, StreamWriter<Vec<u8>>), Problem> {
        let stream = match self.arrow.take() {
            Some(stream) => stream,
            None => (
                schema.clone(),
                StreamWriter::try_new(Vec::new(), &schema).map_err(unwritten)?,
            ),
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
                                .filter(|it| it.0.eq_ignore_ascii_case(name))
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
                let records =
                    serde_json::Deserializer::from_slice(lines).into_iter::<serde_json::Value>();
                let all: serde_json::Map<_, _> = records
                    .flatten()
                    .filter_map(|it| it.as_object().cloned())
                    .flatten()
                    .collect();
                push_row(all.keys().map(|name| as_text(name.clone())), &mut out);
                all.into_iter().map(|it| it.0).collect()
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
        let own = match &output {
            Output::Arrow(rows) => rows.schema(),
            Output::Bytes(lines) => Arc::new(
                arrow_json::reader::infer_json_schema(&lines[..], None)
                    .map_err(uneven)?
                    .0,
            ),
        };
        let (schema, writer) = self.stream(own.clone())?;
        let batches = match output {
            Output::Arrow(rows) if own.fields() == schema.fields() => vec![rows],
            Output::Bytes(lines)
                if fits(
                    &DataType::Struct(own.fields().clone()),
                    &DataType::Struct(schema.fields().clone()),
                ) =>
            {
                let reader = arrow_json::ReaderBuilder::new(schema.clone())
                    .with_coerce_primitive(true)
                    .build(&lines[..]);
                reader
                    .and_then(Iterator::collect::<Result<Vec<RecordBatch>, _>>)
                    .map_err(uneven)?
            }
            _ => return Err(uneven(())),
        };
        batches
            .iter()
            .try_for_each(|rows| writer.write(rows))
            .map_err(unwritten)?;
        Ok(std::mem::take(writer.get_mut()))
    }
}

/// Whether values of one type can be stored as another with nothing lost.
fn fits(own: &DataType, chosen: &DataType) -> bool {
    use DataType::{Boolean, Float64, Int64, List, Null, Struct, Utf8};
    match (own, chosen) {
        (Null, _) | (Int64, Float64) | (Boolean | Int64 | Float64, Utf8) => true,
        (List(own), List(chosen)) => fits(own.data_type(), chosen.data_type()),
        (Struct(own), Struct(chosen)) => own.iter().all(|field| {
            chosen
                .find(field.name())
                .is_some_and(|it| fits(field.data_type(), it.1.data_type()))
        }),
        _ => own == chosen,
    }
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
        let bytes = match (self.project(output)?, self.format) {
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
