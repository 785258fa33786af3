//! What each library may be built from, as Cargo resolves it for that library alone.

use std::process::Command;

const KUBERNETES: &[&str] = &["kube", "k8s-openapi"];
const CLIENTS: &[&str] = &["rdkafka", "aws-config", "aws-sdk-kms", "aws-sigv4"];
const IO: &[&str] = &["tokio", "reqwest"];
const PARQUET: &[&str] = &["parquet"];
const STORES: &[&str] = &["object_store", "hdfs-native"];
const RE_EXPORTS: &[&str] = &["topicveil-control"];

fn assert_built_without(package: &str, banned: &[&[&str]]) {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--edges=normal,build", "--prefix=none"])
        .args(["--package", package])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .expect("cargo runs");
    let tree = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(tree.starts_with(package), "{errors}");
    let used: Vec<_> = tree.lines().filter_map(|it| it.split(' ').next()).collect();
    for name in banned.concat() {
        assert!(
            !used.contains(&name),
            "{package} depends on {name}: see `cargo tree -p {package} -i {name}`"
        );
    }
}

#[test]
fn the_engine_and_its_rules_need_no_kubernetes_and_no_network() {
    assert_built_without("topicveil-engine", &[KUBERNETES, CLIENTS, IO, PARQUET]);
}

#[test]
fn the_data_paths_need_no_kubernetes_librdkafka_or_cloud_sdk() {
    assert_built_without("topicveil-runtime", &[KUBERNETES, CLIENTS, PARQUET]);
    assert_built_without("topicveil-sidecar", &[KUBERNETES, CLIENTS, PARQUET]);
    assert_built_without("topicveil-files", &[KUBERNETES, CLIENTS]);
}

#[test]
fn the_python_package_needs_no_kubernetes_librdkafka_parquet_or_cloud_sdk() {
    assert_built_without("topicveil-python", &[KUBERNETES, CLIENTS, PARQUET, STORES]);
}

#[test]
fn nothing_of_ours_goes_through_the_crate_of_re_exports() {
    assert_built_without("topicveil", &[RE_EXPORTS]);
}
