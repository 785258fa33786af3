use topicveil_backends::Material;
use topicveil_crds::{KmsSpec, SubjectsStatus, Vault};
use topicveil_engine::Generation;

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn copy(form: &str, stored: StoredGeneration, second: i64) -> GenerationSecret {
    GenerationSecret {
        secret: format!("{}-{form}", stored.id),
        stored,
        is_own: false,
        since: at(second),
    }
}

fn imported(deterministic: bool, second: i64) -> GenerationSecret {
    let generation = Generation::random(deterministic).unwrap();
    let stored = StoredGeneration::new(
        "k",
        generation.id(),
        at(second),
        Material::Plain(generation),
    );
    copy("plain", stored, second)
}

fn made(deterministic: bool, second: i64) -> GenerationSecret {
    GenerationSecret {
        is_own: true,
        ..imported(deterministic, second)
    }
}

fn wrapped(spec: &EncryptionKeySpec) -> Option<Material> {
    Some(Material::Wrapped {
        kms: spec.kms()?,
        ciphertext: String::new(),
        deterministic: spec.deterministic,
    })
}

fn rewrapped(old: &StoredGeneration, spec: &EncryptionKeySpec, second: i64) -> GenerationSecret {
    let mut stored = old.rewrapped_as(wrapped(spec).unwrap());
    stored.rewrapped = Some(at(second));
    copy(&format!("wrapped-{second}"), stored, second)
}

/// Takes one step, as the controller would. False if there was none.
fn step(
    spec: &EncryptionKeySpec,
    secrets: &mut Vec<GenerationSecret>,
    status: &KeyStatus,
    now: i64,
) -> bool {
    let before = secrets.clone();
    let steps = KeyState::new(spec, &before, status.clone(), at(now)).steps(None);
    match steps.into_iter().next() {
        None => return false,
        Some(Step::Generate { created }) => {
            let mut new = made(spec.deterministic, now);
            new.stored.created = created;
            new.stored.material = wrapped(spec).unwrap_or(new.stored.material);
            secrets.push(new);
        }
        Some(Step::Destroy(it)) => secrets.push(copy("gone", it.tombstone("", at(now)), now)),
        Some(Step::Prune(all)) => secrets.retain(|it| it.secret != all[0].secret),
        Some(Step::Rewrap(all)) => secrets.push(rewrapped(all[0], spec, now)),
    }
    true
}

/// Records the status before each step, until none is left.
fn settle(
    spec: &EncryptionKeySpec,
    secrets: &mut Vec<GenerationSecret>,
    status: &mut KeyStatus,
    now: i64,
) {
    loop {
        *status = KeyState::new(spec, secrets, status.clone(), at(now)).status;
        if !step(spec, secrets, status, now) {
            return;
        }
    }
}

#[test]
fn a_crash_after_any_write_loses_no_generation_before_its_time() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let mut spec = EncryptionKeySpec {
            rotate_every: Some("10s".into()),
            destroy_after: Some("25s".into()),
            ..Default::default()
        };
        let (mut secrets, mut status, mut used) = (Vec::new(), KeyStatus::default(), Vec::new());
        for now in 0..80 {
            spec.vault = (now > 30).then(Vault::default);
            while random.u8(..4) > 0 {
                let next = KeyState::new(&spec, &secrets, status.clone(), at(now)).status;
                if next == status {
                    step(&spec, &mut secrets, &status, now);
                }
                status = next;
            }
            used.extend(status.current_generation.clone().map(|id| (id, now)));
            let state = KeyState::new(&spec, &secrets, status.clone(), at(now));
            let mut recent = used.iter().filter(|(_, when)| now - when < 25);
            assert!(recent.all(|(id, _)| state.usable().any(|it| it.id.to_string() == *id)));
        }
        settle(&spec, &mut secrets, &mut status, 80);
        let vault = KmsSpec::Vault(Vault::default());
        assert!(
            secrets
                .iter()
                .all(|it| it.stored.is_destroyed() || it.stored.kms() == Some(&vault))
        );
        assert!((7..=10).contains(&secrets.len()) && !status.destroyed.is_empty());
    }
}

#[test]
fn missing_material_is_an_error_and_is_not_made_again() {
    let spec = EncryptionKeySpec::default();
    let healthy = KeyState::new(&spec, &[made(false, 1)], KeyStatus::default(), at(1)).status;
    let lost = KeyState::new(&spec, &[], healthy.clone(), at(2));
    assert!(lost.steps(None).is_empty());
    assert_eq!(
        (lost.check_material("k").unwrap_err().reason, lost.status),
        ("MaterialMissing", healthy)
    );
}

#[test]
fn a_lost_generation_gets_a_successor_and_is_taken_back_if_it_turns_up() {
    for deterministic in [false, true] {
        let spec = EncryptionKeySpec {
            deterministic,
            ..Default::default()
        };
        let (mut secrets, mut status) = (Vec::new(), KeyStatus::default());
        secrets.extend((!deterministic).then(|| made(false, 1)));
        secrets.push(made(deterministic, 2));
        settle(&spec, &mut secrets, &mut status, 2);
        let newest = secrets.pop().unwrap();
        let id = newest.stored.id;

        secrets.push(copy("lost", StoredGeneration::lost("k", id, "", at(3)), 3));
        settle(&spec, &mut secrets, &mut status, 3);
        let successor = Some(secrets.last().unwrap().stored.id.to_string());
        assert_eq!(status.current_generation, successor);
        assert_eq!(status.lost, [id.to_string()]);
        let state = KeyState::new(&spec, &secrets, status.clone(), at(3));
        assert_eq!(state.check_material("k"), Ok(()));

        secrets.push(newest);
        settle(&spec, &mut secrets, &mut status, 4);
        assert_eq!(status.current_generation, successor);
        assert!(status.lost.is_empty() && status.generations.contains(&id.to_string()));
        assert!(secrets.iter().all(|it| !it.stored.is_lost()));
    }
}

#[test]
fn a_new_resource_adopts_its_secrets_and_a_restored_backup_displaces_nothing() {
    for (deterministic, current) in [(false, 1), (true, 0)] {
        let spec = EncryptionKeySpec {
            deterministic,
            ..Default::default()
        };
        let mut secrets = vec![imported(deterministic, 2), imported(deterministic, 3)];
        let mut status = KeyStatus::default();
        settle(&spec, &mut secrets, &mut status, 4);
        secrets.push(imported(deterministic, 1));
        settle(&spec, &mut secrets, &mut status, 5);
        assert_eq!(
            (status.generations.len(), status.current_generation),
            (3, Some(secrets[current].stored.id.to_string()))
        );
    }
}

#[test]
fn an_import_never_becomes_current_and_cuts_no_retention_short() {
    let spec = EncryptionKeySpec {
        destroy_after: Some("100s".into()),
        ..Default::default()
    };
    for created in [1, 500, 2000] {
        let (mut secrets, mut status) = (vec![made(false, 10)], KeyStatus::default());
        settle(&spec, &mut secrets, &mut status, 10);
        secrets.push(imported(false, created));
        let import = secrets[1].stored.id.to_string();

        settle(&spec, &mut secrets, &mut status, 1000);
        settle(&spec, &mut secrets, &mut status, 1099);
        assert!(status.destroyed.is_empty());
        let newest = secrets.iter().max_by_key(|it| it.stored.created).unwrap();
        assert!(newest.is_own && status.current_generation == Some(newest.stored.id.to_string()));

        settle(&spec, &mut secrets, &mut status, 1100);
        assert!(status.destroyed.contains(&import) && status.generations.len() == 1);
    }
}

#[test]
fn a_change_of_kms_calls_for_a_new_export() {
    let (mut spec, mut status) = (EncryptionKeySpec::default(), KeyStatus::default());
    let mut secrets = vec![made(false, 1)];
    assert!(KeyState::new(&spec, &secrets, status.clone(), at(2)).is_in_export(Some(at(2))));
    spec.vault = Some(Vault::default());
    settle(&spec, &mut secrets, &mut status, 3);
    let state = KeyState::new(&spec, &secrets, status, at(4));
    assert!(!state.is_in_export(Some(at(2))) && state.is_in_export(Some(at(4))));
}

#[test]
fn adding_a_kms_rotates_a_key_once_unless_it_is_deterministic() {
    for (deterministic, count) in [(false, 2), (true, 1)] {
        let mut spec = EncryptionKeySpec {
            deterministic,
            ..Default::default()
        };
        let (mut secrets, mut status) = (Vec::new(), KeyStatus::default());
        settle(&spec, &mut secrets, &mut status, 1);
        for (second, transit_key) in [(2, "first"), (3, "second")] {
            spec.vault = Some(Vault {
                transit_key: transit_key.into(),
                ..Vault::default()
            });
            settle(&spec, &mut secrets, &mut status, second);
            assert_eq!((secrets.len(), status.generations.len()), (count, count));
            let state = KeyState::new(&spec, &secrets, status.clone(), at(second));
            assert_eq!(state.current().unwrap().exposed, deterministic);
        }
    }
}

#[test]
fn a_later_wrapping_replaces_the_earlier_even_once_the_key_names_no_kms() {
    let with_kms = EncryptionKeySpec {
        vault: Some(Vault::default()),
        ..Default::default()
    };
    for spec in [&with_kms, &EncryptionKeySpec::default()] {
        let (mut secrets, mut status) = (Vec::new(), KeyStatus::default());
        settle(&with_kms, &mut secrets, &mut status, 1);
        let (before, first) = (status.clone(), secrets[0].stored.clone());
        secrets.extend([9, 5].map(|second| rewrapped(&first, &with_kms, second)));
        settle(spec, &mut secrets, &mut status, 10);
        assert_eq!((secrets.len(), &status), (1, &before));
        assert_eq!(secrets[0].stored.rewrapped, Some(at(9)));
        let state = KeyState::new(spec, &secrets, status, at(10));
        assert!(!state.is_in_export(Some(at(8))) && state.is_in_export(Some(at(9))));
    }
}

#[test]
fn at_its_limit_a_key_rotates_only_when_asked() {
    let spec = EncryptionKeySpec {
        rotate_every: Some("1s".into()),
        ..Default::default()
    };
    let mut secrets = Vec::from_iter((0..4998).map(|second| made(false, second)));
    let mut status = KeyStatus::default();
    for second in 6000..6004 {
        settle(&spec, &mut secrets, &mut status, second);
    }
    assert_eq!(status.generations.len(), 5000);
    assert!(
        spec.rotation_warning(&status)
            .unwrap()
            .contains("has stopped")
    );
    let state = KeyState::new(&spec, &secrets, status.clone(), at(7000));
    let asked = state.steps(status.current_generation.as_deref());
    assert!(matches!(asked[..], [Step::Generate { .. }]));
}

#[test]
fn material_of_the_other_kind_is_not_adopted() {
    let (spec, secrets) = (EncryptionKeySpec::default(), [made(true, 1)]);
    let state = KeyState::new(&spec, &secrets, KeyStatus::default(), at(2));
    assert_eq!(
        (
            state.check_material("k").unwrap_err().reason,
            state.status.current_generation
        ),
        ("DeterministicChanged", None)
    );
}

#[test]
fn a_generation_that_may_wrap_peoples_secrets_outlives_its_time_until_it_is_released() {
    let mut spec = EncryptionKeySpec {
        destroy_after: Some("10s".into()),
        subjects: Some(Default::default()),
        ..Default::default()
    };
    let mut secrets = vec![made(false, 1), made(false, 2), made(false, 3)];
    let [first, second] = [0, 1].map(|it| secrets[it].stored.id.to_string());
    let mut status = KeyStatus::default();
    settle(&spec, &mut secrets, &mut status, 3);

    // The store has not answered yet, and then has released nothing.
    for subjects in [None, Some(SubjectsStatus::default())] {
        status.subjects = subjects;
        settle(&spec, &mut secrets, &mut status, 100);
        assert!(status.destroyed.is_empty());
    }
    // The secrets are still there when the spec stops naming their store.
    let subjects = spec.subjects.take();
    settle(&spec, &mut secrets, &mut status, 100);
    assert!(status.destroyed.is_empty());

    spec.subjects = subjects;
    status.subjects.as_mut().unwrap().released = vec![second.clone()];
    settle(&spec, &mut secrets, &mut status, 12);
    assert!(status.destroyed.is_empty());
    settle(&spec, &mut secrets, &mut status, 13);
    assert_eq!(status.destroyed, [second]);
    assert!(status.generations.contains(&first));
}

#[test]
fn a_rotation_comes_before_pruning_and_one_list_gives_all_that_is_to_be_pruned_or_rewrapped() {
    let [old, new] = ["old", "new"].map(|transit_key| EncryptionKeySpec {
        vault: Some(Vault {
            transit_key: transit_key.into(),
            ..Vault::default()
        }),
        ..Default::default()
    });
    let mut secrets = Vec::new();
    for second in 0..300 {
        let stored = made(false, second).stored;
        secrets.extend([400, 500].map(|second| rewrapped(&stored, &old, second)));
    }
    let state = KeyState::new(&new, &secrets, KeyStatus::default(), at(600));
    assert!(matches!(
        &state.steps(state.status.current_generation.as_deref())[..],
        [Step::Generate { .. }, Step::Prune(pruned), Step::Rewrap(moved)]
            if (pruned.len(), moved.len()) == (300, 300)
    ));
}
