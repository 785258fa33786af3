//! The files of a schema: a registry's .proto text or base64 descriptors, and those built in.

use std::sync::LazyLock;

use base64_simd::STANDARD;
use prost_reflect::DescriptorPool;
use prost_reflect::prost::Message as _;

use super::descriptor::File;
use super::text;
use crate::schema::SchemaSource;

const GOOGLE: &str = "google/protobuf/";

static BUILT_IN: LazyLock<Result<Vec<(String, File)>, String>> = LazyLock::new(|| {
    let mut files = Vec::new();
    for file in DescriptorPool::global().files() {
        files.push((file.name().into(), decode(&file.encode_to_vec())?));
    }
    let others = include_str!("built_in.txt").split("\n== ").skip(1);
    for (name, body) in others.filter_map(|file| file.split_once('\n')) {
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        let file = File {
            syntax: "proto3".into(),
            package: folder.replace('/', "."),
            ..text::parse(body)?
        };
        files.push((name.into(), file));
    }
    Ok(files)
});

/// As in Confluent's registry, each sees the types of all, whatever it imports.
pub(super) struct Files<'a> {
    root: File,
    references: Vec<(&'a str, File)>,
    built_in: &'static [(String, File)],
}

impl<'a> Files<'a> {
    pub fn parse(source: &'a SchemaSource) -> Result<Self, String> {
        let built_in = BUILT_IN.as_deref().map_err(String::clone)?;
        let is_googles =
            |name: &str| name.starts_with(GOOGLE) && built_in.iter().any(|file| file.0 == name);
        let references = source.references.iter().filter(|it| !is_googles(&it.name));
        let references = references.map(|reference| match parse(&reference.text) {
            Ok(file) => Ok((reference.name.as_str(), file)),
            Err(problem) => Err(format!("{}: {problem}", reference.name)),
        });
        Ok(Self {
            root: parse(&source.text)?,
            references: references.collect::<Result<_, _>>()?,
            built_in,
        })
    }

    /// The files that the registry gave.
    pub fn registered(&self) -> impl Iterator<Item = &File> {
        let references = self.references.iter().map(|(_, file)| file);
        [&self.root].into_iter().chain(references)
    }

    pub fn built_in(&self) -> impl Iterator<Item = &File> {
        self.built_in.iter().map(|(_, file)| file)
    }

    pub fn named(&self, name: &str) -> Option<&File> {
        let references = self.references.iter().map(|(name, file)| (*name, file));
        let built_in = self.built_in.iter().map(|(name, file)| (&**name, file));
        let found = references.chain(built_in).find(|file| file.0 == name);
        found.map(|(_, file)| file)
    }

    /// The file whose messages an index counts. One with none stands for its one `import public`.
    pub fn indexed(&self) -> &File {
        let stands_for = |file: &&File| match file.public_imports[..] {
            [only] if file.messages.is_empty() => self.named(file.imports.get(only as usize)?),
            _ => None,
        };
        // Imports may form a circle.
        let chain = std::iter::successors(Some(&self.root), stands_for).take(16);
        chain.last().unwrap_or(&self.root)
    }
}

fn parse(text: &str) -> Result<File, String> {
    match STANDARD.decode_to_vec(text.trim()) {
        Ok(descriptor) => decode(&descriptor),
        Err(_) => text::parse(text),
    }
}

fn decode(descriptor: &[u8]) -> Result<File, String> {
    File::decode(descriptor).map_err(|error| error.to_string())
}
