//! Streaming a split: its checks, and the work that makes its rows.

use std::sync::Arc;

use jiff::Timestamp;
use topicveil_files::{Converter, OutputFormat};

use crate::access::Caller;
use crate::messages::{Encoding, SplitRequest, decode_schema};
use crate::reads::{Split, Ticket, compile, not_ours, split_context};
use crate::routes::Response;
use crate::service::Service;
use crate::sources::Kind;
use crate::stream::{Outlet, Stream};
use crate::{Code, Failure, Summary};

impl Service {
    pub async fn stream_split(
        self: Arc<Self>,
        caller: &Caller,
        request: SplitRequest,
    ) -> Result<Response, Failure> {
        let sealer = self.sealer()?;
        let ticket = Ticket::open(&sealer, &request.ticket, caller)?;
        let split = sealer.open(&request.split, split_context(&request.ticket).as_ref());
        let split: Split = split.ok_or_else(|| not_ours("split"))?;
        if Timestamp::now() >= ticket.expires_at {
            return Err(Code::Expired.because(
                "the read has expired: open it again, or raise the service's --split-lifetime",
            ));
        }
        let purpose = ticket.purpose.as_deref();
        let access = self.read_access(caller, &ticket.source, purpose).await?;
        let permit = self.permit(&caller.workload)?;
        let format = match request.format {
            Encoding::Arrow => OutputFormat::Arrow,
            Encoding::Jsonl => OutputFormat::JsonLines,
        };
        let stream = Stream {
            service: self.clone(),
            access: access.clone(),
            encoding: request.format,
            has_ending: request.summary,
        };
        let work = move |out: &mut Outlet| {
            let _permit = permit;
            let filter = compile(ticket.condition.as_deref())?;
            let schema = decode_schema(&ticket.schema)?;
            let mut converter = Converter::new(format, ticket.columns).with_schema(schema);
            let policy = access.policy.clone().audited_as(&ticket.id);
            let summary = match (&access.target.source.kind, &split) {
                (Kind::Files(folder), Split::File(split)) => {
                    folder.read(split, policy, filter, &mut converter, out)?
                }
                (Kind::Topics(_), Split::Topic(split)) => {
                    let rows = self.connect(&access)?;
                    split.read(&rows, policy, filter.as_ref(), &mut converter, out)?
                }
                _ => return Err(Code::Changed.because("the source has changed: open it again")),
            };
            let (rows, mut tail) = (converter.rows(), Vec::new());
            converter.close(&mut tail)?;
            Ok((Summary { rows, ..summary }, tail))
        };
        stream.respond(work).await
    }
}
