//! What other programs have noted in a file's footer.

use arrow_cast::base64::{BASE64_STANDARD, Engine};
use arrow_ipc::convert::try_schema_from_ipc_buffer;
use arrow_schema::{DataType, Field, Fields, Schema};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::file::metadata::KeyValue;

use super::layout::{GEOMETRY_KEY, Origin, geometry_note, is_unknown};
use super::reader::ParquetFile;
use super::types::json_metadata;
use crate::Task;
use crate::batches::leaves;
use crate::batches::metadata::{self, Fate, GEO, without_values};
use crate::batches::plan::{Plan, fates_of_roots};

/// In a field's metadata, it makes Arrow write a time of day as one in UTC.
const UTC_KEY: &str = "adjusted_to_utc";

/// Its writer's own, which has hints that our reader does not apply.
fn stored_fields(file: &ParquetFile) -> Option<Fields> {
    let entries = file.footer.file_metadata().key_value_metadata()?;
    let text = entries
        .iter()
        .find(|it| it.key == ARROW_SCHEMA_META_KEY)?
        .value
        .as_ref()?;
    let fields = try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).ok()?)
        .ok()?
        .fields;
    (leaves::of(&fields).len() == leaves::of(file.usual.fields()).len()).then_some(fields)
}

/// The footer's entries, given what has become of each leaf.
pub(super) fn updated(
    file: &ParquetFile,
    plan: &Plan,
    (fates, origins): (&[Fate], &[Origin]),
    was_encoded: &[bool],
) -> Vec<KeyValue> {
    let (old, rendered) = (
        file.footer.file_metadata(),
        leaves::of(plan.rendered.fields()),
    );
    let metadata = metadata::updated(
        file.usual.metadata(),
        &fates_of_roots(file.usual.fields(), fates),
    );
    let stored = stored_fields(file).unwrap_or_else(|| file.usual.fields().clone());
    let mut has_lost_order = false;
    let fields = leaves::replaced(&stored, |leaf, usual| {
        // A dictionary that is made again has its values in the order of the rows.
        let loses_order = was_encoded[leaf] && usual.dict_is_ordered() == Some(true);
        has_lost_order |= loses_order;
        let is_dictionary = matches!(usual.data_type(), DataType::Dictionary(..));
        if origins[leaf] != Origin::Arrow && !(is_dictionary && fates[leaf] == Fate::Changed) {
            // A list of an enum's values is read by no rule, whatever the rows have held.
            let may_list_secret = fates[leaf] != Fate::Kept || plan.fates[leaf] >= Fate::Changed;
            let unordered = loses_order.then(|| usual.clone().with_dict_is_ordered(false));
            return without_values(usual)
                .filter(|_| may_list_secret)
                .or(unordered);
        }
        let mut field = without_values(&rendered[leaf].field)
            .unwrap_or_else(|| Field::clone(&rendered[leaf].field));
        field.metadata_mut().remove(GEOMETRY_KEY);
        let note = geometry_note(&old.schema_descr().column(leaf))
            .filter(|_| fates[leaf] == Fate::Widened);
        field
            .metadata_mut()
            .extend(note.map(|it| (GEOMETRY_KEY, it)));
        let column = old.schema_descr().column(leaf);
        if matches!(column.logical_type_ref(), Some(LogicalType::Time(it)) if it.is_adjusted_to_u_t_c)
        {
            field.metadata_mut().insert(UTC_KEY, "");
        }
        Some(field.with_dict_is_ordered(false))
    });
    let mut entries = old.key_value_metadata().cloned().unwrap_or_default();
    let schema = Schema::new_with_metadata(fields, metadata);
    if schema.fields == stored && schema.metadata == file.usual.metadata && !has_lost_order {
        return entries;
    }
    let had_schema = entries.iter().any(|it| it.key == ARROW_SCHEMA_META_KEY);
    entries.retain(|it| it.value.is_none());
    entries.extend(
        schema
            .metadata()
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone())),
    );
    if had_schema || fates.contains(&Fate::Widened) || fates.contains(&Fate::Restored) {
        entries.push(KeyValue::new(
            ARROW_SCHEMA_META_KEY.into(),
            encode_arrow_schema(&schema),
        ));
    }
    entries
}

/// The name of an index that pandas keeps as no more than a start and a step.
pub(super) fn range_index(file: &ParquetFile) -> Option<String> {
    let index = &json_metadata(file, "pandas")["index_columns"][0];
    index["name"]
        .as_str()
        .filter(|_| index["kind"] == "range")
        .map(Into::into)
}

/// About what rules cannot reach, and what a rewritten file cannot keep.
pub(super) fn warnings(file: &ParquetFile, plan: &Plan, task: Option<&Task>) -> Vec<String> {
    let (fates, mut warnings) = (fates_of_roots(plan.input.fields(), &plan.fates), Vec::new());
    let is_replaced = |name: &str| {
        fates
            .iter()
            .any(|it| it.0 == name && matches!(it.1, Fate::Changed | Fate::Widened))
    };
    let geo = json_metadata(file, GEO);
    for (name, column) in geo["columns"].as_object().into_iter().flatten() {
        if let Some(boxes) = column["covering"]["bbox"]["xmin"][0].as_str()
            && is_replaced(name)
            && !is_replaced(boxes)
        {
            warnings.push(format!(
                "the column {boxes:?} holds the bounds of {name:?}, and no rule hides it"
            ));
        }
    }
    if let Some(name) = range_index(file)
        && task.is_some_and(|it| it.names().contains(&&*name))
    {
        warnings.push(format!("pandas stored the index {name:?} as a range, which is no column and is not read: save it with index=True"));
    }
    let columns = file.footer.file_metadata().schema_descr().columns().iter();
    for column in columns
        .clone()
        .filter(|it| it.converted_type() == ConvertedType::INTERVAL)
    {
        let is_read = column
            .path()
            .parts()
            .first()
            .is_some_and(|it| plan.input.index_of(it).is_ok());
        if is_read && matches!(task, Some(Task::Reveal(..))) {
            warnings.push(format!(
                "the INTERVAL column {} is shown without its months",
                column.path()
            ));
        }
    }
    let rewrites = matches!(task, Some(Task::Protect(_) | Task::Purge { .. }));
    for column in columns.filter(|it| rewrites && is_unknown(it.logical_type_ref())) {
        warnings.push(format!(
            "the column {} has a logical type that is unknown, and is written without it",
            column.path()
        ));
    }
    warnings
}
