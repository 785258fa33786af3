use warp::http::Method;

pub(super) enum Route<'a> {
    Policy,
    Schema { connection: &'a str, id: &'a str },
    WriterKey(&'a str),
    Generation(&'a str),
    Events(&'a str),
    Usage(&'a str),
    Module(&'a str),
    Report,
    PseudonymKey { key: &'a str, writes: bool },
    SubjectWriters(&'a str),
    SubjectSecrets(&'a str),
    Erasures(&'a str),
    SubjectCommand,
    Identity,
}

/// Under this are the routes of the data service, which asks on behalf of its callers.
pub(super) const FOR_CALLERS: &str = "/v1/callers/";

impl<'a> Route<'a> {
    /// The route and its name in metrics.
    pub fn find(method: &Method, path: &'a str) -> Option<(&'static str, Self)> {
        let for_caller = path.strip_prefix(FOR_CALLERS);
        let segments: Vec<&str> = for_caller
            .or(path.strip_prefix("/v1/"))?
            .split('/')
            .collect();
        Some(match (method.as_str(), &segments[..]) {
            ("GET", ["policy"]) => ("policy", Self::Policy),
            ("GET", ["connections", connection, "schemas", id]) => {
                ("schema", Self::Schema { connection, id })
            }
            ("POST", ["keys", key, "writer"]) => ("writer_key", Self::WriterKey(key)),
            ("POST", ["keys", key, part @ ("pseudonyms" | "markers")]) => {
                let writes = *part == "pseudonyms";
                ("pseudonym_key", Self::PseudonymKey { key, writes })
            }
            ("POST", ["keys", key, "subjects", "writers"]) => {
                ("subject_writers", Self::SubjectWriters(key))
            }
            ("POST", ["keys", key, "subjects", "secrets"]) => {
                ("subject_secrets", Self::SubjectSecrets(key))
            }
            ("POST", ["keys", key, "subjects", "erasures"]) => ("erasures", Self::Erasures(key)),
            ("POST", ["subjects"]) if for_caller.is_none() => {
                ("subject_command", Self::SubjectCommand)
            }
            ("GET", ["generations", id]) => ("generation", Self::Generation(id)),
            ("POST", ["connections", connection, "events"]) => ("events", Self::Events(connection)),
            ("POST", ["connections", connection, "usage"]) => ("usage", Self::Usage(connection)),
            ("GET", ["modules", sha256]) => ("module", Self::Module(sha256)),
            ("POST", ["report"]) if for_caller.is_none() => ("report", Self::Report),
            ("GET", ["identity"]) if for_caller.is_some() => ("identity", Self::Identity),
            _ => return None,
        })
    }
}
