//! Takes a column chunk from one file to another without Arrow, so that nothing about its type changes.

use std::collections::HashSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use parquet::basic::{ColumnOrder, Type as Physical};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, ColumnWriterImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedRowGroupWriter;

use super::ranges::{Ranges, range_of};

const BATCH_ROWS: usize = 1024;

fn page_reader(
    ranges: &Ranges,
    group: &RowGroupMetaData,
    leaf: usize,
) -> Result<SerializedPageReader<Ranges>> {
    SerializedPageReader::new(
        Arc::new(ranges.clone()),
        group.column(leaf),
        usize::try_from(group.num_rows())?,
        None,
    )
}

pub(super) fn column_reader(
    ranges: &Ranges,
    group: &RowGroupMetaData,
    leaf: usize,
) -> Result<ColumnReader> {
    let pages = Box::new(page_reader(ranges, group, leaf)?);
    Ok(get_column_reader(
        group.column(leaf).column_descr_ptr(),
        pages,
    ))
}

/// All that [`verbatim`] reads.
pub(super) fn ranges_of(column: &ColumnChunkMetaData) -> impl Iterator<Item = Range<u64>> + use<> {
    let bloom = column
        .bloom_filter_offset()
        .zip(column.bloom_filter_length());
    let bloom = bloom.and_then(|(start, length)| {
        let start = u64::try_from(start).ok()?;
        Some(start..start + u64::try_from(length).ok()?)
    });
    [
        Some(range_of(column)),
        bloom,
        column.column_index_range(),
        column.offset_index_range(),
    ]
    .into_iter()
    .flatten()
}

/// Byte for byte, with its statistics, indexes and bloom filter. `order` is that of its statistics.
pub(super) fn verbatim<W: Write + Send>(
    ranges: &Ranges,
    (group, leaf, order): (&RowGroupMetaData, usize, ColumnOrder),
    to: &mut SerializedRowGroupWriter<W>,
) -> Result<()> {
    let mut metadata = group.column(leaf).clone();
    let read = |range: Option<Range<u64>>| {
        range
            .map(|it| ranges.get_bytes(it.start, usize::try_from(it.end - it.start)?))
            .transpose()
    };
    // These only spare readers work, so one that does not decode is left out.
    let offset_index =
        read(metadata.offset_index_range())?.and_then(|it| decode_offset_index(&it).ok());
    let column_index = read(metadata.column_index_range())?;
    let mut column_index =
        column_index.and_then(|it| decode_column_index(&it, metadata.column_type()).ok());
    let bloom_filter = Sbbf::read_from_column_chunk(&metadata, ranges)
        .ok()
        .flatten();
    if !stays_ordered(&metadata, order) {
        (metadata, column_index) = (metadata.into_builder().clear_statistics().build()?, None);
    }
    let close = ColumnCloseResult {
        bytes_written: metadata.byte_range().1,
        rows_written: group.num_rows().unsigned_abs(),
        column_index: column_index.filter(|_| offset_index.is_some()),
        metadata,
        bloom_filter,
        offset_index,
    };
    to.append_column(ranges, close)
}

/// Readers know the faults of old writers' statistics by the writer's name, which is now ours.
fn stays_ordered(column: &ColumnChunkMetaData, order: ColumnOrder) -> bool {
    let has_nan = match column.statistics() {
        Some(Statistics::Float(it)) => [it.min_opt(), it.max_opt()]
            .into_iter()
            .flatten()
            .any(|it| it.is_nan()),
        Some(Statistics::Double(it)) => [it.min_opt(), it.max_opt()]
            .into_iter()
            .flatten()
            .any(|it| it.is_nan()),
        Some(other) if other.min_bytes_opt().is_none() && other.max_bytes_opt().is_none() => {
            return true;
        }
        _ => false,
    };
    let is_usual = matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_))
        && !has_nan
        && column.column_type() != Physical::INT96;
    (is_usual
        || matches!(
            order,
            ColumnOrder::IEEE_754_TOTAL_ORDER | ColumnOrder::INT96_TIMESTAMP_ORDER
        ))
        && !column
            .statistics()
            .is_some_and(Statistics::is_min_max_deprecated)
}

/// Whether its dictionary has a value that none of its rows has. Writers of categories put all of them
/// in every row group, so that may be what a rule has removed from another. With `only_json`, it is taken
/// not to unless there may be JSON in it.
pub(super) fn has_unused_values(
    ranges: &Ranges,
    (group, leaf): (&RowGroupMetaData, usize),
    only_json: bool,
) -> Result<bool> {
    if group.column(leaf).column_type() != Physical::BYTE_ARRAY {
        return Ok(false);
    }
    let mut pages = page_reader(ranges, group, leaf)?;
    if !pages.peek_next_page()?.is_some_and(|it| it.is_dict) {
        return Ok(false);
    }
    let (
        Some(Page::DictionaryPage {
            buf, num_values, ..
        }),
        ColumnReader::ByteArrayColumnReader(mut reader),
    ) = (pages.get_next_page()?, column_reader(ranges, group, leaf)?)
    else {
        return Ok(true);
    };
    if only_json && memmem::find(&buf, b"\":").is_none() {
        return Ok(false);
    }
    // Values that come from the dictionary point into it.
    let mut used = HashSet::new();
    while used.len() < num_values as usize {
        let (mut levels, mut repeats, mut values) = Default::default();
        if reader
            .read_records(
                BATCH_ROWS,
                Some(&mut levels),
                Some(&mut repeats),
                &mut values,
            )?
            .2
            == 0
        {
            return Ok(true);
        }
        used.extend(values.iter().map(|it| it.data().as_ptr()));
    }
    Ok(false)
}

/// Encodes again the rows that are `kept`, which has an entry for each.
pub(super) fn filtered<W: Write + Send>(
    reader: ColumnReader,
    kept: &[bool],
    to: &mut SerializedRowGroupWriter<W>,
) -> Result<()> {
    use {ColumnReader::*, ColumnWriter::*};
    let other_column = || ParquetError::General("a column is not of its schema's type".into());
    let mut writer = to.next_column()?.ok_or_else(other_column)?;
    match (reader, writer.untyped()) {
        (BoolColumnReader(from), BoolColumnWriter(to)) => copy_rows(from, kept, to),
        (Int32ColumnReader(from), Int32ColumnWriter(to)) => copy_rows(from, kept, to),
        (Int64ColumnReader(from), Int64ColumnWriter(to)) => copy_rows(from, kept, to),
        (Int96ColumnReader(from), Int96ColumnWriter(to)) => copy_rows(from, kept, to),
        (FloatColumnReader(from), FloatColumnWriter(to)) => copy_rows(from, kept, to),
        (DoubleColumnReader(from), DoubleColumnWriter(to)) => copy_rows(from, kept, to),
        (ByteArrayColumnReader(from), ByteArrayColumnWriter(to)) => copy_rows(from, kept, to),
        (FixedLenByteArrayColumnReader(from), FixedLenByteArrayColumnWriter(to)) => {
            copy_rows(from, kept, to)
        }
        _ => Err(other_column()),
    }?;
    writer.close()
}

fn copy_rows<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    kept: &[bool],
    writer: &mut ColumnWriterImpl<T>,
) -> Result<()> {
    let column = writer.get_descriptor().clone();
    let miscounted = || ParquetError::General("its columns differ in their number of rows".into());
    let (mut rows, mut is_kept) = (kept.iter(), false);
    loop {
        let (mut levels, mut repeats, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (.., count) = reader.read_records(
            BATCH_ROWS,
            Some(&mut levels),
            Some(&mut repeats),
            &mut values,
        )?;
        if count == 0 {
            return rows.next().map_or(Ok(()), |_| Err(miscounted()));
        }
        let (mut kept_levels, mut kept_repeats, mut kept_values) =
            (Vec::new(), Vec::new(), Vec::new());
        let mut values = values.into_iter();
        for at in 0..count {
            let (level, repeat) = (levels.get(at).copied(), repeats.get(at).copied());
            if repeat.unwrap_or(0) == 0 {
                is_kept = *rows.next().ok_or_else(miscounted)?;
            }
            let value = (level.unwrap_or(0) == column.max_def_level())
                .then(|| values.next())
                .flatten();
            if is_kept {
                kept_levels.extend(level);
                kept_repeats.extend(repeat);
                kept_values.extend(value);
            }
        }
        if !kept_levels.is_empty() || !kept_values.is_empty() {
            let levels = (column.max_def_level() > 0).then_some(&kept_levels[..]);
            let repeats = (column.max_rep_level() > 0).then_some(&kept_repeats[..]);
            writer.write_batch(&kept_values, levels, repeats)?;
        }
    }
}
