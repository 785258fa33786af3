//! The data service: people and jobs read protected data while they hold no key.
