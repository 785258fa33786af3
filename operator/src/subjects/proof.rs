//! Tells the operator who sends a command.
//!
//! A command goes through the API server's proxy, which passes on no identity, and it must not be
//! stored, since it stands for people's IDs. So its sender first creates a CertificateSigningRequest
//! that is named after the command's hash. The API server writes the sender into that, and nobody can
//! change it. Nothing is ever signed, and Kubernetes deletes the request after a day.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;
use serde::{Deserialize, Serialize};
use serde_json::json;
use topicveil_api::SubjectCommand;

use crate::installation::ClusterError;
use crate::kubernetes::{Collection, Fields, Kind};
use crate::server::Failure;

const SIGNER: &str = "topicveil.dev/subjects";
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct SignedCommand {
    /// Random, so that the hash can neither be predicted nor be tested for a guessed ID.
    pub nonce: String,
    pub key: String,
    pub command: SubjectCommand,
}

fn name_of(body: &[u8]) -> String {
    let hash = digest(&SHA256, body);
    let digits = hash.as_ref().iter().map(|it| format!("{it:02x}"));
    format!("topicveil-{}", String::from_iter(digits))
}

pub(super) async fn create(client: &kube::Client, body: &[u8]) -> Result<(), ClusterError> {
    let request = || {
        let parameters = rcgen::CertificateParams::default();
        parameters
            .serialize_request(&rcgen::KeyPair::generate()?)?
            .pem()
    };
    let request = request().map_err(|error| ClusterError::Kubernetes(error.to_string()))?;
    let spec = json!({
        "request": base64_simd::STANDARD.encode_to_string(request),
        "signerName": SIGNER,
        "usages": ["digital signature"],
    });
    let kind = Kind::CertificateSigningRequest;
    let proof = kind.object(&name_of(body), json!({"spec": spec}));
    Collection::new(client, kind, None).create(&proof).await?;
    Ok(())
}

pub(crate) struct Requester(CertificateSigningRequestSpec);

impl Requester {
    pub async fn of(client: &kube::Client, body: &[u8]) -> Result<Self, Failure> {
        let proofs = Collection::new(client, Kind::CertificateSigningRequest, None);
        let proof = proofs
            .get(&name_of(body))
            .await
            .map_err(Failure::unavailable)?;
        let recent = proof.filter(|it| {
            let created = it.metadata.creation_timestamp.as_ref();
            created.is_some_and(|it| Timestamp::now().duration_since(it.0) < LIFETIME)
        });
        let spec = recent.and_then(|it| it.spec::<CertificateSigningRequestSpec>().ok());
        (spec.filter(|it| it.signer_name == SIGNER).map(Self)).ok_or_else(|| {
            Failure::forbidden("nothing says who sends this command: use `topicveil subjects`")
        })
    }

    pub fn name(&self) -> &str {
        self.0.username.as_deref().unwrap_or_default()
    }

    pub async fn authorize(
        &self,
        client: &kube::Client,
        verb: &str,
        key: &str,
    ) -> Result<(), Failure> {
        let spec = SubjectAccessReviewSpec {
            user: self.0.username.clone(),
            uid: self.0.uid.clone(),
            groups: self.0.groups.clone(),
            extra: self.0.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                group: Some("topicveil.dev".into()),
                resource: Some("encryptionkeys".into()),
                subresource: Some("subjects".into()),
                name: Some(key.into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let question = SubjectAccessReview {
            spec,
            ..Default::default()
        };
        let reviews = kube::Api::all(client.clone());
        let answer = reviews.create(&Default::default(), &question).await;
        match answer.map_err(Failure::unavailable)?.status {
            Some(status) if status.allowed => Ok(()),
            _ => Err(Failure::forbidden(format!(
                "{} may not {verb} the subjects of the key {key}: that takes the ClusterRole topicveil-subjects-{verb}",
                self.name()
            ))),
        }
    }
}
