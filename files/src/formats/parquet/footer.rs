//! Reads a file's footer, and mends what some writers get wrong in it.

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, RowGroupMetaData,
};

use super::{thrift, unreadable};
use crate::error::Problem;
use crate::seekable::Seekable;

/// Most footers are smaller, and then take one request.
const FIRST_READ_BYTES: u64 = 64 << 10;
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// The footer's length, and the magic number.
pub(super) const TAIL_BYTES: usize = 8;
/// Arrow cannot read back the schema that it stores for a deeper column.
const MAX_DEPTH: usize = 61;

fn encrypted() -> Problem {
    Problem::new(
        "it is Parquet with modular encryption, which cannot be read: have its owner write a copy without",
    )
}

pub(super) fn read(file: &dyn Seekable) -> Result<ParquetMetaData, Problem> {
    let size = file.size();
    let end = file.read_range(size.saturating_sub(FIRST_READ_BYTES)..size)?;
    let cut_short = || unreadable("it has no footer, so it is cut short or still being written");
    let (before, length) = match end.split_last_chunk::<TAIL_BYTES>() {
        Some((before, &[a, b, c, d, b'P', b'A', b'R', b'1'])) => {
            (before, u32::from_le_bytes([a, b, c, d]))
        }
        Some((_, [.., b'P', b'A', b'R', b'E'])) => return Err(encrypted()),
        _ => return Err(cut_short()),
    };
    let start = size
        .checked_sub(u64::from(length) + TAIL_BYTES as u64)
        .ok_or_else(cut_short)?;
    let mut bytes = match before.len().checked_sub(length as usize) {
        Some(at) => before[at..].to_vec(),
        None if u64::from(length) > MAX_FOOTER_BYTES => {
            return Err(unreadable(format_args!(
                "its footer is over {} MiB: write fewer row groups",
                MAX_FOOTER_BYTES >> 20
            )));
        }
        None => file.read_range(start..start + u64::from(length))?.into(),
    };
    let oddities = thrift::inspect(&bytes);
    if oddities.is_encrypted {
        return Err(encrypted());
    }
    for at in oddities.foreign_fields {
        thrift::hide_field(&mut bytes[at]);
    }
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    let footer = ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options));
    footer.and_then(|it| mended(&it, start)).map_err(unreadable)
}

fn general(problem: impl Into<String>) -> ParquetError {
    ParquetError::General(problem.into())
}

/// `data_end` is where the footer starts.
fn mended(footer: &ParquetMetaData, data_end: u64) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    if file
        .schema_descr()
        .columns()
        .iter()
        .any(|it| it.path().parts().len() > MAX_DEPTH)
    {
        return Err(general(format!(
            "a column nests over {MAX_DEPTH} deep: flatten it, or store it as JSON text"
        )));
    }
    let mut groups = footer.row_groups().to_vec();
    let data_end = i64::try_from(data_end)?;
    for column in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        mend_offsets(column, data_end)?;
    }
    // Its first releases, which give no version, left a dictionary's header out of the column's size.
    if file.created_by() == Some("parquet-mr") {
        let mut end = data_end;
        for column in groups
            .iter_mut()
            .flat_map(RowGroupMetaData::columns_mut)
            .rev()
        {
            let start = column.byte_range().0.cast_signed();
            let size = column
                .compressed_size()
                .max(std::mem::replace(&mut end, start) - start);
            *column = column
                .clone()
                .into_builder()
                .set_total_compressed_size(size)
                .build()?;
        }
    }
    // Some writers leave the file's own count at zero, and the reader would then give no rows.
    let mut counts = groups.iter().map(RowGroupMetaData::num_rows);
    let rows = counts.try_fold(0_i64, |sum, rows| {
        sum.checked_add(rows).filter(|_| rows >= 0)
    });
    let file = FileMetaData::new(
        file.version(),
        rows.ok_or_else(|| general("its count of rows is damaged"))?,
        file.created_by().map(Into::into),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

fn mend_offsets(column: &mut ColumnChunkMetaData, data_end: i64) -> Result<()> {
    if column.file_path().is_some_and(|it| !it.is_empty()) {
        return Err(general("it is a summary of other files: name those"));
    }
    let (pages, dictionary) = (column.data_page_offset(), column.dictionary_page_offset());
    let real = dictionary.filter(|&it| it > 0 && (it <= pages || pages == 0));
    if real != dictionary {
        *column = column
            .clone()
            .into_builder()
            .set_dictionary_page_offset(real)
            .build()?;
    }
    let (start, size) = (real.unwrap_or(pages), column.compressed_size());
    match start >= 0 && size >= 0 && start.checked_add(size).is_some_and(|end| end <= data_end) {
        true => Ok(()),
        false => Err(general("its footer places a column outside the file")),
    }
}
