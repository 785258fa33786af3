//! The values of files. A byte chooses the rules, and the rest is read as JSON, as a line of text,
//! as a row of cells, and as a schema's ID.
#![no_main]

use std::sync::LazyLock;

use serde_json::Value;
use topicveil_engine::{Schema, SchemaId, Unframed, push_cell, split_cells};
use topicveil_fuzz::checks::{rules, run_unframed};
use topicveil_fuzz::world::World;

static WORLDS: LazyLock<[World; 4]> =
    LazyLock::new(|| [0, 1, 2, 3].map(|it| World::new(rules(it))));
static TEXT: LazyLock<Schema> = LazyLock::new(Schema::of_text);
static CELLS: LazyLock<Schema> = LazyLock::new(|| {
    let path = |name: &str| name.split('.').map(String::from).collect();
    Schema::of_cells(&["a", "x.b", "c", "n"].map(path))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let world = &WORLDS[usize::from(*choice) % WORLDS.len()];
    // Any other JSON is text to the engine, and the file commands refuse it.
    let is_record = |it: Value| it.is_object() || it.is_array();
    if let Some(written) = run_unframed(world, Unframed::json(bytes))
        && serde_json::from_slice(bytes).is_ok_and(is_record)
    {
        serde_json::from_slice::<Value>(&written).expect("JSON stays JSON");
    }
    run_unframed(world, Unframed::new(&TEXT, bytes));

    let mut row = Vec::new();
    (bytes.splitn(4, |&it| it == b'|')).for_each(|cell| push_cell(Some(cell), &mut row));
    for row in [bytes, &row] {
        let count = |row| split_cells(row).map(|cells| cells.len());
        if let Some(written) = run_unframed(world, Unframed::new(&CELLS, row)) {
            assert_eq!(count(&written), count(row));
        }
    }
    if let Ok(id) = String::from_utf8_lossy(bytes).parse::<SchemaId>() {
        assert_eq!(id.to_string().parse(), Ok(id));
    }
});
