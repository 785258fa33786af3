//! Splits .proto text into words, strings and punctuation.

/// Messages, or an option's values, within each other.
const MAX_NESTING: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name or a number, with any dots and signs in it.
    Word(&'a str),
    /// What stands between the quotes.
    Quoted(&'a str),
    Symbol(char),
    End,
}

pub(super) type Parsed<T = ()> = Result<T, String>;

#[derive(Clone, Copy)]
pub(super) struct Tokens<'a> {
    text: &'a str,
    /// What follows `next`.
    rest: &'a str,
    pub next: Token<'a>,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self {
            text,
            rest: text,
            next: Token::End,
        };
        tokens.take();
        tokens
    }

    pub fn take(&mut self) -> Token<'a> {
        let (token, rest) = split(skip_blanks(self.rest));
        self.rest = rest;
        std::mem::replace(&mut self.next, token)
    }

    /// The tokens that come next, without taking them.
    pub fn ahead<const N: usize>(mut self) -> [Token<'a>; N] {
        std::array::from_fn(|_| self.take())
    }

    pub fn eat(&mut self, symbol: char) -> bool {
        self.next == Token::Symbol(symbol) && self.take() != Token::End
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.next == Token::Word(word) && self.take() != Token::End
    }

    pub fn expect(&mut self, symbol: char) -> Parsed {
        match self.eat(symbol) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{symbol}`"))),
        }
    }

    pub fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = self.next else {
            return Err(self.expected("a name"));
        };
        self.take();
        Ok(word)
    }

    /// A name that may have blanks around its dots.
    pub fn dotted(&mut self) -> Parsed<String> {
        let mut name = self.word()?.to_owned();
        while matches!(self.next, Token::Word(more) if name.ends_with('.') || more.starts_with('.'))
        {
            name.push_str(self.word()?);
        }
        Ok(name)
    }

    pub fn number<T: TryFrom<i64>>(&mut self) -> Parsed<T> {
        let start = *self;
        let mut parse = || {
            let is_apart = self.eat_word("-");
            let word = self.word().ok()?;
            let (is_negative, digits) = match word.strip_prefix('-') {
                Some(digits) => (true, digits),
                None => (is_apart, word),
            };
            let (digits, radix) = match digits.as_bytes() {
                [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
                [b'0', ..] => (digits, 8),
                _ => (digits, 10),
            };
            let size = i64::from(u32::from_str_radix(digits, radix).ok()?);
            T::try_from(if is_negative { -size } else { size }).ok()
        };
        parse().ok_or_else(|| start.expected("a number of at most 32 bits"))
    }

    /// Adjacent strings are one.
    pub fn string(&mut self) -> Parsed<String> {
        if !matches!(self.next, Token::Quoted(_)) {
            return Err(self.expected("a string"));
        }
        let mut bytes = Vec::new();
        while let Token::Quoted(part) = self.next {
            unescape(part, &mut bytes);
            self.take();
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Passes the next `end` that no braces enclose.
    pub fn skip_past(&mut self, end: char) -> Parsed {
        let mut depth = 0_usize;
        while depth > 0 || !self.eat(end) {
            match self.next {
                Token::Symbol('{') => depth += 1,
                Token::Symbol('}') if depth > 0 => depth -= 1,
                Token::Symbol('}') | Token::End => return self.expect(end),
                _ => {}
            }
            self.take();
        }
        Ok(())
    }

    pub fn check_nesting(&self, depth: usize) -> Parsed {
        match depth < MAX_NESTING {
            true => Ok(()),
            false => Err(self.error(&format!("it nests over {MAX_NESTING} deep"))),
        }
    }

    pub fn expected(&self, what: &str) -> String {
        self.error(&format!("expected {what}"))
    }

    pub fn error(&self, problem: &str) -> String {
        let read = &self.text[..self.text.len() - self.rest.len()];
        format!("line {}: {problem}", read.matches('\n').count() + 1)
    }
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        let after_comment = match text.as_bytes() {
            [b'/', b'/', ..] => Some(text.split_once('\n').map_or("", |(_, rest)| rest)),
            [b'/', b'*', ..] => Some(text[2..].split_once("*/").map_or("", |(_, rest)| rest)),
            _ => None,
        };
        match after_comment {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

fn split(text: &str) -> (Token<'_>, &str) {
    // Registries that parse with Square's Wire take a hyphen in any name.
    let is_word = |it: char| it.is_alphanumeric() || "_.-+".contains(it);
    match text.chars().next() {
        None => (Token::End, text),
        Some(quote @ ('"' | '\'')) => {
            let mut is_escaped = false;
            let end = text[1..].find(|it| {
                let ends = it == quote && !is_escaped;
                is_escaped = it == '\\' && !is_escaped;
                ends
            });
            match end {
                Some(end) => (Token::Quoted(&text[1..=end]), &text[end + 2..]),
                None => (Token::Symbol(quote), ""),
            }
        }
        Some(first) if is_word(first) => {
            let (word, rest) = text.split_at(text.find(|it| !is_word(it)).unwrap_or(text.len()));
            (Token::Word(word), rest)
        }
        Some(symbol) => (Token::Symbol(symbol), &text[symbol.len_utf8()..]),
    }
}

fn unescape(mut text: &str, out: &mut Vec<u8>) {
    while let Some((plain, escape)) = text.split_once('\\') {
        out.extend_from_slice(plain.as_bytes());
        let mut characters = escape.chars();
        let Some(first) = characters.next() else {
            return;
        };
        let (digits, radix, most) = match first {
            '0'..='7' => (escape, 8, 3),
            'x' | 'X' => (characters.as_str(), 16, 2),
            'u' => (characters.as_str(), 16, 4),
            'U' => (characters.as_str(), 16, 8),
            _ => (characters.as_str(), 16, 0),
        };
        let leading = digits.chars().take(most);
        let length = leading.take_while(|it| it.is_digit(radix)).count();
        text = &digits[length..];
        let character = match u32::from_str_radix(&digits[..length], radix) {
            Ok(byte) if most <= 3 => {
                out.push(byte as u8);
                continue;
            }
            Ok(code) => char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER),
            Err(_) => "abtnvfr"
                .find(first)
                .map_or(first, |at| char::from(7 + at as u8)),
        };
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    out.extend_from_slice(text.as_bytes());
}
