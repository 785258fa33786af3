//! Settings that are read again when their files change.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use topicveil_api::ControlError;

use crate::lock;

const INTERVAL: Duration = Duration::from_millis(500);

type Parse<T> = fn(&[Vec<u8>]) -> Result<T, String>;

/// While its files are invalid it has no value, since the edit may have been meant to take access away.
pub struct Reloaded<T> {
    paths: Vec<PathBuf>,
    parse: Parse<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    read_at: Instant,
    contents: Result<Vec<Vec<u8>>, String>,
    value: Result<Arc<T>, String>,
}

fn read(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>, String> {
    let read = |path| std::fs::read(path).map_err(|error| error.to_string());
    paths.iter().map(read).collect()
}

impl<T> Reloaded<T> {
    pub fn new(paths: &[&Path], parse: Parse<T>) -> Result<Self, String> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        let contents = read(&paths);
        let value = contents.clone().and_then(|it| parse(&it));
        let value = value.map_err(|problem| format!("{}: {problem}", names(&paths)))?;
        let state = State {
            read_at: Instant::now(),
            contents,
            value: Ok(value.into()),
        };
        Ok(Self {
            paths,
            parse,
            state: state.into(),
        })
    }

    pub fn get(&self) -> Result<Arc<T>, ControlError> {
        let state = &mut *lock(&self.state);
        if state.read_at.elapsed() >= INTERVAL {
            state.read_at = Instant::now();
            let contents = read(&self.paths);
            if contents != state.contents {
                let value = contents.clone().and_then(|it| (self.parse)(&it));
                if let Err(problem) = &value {
                    tracing::warn!("{}: {problem}", names(&self.paths));
                }
                (state.contents, state.value) = (contents, value.map(Arc::new));
            }
        }
        state.value.clone().map_err(|_| invalid_settings())
    }
}

/// The caller may be a stranger, so the cause is only logged.
pub fn invalid_settings() -> ControlError {
    ControlError::Unavailable("the service's settings are invalid: its log says why".into())
}

fn names(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|it| it.to_string_lossy())).join(" and ")
}

pub fn parse_yaml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(bytes).ok().filter(|it| !it.contains('\0'));
    let text = text.ok_or("it is not UTF-8 text: save it as UTF-8")?;
    let options = serde_saphyr::options! { strict_booleans: true };
    // The snippet could show a token.
    serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options)
        .map_err(|error| error.without_snippet().to_string())
}
