//! Writes a file again, row group for row group.
//!
//! A column is encoded from Arrow only once a rule has changed it in that row group. The others come from
//! the old file when the group is complete: byte for byte, or less the rows that have gone.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{DataType, Schema};
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaDataWriter, SortingColumn};
use parquet::file::writer::SerializedFileWriter;

use super::footer::TAIL_BYTES;
use super::group::{Group, MAX_WAITING_BYTES, encode};
use super::layout::{Layout, Origin, suits_dictionary};
use super::outlet::Outlet;
use super::ranges::Ranges;
use super::reader::Projection;
use super::spill::Spill;
use super::writer::unwritten;
use super::{copy, key_values, unreadable};
use crate::batches::leaves::{self, Leaf};
use crate::batches::metadata::{Fate, without_values};
use crate::batches::plan::Plan;
use crate::chunk::{Output, Sink, write_all};
use crate::error::Problem;

/// What the rules have made of a chunk, beside its rows.
pub(super) struct Piece {
    pub group: usize,
    /// None if all rows are.
    pub kept: Option<BooleanArray>,
    /// For each leaf that the rows have.
    pub changed: Vec<bool>,
}

/// Chunks are rendered in any order and written in order, so the earliest piece is that of the next rows.
#[derive(Clone, Default)]
pub(super) struct Pieces(Arc<Mutex<BTreeMap<u64, Piece>>>);

impl Pieces {
    pub fn add(&self, first_number: u64, piece: Piece) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(first_number, piece);
    }

    fn next(&self) -> Option<Piece> {
        Some(
            self.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .pop_first()?
                .1,
        )
    }
}

/// Costs nothing until it is written to, which most readers never do.
pub(super) struct Rewriter {
    source: Projection,
    plan: Arc<Plan>,
    pieces: Pieces,
    /// Those that the rows have, as indexes into all of the file's.
    decoded_leaves: Vec<usize>,
    begun: Option<NewFile>,
}

impl Rewriter {
    pub fn new(source: Projection, plan: Arc<Plan>, pieces: Pieces) -> Self {
        Self {
            source,
            plan,
            pieces,
            decoded_leaves: Vec::new(),
            begun: None,
        }
    }

    /// `source` has all of the file's columns, and `decoded` those that rules may change.
    pub fn for_rows_of(self, decoded: &Projection) -> Self {
        Self {
            decoded_leaves: decoded.leaves.clone(),
            ..self
        }
    }

    fn file(&mut self) -> Result<&mut NewFile, Problem> {
        let file = match self.begun.take() {
            Some(file) => file,
            None => NewFile::new(
                self.source.clone(),
                self.plan.clone(),
                self.decoded_leaves.clone(),
            )
            .map_err(Problem::new)?,
        };
        Ok(self.begun.insert(file))
    }
}

impl Sink for Rewriter {
    fn write(&mut self, output: Output, out: &mut dyn Write) -> Result<(), Problem> {
        match (output, self.pieces.next()) {
            (Output::Arrow(rows), Some(piece)) => self.file()?.add(rows, &piece, out),
            (Output::Arrow(rows), None) if rows.num_rows() == 0 => Ok(()),
            _ => Err(Problem::new("its records cannot be written as Parquet")),
        }
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Problem> {
        self.file()?.finish(out)
    }

    fn has_dropped_listed_values(&self) -> bool {
        let has_dropped =
            |file: &NewFile| (0..file.leaves.len()).any(|it| file.may_list_chosen(it));
        self.begun.as_ref().is_some_and(has_dropped)
    }
}

struct NewFile {
    source: Projection,
    plan: Arc<Plan>,
    leaves: Vec<Leaf>,
    decoded_leaves: Vec<usize>,
    origins: Vec<Origin>,
    ranges: Ranges,
    writer: SerializedFileWriter<Outlet>,
    factory: ArrowRowGroupWriterFactory,
    group: Option<Group>,
    /// For each leaf, in any row group so far.
    has_changed: Vec<bool>,
    was_encoded: Vec<bool>,
    /// For each leaf, whether it lists values that its rows may not have.
    is_stale: Vec<bool>,
    /// For each row group that has been written.
    sort_orders: Vec<Option<Vec<SortingColumn>>>,
}

impl NewFile {
    fn new(source: Projection, plan: Arc<Plan>, decoded_leaves: Vec<usize>) -> Result<Self> {
        let file = &source.file;
        let layout = Layout::new(file, &plan)?;
        let properties = Arc::new(layout.properties(file));
        let writer = SerializedFileWriter::new(Outlet::default(), layout.schema, properties)?;
        // Columns that folders add are not the file's.
        let own = Schema::new(plan.rendered.fields()[..source.fields.len()].to_vec());
        let leaves = leaves::of(own.fields());
        let factory = ArrowRowGroupWriterFactory::try_new(&writer, Arc::new(own))?;
        let chunks = file
            .footer
            .row_groups()
            .iter()
            .flat_map(|it| it.columns().iter().enumerate());
        let copied = chunks.filter(|it| layout.origins[it.0] != Origin::Arrow);
        Ok(Self {
            ranges: Ranges::new(
                file.bytes.clone(),
                copied.flat_map(|it| copy::ranges_of(it.1)),
                1,
            ),
            has_changed: vec![false; leaves.len()],
            was_encoded: vec![false; leaves.len()],
            is_stale: leaves
                .iter()
                .map(|it| without_values(&it.field).is_some())
                .collect(),
            factory: factory.with_page_store_factory(Arc::new(Spill::default())),
            origins: layout.origins,
            group: None,
            sort_orders: Vec::new(),
            source,
            plan,
            leaves,
            decoded_leaves,
            writer,
        })
    }

    fn add(
        &mut self,
        rows: RecordBatch,
        piece: &Piece,
        out: &mut dyn Write,
    ) -> Result<(), Problem> {
        if let Some(group) = self.group.take_if(|it| it.index != piece.group) {
            self.write_group(group, out)?;
        }
        let mut group = match self.group.take() {
            Some(group) => group,
            None => Group {
                index: piece.group,
                kept: Vec::new(),
                encoders: self
                    .factory
                    .create_column_writers(self.sort_orders.len())
                    .map_err(unwritten)?,
                encoded: self.origins.iter().map(|&it| it == Origin::Arrow).collect(),
                changed: vec![false; self.leaves.len()],
                waiting: Vec::new(),
                waiting_bytes: 0,
            },
        };
        for (&leaf, _) in self
            .decoded_leaves
            .iter()
            .zip(&piece.changed)
            .filter(|it| *it.1)
        {
            if !group.encoded[leaf] {
                self.catch_up(&mut group, leaf)?;
            }
            (group.changed[leaf], self.has_changed[leaf]) = (true, true);
        }
        match &piece.kept {
            Some(kept) => group.kept.extend(kept.values()),
            None => group.kept.resize(group.kept.len() + rows.num_rows(), true),
        }
        if group.encoded.contains(&true) && rows.num_rows() > 0 {
            group.waiting_bytes += rows.get_array_memory_size();
            group.waiting.push(rows);
        }
        if group.waiting_bytes >= MAX_WAITING_BYTES {
            group
                .encode_waiting(&self.leaves, &self.decoded_leaves)
                .map_err(unwritten)?;
        }
        self.group = Some(group);
        Ok(())
    }

    /// Starts to encode a leaf, from the rows of its group that have gone by unchanged.
    fn catch_up(&self, group: &mut Group, leaf: usize) -> Result<(), Problem> {
        let root = self.leaves[leaf].root;
        let field = self.plan.rendered.field(root);
        if self.origins[leaf] == Origin::OldFile {
            return Err(Problem::new(format!(
                "a rule changes the column {:?}, whose type cannot be written as it is: name that column in the rule's `field`",
                field.name()
            )));
        }
        group
            .encode_waiting(&self.leaves, &self.decoded_leaves)
            .map_err(unwritten)?;
        group.encoded[leaf] = true;
        let own = self.leaves.partition_point(|it| it.root < root)
            ..self.leaves.partition_point(|it| it.root <= root);
        let chosen: Vec<_> = own.clone().map(|it| it == leaf).collect();
        let (mut batches, mut kept) = (
            self.source
                .read_leaves(vec![group.index], own.clone().collect()),
            &group.kept[..],
        );
        while !kept.is_empty() {
            let rows = batches
                .next()
                .ok_or_else(|| unreadable("it changed while it was read"))??
                .rows;
            let own_kept = kept
                .split_off(..kept.len().min(rows.num_rows()))
                .unwrap_or_default();
            let array = rows.column(0).slice(0, own_kept.len());
            let array = arrow_select::filter::filter(&array, &own_kept.to_vec().into())
                .map_err(unreadable)?;
            encode(
                &self.source.fields[root],
                &array,
                &mut group.encoders[own.clone()],
                &chosen,
            )
            .map_err(unwritten)?;
        }
        Ok(())
    }

    /// Writers of categories list all of them in every file, so one with no row to purge may name the person.
    fn may_list_chosen(&self, leaf: usize) -> bool {
        let name = self.leaves[leaf].name.as_ref();
        self.is_stale[leaf] && name.is_some_and(|it| self.plan.searched_names.contains(it))
    }

    fn write_group(&mut self, group: Group, out: &mut dyn Write) -> Result<(), Problem> {
        if !group.kept.contains(&true) {
            return Ok(());
        }
        let order = self
            .source
            .file
            .footer
            .row_group(group.index)
            .sorting_columns()
            .into_iter()
            .flatten();
        let holds = |it: &&SortingColumn| {
            usize::try_from(it.column_idx).is_ok_and(|leaf| {
                group.changed.get(leaf) == Some(&false) && self.plan.fates[leaf] <= Fate::Changed
            })
        };
        let order: Vec<_> = order.take_while(holds).cloned().collect();
        self.sort_orders
            .push(Some(order).filter(|it| !it.is_empty()));

        let (sender, receiver) = sync_channel(2);
        let (written, encoded) = std::thread::scope(|scope| {
            let encoding = scope.spawn(|| {
                self.writer.inner_mut().sender = Some(sender);
                let encoded =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.append(group)));
                self.writer.inner_mut().sender = None;
                encoded.ok()
            });
            let written = receiver
                .into_iter()
                .try_for_each(|bytes| write_all(out, &[&bytes]));
            (written, encoding.join().ok().flatten())
        });
        written?;
        let encoded = encoded
            .ok_or_else(|| unreadable("it is damaged in a way that its decoder did not foresee"))?;
        encoded.map_err(|error| self.ranges.explain(error))
    }

    fn append(&mut self, mut group: Group) -> Result<()> {
        group.encode_waiting(&self.leaves, &self.decoded_leaves)?;
        let (footer, ranges) = (&self.source.file.footer, &self.ranges);
        let (old, is_whole) = (footer.row_group(group.index), !group.kept.contains(&false));
        let columns = self.writer.schema_descr().columns().to_vec();
        let mut new = self.writer.next_row_group()?;
        for (leaf, encoder) in group.encoders.into_iter().enumerate() {
            if group.encoded[leaf] {
                self.was_encoded[leaf] = true;
                encoder.close()?.append_to_row_group(&mut new)?;
                continue;
            }
            ranges.release_before(old.column(leaf).byte_range().0);
            let is_kept = self.plan.fates[leaf] == Fate::Kept;
            let is_category = matches!(
                self.leaves[leaf].field.data_type(),
                DataType::Dictionary(..)
            );
            // Unused values cannot be counted where some pages do without the dictionary.
            let is_in_doubt = is_category && !is_kept && !suits_dictionary(old.column(leaf));
            let is_stale = is_whole
                && self.plan.columns[self.leaves[leaf].root].may_lose_values
                && (is_in_doubt || copy::has_unused_values(ranges, (old, leaf), is_kept)?);
            self.is_stale[leaf] |= is_stale;
            if is_whole && !is_stale && *columns[leaf] == *old.column(leaf).column_descr() {
                copy::verbatim(
                    ranges,
                    (old, leaf, footer.file_metadata().column_order(leaf)),
                    &mut new,
                )?;
            } else {
                self.was_encoded[leaf] = true;
                copy::filtered(
                    copy::column_reader(ranges, old, leaf)?,
                    &group.kept,
                    &mut new,
                )?;
            }
        }
        new.close().map(drop)
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Problem> {
        if let Some(group) = self.group.take() {
            self.write_group(group, out)?;
        }
        let (file, footer) = (&self.source.file, self.writer.finish().map_err(unwritten)?);
        let has_lost_rows =
            footer.file_metadata().num_rows() != file.footer.file_metadata().num_rows();
        if has_lost_rows && key_values::range_index(file).is_some() {
            return Err(Problem::new(
                "pandas stored its index as a range, which would be lost with a row: save it with index=True",
            ));
        }
        let fates = self
            .has_changed
            .iter()
            .zip(&self.plan.fates)
            .enumerate()
            .map(|(leaf, (&has_changed, &fate))| match fate {
                Fate::Restored | Fate::Widened => fate,
                _ if has_changed => Fate::Changed,
                _ if has_lost_rows || self.may_list_chosen(leaf) => Fate::Thinned,
                _ => Fate::Kept,
            });
        let entries = key_values::updated(
            file,
            &self.plan,
            (&fates.collect::<Vec<_>>(), &self.origins),
            &self.was_encoded,
        );

        // The library wants these before the first row, so its footer gives way to one that has them.
        let groups = footer.row_groups().iter().zip(&self.sort_orders);
        let groups = groups.map(|(group, order)| {
            group
                .clone()
                .into_builder()
                .set_sorting_columns(order.clone())
                .build()
        });
        let groups = groups.collect::<Result<_>>().map_err(unwritten)?;
        let footer = footer
            .into_builder()
            .set_page_index(None)
            .set_row_groups(groups);
        let footer = footer
            .set_key_value_metadata(Some(entries).filter(|it| !it.is_empty()))
            .build();
        let bytes = &mut self.writer.inner_mut().bytes;
        if let Some(&[a, b, c, d, ..]) = bytes.last_chunk::<TAIL_BYTES>() {
            bytes.truncate(bytes.len() - TAIL_BYTES - u32::from_le_bytes([a, b, c, d]) as usize);
        }
        ParquetMetaDataWriter::new(&mut *bytes, &footer)
            .finish()
            .map_err(unwritten)?;
        write_all(out, &[bytes])
    }
}
