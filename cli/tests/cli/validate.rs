use crate::Shell;

const RULE: &str = "\
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: customer}
spec:
  rules:
    - field: name
    - field: card
      type: pattern-match
      regex: '^4[0-9]+$'
";

#[test]
fn valid_resources_are_counted() {
    let shell = Shell::new();
    shell
        .write("a.yaml", RULE)
        .write("b.yaml", "rules: [{pointer: /ssn, action: mask}]");
    assert_eq!(
        shell.run("validate -f .").ends(0, "").stdout,
        "2 resources are valid\n"
    );
}

#[test]
fn each_file_has_its_mistake_named_with_line_and_cause() {
    let shell = Shell::new();
    shell.write("a.yaml", RULE.replace("[0-9]+", "[0-9"));
    shell.write("b.yaml", RULE.replace("type:", "typ:"));
    shell
        .run("validate -f a.yaml -f b.yaml -f c.yaml")
        .ends(2, "a.yaml:9: rules[1].regex")
        .ends(2, "unclosed character class")
        .ends(2, "b.yaml:8: rules[1].typ: unknown field")
        .ends(2, "c.yaml: No such file")
        .ends(2, "3 mistakes");
}

#[test]
fn a_streams_application_is_named_in_full_and_has_a_key() {
    let policy = |grant: &str| {
        format!(
            "kind: AccessPolicy\nmetadata: {{name: a}}\nspec:\n  grants:\n    - serviceAccounts: [shop/app]\n{grant}"
        )
    };
    let shell = Shell::new();
    shell.write(
        "a.yaml",
        policy("      keys: [default]\n      streamsApplications: [orders-*]"),
    );
    shell.write("b.yaml", policy("      streamsApplications: [orders]"));
    shell
        .run("validate -f a.yaml -f b.yaml")
        .ends(2, "a.yaml:7: grants[0].streamsApplications")
        .ends(2, "encrypts with the first key");
}

#[test]
fn two_resources_with_one_name_are_a_mistake() {
    let shell = Shell::new();
    shell.write("a.yaml", RULE).write("b.yaml", RULE);
    shell
        .run("validate -f a.yaml -f b.yaml")
        .ends(2, "customer is also defined in a.yaml");
}

#[test]
fn files_that_hold_nothing_of_ours_do_not_pass() {
    let shell = Shell::new();
    shell.write("a.yaml", "# to do\n---\napiVersion: v1\nkind: Service\n");
    shell
        .run("validate -f a.yaml")
        .ends(2, "no Topicveil resource");
}
