use std::process::Command;

use crate::{BINARY, Run, Shell};

#[test]
fn a_mistyped_command_is_an_error_with_a_suggestion() {
    Shell::new().run("protetc").ends(2, "protect");
}

#[test]
fn help_speaks_of_kubectl_when_run_as_its_plugin() {
    let shell = Shell::new();
    let plugin = shell.path().join("kubectl-topicveil");
    std::os::unix::fs::symlink(BINARY, &plugin).unwrap();
    let run = Run::from(
        Command::new(plugin)
            .args(["validate", "--help"])
            .output()
            .unwrap(),
    );
    assert!(
        run.stdout.contains("Usage: kubectl topicveil validate"),
        "{run:#?}"
    );
}

#[test]
fn bash_accepts_the_completions_and_they_know_every_flag() {
    let shell = Shell::new();
    shell.write(
        "completions.bash",
        shell.run("completions bash").ends(0, "").stdout,
    );
    let script = "source completions.bash; COMP_WORDS=(topicveil protect --key); COMP_CWORD=2
        _topicveil topicveil --key protect; echo ${COMPREPLY[@]}";
    let bash = Command::new("bash")
        .current_dir(shell.path())
        .args(["-c", script])
        .output();
    assert_eq!(Run::from(bash.unwrap()).stdout, "--keyring\n");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let shell = Shell::new();
    shell
        .write("data.jsonl", "{}\n")
        .write("rules.yaml", "rules: [{field: a}]");
    for arguments in [
        "completions zsh",
        "cat data.jsonl",
        "validate -f rules.yaml",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = Run::from(shell.command(arguments).stdout(writer).output().unwrap());
        assert_eq!((run.code, run.stderr.as_str()), (0, ""), "{arguments}");
    }
}
