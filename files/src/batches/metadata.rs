//! Other programs keep types, and even values, in metadata. This keeps it true of the new columns.

use arrow_schema::{Field, Metadata};
use serde_json::{Value, json};

/// Polars lists all of an enum's values in these.
const POLARS_ENUM: &str = "_PL_ENUM_VALUES";
const SPARK: &str = "org.apache.spark.sql.parquet.row.metadata";
/// Their readers would believe them over the file's own schema, which they can do without.
const OTHER_SCHEMAS: [&str; 4] = [
    "parquet.avro.schema",
    "avro.schema",
    "iceberg.schema",
    "huggingface",
];
pub(crate) const GEO: &str = "geo";
/// Where GeoParquet's metadata waits while its geometries are envelopes.
const SET_ASIDE_GEO: &str = "topicveil.geo";
/// In another program's entry for a column, what that was.
const FORMER: &str = "topicveil";

/// What has become of a top-level column.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    #[default]
    Kept,
    /// It has only lost rows.
    Thinned,
    Changed,
    Restored,
    Widened,
}

/// None if its metadata lists no values.
pub(crate) fn without_values(field: &Field) -> Option<Field> {
    let mut metadata = field.metadata().clone();
    metadata.retain(|key, _| !key.starts_with(POLARS_ENUM));
    let has_lost = metadata.len() < field.metadata().len();
    has_lost.then(|| {
        field
            .clone()
            .with_metadata(metadata)
            .with_dict_is_ordered(false)
    })
}

/// The name and the column of each index that pandas has stored under another name than its own.
pub(crate) fn renamed_indexes(metadata: &Metadata) -> Vec<(String, String)> {
    let pandas: Value = metadata
        .get("pandas")
        .and_then(|it| serde_json::from_str(it).ok())
        .unwrap_or_default();
    let columns = pandas["columns"].as_array().into_iter().flatten();
    let renamed = columns.filter_map(|it| {
        let (name, column) = (it["name"].as_str()?, it["field_name"].as_str()?);
        let is_index = column.starts_with("__index_level_");
        is_index.then(|| (name.to_owned(), column.to_owned()))
    });
    renamed.collect()
}

pub(crate) fn updated(metadata: &Metadata, fates: &[(&str, Fate)]) -> Metadata {
    let fate = |name: &str| {
        fates
            .iter()
            .find(|it| it.0 == name)
            .map_or(Fate::Kept, |it| it.1)
    };
    let mut metadata = metadata.clone();
    if fates.iter().any(|it| it.1 >= Fate::Restored) {
        let mut is_true = false;
        edit(&mut metadata, SPARK, |spark| {
            let fields = spark.get_mut("fields").and_then(Value::as_array_mut);
            is_true = fields.is_some_and(|it| {
                it.iter_mut()
                    .all(|it| update_spark_field(fate(it["name"].as_str().unwrap_or_default()), it))
            });
        });
        metadata
            .retain(|key, _| !OTHER_SCHEMAS.contains(&key.as_str()) && (is_true || key != SPARK));
    }
    edit(&mut metadata, "pandas", |pandas| {
        let columns = pandas.get_mut("columns").and_then(Value::as_array_mut);
        for column in columns.into_iter().flatten().filter(|it| it.is_object()) {
            let name = column["field_name"].as_str().or(column["name"].as_str());
            update_pandas_column(fate(name.unwrap_or_default()), column);
        }
    });
    for (key, other, moves) in [
        (GEO, SET_ASIDE_GEO, Fate::Widened),
        (SET_ASIDE_GEO, GEO, Fate::Restored),
    ] {
        let mut own_fates = Vec::new();
        edit(&mut metadata, key, |geo| {
            let columns = geo.get_mut("columns").and_then(Value::as_object_mut);
            for (name, column) in columns.into_iter().flatten() {
                own_fates.push(fate(name));
                update_geo_column(fate(name), column);
            }
        });
        if own_fates.contains(&moves)
            && let Some(text) = metadata.remove(key)
        {
            metadata.insert(other, text);
        }
    }
    metadata
}

fn edit(metadata: &mut Metadata, key: &str, change: impl FnOnce(&mut Value)) {
    let Some(old) = metadata
        .get(key)
        .and_then(|it| serde_json::from_str::<Value>(it).ok())
    else {
        return;
    };
    let mut new = old.clone();
    change(&mut new);
    if new != old {
        metadata.insert(key, new.to_string());
    }
}

/// False if it cannot be made true of the new column. Only this tells Spark of some types, such as its intervals.
fn update_spark_field(fate: Fate, field: &mut Value) -> bool {
    match fate {
        Fate::Widened if field["type"].is_string() && field["metadata"].is_object() => {
            field["metadata"][FORMER] = std::mem::replace(&mut field["type"], json!("string"));
        }
        Fate::Restored if field["metadata"][FORMER].is_string() => {
            let former = field["metadata"]
                .as_object_mut()
                .and_then(|it| it.remove(FORMER));
            field["type"] = former.unwrap_or_default();
        }
        Fate::Widened | Fate::Restored => return false,
        _ => {}
    }
    true
}

fn update_pandas_column(fate: Fate, column: &mut Value) {
    match fate {
        Fate::Restored if column[FORMER].is_object() => *column = column[FORMER].take(),
        Fate::Restored | Fate::Widened => {
            if fate == Fate::Widened {
                column[FORMER] = column.clone();
            }
            (column["pandas_type"], column["numpy_type"]) = (json!("object"), json!("object"));
            column["metadata"] = Value::Null;
        }
        _ => {}
    }
}

/// The corners of a bounding box are somebody's coordinates.
fn update_geo_column(fate: Fate, column: &mut Value) {
    let Some(column) = column.as_object_mut().filter(|_| fate != Fate::Kept) else {
        return;
    };
    column.remove("bbox");
    if fate >= Fate::Changed {
        column.insert("geometry_types".into(), json!([]));
    }
}
