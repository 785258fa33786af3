//! Reads the few options that matter here, in either syntax, and passes over all others.

use super::tokens::{Parsed, Token, Tokens};
use crate::formats::protobuf::descriptor::IMPLICIT;

#[derive(Default)]
pub(super) struct Options {
    pub tags: Vec<String>,
    pub presence: Option<i32>,
    pub is_map_entry: bool,
}

/// What the names so far have led to.
#[derive(Clone, Copy)]
enum Key {
    Top,
    Meta,
    Tags,
    Features,
    Presence,
    MapEntry,
    Other,
}

impl Key {
    fn then(self, dotted: &str) -> Self {
        let names = dotted.split('.').filter(|name| !name.is_empty());
        names.fold(self, |key, name| match (key, name) {
            (Self::Top, "confluent") => Self::Top,
            (Self::Top, "field_meta" | "message_meta") => Self::Meta,
            (Self::Top, "features") => Self::Features,
            (Self::Top, "map_entry") => Self::MapEntry,
            (Self::Meta, "tags") => Self::Tags,
            (Self::Features, "field_presence") => Self::Presence,
            _ => Self::Other,
        })
    }
}

impl Options {
    /// Reads what follows the word `option`.
    pub fn statement(&mut self, tokens: &mut Tokens) -> Parsed {
        self.assignment(tokens)?;
        tokens.expect(';')
    }

    /// Reads the brackets after a field, if it has any.
    pub fn in_brackets(tokens: &mut Tokens) -> Parsed<Self> {
        let mut options = Self::default();
        if tokens.eat('[') {
            while !tokens.eat(']') {
                options.assignment(tokens)?;
                tokens.eat(',');
            }
        }
        Ok(options)
    }

    fn assignment(&mut self, tokens: &mut Tokens) -> Parsed {
        let mut key = Key::Top;
        while !tokens.eat('=') {
            match tokens.next {
                Token::Word(names) => key = key.then(names),
                Token::Symbol('(' | ')' | '[' | ']') => {}
                _ => return Err(tokens.expected("`=`")),
            }
            tokens.take();
        }
        self.value(key, tokens, 0)
    }

    fn value(&mut self, key: Key, tokens: &mut Tokens, depth: usize) -> Parsed {
        tokens.check_nesting(depth)?;
        if tokens.eat('{') {
            return self.members(key, tokens, '}', depth);
        }
        if tokens.eat('<') {
            return self.members(key, tokens, '>', depth);
        }
        if tokens.eat('[') {
            while !tokens.eat(']') {
                self.value(key, tokens, depth + 1)?;
                tokens.eat(',');
            }
            return Ok(());
        }
        tokens.eat_word("-");
        let text = match tokens.next {
            Token::Quoted(_) => tokens.string()?,
            Token::Word(_) => tokens.word()?.into(),
            _ => return Err(tokens.expected("an option's value")),
        };
        match key {
            Key::Tags => self.tags.push(text),
            Key::Presence => self.presence = Some(if text == "IMPLICIT" { IMPLICIT } else { 0 }),
            Key::MapEntry => self.is_map_entry = text == "true",
            _ => {}
        }
        Ok(())
    }

    fn members(&mut self, key: Key, tokens: &mut Tokens, end: char, depth: usize) -> Parsed {
        while !tokens.eat(end) {
            let member = match tokens.take() {
                Token::Word(name) | Token::Quoted(name) => key.then(name),
                Token::Symbol('[') => tokens.skip_past(']').map(|()| Key::Other)?,
                Token::Symbol('(') => tokens.skip_past(')').map(|()| Key::Other)?,
                Token::Symbol(',' | ';') => continue,
                _ => return Err(tokens.expected(&format!("a name or `{end}`"))),
            };
            tokens.eat(':');
            self.value(member, tokens, depth + 1)?;
        }
        Ok(())
    }
}
