//! The types that a schema's files define, by full name.

use std::sync::Arc;

use foldhash::HashMap;

use super::descriptor::{Enum, Field, File, Message};
use super::files::Files;
use super::scalar::Enumeration;

const MAX_NAME_BYTES: usize = 1024;

pub(super) enum Definition<'a> {
    Message(&'a File, &'a Message),
    Enum(Arc<Enumeration>),
}

/// A field that is declared outside its message.
pub(super) struct Extension<'a> {
    pub file: &'a File,
    pub scope: String,
    pub field: &'a Field,
}

#[derive(Default)]
pub(super) struct Names<'a> {
    pub definitions: HashMap<String, Definition<'a>>,
    /// By the name of the message that they extend.
    pub extensions: HashMap<String, Vec<Extension<'a>>>,
}

impl<'a> Names<'a> {
    pub fn of(files: &'a Files) -> Result<Self, String> {
        let (mut names, mut extensions) = (Self::default(), Vec::new());
        let registered = files.registered().map(|file| (file, false));
        for (file, yields) in registered.chain(files.built_in().map(|file| (file, true))) {
            check_name(&file.package)?;
            let contents = (&file.messages, &file.enums, &file.extensions);
            let mut scopes = vec![(file.package.clone(), contents)];
            while let Some((scope, (messages, enums, fields))) = scopes.pop() {
                for message in messages {
                    let name = join(&scope, &message.name);
                    if names.add_message(&name, file, message, yields)? {
                        let contents = (&message.messages, &message.enums, &message.extensions);
                        scopes.push((name, contents));
                    }
                }
                for inner in enums {
                    names.add_enum(join(&scope, &inner.name), inner)?;
                }
                extensions.extend(fields.iter().map(|field| Extension {
                    file,
                    scope: scope.clone(),
                    field,
                }));
            }
        }
        for extension in extensions {
            check_name(&extension.field.extendee)?;
            // If no file defines what it extends, no record has it.
            if let Some((name, _)) = names.resolve(&extension.scope, &extension.field.extendee) {
                let name = name.clone();
                names.extensions.entry(name).or_default().push(extension);
            }
        }
        Ok(names)
    }

    /// False if it is there already.
    fn add_message(
        &mut self,
        name: &str,
        file: &'a File,
        message: &'a Message,
        yields: bool,
    ) -> Result<bool, String> {
        check_name(name)?;
        match self.definitions.get(name) {
            None => {
                let definition = Definition::Message(file, message);
                self.definitions.insert(name.into(), definition);
                Ok(true)
            }
            Some(Definition::Message(_, first)) if *first == message => Ok(false),
            Some(_) if yields => Ok(false),
            Some(_) => Err(format!("{name} is defined twice, differently")),
        }
    }

    fn add_enum(&mut self, name: String, inner: &Enum) -> Result<(), String> {
        check_name(&name)?;
        // The first name of a number is the one that consumers show.
        let values = inner.values.iter().rev();
        let enumeration = Enumeration {
            names: values.map(|it| (it.number, it.name.clone())).collect(),
            zero: inner.values.first().map_or(0, |it| it.number).to_string(),
        };
        let entry = self.definitions.entry(name);
        entry.or_insert(Definition::Enum(Arc::new(enumeration)));
        Ok(())
    }

    /// Looks from the innermost scope outwards.
    pub fn resolve(&self, mut scope: &str, name: &str) -> Option<(&String, &Definition<'a>)> {
        if let Some(full) = name.strip_prefix('.') {
            return self.definitions.get_key_value(full);
        }
        loop {
            let found = self.definitions.get_key_value(&join(scope, name));
            if found.is_some() || scope.is_empty() {
                return found;
            }
            scope = scope.rsplit_once('.').map_or("", |(outer, _)| outer);
        }
    }
}

pub(super) fn join(scope: &str, name: &str) -> String {
    match scope {
        "" => name.into(),
        _ => format!("{scope}.{name}"),
    }
}

/// A scope's name is copied for everything in it, and searched a part at a time.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES || name.matches('.').count() > 100 {
        return Err(format!(
            "a type's full name is over {MAX_NAME_BYTES} bytes or 100 dots long"
        ));
    }
    Ok(())
}
