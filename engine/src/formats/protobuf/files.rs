//! Compiles a registry's .proto text, or base64 descriptor, together with what it imports.

use base64_simd::STANDARD;
use prost_reflect::FileDescriptor;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::{Compiler, Error};

use crate::schema::SchemaSource;
use crate::walk::cursor::push_varint;

const ROOT: &str = "topicveil/schema.proto";
const META: &str = "confluent/meta.proto";
const BUILT_IN: &str = include_str!("built_in.txt");

pub(super) fn compile(source: &SchemaSource) -> Result<FileDescriptor, String> {
    let mut compiler = Compiler::with_file_resolver(Files(source.clone()));
    compiler
        .open_file(ROOT)
        .map_err(|error| error.to_string())?;
    compiler
        .descriptor_pool()
        .get_file_by_name(ROOT)
        .ok_or_else(|| "it has no file".into())
}

pub(super) fn as_descriptor(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode_to_vec(text.trim()).ok()
}

struct Files(SchemaSource);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if name == ROOT {
            return parse(name, &self.0.text);
        }
        GoogleFileResolver::new()
            .open_file(name)
            .or_else(|not_found| {
                match self
                    .0
                    .references
                    .iter()
                    .find(|reference| reference.name == name)
                {
                    Some(reference) => parse(name, &reference.text),
                    None => File::from_source(name, &built_in(name).ok_or(not_found)?),
                }
            })
    }
}

fn parse(name: &str, text: &str) -> Result<File, Error> {
    if let Some(mut descriptor) = as_descriptor(text) {
        // Field 1 is the file's name, and the last one wins. Importers know it by this one.
        descriptor.push(0x0a);
        push_varint(name.len() as u64, &mut descriptor);
        descriptor.extend_from_slice(name.as_bytes());
        return File::decode_file_descriptor_proto(descriptor.as_slice()).map_err(Error::new);
    }
    let text = text.trim_start_matches('\u{feff}');
    // Confluent's tools accept tags in a file that does not import their definition.
    if text.contains("(confluent.") && !text.contains(META) && name != META {
        return File::from_source(name, &format!("{text}\nimport \"{META}\";"));
    }
    File::from_source(name, text)
}

fn built_in(name: &str) -> Option<String> {
    let mut files = BUILT_IN
        .split("\n== ")
        .filter_map(|file| file.split_once('\n'));
    let (_, body) = files.find(|(file, _)| *file == name)?;
    let package = name.rsplit_once('/')?.0.replace('/', ".");
    Some(format!("syntax = \"proto3\"; package {package};\n{body}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::SchemaFormat;

    #[test]
    fn every_built_in_file_compiles() {
        let names = BUILT_IN.lines().filter_map(|line| line.strip_prefix("== "));
        let imports: String = names.map(|name| format!("import \"{name}\";")).collect();
        let text = format!("syntax = \"proto3\"; {imports}");
        let source = SchemaSource {
            format: SchemaFormat::Protobuf,
            text,
            references: vec![],
            tags: Default::default(),
        };
        assert_eq!(compile(&source).unwrap().dependencies().len(), 21);
    }
}
