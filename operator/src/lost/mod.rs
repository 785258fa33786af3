//! Resources that went away with their CustomResourceDefinition.
//!
//! The API server marks a definition as deleted, and then deletes each of its resources, past
//! admission and with ordinary watch events. So a resource that vanishes stays in force until the
//! definition has been read. If that is gone, going or newer than the resource, the resource is
//! lost, and stays in force until it is applied again or discarded.
//!
//! A definition may go while no replica runs, so each resource has a copy in a ConfigMap beforehand.

mod changes;
pub(crate) mod copy;
mod definition;
mod events;
mod resources;
mod tracker;

pub(crate) use changes::{changes, resource_event};
pub(crate) use definition::Definition;
pub(crate) use events::{Announcer, kept_in_events};
pub use resources::{LostResource, LostResources};
pub(crate) use resources::{find, find_of};
pub(crate) use tracker::{Tracker, Vanished};
