//! Parses .proto text of any syntax or edition.
//!
//! Registries hold files that `protoc` and the crates modelled on it refuse, and print descriptors
//! as such files. So this checks only what decides how a record is read.

mod options;
mod tokens;

use options::Options;
use tokens::Token::{End, Symbol, Word};
use tokens::{Parsed, Tokens};

use super::descriptor::{Enum, EnumValue, Field, File, Message, REPEATED};
use super::scalar::Scalar;

pub(super) fn parse(text: &str) -> Parsed<File> {
    let tokens = &mut Tokens::new(text);
    let (mut file, mut scope, mut options) =
        (File::default(), Message::default(), Options::default());
    while tokens.next != End {
        if declaration(tokens, &mut scope, &mut options, 0)? {
            continue;
        }
        if tokens.eat_word("service") {
            tokens.word()?;
            tokens.expect('{')?;
            tokens.skip_past('}')?;
            continue;
        }
        if tokens.eat_word("syntax") || tokens.eat_word("edition") {
            tokens.expect('=')?;
            file.syntax = tokens.string()?;
        } else if tokens.eat_word("package") {
            file.package = tokens.dotted()?;
        } else if tokens.eat_word("import") {
            if tokens.eat_word("public") {
                file.public_imports.push(file.imports.len() as u32);
            } else if !tokens.eat_word("weak") {
                tokens.eat_word("option");
            }
            file.imports.push(tokens.string()?);
        } else {
            return Err(tokens.expected("a declaration, such as `message`"));
        }
        tokens.expect(';')?;
    }
    file.options.features.presence = options.presence;
    (file.messages, file.enums, file.extensions) = (scope.messages, scope.enums, scope.extensions);
    Ok(file)
}

/// Reads a statement that both a file and a message may hold, if one comes next.
fn declaration(
    tokens: &mut Tokens,
    scope: &mut Message,
    options: &mut Options,
    depth: usize,
) -> Parsed<bool> {
    if let [Word("export" | "local"), Word("message" | "enum"), Word(_)] = tokens.ahead() {
        tokens.take();
    }
    if tokens.eat_word("option") {
        options.statement(tokens)?;
    } else if tokens.eat_word("message") {
        let name = tokens.word()?;
        scope.messages.push(message(tokens, name, depth)?);
    } else if tokens.eat_word("enum") {
        scope.enums.push(enumeration(tokens)?);
    } else if tokens.eat_word("extend") {
        let extendee = tokens.dotted()?;
        super::names::check_name(&extendee)?;
        for mut field in fields(tokens, &mut scope.messages, depth)? {
            field.extendee.clone_from(&extendee);
            scope.extensions.push(field);
        }
    } else {
        return Ok(tokens.eat(';'));
    }
    Ok(true)
}

fn message(tokens: &mut Tokens, name: &str, depth: usize) -> Parsed<Message> {
    tokens.check_nesting(depth)?;
    tokens.expect('{')?;
    let (mut message, mut options) = (Message::default(), Options::default());
    while !tokens.eat('}') {
        if declaration(tokens, &mut message, &mut options, depth + 1)? {
            continue;
        }
        if tokens.eat_word("reserved") || tokens.eat_word("extensions") {
            tokens.skip_past(';')?;
        } else if tokens.eat_word("oneof") {
            tokens.word()?;
            for mut field in fields(tokens, &mut message.messages, depth + 1)? {
                field.oneof = Some(0);
                message.fields.push(field);
            }
        } else {
            let field = field(tokens, &mut message.messages, depth + 1)?;
            message.fields.push(field);
        }
    }
    message.name = name.into();
    message.options.is_map_entry = options.is_map_entry;
    message.options.meta.tags = options.tags;
    Ok(message)
}

/// The braces of a `oneof` or an `extend`.
fn fields(tokens: &mut Tokens, siblings: &mut Vec<Message>, depth: usize) -> Parsed<Vec<Field>> {
    tokens.expect('{')?;
    let mut fields = Vec::new();
    while !tokens.eat('}') {
        if tokens.eat_word("option") {
            Options::default().statement(tokens)?;
        } else if !tokens.eat(';') {
            fields.push(field(tokens, siblings, depth)?);
        }
    }
    Ok(fields)
}

/// A map or a group adds its message to `siblings`.
fn field(tokens: &mut Tokens, siblings: &mut Vec<Message>, depth: usize) -> Parsed<Field> {
    let is_optional = tokens.eat_word("optional");
    let is_repeated = !tokens.eat_word("required") && tokens.eat_word("repeated");
    let mut type_name = tokens.dotted()?;
    let mut implied = None;
    if type_name == "map" && tokens.next == Symbol('<') {
        implied = Some(map_entry(tokens)?);
    }
    let label = if is_repeated || implied.is_some() {
        REPEATED
    } else {
        0
    };
    let mut name = tokens.word()?.to_owned();
    tokens.expect('=')?;
    let number = tokens.number()?;
    let options = Options::in_brackets(tokens)?;
    if type_name == "group" && tokens.next == Symbol('{') {
        implied = Some(message(tokens, &name, depth)?);
        name.make_ascii_lowercase();
    } else {
        tokens.expect(';')?;
    }
    if let Some(mut message) = implied {
        if message.options.is_map_entry {
            message.name = entry_name(&name);
        }
        message.is_implied = true;
        type_name.clone_from(&message.name);
        siblings.push(message);
    }
    let mut field = Field {
        label,
        is_optional,
        ..typed(name, number, type_name)
    };
    field.options.features.presence = options.presence;
    field.options.meta.tags = options.tags;
    Ok(field)
}

fn typed(name: String, number: u32, type_name: String) -> Field {
    let scalar = Scalar::number_of(&type_name);
    Field {
        name,
        number,
        type_number: scalar.unwrap_or(0),
        type_name: if scalar.is_some() {
            String::new()
        } else {
            type_name
        },
        ..Field::default()
    }
}

fn map_entry(tokens: &mut Tokens) -> Parsed<Message> {
    let mut entry = Message::default();
    for (before, name, number) in [('<', "key", 1), (',', "value", 2)] {
        tokens.expect(before)?;
        entry
            .fields
            .push(typed(name.into(), number, tokens.dotted()?));
    }
    tokens.expect('>')?;
    entry.options.is_map_entry = true;
    Ok(entry)
}

/// `by_name` gives `ByNameEntry`.
fn entry_name(field: &str) -> String {
    let words = field.split('_').flat_map(|word| {
        let mut letters = word.chars();
        let first = letters.next().map(|it| it.to_ascii_uppercase());
        first.into_iter().chain(letters)
    });
    words.chain("Entry".chars()).collect()
}

fn enumeration(tokens: &mut Tokens) -> Parsed<Enum> {
    let (name, mut values) = (tokens.word()?.into(), Vec::new());
    tokens.expect('{')?;
    while !tokens.eat('}') {
        if let [Word(name), Symbol('=')] = tokens.ahead() {
            tokens.skip_past('=')?;
            values.push(EnumValue {
                name: name.into(),
                number: tokens.number()?,
            });
        }
        tokens.skip_past(';')?;
    }
    Ok(Enum { name, values })
}
