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
}

impl<'a> Route<'a> {
    /// The route and its name in metrics.
    pub fn find(method: &Method, path: &'a str) -> Option<(&'static str, Self)> {
        let segments: Vec<&str> = path.strip_prefix("/v1/")?.split('/').collect();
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
            ("POST", ["subjects"]) => ("subject_command", Self::SubjectCommand),
            ("GET", ["generations", id]) => ("generation", Self::Generation(id)),
            ("POST", ["connections", connection, "events"]) => ("events", Self::Events(connection)),
            ("POST", ["connections", connection, "usage"]) => ("usage", Self::Usage(connection)),
            ("GET", ["modules", sha256]) => ("module", Self::Module(sha256)),
            ("POST", ["report"]) => ("report", Self::Report),
            _ => return None,
        })
    }
}
