//! The code under test. `wire` is built on its own, which spares instrumenting the whole sidecar.

pub mod checks;
#[path = "../sidecar/src/wire/mod.rs"]
pub mod wire;
#[path = "../engine/tests/engine/world.rs"]
pub mod world;
