//! Finds the brokers' addresses in responses. One that is missed leads a client past the proxy.

use super::api::{self, Head};
use super::{Located, Patch, Reader, TopicId, WireError, Writer, code, push_bounded};

const BROKER_ENDPOINTS: u8 = 1;

#[derive(Default)]
pub struct Addresses<'a> {
    found: Vec<Located<(&'a str, u16)>>,
    /// The size of the tagged field that holds them, if one does.
    tag_size: Option<Located<u32>>,
}

impl<'a> Addresses<'a> {
    /// For a response that carries no records. `topic` is told of each topic that it lists.
    pub fn parse(
        head: Head,
        response: &'a [u8],
        topic: impl FnMut(Option<&TopicId>, &str),
    ) -> Result<Self, WireError> {
        let mut addresses = Self::default();
        let reader = &mut head.open_response(response)?;
        match head.key {
            api::METADATA => {
                addresses.metadata(head.version, reader)?;
                metadata_topics(head.version, reader, topic)?;
            }
            api::FIND_COORDINATOR => addresses.coordinators(head.version, reader)?,
            api::DESCRIBE_CLUSTER => addresses.cluster(head.version, reader)?,
            api::SHARE_ACKNOWLEDGE => {
                skip_acknowledgements(head.version, reader)?;
                addresses.nodes(reader, true, false)?;
            }
            _ => {}
        }
        Ok(addresses)
    }

    /// Reads the tagged fields that end a Produce or Fetch response.
    pub(super) fn from_tags(reader: &mut Reader<'a>) -> Result<Self, WireError> {
        let mut addresses = Self::default();
        if let Some(mut tag) = reader.first_tag()? {
            let size = tag.locate(Reader::varint)?;
            addresses.nodes(&mut tag, true, false)?;
            if tag.position() != size.range.end + size.value as usize {
                return Err(WireError::Length);
            }
            addresses.tag_size = Some(size);
        }
        Ok(addresses)
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Replaces each address with `host` and the port that `local_port` gives for it.
    pub fn rewrite<E>(
        &self,
        head: Head,
        patch: &mut Patch,
        host: &str,
        mut local_port: impl FnMut(&str, u16) -> Result<u16, E>,
    ) -> Result<(), E> {
        let (mut added, mut removed) = (0, 0);
        for Located { value, range } in &self.found {
            let port = local_port(value.0, value.1)?;
            let local = head.writer().string(host).i32(port.into()).finish();
            added += local.len();
            removed += range.len();
            patch.replace(range.clone(), local);
        }
        if let Some(size) = &self.tag_size {
            let new_size = size.value as usize + added - removed;
            patch.replace(
                size.range.clone(),
                Writer::new(true).varint(new_size).finish(),
            );
        }
        Ok(())
    }

    fn node(&mut self, reader: &mut Reader<'a>) -> Result<(), WireError> {
        let _id = reader.i32()?;
        let Located {
            value: (host, port),
            range,
        } = reader.locate(|reader| Ok((reader.string()?, reader.i32()?)))?;
        match u16::try_from(port) {
            Ok(port @ 1..) if !host.is_empty() => push_bounded(
                &mut self.found,
                Located {
                    value: (host, port),
                    range,
                },
            ),
            // This is how a response says that there is no such broker.
            _ => Ok(()),
        }
    }

    pub(super) fn nodes(
        &mut self,
        reader: &mut Reader<'a>,
        has_rack: bool,
        has_fenced: bool,
    ) -> Result<(), WireError> {
        for _ in 0..reader.count()? {
            self.node(reader)?;
            if has_rack {
                reader.raw_string()?;
            }
            reader.skip_if(has_fenced, 1)?;
            reader.skip_tags()?;
        }
        Ok(())
    }

    fn metadata(&mut self, version: i16, reader: &mut Reader<'a>) -> Result<(), WireError> {
        reader.skip_if(version >= 3, 4)?;
        self.nodes(reader, version >= 1, false)
    }

    fn coordinators(&mut self, version: i16, reader: &mut Reader<'a>) -> Result<(), WireError> {
        reader.skip_if(version >= 1, 4)?;
        if version <= 3 {
            let _error = reader.i16()?;
            if version >= 1 {
                let _message = reader.raw_string()?;
            }
            return self.node(reader);
        }
        for _ in 0..reader.count()? {
            let _key = reader.raw_string()?;
            self.node(reader)?;
            let (_error, _message) = (reader.i16()?, reader.raw_string()?);
            reader.skip_tags()?;
        }
        Ok(())
    }

    fn cluster(&mut self, version: i16, reader: &mut Reader<'a>) -> Result<(), WireError> {
        let (_throttle, _error, _message) = (reader.i32()?, reader.i16()?, reader.raw_string()?);
        if version >= 1 && reader.take(1)? != [BROKER_ENDPOINTS] {
            return Ok(());
        }
        let (_cluster, _controller) = (reader.raw_string()?, reader.i32()?);
        self.nodes(reader, true, version >= 2)
    }
}

/// What follows the brokers in a Metadata response.
fn metadata_topics(
    version: i16,
    reader: &mut Reader,
    mut topic: impl FnMut(Option<&TopicId>, &str),
) -> Result<(), WireError> {
    if version >= 2 {
        let _cluster = reader.raw_string()?;
    }
    reader.skip_if(version >= 1, 4)?; // Controller.
    for _ in 0..reader.count()? {
        let (error, name) = (reader.i16()?, reader.raw_string()?);
        let id = (version >= 10).then(|| reader.uuid()).transpose()?;
        let id = id.filter(|id| **id != TopicId::default());
        if let Ok(name) = str::from_utf8(name)
            && !name.is_empty()
            && (id.is_some() || error == code::NONE)
        {
            topic(id, name);
        }
        reader.skip_if(version >= 1, 1)?; // Whether it is internal.
        for _ in 0..reader.count()? {
            let _error_index_leader = reader.take(10)?;
            reader.skip_if(version >= 7, 4)?; // The leader's epoch.
            for _replicas_in_sync_offline in 0..2 + u8::from(version >= 5) {
                reader.skip_array(4)?;
            }
            reader.skip_tags()?;
        }
        reader.skip_if(version >= 8, 4)?; // Operations.
        reader.skip_tags()?;
    }
    Ok(())
}

fn skip_acknowledgements(version: i16, reader: &mut Reader) -> Result<(), WireError> {
    let (_throttle, _error, _message) = (reader.i32()?, reader.i16()?, reader.raw_string()?);
    reader.skip_if(version >= 2, 4)?;
    for _ in 0..reader.count()? {
        reader.uuid()?;
        for _ in 0..reader.count()? {
            let (_index, _error, _message) = (reader.i32()?, reader.i16()?, reader.raw_string()?);
            let _leader = (reader.take(8)?, reader.skip_tags()?);
            reader.skip_tags()?;
        }
        reader.skip_tags()?;
    }
    Ok(())
}
