use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::runtime::Handle;
use topicveil_api::{
    ControlError, Erasures, Holder, LastErasure, LogPosition, PersonalKey, SecretsAnswer,
    SecretsRequest, SubjectControl, WritersAnswer, WritersRequest,
};
use topicveil_engine::{
    DerivedKey, GenerationId, Outcome, Record, SecretId, SecretRef, SubjectDigest,
};

use crate::BatchOptions;
use crate::inspector::driver_tests::Outside;

type Result<T> = std::result::Result<T, ControlError>;

/// A store of one person, who is erased just before their key is asked for.
#[derive(Default)]
pub(in crate::inspector) struct ErasedMeanwhile(AtomicBool);

#[async_trait]
impl SubjectControl for ErasedMeanwhile {
    async fn writers(&self, _: &str, _: &WritersRequest) -> Result<WritersAnswer> {
        self.0.store(true, Relaxed);
        Ok(WritersAnswer {
            position: LogPosition::default(),
            generation: GenerationId::from_bytes([1; 8]),
            salt: [0; 8],
            keys: vec![PersonalKey {
                id: SecretId([2; 8]),
                check: [0; 4],
                key: DerivedKey::from_bytes([3; 32]),
            }],
        })
    }

    async fn secrets(&self, _: &str, _: &SecretsRequest) -> Result<SecretsAnswer> {
        Err(ControlError::Refused("nobody reads".into()))
    }

    async fn follow(&self, _: &str, holder: &Holder) -> Result<Erasures> {
        match holder.seen {
            Some(_) => std::future::pending().await,
            None => Ok(Erasures {
                position: LogPosition::default(),
                secrets: None,
            }),
        }
    }

    async fn last_erasures(
        &self,
        _: &str,
        _: &[SubjectDigest],
    ) -> Result<Vec<Option<LastErasure>>> {
        let erasure = LastErasure {
            at: Timestamp::UNIX_EPOCH,
            marker: SecretRef {
                generation: GenerationId::from_bytes([1; 8]),
                id: SecretId([4; 8]),
                check: [0; 4],
            },
        };
        Ok(vec![self.0.load(Relaxed).then_some(erasure)])
    }
}

#[tokio::test]
async fn a_secret_made_just_after_an_erasure_seals_only_later_records() {
    let rules = r#"{"rules":[{"field":"a","action":"encrypt","encrypt":{"subject":"id"}}]}"#;
    let (_outside, inspector) = Outside::serving(rules).await;
    let migrate = move || {
        let (mut topic, runtime) = (inspector.topic("default", "t"), Handle::current());
        let record = Record {
            value: Some(br#"{"id":1,"a":"ann"}"#),
            ..Default::default()
        };
        [Timestamp::MIN, Timestamp::MAX].map(|written| {
            let (options, mut outcome) = (BatchOptions::without_deadline(), Outcome::default());
            let driven = topic.drive_blocking(&runtime, options, |topic, needs| {
                needs.check(topic.produce_stored(&record, written, &mut outcome))
            });
            driven.unwrap();
            String::from_utf8(outcome.value().unwrap().into()).unwrap()
        })
    };
    let [earlier, later] = tokio::task::spawn_blocking(migrate).await.unwrap();
    assert_eq!(earlier, r#"{"id":1,"a":""}"#);
    assert!(later.contains("tv2:"));
}
