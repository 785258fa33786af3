//! Matches the paths of a registry's `metadata.tags` against fields' full names, as Confluent does.
//!
//! A full name is `namespace.Record.field` in Avro, `package.Message.field` in Protobuf and
//! `$.a[0].b` in JSON. In a path, `?` is any character but a dot, `*` any run of those, `**` any run
//! at all, and a backslash escapes the next character.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::schema::{Label, LabelId, Labels};

/// Bounds the work for each character of a name. Paths with no wildcard add none.
const MAX_WILDCARDS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Token {
    Literal(char),
    One,
    WithinName,
    AcrossNames,
}

/// All the paths as one trie, so that a name is matched against them at once.
pub(crate) struct PathTags<'a> {
    /// The first is the root.
    nodes: Vec<Node<'a>>,
    edges: HashMap<(usize, Token), usize>,
}

#[derive(Default)]
struct Node<'a> {
    token: Option<Token>,
    tags: Vec<&'a str>,
}

/// The nodes of the trie that the start of a name has reached, in order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct TriePosition(Vec<usize>);

impl<'a> PathTags<'a> {
    pub fn new(paths: &'a BTreeMap<String, Vec<String>>) -> Result<Self, String> {
        let mut nodes = vec![Node::default()];
        let (mut edges, mut wildcards) = (HashMap::default(), 0);
        for (path, tags) in paths {
            let mut at = 0;
            for token in tokens(path) {
                at = *edges.entry((at, token)).or_insert_with(|| {
                    wildcards += usize::from(!matches!(token, Token::Literal(_)));
                    nodes.push(Node {
                        token: Some(token),
                        tags: Vec::new(),
                    });
                    nodes.len() - 1
                });
            }
            nodes[at].tags.extend(tags.iter().map(String::as_str));
        }
        if wildcards > MAX_WILDCARDS {
            return Err(format!(
                "its metadata.tags have over {MAX_WILDCARDS} wildcards: name fields outright"
            ));
        }
        Ok(Self { nodes, edges })
    }

    /// The tags of the field with this full name.
    pub fn labels(&self, full_name: &str, labels: &mut Labels) -> Vec<LabelId> {
        self.labels_at(&self.advance(&self.start(), full_name), labels)
    }

    pub fn start(&self) -> TriePosition {
        self.close(vec![0])
    }

    pub fn advance(&self, from: &TriePosition, text: &str) -> TriePosition {
        let mut progress = from.clone();
        for character in text.chars() {
            if progress.0.is_empty() {
                break;
            }
            let mut next = Vec::new();
            for &at in &progress.0 {
                let stays = match self.nodes[at].token {
                    Some(Token::AcrossNames) => true,
                    Some(Token::WithinName) => character != '.',
                    _ => false,
                };
                next.extend(stays.then_some(at));
                next.extend(self.edges.get(&(at, Token::Literal(character))));
                if character != '.' {
                    next.extend(self.edges.get(&(at, Token::One)));
                }
            }
            progress = self.close(next);
        }
        progress
    }

    /// Into any element of an array. Confluent's Java client adds `[0]` to the name there, and its
    /// Python client nothing, so both count. A path that names one index counts for all.
    pub fn advance_to_element(&self, from: &TriePosition) -> TriePosition {
        let mut reached = BTreeSet::new();
        let mut last = self.advance(from, "[");
        while !last.0.is_empty() {
            let digits = ('0'..='9').flat_map(|it| self.advance(&last, &it.to_string()).0);
            last = TriePosition(digits.filter(|&at| reached.insert(at)).collect());
        }
        let indexed = self.advance(&TriePosition(reached.into_iter().collect()), "]");
        self.close([indexed.0.as_slice(), &from.0].concat())
    }

    /// The tags of the paths that end where the name has got to.
    pub fn labels_at(&self, progress: &TriePosition, labels: &mut Labels) -> Vec<LabelId> {
        let tags = progress.0.iter().flat_map(|&at| &self.nodes[at].tags);
        tags.map(|&tag| labels.add(Label::Tag(tag.into())))
            .collect()
    }

    /// Adds the nodes behind stars, which may match nothing.
    fn close(&self, mut reached: Vec<usize>) -> TriePosition {
        let mut index = 0;
        while let Some(&at) = reached.get(index) {
            for star in [Token::WithinName, Token::AcrossNames] {
                reached.extend(self.edges.get(&(at, star)));
            }
            index += 1;
        }
        reached.sort_unstable();
        reached.dedup();
        TriePosition(reached)
    }
}

fn tokens(path: &str) -> Vec<Token> {
    let path = path.replace("**.*", "**");
    let (mut tokens, mut characters) = (Vec::new(), path.chars().peekable());
    while let Some(character) = characters.next() {
        let token = match character {
            '*' if characters.next_if_eq(&'*').is_some() => Token::AcrossNames,
            '*' => Token::WithinName,
            '?' => Token::One,
            '\\' => Token::Literal(characters.next().unwrap_or('\\')),
            other => Token::Literal(other),
        };
        // A star after `**` adds nothing.
        let is_star = matches!(token, Token::WithinName | Token::AcrossNames);
        if !(is_star && tokens.last() == Some(&Token::AcrossNames)) {
            tokens.push(token);
        }
    }
    tokens
}
