//! The engine's modules import one way, in the order in which `lib.rs` groups them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|it| sources(it.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let library = fs::read_to_string(root.join("lib.rs")).unwrap();
    let mut layers = HashMap::new();
    for (layer, group) in library.split("\n\n").enumerate() {
        let modules = group
            .lines()
            .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
        layers.extend(modules.map(|name| (name.trim_end_matches(';'), layer)));
    }
    let mut imports = 0;
    for (&module, layer) in &layers {
        for file in sources(root.join(module)).iter().filter(|it| it.exists()) {
            let text = fs::read_to_string(file).unwrap();
            let code = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let other = path
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .unwrap();
                let is_below = layers.get(other).is_some_and(|it| it < layer);
                assert!(
                    other == module || is_below,
                    "{} imports crate::{path}",
                    file.display()
                );
                imports += 1;
            }
        }
    }
    assert!(imports > 100, "only {imports} imports were checked");
}
