//! Controllers, admission and the control API.

pub mod admission;
pub mod certificates;
pub mod monitors;
mod settings;

pub use settings::Settings;
